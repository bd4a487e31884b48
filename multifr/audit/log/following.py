"""Following the change log: which interactions may be feedback, and which strangers and guests have become users."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, Select, delete, func, select, update

from multifr.audit.log import rollups
from multifr.audit.log.removal import follow_erasures
from multifr.audit.log.rows import lists_with, read_lists, read_segments
from multifr.audit.log.skew import MOST_BEHIND_SECONDS, batches_before, true_times
from multifr.audit.log.turn import Progress, Turn
from multifr.audit.log.visits import into_visits, with_answers_marked
from multifr.data.arrays import NO_ITEMS
from multifr.data.event_types import NOT_RULING_OUT
from multifr.store.audit.list_tables import feedback, lists, newcomers
from multifr.store.changelog import visible, written_between
from multifr.store.database import in_chunks, read_integers, upsert
from multifr.store.events.spending import REVENUE
from multifr.store.schema import changes, interactions, joined_sessions, users

# Another process's first list may be a little older than the first that has arrived.
_SLACK_SECONDS = 5
_MOST_USERS = 10_000
_EVENT, _JOIN = interactions.c, joined_sessions.c

_SAME = interactions.alias("same")
_FIRST_BATCH = select(func.min(_SAME.c.batch + 0)).where(
    _SAME.c.user_key == _EVENT.user_key,
    _SAME.c.item_key == _EVENT.item_key,
    _SAME.c.event_type.not_in(NOT_RULING_OUT),
    visible(_SAME),  # type: ignore[arg-type]
)
EVENTS = select(
    *_EVENT["user_key", "item_key", "occurred_at", "request_id", "batch", "dated", "event_type"],
    REVENUE.label("revenue"),
    _FIRST_BATCH.scalar_subquery().label("seen_in"),
)


class _Stretch(NamedTuple):
    """Which users, interactions and joined guests one turn reads."""

    users: ColumnElement[bool]
    events: ColumnElement[bool]
    joins: ColumnElement[bool]

    def user_keys(self) -> list[Select[int]]:
        keys = users.c.key, _EVENT.user_key, _JOIN.user_key
        return [select(key).where(which) for key, which in zip(keys, self, strict=True)]


class Follower:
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
        since = oldest_feedback(progress)
        with turn.store.records.read() as records:
            stretch = self._whole_changes(progress, records, since) or self._some_users(progress, records, since)
            events = records.execute(_events(progress.position).where(stretch.events)).all()
            written = records.execute(select(users.c.id, users.c.key).where(stretch.users)).all()
            joins = records.execute(select(joined_sessions).where(stretch.joins)).all()
            note_feedback(turn, records, events)
        ids = [*written, *((row.rewritten_user, row.user_key) for row in events if row.rewritten_user is not None)]
        # Whoever has the guest's past comes last, and so gets the lists.
        ids += [(join.id, join.user_key) for join in sorted(joins, key=lambda join: join.guest_key is not None)]
        guests = {join.guest_key: join.user_key for join in joins if join.guest_key is not None}
        _adopt(turn, {turn.store.pseudonyms.of(user_id): key for user_id, key in ids} | guests)
        # A guest's events have just come again, as the user's.
        for chunk in in_chunks(list(guests)):
            turn.write(delete(feedback).where(feedback.c.visitor.in_(chunk)))
        return True

    def _whole_changes(self, progress: Progress, records: Connection, since: float) -> _Stretch | None:
        """Advances by as many changes as fit in a turn, unless the next alone is too large."""
        upto, recent = self._upto, changes.c.received_at >= since
        while progress.next_user == 0:
            stretch = _Stretch(
                written_between(users, progress.position, upto, recent),
                written_between(interactions, progress.position, upto, recent) & may_be_feedback(since),
                _JOIN.joined_in.between(progress.position + 1, upto),
            )
            if all(records.scalar(keys.offset(self._most_rows).limit(1)) is None for keys in stretch.user_keys()):
                progress.position = upto
                return stretch
            if upto == progress.position + 1:
                break
            upto = progress.position + max(1, (upto - progress.position) // 4)
        return None

    def _some_users(self, progress: Progress, records: Connection, since: float) -> _Stretch:
        """Advances inside the next change."""
        entry = select(changes).where(changes.c.position > progress.position).order_by(changes.c.position).limit(1)
        change = records.execute(entry).one()
        if change.batch != self._large_batch:
            events = (_EVENT.batch == change.batch) & may_be_feedback(since)
            whole = _Stretch(users.c.batch == change.batch, events, _JOIN.joined_in == change.batch)
            self._its_users = np.sort(np.concatenate([read_integers(records, keys)[0] for keys in whole.user_keys()]))
            self._large_batch = change.batch
        left = self._its_users[np.searchsorted(self._its_users, progress.next_user) :]
        keys = np.unique(left[: min(self._most_rows, _MOST_USERS)]).tolist()
        if keys and keys[-1] < left[-1]:
            progress.next_user = keys[-1] + 1
        else:
            progress.position, progress.next_user = change.position, 0
        # Adding zero keeps the planner on the index of users.
        return _Stretch(
            users.c.key.in_(keys) & (users.c.batch + 0 == change.batch),
            _EVENT.user_key.in_(keys) & (_EVENT.batch + 0 == change.batch) & may_be_feedback(since),
            _JOIN.user_key.in_(keys) & (_JOIN.joined_in == change.batch),
        )


def oldest_feedback(progress: Progress) -> float:
    return max((progress.first_served_at or 0) - _SLACK_SECONDS, progress.horizon)


def may_be_feedback(since: float) -> ColumnElement[bool]:
    named = _EVENT.request_id.is_not(None) & _EVENT.occurred_at.is_not(None)
    return (_EVENT.positive | (REVENUE < 0)) & ((_EVENT.occurred_at >= since - MOST_BEHIND_SECONDS) | named)


def _events(position: int) -> Select[*tuple[Any, ...]]:
    # A user who was written again later would otherwise be adopted only after this feedback had found no list.
    rewritten = select(users.c.id).where(users.c.key == _EVENT.user_key, users.c.batch + 0 > position)
    return EVENTS.add_columns(rewritten.scalar_subquery().label("rewritten_user"))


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


def note_feedback(turn: Turn, records: Connection, events: Sequence[Row[*tuple[Any, ...]]]) -> None:
    """`events` are rows of `EVENTS`."""
    received = times_received(records, {batch for event in events for batch in (event.batch, event.seen_in) if batch})
    times, first = true_times(records, events, received), turn.progress.last_feedback + 1
    turn.progress.last_feedback += len(events)
    rows = [
        (
            number,
            event.user_key,
            event.item_key,
            # With a request id the time decides only when the row expires, which must not be before its list.
            moment if event.request_id is None else received[event.batch],
            event.request_id,
            received.get(event.seen_in, math.inf),
            None,
            event.revenue,
        )
        for number, (event, moment) in enumerate(zip(events, times, strict=True), first)
    ]
    if any(moment > event.occurred_at for event, moment in zip(events, times, strict=True)):
        batch = min(event.batch for event in events)
        _redate(turn, records, batches_before(records, batch, received[batch]))
    turn.insert(feedback, rows)


def _redate(turn: Turn, records: Connection, batches: set[int]) -> None:
    """The first requests from a clock that is behind passed for late, until others shared their lag."""
    events = records.execute(EVENTS.where(_EVENT.batch.in_(batches), _EVENT.dated, _EVENT.request_id.is_(None))).all()
    times = true_times(records, events, times_received(records, batches))
    moved = {event[:3]: moment for event, moment in zip(events, times, strict=True) if moment > event.occurred_at}
    noted = select(*feedback.c["visitor", "item", "occurred_at", "id"]).where(feedback.c.request_id.is_(None))
    for chunk in in_chunks(list({user for user, _, _ in moved})):
        for row in turn.traffic.execute(noted.where(feedback.c.visitor.in_(chunk))).all():
            if row[:3] in moved:
                turn.write(update(feedback).where(feedback.c.id == row.id).values(occurred_at=moved[row[:3]]))
                turn.progress.matched_feedback = min(turn.progress.matched_feedback, row.id - 1)


def _adopt(turn: Turn, keys: dict[int, int]) -> None:
    """Gives users the lists that they were served as strangers or as guests."""
    note = upsert(turn.traffic, newcomers)
    note = note.on_conflict_do_update(index_elements=["stranger"], set_={"user_key": note.excluded.user_key})
    now = turn.clock.latest
    turn.write(note, [{"stranger": number, "user_key": key, "noted_at": now} for number, key in keys.items()])
    before = lists_with(turn.traffic, "visitor", list(keys))
    if not before:
        return
    # What they were served under their new key meanwhile continues the same visit.
    for chunk in in_chunks(list({keys[row.visitor] for row in before})):
        before += read_lists(turn.traffic, lists.c.visitor.in_(chunk))
    after = [row._replace(visitor=keys.get(row.visitor, row.visitor)) for row in before]
    after = into_visits(turn.traffic, after, read_segments(turn.traffic), turn.window, stored=True)
    rollups.rewrite(turn, before, with_answers_marked(after))
