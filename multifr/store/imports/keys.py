"""Giving an import's users and items their keys, and keeping erased users out."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Select, delete, func, select

from multifr.store.changelog import visible
from multifr.store.database import Database, upsert
from multifr.store.entities.members import ITEMS, REMOVED, USERS, Side
from multifr.store.imports.batch import MEMBERS_PER_TURN, Progress, StagedImport
from multifr.store.imports.guests import VISITOR, join_guests
from multifr.store.imports.orders import OF_SENDER, find_sent_orders
from multifr.store.imports.workspace import Workspace
from multifr.store.rows import GUEST_PREFIX
from multifr.store.schema import dates_ahead
from multifr.store.users.erasure import ErasedTimes, erased_times, last_erasure, taken_over
from multifr.store.users.logins import holders_of

_IN_JOINED_VISITS = f"""
    SELECT DISTINCT unnest([user_id, {VISITOR}]) FROM events
    WHERE {VISITOR} IN (SELECT guest FROM events WHERE guest IS NOT NULL)"""
_PREDATES = "coalesce(timestamp, 0) BETWEEN since AND until"
_LOGINS_BESIDE_ERASED = f"""
    SELECT {VISITOR} AS visitor, coalesce(
        list((user_id, coalesce(timestamp, 0))) FILTER (guest IS NULL AND NOT starts_with(user_id, ?)), [])
    FROM events WHERE visitor IN (
        SELECT id FROM erased UNION SELECT {VISITOR} FROM events WHERE user_id IN (SELECT id FROM erased))
    GROUP BY visitor"""
# An erased customer's visit goes with them, even if the store never knew of it, until another takes it over.
_UNDO_ERASED_LOGINS = f"""
    UPDATE events SET user_id = guest, guest = NULL WHERE guest IS NOT NULL;
    CREATE TABLE erased_visits AS SELECT DISTINCT {VISITOR} AS id, since, until
    FROM events JOIN erased ON user_id = id AND {_PREDATES};
    UPDATE events SET session_id = '' FROM erased WHERE {VISITOR} = id AND user_id != id AND {_PREDATES}
        AND coalesce(timestamp, 0) <= last_seen;
    INSERT INTO erased BY NAME FROM erased_visits WHERE id IS NOT NULL;
    UPDATE erased SET until = least(until, nextafter(moment, '-inf'::DOUBLE)) FROM taken WHERE id = session"""


def assign_keys(batch: StagedImport, workspace: Workspace, only_known: bool, progress: Progress) -> int:
    """Makes the workspace's table `keys`, and drops the rows that predate an erasure. Returns how many those were."""
    workspace.run("CREATE TABLE keys (side TEXT, id TEXT, key INTEGER)")
    workspace.run("CREATE TABLE erased (id TEXT, since DOUBLE, until DOUBLE, last_seen DOUBLE)")
    dropped = _drop_erased_visits(batch, workspace)
    find_sent_orders(batch, workspace)
    dropped += _assign(batch, workspace, USERS, only_known, progress)
    if not batch.is_rehearsal:
        _note_dates_ahead(batch, workspace)
    _assign(batch, workspace, ITEMS, only_known, progress)
    return dropped


def _drop_erased_visits(batch: StagedImport, workspace: Workspace) -> int:
    """The file's logins have given guests' rows to customers. Those that predate an erasure must not."""
    with batch.database.read() as connection:
        if not last_erasure(connection):
            return 0
    erased: dict[str, ErasedTimes] = {}
    for rows in workspace.stream(_IN_JOINED_VISITS, size=MEMBERS_PER_TURN):
        with batch.database.read() as connection:
            erased |= erased_times(connection, (each for (each,) in rows))
    if not erased:
        return 0
    _note_erased(workspace, erased)
    workspace.run("CREATE TABLE taken (session TEXT, moment DOUBLE)")
    with batch.database.read() as connection:
        if taken := taken_over(connection, erased, dict(workspace.run(_LOGINS_BESIDE_ERASED, GUEST_PREFIX))):
            workspace.append_rows("taken", list(taken.items()))
    workspace.run(_UNDO_ERASED_LOGINS)
    dropped = _drop_erased(workspace)
    join_guests(workspace)
    return dropped


def _note_erased(workspace: Workspace, erased: Mapping[str, ErasedTimes]) -> None:
    if rows := [(each, *span, times.last_seen) for each, times in erased.items() for span in times.spans]:
        workspace.append_rows("erased", rows)


