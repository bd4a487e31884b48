"""Following the change log: which interactions may be feedback, and which strangers and guests have become users.

Feedback also follows its stored events when these change, as when revenue is added or a purchase is cancelled. The
change log then names only the user, so their feedback is compared with their events.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, Select, delete, exists, func, insert, select, update

from multifr.data.arrays import NO_ITEMS, Ints
from multifr.data.event_types import NOT_RULING_OUT
from multifr.store.changelog import times_received, visible, written_between
from multifr.store.database import one_of, read_integers
from multifr.store.events.spending import REVENUE
from multifr.store.log.files import LogProgress
from multifr.store.log.removal import follow_erasures
from multifr.store.log.skew import MOST_BEHIND_SECONDS, batches_before, true_times
from multifr.store.log.tables import feedback, newcomers
from multifr.store.log.turn import Turn
from multifr.store.schema import changes, interactions, joined_sessions, rewritten_users, users

# Another process's first list may be a little older than the first that has arrived.
_SLACK_SECONDS = 5
_EVENT, _JOIN, _REWRITTEN = interactions.c, joined_sessions.c, rewritten_users.c

_SAME = interactions.alias("same")
_FIRST_BATCH = select(func.min(_SAME.c.batch + 0)).where(
    _SAME.c.user_key == _EVENT.user_key,
    _SAME.c.item_key == _EVENT.item_key,
    _SAME.c.event_type.not_in(NOT_RULING_OUT),
    visible(_SAME),  # type: ignore[arg-type]
)
_EVENTS = select(
    *_EVENT["user_key", "item_key", "occurred_at", "request_id", "batch", "dated", "event_type"],
    REVENUE.label("revenue"),
    _FIRST_BATCH.scalar_subquery().label("seen_in"),
)


class EventFollower:
    """Nothing from before the first list can be feedback, so a shop's imported past costs nothing here."""

    def __init__(self, most_rows: int, upto: int) -> None:
        self._most_rows, self._upto = most_rows, upto
        self._span, self._users = (0, 0), NO_ITEMS

    def step(self, turn: Turn) -> bool:
        progress, after = turn.progress, turn.progress.position
        if progress.first_served_at is None or after >= self._upto:
            return False
        if follow_erasures(turn):
            return True
        since = max(progress.first_served_at - _SLACK_SECONDS, progress.horizon)
        with turn.store.records.read() as records:
            keys, upto = self._advance(progress, records, since)
            _follow_events(turn, records, keys, after, upto, since)
            # Adding zero keeps the planner on the index of users.
            since_then = select(changes.c.batch).where(changes.c.position > after)
            written = one_of(records, users.c.key, keys), (users.c.batch + 0).in_(since_then)
            ids = dict[str, int](records.execute(select(users.c.id, users.c.key).where(*written)).all())
            joined = one_of(records, _JOIN.user_key, keys), _JOIN.joined_in.between(after + 1, upto)
            joins = records.execute(select(joined_sessions).where(*joined)).all()
        # Whoever has the guest's past comes last, and so gets the lists.
        ids |= {join.id: join.user_key for join in sorted(joins, key=lambda join: join.guest_key is not None)}
        guests = {join.guest_key: join.user_key for join in joins if join.guest_key is not None}
        _adopt(turn, {turn.store.pseudonyms.of(user_id): key for user_id, key in ids.items()} | guests)
        # A guest's events have just come again, as the user's.
        turn.execute(delete(feedback).where(one_of(turn.traffic, feedback.c.visitor, list(guests))))
        return True

    def _advance(self, progress: LogProgress, records: Connection, since: float) -> tuple[list[int], int]:
        """By as many changes as fit in a turn, or else inside the next. Returns the users to read, and up to where."""
        after = progress.position
        first = records.execute(select(func.min(changes.c.position)).where(changes.c.position > after)).scalar_one()
        upto = first if progress.next_user else min(self._upto, first + self._most_rows)
        while len(left := self._users_between(records, after, upto, since)) > self._most_rows and upto > first:
            upto = first + (upto - first) // 4
        left = left[np.searchsorted(left, progress.next_user) :]
        keys = np.unique(left[: self._most_rows]).tolist()
        progress.position, progress.next_user = (after, keys[-1] + 1) if keys and keys[-1] < left[-1] else (upto, 0)
        return keys, upto

    def _users_between(self, records: Connection, after: int, upto: int, since: float) -> Ints:
        """Each once for every row that is to be read."""
        if self._span != (after, upto):
            recent = changes.c.received_at >= since
            queries = (
                select(users.c.key).where(written_between(users, after, upto, recent)),
                select(_EVENT.user_key).where(
                    written_between(interactions, after, upto, recent), _may_be_feedback(since)
                ),
                select(_JOIN.user_key).where(_JOIN.joined_in.between(after + 1, upto)),
                _rewritten(after, upto),
            )
            found = [read_integers(records, query)[0] for query in queries]
            self._span, self._users = (after, upto), np.sort(np.concatenate(found))
        return self._users


def _rewritten(after: int, upto: int) -> Select[int]:
    """Not guests who have expired: their events are gone, but did happen."""
    known = exists().where(users.c.key == _REWRITTEN.user_key)
    return select(_REWRITTEN.user_key).where(known, _REWRITTEN.position.between(after + 1, upto))


def _may_be_feedback(since: float) -> ColumnElement[bool]:
    named = _EVENT.request_id.is_not(None) & _EVENT.occurred_at.is_not(None)
    return (_EVENT.positive | (REVENUE < 0)) & ((_EVENT.occurred_at >= since - MOST_BEHIND_SECONDS) | named)


