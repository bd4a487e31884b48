"""Meeting the held-out moments as the service would: with every earlier event observed, and no other."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask
from multifr.data.events import Events
from multifr.models.runtime import Tick, no_tick
from multifr.scoring.blend import traits
from multifr.scoring.history import History
from multifr.scoring.live import LiveHistories
from multifr.scoring.pool import Pool
from multifr.scoring.query import Query, ruled_out
from multifr.scoring.scorer import Scorer
from multifr.trainer.pipeline.holdout import Holdout, Moment

_PROPOSED = 40
_FEWEST_NEWCOMERS = 400
_SHORT = 5
_MOST_EXAMPLES = 3000
_EVENTS_AHEAD, _STEPS_AHEAD = 10_000, 256


@dataclass(frozen=True)
class Example:
    """A moment's features for a sample of the items. `mass` is how many items each of them stands for.

    `done` items are listed only with repeats. `n_relevant` counts, without and with repeats, also the relevant items
    that nobody had chosen before, which cannot be foreseen. An example is not `real` if its history was hidden.
    Only the network learns from `spare` ones.
    """

    user: int
    traits: tuple[float, ...]
    features: Floats
    mass: Floats
    relevant: Mask
    done: Mask
    n_relevant: tuple[int, int]
    real: bool
    spare: bool = False


def replay(
    scorer: Scorer, holdout: Holdout, tick: Tick = no_tick, missed: Events | None = None
) -> Iterator[tuple[Moment, Mask]]:
    """Each of this rank's moments, with the items that somebody had chosen before it. Every rank must read to the end.

    A shop may store an item only with its first event, so an item's mere presence would give that event away.
    `missed` are events of the past that the scorer's model lacks.
    """
    past, later, ranks = holdout.past, holdout.later, holdout.ranks
    n_items = max(ranks.gather(int(max(past.items.max(initial=0), later.items.max(initial=0))))) + 2
    known = ranks.total(np.bincount(past.items[past.effects > 0], minlength=n_items)) > 0
    follow = _alone if ranks.size == 1 else _together
    for place, (moment, chosen) in enumerate(follow(scorer, holdout, past[:0] if missed is None else missed)):
        known[chosen] = True
        if place % 64 == 0:
            tick(place / len(holdout.moments))
        yield moment, known


def _alone(scorer: Scorer, holdout: Holdout, missed: Events) -> Iterator[tuple[Moment, Ints]]:
    """Each moment, with the items that were chosen since the one before."""
    scorer.observe(missed)
    for moment, fresh in holdout.walk():
        scorer.observe(fresh)
        yield moment, fresh.items[fresh.effects > 0]


def _together(scorer: Scorer, holdout: Holdout, missed: Events) -> Iterator[tuple[Moment, Ints]]:
    """Ranks exchange what their users' events tell of items, between any two moments of anybody's.

    They tally many such steps ahead, on a second copy of the histories, or each would wait for every other's moment.
    """
    ranks, later, moments = holdout.ranks, holdout.later, deque(holdout.moments)
    times = np.append(-np.inf, np.unique(ranks.joined([moment.time for moment in moments])))
    ends, ahead = later.times.searchsorted(times), LiveHistories(scorer.model.timelines, scorer.model.actions)
    work = ranks.total(ends) // _EVENTS_AHEAD + np.arange(len(times)) // _STEPS_AHEAD
    chosen: list[Ints] = []
    for steps in np.split(np.arange(len(times)), np.flatnonzero(np.diff(work)) + 1):
        parts = [later[ends[step - 1] : ends[step]] if step else missed for step in steps.tolist()]
        told = [
            (list(chain.from_iterable(scorer.tallying(part, ahead, ranks.size))), part.items[part.effects > 0])
            for part in parts
        ]
        for time, part, *by_rank in zip(times[steps].tolist(), parts, *ranks.gather(told), strict=True):
            if len(part):
                scorer.histories.add(part)
            scorer.absorb([each for observed, _ in by_rank for each in observed])
            chosen += [items for _, items in by_rank]
            while moments and moments[0].time == time:
                yield moments.popleft(), np.concatenate([NO_ITEMS, *chosen])
                chosen = []


def examples(scorer: Scorer, pool: Pool, holdout: Holdout, seed: int, tick: Tick) -> list[Example]:
    """Where few moments are newcomers', some others are also described with little or none of their history."""
    rng, found, counts = np.random.default_rng(seed), [], dict.fromkeys((0, _SHORT), 0)
    judged = holdout.moments
    if not holdout.future:
        # Such a moment holds many items, so fewer of them tell as much.
        judged = judged[: holdout.ranks.quota(len(judged), _MOST_EXAMPLES)]
    places, n_moments = {id(moment): place for place, moment in enumerate(judged)}, holdout.ranks.total(len(judged))
    moments = sorted([*holdout.moments, *holdout.spare], key=lambda moment: moment.time)
    for moment, known in replay(scorer, replace(holdout, moments=moments), tick):
        history = scorer.histories.of(moment.user)
        example = _describe(scorer, pool, moment, history, history, known, rng)
        if (place := places.get(id(moment))) is None:
            found.append(replace(example, features=example.features.astype(np.float16), spare=True))
            continue
        found.append(example)
        length, due = len(history.liked), _FEWEST_NEWCOMERS * (place + 1) / n_moments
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
    proposed = scorer.propose(Query(shown, repeats=True), pool, _PROPOSED + min(len(history.liked), 400) // 4)
    # A relevant item that nothing proposed must weigh as the random ones do, or being overlooked would seem a virtue.
    keys, mass = pool.sample([proposed], np.append(moment.relevant, pool.draw(rng)))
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
