"""Staging items' own fields. Only differences are staged, which keeps the reveal short."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from sqlalchemy import Connection, Integer, bindparam, delete, exists, func, insert, literal, select, update

from multifr.data.arrays import Floats
from multifr.data.groups import fold
from multifr.store.database import bulk_insert, in_chunks, one_of, upsert
from multifr.store.entities.profiles import restore_groups
from multifr.store.imports.batch import MEMBERS_PER_TURN, Progress, StagedImport
from multifr.store.imports.import_tables import staged_items, staged_numbers
from multifr.store.imports.workspace import Workspace
from multifr.store.items import contents
from multifr.store.items.stock import note_gone, note_stock
from multifr.store.schema import item_contents, item_numbers, items

# An item on several rows, such as one per size, is in stock if any row that is offered is.
_DESCRIBED = """
    SELECT key, title, offered, in_stock, created_at, NULL, description, vector, nullif(listed, false),
        count(*) OVER () FROM (
        SELECT id, bool_or(offered) AS offered, min(created_at) AS created_at, bool_or(listed) AS listed,
            coalesce(bool_or(in_stock) FILTER (offered IS NOT false), bool_or(in_stock)) AS in_stock,
            arg_min(description, rowid) AS description, unhex(arg_min(vector, rowid)) AS vector
        FROM members WHERE side = 'item' GROUP BY id)
    LEFT JOIN (
        SELECT id, first(title ORDER BY votes DESC, title) AS title
        FROM (SELECT id, title, count(*) AS votes FROM members WHERE title IS NOT NULL GROUP BY ALL) GROUP BY id)
        USING (id)
    JOIN keys USING (id) WHERE side = 'item' ORDER BY key"""
# Of an item's rows the lowest counts, as in "from 9.90".
_NUMBERS = "SELECT key, min(value) FROM numbers JOIN keys USING (id) WHERE side = 'item' AND name = ? GROUP BY key"

_FIELDS = staged_items.c.keys()[1:]
# Descriptions and vectors make rows large.
_ITEMS_PER_TURN = 2000


def stage_items(batch: StagedImport, workspace: Workspace, earliest: Floats, progress: Progress) -> None:
    """`earliest` is the time of each item's first event in the import, by key."""
    done, whole = 0, select(items, item_contents.c.description, item_contents.c.vector)
    whole = whole.outerjoin(item_contents, item_contents.c.key == items.c.key)
    for rows in workspace.stream(_DESCRIBED, size=_ITEMS_PER_TURN):
        with batch.database.read() as connection:
            found = connection.execute(whole.where(items.c.key.in_([row[0] for row in rows])))
            stored = {item["key"]: item for item in found.mappings()}
        if changed := [
            row[:-1] for row in rows if _changes(stored[row[0]], dict(zip(_FIELDS, row[1:-1], strict=True)))
        ]:
            with batch.turn() as connection:
                bulk_insert(connection, staged_items.name, staged_items.c.keys(), changed)
        done += len(rows)
        progress("Storing titles and availability", done, rows[0][-1])
    for keys in in_chunks(np.flatnonzero(~np.isnan(earliest)).tolist(), MEMBERS_PER_TURN):
        _stage_first_seen(batch, dict(zip(keys, earliest[keys].tolist(), strict=True)))
    for (name,) in workspace.run("SELECT DISTINCT name FROM numbers ORDER BY name"):
        for rows in workspace.stream(_NUMBERS, name, size=MEMBERS_PER_TURN):
            _stage_numbers(batch, name, dict(rows))
            progress(f"Storing {name}", 0, None)


def _changes(stored: Mapping[Any, Any], given: Mapping[str, Any]) -> bool:
    """Only a file of items brings a deleted one back."""
    if stored["deleted"]:
        return bool(given["catalogued"])
    return any(value not in (None, stored[field]) for field, value in given.items())


def _stage_first_seen(batch: StagedImport, earliest: dict[int, float]) -> None:
    """An item that this import has created is still hidden, and is written at once."""
    known = select(items.c.key, items.c.first_seen, items.c.batch).where(~items.c.deleted)
    with batch.turn() as connection:
        found = connection.execute(known.where(one_of(connection, items.c.key, list(earliest)))).all()
        later = [(key, number) for key, first_seen, number in found if first_seen > earliest[key]]
        if new := [{"item": key, "moment": earliest[key]} for key, number in later if number == batch.number]:
            backdate = update(items).where(items.c.key == bindparam("item")).values(first_seen=bindparam("moment"))
            connection.execute(backdate, new)
        if old := [{"key": key, "first_seen": earliest[key]} for key, number in later if number != batch.number]:
            write = upsert(connection, staged_items)
            write = write.on_conflict_do_update(index_elements=["key"], set_={"first_seen": write.excluded.first_seen})
            connection.execute(write, old)


def _stage_numbers(batch: StagedImport, name: str, wanted: dict[int, float]) -> None:
    with batch.database.read() as connection:
        spelling = contents.stored_numbers(connection).get(fold(name))
        found = connection.execute(select(item_numbers).where(item_numbers.c.key.in_(wanted)))
        stored = {key: value for key, its_name, value in found if its_name == spelling}
    if changed := [(key, name, value) for key, value in wanted.items() if value != stored.get(key)]:
        with batch.turn() as connection:
            bulk_insert(connection, staged_numbers.name, staged_numbers.c.keys(), changed)


def apply_items(connection: Connection, batch: int) -> None:
    staged = staged_items.c
    new: dict[str, Any] = {field: func.coalesce(staged[field], items.c[field]) for field in _FIELDS if field in items.c}
    new["available"] = new["offered"] & new["in_stock"]
    connection.execute(update(items).where(items.c.key == staged.key).values(deleted=False, **new))
    note_stock(connection, items.c.key.in_(select(staged.key)))
    note_gone(connection, items.c.batch == batch, time.time())
    restore_groups(connection, items.c.key.in_(select(staged.key)))

    # Without its type, the division would go through SQLAlchemy's FLOOR for SQLite, which fails on null.
    dimensions = func.length(staged.vector, type_=Integer) // contents.VECTOR_TYPE.itemsize
    given = select(staged.key, dimensions, *staged["description", "vector"])
    given = given.where(staged.description.is_not(None) | staged.vector.is_not(None))
    write = upsert(connection, item_contents).from_select(item_contents.c.keys()[:4], given)
    kept = {column.name: func.coalesce(write.excluded[column.name], column) for column in item_contents.c[1:]}
    connection.execute(write.on_conflict_do_update(index_elements=["key"], set_=kept))
    contents.check_dimensions(connection)

    for staged_as in connection.scalars(select(staged_numbers.c.name).distinct()).all():
        _apply_numbers(connection, staged_as)
    contents.check_numbers(connection)


def _apply_numbers(connection: Connection, staged_as: str) -> None:
    name, staged = contents.stored_numbers(connection).get(fold(staged_as), staged_as), staged_numbers.c
    here = staged.name == staged_as
    replaced = item_numbers.c.key.in_(select(staged.key).where(here))
    connection.execute(delete(item_numbers).where(replaced, item_numbers.c.name == name))
    living = exists().where(items.c.key == staged.key, ~items.c.deleted)
    rows = select(staged.key, literal(name), staged.value).where(here, living)
    connection.execute(insert(item_numbers).from_select(item_numbers.c.keys(), rows))
