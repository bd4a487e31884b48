"""Which served users stand behind each row of figures, such that no subtraction reveals a row that is withheld."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, maximum_flow

from multifr.data.arrays import NO_ITEMS, Ints, Mask
from multifr.data.groups import POOLED, SMALLEST_NAMED_GROUP, Grouping


def of_keys(by_key: Ints, keys: Ints, otherwise: int) -> Ints:
    """Strangers, and users who came later, get `otherwise`."""
    return np.append(by_key, otherwise)[np.where((keys >= 0) & (keys < len(by_key)), keys, -1)]


def crossed_name(*parts: str) -> str:
    """Quotes keep "a × b" with c apart from a with "b × c"."""
    return " × ".join(
        json.dumps(part, ensure_ascii=False) if "×" in part or part[:1] == '"' else part for part in parts
    )


@dataclass(frozen=True)
class Breakdown:
    """Each user's row: a group, or the one after the last for no label. Figures rest on the `counted` users only."""

    labels: tuple[str, ...]
    rows: Ints
    counted: Mask

    @classmethod
    def of(cls, labels: tuple[str, ...], rows: Ints, willing: Mask | bool = True) -> Self:
        """Counts the `willing` users of those rows that have enough of them."""
        willing = np.broadcast_to(willing, rows.shape)
        enough = np.bincount(rows[willing], minlength=len(labels) + 1) >= SMALLEST_NAMED_GROUP
        return cls(labels, rows, willing & enough[rows])

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.rows, minlength=len(self.labels) + 1)

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.rows[self.counted], minlength=len(self.labels) + 1)

    @property
    def labelled(self) -> Mask:
        return self.rows < len(self.labels)

    @property
    def compared(self) -> Ints:
        """The groups that have figures."""
        return np.flatnonzero(self.counts[:-1])

    def codes_among_compared(self) -> Ints:
        """Each user's place in `compared`, or -1."""
        return np.where(self.counted & self.labelled, np.searchsorted(self.compared, self.rows), -1)


