"""Scored moments, trimmed so that thousands can be kept and served again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import NO_ITEMS, Floats, Histories, Ints, Mask
from multifr.data.groups import Grouping
from multifr.data.ranks import Ranks
from multifr.fairness.kernel import FIT
from multifr.fairness.lists import ListQuery, group_label
from multifr.measurement.metrics import CUTOFF, discounts
from multifr.scoring.pool import highest
from multifr.scoring.scored import INELIGIBLE, Scored

_FEWEST, _MOST = 64, 1024
_RUNNERS_UP = 32
_AT_RANDOM = 48


@dataclass(frozen=True)
class Moments:
    """Row i is a moment of `users[i]`. `chances` and `repeated` (chosen before) go with `candidates.items`."""

    users: Ints
    history_lengths: Ints
    candidates: Histories
    chances: Floats
    repeated: Mask
    relevant: Histories

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Ints) -> Self:
        (candidates, entries), (relevant, _) = _rows(self.candidates, rows), _rows(self.relevant, rows)
        users, lengths = self.users[rows], self.history_lengths[rows]
        return type(self)(users, lengths, candidates, self.chances[entries], self.repeated[entries], relevant)

    def queries(self, listable: Mask, repeats: bool, consumer_groups: Grouping | None = None) -> list[ListQuery]:
        """Made as guests', so that the cap per user does not discount repeated passes."""
        keys, offsets = self.candidates.items, self.candidates.offsets.tolist()
        chances = np.where(listable[keys] & (repeats | ~self.repeated), self.chances, np.float32(INELIGIBLE))
        return [
            ListQuery(
                k=CUTOFF,
                scored=Scored(keys[start:end], chances[start:end]),
                history_length=length,
                consumer_group=group_label(consumer_groups, user),
            )
            for user, length, start, end in zip(
                self.users.tolist(), self.history_lengths.tolist(), offsets, offsets[1:], strict=False
            )
        ]

    def ideal_dcg(self) -> Floats:
        return np.cumsum(discounts(CUTOFF))[np.clip(np.diff(self.relevant.offsets), 1, CUTOFF) - 1]

    def relevance(self, n_items: int) -> csr_array:
        return self.relevant.to_matrix(n_items)


class Recorder:
    """Trims each moment's candidates as they come. `repeats` says whether the version lists items chosen before.

    A moment keeps every fit item, since its list can hold any of them. For previews of targets and blocks, it also
    keeps the next best, and some at random.
    """

    def __init__(self, positives: Ints, repeats: bool) -> None:
        self.positives, self.repeats = positives, repeats
        self._rng = np.random.default_rng(0)
        self._merit = np.zeros(len(positives))
        self._chosen = np.zeros(len(positives), np.bool_)
        self._rows: list[tuple[int, int, Ints, Floats, Mask, Ints]] = []

    def __len__(self) -> int:
        return len(self._rows)

    def add(
        self,
        user: int,
        history_length: int,
        scored: Scored,
        earlier: Ints,
        relevant: Ints = NO_ITEMS,
        mass: Floats | float = 1.0,
    ) -> None:
        """`earlier` are the items that the user chose before. They may be eligible in `scored`.

        `mass` is how many items each candidate stands for.
        """
        keys, chances = scored
        self._chosen[earlier] = True
        repeated = self._chosen[keys]
        self._chosen[earlier] = False
        fresh = np.where(repeated, np.float32(INELIGIBLE), chances)
        self._merit[keys] += mass * np.maximum(chances if self.repeats else fresh, 0)
        # Without repeats the bar is lowest, and a policy may turn them off.
        plain = _best_eligible(fresh, CUTOFF)
        bar = FIT * fresh[plain].min(initial=1.0)
        best = _best_eligible(fresh, min(max(int(np.count_nonzero(fresh >= bar)) + _RUNNERS_UP, _FEWEST), _MOST))
        drawn = highest(self._rng.random(len(keys)) * mass, _AT_RANDOM)
        others = np.union1d(best, drawn)
        again = np.flatnonzero(repeated & (chances >= bar))
        kept = np.append(others[fresh[others] >= 0], again[_best_eligible(chances[again], _MOST)])
        self._rows.append((user, history_length, keys[kept], chances[kept], repeated[kept], np.unique(relevant)))

    def join(self, ranks: Ranks) -> None:
        """Takes in the other ranks' moments, since prices depend on everybody's lists."""
        self._rows, self._merit = ranks.joined(self._rows), ranks.total(self._merit)

    def merit(self) -> Floats:
        """Each item's mean chance. Cold items get the median."""
        merit, chosen = self._merit / max(len(self), 1), self.positives > 0
        return np.where(chosen, merit, np.median(merit[chosen]) if chosen.any() else 1.0).astype(np.float32)

    def moments(self) -> Moments:
        users, lengths, keys, chances, repeated, relevant = zip(*self._rows, strict=True)
        return Moments(
            np.array(users, np.int64),
            np.array(lengths, np.int32),
            _joined(keys),
            np.concatenate(chances),
            np.concatenate(repeated),
            _joined(relevant),
        )


def _best_eligible(chances: Floats, count: int) -> Ints:
    places = highest(chances, count)
    return places[chances[places] >= 0]


def _joined(rows: Sequence[Ints]) -> Histories:
    return Histories(np.cumsum([0, *map(len, rows)]), np.concatenate(rows).astype(np.int32))


def _rows(matrix: Histories, rows: Ints) -> tuple[Histories, Ints]:
    """Some rows, and the places of their entries."""
    lengths = np.diff(matrix.offsets)[rows]
    offsets = np.append(0, np.cumsum(lengths))
    entries = np.repeat(matrix.offsets[rows] - offsets[:-1], lengths) + np.arange(offsets[-1])
    return Histories(offsets, matrix.items[entries]), entries
