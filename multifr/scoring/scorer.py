"""From a query to the chance of each candidate, following live events."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask, distinct
from multifr.data.catalogue import Catalogue
from multifr.data.events import BROWSED, UNDATED, Events
from multifr.data.flat import flatten, restore
from multifr.data.strangers import NO_BURSTS, as_events, standing_of
from multifr.data.timelines import Timelines
from multifr.scoring.blend import RULED_OUT, Blend, to_chances, traits
from multifr.scoring.context import ALIKE_ON_A_PAGE, as_baskets
from multifr.scoring.fatigue import SeenTiles
from multifr.scoring.history import History
from multifr.scoring.live import EventChanges, LiveHistories
from multifr.scoring.model import ScoringModel
from multifr.scoring.pool import Candidates, Pool
from multifr.scoring.query import Query, ruled_out
from multifr.scoring.recount import LOOKED_BACK, Recount, absorb_all, recount, without
from multifr.scoring.scored import INELIGIBLE, Scored
from multifr.scoring.signals import Factors, Popularity, Repeats, Signal, Text
from multifr.scoring.signals.base import Reason, Tally

T = TypeVar("T")

PROPOSED = 80
# Proposing from so few items would save nothing.
FEW_ITEMS = 1000
_FEW_NARROWED = 400
_KEPT_PROPOSALS = 3
_OBSERVED_AT_ONCE = 2000
# Of more events at once, the older go only into the histories.
_MOST_OBSERVED = 200_000


def _own_copy(part: T) -> T:
    """It shares the version's arrays, and has followed no event."""
    return restore(type(part), flatten(part))


def _follows(signal: Signal) -> bool:
    return type(signal).absorb is not Signal.absorb


def _with_discount(reason: Reason, factor: float) -> Reason:
    if factor > 0.99:
        return reason
    return replace(reason, words=f"{reason.words}; ignored lately, so its odds are {min(1 - factor, 0.99):.0%} lower")


class EventTallies(NamedTuple):
    """What some events tell each signal, and the time of the newest. It names no user."""

    tallies: list[Tally]
    newest: float


