"""The ranker's CPU time per list beside `implicit`'s `recommend`, and what the index costs in quality.

    python -m benchmarks.policy_speed 3700 100000 1000000

The factors are synthetic: clusters of taste, and skewed lengths.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from multifr.ranking.building import build_model
from multifr.ranking.calibration import calibrate
from multifr.ranking.simulation import serve_passes
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.policy import K, Trial
from benchmarks.synthetic import generate
from multifr.data.arrays import indicator
from multifr.fairness.ledger import Ledger
from multifr.fairness.policy import Policy, Target
from multifr.measurement import metrics
from multifr.ranking.ranker import Ranker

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
    return Trial(build_model(users, items, data, calibrate(users, items, data, test)), data, test)


def index_against_exact(trial: Trial) -> dict[str, float]:
    exact = replace(trial.model, items=replace(trial.model.items, index=None))
    users = np.flatnonzero(np.diff(trial.test.indptr))
    lists = [serve_passes(model, trial.catalogue, Policy(), users)[0] for model in (trial.model, exact)]
    ndcg = [metrics.ndcg(each, trial.test[users]).mean() for each in lists]
    return {"NDCG over exact": ndcg[0] / ndcg[1], "Gini less exact": trial.gini(lists[0]) - trial.gini(lists[1])}


def microseconds(work: Callable[[int], object], times: int) -> float:
    started = time.process_time()
    for turn in range(times):
        work(turn)
    return (time.process_time() - started) / times * 1e6


def speed(trial: Trial) -> dict[str, float]:
    from implicit.cpu.als import AlternatingLeastSquares

    model, seen = trial.model, csr_matrix(trial.data.seen)
    peer = AlternatingLeastSquares(model.item_factors.shape[1], num_threads=1)
    peer.user_factors, peer.item_factors = model.user_factors, model.item_factors
    figures = {"implicit, µs": microseconds(lambda user: peer.recommend(user, seen[user], N=K), 200)}
    requests = [trial.request(user) for user in range(TIMED_LISTS)]
    floor = Policy(targets=[Target(attribute="seller", group="independent", min_share=0.6)])

    def per_list(policy: Policy, batch: int) -> float:
        ranker = Ranker(model, trial.catalogue, policy, Ledger())
        ranker.rank(requests[:1])
        return microseconds(lambda turn: ranker.rank(requests[turn * batch :][:batch]), TIMED_LISTS // batch) / batch

    figures |= {f"batches of {batch}, µs": per_list(Policy(), batch) for batch in (1, 8, 16)}
    figures["batches of 16 with a floor, µs"] = per_list(floor, 16)
    figures["implicit over batches of 16"] = figures["implicit, µs"] / figures["batches of 16, µs"]
    return figures | {"new ranker, µs": microseconds(lambda _: Ranker(model, trial.catalogue, floor, Ledger()), 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("items", type=int, nargs="+", help="sizes of catalogue")
    columns = {}
    with threadpool_limits(1):
        for n_items in parser.parse_args().items:
            trial = synthetic_trial(n_items)
            columns[n_items] = speed(trial) | (index_against_exact(trial) if trial.model.items.index else {})
    print(pd.DataFrame(columns).round(3).to_string())


if __name__ == "__main__":
    main()
