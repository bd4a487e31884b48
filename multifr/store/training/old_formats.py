"""Converting the versions of earlier releases. They keep their plain order, and get today's chances and prices."""

from dataclasses import replace

import numpy as np

from multifr.data.arrays import Floats, Histories
from multifr.data.catalogue import Catalogue
from multifr.data.events import UNDATED, Events
from multifr.data.flat import Arrays, flatten, restore
from multifr.fairness.calibration import fit_fairness, recalibrated
from multifr.fairness.model import FairnessModel
from multifr.fairness.moments import Recorder
from multifr.ranking import FORMAT
from multifr.ranking.model import ServingModel
from multifr.ranking.recording import record_traffic, recording
from multifr.scoring.blend import Blend, prior_blend
from multifr.scoring.model import ScoringModel, arrange
from multifr.scoring.scorer import Scorer
from multifr.scoring.signals import Factors, Popularity
from multifr.scoring.signals.foldin import FoldIn
from multifr.scoring.signals.index import BlockIndex

_SAMPLE = "calibration-sample-"
_JUDGED_USERS = 3000
_FITTED_USERS = 200
_SHARPNESS = np.geomspace(0.3, 10, 16)


def converted(arrays: Arrays) -> ServingModel:
    if arrays["format"][0] == 1:
        return ServingModel(*_from_factors(arrays))
    # Format 2's prices were added to chances, where they now multiply them.
    prefix = f"scoring-signals-{Factors.kind}-"
    index = _index(arrays, f"{prefix}index-", arrays[f"{prefix}items"])
    arrays = {**arrays, **(flatten(index, f"{prefix}index-") if index else {})}
    model = ServingModel.from_arrays({**arrays, "format": np.array([FORMAT])})
    return replace(model, fairness=recalibrated(model.fairness))


def _index(arrays: Arrays, prefix: str, items: Floats) -> BlockIndex | None:
    """Both formats have its vectors as floats."""
    if f"{prefix}head" not in arrays:
        return None
    return BlockIndex.of(items, arrays[f"{prefix}head"], arrays[f"{prefix}keys"], int(arrays[f"{prefix}probes"][0]))


def _from_factors(arrays: Arrays) -> tuple[ScoringModel, FairnessModel]:
    """Format 1 has nothing else."""
    n_items = len(arrays["items-factors"])
    liked, seen, known, relevant = (
        restore(Histories, arrays, prefix) for prefix in ("liked-", "seen-", f"{_SAMPLE}seen-", f"{_SAMPLE}relevant-")
    )
    served = _scoring(arrays, "items-", arrays["user_factors"], liked, seen)
    # The held-out sample's rows stand in for users, with the factors from before the refit.
    judged = _scoring(arrays, f"{_SAMPLE}items-", arrays[f"{_SAMPLE}vectors"], known, known)
    blend = _blend(judged, relevant)
    served, judged = (replace(model, discovery=blend, everything=blend) for model in (served, judged))
    catalogue, scorer = Catalogue(np.ones(n_items, np.bool_), {}), Scorer(judged)
    pool, held_out = scorer.stock(catalogue, catalogue.available), Recorder(judged.factors.positives, False)
    record = recording(scorer, pool, held_out)
    for row, user in enumerate(arrays[f"{_SAMPLE}users"][:_JUDGED_USERS].tolist()):
        record(user, scorer.histories.of(row), relevant.of(row))
    users = np.random.default_rng(0).permutation(np.flatnonzero(np.diff(liked.offsets)))[:_JUDGED_USERS]
    traffic = record_traffic(served, catalogue, users)
    return served, fit_fairness(held_out, traffic, catalogue, float(arrays["accuracy_budget"][0]))


def _scoring(arrays: Arrays, prefix: str, users: np.ndarray, liked: Histories, seen: Histories) -> ScoringModel:
    items, positives = np.asarray(arrays[f"{prefix}factors"]), np.asarray(arrays[f"{prefix}positives"])
    factors = Factors(
        np.asarray(users),
        items,
        positives,
        np.asarray(arrays[f"{prefix}typical_vector"]),
        float(arrays[f"{prefix}spread"][0]),
        restore(FoldIn, arrays, "fold_in-"),
        np.zeros((items.shape[1],) * 2, np.float32),
        _index(arrays, f"{prefix}index-", items),
        n_actions=0,
    )
    # At this scale a live event is lost in rounding, so the order stays the one that the version always had.
    counts = (np.append(positives, 0).astype(np.float32)[:, None] + 0.5) * 2**26
    popularity = Popularity(counts, np.array([np.inf]), UNDATED, 1.0)
    signals = {Factors.kind: factors, Popularity.kind: popularity}
    timelines, actions = arrange(
        Events.from_matrices(liked.to_matrix(len(items)), seen.to_matrix(len(items))), len(users)
    )
    return ScoringModel(timelines, actions, signals, prior_blend(signals), prior_blend(signals), False, UNDATED)


def _blend(model: ScoringModel, relevant: Histories) -> Blend:
    """The factors alone, at the sharpness under which the held-out items are likeliest."""
    scorer, losses, chosen = Scorer(model), np.zeros(len(_SHARPNESS)), []
    everything = np.ones(len(model.factors.items), np.bool_)
    pool = scorer.stock(Catalogue(everything, {}), everything)
    for row in range(min(len(relevant), _FITTED_USERS)):
        history = scorer.histories.of(row)
        with pool.among(pool.keys) as whole:
            scores = scorer.features(history, whole)[0]
        scores[history.items] = -np.inf
        scores -= scores.max()
        totals = np.exp(np.outer(_SHARPNESS, scores)).sum(axis=1)
        losses += np.log(totals) - _SHARPNESS * scores[relevant.of(row)].mean()
        chosen.append(len(relevant.of(row)))
    blend = prior_blend(model.signals)
    blend.weights[0] = 0
    blend.weights[0, 0] = _SHARPNESS[losses.argmin()]
    # Too faint to reorder anything but the ties of a user whose items all have no vector.
    blend.weights[0, model.spans[Popularity.kind].start] = 1e-6
    return replace(blend, sizes=blend.highs * np.float32(np.log(np.mean(chosen or [1]))))