class Scorer:
    """One version, and what has happened since. `now` is the time of the newest event. For one thread at a time."""

    def __init__(self, model: ScoringModel) -> None:
        self.model, self.now = model, model.newest
        self.histories = LiveHistories(model.timelines, model.actions, model.user_keys)
        self.signals: Mapping[str, Signal] = {kind: _own_copy(signal) for kind, signal in model.signals.items()}
        self._context = _own_copy(model.context)
        self._text = next((each for each in self.signals.values() if isinstance(each, Text)), None)
        self._signals_following = list(filter(_follows, self.signals.values()))
        self._followers = [*self._signals_following, *filter(None, [self._context.together])]
        self._robots, self._recounted_at = NO_ITEMS, 0
        self.bursts, self._strangers_since = NO_BURSTS, Counter[int]()
        self._meanwhile: list[EventTallies] | None = None
        # Each scorer's own, since a history keeps what one version's signals have worked out from it.
        self._nobody, self._due = History.of_guest(NO_ITEMS, 0.0), model.due
        self._fatigue = model.fatigue
        self._last_context: tuple[object, History] = None, self._nobody
        self._all = [(self.signals[k], span, [True] * (span.stop - span.start)) for k, span in model.spans.items()]
        self.use(model.discovery, model.everything)

    def use(self, discovery: Blend, everything: Blend) -> None:
        spans, self._blends = self.model.spans, {False: discovery, True: everything}
        self._weighed = {
            repeats: [
                (self.signals[kind], span, blend.used[span]) for kind, span in spans.items() if any(blend.used[span])
            ]
            for repeats, blend in self._blends.items()
        }
        self._proposing = {repeats: self._proposers(repeats) for repeats in self._blends}

    def _proposers(self, repeats: bool) -> list[list[Signal]]:
        """Those whose proposals depend on no live event but the user's own, and the others."""
        signals = [signal for signal, *_ in self._weighed[repeats]]
        if all(isinstance(signal, Popularity | Repeats | Text) for signal in signals):
            # Text proposes only for cold items' sake, and counts on another signal to find the user's proven ones.
            signals.append(self.signals[Factors.kind])
        return [[signal for signal in signals if _follows(signal) == live] for live in (False, True)]

    def observe(self, events: Events, *, wary: bool = False) -> None:
        for observed in self.tallying(events, self.histories, wary=wary):
            self.absorb(observed)

    def follow(self, changes: EventChanges) -> None:
        """The histories are exact at once. Trends and neighbours get the new events, and are exact after a recount."""
        counted_before = np.isin(changes.added.users, changes.joins[:, 0])
        self.histories.apply(replace(changes, added=changes.added[counted_before]))
        self.observe(changes.added[~counted_before], wary=True)

    @property
    def needs_recount(self) -> bool:
        return self._recounted_at != self.histories.revision

    def recount(self) -> None:
        with self.recounting() as (count, adopt):
            adopt(count())

    @contextmanager
    def recounting(self) -> Iterator[tuple[Callable[[], Recount], Callable[[Recount], None]]]:
        """The slow part, which may run in another thread while this scorer goes on, and what takes its result."""
        histories, meanwhile = self.histories.frozen(), list[EventTallies]()

        def count() -> Recount:
            return recount(self.model, histories, list(map(_own_copy, self._followers)), self._tally)

        def adopt(counted: Recount) -> None:
            for follower, exact in zip(self._followers, counted.followers, strict=True):
                vars(follower).update(vars(exact))
            self._robots, self.now, self._recounted_at = counted.robots, counted.now, histories.revision
            self.bursts, self._strangers_since, self._meanwhile = counted.bursts, Counter(), None
            self.absorb(meanwhile)

        self._meanwhile = meanwhile
        try:
            yield count, adopt
        finally:
            self._meanwhile = None

    def tallying(
        self, events: Events, histories: LiveHistories, sharing: int = 1, *, wary: bool = False
    ) -> Iterator[list[EventTallies]]:
        """Adds the events to these histories, and says what they tell of items. So many ranks are `sharing` that."""
        if len(events) > _OBSERVED_AT_ONCE:
            events = events.in_time_order()
        unobserved = max(len(events) - _MOST_OBSERVED // sharing, 0)
        for start in range(0, unobserved, _MOST_OBSERVED):
            histories.add(events[start : min(start + _MOST_OBSERVED, unobserved)])
            yield []
        for start in range(unobserved, len(events), _OBSERVED_AT_ONCE):
            part = events[start : start + _OBSERVED_AT_ONCE]
            first_row, users = histories.add(part), distinct(part.users)
            users = users[~np.isin(users, self._robots)] if len(self._robots) else users
            timelines, rows = histories.timelines(users, first_row, LOOKED_BACK)
            if wary and (part.effects == BROWSED).any():
                timelines = without(timelines, self._held_back(timelines, rows >= first_row))
            newest = float(part.times.max(where=part.dated, initial=UNDATED))
            yield [EventTallies(self._tally(timelines, rows >= first_row), newest)]

    def _held_back(self, timelines: Timelines, fresh: Mask) -> Mask:
        """Beyond an item's first few strangers, the others wait for the next recount, which knows the day's limit."""
        held = fresh & (standing_of(as_events(timelines)) < 1)
        for row, item in zip(np.flatnonzero(held).tolist(), timelines.items[held].tolist(), strict=True):
            self._strangers_since[item] += 1
            held[row] = self._strangers_since[item] > self.model.strangers.least
        return held

    def _tally(self, timelines: Timelines, fresh: Mask) -> list[Tally]:
        tallies = [signal.tally(timelines, fresh) for signal in self._signals_following]
        if self._context.together:
            tallies.append(self._context.together.tally(as_baskets(timelines), fresh))
        return tallies

    def absorb(self, observed: Sequence[EventTallies]) -> None:
        for place, follower in enumerate(self._followers):
            absorb_all(follower, [each.tallies[place] for each in observed])
        self.now = max([self.now, *(each.newest for each in observed)])
        if self._meanwhile is not None:
            self._meanwhile += observed

    def stock(self, catalogue: Catalogue, listable: Mask, previous: Pool | None = None) -> Pool:
        """May run in another thread. `previous` must be this scorer's."""
        before = previous.prepared if previous else {}
        return Pool(catalogue, listable, {k: s.prepare(catalogue, before.get(k)) for k, s in self.signals.items()})

    def score(self, query: Query, pool: Pool, wanted: Ints = NO_ITEMS, favoured: Mask | None = None) -> Scored:
        """The candidates are what the signals propose, the `wanted` items, and the most promising of the `favoured`.

        A chance does not depend on those two, nor on what the caller has left out.
        """
        keys, mass = self.sample(query, pool)
        if len(keys) < len(pool.keys):
            source = pool if query.allowed is None else pool.narrowed(query.allowed)
            more = [wanted, self._also_needed(query, pool, source, len(keys))]
            if favoured is not None and query.candidates is None:
                more.append(self._from_part(query, pool.narrowed(favoured), PROPOSED))
            keys = pool.distinct(keys, source.distinct(*more)) if any(map(len, more)) else keys
        return self.chances(query, pool, keys, mass)

    def sample(
        self, query: Query, pool: Pool, count: int = PROPOSED, rng: np.random.Generator | None = None
    ) -> tuple[Ints, Floats]:
        """Proposed items and some at random, with how many of the pool's items each stands for."""
        if len(pool.keys) <= FEW_ITEMS:
            return pool.keys.copy(), np.ones(len(pool.keys), np.float32)
        return pool.sample(self._proposals(query, pool, count), pool.probes if rng is None else pool.draw(rng))

    def propose(self, query: Query, pool: Pool, count: int = PROPOSED) -> Ints:
        """Distinct items of the pool: about so many from each signal, beside those that the user's past rules out."""
        return pool.distinct(*self._proposals(query, pool, count))

    def _proposals(self, query: Query, pool: Pool, count: int) -> list[Ints]:
        history, (steady, following) = query.history, self._proposing[query.repeats]
        deep = count + min(len(ruled_out(history, query.repeats)), FEW_ITEMS) // 2
        # A page's rows, and the next page, come with the same history.
        kept, key = history.derived("proposals", lambda _: dict[object, Ints]()), (pool.stamp, deep, *map(type, steady))
        if key not in kept:
            if len(kept) >= _KEPT_PROPOSALS:
                del kept[next(iter(kept))]
            kept[key] = pool.distinct(*[signal.propose(history, pool, deep) for signal in steady]).copy()
        found = [kept[key], *[signal.propose(history, pool, deep) for signal in following]]
        if len(query.context):
            items = self._items_of(query)
            signals = chain(*self._proposing[False])
            found += [each.propose(items, pool, count) for each in (*signals, self._context.together) if each]
            found.append(self._text.alike(items, pool, count) if self._text else NO_ITEMS)
        return found

    def _also_needed(self, query: Query, pool: Pool, source: Pool, n_found: int) -> Ints:
        """For a list that is narrowed or long."""
        if query.candidates is not None:
            return query.candidates
        depth = query.k + len(query.excluded) + len(query.context)
        deeper = source is not pool or 2 * depth > PROPOSED
        more = self._from_part(query, source, PROPOSED // 2 + 2 * depth) if deeper else NO_ITEMS
        # Where the signals know of too few items, any others must fill the list.
        needed = depth + len(ruled_out(query.history, query.repeats))
        return np.concatenate([more, source.keys[:needed]]) if (len(more) if deeper else n_found) < needed else more

    def _from_part(self, query: Query, part: Pool, count: int) -> Ints:
        return part.keys if len(part.keys) <= max(_FEW_NARROWED, 3 * count) else self.propose(query, part, count)

    def chances(self, query: Query, pool: Pool, keys: Ints, mass: Floats) -> Scored:
        """Of these items, the first of which are a `sample` with this `mass`."""
        history, repeats = query.history, query.repeats
        with pool.among(keys) as candidates:
            if len(query.context):
                features = self.context_features(query, candidates)
                scores, size = self._context.score(self._items_of(query), self.now, features)
                if self._text:
                    scores += ALIKE_ON_A_PAGE * self._text.evidence(self._items_of(query), candidates)
                candidates.put(scores, query.context, RULED_OUT)
            else:
                scores, size = self._scores(history, candidates, repeats)
            candidates.put(scores, ruled_out(history, repeats), RULED_OUT)
            if repeats:
                self._due.hold_back(history, self.now, candidates, scores)
            to_chances(scores, size, mass)
            if query.seen:
                self._fatigue.discount(self._passes(query.seen, history, candidates), scores)
            query.mark_unwanted(candidates, scores, INELIGIBLE)
        return Scored(candidates.keys, scores)

    def features(self, history: History, candidates: Candidates, repeats: bool | None = None) -> Floats:
        """(features, candidates): those that the blend with or without `repeats` uses, or else all."""
        features = np.zeros((self.model.discovery.weights.shape[1], len(candidates.keys)), np.float32)
        for signal, span, used in self._all if repeats is None else self._weighed[repeats]:
            signal.describe(history, candidates, used, features[span])
        return features

    def context_features(self, query: Query, candidates: Candidates) -> Floats:
        items, history = self._items_of(query), query.history
        along, anyone = (self._scores(each, candidates, False)[0] for each in (items, self._nobody))
        user = self._scores(history, candidates, query.repeats)[0] - anyone if len(history.liked) else 0 * anyone
        return self._context.features(items, (along, user, anyone), candidates)

    def reasons(self, query: Query, pool: Pool, items: Ints) -> list[tuple[str, Reason]]:
        """For each item, the signal that lifts it furthest above the pool's typical item, and its words."""
        if not len(items):
            return []
        history, repeats = (self._items_of(query), False) if len(query.context) else (query.history, query.repeats)
        weights, weighed = self._blends[repeats].weigh(traits(history, self.now)), self._weighed[repeats]
        with pool.among(pool.distinct(items, pool.probes)) as candidates:
            features = self.features(history, candidates, repeats)
            passes = self._passes(query.seen, query.history, candidates) if query.seen else np.zeros(len(items))
        parts = np.array([weights[span] @ features[span] for _, span, _ in weighed])
        lifts = parts[:, : len(items)] - np.median(parts, axis=1, keepdims=True)
        leaders = [weighed[place][0].kind for place in lifts.argmax(axis=0).tolist()]
        if Repeats.kind in self.signals:
            # The user's own past with an item is the plainest reason, whatever else speaks for it.
            own = np.isin(items, history.liked).tolist()
            leaders = [Repeats.kind if known else each for known, each in zip(own, leaders, strict=True)]
        reasons = {
            kind: iter(self.signals[kind].reasons(history, items[np.array(leaders) == kind], pool, self.now))
            for kind in set(leaders)
        }
        factors = self._fatigue.kept ** passes[: len(items)]
        return [(kind, _with_discount(next(reasons[kind]), each)) for kind, each in zip(leaders, factors, strict=True)]

    def _items_of(self, query: Query) -> History:
        """The last is kept, since one list asks several times."""
        if self._last_context[0] != (key := (query.context.tobytes(), self.now)):
            self._last_context = key, History.of_guest(np.unique(query.context), self.now)
        return self._last_context[1]

    def _scores(self, history: History, candidates: Candidates, repeats: bool) -> tuple[Floats, float]:
        return self._blends[repeats].score(traits(history, self.now), self.features(history, candidates, repeats))

    def _passes(self, seen: SeenTiles, history: History, candidates: Candidates) -> Floats:
        staples = history.derived("staples", self._due.staples)
        return self._fatigue.passes(seen, history, staples, candidates.columns, len(candidates.keys))
