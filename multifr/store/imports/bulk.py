"""Events by the column: inserting them with little work for each."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import numpy as np
import numpy.typing as npt
import orjson
import pandas as pd
from sqlalchemy import Connection

from multifr.data.arrays import Ints, Mask
from multifr.store.database import bulk_insert, insert_cells
from multifr.store.events.event_rows import take_event_numbers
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
    "session": "",
}
_NULLABLE_TEXTS = ("request_id", "event_id", "session")


def some(events: Columns, which: Mask | Ints | slice) -> Columns:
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


def insert_events(connection: Connection, events: Columns, batch: int) -> int:
    """In an exclusive transaction. Returns how many had no `event_id` that is taken."""
    if not len(events["user_key"]):
        return 0
    events = events | {field: column(events, field) for field in ("positive", "returned", "dated")}
    events["number"] = take_event_numbers(connection, len(events["user_key"])) + np.arange(len(events["user_key"]))
    if connection.dialect.name != "sqlite" and "event_id" not in events:
        return _copy(connection, events, batch)
    # What all of them share is not sent for each.
    flags = {field: values for field, values in events.items() if values.dtype == bool}
    shared = {field: str(values[0]) for field, values in flags.items() if values.all() == values.any()}
    own = [field for field in events if field not in shared]
    into, constants = (
        f"INTO interactions ({', '.join([*own, *shared])}, batch)",
        ", ".join([*shared.values(), f"{batch}"]),
    )
    if connection.dialect.name != "sqlite":
        arrays = ", ".join(f"%s::{interactions.c[field].type.compile(connection.dialect)}[]" for field in own)
        statement = f"INSERT {into} SELECT *, {constants} FROM unnest({arrays}) ON CONFLICT DO NOTHING"
        return connection.exec_driver_sql(statement, tuple(_as_array(events, field) for field in own)).rowcount
    cells: list[Any] = [None] * (len(events["user_key"]) * len(own))
    for place, field in enumerate(own):
        # The driver is slow to bind None and bools, and SQLite stores NaN as null.
        values = events[field].view(np.int8) if field in flags else events[field]
        cells[place :: len(own)] = as_stored(events, field) if field in _NULLABLE_TEXTS else values.tolist()
    return insert_cells(connection, f"INSERT OR IGNORE {into}", f"({'?, ' * len(own)}{constants})", cells)


def _copy(connection: Connection, events: Columns, batch: int) -> int:
    """PostgreSQL's COPY takes half the time of an INSERT, but cannot pass over an id that is taken."""
    rows = list(zip(*(as_stored(events, field) for field in events), repeat(batch)))
    bulk_insert(connection, interactions.name, [*events, "batch"], rows)
    return len(rows)


def _as_array(events: Columns, field: str) -> list[Any] | str:
    """The driver is slow to spell numbers, and PostgreSQL spells them as JSON does."""
    if events[field].dtype == object:
        return as_stored(events, field)
    return "{" + orjson.dumps(events[field].tolist())[1:-1].decode() + "}"
