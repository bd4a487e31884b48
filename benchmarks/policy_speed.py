"""The ranker's and the sampler's CPU time per list beside `implicit`'s `recommend`, and what retrieval costs fairness.

    python -m benchmarks.policy_speed 3700 100000 1000000

The factors are synthetic: clusters of taste, and skewed lengths.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.passes import serve_passes
from benchmarks.policy import K, Trial
from benchmarks.synthetic import generate
from multifr.data.arrays import Floats, Histories, indicator
from multifr.data.catalogue import Catalogue
from multifr.data.dataset import Dataset
from multifr.data.events import UNDATED, Events
from multifr.fairness.calibration import fit_fairness
from multifr.fairness.moments import Recorder
from multifr.fairness.policy import Policy, Target
from multifr.fairness.simulation import spread
from multifr.measurement import metrics
from multifr.ranking.model import ServingModel
from multifr.ranking.recording import recording
from multifr.scoring.blend import prior_blend
from multifr.scoring.model import ScoringModel
from multifr.scoring.scorer import FEW_ITEMS, Scorer
from multifr.scoring.signals import Factors, Popularity
from multifr.trainer.pipeline.scoring import fit_signals, past_of

HISTORY = 50
RELEVANT = 20
TIMED_LISTS = 1600


def synthetic_trial(n_items: int, n_users: int = 2000, factors: int = 64) -> Trial:
    """Every item has been chosen, and a user's held-out positives are a noisy draw of their best items."""
    rng = np.random.default_rng(0)

    def noise(rows: int) -> np.ndarray:
        return rng.standard_normal((rows, factors), np.float32) / np.float32(np.sqrt(factors))

    tastes = noise(max(n_items // 300, 10))
    items = tastes[rng.integers(len(tastes), size=n_items)] + 0.6 * noise(n_items)
    items *= rng.lognormal(0, 0.35, (n_items, 1)).astype(np.float32)
    users = (
        sum(weight * tastes[rng.integers(len(tastes), size=n_users)] for weight in (1, 0.6, 0.4)) + noise(n_users) / 3
    )
    best = [np.argpartition(-row, 300)[:300] for at in range(0, n_users, 16) for row in users[at : at + 16] @ items.T]
    drawn = [
        keys[np.argsort(-items[keys] @ user - 0.15 * rng.gumbel(size=300))]
        for keys, user in zip(best, users, strict=True)
    ]
    shape = (n_users + n_items // HISTORY, n_items)
    test = indicator(np.arange(n_users).repeat(RELEVANT), np.array(drawn)[:, :RELEVANT].ravel(), shape)
    chosen = np.append(rng.integers(n_items, size=n_users * HISTORY), rng.permutation(n_items))
    liked = indicator(np.minimum(np.arange(len(chosen)) // HISTORY, shape[0] - 1), chosen, shape)
    data = replace(generate(shape[0], n_items, 1), liked=liked, seen=liked)
    users = np.resize(users, (shape[0], factors))
    return Trial(_planted_model(users, items, data, test), data, test)


def _planted_model(users: Floats, items: Floats, data: Dataset, test: csr_array) -> ServingModel:
    """The factors and popularity, under the blend's prior weights."""
    catalogue = Catalogue(data.available, data.item_groups)
    past, actions = past_of(Events.from_matrices(data.liked, data.seen), data.n_users, catalogue)
    signals = fit_signals(past, [Factors.of(users, items, data.liked, len(actions))], [Popularity.kind])
    scoring = ScoringModel(past.timelines, actions, signals, *[prior_blend(signals)] * 2, False, UNDATED)
    scorer, recorder = Scorer(scoring), Recorder(scoring.factors.positives, False)
    record = recording(scorer, scorer.stock(catalogue, catalogue.available), recorder)
    relevant = Histories.from_matrix(test)
    for user in np.flatnonzero(np.diff(test.indptr)).tolist():
        record(user, scorer.histories.of(user), relevant.of(user))
    return ServingModel(scoring, fit_fairness(recorder, recorder, catalogue, 0.05))


def retrieval_against_whole(trial: Trial) -> dict[str, float]:
    """Fair lists from a few hundred candidates, beside those from scoring every item."""
    users = np.flatnonzero(np.diff(trial.test.indptr))
    lists = serve_passes(trial.model, trial.catalogue, Policy(), users)
    with patch("multifr.scoring.scorer.FEW_ITEMS", trial.data.n_items):
        lists += serve_passes(trial.model, trial.catalogue, Policy(), users)
    ndcg = [metrics.ndcg(each, trial.test[users]).mean() for each in lists]
    gini = [spread(each, trial.data.available)["exposure_gini"] for each in lists]
    return {"NDCG over whole": ndcg[0] / ndcg[1], "Gini of exposure less whole": gini[0] - gini[1]}


def microseconds(work: Callable[[int], object], times: int) -> float:
    started = time.process_time()
    for turn in range(times):
        work(turn)
    return (time.process_time() - started) / times * 1e6


def speed(trial: Trial) -> dict[str, float]:
    from implicit.cpu.als import AlternatingLeastSquares

    factors, seen = trial.model.scoring.factors, csr_matrix(trial.data.seen)
    peer = AlternatingLeastSquares(factors.items.shape[1], num_threads=1)
    peer.user_factors, peer.item_factors = factors.users, factors.items
    figures = {"implicit, µs": microseconds(lambda user: peer.recommend(user, seen[user], N=K), 200)}
    requests = [trial.query(user) for user in range(TIMED_LISTS)]
    floor = Policy(targets=[Target(attribute="seller", group="independent", min_share=0.6)])

    def per_list(policy: Policy, batch: int) -> float:
        ranker = trial.ranker(policy)
        ranker.rank(requests[:1])
        return microseconds(lambda turn: ranker.rank(requests[turn * batch :][:batch]), TIMED_LISTS // batch) / batch

    figures |= {f"batches of {batch}, µs": per_list(Policy(), batch) for batch in (1, 8, 16)}
    figures["batches of 16 with a floor, µs"] = per_list(floor, 16)
    ranker, some = trial.ranker(Policy()), requests[:64]
    # This leaves each query with its scores.
    ranker.rank(some)
    figures["the sampler alone, µs"] = microseconds(lambda _: ranker.sampler.draw(some), 25) / len(some)
    figures["implicit over batches of 16"] = figures["implicit, µs"] / figures["batches of 16, µs"]
    return figures | {"new ranker, µs": microseconds(lambda _: trial.ranker(floor), 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("items", type=int, nargs="+", help="sizes of catalogue")
    columns = {}
    with threadpool_limits(1):
        for n_items in parser.parse_args().items:
            trial = synthetic_trial(n_items)
            columns[n_items] = speed(trial) | (retrieval_against_whole(trial) if n_items > FEW_ITEMS else {})
    print(pd.DataFrame(columns).round(3).to_string())


if __name__ == "__main__":
    main()
