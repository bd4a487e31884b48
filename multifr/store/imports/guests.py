"""Rows that name no customer, and belong to the guest of their visit or order."""

from multifr.store.imports.workspace import Workspace
from multifr.store.rows import GUEST_PREFIX

NOBODY = {"guest", "Guest", "GUEST", "anonymous", "Anonymous", "ANONYMOUS"}
# An order's number could equal a session's id.
_OF_ORDER = "order "
VISITOR = f"'{GUEST_PREFIX}' || coalesce(nullif(session_id, ''), '{_OF_ORDER}' || nullif(order_id, ''))"
"""In SQL, the guest whose a row would be without its customer."""
_JOIN = f"""
    UPDATE events SET user_id = customer, guest = user_id FROM (
        SELECT {VISITOR} AS visitor, min(user_id) AS customer
        FROM events WHERE NOT starts_with(user_id, ?) GROUP BY visitor HAVING customer = max(user_id))
    WHERE user_id = visitor"""
# As over HTTP, a shared session is that of whoever logged in last, and its beginning is the first one's.
_JOIN_SHARED = """
    UPDATE events SET user_id = customer, guest = user_id FROM (
        SELECT place, coalesce(
            last_value(named IGNORE NULLS) OVER (visit ROWS UNBOUNDED PRECEDING),
            first_value(named IGNORE NULLS) OVER (visit ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)) AS customer
        FROM (
            SELECT rowid AS place, session_id, timestamp, line, if(starts_with(user_id, $1), NULL, user_id) AS named
            FROM events WHERE session_id IN (
                SELECT session_id FROM events WHERE session_id != '' AND NOT starts_with(user_id, $1)
                INTERSECT SELECT session_id FROM events WHERE starts_with(user_id, $1)))
        WINDOW visit AS (PARTITION BY session_id ORDER BY coalesce(timestamp, 0), line))
    WHERE events.rowid = place AND starts_with(user_id, $1)"""


def join_guests(workspace: Workspace) -> tuple[int, int]:
    """A visit or order whose other rows name a customer is theirs. Returns the guests left, and their rows."""
    left = "SELECT count(DISTINCT user_id), count(*) FROM events WHERE starts_with(user_id, ?)"
    if workspace.number(left, GUEST_PREFIX):
        workspace.run(_JOIN, GUEST_PREFIX)
        workspace.run(_JOIN_SHARED, GUEST_PREFIX)
    return workspace.run(left, GUEST_PREFIX)[0]