@dataclass(frozen=True)
class Breakdowns:
    """The same users as one row, and by each attribute.

    Any two of these differ by the users whom only one counts, so those must be none or at least 10.
    """

    overall: Breakdown
    attributes: dict[str, Breakdown]

    @classmethod
    def of(cls, groupings: Mapping[str, Grouping], keys: Ints, left_out: Ints = NO_ITEMS) -> Self:
        """For a part of a window, `left_out` has the keys that the whole window's `overall` leaves out."""
        breakdowns = []
        for grouping in groupings.values():
            codes = of_keys(grouping.codes, keys, -1)
            breakdowns.append(Breakdown.of(grouping.labels, np.where(codes < 0, len(grouping.labels), codes)))
        overall = Breakdown.of(("",), np.zeros(len(keys), np.int32), _in_overall(breakdowns) & ~np.isin(keys, left_out))
        names = list(groupings)
        while found := _revealed(breakdowns, overall):
            place, exposed, lacking = found
            shuffled = keys.astype(np.uint64) * np.uint64(zlib.crc32(names[place].encode()) << 32 | 0x9E3779B1)
            breakdowns[place] = _with_cover(breakdowns[place], _likeness(breakdowns, place, exposed), shuffled, lacking)
        return cls(overall, dict(zip(names, breakdowns, strict=True)))

    def crossed(self, first: str, second: str) -> Breakdown:
        """Small cells are pooled, and so are as many more as it takes that no subtraction reveals a few users."""
        a, b = self.attributes[first], self.attributes[second]
        width = len(b.labels) + 2
        # The users whom an attribute does not count are one more row of it, known by subtraction.
        row, column = (
            np.where(breakdown.counted, breakdown.rows, len(breakdown.labels) + 1).astype(np.int64)
            for breakdown in (a, b)
        )
        cells, sizes = np.unique((row * width + column)[self.overall.counted], return_counts=True)
        rows, columns = np.divmod(cells, width)
        shown = cells[safe_cells(rows, columns, sizes, (rows < len(a.labels)) & (columns < len(b.labels)))]
        labels = [crossed_name(a.labels[cell // width], b.labels[cell % width]) for cell in shown.tolist()]
        own = a.rows.astype(np.int64) * width + b.rows
        in_cell = np.isin(own, shown)
        pooled = a.labelled & b.labelled & ~in_cell
        labels += [POOLED] if pooled.any() else []
        places = np.select([in_cell, pooled], [np.searchsorted(shown, own), len(shown)], len(labels))
        counted = in_cell & a.counted & b.counted
        # The rest is known by subtraction anyway, but a part of it would tell more.
        rest = self.overall.counted & ~counted
        if len(np.unique(places[rest])) == 1 and not in_cell[rest].any():
            counted |= rest
        return Breakdown.of(tuple(labels), places, counted)


def _in_overall(breakdowns: list[Breakdown]) -> Mask | bool:
    """Where all that an attribute withholds is a few users whom no other counts, only `overall` need do without."""
    somewhere = np.logical_or.reduce([breakdown.counted for breakdown in breakdowns])
    few = np.count_nonzero(~somewhere) < SMALLEST_NAMED_GROUP
    return somewhere if few and any(np.array_equal(breakdown.counted, somewhere) for breakdown in breakdowns) else True


def _revealed(breakdowns: list[Breakdown], overall: Breakdown) -> tuple[int, Mask, int] | None:
    """An attribute that withholds users whose sum a difference of totals gives, those users, and how many too few."""
    withheld = ~np.array([breakdown.counted for breakdown in (*breakdowns, overall)])
    somewhere = withheld[:, withheld.any(axis=0)].astype(np.float32)
    beyond = somewhere @ (1 - somewhere).T
    apart = beyond + beyond.T
    for place, other in np.argwhere((beyond > 0) & (apart < SMALLEST_NAMED_GROUP))[::-1].tolist():
        if place < len(breakdowns) and breakdowns[place].counted.any():
            return place, withheld[place] & ~withheld[other], SMALLEST_NAMED_GROUP - int(apart[place, other])
    return None


def _likeness(breakdowns: list[Breakdown], place: int, exposed: Mask) -> Ints:
    """How far each user has labels in the same other attributes as the exposed users.

    Users with no label at all are no cover for labelled ones: another attribute's row of them tells the two apart.
    """
    likeness = np.zeros(len(exposed), np.int64)
    for other in breakdowns[:place] + breakdowns[place + 1 :]:
        likeness += other.labelled == (other.labelled[exposed].mean() >= 0.5)
    return likeness


def _with_cover(breakdown: Breakdown, likeness: Ints, shuffled: Ints, lacking: int) -> Breakdown:
    """Leaves `lacking` more users uncounted, from the row that misses them least."""
    alike = breakdown.counted & (likeness == likeness[breakdown.counted].max())
    able = np.minimum(np.bincount(breakdown.rows[alike], minlength=len(breakdown.counts)), lacking)
    unnamed = np.array([*(label == POOLED for label in breakdown.labels), True])
    row = np.lexsort((breakdown.counts, unnamed, breakdown.counts - lacking >= SMALLEST_NAMED_GROUP, able))[-1]
    users = np.flatnonzero(breakdown.counted & (breakdown.rows == row))
    counted = breakdown.counted.copy()
    counted[users[np.lexsort((shuffled[users], -likeness[users]))[:lacking]]] = False
    return Breakdown.of(breakdown.labels, breakdown.rows, counted)


def safe_cells(rows: Ints, columns: Ints, sizes: Ints, wanted: Mask) -> Mask:
    """Those of the `wanted` cells that can be shown. Small ones are given up first.

    Take rows and columns as the nodes of a graph, and each hidden cell as an edge that weighs its users. Whatever
    adding and subtracting shown figures yields is a sum over the edges of some cut. So no cut may weigh 1 to 9, unless
    the totals alone give those same cells.
    """
    shown = wanted & (sizes >= SMALLEST_NAMED_GROUP)
    by_size = np.argsort(sizes, kind="stable")
    # Nodes that no light cut can part are merged as they are found.
    ends = np.array([2 * rows, 2 * columns + 1])
    while len(leaving := by_size[(shown & (ends[0] != ends[1]))[by_size]]):
        graph = _graph(ends, sizes * ~shown)
        heavy = graph >= SMALLEST_NAMED_GROUP
        if heavy.nnz:
            ends = connected_components(heavy, directed=False)[1][ends]
            continue
        hidden = graph.sum(axis=1)
        # Hiding a cell of a row or column that has none hidden would call for yet another.
        leaving = leaving[np.argsort((hidden[ends[:, leaving]] == 0).any(axis=0), kind="stable")]
        nodes, first = np.unique(ends[:, leaving].T, return_index=True)
        smallest, weights = leaving[first // 2], hidden[nodes]
        if (light := (weights > 0) & (weights < SMALLEST_NAMED_GROUP)).any():
            shown[smallest[light]] = False
        elif (pair := _two_alike(connected_components(graph, directed=False)[1][nodes])) is None:
            break
        elif maximum_flow(graph, *nodes[pair].tolist()).flow_value < SMALLEST_NAMED_GROUP:
            shown[min(smallest[pair], key=sizes.__getitem__)] = False
        else:
            ends[ends == nodes[pair[0]]] = nodes[pair[1]]
    return shown


def _graph(ends: Ints, weights: Ints) -> csr_array:
    edges, size = (weights > 0) & (ends[0] != ends[1]), ends.max() + 1
    one_way = csr_array((weights[edges].astype(np.int32), tuple(ends[:, edges].astype(np.int32))), shape=(size, size))
    return one_way + one_way.T


def _two_alike(values: Ints) -> Ints | None:
    order = np.argsort(values, kind="stable")
    repeats = np.flatnonzero(np.diff(values[order]) == 0)
    return order[repeats[0] : repeats[0] + 2] if len(repeats) else None
