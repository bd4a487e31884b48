"""The items' numbers and dates as arrays."""

from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, Select, func, select

from multifr.data.arrays import Floats, Ints
from multifr.data.groups import fold
from multifr.data.numbers import ItemNumbers
from multifr.store.changelog import numbers_taken
from multifr.store.database import read_integers
from multifr.store.entities.members import ITEMS
from multifr.store.items.contents import stored_numbers
from multifr.store.schema import item_numbers, items

DATE = func.coalesce(items.c.created_at, items.c.first_seen, 0.0)
_NONE = np.zeros(0)


def follow_numbers(connection: Connection, written: ColumnElement[bool], before: ItemNumbers) -> ItemNumbers:
    """With the `written` items read again. It is `before` itself where that changes nothing."""
    size = numbers_taken(connection, ITEMS.name)
    changed, dates = _read(connection, select(items.c.key, DATE).where(written))
    if not len(changed) and size == len(before.dates):
        return before

    def replaced(old: Floats, keys: Ints, values: Floats) -> Floats:
        new = np.pad(old, (0, size - len(old)), constant_values=np.nan)
        new[changed] = np.nan
        new[keys] = values
        return old if len(old) == size and np.array_equal(old[changed], new[changed], equal_nan=True) else new

    # Adding 0 keeps the database from walking every item's number by the index of names.
    of_written = select(items.c.key, item_numbers.c.value).join(item_numbers, item_numbers.c.key == items.c.key + 0)
    by_name = {
        folded: replaced(
            before.by_name.get(folded, _NONE),
            *_read(connection, of_written.where(written, item_numbers.c.name == name)),
        )
        for folded, name in stored_numbers(connection).items()
    }
    dates = replaced(before.dates, changed, dates)
    same = by_name.keys() == before.by_name.keys() and all(by_name[name] is before.by_name[name] for name in by_name)
    return before if same and dates is before.dates else ItemNumbers(by_name, dates)


def numbers_of(connection: Connection, key: int) -> ItemNumbers:
    """As if the item were the only one."""
    named = connection.execute(select(item_numbers.c.name, item_numbers.c.value).where(item_numbers.c.key == key))
    by_name = {fold(name): np.array([value]) for name, value in named}
    return ItemNumbers(by_name, np.array([connection.scalar(select(DATE).where(items.c.key == key))], np.float64))


def _read(connection: Connection, query: Select[*tuple[Any, ...]]) -> tuple[Ints, Floats]:
    keys, values = read_integers(connection, query, np.float64)
    return keys.astype(np.int32), values
