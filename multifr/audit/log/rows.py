"""Logged lists as rows, and as the columns that the audit computes on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, select

from multifr.audit.figures.tallies import Served
from multifr.audit.log.served import ITEM_KEY
from multifr.data.arrays import Ints
from multifr.store.database import in_chunks
from multifr.store.list_tables import lists, segments


class Segment(NamedTuple):
    version: str
    policy: str
    revision: int
    arm: str


class ListRow(NamedTuple):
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


def read_segments(connection: Connection) -> dict[int, Segment]:
    return {row.id: Segment(*row[1:]) for row in connection.execute(select(segments))}


def read_lists(connection: Connection, *which: ColumnElement[bool]) -> list[ListRow]:
    query = select(*(lists.c[name] for name in ListRow._fields)).where(*which)
    return list(map(ListRow._make, connection.execute(query).all()))


def lists_with(connection: Connection, column: str, values: Sequence[int] | Sequence[str]) -> list[ListRow]:
    return [row for chunk in in_chunks(values) for row in read_lists(connection, lists.c[column].in_(chunk))]


def item_keys(packed: bytes) -> Ints:
    return np.frombuffer(packed, ITEM_KEY)


def as_columns(rows: Sequence[ListRow]) -> Served:
    columns = dict(zip(ListRow._fields, zip(*rows, strict=True) if rows else [()] * len(ListRow._fields), strict=True))

    def lengths(name: str) -> Ints:
        return np.fromiter(map(len, columns[name]), np.int64) // ITEM_KEY.itemsize

    return Served(
        served_at=np.array(columns["served_at"], np.float64),
        visitors=np.array(columns["visitor"], np.int64),
        segments=np.array(columns["segment"], np.int64),
        first_ranks=np.array(columns["first_rank"], np.int64),
        fallbacks=np.array(columns["fallback"], np.bool_),
        utility_kept=np.array(columns["utility_kept"], np.float64),
        weights=np.array(columns["weight"], np.float64),
        items=item_keys(b"".join(columns["items"])),
        lengths=lengths("items"),
        relevant=item_keys(b"".join(columns["relevant"])),
        n_relevant=lengths("relevant"),
    )
