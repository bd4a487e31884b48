"""All that the records hold on one user or guest."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, select

from multifr.errors import Conflict
from multifr.store.changelog import visible
from multifr.store.entities.history import former_labels
from multifr.store.entities.members import USERS, groups_of
from multifr.store.rows import GUEST_PREFIX
from multifr.store.schema import interactions, items, logins, users
from multifr.store.undo.key_sets import GROUPS
from multifr.store.undo.undo_tables import overwritten
from multifr.store.users.logins import holders_of
from multifr.store.users.preferences import is_personalised

_EVENT = interactions.c
_AS_STORED = "event_type", "value", "positive", "returned", "order_id", "revenue", "request_id", "event_id"


def personal_data(connection: Connection, stored_id: str) -> tuple[int | None, dict[str, Any]]:
    """And their key, if they have one. A guest is named by their `guest_id`."""
    key = connection.scalar(select(users.c.key).where(users.c.id == stored_id, visible(users)))
    if key is None:
        if holders_of(connection, [stored_id]):
            raise Conflict("This session has joined a user, and its events are theirs. Export that user instead.")
        return None, {}
    events = (
        select(items.c.id.label("item_id"), *_EVENT[(*_AS_STORED, "occurred_at", "session")])
        .join_from(interactions, items, items.c.key == _EVENT.item_key)
        .where(_EVENT.user_key == key, visible(interactions))
        .order_by(_EVENT.occurred_at.nulls_first(), _EVENT.number)
    )
    former = select(former_labels).where(former_labels.c.side == USERS.name, former_labels.c.member == key)
    kept = overwritten.c
    for_undo = kept.side == USERS.name, kept.key == key, kept.field.startswith(GROUPS), kept.text.is_not(None)
    own_logins = select(logins.c.session, logins.c.at).where(logins.c.user_key == key).order_by(logins.c.at)
    return key, {
        "personalise": is_personalised(connection, key),
        "groups": {name: texts[0] for name, texts in groups_of(connection, USERS, key).items()},
        "former_groups": [
            {"attribute": row.attribute, "group": row.label, "until": _moment(row.changed_at)}
            for row in connection.execute(former)
            if row.label
        ]
        + [
            {"attribute": row.spelling, "group": row.text, "until": None}
            for row in connection.execute(select(overwritten).where(*for_undo))
        ],
        "logins": [
            {"session_id": session.removeprefix(GUEST_PREFIX), "at": _moment(at or None)}
            for session, at in connection.execute(own_logins)
        ],
        "interactions": [
            {name: None if row[name] == "" else row[name] for name in ("item_id", *_AS_STORED)}
            | {
                "timestamp": _moment(row["occurred_at"]),
                "session_id": row["session"] and row["session"].removeprefix(GUEST_PREFIX),
            }
            for row in connection.execute(events).mappings()
        ],
    }


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