def _note_dates_ahead(batch: StagedImport, workspace: Workspace) -> None:
    now = time.time()
    ahead = "SELECT key, timestamp FROM members JOIN keys USING (side, id) WHERE side = 'user' AND timestamp > ?"
    for rows in workspace.stream(ahead, now, size=MEMBERS_PER_TURN):
        with batch.turn() as connection:
            connection.execute(delete(dates_ahead).where(dates_ahead.c.dated_at < now))
            noted = [{"user_key": key, "dated_at": moment} for key, moment in rows]
            connection.execute(upsert(connection, dates_ahead).on_conflict_do_nothing(), noted)


def _assign(batch: StagedImport, workspace: Workspace, side: Side, only_known: bool, progress: Progress) -> int:
    # Shorter ids come first, so that numeric ones get their keys in numeric order.
    ids = f"""
        SELECT id, max(timestamp), count(*) OVER () FROM (
            SELECT {side.name}_id AS id, timestamp FROM events
            UNION ALL SELECT id, timestamp FROM members WHERE side = ?)
        GROUP BY id HAVING NOT starts_with(id, ?) ORDER BY length(id), id"""
    done = 0
    for rows in workspace.stream(ids, side.name, OF_SENDER, size=MEMBERS_PER_TURN):
        workspace.make_room_for(len(rows))
        with batch.turn() as connection:
            admitted = _admit(connection, workspace, rows) if side is USERS else [row[0] for row in rows]
            if only_known:
                admitted = list(connection.scalars(_stored_ids(side).where(side.members.c.id.in_(admitted))))
            keys = _joined_users(connection, admitted) if side is USERS else {}
            keys |= batch.give_keys(connection, side, [each for each in admitted if each not in keys])
        workspace.append("keys", {"side": side.name, "id": list(keys), "key": list(keys.values())})
        done += len(rows)
        progress(f"Storing {side.name}s", done, rows[0][2])
    return _drop_erased(workspace) if side is USERS else 0


def _joined_users(connection: Connection, ids: Sequence[str]) -> dict[str, int]:
    holders = holders_of(connection, [each for each in ids if each.startswith(GUEST_PREFIX)])
    return {session: held.current for session, held in holders.items() if held.current is not None}


def _admit(connection: Connection, workspace: Workspace, users: Sequence[Any]) -> list[str]:
    """An erased user needs a row that is dated after the erasure, and was not among the erased ones."""
    erased = erased_times(connection, (user for user, *_ in users))
    taken = taken_over(connection, erased, dict.fromkeys(erased, ()))
    erased = {each: times.before(taken[each]) for each, times in erased.items()}
    _note_erased(workspace, erased)
    new_rows = """
        SELECT count(*) FROM events WHERE user_id = ? AND NOT EXISTS (
            FROM erased WHERE id = user_id AND coalesce(timestamp, 0) BETWEEN since AND until)"""

    def is_back(user: str, latest: float) -> bool:
        # A row that was dated far ahead may hide a new one.
        is_ahead = all(latest > end for start, end in erased[user].spans if start < 0)
        return not erased[user].cover(latest) or (is_ahead and workspace.number(new_rows, user) > 0)

    return [user for user, latest, _ in users if user not in erased or is_back(user, latest or 0)]


def _drop_erased(workspace: Workspace) -> int:
    def drop(table: str, same_user: str) -> int:
        return workspace.number(f"DELETE FROM {table} USING erased WHERE {same_user} AND {_PREDATES}")

    drop("labels", "side = 'user' AND labels.id = erased.id")
    events = drop("events", "user_id = erased.id AND guest IS NULL")
    return events + drop("members", "side = 'user' AND members.id = erased.id")


def _stored_ids(side: Side) -> Select[str]:
    ids = select(side.members.c.id).where(visible(side.members))
    return ids.where(~REMOVED) if side is ITEMS else ids


def stored_share(database: Database, side: str, ids: Sequence[str]) -> float:
    """How far these ids and the stored ones overlap, as a share of whichever are fewer."""
    its_side = USERS if side == USERS.name else ITEMS
    table, known = its_side.members, _stored_ids(its_side)
    with database.read() as connection:
        if not ids:
            return 0
        found = connection.execute(
            select(func.count()).select_from(known.where(table.c.id.in_(ids)).subquery())
        ).scalar_one()
        stored = select(func.count()).select_from(known.limit(len(ids)).subquery())
        return found and found / connection.execute(stored).scalar_one()
