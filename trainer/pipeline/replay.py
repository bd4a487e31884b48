"""Meeting the held-out moments as the service would: with every earlier event observed, and no other."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from multifr.data.arrays import Floats, Mask
from multifr.scoring.blend import traits
from multifr.scoring.history import History
from multifr.scoring.pool import Pool
from multifr.scoring.query import ruled_out
from multifr.scoring.scorer import Scorer
from multifr.trainer.pipeline.holdout import Holdout, Moment

_PROPOSED = 40
_FEWEST_NEWCOMERS = 400
_SHORT = 5
_MOST_EXAMPLES = 3000


@dataclass(frozen=True)
class Example:
    """A moment's features for a sample of the items. `mass` is how many items each of them stands for.

    `done` items are listed only with repeats. `n_relevant` counts, without and with repeats, also the relevant items
    that nobody had chosen before, which cannot be foreseen. An example is not `real` if its history was hidden.
    """

    user: int
    traits: tuple[float, ...]
    features: Floats
    mass: Floats
    relevant: Mask
    done: Mask
    n_relevant: tuple[int, int]
    real: bool


def replay(scorer: Scorer, holdout: Holdout, tick: Callable[[float], None]) -> Iterator[tuple[Moment, Mask]]:
    """Each moment, with the items that somebody had chosen before it.

    A shop may store an item only with its first event, so an item's mere presence would give that event away.
    """
    later, done = holdout.later, 0
    known = np.zeros(max(holdout.past.items.max(initial=0), later.items.max(initial=0)) + 2, np.bool_)
    known[holdout.past.items[holdout.past.effects > 0]] = True
    for place, moment in enumerate(holdout.moments):
        if (upto := int(later.times.searchsorted(moment.time))) > done:
            fresh, done = later[done:upto], upto
            scorer.observe(fresh)
            known[fresh.items[fresh.effects > 0]] = True
        if place % 64 == 0:
            tick(place / len(holdout.moments))
        yield moment, known


def examples(scorer: Scorer, pool: Pool, holdout: Holdout, seed: int, tick: Callable[[float], None]) -> list[Example]:
    """Where few moments are newcomers', some others are also described with little or none of their history."""
    rng, found, counts = np.random.default_rng(seed), [], dict.fromkeys((0, _SHORT), 0)
    if not holdout.future:
        # Such a moment holds many items, so fewer of them tell as much.
        holdout = replace(holdout, moments=holdout.moments[:_MOST_EXAMPLES])
    for place, (moment, known) in enumerate(replay(scorer, holdout, tick)):
        history = scorer.histories.of(moment.user)
        found.append(_describe(scorer, pool, moment, history, history, known, rng))
        length, due = len(history.liked), _FEWEST_NEWCOMERS * (place + 1) / len(holdout.moments)
        for shortest, longest in ((0, 0), (1, _SHORT)):
            counts[longest] += shortest <= length <= longest
            if counts[longest] < due and length > longest:
                shown = history.latest(int(rng.integers(shortest, longest + 1)))
                found.append(_describe(scorer, pool, moment, history, shown, known, rng))
                counts[longest] += 1
    return found


def _describe(
    scorer: Scorer, pool: Pool, moment: Moment, history: History, shown: History, known: Mask, rng: np.random.Generator
) -> Example:
    """`shown` is the part of the history that the signals get."""
    proposed = scorer.propose(shown, pool, _PROPOSED + min(len(history.liked), 400) // 4)
    keys, mass = pool.sample(pool.distinct(proposed, moment.relevant), pool.draw(rng))
    real = shown is history
    # A true newcomer would not have had the hidden items already.
    hidden = ruled_out(history, True) if real else history.items[~(history.items[:, None] == shown.items).any(axis=1)]
    flags = np.zeros((3, len(keys)), np.float32)
    with pool.among(keys) as candidates:
        features = scorer.features(shown, candidates)
        for row, items in zip(flags, (moment.relevant, ruled_out(history, False), hidden), strict=True):
            candidates.put(row, items, 1)
    kept = known.take(keys, mode="clip") & (flags[2] == 0)
    relevant, done = flags[:2, kept] > 0
    n_relevant = len(moment.wanted(history, False)), len(moment.relevant)
    described = traits(shown, scorer.now), features[:, kept], mass[kept]
    return Example(moment.user, *described, relevant, done, n_relevant, real)
