"""Rows that name no customer, and belong to the guest of their visit or order."""

from collections.abc import Callable, Collection

import numpy as np
import numpy.typing as npt

from multifr.importing.files.workspace import Workspace
from multifr.store.guests import guest_id
from multifr.store.rows import GUEST_PREFIX

_Texts = npt.NDArray[np.object_]

_NOBODY = {"guest", "Guest", "GUEST", "anonymous", "Anonymous", "ANONYMOUS"}
# An order's number could equal a session's id.
_OF_ORDER = "order "
_JOIN = f"""
    UPDATE events SET user_id = customer FROM (
        SELECT ? || coalesce(nullif(session_id, ''), '{_OF_ORDER}' || nullif(order_id, '')) AS guest,
            min(user_id) AS customer
        FROM events WHERE NOT starts_with(user_id, ?) GROUP BY guest HAVING customer = max(user_id))
    WHERE user_id = guest"""


def with_guests(
    users: _Texts, real: Collection[str], sessions: Callable[[], _Texts], orders: Callable[[], _Texts]
) -> _Texts:
    """None stays where a row has neither a visit nor an order. The `real` ids are no placeholders."""
    nobody = np.equal(users, None)  # type: ignore[call-overload]
    if placeholders := _NOBODY.intersection(users).difference(real):
        nobody |= np.isin(users, list(placeholders))
    if nobody.any():
        users = users.copy()
        users[nobody] = [
            guest_id(session) if session else guest_id(_OF_ORDER + order) if order else None
            for session, order in zip(sessions()[nobody], orders()[nobody], strict=True)
        ]
    return users


def join_guests(workspace: Workspace) -> tuple[int, int]:
    """A visit or order whose other rows name one customer is theirs. Returns the guests left, and their rows."""
    left = "SELECT count(DISTINCT user_id), count(*) FROM events WHERE starts_with(user_id, ?)"
    if workspace.number(left, GUEST_PREFIX):
        workspace.run(_JOIN, GUEST_PREFIX, GUEST_PREFIX)
    return workspace.run(left, GUEST_PREFIX)[0]
