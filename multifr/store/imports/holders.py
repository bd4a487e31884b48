"""Whose a guest's rows are, where the store knows of logins in their session that the file does not."""

from collections.abc import Sequence
from typing import Any

from multifr.store.events.duplicates import EventRow
from multifr.store.imports.batch import MEMBERS_PER_TURN, StagedImport
from multifr.store.imports.sessions import file_logins, find_logins, not_erased
from multifr.store.imports.workspace import Workspace
from multifr.store.rows import GUEST_PREFIX
from multifr.store.users.logins import Logins, holder_at, holders_of, read_logins, with_earlier_owners

# No id has a NUL.
_OF_HOLDER = GUEST_PREFIX + "\0"

_SESSIONS = "SELECT DISTINCT coalesce(guest, user_id) FROM events WHERE guest IS NOT NULL OR starts_with(user_id, ?)"
_SHARED = """
    UPDATE events SET guest = user_id WHERE user_id IN (SELECT session FROM holders);
    CREATE TABLE shared AS SELECT session FROM (FROM holders UNION SELECT session, key FROM logins)
    WHERE session IN (SELECT session FROM holders) GROUP BY session HAVING count(*) > 1"""
_IN_DOUBT = """
    SELECT guest, list((events.rowid, coalesce(line, events.rowid), key, event_type, order_id, positive, returned,
        value, revenue, timestamp, timestamp IS NOT NULL, request_id, event_id) ORDER BY events.rowid)
    FROM events JOIN keys ON side = 'item' AND id = item_id
    WHERE guest IN (FROM shared) GROUP BY guest"""
# Nor can the labels on a shared session's rows be told to be its present user's.
_HAND_BACK = """
    UPDATE events SET user_id = id FROM handed_back WHERE events.rowid = place;
    INSERT INTO keys SELECT DISTINCT 'user', id, key FROM handed_back;
    DELETE FROM labels WHERE side = 'user' AND id IN (FROM shared)"""


def hand_back_to_holders(batch: StagedImport, workspace: Workspace) -> None:
    find_logins(workspace)
    workspace.run("CREATE TABLE holders (session TEXT, key INTEGER)")
    workspace.run("CREATE TABLE handed_back (place BIGINT, id TEXT, key INTEGER)")
    for rows in workspace.stream(_SESSIONS, GUEST_PREFIX, size=MEMBERS_PER_TURN):
        holders = batch.database.fetch(holders_of, [session for (session,) in rows])
        if found := [(each, key) for each, held in holders.items() if held.current is not None for key in held.ever]:
            workspace.append_rows("holders", found)
    if not workspace.number("SELECT count(*) FROM holders"):
        return
    workspace.run(_SHARED)
    in_file = file_logins(workspace, batch.number, "session IN (FROM shared)")
    logins = {session: each for some in in_file for session, each in some.items()}
    for sessions in workspace.stream(_IN_DOUBT, size=MEMBERS_PER_TURN // 10 + 1):
        if owners := _owners(batch, dict(sessions), logins):
            workspace.append_rows("handed_back", [(place, f"{_OF_HOLDER}{key}", key) for place, key in owners.items()])
    workspace.run(_HAND_BACK)


def _owners(batch: StagedImport, sessions: dict[str, Sequence[Any]], in_file: Logins) -> dict[int, int]:
    """Each row's user, by its place."""
    with batch.database.read() as connection:
        timelines = read_logins(connection, sessions)
        for session, more in not_erased(connection, {each: in_file.get(each, ()) for each in sessions}).items():
            timelines[session] = sorted([*timelines[session], *more])
        events = {}
        for session, its_logins in timelines.items():
            for place, line, *fields in sessions[session]:
                event = EventRow._make((0, *fields, session, 0, 0))
                events[place] = event._replace(
                    user_key=holder_at(its_logins, event.occurred_at or 0, batch.number, line)
                )
        owned = with_earlier_owners(connection, list(events.values()), timelines)
    return {place: event.user_key for place, event in zip(events, owned, strict=True)}
