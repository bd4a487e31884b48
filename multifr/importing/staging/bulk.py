"""Events by the column: telling them apart and inserting them with little work for each."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
from sqlalchemy import Connection

from multifr.data.arrays import Ints, Mask
from multifr.store.rows import event_detail
from multifr.store.schema import interactions
from multifr.store.twins import Event

Columns = dict[str, npt.NDArray[Any]]
"""By the fields of an `Event`. NaN stands for no number, and "" for no text."""

_NULLABLE_TEXTS = ("request_id", "event_id")
_ROWS_PER_STATEMENT = 100


def some(events: Columns, which: Mask | slice) -> Columns:
    return {field: values[which] for field, values in events.items()}


def pairs(events: Columns) -> Ints:
    return events["user_key"].astype(np.int64) << 32 | events["item_key"]


def by_whole_pairs(frames: Iterable[pd.DataFrame], size: int) -> Iterator[Columns]:
    """Sorted events in chunks of about `size`, which do not part those of one user and item."""
    held: Columns = {}
    for frame in frames:
        more = {str(field): values.to_numpy() for field, values in frame.items()}
        held = {field: np.concatenate([held[field], more[field]]) for field in more} if held else more
        while len(numbers := pairs(held)) > size:
            if (end := numbers.searchsorted(numbers[size - 1], "right")) == len(numbers):
                break
            yield some(held, slice(end))
            held = some(held, slice(end, None))
    if held:
        yield held


def as_stored(events: Columns, field: str) -> list[Any]:
    values = events[field]
    if values.dtype.kind == "f" or field in _NULLABLE_TEXTS:
        missing, values = np.isnan(values) if values.dtype.kind == "f" else values == "", values.astype(object)
        values[missing] = None
    return values.tolist()


def details(events: Columns) -> Ints:
    """`event_detail` of each. The lines of an order share theirs, and most events differ only in their time."""
    found = np.empty(len(events["user_key"]), np.int64)
    named = (events["request_id"] != "") | (events["event_id"] != "")
    fields = ("occurred_at", "value", "positive", "returned", *_NULLABLE_TEXTS)
    found[named] = list(map(event_detail, *(as_stored(some(events, named), field) for field in fields)))

    time_codes, times = _spelt(events["occurred_at"][~named])
    value_codes, values = _spelt(events["value"][~named])
    flags = [f", {positive}, {returned}, None)".encode() for positive in (False, True) for returned in (False, True)]
    endings = [b", " + value + ending for value in values for ending in flags]
    ending_codes = 4 * value_codes + (2 * events["positive"] + events["returned"])[~named]
    codes, distinct = pd.factorize(time_codes * len(endings) + ending_codes)
    opened, digests = hashlib.blake2b(b"(", digest_size=8), []
    for time, ending in zip(*(part.tolist() for part in np.divmod(distinct, len(endings) or 1)), strict=True):
        hashed = opened.copy()
        hashed.update(times[time] + endings[ending])
        digests.append(hashed.digest())
    found[~named] = np.frombuffer(b"".join(digests), ">i8")[codes]
    return found


def _spelt(numbers: npt.NDArray[np.float64]) -> tuple[Ints, list[bytes]]:
    codes, distinct = pd.factorize(numbers, use_na_sentinel=False)
    return codes, ascii(distinct.tolist())[1:-1].replace("nan", "None").encode().split(b", ")


def insert_events(connection: Connection, events: Columns, batch: int) -> int:
    """Returns how many were not stored yet. What all of them share is not sent for each."""
    if not len(events["user_key"]):
        return 0
    shared = {"batch": str(batch)}
    for field in Event._fields[3:]:
        values = events[field]
        if values.dtype.kind == "b" and values.min() == values.max():
            shared[field] = str(values[0])
        elif np.isnan(values).all() if values.dtype.kind == "f" else values.dtype == object and not values.any():
            shared[field] = "NULL" if interactions.c[field].nullable else "''"
    own = [field for field in Event._fields if field not in shared]
    into, constants = f"INTO interactions ({', '.join([*own, *shared])})", ", ".join(shared.values())
    if connection.dialect.name != "sqlite":
        arrays = ", ".join(f"%s::{interactions.c[field].type.compile(connection.dialect)}[]" for field in own)
        statement = f"INSERT {into} SELECT *, {constants} FROM unnest({arrays}) ON CONFLICT DO NOTHING"
        return connection.exec_driver_sql(statement, tuple(as_stored(events, field) for field in own)).rowcount
    # The driver is slow to bind None and bools, and SQLite stores NaN as null.
    cells = np.empty((len(events["user_key"]), len(own)), object)
    for place, field in enumerate(own):
        values = events[field]
        values = values.astype(np.int8) if values.dtype.kind == "b" else values
        cells[:, place] = as_stored(events, field) if field in _NULLABLE_TEXTS else values
    added, even = 0, len(cells) - len(cells) % _ROWS_PER_STATEMENT
    for part, count in ((cells[:even], _ROWS_PER_STATEMENT), (cells[even:], 1)):
        if len(part):
            rows = ", ".join([f"({'?, ' * len(own)}{constants})"] * count)
            parameters = list(map(tuple, part.reshape(-1, count * len(own)).tolist()))
            added += connection.exec_driver_sql(f"INSERT OR IGNORE {into} VALUES {rows}", parameters).rowcount
    return added
