"""A window's sums, and a sample of its lists."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from sqlalchemy import Connection, select

from multifr.audit.log.rollups import decode
from multifr.audit.log.rows import as_columns, lists_with, read_lists, read_segments
from multifr.audit.log.tallies import Kind, ListColumns, Sums, Tally
from multifr.audit.log.windows import Piece, Window, more_lists_than, served_between
from multifr.store.audit.list_tables import lists, rollups

SAMPLE_SIZE = 10_000
_MOST_PROBES = 50_000
_MOST_UNSUMMED_BYTES = 64 << 20


def read_sums(connection: Connection, pieces: Sequence[Piece], segments: Collection[int]) -> dict[int, Sums]:
    """By segment, for those that have lists."""
    edges = defaultdict(list)
    for piece in pieces:
        if piece.span is None:
            for row in read_lists(connection, served_between(piece.start, piece.end)):
                if row.segment in segments:
                    edges[row.segment].append(row)
    served = {segment: as_columns(rows) for segment, rows in edges.items()}
    found = {kind: _read_tallies(connection, kind, pieces, segments) for kind in Kind}
    for kind, tallies in found.items():
        for segment, columns in served.items():
            tallies[segment].append(columns.entries(kind)[1])
    placements = {number: segment.placement for number, segment in read_segments(connection).items()}
    sums = {
        segment: Sums(
            *(Tally.joined(found[kind][segment], kind).summed() for kind in Kind), placement=placements[segment]
        )
        for segment in sorted(found[Kind.VISITORS])
    }
    return {segment: total for segment, total in sums.items() if total.lists}


def _read_tallies(
    connection: Connection, kind: Kind, pieces: Sequence[Piece], segments: Collection[int]
) -> dict[int, list[Tally]]:
    cell = rollups.c
    tallies: dict[int, list[Tally]] = defaultdict(list)
    unsummed: dict[int, int] = defaultdict(int)
    for piece in pieces:
        if piece.span is None:
            continue
        inside = cell.kind == int(kind), cell.span == piece.span, cell.start >= piece.start, cell.start < piece.end
        parts = select(cell.segment, cell.payload).where(*inside, (cell.segment + 0).in_(list(segments)))
        # A fixed order gives the same rounding every time.
        parts = parts.order_by(cell.start, cell.segment, cell.shard, cell.part)
        for segment, payload in connection.execute(parts, execution_options={"yield_per": 200}):
            tallies[segment].append(decode(payload, kind))
            unsummed[segment] += len(payload)
            if unsummed[segment] > _MOST_UNSUMMED_BYTES:
                tallies[segment], unsummed[segment] = [Tally.joined(tallies[segment], kind).summed()], 0
    return tallies


def sample_lists(connection: Connection, window: Window, segments: Collection[int], n_lists: int) -> ListColumns:
    """All the window's `n_lists` lists in these segments, or about `SAMPLE_SIZE` of them drawn by a fixed seed."""
    inside = served_between(window.start, window.end)
    if not more_lists_than(connection, SAMPLE_SIZE, window.start, window.end):
        rows = read_lists(connection, inside)
    else:
        # Lists are numbered as they arrive, which is nearly in the order of time.
        numbers = select(lists.c.id).where(inside).limit(1000)
        ends = [
            number
            for order in (lists.c.served_at, lists.c.served_at.desc())
            for number in connection.scalars(numbers.order_by(order))
        ]
        first, count = min(ends), max(ends) - min(ends) + 1
        probes = min(count, _MOST_PROBES, SAMPLE_SIZE * count // max(n_lists, 1))
        rows = lists_with(
            connection, "id", np.sort(first + np.random.default_rng(0).choice(count, probes, replace=False)).tolist()
        )
    return as_columns(
        sorted(row for row in rows if row.segment in segments and window.start <= row.served_at < window.end)
    )
