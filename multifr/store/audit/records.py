"""What the audit reads of the records."""

from collections import defaultdict
from collections.abc import Sequence
from math import inf
from typing import Any

from sqlalchemy import Connection, Row, exists, or_, select

from multifr.data.groups import fold
from multifr.scoring.history import History
from multifr.store.changelog import IS_IMPORT, times_received, visible, written_between
from multifr.store.database import one_of
from multifr.store.entities.history import arrivals, former_labels
from multifr.store.entities.members import Side
from multifr.store.events.reading import read_events
from multifr.store.schema import (
    changes,
    interactions,
    item_groups,
    items,
    labels,
    outages,
    policies,
    tombstones,
    users,
    versions,
)

Rows = Sequence[Row[*tuple[Any, ...]]]


def have_changed(records: Connection, side: Side, after: int, upto: int) -> bool:
    tables = (items,) if side.members is items else (users, tombstones)
    written = (exists().where(written_between(table, after, upto)) for table in tables)
    return any(
        records.scalar(select(each)) for each in (exists().where(changes.c.position > after, IS_IMPORT), *written)
    )


def stored_policy(records: Connection, revision: int) -> dict[str, Any]:
    return records.scalar(select(policies.c.policy).where(policies.c.revision == revision)) or {}


def activated_before(records: Connection, moment: float) -> Rows:
    """Each kept version's name and the time of its last activation, the oldest first."""
    found = select(versions.c.version, changes.c.received_at).join(changes, changes.c.position == versions.c.activated)
    return records.execute(found.where(changes.c.received_at < moment).order_by(changes.c.position)).all()


def arrivals_since(records: Connection, side: Side, since: float) -> Rows:
    which = arrivals.c.arrived_at > since, arrivals.c.side == side.name
    return records.execute(select(*arrivals.c["first_key", "end_key", "arrived_at"]).where(*which)).all()


def outages_since(records: Connection, since: float, n_items: int) -> list[tuple[int, float, float]]:
    which = or_(outages.c.gone_at > since, outages.c.back_at > since), outages.c.item_key < n_items
    return [(item, gone, back or inf) for item, gone, back in records.execute(select(outages).where(*which))]


def labels_changed_since(records: Connection, side: Side, since: float, n_members: int) -> Rows:
    """The attribute, the member, the time and a former label, the oldest first."""
    row = former_labels.c
    which = row.changed_at > since, row.side == side.name, row.member < n_members
    query = select(row.attribute, row.member, row.changed_at, row.label).where(*which).order_by(row.changed_at)
    return records.execute(query).all()


def item_names(records: Connection, keys: Sequence[int]) -> dict[int, dict[str, Any]]:
    rows = records.execute(select(*items.c["key", "id", "title"]).where(one_of(records, items.c.key, keys)))
    return {row.key: {"item_id": row.id, "title": row.title or None} for row in rows}


def item_labels(records: Connection, keys: Sequence[int]) -> defaultdict[int, dict[str, set[str]]]:
    """Folded."""
    found: defaultdict[int, dict[str, set[str]]] = defaultdict(dict)
    query = select(item_groups.c.member, labels.c.attribute, labels.c.folded)
    query = query.join(labels, labels.c.key == item_groups.c.label).where(one_of(records, item_groups.c.member, keys))
    for item, attribute, label in records.execute(query):
        found[item].setdefault(fold(attribute), set()).add(label)
    return found


def history_before(records: Connection, user: int, item: int, moment: float) -> History:
    """What had been received by then of the user's events with the item."""
    pair = (interactions.c.user_key == user) & (interactions.c.item_key == item)
    batches = records.scalars(select(interactions.c.batch).where(pair, visible(interactions)))
    received = times_received(records, set(batches))
    earlier = (interactions.c.batch + 0).in_([batch for batch, at in received.items() if at < moment])
    return History.of_events(read_events(records, pair & earlier))
