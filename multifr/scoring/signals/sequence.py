"""What tends to come next after a user's latest items, by the sequence model. The trainer fits it, with torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints
from multifr.data.kernels import kernel
from multifr.scoring.history import History
from multifr.scoring.pool import Candidates, Pool, best
from multifr.scoring.signals.base import Reason, Signal
from multifr.scoring.signals.blocks import Blocks
from multifr.scoring.signals.transformer import Transformer

# It proposes from this many of the most chosen items, and scores what other signals propose.
_PROPOSED_FROM = 4096


@dataclass
class NextItem(Signal):
    """One feature: the model's logit, less that of the `typical` item.

    An unknown item is taken for that one. So are the user's own, unless training kept them in its softmax.
    """

    kind = "sequence"

    model: Transformer
    typical: Floats
    most_chosen: Ints
    judges_repeats: bool
    forced: bool

    @classmethod
    def of(cls, model: Transformer, counts: Ints, judges_repeats: bool = False, forced: bool = False) -> Self:
        """`counts` are each item's events that it was trained on."""
        known = np.flatnonzero(model.items.any(axis=1)).astype(np.int32)
        most_chosen = best(known, counts[known].astype(np.float64), _PROPOSED_FROM)
        return cls(model, model.items[known].mean(axis=0), most_chosen, judges_repeats, forced)

    @property
    def prior(self) -> Sequence[float]:
        return (0.3,)

    @property
    def standing(self) -> Sequence[int]:
        return (0,) if self.forced else ()

    def describe(self, history: History, candidates: Candidates, used: Sequence[bool], features: Floats) -> None:
        _describe(history.derived(self.kind, self._encode), self.model.items, self.typical, candidates.keys, features)
        if not self.judges_repeats:
            candidates.put(features[0], history.liked, 0)

    def propose(self, history: History, pool: Pool, count: int) -> Ints:
        if not len(history.liked):
            return NO_ITEMS
        return best(*self._blocks.scan(history.derived(self.kind, self._encode), pool.mask), count)

    @cached_property
    def _blocks(self) -> Blocks:
        return Blocks.of(self.most_chosen, self.model.items[self.most_chosen])

    def reasons(self, history: History, items: Ints, pool: Pool, now: float) -> list[Reason]:
        latest = history.items[history.effects > 0][-1:]
        reason = Reason("likely next after {}", int(latest[0])) if len(latest) else Reason("often chosen next")
        return [reason] * len(items)

    def _encode(self, history: History) -> Floats:
        positive = history.effects > 0
        return self.model.encode(history.items[positive], history.times[positive])


@kernel("features", fastmath=True)
def _describe(vector: Floats, items: Floats, typical: Floats, keys: Ints, features: Floats) -> None:
    usual = np.float32(0)
    for column in range(len(vector)):
        usual += vector[column] * typical[column]
    for place, key in enumerate(keys):
        logit = np.float32(0)
        for column in range(len(vector) if key < len(items) else 0):
            logit += vector[column] * items[np.uint32(key), column]
        # An item that training did not see has a vector of zeros.
        features[0, place] = logit - usual if logit else 0
