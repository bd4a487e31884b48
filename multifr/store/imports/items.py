"""Staging items' own fields. Only differences are staged, which keeps the reveal short."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import (
    Boolean,
    Connection,
    Integer,
    bindparam,
    cast,
    delete,
    exists,
    func,
    insert,
    literal,
    select,
    update,
)

from multifr.data.arrays import Floats, Ints
from multifr.data.groups import fold
from multifr.store.changelog import visible
from multifr.store.database import in_chunks, one_of, read_integers, stream_rows, upsert
from multifr.store.entities.members import ITEMS, REMOVED
from multifr.store.entities.profiles import restore_groups
from multifr.store.imports.batch import MEMBERS_PER_TURN, Progress, StagedImport
from multifr.store.imports.import_tables import staged_items, staged_numbers
from multifr.store.imports.workspace import Workspace
from multifr.store.items import contents
from multifr.store.items.details import merged_metadata
from multifr.store.items.stock import IN_STOCK, LEFT_OUT, ON_SALE, note_gone, note_stock
from multifr.store.schema import item_contents, item_numbers, items
from multifr.store.undo.keeping import keep_overwritten
from multifr.store.undo.key_sets import ADDED, LISTED, NUMBERS

# An item on several rows, such as one per size, is in stock if any row that is offered is.
_DESCRIBED = """
    SELECT key, title, offered, in_stock, created_at, NULL, description, vector, nullif(listed, false), metadata,
        count(*) OVER () FROM (
        SELECT id, bool_or(offered) AS offered, min(created_at) AS created_at, bool_or(listed) AS listed,
            coalesce(bool_or(in_stock) FILTER (offered IS NOT false), bool_or(in_stock)) AS in_stock,
            arg_min(description, rowid) AS description, unhex(arg_min(vector, rowid)) AS vector,
            arg_min(metadata, rowid) AS metadata
        FROM members WHERE side = 'item' GROUP BY id)
    LEFT JOIN (
        SELECT id, first(title ORDER BY votes DESC, title) AS title
        FROM (SELECT id, title, count(*) AS votes FROM members WHERE title IS NOT NULL GROUP BY ALL) GROUP BY id)
        USING (id)
    JOIN keys USING (id) WHERE side = 'item' ORDER BY key"""
# Of an item's rows the lowest counts, as in "from 9.90".
_NUMBERS = "SELECT key, min(value) FROM numbers JOIN keys USING (id) WHERE side = 'item' AND name = ? GROUP BY key"

_KEYED = "FROM members JOIN keys USING (side, id) WHERE side = 'item'"
# A whole catalogue offers what it lists, unless it says otherwise.
_OFFER_ALL = """
    UPDATE members SET offered = true
    WHERE side = 'item' AND id NOT IN (SELECT id FROM members WHERE offered IS NOT NULL)"""

_FIELDS = staged_items.c.keys()[1:]
# Descriptions and vectors make rows large.
_ITEMS_PER_TURN = 2000


def stage_items(
    batch: StagedImport, workspace: Workspace, earliest: Floats, progress: Progress, *, replace: bool
) -> Counter[str]:
    """`earliest` is the time of each item's first event, by key. Counts the items that go `off` and `on` sale."""
    stock = Counter[str]()
    removed = _removed_among(batch, workspace)
    batch.touched.add(ITEMS.name, ADDED, removed)
    if replace:
        workspace.run(_OFFER_ALL)
        stock["off"] = _retire_the_others(batch, workspace)
    done = 0
    for rows in workspace.stream(_DESCRIBED, size=_ITEMS_PER_TURN):
        _stage_fields(batch, [row[:-1] for row in rows], stock)
        done += len(rows)
        progress("Storing titles and availability", done, rows[0][-1])
    for rows in workspace.stream(f"SELECT key, first_seen {_KEYED} AND first_seen IS NOT NULL", size=MEMBERS_PER_TURN):
        np.fmin.at(earliest, *map(np.array, zip(*rows, strict=True)))
    earliest[removed] = np.fmin(earliest[removed], time.time())
    for keys in in_chunks(np.flatnonzero(~np.isnan(earliest)).tolist(), MEMBERS_PER_TURN):
        _stage_first_seen(batch, dict(zip(keys, earliest[keys].tolist(), strict=True)))
    for (name,) in workspace.run("SELECT DISTINCT name FROM numbers ORDER BY name"):
        for rows in workspace.stream(_NUMBERS, name, size=MEMBERS_PER_TURN):
            _stage_numbers(batch, name, dict(rows))
            progress(f"Storing {name}", 0, None)
    if not batch.is_rehearsal:
        for rows in workspace.stream(f"SELECT DISTINCT key {_KEYED} AND deleted", size=MEMBERS_PER_TURN):
            _delete_new(batch, [key for (key,) in rows])
    return stock


def _file_keys(workspace: Workspace) -> Ints:
    return np.asarray(workspace.connection.execute("SELECT key FROM keys WHERE side = 'item'").fetchnumpy()["key"])


