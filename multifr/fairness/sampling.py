"""Plackett-Luce sampling of priced scores, for several lists at once. Items that cannot be listed score -inf."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.measurement.metrics import discounts, exposure_weights

SPREAD_DEPTH = 200
KNEE_RANK = 40
SLOPE_BELOW_KNEE = 0.3

# Noise is drawn only for this many items beyond the list's length; it could hardly lift one from further down.
_RUNNERS_UP = 44
_STEERED_RANKS = 24
_WIDE = 128
_BUNDLE = 12
_LONGEST_HEAD = 5
# Row h puts the first h of some items, in their order, before all others.
_PRECEDENCE = 1e30 * np.maximum(np.arange(_LONGEST_HEAD + 1)[:, None] - np.arange(_LONGEST_HEAD), 0)


def best_scores(scores: Floats, depth: int) -> Floats:
    """Each row's highest scores, in falling order."""
    best = np.partition(scores, -depth)[:, -depth:] if depth < scores.shape[1] else scores.copy()
    best.sort()
    return best[:, ::-1]


def spreads(best: Floats) -> Floats:
    """σ_u: the standard deviation of each row's best 200 scores."""
    best = best[:, :SPREAD_DEPTH]
    if best[:, -1].min() > -np.inf:
        centred = best - best.sum(axis=1, keepdims=True) / best.shape[1]
        return np.sqrt(np.vecdot(centred, centred) / best.shape[1])
    return np.array([row[row > -np.inf].std() if row[0] > -np.inf else 0 for row in best], np.float32)


def worth(scores: Floats, best: Floats) -> Floats:
    """The scores in their order, with the differences below each row's 40th best shrunk.

    The chance that a user chooses an item falls fast among their best items, and then levels off near nothing. Taken
    at face value, scores would overstate what it costs to list an item from far down.
    """
    if best.shape[1] < KNEE_RANK:
        return scores
    flattened = scores * SLOPE_BELOW_KNEE
    flattened += (1 - SLOPE_BELOW_KNEE) * best[:, KNEE_RANK - 1, None]
    return np.maximum(flattened, scores, out=flattened)


def top_columns(values: Floats | Ints, count: int) -> Ints:
    """Each row's columns with the highest values, in no order."""
    if count >= values.shape[1]:
        return np.broadcast_to(np.arange(values.shape[1]), values.shape)
    if values.shape[1] < _WIDE * count:
        return values.argpartition(-count)[:, -count:]
    # The best columns lie in the bundles with the best maxima, and maxima cost far less than a partition.
    n_rows, stride = len(values), values.shape[1] // _BUNDLE
    maxima = values[:, : _BUNDLE * stride].reshape(n_rows, _BUNDLE, stride).max(axis=1)
    bundles = maxima.argpartition(-count)[:, -count:, None] + stride * np.arange(_BUNDLE)
    rest = np.broadcast_to(np.arange(_BUNDLE * stride, values.shape[1]), (n_rows, values.shape[1] % _BUNDLE))
    columns, rows = np.concatenate([bundles.reshape(n_rows, -1), rest], axis=1), np.arange(n_rows)[:, None]
    return columns[rows, values[rows, columns].argpartition(-count)[:, -count:]]


def head_length(k: int, first_rank: int) -> int:
    """How many of a list's first ranks ignore item prices. Accuracy is dearest there, and a slot no more use."""
    return min(k // 4, _LONGEST_HEAD) if first_rank == 1 else 0


@dataclass(slots=True)
class Offer:
    """`scores` and `lifts` (what item prices add) are (lists, items). The others have one entry per list."""

    scores: Floats
    lifts: Floats
    temperatures: Floats
    heads: Ints


def sample(offer: Offer, k: int, rng: np.random.Generator) -> Ints:
    """The columns of one list per row: the top k after Gumbel noise, which is a Plackett-Luce sample."""
    rows = np.arange(len(offer.scores))[:, None]
    columns = top_columns(offer.scores + offer.lifts, k + _RUNNERS_UP)
    noisy, lifts = _perturbed(offer, rows, columns, rng)
    head = (-noisy).argsort()[:, :_LONGEST_HEAD]
    noisy += lifts
    noisy[rows, head] += _PRECEDENCE[offer.heads, : head.shape[1]]
    return columns[rows, (-noisy).argsort()[:, :k]]


def sample_steered(offer: Offer, bonus: Floats, first_ranks: Ints, k: int, rng: np.random.Generator) -> Ints:
    """As `sample`, with group prices (`bonus`), filling the ranks one by one.

    A group price pays for exposure, which falls faster down a list than the worth of relevance does. So it counts
    at each rank by the ratio of the two, and the foot of a list is not spent on a target that it cannot help.
    """
    rows = np.arange(len(offer.scores))[:, None]
    columns = _steered_candidates(offer.scores + offer.lifts, bonus, k)
    noisy, lifts = _perturbed(offer, rows, columns, rng)
    k = min(k, columns.shape[1])
    steered = min(k, _STEERED_RANKS)
    leverage = np.array([_leverage(first_rank) for first_rank in first_ranks.tolist()]).T[:steered]
    # Taken items sink below even those that cannot be listed, so that no column comes twice.
    by_rank = leverage[:, :, None] * bonus[rows, columns]
    by_rank += np.maximum(noisy + lifts, -1e30)
    by_rank[:_LONGEST_HEAD] -= (np.arange(min(steered, _LONGEST_HEAD))[:, None] < offer.heads)[:, :, None] * lifts
    chosen, each = np.empty((len(rows), k), np.intp), rows[:, 0]
    for rank in range(steered):
        chosen[:, rank] = best = by_rank[rank].argmax(axis=1)
        by_rank[rank:, each, best] = -np.inf
    if k > steered:
        chosen[:, steered:] = (-by_rank[-1]).argsort()[:, : k - steered]
    return columns[rows, chosen]


def _perturbed(offer: Offer, rows: Ints, columns: Ints, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The candidates' scores with Gumbel noise, and their lifts."""
    noise = np.log(rng.standard_exponential(columns.shape) + 1e-300)
    return offer.scores[rows, columns] - offer.temperatures[:, None] * noise, offer.lifts[rows, columns]


def _steered_candidates(priced: Floats, bonus: Floats, k: int) -> Ints:
    """The best items without group prices, and the best of the others with them."""
    count = k + _RUNNERS_UP // 2
    if 2 * count >= priced.shape[1]:
        return top_columns(priced, priced.shape[1])
    plain = top_columns(priced, count)
    lifted = np.maximum(priced + bonus, -1e30)
    lifted[np.arange(len(priced))[:, None], plain] = -np.inf
    return np.concatenate([plain, top_columns(lifted, count)], axis=1)


@lru_cache(maxsize=64)
def _leverage(first_rank: int) -> Floats:
    return exposure_weights(_STEERED_RANKS, first_rank) / discounts(_STEERED_RANKS, first_rank)
