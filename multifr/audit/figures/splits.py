"""Which served users stand behind each row of figures, such that no subtraction reveals a row that is withheld."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from multifr.audit.figures.cells import safe_cells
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
class Split:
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
class Splits:
    """The same users as one row, and by each attribute.

    Any two of these differ by the users whom only one counts, so those must be none or at least 10.
    """

    overall: Split
    attributes: dict[str, Split]

    @classmethod
    def of(cls, groupings: Mapping[str, Grouping], keys: Ints, left_out: Ints = NO_ITEMS) -> Self:
        """For a part of a window, `left_out` has the keys that the whole window's `overall` leaves out."""
        splits = []
        for grouping in groupings.values():
            codes = of_keys(grouping.codes, keys, -1)
            splits.append(Split.of(grouping.labels, np.where(codes < 0, len(grouping.labels), codes)))
        overall = Split.of(("",), np.zeros(len(keys), np.int32), _in_overall(splits) & ~np.isin(keys, left_out))
        names = list(groupings)
        while found := _revealed(splits, overall):
            place, exposed, lacking = found
            shuffled = keys.astype(np.uint64) * np.uint64(zlib.crc32(names[place].encode()) << 32 | 0x9E3779B1)
            splits[place] = _with_cover(splits[place], _likeness(splits, place, exposed), shuffled, lacking)
        return cls(overall, dict(zip(names, splits, strict=True)))

    def crossed(self, first: str, second: str) -> Split:
        """Small cells are pooled, and so are as many more as it takes that no subtraction reveals a few users."""
        a, b = self.attributes[first], self.attributes[second]
        width = len(b.labels) + 2
        # The users whom an attribute does not count are one more row of it, known by subtraction.
        row, column = (np.where(split.counted, split.rows, len(split.labels) + 1).astype(np.int64) for split in (a, b))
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
        return Split.of(tuple(labels), places, counted)


def _in_overall(splits: list[Split]) -> Mask | bool:
    """Where all that an attribute withholds is a few users whom no other counts, only `overall` need do without."""
    somewhere = np.logical_or.reduce([split.counted for split in splits])
    few = np.count_nonzero(~somewhere) < SMALLEST_NAMED_GROUP
    return somewhere if few and any(np.array_equal(split.counted, somewhere) for split in splits) else True


def _revealed(splits: list[Split], overall: Split) -> tuple[int, Mask, int] | None:
    """An attribute that withholds users whose sum a difference of totals gives, those users, and how many too few."""
    withheld = ~np.array([split.counted for split in (*splits, overall)])
    somewhere = withheld[:, withheld.any(axis=0)].astype(np.float32)
    beyond = somewhere @ (1 - somewhere).T
    apart = beyond + beyond.T
    for place, other in np.argwhere((beyond > 0) & (apart < SMALLEST_NAMED_GROUP))[::-1].tolist():
        if place < len(splits) and splits[place].counted.any():
            return place, withheld[place] & ~withheld[other], SMALLEST_NAMED_GROUP - int(apart[place, other])
    return None


def _likeness(splits: list[Split], place: int, exposed: Mask) -> Ints:
    """How far each user has labels in the same other attributes as the exposed users.

    Users with no label at all are no cover for labelled ones: another attribute's row of them tells the two apart.
    """
    likeness = np.zeros(len(exposed), np.int64)
    for other in splits[:place] + splits[place + 1 :]:
        likeness += other.labelled == (other.labelled[exposed].mean() >= 0.5)
    return likeness


def _with_cover(split: Split, likeness: Ints, shuffled: Ints, lacking: int) -> Split:
    """Leaves `lacking` more users uncounted, from the row that misses them least."""
    alike = split.counted & (likeness == likeness[split.counted].max())
    able = np.minimum(np.bincount(split.rows[alike], minlength=len(split.counts)), lacking)
    unnamed = np.array([*(label == POOLED for label in split.labels), True])
    row = np.lexsort((split.counts, unnamed, split.counts - lacking >= SMALLEST_NAMED_GROUP, able))[-1]
    users = np.flatnonzero(split.counted & (split.rows == row))
    counted = split.counted.copy()
    counted[users[np.lexsort((shuffled[users], -likeness[users]))[:lacking]]] = False
    return Split.of(split.labels, split.rows, counted)
