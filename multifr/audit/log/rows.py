"""Logged lists as rows, and as the columns that the audit computes on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, select

from multifr.audit.log.choices import CHOICE
from multifr.audit.log.served import ITEM_KEY
from multifr.audit.log.tallies import ListColumns
from multifr.data.arrays import Ints
from multifr.store.audit.list_tables import lists, segments
from multifr.store.database import in_chunks


class Segment(NamedTuple):
    version: str
    policy: str
    revision: int
    arm: str
    placement: str
    narrowed: bool


class ListRow(NamedTuple):
    """`items` and `relevant` are packed item keys. `visits` sets the four fields from `visit` on.

    `revenue` has a double for each of `items`, unless none brought any.
    """

    id: int
    request_id: str
    served_at: float
    visitor: int
    segment: int
    first_rank: int
    fallback: bool
    utility_kept: float
    weight: float
    items: bytes
    relevant: bytes
    choices: bytes
    first_page: str | None
    visit: int = 0
    placement_visit: int = 0
    marks: int = 0
    ideal_hits: int = 0
    revenue: bytes | None = None


def read_segments(connection: Connection) -> dict[int, Segment]:
    return {row.id: Segment(*row[1:]) for row in connection.execute(select(segments))}


def read_lists(connection: Connection, *which: ColumnElement[bool]) -> list[ListRow]:
    query = select(*(lists.c[name] for name in ListRow._fields)).where(*which)
    return list(map(ListRow._make, connection.execute(query).all()))


def lists_with(connection: Connection, column: str, values: Sequence[int] | Sequence[str]) -> list[ListRow]:
    return [row for chunk in in_chunks(values) for row in read_lists(connection, lists.c[column].in_(chunk))]


def item_keys(packed: bytes) -> Ints:
    return np.frombuffer(packed, ITEM_KEY)


def rank_in(page: ListRow | Row[Any], item: int) -> int:
    """0 if the page does not hold the item."""
    packed = item.to_bytes(ITEM_KEY.itemsize, "little")
    start = page.items.find(packed)
    while start > 0 and start % ITEM_KEY.itemsize:
        start = page.items.find(packed, start + 1)
    return 0 if start < 0 else page.first_rank + start // ITEM_KEY.itemsize


def has_hit(page: ListRow | Row[Any]) -> bool:
    return any(rank_in(page, item) for item in item_keys(page.relevant).tolist())


def as_columns(rows: Sequence[ListRow]) -> ListColumns:
    columns = dict(zip(ListRow._fields, zip(*rows, strict=True) if rows else [()] * len(ListRow._fields), strict=True))

    def lengths(name: str, size: int = ITEM_KEY.itemsize) -> Ints:
        return np.fromiter(map(len, columns[name]), np.int64) // size

    revenue = np.zeros(lengths("items").sum())
    if earned := [each for each in columns["revenue"] if each]:
        has_revenue = np.fromiter(map(bool, columns["revenue"]), np.bool_)
        revenue[np.repeat(has_revenue, lengths("items"))] = np.frombuffer(b"".join(earned), "<f8")
    return ListColumns(
        served_at=np.array(columns["served_at"], np.float64),
        visitors=np.array(columns["visitor"], np.int64),
        segments=np.array(columns["segment"], np.int64),
        first_ranks=np.array(columns["first_rank"], np.int64),
        fallbacks=np.array(columns["fallback"], np.bool_),
        utility_kept=np.array(columns["utility_kept"], np.float64),
        weights=np.array(columns["weight"], np.float64),
        items=item_keys(b"".join(columns["items"])),
        lengths=lengths("items"),
        revenue=revenue,
        relevant=item_keys(b"".join(columns["relevant"])),
        n_relevant=lengths("relevant"),
        marks=np.array(columns["marks"], np.int64),
        ideal_hits=np.array(columns["ideal_hits"], np.int64),
        choices=np.frombuffer(b"".join(columns["choices"]), CHOICE),
        n_choices=lengths("choices", CHOICE.itemsize),
    )
