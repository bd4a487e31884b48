"""The one rule by which an event counts once, whether it comes by HTTP, in a file or as a guest's past.

Two events are the same if they share an `event_id`. So are two of one user and item that share a time, or an order and
about its time, and differ in no field that both have, revenue aside. The later one fills in what the stored one lacks.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from multifr.data.event_types import NOT_RULING_OUT, PURCHASE, RATING, UNTYPED, stored_type
from multifr.store.clock import DAY

# An export may give only the date, and in any time zone.
SAME_PURCHASE_SECONDS = 2 * DAY
_SAME_RETURN_SECONDS = 600


class EventRow(NamedTuple):
    """A row of `interactions`. One that is not stored yet has no number and no batch."""

    user_key: int
    item_key: int
    event_type: str
    order_id: str
    positive: bool
    returned: bool
    value: float | None
    revenue: float | None
    occurred_at: float | None
    dated: bool
    request_id: str | None
    event_id: str | None
    session: str | None = None
    number: int = 0
    batch: int = 0

    @property
    def pair(self) -> int:
        return self.user_key << 32 | self.item_key

    @property
    def has_own_number(self) -> bool:
        """Releases up to 0.2.0 stored a hash, which events may share."""
        return 0 <= self.number < 2**40

    @property
    def is_live(self) -> bool:
        """Sent over HTTP without a time, and so happening as it came."""
        return not self.dated and self.occurred_at is not None

    @property
    def is_cancelled(self) -> bool:
        return self.event_type == PURCHASE and not self.positive and not self.returned

    def cancels(self, old: "EventRow") -> bool:
        """An order's status holds for its item, whatever time or quantity the checkout reported."""
        is_purchase = old.event_type in (UNTYPED, PURCHASE) and not old.returned
        return self.is_cancelled and is_purchase and self.order_id == old.order_id != ""

    def repeats(self, old: "EventRow") -> bool:
        """Whether this may be the stored event of its user and item again."""
        if (self.event_id and self.event_id == old.event_id) or self.cancels(old):
            return True
        if self.event_type != old.event_type and self.event_type == stored_type(old.event_type):
            # It was stored before that word was known.
            old = old._replace(event_type=self.event_type, positive=self.positive, returned=self.returned)
        fields = ((getattr(self, field), getattr(old, field)) for field in _TELLING)
        if any(ours != theirs and ours not in _NOTHING and theirs not in _NOTHING for ours, theirs in fields):
            return False
        # Release 0.1.0 stored a refunded order as a return without a type.
        if self.returned != old.returned and not (self.is_cancelled and not old.event_type and not old.order_id):
            return False
        # A value can be judged anew, and a purchase cancelled. Otherwise a like is not a dislike.
        has_verdict = (self.value, old.value) != (None, None) or PURCHASE in (self.event_type, old.event_type)
        if self.positive != old.positive and not has_verdict:
            return False
        if self.dated and old.dated:
            return self.occurred_at == old.occurred_at or self._repeats_at_another_time(old)
        return self.order_id == old.order_id != "" or self._repeats_without_a_time(old)

    def _repeats_at_another_time(self, old: "EventRow") -> bool:
        """A checkout and an export seldom agree on an order's time. It is paid once, but may be refunded in parts."""
        if not self.order_id == old.order_id != "":
            return False
        first, last = sorted((self.occurred_at or 0, old.occurred_at or 0))
        if self.returned:
            return _same_revenue(self, old) and last - first < (_SAME_RETURN_SECONDS if first % DAY else DAY)
        return {self.event_type, old.event_type} <= {UNTYPED, PURCHASE} and last - first < SAME_PURCHASE_SECONDS

    def _repeats_without_a_time(self, old: "EventRow") -> bool:
        """Nothing ties the two to one moment, so they must be much more alike."""
        if (self.value, self.request_id, self.event_id) != (old.value, old.request_id, old.event_id):
            return False
        if self.dated or old.dated:
            # An export dates an event by its receipt, to the microsecond.
            is_exported = old.is_live and abs((self.occurred_at or 0) - (old.occurred_at or 0)) < 1e-6
            is_alike = (self.event_type, self.order_id) == (old.event_type, old.order_id)
            return is_alike and (is_exported or not (self.is_live or old.is_live))
        if not self.is_live:
            return True
        if self.order_id not in ("", old.order_id):
            return False
        # What is happening now is news if it says more, a rating aside. An event without a type is more than a view.
        return self.event_type in (old.event_type, RATING) if self.event_type else old.event_type not in NOT_RULING_OUT

    def amended_by(self, new: "EventRow") -> "EventRow":
        """A retry changes nothing."""
        if self.item_key != new.item_key:
            return self
        gaps = {field: getattr(new, field) for field in _FILLED if getattr(self, field) in _NOTHING}
        event = self._replace(**gaps)
        if self.occurred_at is None and new.dated:
            event = event._replace(occurred_at=new.occurred_at, dated=True)
        if new.is_cancelled:
            # Zero marks an order that was paid first, which no older file may then bring back.
            return event._replace(positive=False, returned=False, revenue=0.0 if self.positive else self.revenue)
        if self.is_cancelled:
            return event._replace(positive=new.positive and self.revenue is None)
        is_judged = new.value is not None and new.value == event.value and not (new.returned or self.returned)
        return event._replace(positive=new.positive) if is_judged else event


