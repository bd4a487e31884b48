"""All that fairness needs of a trained version, as plain arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.groups import Grouping, popularity_groups
from multifr.fairness.budget import TEMPERATURE, BudgetCurve
from multifr.fairness.moments import Moments
from multifr.fairness.policy import Policy

# Users with no history, and then the fifths of the others by its length.
BANDS = 6
LIGHT_BANDS = 2


@dataclass(frozen=True)
class Tilt:
    """What Multi-FR trains: `offsets` to prices, by item key, and `burdens`, each band's part of the full sacrifice."""

    offsets: Floats
    burdens: Floats


@dataclass(frozen=True)
class SteadyState:
    """Where prices settled for some traffic at the version's own budget.

    `exposure` is by item key, and `band_ends` are the longest histories of all bands but the last. By band, `levels`
    are the median list's, and `beta_scales` correct the curve's β.
    """

    exposure: Floats
    band_ends: Ints
    levels: Floats
    beta_scales: Floats


@dataclass(frozen=True)
class HeldOut:
    """Moments that the model had not seen, with the plain order's NDCG and attention-weighted hits for each."""

    moments: Moments
    ndcg: Floats
    hits: Floats
    steady: SteadyState


@dataclass(frozen=True)
class FairnessModel:
    """`merit` is each item's mean chance, and `repeats` whether items chosen before are listed by default.

    `head` marks the items that take nine tenths of plain lists' exposure. No user's attributes are held.
    """

    positives: Ints
    merit: Floats
    repeats: bool
    accuracy_budget: float
    tilt: Tilt
    curve: BudgetCurve
    steady: SteadyState
    held_out: HeldOut
    head: Mask

    @property
    def n_items(self) -> int:
        return len(self.positives)

    @cached_property
    def popularity(self) -> Grouping:
        return popularity_groups(self.positives)

    @property
    def users(self) -> Ints:
        """The key of each held-out moment's user."""
        return self.held_out.moments.users

    def cold(self, n_items: int) -> Mask:
        """The items that nobody had chosen at training, of a catalogue that may have grown since."""
        cold = np.ones(n_items, np.bool_)
        cold[: self.n_items] = self.positives[:n_items] == 0
        return cold

    def allows_repeats(self, policy: Policy) -> bool:
        return self.repeats if policy.allow_repeats is None else policy.allow_repeats

    def budget(self, policy: Policy) -> float:
        return self.accuracy_budget if policy.accuracy_budget is None else policy.accuracy_budget

    def figures(self) -> dict[str, float]:
        """What the version's own budget buys on the held-out moments. `beta` is the middle band's."""
        figures, sacrifice = self.curve.figures(self.accuracy_budget), self.curve.sacrifice(self.accuracy_budget)
        top_k_ndcg = float(self.held_out.ndcg.mean())
        return {
            "beta": self.curve.beta(sacrifice, BANDS // 2),
            "temperature": TEMPERATURE,
            "top_k_ndcg": top_k_ndcg,
            "top_k_exposure_gini": float(self.curve.exposure_gini[0]),
            "ndcg": top_k_ndcg * figures["ndcg_kept"],
            **figures,
        }

    def without_users(self, keys: Ints) -> Self:
        """With nothing left of these users. It is this very model if it held nothing of them."""
        held_out, kept = self.held_out, np.flatnonzero(~np.isin(self.users, keys))
        if len(kept) == len(self.users):
            return self
        left = HeldOut(held_out.moments.take(kept), held_out.ndcg[kept], held_out.hits[kept], held_out.steady)
        return replace(self, held_out=left)
