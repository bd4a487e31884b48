"""Sums per item and per visitor, for each hour, quarter of a day and day.

A cell holds one shard of the keys for one bucket of time and one segment. It is written as packed arrays, not as a row
per key, and a change is added as one more part, so the cost of a turn follows its lists and not the catalogue.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, bindparam, delete, func, select, update

from multifr.audit.log.rows import ListRow, as_columns
from multifr.audit.log.served import checked
from multifr.audit.log.tallies import Kind, Tally
from multifr.audit.log.turn import Turn
from multifr.data.arrays import Ints
from multifr.store.audit.list_tables import FEEDBACK_COLUMNS, lists, rollups, uncounted
from multifr.store.database import in_chunks, upsert

HOUR, DAY = 3600, 86_400
SPANS = (HOUR, 6 * HOUR, DAY)
DAYS_KEPT = 400

_FORMAT = 2
_WIDTHS_OF_FORMAT_1 = (4, 5, 20)
_KEYS_PER_SHARD = 4096
_SHARDS_OF_STRANGERS = 16
_MOST_PARTS = 16
_CHANGING = ("served_at", "visitor", "relevant", "visit", "placement_visit", "marks", "ideal_hits", "revenue")
_REWRITE = update(lists).where(lists.c.id == bindparam("its_id"))
_REWRITE = _REWRITE.values({name: bindparam(f"its_{name}") for name in _CHANGING})


class Cell(NamedTuple):
    kind: int
    span: int
    start: int
    segment: int
    shard: int


def encode(tally: Tally) -> bytes:
    """Without the last columns where they hold nothing, so a kind can gain a column at no cost to what is stored."""
    width = int(np.flatnonzero(tally.values.any(axis=0)).max(initial=0)) + 1
    values = tally.values[:, :width].astype("<f8")
    return b"%c%c%b%b" % (_FORMAT, width, tally.keys.astype("<i8").tobytes(), values.tobytes())


def decode(payload: bytes, kind: Kind) -> Tally:
    body = checked(payload, _FORMAT)
    width, body = (_WIDTHS_OF_FORMAT_1[kind], body) if payload[0] == 1 else (body[0], body[1:])
    count = len(body) // (8 * (1 + width))
    values = np.zeros((count, kind.width))
    values[:, :width] = np.frombuffer(body, "<f8", offset=8 * count).reshape(count, width)
    return Tally(np.frombuffer(body, "<i8", count), values)


def shards_of(keys: Ints) -> Ints:
    return np.where(keys >= 0, keys // _KEYS_PER_SHARD, -1 - keys % _SHARDS_OF_STRANGERS)


def runs(labels: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct label, with the places that hold it."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def revise(turn: Turn, before: Sequence[ListRow], after: Sequence[ListRow], *, merge: bool = False) -> None:
    """Takes what `before` added out of the sums, and adds `after`."""
    changes = _changes(turn, before, after)
    crowded = set(changes) if merge else _crowded(turn, changes)
    _store(turn, {cell: change for cell, change in changes.items() if cell not in crowded}, merge=False)
    _store(turn, {cell: changes[cell] for cell in crowded}, merge=True)


def rewrite(turn: Turn, before: Iterable[ListRow], after: Iterable[ListRow], *, merge: bool = False) -> None:
    """Stores the lists of `after` that differ from their rows in `before`, and revises the sums."""
    stored = {row.id: row for row in before}
    changed = [row for row in after if row != stored[row.id]]
    revise(turn, [stored[row.id] for row in changed], changed, merge=merge)
    turn.write(_REWRITE, [{f"its_{name}": getattr(row, name) for name in ("id", *_CHANGING)} for row in changed])
    # A step that has counted a list will need to know what it lacks.
    counted = [stored[row.id] for row in changed if row.id <= turn.progress.counted_list]
    notes = [
        {"list": row.id, "since": turn.clock.latest, **{name: getattr(row, name) for name in FEEDBACK_COLUMNS}}
        for row in counted
    ]
    turn.write(upsert(turn.traffic, uncounted).on_conflict_do_nothing(), notes)


def forget(turn: Turn, rows: Sequence[ListRow], visitors: Sequence[int]) -> None:
    """Takes out these visitors' lists, and leaves no stored part that names them."""
    changes = _changes(turn, rows, [])
    nothing = {kind: Tally.joined([], kind) for kind in (Kind.VISITORS, Kind.CURVES)}
    # More cells name them than change: parts may cancel without being merged, and daily sums outlive their lists.
    at = rollups.c
    theirs = at.kind.in_(list(map(int, nothing))), at.shard.in_(shards_of(np.array(visitors)).tolist())
    starts = list({int(row.served_at // span * span) for row in rows for span in SPANS})
    listed = [at.span.in_(SPANS) & at.start.in_(chunk) for chunk in in_chunks(starts)]
    for when in (*listed, (at.span == DAY) & (at.start < math.ceil(turn.progress.horizon))):
        for part in turn.traffic.execute(select(rollups).where(*theirs, when), execution_options={"yield_per": 100}):
            if np.isin(decode(part.payload, Kind(part.kind)).keys, visitors).any():
                changes.setdefault(Cell(*part[:5]), nothing[Kind(part.kind)])
    _store(turn, {cell: change for cell, change in changes.items() if cell.kind == Kind.ITEMS}, merge=False)
    personal = {cell: change for cell, change in changes.items() if cell.kind != Kind.ITEMS}
    _store(turn, personal, merge=True, without=visitors)


def _changes(turn: Turn, before: Sequence[ListRow], after: Sequence[ListRow]) -> dict[Cell, Tally]:
    served = as_columns([*before, *after])
    signs = np.repeat([-1.0, 1.0], [len(before), len(after)])
    buckets = (served.served_at // HOUR).astype(np.int64) << 32 | served.segments
    changes = {}
    for kind in Kind:
        owners, entries = served.entries(kind)
        signed = Tally(entries.keys, entries.values * signs[owners, None])
        by_bucket = defaultdict(list)
        for bucket, places in runs(buckets[owners]):
            hour, segment = divmod(bucket, 1 << 32)
            change = signed.only(places).summed()
            for span in SPANS:
                start = hour * HOUR // span * span
                if span == DAY or start >= turn.progress.horizon:
                    by_bucket[span, start, segment].append(change)
        for bucket_of_span, parts in by_bucket.items():
            change = parts[0] if len(parts) == 1 else Tally.joined(parts, kind).summed()
            for shard, places in runs(shards_of(change.keys)):
                changes[Cell(int(kind), *bucket_of_span, shard)] = change.only(places)
    return changes


def _is(names: Sequence[str]) -> list[ColumnElement[bool]]:
    return [rollups.c[name] == bindparam(f"its_{name}") for name in names]


def _its(cell: Sequence[int]) -> dict[str, int]:
    return {f"its_{name}": value for name, value in zip(Cell._fields, cell, strict=False)}


_PARTS_PER_SHARD = select(rollups.c.shard, func.count()).where(*_is(Cell._fields[:4])).group_by(rollups.c.shard)
_PARTS = select(rollups.c.payload).where(*_is(Cell._fields)).order_by(rollups.c.part)
_DROP_PARTS = delete(rollups).where(*_is(Cell._fields))


def _crowded(turn: Turn, changes: dict[Cell, Tally]) -> set[Cell]:
    """The limit differs by shard, so that no one turn merges them all."""
    return changes.keys() & {
        Cell(*bucket, shard)
        for bucket in {cell[:4] for cell in changes}
        for shard, parts in turn.traffic.execute(_PARTS_PER_SHARD, _its(bucket))
        if parts >= _MOST_PARTS - shard % (_MOST_PARTS // 2)
    }


def _store(turn: Turn, changes: dict[Cell, Tally], merge: bool, without: Sequence[int] = ()) -> None:
    rows = []
    for cell, change in changes.items():
        if merge:
            kind = Kind(cell.kind)
            parts = [decode(payload, kind) for payload in turn.traffic.scalars(_PARTS, _its(cell))]
            change = Tally.joined([*parts, change], kind).summed()
            change = change.only(~np.isin(change.keys, without))
        if len(change.keys):
            rows.append((*cell, turn.progress.turn, encode(change)))
    if merge:
        turn.write(_DROP_PARTS, [_its(cell) for cell in changes])
    turn.insert(rollups, rows)
