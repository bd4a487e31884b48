"""Whose a guest's rows are, where their session has had another user than the one whom they would go to."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from multifr.importing.files.workspace import Workspace
from multifr.importing.staging.batch import MEMBERS_PER_TURN
from multifr.store import twins
from multifr.store.database import Database, one_of
from multifr.store.rows import GUEST_PREFIX, event_detail
from multifr.store.schema import changes, joined_sessions

_LINK = joined_sessions.c
# No id has a NUL. As a guest's, these rows join no session.
_OF_HOLDER = GUEST_PREFIX + "\0"

_SESSIONS = "SELECT DISTINCT coalesce(guest, user_id) FROM events WHERE guest IS NOT NULL OR starts_with(user_id, ?)"
_IN_DOUBT = """
    SELECT events.rowid, u.key, guest IS NOT NULL, holders, sinces, i.key,
        timestamp, value, positive, returned, request_id, event_id
    FROM events
    JOIN (
        SELECT session, list(key ORDER BY rowid) AS holders, list(since ORDER BY rowid) AS sinces
        FROM holders GROUP BY session) ON session = coalesce(guest, user_id)
    JOIN keys u ON u.side = 'user' AND u.id = user_id
    JOIN keys i ON i.side = 'item' AND i.id = item_id
    WHERE holders != [u.key]"""
# Nor can the labels on a shared session's rows be told to be its present user's.
_HAND_BACK = """
    UPDATE events SET user_id = id FROM handed_back WHERE events.rowid = place;
    INSERT INTO keys SELECT DISTINCT 'user', id, key FROM handed_back;
    DELETE FROM labels WHERE side = 'user' AND id IN (SELECT session FROM holders GROUP BY 1 HAVING count(*) > 1)"""


def hand_back_to_holders(database: Database, workspace: Workspace) -> None:
    workspace.run("CREATE TABLE holders (session TEXT, key INTEGER, since DOUBLE)")
    workspace.run("CREATE TABLE handed_back (place BIGINT, id TEXT, key INTEGER)")
    links = select(_LINK.id, _LINK.user_key, changes.c.received_at).join(changes, changes.c.position == _LINK.joined_in)
    # Of two who joined in one change, the first got the guest's past, and the last kept the session.
    links = links.order_by(_LINK.joined_in, _LINK.guest_key.is_(None), _LINK.batch.is_not(None), _LINK.user_key)
    for rows in workspace.stream(_SESSIONS, GUEST_PREFIX, size=MEMBERS_PER_TURN):
        with database.read() as connection:
            if found := connection.execute(links.where(one_of(connection, _LINK.id, [row[0] for row in rows]))).all():
                workspace.append_rows("holders", list(map(tuple, found)))
    if not workspace.number("SELECT count(*) FROM holders"):
        return
    for rows in workspace.stream(_IN_DOUBT, size=MEMBERS_PER_TURN):
        owners = zip(rows, _owners(database, rows), strict=True)
        if others := [(place, f"{_OF_HOLDER}{owner}", owner) for (place, user, *_), owner in owners if owner != user]:
            workspace.append_rows("handed_back", others)
    workspace.run(_HAND_BACK)


def _owners(database: Database, rows: Sequence[Any]) -> list[int]:
    """Whoever has the event already. Else the customer whom the file names, or the session's user at the time."""
    copies = [
        [(key, item, event_detail(*fields)) for key in (user, *holders)]
        for _, user, _, holders, _, item, *fields in rows
    ]
    with database.read() as connection:
        stored = {event[:3] for event in twins.look_up(connection, (copy for each in copies for copy in each))}
    owners = []
    for (_, user, is_named, holders, sinces, _, moment, *_), its_copies in zip(rows, copies, strict=True):
        at_the_time = holders[sum(since <= (moment or 0) for since in sinces[1:])]
        owners.append(next((copy[0] for copy in its_copies if copy in stored), user if is_named else at_the_time))
    return owners
