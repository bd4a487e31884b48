"""What lists add to each item's, visitor's and target's sums. Sums of any two sets of lists add up.

Each query here reads one row at a time and adds, so any engine can run it on any part of the files.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from functools import cached_property
from itertools import accumulate
from typing import Literal, Self

import numpy as np
from scipy.sparse import csc_array

from multifr.data.arrays import GUEST, Floats, Ints, Mask
from multifr.measurement.metrics import CUTOFF, PATIENCE, discounts
from multifr.store.clock import DAY
from multifr.store.log.files import IS_ERASED, LogFile, LogReader, double, within

# Below this a sum is what rounding left of a difference.
_RESIDUE = 1e-12

# The columns of tallies, in the order of `TallyKind`'s.
SLOTS, EXPOSURE, CAPPED_EXPOSURE, CLICKS, REVENUE = range(5)
LISTS, ANSWERED, NDCG, UTILITY, FALLBACKS = range(5)
LATER_LISTS, LATER_ANSWERS, LATER_LISTS_IN_PLACEMENT, LATER_ANSWERS_IN_PLACEMENT = range(5, 9)
# Lists with an impression; lists whose measure is tiles seen; and those of them without one, which count for nothing.
REPORTED, BY_SIGHT, UNREPORTED = range(9, 12)
UNFIT = 12
# A list's shares are those that were planned, so tiles seen are summed by target and item. Their key is positive, and
# has these bits of the target's above the item's key plus one.
TARGET_BITS = 2**31 - 1


def exposure(rank: str, seen: str) -> str:
    """Of one slot."""
    return f"if(measure = 'seen', coalesce({seen}, false)::DOUBLE, pow({double(PATIENCE)}, {rank} - 1))"


def slots_of(lists: str) -> str:
    """A row for each slot: its list's columns, and `item`, `rank`, `tile_seen` and `exposure`."""
    return f"""(
        SELECT *, {exposure("rank", "tile_seen")} AS exposure FROM (
            SELECT *, unnest(items) AS item, unnest(range(first_rank, first_rank + len(items))) AS rank,
                unnest(seen) AS tile_seen
            FROM {lists}))"""


_BEST = list(map(double, accumulate(discounts(CUTOFF).tolist())))
_CAPPED = f"weight * (rank <= {CUTOFF} OR measure = 'seen')::INT"
_HITS = f"""
    SELECT served_at, segment, visitor, unnest(hits, recursive := true),
        if(first_page IS NULL, first_rank - 1, 0) AS skipped, [{", ".join(_BEST)}][least(ideal_hits, {CUTOFF})] AS ideal
    FROM {{0}} WHERE ideal_hits > 0"""
_SHOWN = f"""
    SELECT served_at, segment, item, (measure = 'served' OR exposure > 0)::INT AS slots, exposure,
        exposure * {_CAPPED} AS capped_exposure
    FROM {slots_of("{0}")}"""
_CLICKED = "SELECT served_at, segment, item, 1 AS clicks, revenue FROM hit_slots"
_VISITORS = """
    SELECT served_at, segment, visitor, 1 AS lists, answered::INT AS answered, ndcg, utility_kept,
        fallback::INT AS fallbacks, later_list::INT AS later_lists, later_answer::INT AS later_answers,
        later_list_in_placement::INT AS later_lists_in_placement,
        later_answer_in_placement::INT AS later_answers_in_placement, (seen_in > 0)::INT AS reported,
        (measure = 'seen')::INT AS by_sight, (measure = 'seen' AND seen_in = 0)::INT AS unreported,
        unfit::INT AS unfit
    FROM {0}"""
_AT_EACH_LENGTH = (
    f"(place <= {k})::INT * gain / least({best}, ideal) AS ndcg_at_{k}" for k, best in enumerate(_BEST, 1)
)
_CURVES = f"""
    SELECT served_at, segment, visitor, {", ".join(_AT_EACH_LENGTH)}
    FROM (SELECT *, rank - skipped AS place, 1 / log2(place + 1) AS gain FROM hit_slots)"""
_CHOICES = f"""
    WITH chosen AS (SELECT *, unnest(choices, recursive := true) FROM {{0}} WHERE choices IS NOT NULL)
    SELECT served_at, segment, target, (measure = 'served' OR seen_in > 0)::INT AS choices,
        coalesce(list_sum([
            {exposure("rank", "seen[rank - first_rank + 1]")} * {_CAPPED}
            FOR rank IN range(first_rank, first_rank + len(items))]), 0) AS choice_exposure,
        if(measure = 'served', choice_exposure * share, 0) AS group_exposure
    FROM chosen
    UNION ALL
    SELECT served_at, segment, ((target & {TARGET_BITS}) << 32) + item + 1, 0, 0, exposure * {_CAPPED}
    FROM {slots_of("(FROM chosen WHERE measure = 'seen')")} WHERE tile_seen"""


