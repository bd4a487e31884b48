"""Telling events apart by type and value, so that training can learn what each kind is worth."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from multifr.data.arrays import Floats, Ints
from multifr.data.events import Events
from multifr.data.ranks import ALONE, Ranks

MOST_ACTIONS = 7
_FEWEST_EVENTS = 50
_FEWEST_SHARE = 0.001
_DISTINCT_VALUES = 5
_SAMPLED_VALUES = 100_000


@dataclass(frozen=True)
class Actions:
    """Action a, from 1, is an event of `types[a - 1]`, positive or not, whose value is in [`lows`, `highs`).

    Action 0 is the most common kind, and every kind that is too rare to learn from.
    """

    types: NDArray[np.str_]
    positive: NDArray[np.bool_]
    lows: Floats
    highs: Floats

    @classmethod
    def fit(cls, events: Events, ranks: Ranks = ALONE) -> Self:
        kinds: list[tuple[Any, ...]] = []
        fewest = max(_FEWEST_EVENTS, _FEWEST_SHARE * ranks.total(len(events)))
        codes = events.types * 2 + (events.effects > 0)
        sizes = ranks.total(np.bincount(codes, minlength=2 * len(events.type_names)))
        for code in np.flatnonzero(sizes >= fewest).tolist():
            values = _comparable(events.values[codes == code])
            edges = _edges(ranks.sample(values, _SAMPLED_VALUES))
            counts = ranks.total(np.bincount(np.searchsorted(edges, values, "right") - 1, minlength=len(edges) - 1))
            name = events.type_names[code // 2]
            kinds += [(n, name, code % 2, *edges[band : band + 2]) for band, n in enumerate(counts) if n >= fewest]
        kinds.sort(key=lambda kind: (-kind[2], -kind[0]))
        kinds = sorted(kinds[1:], key=lambda kind: -kind[0])[:MOST_ACTIONS]
        return cls(*(np.array([kind[at + 1] for kind in kinds], t) for at, t in enumerate((str, bool, float, float))))

    def __len__(self) -> int:
        return len(self.types)

    def of(self, events: Events) -> Ints:
        actions, values = np.zeros(len(events), np.uint8), _comparable(events.values)
        for place, name in enumerate(self.types.tolist()):
            if name in events.type_names:
                same = (events.types == events.type_names.index(name)) & ((events.effects > 0) == self.positive[place])
                actions[same & (values >= self.lows[place]) & (values < self.highs[place])] = place + 1
        return actions


def _comparable(values: Floats) -> Floats:
    return np.where(np.isnan(values), 1, values)


def _edges(sample: Floats) -> Floats:
    """A band for each of a few values, such as stars, or else three bands of about equal size."""
    distinct = np.unique(sample)
    if len(distinct) > _DISTINCT_VALUES:
        distinct = np.unique(np.quantile(sample, [0, 1 / 3, 2 / 3], method="lower"))
    return np.concatenate([[-np.inf], distinct[1:], [np.inf]])
