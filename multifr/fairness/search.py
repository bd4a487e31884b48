"""A search engine's hits, personalised without losing their relevance.

A hit is worth 1 / rank², so a bounded factor moves it by a bounded share of its rank: the first hits hardly at all, and
later ones further. That holds for any number of hits and any scale of scores.
"""

from dataclasses import replace

import numpy as np

from multifr.data.arrays import Floats
from multifr.fairness.budget import Strength

# The hit that suits the user best can pass one of half its rank. With item prices, it can pass one of a third.
_TASTE, _PRICES = 4.0, 2.0


def hit_ranks(scores: Floats) -> Floats:
    """From 1. Half is the place in the order, and half the place between the best score and the worst.

    So near ties stay near, a clear lead stays clear, and one outlier does not make ties of all the rest.
    """
    scaled = scores / max(np.abs(scores).max(initial=0), 1e-300)
    behind = scaled.max(initial=-1) - scaled
    between = (len(scores) - 1) * behind / max(behind.max(initial=0), 1e-300)
    return 1 + (np.sort(behind).searchsorted(behind) + between) / 2


def blended(ranks: Floats, chances: Floats) -> Floats:
    """Chances count by their order alone, since they span many powers of ten."""
    return _TASTE ** (np.sort(chances).searchsorted(chances) / max(len(chances), 1)) / ranks**2


def restrained(strength: Strength) -> Strength:
    """The budget would let prices grow until they moved the best hit. There are no trial slots either."""
    return replace(
        strength, sacrifice=0.0, beta=min(strength.beta, np.log(_PRICES)), typical_level=0.0, exploration=0.0
    )