class TallyKind(Enum):
    """Its key, its columns, and the query of what each list adds."""

    ITEMS = "item", "slots exposure capped_exposure clicks revenue", f"{_SHOWN} UNION ALL BY NAME {_CLICKED}"
    VISITORS = (
        "visitor",
        "lists answered ndcg utility_kept fallbacks later_lists later_answers later_lists_in_placement "
        "later_answers_in_placement reported by_sight unreported unfit",
        _VISITORS,
    )
    # Kept apart because only visitors with a hit have any.
    CURVES = "visitor", " ".join(f"ndcg_at_{k}" for k in range(1, CUTOFF + 1)), _CURVES
    # The narrowed lists that had a choice on a target, or the open ones that had none. Then their capped exposure, and
    # its group's part of that.
    CHOICES = "target", "choices choice_exposure group_exposure", _CHOICES

    def __init__(self, key: str, columns: str, entries: str) -> None:
        self.key, self.columns, self.entries = key, columns.split(), entries
        self.width = len(self.columns)
        self.sums = ", ".join(f"coalesce(fsum({name}), 0) AS {name}" for name in self.columns)


@dataclass(frozen=True)
class Tally:
    """One row of `values` per entry of `keys`."""

    keys: Ints
    values: Floats

    @classmethod
    def joined(cls, tallies: Sequence["Tally"], kind: TallyKind) -> Self:
        keys = np.concatenate([np.empty(0, np.int64), *(tally.keys for tally in tallies)])
        return cls(keys, np.concatenate([np.empty((0, kind.width)), *(tally.values for tally in tallies)]))

    def summed(self) -> "Tally":
        """With each key once, in order, and without those whose sums are nothing."""
        if len(self.keys) and self.keys.min() >= 0 and self.keys.max() < 4 * len(self.keys):
            keys, rows = np.arange(self.keys.max() + 1), self.keys
        else:
            keys, rows = np.unique(self.keys, return_inverse=True)
        values = sum_rows(self.values, rows, len(keys))
        kept = (np.abs(values) > _RESIDUE).any(axis=1)
        return Tally(keys[kept], values[kept])

    def only(self, rows: Mask | Ints | slice) -> "Tally":
        return Tally(self.keys[rows], self.values[rows])

    def by_key(self, n_keys: int) -> Floats:
        """Of a summed tally without negative keys."""
        dense = np.zeros((n_keys, self.values.shape[1]))
        known = self.keys < n_keys
        dense[self.keys[known]] = self.values[known]
        return dense


@dataclass(frozen=True)
class Sums:
    """Some lists' summed tallies, one of each kind, and their placement if they all have the same."""

    items: Tally
    visitors: Tally
    curves: Tally
    choices: Tally
    _: KW_ONLY
    placement: str | None = None

    @classmethod
    def total(cls, parts: Collection["Sums"]) -> "Sums":
        if len(parts) == 1:
            return next(iter(parts))
        placements = {part.placement for part in parts}
        tallies = (Tally.joined([getattr(part, kind.name.lower()) for part in parts], kind) for kind in TallyKind)
        return cls(*map(Tally.summed, tallies), placement=placements.pop() if len(placements) == 1 else None)

    @cached_property
    def lists(self) -> int:
        return self.count(LISTS)

    def count(self, column: int) -> int:
        return round(self.visitors.values[:, column].sum())

    @property
    def counted(self) -> int:
        """The lists that gave any exposure."""
        return self.lists - self.count(UNREPORTED)

    @property
    def measure(self) -> Literal["served", "seen", "mixed"]:
        return "served" if not (by_sight := self.count(BY_SIGHT)) else "seen" if by_sight == self.lists else "mixed"

    @property
    def users(self) -> int:
        return int(np.count_nonzero(self.visitors.keys != GUEST))


def sum_rows(values: Floats, rows: Ints, n_rows: int) -> Floats:
    """Row r of the result is the sum of the `values` whose entry in `rows` is r."""
    return csc_array((np.ones(len(rows)), rows, np.arange(len(rows) + 1)), shape=(n_rows, len(rows))) @ values


def read_sums(log: LogReader, cuts: Sequence[float], segments: Collection[int]) -> dict[tuple[int, int], Sums]:
    """By the time from one cut to the next, and by segment, for those that have lists."""
    files, expired = log.between(cuts[0], cuts[-1]), log.between(cuts[0], cuts[-1], "expired")
    if not segments or not (files or expired):
        return {}
    lists, summaries = log.lists(files), _summaries(log, files, cuts)
    entries = {kind: [query] for kind, query in _entries(log, lists).items()}
    if summaries:
        others = log.own_lists([file for file in files if file.name not in {each.summary_of for each in summaries}])
        entries[TallyKind.ITEMS] = [_SHOWN.format(others), f"FROM {log.scan(summaries)}", _CLICKED]
    for kind in TallyKind if expired else ():
        entries[kind].append(f"FROM {log.without_erased(log.scan(expired))} WHERE kind = '{kind.name.lower()}'")
    inside = within(cuts[0], cuts[-1], segments)
    rows = {kind: f"(FROM ({' UNION ALL BY NAME '.join(each)}) WHERE {inside})" for kind, each in entries.items()}
    found = _summed(log, rows, f"({_interval(cuts, 0, len(cuts) - 1)}::BIGINT << 32) + segment")
    return {
        divmod(cell, 1 << 32): Sums(*tallies, placement=log.segments[cell % (1 << 32)].placement)
        for cell, tallies in found.items()
        if len(tallies[1].keys)
    }


