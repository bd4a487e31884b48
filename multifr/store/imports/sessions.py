"""The logins in an import: its rows that name both a customer and a session."""

import time
from collections.abc import Iterator

from sqlalchemy import Connection, select

from multifr.store.database import one_of
from multifr.store.events.reading import CLOCK_ERROR
from multifr.store.imports.batch import StagedImport
from multifr.store.imports.workspace import Workspace
from multifr.store.rows import GUEST_PREFIX
from multifr.store.schema import users
from multifr.store.undo.history import undoable_batches
from multifr.store.undo.keeping import login_numbers
from multifr.store.undo.key_sets import LOGINS, REPEATED, KeySets
from multifr.store.users.erasure import erased_times
from multifr.store.users.logins import (
    Login,
    Logins,
    guests_left_behind,
    hand_over,
    holders_of,
    log_in,
    read_logins,
    unheard,
)

# Each may bring a guest's whole past with it.
_SESSIONS_PER_TURN = 2000
# Where a session has one user in the file, their first and last rows stand for those between.
_LOGINS = """
    CREATE TABLE logins AS
    WITH named AS (
        SELECT $1 || session_id AS session, if(timestamp <= $2, timestamp, 0) AS moment,
            coalesce(line, events.rowid) AS line, key
        FROM events JOIN keys ON side = 'user' AND id = user_id
        WHERE session_id != '' AND guest IS NULL AND NOT starts_with(user_id, $1)),
    spans AS (
        SELECT session, min(key) AS key, min(key) < max(key) AS is_shared, min(moment) AS since, max(moment) AS until,
            arg_min(line, moment) AS first_line, arg_max(line, moment) AS last_line
        FROM named GROUP BY session)
    SELECT session, since AS moment, first_line AS line, key FROM spans WHERE NOT is_shared
    UNION ALL SELECT session, until, last_line, key FROM spans WHERE NOT is_shared AND until > since
    UNION ALL FROM named WHERE session IN (SELECT session FROM spans WHERE is_shared)"""


def find_logins(workspace: Workspace) -> None:
    """Makes the workspace's table `logins`. One without a credible time comes before all that have one."""
    workspace.run(_LOGINS, GUEST_PREFIX, time.time() + CLOCK_ERROR)


def file_logins(workspace: Workspace, batch: int, condition: str = "true") -> Iterator[dict[str, list[Login]]]:
    """Some sessions at a time."""
    found: dict[str, list[Login]] = {}
    for rows in workspace.stream(f"FROM logins WHERE {condition} ORDER BY ALL", size=_SESSIONS_PER_TURN):
        for session, moment, line, key in rows:
            if session not in found and len(found) == _SESSIONS_PER_TURN:
                yield found
                found = {}
            found.setdefault(session, []).append(Login(moment, batch, line, key))
    if found:
        yield found


def join_sessions(batch: StagedImport, workspace: Workspace) -> None:
    """It follows the reveal, since a join cannot be hidden. Importing again completes one that was cut short."""
    guests = batch.database.fetch(guests_left_behind, batch.number)
    if guests:
        with batch.paced(is_logged=True) as change:
            hand_over(change, guests)
    undoable, repeated = batch.database.fetch(undoable_batches), KeySets()
    for logins in file_logins(workspace, batch.number):
        stored = batch.database.fetch(read_logins, logins)
        given = {(name, login.at, login.user_key) for name in stored for login in logins[name]}
        imported = {(name, old.at, old.user_key) for name in stored for old in stored[name] if old.batch in undoable}
        repeated.add(REPEATED, LOGINS, login_numbers(given & imported))
        if new := {name: each for name, each in logins.items() if name not in stored or unheard(each, stored[name])}:
            with batch.paced(is_logged=True) as change:
                new = not_erased(change.connection, new)
                log_in(change, new, holders_of(change.connection, new))
    if repeated:
        with batch.turn() as connection:
            repeated.save(connection, batch.number)


def not_erased(connection: Connection, logins: Logins) -> dict[str, list[Login]]:
    """Without those of users who have just been erased, and those that their session's erasure voids."""
    keys = list({login.user_key for each in logins.values() for login in each})
    living = set(connection.scalars(select(users.c.key).where(one_of(connection, users.c.key, keys))))
    erased, kept = erased_times(connection, logins), dict[str, list[Login]]()
    for session, each in logins.items():
        for login in each:
            if login.user_key in living and not (session in erased and erased[session].voids(login.at)):
                kept.setdefault(session, []).append(login)
    return kept