_NOTHING = (None, "")
_ANY_TIME = object()
_TELLING = ("event_type", "order_id", "value", "request_id", "event_id")
_FILLED = (*_TELLING, "revenue")
# The fields that the sender gave.
_SAID = slice(EventRow._fields.index("session"))


def _same_revenue(event: EventRow, old: EventRow) -> bool:
    """To the cent, since a file's may be a price times a quantity."""
    return event.revenue is None or old.revenue is None or abs(event.revenue - old.revenue) < 0.005


def _same_time(event: EventRow, old: EventRow) -> bool:
    return event.occurred_at == old.occurred_at or not (event.dated and old.dated)


# Of an order's lines for one item, the most alike are paired first.
_LIKENESSES: tuple[Callable[[EventRow, EventRow], bool], ...] = (
    lambda event, old: _same_time(event, old) and _same_revenue(event, old),
    _same_revenue,
    _same_time,
    lambda _event, _old: True,
)


Repeat = tuple[EventRow, EventRow, bool]
"""A stored event, one that came, and whether that only amends it, and would have been no event of its own."""


class Reconciled(NamedTuple):
    """`repeated` pairs each stored event that came again with what it is now."""

    new: list[EventRow]
    repeated: dict[EventRow, EventRow]
    repeats: list[Repeat]

    def amended(self) -> dict[EventRow, EventRow]:
        return {old: event for old, event in self.repeated.items() if event != old}


def reconcile(events: Sequence[EventRow], stored: Iterable[EventRow]) -> Reconciled:
    """The events of one batch or file never repeat each other, but by an id. So a stored one answers for just one."""
    stored = list(stored)
    named, equal = {old.event_id: old for old in stored if old.event_id}, defaultdict(list)
    for old in reversed(stored):
        equal[old[_SAID]].append(old)
    repeated, unsettled, ids = dict[EventRow, EventRow](), list[EventRow](), set[str]()
    repeats: list[Repeat] = []
    for event in events:
        if event.event_id:
            if event.event_id in ids:
                continue
            ids.add(event.event_id)
        if copies := equal.get(event[_SAID]):
            old = copies.pop()
            repeated[old] = old
            repeats.append((old, event, False))
        elif event.event_id in named:
            repeated[named[event.event_id]] = named[event.event_id].amended_by(event)
            repeats.append((named[event.event_id], event, False))
        else:
            unsettled.append(event)
    so_far = Reconciled(unsettled, repeated, repeats)
    if not unsettled or len(repeated) == len(stored):
        return so_far
    return _pair_off(so_far, [old for old in stored if old not in repeated])


def _pair_off(so_far: Reconciled, stored: list[EventRow]) -> Reconciled:
    """The events that are new `so_far` with the stored ones that are left."""
    events, repeated, repeats = so_far
    shelves: defaultdict[Hashable, dict[EventRow, None]] = defaultdict(dict)
    for old in stored:
        for shelf in _shelves_of(old):
            shelves[shelf][old] = None

    def candidates(event: EventRow) -> Iterator[EventRow]:
        places = (event.occurred_at, None) if event.dated else (None,) if event.is_live else (None, _ANY_TIME)
        for place in (event.order_id, *places) if event.order_id else places:
            yield from shelves.get((event.user_key, event.item_key, place), ())

    def stored_copy(event: EventRow, is_alike: Callable[[EventRow, EventRow], bool]) -> EventRow | None:
        """One that has all its fields goes before one that it would complete."""
        fitting = (old for old in candidates(event) if is_alike(event, old) and event.repeats(old))
        if (first := next(fitting, None)) is None:
            return None
        return next((old for old in chain([first], fitting) if old.amended_by(event) == old), first)

    left = dict(enumerate(events))
    may_repeat = {event for event in set(events) if any(candidates(event))}
    waiting = [pair for pair in left.items() if pair[1] in may_repeat]
    # Those that say most choose first.
    waiting.sort(key=lambda pair: sum(field in _NOTHING for field in pair[1]))
    for is_alike in _LIKENESSES:
        unmatched = set[EventRow]()
        for place, event in waiting:
            if event not in unmatched and (same := stored_copy(event, is_alike)):
                repeated[same] = same.amended_by(left.pop(place))
                repeats.append((same, event, False))
                for shelf in _shelves_of(same):
                    del shelves[shelf][same]
            else:
                unmatched.add(event)
        waiting = [pair for pair in waiting if pair[0] in left]
    for event in (event for event in events if event.is_cancelled):
        for old in filter(event.cancels, candidates(event)):
            repeated[old] = old.amended_by(event._replace(event_id=None))
            repeats.append((old, event._replace(event_id=None), True))
    return Reconciled(list(left.values()), repeated, repeats)


def _shelves_of(old: EventRow) -> list[Hashable]:
    """By its time and its order, so that a pair's thousand events are not all compared with each other."""
    return [
        (old.user_key, old.item_key, place)
        for place in (old.occurred_at if old.dated else None, old.order_id, _ANY_TIME)
    ]
