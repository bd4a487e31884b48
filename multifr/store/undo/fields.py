"""Restoring the fields that an import gave to users and items.

One that was sent over HTTP since stays. So does one that a later import gave, whose own undo then restores it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Boolean, Connection, bindparam, delete, func, insert, select, update

from multifr.data.event_types import RATING
from multifr.errors import InvalidInput
from multifr.store.changelog import Change
from multifr.store.database import bulk_insert, in_chunks, one_of
from multifr.store.entities import members
from multifr.store.entities.members import ITEMS, REMOVED, USERS, Side
from multifr.store.entities.profiles import empty_item
from multifr.store.imports.batch import Progress, StagedImport
from multifr.store.items import contents
from multifr.store.items.stock import note_stock
from multifr.store.schema import item_contents, items, thresholds
from multifr.store.undo.history import count_undone
from multifr.store.undo.key_sets import ADDED, GROUPS, NUMBERS, THRESHOLD, Heirs, given_fields, read_keys
from multifr.store.undo.members import ItemsInUse
from multifr.store.undo.undo_tables import key_sets, overwritten, sent_fields

_MEMBERS_PER_TURN = 4000
_SIDES = {side.name: side for side in (USERS, ITEMS)}
_KEPT, _SENT = overwritten.c, sent_fields.c


class FieldValue(NamedTuple):
    """As in the table `overwritten`."""

    spelling: str | None = None
    text: str | None = None
    number: float | None = None
    vector: bytes | None = None


_Values = Mapping[int, Sequence[FieldValue]]


def restore_fields(
    batch: StagedImport, undone: int, position: int, imported_at: float, in_use: ItemsInUse, progress: Progress
) -> None:
    empty = {"offered": 1, "in_stock": 1, "catalogued": 0, "deleted": 0, "first_seen": imported_at}
    its_own = key_sets.c.batch == undone
    # An item that is deleted again takes its restored groups with it.
    for side, field in sorted(batch.database.fetch(given_fields, undone), key=lambda each: each[1] == "deleted"):
        heirs = Heirs(side, field, undone)
        with batch.database.read() as connection:
            heirs.catch_up(connection)
            given, added = (read_keys(connection, side, name, its_own) for name in (field, ADDED))
            is_whole = field == "vector" and _length_changes(connection, undone)
            if field == "first_seen":
                in_use.catch_up(connection)
        for keys in in_chunks(given.tolist(), len(given) if is_whole else _MEMBERS_PER_TURN):
            progress("Restoring what it overwrote", 0, None)
            # What later writes have done may leave no room for an old attribute, or for the old length of vectors.
            with suppress(InvalidInput), batch.paced(is_logged=True) as change:
                new = np.compress(np.isin(keys, added), keys).tolist()
                before = _before(change.connection, undone, position, side, field, keys, new, empty.get(field))
                passed = dict(zip(before, heirs.of(list(before)), strict=True))
                _pass_on(change.connection, side, field, before, passed)
                if field == "first_seen":
                    in_use.catch_up(change.connection)
                    before = {key: [_no_later_than(each[0], in_use.earliest.get(key))] for key, each in before.items()}
                else:
                    before = {key: values for key, values in before.items() if not passed[key]}
                    count_undone(change.connection, undone, restored_fields=len(before.keys() - set(new)))
                if before:
                    _write(change, side, field, before)


def _length_changes(connection: Connection, undone: int) -> bool:
    """All vectors have one length at any time, so then they go back in one transaction."""
    kept = select(func.length(_KEPT.vector)).where(_KEPT.batch == undone, _KEPT.vector.is_not(None))
    now = connection.scalar(select(func.max(item_contents.c.dimensions))) or 0
    return connection.scalar(kept.limit(1)) not in (None, now * contents.VECTOR_TYPE.itemsize)


def _no_later_than(value: FieldValue, moment: float | None) -> FieldValue:
    return value if moment is None else FieldValue(number=min(moment, value.number or 0))


def _before(
    connection: Connection,
    undone: int,
    position: int,
    side: str,
    field: str,
    keys: Sequence[int],
    new: Sequence[int],
    empty: float | None,
) -> _Values:
    """For those of the members whose field the import has changed, and no request has given since."""
    found = defaultdict[int, list[FieldValue]](list)
    theirs = _KEPT.batch == undone, _KEPT.side == side, _KEPT.key.between(keys[0], keys[-1]), _KEPT.field == field
    for key, *value in connection.execute(select(*_KEPT["key", *FieldValue._fields]).where(*theirs)):
        found[key].append(FieldValue._make(value))
    before = {key: [FieldValue(number=empty)] for key in new} | found
    if side not in _SIDES:
        return before
    names = field, "".join(field.partition(".")[:2])
    sent = select(_SENT.key, _SENT.position).where(_SENT.side == side, _SENT.field.in_(names))
    for key, sent_in in connection.execute(sent.where(one_of(connection, _SENT.key, list(before)))):
        if sent_in > position or key not in found:
            before.pop(key, None)
    key = _SIDES[side].members.c.key
    living = select(key).where(one_of(connection, key, list(before)), *[~REMOVED] * (side == ITEMS.name))
    return {key: before[key] for key in connection.scalars(living)}


def _pass_on(connection: Connection, side: str, field: str, before: _Values, heirs: Mapping[int, int]) -> None:
    for heir in set(heirs.values()) - {0}:
        keys = [key for key, batch in heirs.items() if batch == heir]
        theirs = _KEPT.batch == heir, _KEPT.side == side, one_of(connection, _KEPT.key, keys), _KEPT.field == field
        connection.execute(delete(overwritten).where(*theirs))
        rows = [(heir, side, key, field, *value) for key in keys for value in before[key]]
        bulk_insert(connection, overwritten.name, overwritten.c.keys(), rows)


def _write(change: Change, side_name: str, field: str, before: _Values) -> None:
    connection = change.connection
    if side_name == THRESHOLD:
        connection.execute(delete(thresholds).where(thresholds.c.event_type == RATING))
        if (value := before[0][0].number) is not None:
            connection.execute(insert(thresholds).values(event_type=RATING, min_value=value))
        return
    side = _SIDES[side_name]
    members.touch(connection, side, list(before), change.position)
    if side is ITEMS and field not in ("offered", "in_stock", "catalogued", "deleted", "first_seen"):
        deleted = set(connection.scalars(select(items.c.key).where(items.c.batch == change.position, items.c.deleted)))
        before = {key: values for key, values in before.items() if key not in deleted}
    if field.startswith(GROUPS):
        _write_labels(connection, side, field.removeprefix(GROUPS), before)
    elif before:
        _write_items(change, field, {key: values[0] for key, values in before.items()})


def _write_labels(connection: Connection, side: Side, folded: str, before: _Values) -> None:
    spelt = (value.spelling for values in before.values() for value in values if value.spelling)
    attribute = members.stored_attributes(connection, side).get(folded) or next(spelt, folded)
    labels = {key: [value.text for value in values if value.text] for key, values in before.items()}
    members.set_groups(connection, side, attribute, labels)


def _write_items(change: Change, field: str, before: Mapping[int, FieldValue]) -> None:
    connection = change.connection
    if field.startswith(NUMBERS):
        folded = field.removeprefix(NUMBERS)
        contents.patch_numbers(connection, [(key, {old.spelling or folded: old.number}) for key, old in before.items()])
    elif field in ("description", "metadata"):
        contents.set_texts(connection, field, {key: old.text for key, old in before.items()})
    elif field == "vector":
        contents.set_vectors(
            connection, {key: contents.unpacked(old.vector or b"") or None for key, old in before.items()}
        )
    else:
        column, written = items.c[field], items.c.batch == change.position
        if field == "deleted":
            for key in connection.scalars(select(items.c.key).where(written, ~items.c.deleted)).all():
                if before[key].number:
                    empty_item(change, key)

        def value(old: FieldValue) -> Any:
            return (
                old.text if field == "title" else bool(old.number) if isinstance(column.type, Boolean) else old.number
            )

        assign = update(items).where(items.c.key == bindparam("item")).values({column: bindparam("old")})
        connection.execute(assign, [{"item": key, "old": value(old)} for key, old in before.items()])
        connection.execute(update(items).where(written).values(available=items.c.offered & items.c.in_stock))
        note_stock(connection, written)
