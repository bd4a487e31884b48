"""Events by the column: telling them apart and inserting them with little work for each."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
from sqlalchemy import Connection

from multifr.data.arrays import Ints, Mask
from multifr.importing.staging.details import have_plain_times, unnamed_details
from multifr.store.database import insert_cells
from multifr.store.rows import event_detail
from multifr.store.schema import interactions

Columns = dict[str, npt.NDArray[Any]]
"""By the fields of an `Event`. NaN stands for no number, and "" for no text. Those that are `USUAL` may be left out."""

USUAL: dict[str, Any] = {
    "event_type": "",
    "order_id": "",
    "positive": True,
    "returned": False,
    "value": np.nan,
    "revenue": np.nan,
    "occurred_at": np.nan,
    "request_id": "",
    "event_id": "",
}
_NULLABLE_TEXTS = ("request_id", "event_id")


def some(events: Columns, which: Mask | slice) -> Columns:
    return {field: values[which] for field, values in events.items()}


def column(events: Columns, field: str) -> npt.NDArray[Any]:
    if field in events:
        return events[field]
    if field == "dated":
        return ~np.isnan(column(events, "occurred_at"))
    return np.full(len(events["user_key"]), USUAL[field], object if USUAL[field] == "" else None)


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
    values = column(events, field)
    if values.dtype.kind == "f" or field in _NULLABLE_TEXTS:
        missing, values = np.isnan(values) if values.dtype.kind == "f" else values == "", values.astype(object)
        values[missing] = None
    return values.tolist()


def details(events: Columns, compiled: bool) -> Ints:
    """`event_detail` of each. `compiled` code is ten times as fast, but takes most of a second to load."""
    found, fields = np.empty(len(events["user_key"]), np.int64), ("occurred_at", "value", "positive", "returned")
    plain = have_plain_times(column(events, "occurred_at")) & compiled
    for field in events.keys() & _NULLABLE_TEXTS:
        plain &= events[field] == ""
    if plain.any():
        found[plain] = unnamed_details(*(column(events, field)[plain] for field in fields))
    others = some(events, ~plain)
    found[~plain] = list(map(event_detail, *(as_stored(others, field) for field in (*fields, *_NULLABLE_TEXTS))))
    return found


def insert_events(connection: Connection, events: Columns, batch: int) -> int:
    """Returns how many were not stored yet. What all of them share is not sent for each."""
    if not len(events["user_key"]):
        return 0
    events = events | {field: column(events, field) for field in ("positive", "returned", "dated")}
    shared = {
        field: str(flags[0]) for field, flags in events.items() if flags.dtype == bool and flags.all() == flags.any()
    }
    shared["batch"] = str(batch)
    own = [field for field in events if field not in shared]
    into, constants = f"INTO interactions ({', '.join([*own, *shared])})", ", ".join(shared.values())
    if connection.dialect.name != "sqlite":
        arrays = ", ".join(f"%s::{interactions.c[field].type.compile(connection.dialect)}[]" for field in own)
        statement = f"INSERT {into} SELECT *, {constants} FROM unnest({arrays}) ON CONFLICT DO NOTHING"
        return connection.exec_driver_sql(statement, tuple(as_stored(events, field) for field in own)).rowcount
    cells: list[Any] = [None] * (len(events["user_key"]) * len(own))
    for place, field in enumerate(own):
        # The driver is slow to bind None and bools, and SQLite stores NaN as null.
        values = events[field].view(np.int8) if events[field].dtype == bool else events[field]
        cells[place :: len(own)] = as_stored(events, field) if field in _NULLABLE_TEXTS else values.tolist()
    return insert_cells(connection, f"INSERT OR IGNORE {into}", f"({'?, ' * len(own)}{constants})", cells)
