"""From a query to the chance of each candidate, following live events."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask, distinct
from multifr.data.catalogue import Catalogue
from multifr.data.events import BROWSED, UNDATED, Events
from multifr.data.flat import flatten, restore
from multifr.data.strangers import NO_BURSTS, as_events, standing_of
from multifr.data.timelines import Timelines
from multifr.scoring.blend import RULED_OUT, Blend, to_chances, traits
from multifr.scoring.context import as_baskets
from multifr.scoring.fatigue import SeenTiles
from multifr.scoring.history import History
from multifr.scoring.live import EventChanges, LiveHistories
from multifr.scoring.model import ScoringModel
from multifr.scoring.pool import Candidates, Pool
from multifr.scoring.query import Query, ruled_out
from multifr.scoring.recount import LOOKED_BACK, Recount, absorb_all, recount, without
from multifr.scoring.scored import INELIGIBLE, Scored
from multifr.scoring.signals import Repeats, Signal
from multifr.scoring.signals.base import Reason, Tally

T = TypeVar("T")

PROPOSED = 150
_MOST_PROPOSED = 1200
_SCORES_AT_ONCE = 2**17
_OBSERVED_AT_ONCE = 2000
# Of more events at once, the older go only into the histories.
_MOST_OBSERVED = 200_000

_ALL_SCORED: Floats = np.empty(0, np.float32)


def _own_copy(part: T) -> T:
    """It shares the version's arrays, and has followed no event."""
    return restore(type(part), flatten(part))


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
        self._signals_following = [each for each in self.signals.values() if type(each).absorb is not Signal.absorb]
        self._followers = [*self._signals_following, *filter(None, [self._context.together])]
        self._robots, self._recounted_at = NO_ITEMS, 0
        self.bursts, self._strangers_since = NO_BURSTS, Counter[int]()
        self._meanwhile: list[EventTallies] | None = None
        # Each scorer's own, since a history keeps what one version's signals have worked out from it.
        self._nobody, self._due = History.of_guest(NO_ITEMS, 0.0), model.due
        self._fatigue = model.fatigue
        self.use(model.discovery, model.everything)

    def use(self, discovery: Blend, everything: Blend) -> None:
        spans, self._blends = self.model.spans, {False: discovery, True: everything}
        self._weighed = {
            repeats: [(self.signals[kind], span) for kind, span in spans.items() if blend.weights[:, span].any()]
            for repeats, blend in self._blends.items()
        }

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

    def score(self, queries: Sequence[Query], pool: Pool, wanted: Ints = NO_ITEMS) -> list[Scored]:
        """A chance does not depend on what the caller has left out. In a large pool, `wanted` items are scored too."""
        if not pool.small:
            return [self._score_proposed(query, pool, wanted) for query in queries]
        whole, at_once = pool.whole, max(_SCORES_AT_ONCE // max(len(pool.keys), 1), 1)
        scored: dict[int, Scored] = {}
        for repeats in {query.repeats for query in queries}:
            places = [place for place, query in enumerate(queries) if query.repeats == repeats]
            for start in range(0, len(places), at_once):
                part = places[start : start + at_once]
                chances = self._chances([queries[place] for place in part], whole)
                for row, place in enumerate(part):
                    scored[place] = Scored(whole.keys, chances[row])
        return [scored[place] for place in range(len(queries))]

    def propose(self, history: History, pool: Pool, count: int = PROPOSED, repeats: bool = True) -> Ints:
        """Distinct items of the pool."""
        found = [signal.propose(history, pool, count) for signal, _ in self._weighed[repeats]]
        return pool.distinct(NO_ITEMS, *found)

    def propose_for(self, query: Query, pool: Pool, count: int) -> Ints:
        keys = self.propose(query.history, pool, count, query.repeats)
        if not len(query.context):
            return keys
        items, together = self._items_of(query), self._context.together
        along = together.propose(items, pool, count) if together else NO_ITEMS
        return pool.distinct(keys, self.propose(items, pool, count, False), along)

    def features(self, history: History, candidates: Candidates) -> Floats:
        """(features, candidates), as the blend is fitted on them."""
        features = np.zeros((self.model.discovery.weights.shape[1], len(candidates.keys)), np.float32)
        for kind, span in self.model.spans.items():
            n = span.stop - span.start
            self.signals[kind].add_scores([history] * n, candidates, np.eye(n, dtype=np.float32), features[span])
        return features

    def context_features(self, query: Query, candidates: Candidates) -> Floats:
        (own,), _ = self._scores([query.history], candidates, query.repeats)
        each_alone = np.eye(self._context.blend.weights.shape[1], dtype=np.float32)
        return self._in_context(query, self._items_of(query), own, candidates, each_alone)

    def reasons(self, query: Query, pool: Pool, items: Ints) -> list[tuple[str, Reason]]:
        """For each item, the signal that lifts it furthest above the pool's typical item, and its words."""
        if not len(items):
            return []
        history, repeats = (self._items_of(query), False) if len(query.context) else (query.history, query.repeats)
        blend, weighed = self._blends[repeats], self._weighed[repeats]
        weights, _ = blend.weigh([traits(history, self.now)])
        keys, _ = pool.sample(items, pool.probes)
        parts = np.zeros((len(weighed), 1, len(keys)), np.float32)
        with pool.among(keys) as candidates:
            for (signal, span), part in zip(weighed, parts, strict=True):
                signal.add_scores([history], candidates, weights[:, span].copy(), part)
            passes = self._passes(query.seen, query.history, candidates) if query.seen else np.zeros(len(keys))
        lifts = parts[:, 0, : len(items)] - np.median(parts[:, 0], axis=1, keepdims=True)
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
        return History.of_guest(np.unique(query.context), self.now)

    def _in_context(self, query: Query, items: History, own: Floats, candidates: Candidates, weights: Floats) -> Floats:
        (along, anyone), _ = self._scores([items, self._nobody], candidates, False)
        user = own - anyone if len(query.history.liked) else np.zeros_like(own)
        return self._context.combine(items, np.array([along, user, anyone]), candidates, weights)

    def _scores(self, histories: Sequence[History], candidates: Candidates, repeats: bool) -> tuple[Floats, Floats]:
        """The blend's scores, and the log of how many items each user chooses."""
        weights, sizes = self._blends[repeats].weigh([traits(history, self.now) for history in histories])
        scores = np.zeros((len(histories), len(candidates.keys)), np.float32)
        for signal, span in self._weighed[repeats]:
            signal.add_scores(histories, candidates, weights[:, span].copy(), scores)
        return scores, sizes

    def _chances(self, queries: Sequence[Query], candidates: Candidates, mass: Floats = _ALL_SCORED) -> Floats:
        repeats, histories = queries[0].repeats, [query.history for query in queries]
        scores, sizes = self._scores(histories, candidates, repeats)
        for place, query in enumerate(queries):
            row = scores[place]
            if len(query.context):
                items = self._items_of(query)
                weights, (sizes[place],) = self._context.weigh(items, self.now)
                row[:] = self._in_context(query, items, row, candidates, weights)
                candidates.put(row, query.context, RULED_OUT)
            candidates.put(row, ruled_out(query.history, repeats), RULED_OUT)
            if repeats:
                self._due.hold_back(query.history, self.now, candidates, row)
        to_chances(scores, sizes, mass)
        for place, query in enumerate(queries):
            if query.seen:
                self._fatigue.discount(self._passes(query.seen, query.history, candidates), scores[place])
            query.mark_unwanted(candidates, scores[place], INELIGIBLE)
        return scores

    def _passes(self, seen: SeenTiles, history: History, candidates: Candidates) -> Floats:
        staples = history.derived("staples", self._due.staples)
        return self._fatigue.passes(seen, history, staples, candidates.columns, len(candidates.keys))

    def _score_proposed(self, query: Query, pool: Pool, wanted: Ints) -> Scored:
        history, repeats = query.history, query.repeats
        count = PROPOSED + min(len(history.liked), _MOST_PROPOSED) // 2
        keys, mass = pool.sample(self.propose_for(query, pool, count), pool.probes)
        source = pool if query.allowed is None else pool.narrowed(query.allowed)
        depth = query.k + len(query.excluded) + len(query.context)
        if query.candidates is not None:
            more = query.candidates
        elif len(source.keys) <= _MOST_PROPOSED:
            more = source.keys
        else:
            deeper = source is not pool or 2 * depth > PROPOSED
            more = self.propose_for(query, source, count + depth) if deeper else NO_ITEMS
            # Where the signals know of too few items, any others must fill the list.
            if len(more if deeper else keys) < (needed := depth + len(ruled_out(history, repeats))):
                more = np.concatenate([more, source.keys[:needed]])
        with pool.among(pool.distinct(keys, more, wanted if source is pool else source.holds(wanted))) as candidates:
            mass = np.concatenate([mass, np.zeros(len(candidates.keys) - len(keys), np.float32)])
            return Scored(candidates.keys, self._chances([query], candidates, mass)[0])
