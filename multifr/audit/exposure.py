"""What some lists gave each item and each group, by the labels and the catalogue of each list's time."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from math import ceil

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.special import bdtr

from multifr.audit.audience import ratio
from multifr.audit.view import Part, State, View, total
from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.groups import POPULARITY, POPULARITY_LABELS, Grouping
from multifr.measurement import metrics
from multifr.store.log.sums import BY_SIGHT, CLICKS, EXPOSURE, REVENUE, SLOTS, Tally, TallyKind

_LORENZ_POINTS = 51
_EACH_FIFTH = Grouping.from_codes(POPULARITY_LABELS, np.arange(len(POPULARITY_LABELS)))
_SEEN_RANKS = 40
_FREQUENCIES = np.geomspace(1e-5, 1e4, 3000)


class Exposure:
    """Gini and coverage run over the `listable` items: those that any of the lists could have held."""

    def __init__(self, view: View, parts: Collection[Part]) -> None:
        self.sums = view.sums if parts is view.parts else total(parts)
        tallies: defaultdict[State, list[Tally]] = defaultdict(list)
        for part in parts:
            tallies[part.state].append(part.sums.items)
        tallies = tallies or defaultdict(list, {view.closing_state(): []})
        self.groupings = next(iter(tallies)).groupings
        self.n_items = len(next(iter(tallies)).listable)
        joined = {state: Tally.joined(some, TallyKind.ITEMS) for state, some in tallies.items()}
        self._given = {state: tally.only(tally.keys < self.n_items) for state, tally in joined.items()}
        self._by_item = self.sums.items.by_key(self.n_items)
        self.slots, self.exposure = self._by_item[:, SLOTS], self._by_item[:, EXPOSURE]
        self.listable: Mask = np.logical_or.reduce([self.slots > 0, *(state.listable for state in self._given)])
        self._shown_clicks = 1 if view.shows_feedback(self.sums) else np.nan

    @property
    def clicks(self) -> Floats:
        return self._by_item[:, CLICKS] * self._shown_clicks

    @property
    def revenue(self) -> float:
        return round(float(self._by_item[:, REVENUE].sum()), 6) * self._shown_clicks

    def headline(self) -> dict[str, float]:
        slots = self.slots[self.listable]
        return {
            "exposure_gini": metrics.gini(self.exposure[self.listable]),
            "gini": metrics.gini(slots),
            "coverage": metrics.coverage(slots) if self.sums.lists else np.nan,
            "popularity_rate": metrics.popularity_rate(self._slots_by_popularity, _EACH_FIFTH),
        }

    def under_shown(self) -> dict[str, float]:
        """What went to the items that each list's version seldom shows in its plain lists."""
        sums = np.zeros(TallyKind.ITEMS.width)
        for state, given in self._given.items():
            head = state.version.head if state.version else None
            if head is not None:
                sums += given.values[~np.append(head, False)[np.minimum(given.keys, len(head))]].sum(axis=0)
            elif len(given.keys):
                sums += np.nan
        columns = [EXPOSURE, CLICKS, REVENUE]
        sums = sums[columns].round(6) * [1, self._shown_clicks, self._shown_clicks]
        shares = ratio(sums, self._by_item[:, columns].sum(axis=0))
        names = "exposure_share", "click_share", "revenue_share", "clicks", "revenue"
        return dict(zip(names, [*shares, *sums[1:]], strict=True))

    def diversity(self) -> float:
        return metrics.diversity(self._slots_by_popularity, _EACH_FIFTH)

    @cached_property
    def _slots_by_popularity(self) -> Floats:
        return self.by_group(POPULARITY)[:-1, SLOTS]

    def uniform(self) -> dict[str, float]:
        """The expected Ginis and coverage if each of as many lists drew as many items uniformly."""
        lists, slots, items = self.sums.lists, self.slots.sum(), self.listable.sum()
        if slots <= 0:
            return dict.fromkeys(("exposure_gini", "gini", "coverage"), np.nan)
        mean = slots / items
        chance, reach = min(mean / lists, 1.0), 10 * np.sqrt(mean) + 10
        below = bdtr(np.arange(max(int(mean - reach), 0), min(int(mean + reach), lists)), lists, chance)
        # Tiles seen all weigh the same, and most lists decide which measure stands for the rest.
        by_sight, counted = 2 * self.sums.count(BY_SIGHT) > lists, self.sums.counted
        tiles = min(self.exposure.sum() / max(counted, 1), items)
        drawn = (
            (counted, tiles, items, 1.0) if by_sight else (lists, min(slots / lists, items), items, metrics.PATIENCE)
        )
        return {
            "exposure_gini": _uniform_exposure_gini(*drawn) if self.exposure.any() else np.nan,
            "gini": float(below @ (1 - below) / mean),
            "coverage": float(1 - (1 - chance) ** lists),
        }

    def lorenz(self) -> dict[str, list[float]]:
        if not self.slots.any():
            return {}
        shares = np.linspace(0, 1, _LORENZ_POINTS)
        curves = {"items": shares.round(6).tolist()}
        for name, amounts in (("slots", self.slots), ("exposure", self.exposure)):
            gathered = np.concatenate([[0], np.cumsum(np.sort(amounts[self.listable]))])
            curve = np.interp(shares, np.linspace(0, 1, len(gathered)), gathered / max(gathered[-1], 1e-300))
            curves[name] = curve.tolist()
        return curves

    def labels(self, attribute: str) -> tuple[str, ...]:
        """The rows of every figure by group. The last is `(unknown)`."""
        return self.groupings[attribute].completed.labels

    def by_group(self, attribute: str) -> Floats:
        """(groups, the columns of an item's tally)."""
        return np.sum(
            [_membership(state, attribute)[given.keys].T @ given.values for state, given in self._given.items()], axis=0
        )

    def groups(self, attribute: str) -> dict[str, Floats]:
        sums = self.by_group(attribute)
        slots, exposure, clicks = sums[:, SLOTS], sums[:, EXPOSURE], sums[:, CLICKS] * self._shown_clicks
        listable, shown = self._members(attribute)
        items = np.bincount(listable.indices, minlength=len(sums))
        exposure_share, merit_share = _shares(exposure), self._mean_shares(attribute, by_merit=True)
        return {
            "items": items.astype(np.float64),
            "exposure_share": exposure_share,
            "slot_share": _shares(slots),
            "target_share": self._mean_shares(attribute, by_merit=False),
            "merit_share": merit_share,
            "exposure_per_merit": ratio(exposure_share, np.nan_to_num(merit_share)),
            "coverage": ratio(np.bincount(shown.indices, minlength=len(sums)), items * bool(self.sums.lists)),
            "impressions": slots,
            "clicks": clicks,
            "click_through_rate": ratio(clicks, slots),
            "revenue": sums[:, REVENUE].round(6) * self._shown_clicks,
        }

    def items_of(self, attribute: str, group: int) -> tuple[Ints, dict[str, Floats]]:
        """The group's items, even sold out ones, and what each brought the group while it belonged to it."""
        sums = np.zeros_like(self._by_item)
        for state, given in self._given.items():
            np.add.at(sums, given.keys, given.values * _membership(state, attribute)[given.keys][:, [group]].toarray())
        members = (self._members(attribute)[0], *(_membership(state, attribute) for state in self._given))
        keys = np.unique(np.concatenate([each[:, [group]].nonzero()[0] for each in members]))
        slots, clicks = sums[keys, SLOTS], sums[keys, CLICKS] * self._shown_clicks
        return keys, {
            "exposure_share": ratio(sums[keys, EXPOSURE], float(self.exposure.sum())),
            "impressions": slots,
            "clicks": clicks,
            "click_through_rate": ratio(clicks, slots),
            "revenue": sums[keys, REVENUE].round(6) * self._shown_clicks,
        }

    def _members(self, attribute: str) -> tuple[csr_array, csr_array]:
        """(items, groups): where an item could be listed, and where it was, while it had the group's label."""
        memberships, masks = dict[int, csr_array](), dict[int, Mask]()
        for state, given in self._given.items():
            membership = _membership(state, attribute)
            memberships[id(membership)] = membership
            listable, shown = masks.setdefault(id(membership), np.zeros((2, self.n_items), np.bool_))
            shown[given.keys[given.values[:, SLOTS] > 0]] = True
            listable |= state.listable | shown
        listable, shown = (
            csr_array(sum(diags_array(1.0 * masks[key][which]) @ each for key, each in memberships.items()))
            for which in (0, 1)
        )
        return listable, shown

    def _mean_shares(self, attribute: str, by_merit: bool) -> Floats:
        """Of the listable items or of their merit, with each state weighed by the exposure that was given in it."""
        mean = np.zeros(len(self.labels(attribute)))
        for state, given in self._given.items():
            amounts = state.groupings[attribute].completed.totals(state.listable * (state.merit if by_merit else 1))
            mean += np.nan_to_num(_shares(amounts)) * (given.values[:, EXPOSURE].sum() or 1e-12)
        return _shares(mean)


def _membership(state: State, attribute: str) -> csr_array:
    return state.groupings[attribute].completed.membership


def _shares(amounts: Floats) -> Floats:
    return ratio(amounts, float(amounts.sum()))


def _uniform_exposure_gini(lists: int, length: float, items: int, patience: float) -> float:
    """Half the mean difference of two items' exposure, over the mean.

    For a characteristic function φ, that difference is 2/π ∫ (1 − |φ(t)|²) / t² dt.
    """
    ranks = np.arange(min(ceil(length), _SEEN_RANKS))
    weights, chances = patience**ranks, np.minimum(length - ranks, 1) / items
    spread = np.sqrt(lists * (chances @ weights**2))
    t = _FREQUENCIES / max(spread, 1)
    angles = np.outer(t, weights)
    real, imaginary = -2 * np.sin(angles / 2) ** 2 @ chances, np.sin(angles) @ chances
    lost = -np.expm1(lists * np.log1p(np.maximum(2 * real + real**2 + imaginary**2, 1e-15 - 1)))
    difference = 2 / np.pi * (np.trapezoid(lost / t, np.log(t)) + lost[0] / t[0] + lost[-1] / t[-1])
    return float(difference / (2 * lists * (chances @ weights)))