def _removed_among(batch: StagedImport, workspace: Workspace) -> Ints:
    """The file's items that an undo has removed. They are new again."""
    if not len(keys := _file_keys(workspace)):
        return keys
    with batch.database.read() as connection:
        within = items.c.key.between(int(keys.min()), int(keys.max()))
        return np.intersect1d(read_integers(connection, select(items.c.key).where(within, REMOVED))[0], keys)


def _retire_the_others(batch: StagedImport, workspace: Workspace) -> int:
    """Returns how many of them were in lists."""
    with batch.database.read() as connection:
        stored = select(items.c.key, items.c.offered, IN_STOCK).where(~items.c.deleted, ~LEFT_OUT, visible(items))
        stored_items = read_integers(connection, stored)
    keys, offered, in_lists = stored_items[:, ~np.isin(stored_items[0], _file_keys(workspace))]
    batch.touched.add(ITEMS.name, "offered", keys)
    batch.changed.add(ITEMS.name, LISTED, keys[offered > 0])
    withdrawn = (dict.fromkeys(_FIELDS) | {"offered": False}).values()
    for some in in_chunks(keys[offered > 0].tolist(), MEMBERS_PER_TURN):
        with batch.turn() as connection:
            batch.stage(connection, staged_items, [(key, *withdrawn) for key in some])
    return int(in_lists.sum())


def _stage_fields(batch: StagedImport, rows: Sequence[Sequence[Any]], stock: Counter[str]) -> None:
    fields = [(items if field in items.c else item_contents).c[field] for field in _FIELDS]
    whole = select(items.c.key, *fields, items.c.id, items.c.deleted, ON_SALE, LEFT_OUT)
    whole = whole.outerjoin_from(items, item_contents, item_contents.c.key == items.c.key)
    keys, *columns = zip(*rows, strict=True)
    with batch.database.read() as connection:
        own = set(batch.hidden(connection, ITEMS, keys[0], keys[-1]).tolist())
        older = whole.where(one_of(connection, items.c.key, [key for key in keys if key not in own]))
        stored = {item[0]: item for part in stream_rows(connection, older) for item in part}
    rows = [_with_merged_metadata(row, stored[row[0]]) if row[-1] and row[0] in stored else row for row in rows]
    changed = [row for row in rows if row[0] not in stored or _changes(stored[row[0]], row, stock)]
    for field, values in zip(_FIELDS, columns, strict=True):
        given = (
            keys if None not in values else [key for key, value in zip(keys, values, strict=True) if value is not None]
        )
        for name in (field, "deleted", LISTED) if field == "catalogued" else (field,):
            batch.touched.add(ITEMS.name, name, given)
    batch.changed.add(ITEMS.name, LISTED, [row[0] for row in changed])
    if changed:
        with batch.turn() as connection:
            batch.stage(connection, staged_items, changed)


def _with_merged_metadata(row: Sequence[Any], stored: Sequence[Any]) -> Sequence[Any]:
    """It is the last of the fields, and the id follows them."""
    before, item_id = stored[len(_FIELDS) : len(_FIELDS) + 2]
    merged = merged_metadata(item_id, before, json.loads(row[-1]))
    # The same names in another order are no change.
    return (*row[:-1], before if json.loads(merged or "{}") == json.loads(before or "{}") else merged)


def _changes(stored: Sequence[Any], row: Sequence[Any], stock: Counter[str]) -> bool:
    """Only a file of items brings a deleted one back."""
    is_deleted, was_on_sale, is_left_out = stored[-3:]
    if not is_deleted and all(new is None or new == old for new, old in zip(row, stored, strict=False)):
        return False
    given, before = (dict(zip(_FIELDS, each[1:], strict=False)) for each in (row, stored))
    if before["first_seen"] is None:
        return True
    if is_deleted and not given["catalogued"]:
        return False
    if not is_left_out:
        is_on_sale = all(before[field] if given[field] is None else given[field] for field in ("offered", "in_stock"))
        stock["on" if is_on_sale else "off"] += is_on_sale != was_on_sale
    return True


def _delete_new(batch: StagedImport, keys: Sequence[int]) -> None:
    new = update(items).where(items.c.key.in_(keys), items.c.batch == batch.number).values(deleted=True)
    with batch.turn() as connection:
        batch.touched.add(ITEMS.name, "deleted", connection.scalars(new.returning(items.c.key)).all())
        connection.execute(delete(staged_items).where(staged_items.c.key.in_(keys)))


def _stage_first_seen(batch: StagedImport, earliest: dict[int, float]) -> None:
    """An item that this import has created is still hidden, and is written at once."""
    known = select(items.c.key, items.c.first_seen, items.c.batch).where(~items.c.deleted | REMOVED)
    batch.touched.add(ITEMS.name, "first_seen", list(earliest))
    with batch.turn() as connection:
        found = connection.execute(known.where(one_of(connection, items.c.key, list(earliest)))).all()
        later = [(key, number) for key, first_seen, number in found if first_seen is None or first_seen > earliest[key]]
        batch.changed.add(ITEMS.name, LISTED, [key for key, _ in later])
        if batch.is_rehearsal:
            return
        if new := [{"item": key, "moment": earliest[key]} for key, number in later if number == batch.number]:
            backdate = update(items).where(items.c.key == bindparam("item")).values(first_seen=bindparam("moment"))
            connection.execute(backdate, new)
        if old := [{"key": key, "first_seen": earliest[key]} for key, number in later if number != batch.number]:
            write = upsert(connection, staged_items)
            write = write.on_conflict_do_update(index_elements=["key"], set_={"first_seen": write.excluded.first_seen})
            connection.execute(write, old)