def _follow_events(turn: Turn, records: Connection, keys: list[int], after: int, upto: int, since: float) -> None:
    """These users' new events, and all those of the rewritten. Where an item's differ, its feedback is noted anew."""
    rewritten = records.scalars(_rewritten(after, upto).where(one_of(records, _REWRITTEN.user_key, keys))).all()
    batch, revealed = _EVENT.batch + 0, select(changes.c.batch)
    new = batch.in_(revealed.where(changes.c.position.between(after + 1, upto)))
    old = one_of(records, _EVENT.user_key, rewritten) & visible(interactions)
    theirs = one_of(records, _EVENT.user_key, keys), new | old & batch.not_in(revealed.where(changes.c.position > upto))
    events = records.execute(_EVENTS.where(*theirs, _may_be_feedback(since))).all()
    received = times_received(records, {batch for event in events for batch in (event.batch, event.seen_in) if batch})
    events = [event for event in events if received[event.batch] >= since]
    noted = turn.traffic.execute(select(feedback).where(one_of(turn.traffic, feedback.c.visitor, rewritten))).all()
    had = Counter((row.visitor, row.item, row.request_id, row.revenue) for row in noted)
    has = Counter((event.user_key, event.item_key, event.request_id, event.revenue) for event in events)
    pairs = {each[:2] for each in (had - has) + (has - had)}
    outdated = [row._asdict() for row in noted if (row.visitor, row.item) in pairs]
    turn.execute(delete(feedback).where(one_of(turn.traffic, feedback.c.id, [row["id"] for row in outdated])))
    added = _note_feedback(turn, records, [event for event in events if event[:2] in pairs], received)
    _unsettle(turn, [*outdated, *added])


def _note_feedback(
    turn: Turn, records: Connection, events: Sequence[Row[*tuple[Any, ...]]], received: dict[int, float]
) -> list[dict[str, Any]]:
    times, first = true_times(records, events, received), turn.progress.last_feedback + 1
    turn.progress.last_feedback += len(events)
    rows = [
        {
            "id": number,
            "visitor": event.user_key,
            "item": event.item_key,
            # With a request id the time decides only when the row expires, which must not be before its list.
            "occurred_at": moment if event.request_id is None else received[event.batch],
            "request_id": event.request_id,
            "seen_since": received.get(event.seen_in, math.inf),
            "revenue": event.revenue,
        }
        for number, (event, moment) in enumerate(zip(events, times, strict=True), first)
    ]
    if any(moment > event.occurred_at for event, moment in zip(events, times, strict=True)):
        batch = min(event.batch for event in events)
        _redate(turn, records, batches_before(records, batch, received[batch]))
    turn.execute(insert(feedback), rows)
    return rows


def _unsettle(turn: Turn, events: Sequence[dict[str, Any]]) -> None:
    """Notes the lists on which these rows of `feedback` may bear. One that is yet to come is noted as it arrives."""
    turn.unsettle((each["visitor"], 0 if each["revenue"] < 0 else each["occurred_at"]) for each in events)
    named = [each for each in events if each["request_id"]]
    if files := turn.holding(each["request_id"] for each in named):
        # Only the time is taken from the list, since this very turn may give it to the user.
        turn.load("named", "visitor BIGINT, request_id VARCHAR", named)
        its_list = f"{turn.scan(files)} JOIN named USING (request_id)"
        turn.unsettle(turn.rows(f"SELECT named.visitor, served_at FROM {its_list}"))


def _redate(turn: Turn, records: Connection, batches: set[int]) -> None:
    """The first requests from a clock that is behind passed for late, until others shared their lag."""
    events = records.execute(_EVENTS.where(_EVENT.batch.in_(batches), _EVENT.dated, _EVENT.request_id.is_(None))).all()
    times = true_times(records, events, times_received(records, batches))
    moved = {event[:3]: moment for event, moment in zip(events, times, strict=True) if moment > event.occurred_at}
    noted = select(*feedback.c["visitor", "item", "occurred_at", "id"]).where(feedback.c.request_id.is_(None))
    for row in turn.traffic.execute(noted.where(one_of(turn.traffic, feedback.c.visitor, [each[0] for each in moved]))):
        if row[:3] in moved:
            turn.execute(update(feedback).where(feedback.c.id == row.id).values(occurred_at=moved[row[:3]]))
            turn.unsettle([(row.visitor, row.occurred_at)])


def _adopt(turn: Turn, keys: dict[int, int]) -> None:
    """Gives users the lists that they were served as strangers or as guests."""
    noted = select(*newcomers.c["stranger", "user_key"]).where(one_of(turn.traffic, newcomers.c.stranger, list(keys)))
    known = dict[int, int](turn.traffic.execute(noted).all())
    # Intake has given the others their lists already.
    if not (new := [{"stranger": each, "user_key": key} for each, key in keys.items() if known.get(each) != key]):
        return
    turn.put(newcomers, new, noted_at=turn.clock.latest)
    turn.load("joined", "stranger BIGINT, user_key BIGINT", new)
    if turn.keep("adopted", f"FROM {turn.search(turn.between(), 'SEMI JOIN joined ON stranger = own.visitor')}"):
        owned = "FROM adopted JOIN joined ON stranger = visitor"
        turn.revise("adopted", f"SELECT adopted.* REPLACE (user_key AS visitor) {owned}")
        turn.unsettle(turn.rows(f"SELECT user_key, min(served_at) {owned} GROUP BY user_key"))
