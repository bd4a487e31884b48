"""Writing interactions, and reading them back as pairs of keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, bindparam, case, delete, func, select

from multifr.data.arrays import Ints, Mask
from multifr.store.changelog import logged
from multifr.store.database import Database, read_integers, upsert
from multifr.store.erasure import erased_at
from multifr.store.members import ITEMS, USERS, ensure_keys
from multifr.store.rows import Interaction, event_detail
from multifr.store.schema import imports, interactions


@dataclass(frozen=True)
class Pairs:
    """One entry per interaction."""

    users: Ints
    items: Ints
    liked: Mask


def add_interactions(database: Database, rows: Sequence[Interaction]) -> None:
    """Events that are already stored, or that predate their user's erasure, add nothing."""
    with logged(database) as change:
        connection = change.connection
        erased = erased_at(connection, {row.user_id for row in rows})
        rows = [
            row
            for row in rows
            if row.user_id not in erased or row.timestamp is None or row.timestamp.timestamp() > erased[row.user_id]
        ]
        if not rows:
            return
        users = ensure_keys(connection, USERS, (row.user_id for row in rows), change.position)
        items = ensure_keys(connection, ITEMS, (row.item_id for row in rows), change.position)
        events = [
            {"user_key": users[row.user_id], "item_key": items[row.item_id], "batch": change.position}
            | _event_fields(row, change.received_at)
            for row in rows
        ]
        _displace_staged(connection, events)
        connection.execute(upsert(connection, interactions).on_conflict_do_nothing(), events)


def _event_fields(row: Interaction, received_at: float) -> dict[str, Any]:
    timestamp = row.timestamp.timestamp() if row.timestamp else None
    return {
        "detail": event_detail(timestamp, row.value, row.positive, row.returned, row.request_id, row.event_id),
        "positive": row.positive,
        "returned": row.returned,
        "value": row.value,
        "occurred_at": received_at if timestamp is None else timestamp,
        "request_id": row.request_id,
        "event_id": row.event_id,
    }


def _displace_staged(connection: Connection, events: list[dict[str, Any]]) -> None:
    """An acknowledged event must not rest on its twin in an import that may yet be abandoned."""
    for batch in connection.scalars(select(imports.c.batch)).all():
        # Adding zero keeps the planner off the index of batches, where the whole import would match.
        staged = delete(interactions).where(interactions.c.batch + 0 == batch)
        for identity in (("user_key", "item_key", "detail"), ("event_id",)):
            same = [interactions.c[column] == bindparam(f"its_{column}") for column in identity]
            twins = [{f"its_{column}": event[column] for column in identity} for event in events]
            connection.execute(staged.where(*same), twins)


def read_pairs(connection: Connection, which: ColumnElement[bool]) -> Pairs:
    """A purchase of which every unit came back, among these rows, is seen but not liked."""
    row = interactions.c
    kind = case((row.positive, 1), (row.returned, -1), else_=0)
    users, items, kinds = read_integers(connection, select(row.user_key, row.item_key, kind).where(which))
    liked = kinds > 0
    if (kinds < 0).any():
        units_kept = func.sum(kind * func.abs(func.coalesce(row.value, 1)))
        cancelled = select(row.user_key, row.item_key).where(which).group_by(row.user_key, row.item_key)
        cancelled = cancelled.having(func.min(kind) < 0, units_kept <= 0)
        liked &= ~np.isin(pair_numbers(users, items), pair_numbers(*read_integers(connection, cancelled)))
    return Pairs(users, items, liked)


def pair_numbers(users: Ints, items: Ints) -> Ints:
    return users.astype(np.int64) << 32 | items
