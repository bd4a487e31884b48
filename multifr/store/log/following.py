"""Following the change log: which interactions may be feedback, and which strangers and guests have become users."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, Select, delete, exists, func, insert, select, update

from multifr.data.arrays import NO_ITEMS
from multifr.data.event_types import NOT_RULING_OUT
from multifr.store.changelog import visible, written_between
from multifr.store.database import in_chunks, one_of, read_integers, upsert
from multifr.store.events.spending import REVENUE
from multifr.store.log.files import LogProgress
from multifr.store.log.removal import follow_erasures
from multifr.store.log.skew import MOST_BEHIND_SECONDS, batches_before, true_times
from multifr.store.log.tables import feedback, newcomers
from multifr.store.log.turn import Turn
from multifr.store.schema import changes, interactions, joined_sessions, rewritten_users, users
from multifr.store.undo.undo_tables import removed_users

# Another process's first list may be a little older than the first that has arrived.
_SLACK_SECONDS = 5
_MOST_USERS, _AMENDED_PER_TURN = 10_000, 500
_EVENT, _JOIN = interactions.c, joined_sessions.c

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


class _Portion(NamedTuple):
    """Which users, interactions and joined guests one turn reads."""

    users: ColumnElement[bool]
    events: ColumnElement[bool]
    joins: ColumnElement[bool]

    def user_keys(self) -> list[Select[int]]:
        keys = users.c.key, _EVENT.user_key, _JOIN.user_key
        return [select(key).where(which) for key, which in zip(keys, self, strict=True)]


class EventFollower:
    """Nothing from before the first list can be feedback, so a shop's imported past costs nothing here."""

    def __init__(self, most_rows: int, upto: int) -> None:
        self._most_rows, self._upto = most_rows, upto
        self._large_batch, self._its_users = 0, NO_ITEMS

    def step(self, turn: Turn) -> bool:
        progress = turn.progress
        if progress.first_served_at is None or progress.position >= self._upto:
            return False
        if follow_erasures(turn):
            return True
        since = _oldest_feedback(progress)
        with turn.store.records.read() as records:
            portion = self._whole_changes(progress, records, since) or self._some_users(progress, records, since)
            events = records.execute(_events(progress.position).where(portion.events)).all()
            written = records.execute(select(users.c.id, users.c.key).where(portion.users)).all()
            joins = records.execute(select(joined_sessions).where(portion.joins)).all()
            _note_feedback(turn, records, events)
        ids = [*written, *((row.rewritten_user, row.user_key) for row in events if row.rewritten_user is not None)]
        # Whoever has the guest's past comes last, and so gets the lists.
        ids += [(join.id, join.user_key) for join in sorted(joins, key=lambda join: join.guest_key is not None)]
        guests = {join.guest_key: join.user_key for join in joins if join.guest_key is not None}
        _adopt(turn, {turn.store.pseudonyms.of(user_id): key for user_id, key in ids} | guests)
        # A guest's events have just come again, as the user's.
        turn.execute(delete(feedback).where(one_of(turn.traffic, feedback.c.visitor, list(guests))))
        return True

    def _whole_changes(self, progress: LogProgress, records: Connection, since: float) -> _Portion | None:
        """Advances by as many changes as fit in a turn, unless the next alone is too large."""
        upto, recent = self._upto, changes.c.received_at >= since
        while progress.next_user == 0:
            portion = _Portion(
                written_between(users, progress.position, upto, recent),
                written_between(interactions, progress.position, upto, recent) & _may_be_feedback(since),
                _JOIN.joined_in.between(progress.position + 1, upto),
            )
            if all(records.scalar(keys.offset(self._most_rows).limit(1)) is None for keys in portion.user_keys()):
                progress.position = upto
                return portion
            if upto == progress.position + 1:
                break
            upto = progress.position + max(1, (upto - progress.position) // 4)
        return None

    def _some_users(self, progress: LogProgress, records: Connection, since: float) -> _Portion:
        """Advances inside the next change."""
        entry = select(changes).where(changes.c.position > progress.position).order_by(changes.c.position).limit(1)
        change = records.execute(entry).one()
        if change.batch != self._large_batch:
            events = (_EVENT.batch == change.batch) & _may_be_feedback(since)
            whole = _Portion(users.c.batch == change.batch, events, _JOIN.joined_in == change.batch)
            self._its_users = np.sort(np.concatenate([read_integers(records, keys)[0] for keys in whole.user_keys()]))
            self._large_batch = change.batch
        left = self._its_users[np.searchsorted(self._its_users, progress.next_user) :]
        keys = np.unique(left[: min(self._most_rows, _MOST_USERS)]).tolist()
        if keys and keys[-1] < left[-1]:
            progress.next_user = keys[-1] + 1
        else:
            progress.position, progress.next_user = change.position, 0
        # Adding zero keeps the planner on the index of users.
        return _Portion(
            users.c.key.in_(keys) & (users.c.batch + 0 == change.batch),
            _EVENT.user_key.in_(keys) & (_EVENT.batch + 0 == change.batch) & _may_be_feedback(since),
            _JOIN.user_key.in_(keys) & (_JOIN.joined_in == change.batch),
        )


def _oldest_feedback(progress: LogProgress) -> float:
    return max((progress.first_served_at or 0) - _SLACK_SECONDS, progress.horizon)


def _may_be_feedback(since: float) -> ColumnElement[bool]:
    named = _EVENT.request_id.is_not(None) & _EVENT.occurred_at.is_not(None)
    return (_EVENT.positive | (REVENUE < 0)) & ((_EVENT.occurred_at >= since - MOST_BEHIND_SECONDS) | named)


def _events(position: int) -> Select[*tuple[Any, ...]]:
    # A user who was written again later would otherwise be adopted only after this feedback had found no list.
    rewritten = select(users.c.id).where(users.c.key == _EVENT.user_key, users.c.batch + 0 > position)
    return _EVENTS.add_columns(rewritten.scalar_subquery().label("rewritten_user"))


def times_received(records: Connection, batches: set[int]) -> dict[int, float]:
    entries = select(changes.c.batch, changes.c.received_at)
    times = {
        row.batch: row.received_at
        for chunk in in_chunks(list(batches))
        for row in records.execute(entries.where(changes.c.position.in_(chunk)))
    }
    for batch in batches - times.keys():
        reveal = select(changes.c.received_at).where(changes.c.position > batch, changes.c.batch == batch)
        times[batch] = records.scalar(reveal.order_by(changes.c.position).limit(1)) or time.time()
    return times


def _note_feedback(turn: Turn, records: Connection, events: Sequence[Row[*tuple[Any, ...]]]) -> None:
    """`events` are rows of `_EVENTS`."""
    received = times_received(records, {batch for event in events for batch in (event.batch, event.seen_in) if batch})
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
    _unsettle(turn, rows)


def _unsettle(turn: Turn, events: Sequence[dict[str, Any]]) -> None:
    """Notes the lists on which these rows of `feedback` may bear. One that is yet to come is noted as it arrives."""
    turn.unsettle((each["visitor"], 0 if each["revenue"] < 0 else each["occurred_at"]) for each in events)
    named = [each for each in events if each["request_id"]]
    if files := turn.holding(each["request_id"] for each in named):
        # Only the time is taken from the list, since this very turn may give it to the user.
        turn.load("named", "visitor BIGINT, request_id VARCHAR", named)
        turn.unsettle(
            turn.rows(f"SELECT named.visitor, served_at FROM {turn.scan(files)} JOIN named USING (request_id)")
        )


def _redate(turn: Turn, records: Connection, batches: set[int]) -> None:
    """The first requests from a clock that is behind passed for late, until others shared their lag."""
    events = records.execute(_EVENTS.where(_EVENT.batch.in_(batches), _EVENT.dated, _EVENT.request_id.is_(None))).all()
    times = true_times(records, events, times_received(records, batches))
    moved = {event[:3]: moment for event, moment in zip(events, times, strict=True) if moment > event.occurred_at}
    noted = select(*feedback.c["visitor", "item", "occurred_at", "id"]).where(feedback.c.request_id.is_(None))
    for chunk in in_chunks(list({user for user, _, _ in moved})):
        for row in turn.traffic.execute(noted.where(feedback.c.visitor.in_(chunk))).all():
            if row[:3] in moved:
                turn.execute(update(feedback).where(feedback.c.id == row.id).values(occurred_at=moved[row[:3]]))
                turn.unsettle([(row.visitor, row.occurred_at)])


def _adopt(turn: Turn, keys: dict[int, int]) -> None:
    """Gives users the lists that they were served as strangers or as guests."""
    noted = select(*newcomers.c["stranger", "user_key"]).where(one_of(turn.traffic, newcomers.c.stranger, list(keys)))
    known, note = dict[int, int](turn.traffic.execute(noted).all()), upsert(turn.traffic, newcomers)
    # Intake has given the others their lists already.
    if not (new := [{"stranger": each, "user_key": key} for each, key in keys.items() if known.get(each) != key]):
        return
    note = note.values(noted_at=turn.clock.latest)
    turn.execute(
        note.on_conflict_do_update(index_elements=["stranger"], set_={"user_key": note.excluded.user_key}), new
    )
    turn.load("joined", "stranger BIGINT, user_key BIGINT", new)
    if turn.keep("adopted", f"FROM {turn.search(turn.between(), 'SEMI JOIN joined ON stranger = own.visitor')}"):
        owned = "FROM adopted JOIN joined ON stranger = visitor"
        turn.revise("adopted", f"SELECT adopted.* REPLACE (user_key AS visitor) {owned}")
        turn.unsettle(turn.rows(f"SELECT user_key, min(served_at) {owned} GROUP BY user_key"))


class Amendments:
    """Feedback follows its stored events when these change, as when revenue is added or a purchase is cancelled.

    The change log names only the user, so their feedback is compared with their events. This goes before the
    `EventFollower` of the same position, which passes these changes for good.
    """

    def __init__(self, upto: int) -> None:
        self._upto = upto
        self._left: list[Sequence[int]] | None = None

    def step(self, turn: Turn) -> bool:
        if turn.progress.first_served_at is None or turn.progress.position >= self._upto:
            return False
        if self._left is None:
            # Not guests who have expired: their events are gone, but did happen.
            key = rewritten_users.c.user_key
            rewritten = select(key).where(
                exists().where(users.c.key == key) | exists().where(removed_users.c.user_key == key)
            )
            rewritten = rewritten.where(rewritten_users.c.position.between(turn.progress.position + 1, self._upto))
            with turn.store.records.read() as records:
                self._left = list(in_chunks(records.scalars(rewritten).all(), _AMENDED_PER_TURN))
        # A turn may lose to another, so users are done with only once nothing differs.
        if self._left and not self._amend(turn, self._left[-1]):
            self._left.pop()
        return bool(self._left)

    def _amend(self, turn: Turn, keys: Sequence[int]) -> bool:
        since = _oldest_feedback(turn.progress)
        noted = turn.traffic.execute(select(feedback).where(feedback.c.visitor.in_(keys))).all()
        theirs = _EVENTS.where(_EVENT.user_key.in_(keys), _may_be_feedback(since), _followed(turn.progress))
        with turn.store.records.read() as records:
            events = records.execute(theirs).all()
            received = times_received(records, {event.batch for event in events})
            events = [event for event in events if received[event.batch] >= since]
            had = Counter((row.visitor, row.item, row.request_id, row.revenue) for row in noted)
            has = Counter((event.user_key, event.item_key, event.request_id, event.revenue) for event in events)
            if not (pairs := {each[:2] for each in (had - has) + (has - had)}):
                return False
            outdated = [row._asdict() for row in noted if (row.visitor, row.item) in pairs]
            turn.execute(delete(feedback).where(one_of(turn.traffic, feedback.c.id, [row["id"] for row in outdated])))
            _unsettle(turn, outdated)
            _note_feedback(turn, records, [event for event in events if (event.user_key, event.item_key) in pairs])
        return True


def _followed(progress: LogProgress) -> ColumnElement[bool]:
    later = select(changes.c.batch).where(changes.c.position > progress.position)
    next_batch = later.order_by(changes.c.position).limit(1).scalar_subquery()
    # Adding zero keeps the planner on the index of users.
    batch = _EVENT.batch + 0
    return visible(interactions) & (
        batch.not_in(later) | (batch == next_batch) & (_EVENT.user_key < progress.next_user)
    )