def _stage_numbers(batch: StagedImport, name: str, wanted: dict[int, float]) -> None:
    batch.touched.add(ITEMS.name, NUMBERS + fold(name), list(wanted))
    with batch.database.read() as connection:
        spelling = contents.stored_numbers(connection).get(fold(name))
        found = connection.execute(select(item_numbers).where(one_of(connection, item_numbers.c.key, list(wanted))))
        stored = {key: value for key, its_name, value in found if its_name == spelling}
    if changed := [(key, name, value) for key, value in wanted.items() if value != stored.get(key)]:
        batch.changed.add(ITEMS.name, LISTED, [key for key, _, _ in changed])
        with batch.turn() as connection:
            batch.stage(connection, staged_numbers, changed)


def _keep_fields(connection: Connection, batch: int) -> None:
    staged = staged_items.c
    older = items.c.key == staged.key, items.c.batch + 0 != batch, ~REMOVED
    if not connection.scalar(select(exists().where(*older))):
        return
    keep_overwritten(
        connection, batch, ITEMS.name, "deleted", *older, items.c.deleted, key=staged.key, number=literal(1)
    )
    counts = connection.execute(select(*(func.count(staged[field]) for field in _FIELDS))).one()
    for field in (field for field, count in zip(_FIELDS, counts, strict=True) if count):
        before: Any = items.c.get(field)
        if before is None:
            before = (
                select(item_contents.c[field])
                .where(item_contents.c.key == staged.key)
                .correlate(staged_items)
                .scalar_subquery()
            )
        differs = staged[field].is_not(None), staged[field].is_distinct_from(before)
        column = {"title": "text", "description": "text", "metadata": "text", "vector": "vector"}.get(field, "number")
        value = {column: cast(before, Integer) if isinstance(before.type, Boolean) else before}
        keep_overwritten(connection, batch, ITEMS.name, field, *older, *differs, key=staged.key, **value)


def apply_items(connection: Connection, batch: int) -> None:
    _keep_fields(connection, batch)
    staged = staged_items.c
    new: dict[str, Any] = {field: func.coalesce(staged[field], items.c[field]) for field in _FIELDS if field in items.c}
    new["available"] = new["offered"] & new["in_stock"]
    connection.execute(update(items).where(items.c.key == staged.key).values(deleted=False, **new))
    note_stock(connection, items.c.key.in_(select(staged.key)))
    note_gone(connection, items.c.batch == batch, time.time())
    restore_groups(connection, items.c.key.in_(select(staged.key)))

    # Without its type, the division would go through SQLAlchemy's FLOOR for SQLite, which fails on null.
    dimensions = func.length(staged.vector, type_=Integer) // contents.VECTOR_TYPE.itemsize
    given = select(staged.key, dimensions, *staged["description", "vector", "metadata"])
    given = given.where(staged.description.is_not(None) | staged.vector.is_not(None) | staged["metadata"].is_not(None))
    write = upsert(connection, item_contents).from_select(item_contents.c.keys(), given)
    kept = {column.name: func.coalesce(write.excluded[column.name], column) for column in item_contents.c[1:]}
    connection.execute(write.on_conflict_do_update(index_elements=["key"], set_=kept))
    contents.check_dimensions(connection)

    for staged_as in connection.scalars(select(staged_numbers.c.name).distinct()).all():
        _apply_numbers(connection, staged_as, batch)
    contents.check_numbers(connection)


def _apply_numbers(connection: Connection, staged_as: str, batch: int) -> None:
    name, staged = contents.stored_numbers(connection).get(fold(staged_as), staged_as), staged_numbers.c
    here = staged.name == staged_as
    its_own = item_numbers.c.key == staged.key, item_numbers.c.name == name
    before = select(item_numbers.c.value).where(*its_own).correlate(staged_numbers).scalar_subquery()
    older = here, items.c.key == staged.key, items.c.batch + 0 != batch
    keep_overwritten(
        connection,
        batch,
        ITEMS.name,
        NUMBERS + fold(name),
        *older,
        key=staged.key,
        spelling=literal(name),
        number=before,
    )
    replaced = item_numbers.c.key.in_(select(staged.key).where(here))
    connection.execute(delete(item_numbers).where(replaced, item_numbers.c.name == name))
    living = exists().where(items.c.key == staged.key, ~items.c.deleted)
    rows = select(staged.key, literal(name), staged.value).where(here, living)
    connection.execute(insert(item_numbers).from_select(item_numbers.c.keys(), rows))
