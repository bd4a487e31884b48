"""Joining the sessions that an import's rows name beside a customer, as an event with both ids does over HTTP."""

from sqlalchemy import select

from multifr.importing.files.workspace import Workspace
from multifr.importing.staging.batch import StagedImport
from multifr.store.guests import join, links_of
from multifr.store.interactions import store_events
from multifr.store.rows import GUEST_PREFIX
from multifr.store.schema import users

# Each may bring a guest's whole past with it.
_SESSIONS_PER_TURN = 2000
_FIRST_AND_LAST_USERS = """
    SELECT ? || session_id, arg_min(key, (coalesce(timestamp, 0), line)), arg_max(key, (coalesce(timestamp, 0), line))
    FROM events JOIN keys ON side = 'user' AND id = user_id
    WHERE session_id != '' AND guest IS NULL AND NOT starts_with(user_id, ?) GROUP BY session_id ORDER BY session_id"""


def join_sessions(batch: StagedImport, workspace: Workspace) -> None:
    """It follows the reveal, since a join cannot be taken back. Importing again completes one that was cut short."""
    for rows in workspace.stream(_FIRST_AND_LAST_USERS, GUEST_PREFIX, GUEST_PREFIX, size=_SESSIONS_PER_TURN):
        with batch.database.read() as connection:
            known = links_of(connection, [session for session, *_ in rows])
        # A file that comes again must not take a session back from a later user.
        joining = [(session, key) for session, *keys in rows if (session, keys[-1]) not in known for key in keys]
        if not joining:
            continue
        with batch.paced(is_logged=True) as change:
            named = select(users.c.key).where(users.c.key.in_({key for _, key in joining}))
            not_erased = set(change.connection.scalars(named))
            joining = [(session, key) for session, key in joining if key in not_erased]
            _, past = join(change, dict(joining), joining)
            store_events(change, past)