def sums_by_segment(log: LogReader, lists: str) -> dict[int, Sums]:
    """Of any rows of lists."""
    found = _summed(log, {kind: f"({query})" for kind, query in _entries(log, lists).items()}, "segment")
    return {segment: Sums(*tallies) for segment, tallies in found.items()}


def _entries(log: LogReader, lists: str) -> dict[TallyKind, str]:
    """They hold until the next call."""
    log.keep("hit_slots", _HITS.format(lists))
    return {kind: kind.entries.format(lists) for kind in TallyKind}


def _summed(log: LogReader, entries: Mapping[TallyKind, str], cell: str) -> dict[int, list[Tally]]:
    found = defaultdict[int, list[Tally]](lambda: [Tally.joined([], kind) for kind in TallyKind])
    for place, kind in enumerate(TallyKind):
        query = (
            f"SELECT {cell} AS cell, {kind.key}::BIGINT, {kind.sums} FROM {entries[kind]} GROUP BY 1, 2 ORDER BY 1, 2"
        )
        cells, keys, *columns = log.arrays(query).values()
        tally, (distinct, starts) = Tally(keys, np.column_stack(columns)), np.unique(cells, return_index=True)
        for each, start, end in zip(distinct.tolist(), starts, [*starts[1:], len(cells)], strict=False):
            found[each][place] = tally.only(slice(start, end))
    return dict(sorted(found.items()))


def _interval(cuts: Sequence[float], first: int, last: int) -> str:
    """A binary search for the cut that `served_at` follows."""
    if (middle := (first + last) // 2) == first:
        return str(first)
    return f"if(served_at < {double(cuts[middle])}, {_interval(cuts, first, middle)}, {_interval(cuts, middle, last)})"


def summary(lists: str, moment: float) -> str:
    """What one file's slots add to items' sums. Feedback does not change that."""
    sums = "sum(slots)::DOUBLE AS slots, fsum(exposure) AS exposure, fsum(capped_exposure) AS capped_exposure"
    return f"SELECT {double(moment)} AS served_at, segment, item, {sums} FROM ({_SHOWN.format(lists)}) GROUP BY ALL"


def _summaries(log: LogReader, files: Collection[LogFile], cuts: Sequence[float]) -> list[LogFile]:
    """Those that can stand for their files."""
    uncut = {file.name for file in files if bisect_right(cuts, file.first_at) == bisect_right(cuts, file.last_at)}
    found = [file for file in log.between(kind="summary") if file.summary_of in uncut]
    outdated, erased = outdated_summaries(log, found), {file.name for file in (files_with_erased(log) if found else ())}
    return [file for file in found if file not in outdated and file.summary_of not in erased]


def outdated_summaries(log: LogReader, summaries: Collection[LogFile]) -> list[LogFile]:
    """Those whose lists have had impressions since."""
    if not (revisions := [file for file in log.revisions_of(summaries) if file.turn >= min(s.turn for s in summaries)]):
        return []
    ids, turns = log.arrays(f"SELECT id, seen_in FROM {log.scan(revisions)} WHERE seen_in > 0").values()
    return [each for each in summaries if ((ids >= each.first_id) & (ids <= each.last_id) & (turns > each.turn)).any()]


def files_with_erased(log: LogReader) -> list[LogFile]:
    """Those with a list of which any row names an erased visitor."""
    if not log.erasing or not (files := log.between()):
        return []
    names, theirs = f"SELECT name FROM {log.scan_named(files)}", f"own SEMI JOIN erased ON {IS_ERASED}"
    revised = f"FROM {log.scan(log.between(kind='revisions'))} {theirs}"
    found = log.rows(f"{names} {theirs} UNION {names} SEMI JOIN ({revised}) USING (id)")
    return [file for file in files if (file.name,) in found]


def daily_sums(log: LogReader, lists: str) -> str:
    """All that is kept of expired lists."""
    return " UNION ALL BY NAME ".join(
        f"""SELECT '{kind.name.lower()}' AS kind, floor(served_at / {DAY}) * {DAY} AS served_at, segment, {kind.key},
            {kind.sums} FROM ({query}) GROUP BY 1, 2, 3, 4"""
        for kind, query in _entries(log, lists).items()
    )


def merged_sums(rows: str) -> str:
    keys = "kind, served_at, segment, item, visitor, target"
    return f"(SELECT {keys}, fsum(COLUMNS(* EXCLUDE ({keys}))) FROM {rows} GROUP BY ALL)"
