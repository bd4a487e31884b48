"""What goes with the items of a product page or a basket."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from multifr.data.arrays import Floats
from multifr.data.events import UNDATED
from multifr.data.timelines import Timelines
from multifr.scoring.blend import N_TRAITS, Blend, traits
from multifr.scoring.history import History
from multifr.scoring.pool import Candidates
from multifr.scoring.signals import Neighbours
from multifr.scoring.signals.base import Past

# The features that are whole blended scores: for a guest who chose the items, for the user over anyone, and for anyone.
BLENDED = 3
_PRIOR = (1.0, 0.6, 0.0)
# Favourites and best-sellers foretell any basket best, and at their fitted weights would fill every product's page.
_ON_A_PAGE = np.array([[1.0], [0.3], [0.1]], np.float32)
# Few baskets hold a little-known product, so without its description its page would show only best-sellers.
ALIKE_ON_A_PAGE = np.float32(0.8)


@dataclass(frozen=True)
class ContextBlend:
    """A second blend, whose traits are the context's own. Its prior is Bayes' rule, with the user counting for less.

    Where there are baskets to learn from, `together` adds which items share one: neighbours, with baskets for users.
    """

    blend: Blend
    together: Neighbours | None

    @classmethod
    def prior(cls, past: Past | None = None) -> Self:
        together = Neighbours.fit(replace(past, timelines=as_baskets(past.timelines), n_actions=0)) if past else None
        weights = np.zeros((N_TRAITS, BLENDED + (len(together.prior) if together else 0)), np.float32)
        weights[0, :BLENDED] = _PRIOR
        return cls(Blend.untrained(weights), together)

    def refit(self, past: Past) -> Self:
        return replace(self, together=self.prior(past).together) if self.together else self

    def features(self, items: History, blended: Sequence[Floats], candidates: Candidates) -> Floats:
        features = np.zeros((self.blend.weights.shape[1], len(candidates.keys)), np.float32)
        features[:BLENDED] = blended
        if self.together:
            self.together.describe(items, candidates, self.blend.used[BLENDED:], features[BLENDED:])
        return features

    def score(self, items: History, now: float, features: Floats) -> tuple[Floats, float]:
        """As a blend does. It spends the features."""
        features[:BLENDED] *= _ON_A_PAGE
        return self.blend.score(traits(items, now), features)


def as_baskets(timelines: Timelines) -> Timelines:
    """A row for each moment. Undated events are known to share none."""
    times, starts = timelines.times, np.ones(len(timelines.times) + 1, np.bool_)
    starts[1:-1] = (times[1:] != times[:-1]) | (times[1:] == UNDATED)
    starts[timelines.offsets] = True
    return replace(timelines, offsets=np.flatnonzero(starts))
