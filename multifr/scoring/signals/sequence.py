"""What tends to come next after a user's latest items, by the sequence model. The trainer fits it, with torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints
from multifr.scoring.dot_products import dot_products
from multifr.scoring.history import History
from multifr.scoring.pool import Candidates, Pool, best
from multifr.scoring.signals.base import Reason, Signal
from multifr.scoring.signals.transformer import Transformer

# In a large pool it proposes from this many of the most chosen items, and scores what other signals propose.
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

    def add_scores(self, histories: Sequence[History], candidates: Candidates, weights: Floats, scores: Floats) -> None:
        vectors = weights * np.array([history.derived(self.kind, self._encode) for history in histories])
        logits = dot_products(vectors, self._matrix_of(candidates))
        for history, row in () if self.judges_repeats else zip(histories, logits, strict=True):
            candidates.put(row, history.liked, 0)
        scores += logits

    def propose(self, history: History, pool: Pool, count: int) -> Ints:
        if not (vector := history.derived(self.kind, self._encode)).any():
            return NO_ITEMS
        if pool.small:
            return best(pool.keys, self._matrix_of(pool.whole) @ vector, count)
        keys = pool.derived("sequence-keys", lambda: pool.holds(self.most_chosen), pool.patches)
        matrix = pool.derived("sequence-head", lambda: self._vectors(keys).T.copy(), pool.patches)
        return best(keys, vector @ matrix, count)

    def reasons(self, history: History, items: Ints, pool: Pool, now: float) -> list[Reason]:
        latest = history.items[history.effects > 0][-1:]
        reason = Reason("likely next after {}", int(latest[0])) if len(latest) else Reason("often chosen next")
        return [reason] * len(items)

    def _encode(self, history: History) -> Floats:
        positive = history.effects > 0
        return self.model.encode(history.items[positive], history.times[positive])

    def _matrix_of(self, candidates: Candidates) -> Floats:
        return candidates.derived(self.kind, lambda: self._vectors(candidates.keys))

    def _vectors(self, keys: Ints) -> Floats:
        vectors = self.model.items.take(keys, axis=0, mode="clip")
        known = vectors.any(axis=1) & (keys < len(self.model.items))
        vectors -= self.typical
        vectors[~known] = 0
        return vectors
