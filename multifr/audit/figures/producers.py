"""From items' sums to the figures of a catalogue and of its groups."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import bdtr

from multifr.audit.figures.consumers import ratio
from multifr.audit.figures.tallies import CAPPED_EXPOSURE, CLICKS, EXPOSURE, SLOTS, Sums
from multifr.data.arrays import Floats, Mask
from multifr.data.groups import SMALLEST_NAMED_GROUP, Grouping
from multifr.measurement import metrics

_LORENZ_POINTS = 51


@dataclass(frozen=True)
class ItemTotals:
    """What some lists gave each item. Blocked items are outside every figure.

    Gini and coverage run over the `listable` items. Shares also count what has since become unavailable.
    """

    sums: Sums
    listable: Mask
    blocked: Mask

    @cached_property
    def _by_item(self) -> Floats:
        return self.sums.items.by_key(len(self.listable)) * ~self.blocked[:, None]

    @property
    def slots(self) -> Floats:
        return self._by_item[:, SLOTS]

    @property
    def exposure(self) -> Floats:
        return self._by_item[:, EXPOSURE]

    @property
    def clicks(self) -> Floats:
        """NaN where they would tell what a few users did."""
        return self._by_item[:, CLICKS] * (1 if self.sums.users >= SMALLEST_NAMED_GROUP else np.nan)

    @property
    def capped_exposure(self) -> Floats:
        """Lists that the ledger never weighed, as plain top-k lists, count in full."""
        capped = self._by_item[:, CAPPED_EXPOSURE]
        return capped if capped.any() else self.exposure

    def headline(self, popularity: Grouping) -> dict[str, float]:
        slots = self.slots[self.listable]
        return {
            "gini": metrics.gini(slots),
            "coverage": metrics.coverage(slots) if self.sums.lists else np.nan,
            "popularity_rate": metrics.popularity_rate(self.slots, popularity),
        }

    def uniform(self) -> dict[str, float]:
        """The expected Gini and coverage if each of as many lists drew as many items uniformly."""
        lists, slots, items = self.sums.lists, self.slots[self.listable].sum(), self.listable.sum()
        if slots <= 0:
            return {"gini": np.nan, "coverage": np.nan}
        mean = slots / items
        chance, reach = min(mean / lists, 1.0), 10 * np.sqrt(mean) + 10
        below = bdtr(np.arange(max(int(mean - reach), 0), min(int(mean + reach), lists)), lists, chance)
        return {"gini": float(below @ (1 - below) / mean), "coverage": float(1 - (1 - chance) ** lists)}

    def lorenz(self) -> dict[str, list[float]]:
        if not self.slots[self.listable].any():
            return {}
        shares = np.linspace(0, 1, _LORENZ_POINTS)
        curves = {"items": shares.round(6).tolist()}
        for name, amounts in (("slots", self.slots), ("exposure", self.exposure)):
            gathered = np.concatenate([[0], np.cumsum(np.sort(amounts[self.listable]))])
            curve = np.interp(shares, np.linspace(0, 1, len(gathered)), gathered / max(gathered[-1], 1e-300))
            curves[name] = curve.tolist()
        return curves

    def groups(self, grouping: Grouping, merit: Floats) -> dict[str, Floats]:
        """The figures of each group of `grouping.completed`."""
        totals, counts = grouping.completed.totals, grouping.completed.sizes

        def shares(amounts: Floats | Mask) -> Floats:
            parts = totals(amounts)
            return ratio(parts, float(parts.sum()))

        items, exposure_share, merit_share = counts(self.listable), shares(self.exposure), shares(merit * self.listable)
        return {
            "items": items.astype(np.float64),
            "exposure_share": exposure_share,
            "slot_share": shares(self.slots),
            "target_share": shares(self.listable),
            "merit_share": merit_share,
            "exposure_per_merit": ratio(exposure_share, np.nan_to_num(merit_share)),
            "coverage": ratio(counts(self.listable & (self.slots > 0)), items * bool(self.sums.lists)),
            "impressions": totals(self.slots),
            "clicks": totals(self.clicks),
            "click_through_rate": ratio(totals(self.clicks), totals(self.slots)),
        }

    def disparity(self, grouping: Grouping) -> float:
        """Among labelled items."""
        exposure, items = (grouping.completed.totals(amounts)[:-1] for amounts in (self.exposure, self.listable))
        if not len(items):
            return np.nan
        return metrics.producer_disparity(ratio(exposure, exposure.sum()), ratio(items, items.sum()))
