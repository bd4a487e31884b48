"""What an audit asks of single lists: when they were served, and a sample of them."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.store.clock import DAY, ceil_to, floor_to
from multifr.store.log.files import SAMPLED_EVERY, LogReader, within
from multifr.store.log.sums import slots_of

SAMPLE_SIZE = 10_000


class Window(NamedTuple):
    """`expired_before` is 0 while no list has expired."""

    start: float
    end: float
    expired_before: float


def window_between(log: LogReader, start: float, end: float) -> Window:
    """Where lists have expired, an edge widens to the day."""
    progress = log.progress
    expired_before = progress.horizon if (progress.first_served_at or math.inf) < progress.horizon else 0
    if start < expired_before:
        start, end = floor_to(start, DAY), ceil_to(end, DAY) if floor_to(end, DAY) < expired_before else end
    return Window(start, end, expired_before)


def extent(log: LogReader, window: Window) -> tuple[float, float]:
    """The part of the window in which there may be lists."""
    ((first, last),) = log.rows(f"SELECT min(served_at), max(served_at) FROM {log.served(window.start, window.end)}")
    if window.start < window.expired_before:
        return max(window.start, log.progress.first_served_at or 0), last or min(window.end, time.time())
    return first or window.start, last or window.start


def first_lists(log: LogReader, window: Window, cuts: Floats) -> Floats:
    """Some lists' times, in order. Among them is the window's first, and the first after each cut."""
    files, found = log.between(window.start, window.end), [np.empty(0)]
    whole = [file for file in files if file.first_at >= window.start and not log.erasing]
    uncut = {
        file for file in whole if cuts.searchsorted(file.first_at, "right") == cuts.searchsorted(file.last_at, "right")
    }
    for file in set(files) - uncut:
        rows = log.lists([file]) if log.erasing else log.scan([file])
        times = np.sort(
            log.arrays(f"SELECT served_at FROM {rows} WHERE {within(window.start, window.end)}")["served_at"]
        )
        places = np.union1d(0, times.searchsorted(cuts))
        found.append(times[places[places < len(times)]])
    return np.unique(np.concatenate([*found, [file.first_at for file in uncut]]))


def last_lists(log: LogReader, window: Window, segments: Collection[int], visitors: Ints) -> list[tuple[int, float]]:
    """When each of these visitors was last served."""
    if not len(visitors):
        return []
    log.load("asked", "visitor BIGINT", [{"visitor": each} for each in visitors.tolist()])
    theirs = f"{log.served(window.start, window.end, segments)} SEMI JOIN asked USING (visitor)"
    return log.rows(f"SELECT visitor, max(served_at) FROM {theirs} GROUP BY visitor")


def last_served_at(log: LogReader) -> float | None:
    return max((file.last_at for file in log.between()), default=None)


def segments_between(log: LogReader, start: float, end: float) -> set[int]:
    """Those with lists, expired or not."""
    sources: Sequence[str] = log.served(start, end), log.scan(log.between(start, end, "expired"))
    query = " UNION ".join(f"SELECT segment FROM {rows} WHERE {within(start, end)}" for rows in sources)
    return {segment for (segment,) in log.rows(query)}


@dataclass(frozen=True)
class ListColumns:
    """Lists as columns. The last four run list after list, by `n_relevant` and by `lengths`."""

    served_at: Floats
    visitors: Ints
    segments: Ints
    first_ranks: Ints
    lengths: Ints
    n_relevant: Ints
    relevant: Ints
    items: Ints
    exposure: Floats
    hits: Mask

    def __len__(self) -> int:
        return len(self.visitors)

    @cached_property
    def owners(self) -> Ints:
        """The list that each slot belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def places(self) -> Ints:
        """Each slot's place on its page, from 0."""
        return np.arange(len(self.items)) - (np.cumsum(self.lengths) - self.lengths)[self.owners]


def sample_lists(log: LogReader, window: Window, segments: Collection[int], n_lists: int) -> ListColumns:
    """All the window's `n_lists` lists in these segments, or about `SAMPLE_SIZE` of them that a hash picks."""
    lists = log.served(max(window.start, log.progress.horizon), window.end, segments)
    kept = "id, served_at, visitor, segment, measure, first_rank, items, seen, relevant"
    among, count = ("sampled", n_lists // SAMPLED_EVERY) if n_lists > SAMPLED_EVERY * SAMPLE_SIZE else ("true", n_lists)
    log.keep("drawn", f"SELECT {kept} FROM {lists} WHERE {among} AND hash(id) % {count} < {SAMPLE_SIZE} ORDER BY id")
    queries = (
        "SELECT served_at, visitor, segment, first_rank, len(items), len(relevant) FROM drawn",
        "SELECT unnest(relevant) FROM drawn",
        f"SELECT item, exposure, item IN relevant FROM {slots_of('drawn')}",
    )
    return ListColumns(*(column for query in queries for column in log.arrays(query).values()))


def count_known_visitors_lists(log: LogReader, since: float) -> int:
    """Without those of newcomers, among whom the crawlers are."""
    return int(log.rows(f"SELECT count(*) FROM {log.served(since, inf)} WHERE NOT newcomer")[0][0])
