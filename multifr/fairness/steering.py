"""Group prices, which rise while a group is short of its floor and fall while it is over its ceiling."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask, runs
from multifr.data.groups import fold
from multifr.data.sharing import shared
from multifr.data.splicing import replace_rows, shared_rows
from multifr.fairness.choice import had_choice, room
from multifr.fairness.kernel import Bounds, Memberships, count_eligible
from multifr.fairness.ledger import GroupKey, Ledger
from multifr.fairness.lists import ListQuery
from multifr.fairness.targets import Bound
from multifr.scoring.query import ruled_out

# The first steps of a price, and its limits. It is added to the log of a chance.
_SCALE = 1.0
_LIMIT = 25.0
_UNREACHABLE_LIMIT = 0.5
_SMALL_SHARE = 0.1
_MOST_FOR_SMALL = 10
_MARGIN = 0.004
_LIFTED_GROUPS = 16
# A lower price only reorders items that are candidates anyway.
_DEAR_PRESSURE = 0.4
_KEPT_MASKS = 4
_REPORTED_CHOICES = 200
_MOST_DRIFT = 0.02


class Steering:
    """The bounds as the kernel takes them. Their pressures live in the ledgers."""

    def __init__(self, bounds: list[Bound], membership: csr_array, listable: Mask) -> None:
        self._bounds = bounds
        self.keys = tuple(map(_key, bounds))
        rows = membership.indptr.astype(np.int32), membership.indices.astype(np.int32)
        self.members = Memberships(*shared_rows(*rows, membership.data.astype(np.float32)))
        by_bound = membership.multiply(listable[:, None]).T.tocsr()
        by_bound.eliminate_zeros()
        self._by_bound = by_bound.indptr, shared(by_bound.indices)
        self._listable, self._n_listable = listable, int(listable.sum())
        self._sizes = np.diff(by_bound.indptr)
        self._fewest = int(np.minimum(self._sizes, self._n_listable - self._sizes).min())
        self._drift, self._listable_drift = np.zeros(len(bounds), np.int64), 0
        self._low, self._high = low, high = np.array([bound.aims for bound in bounds]).T.copy()
        # Aim a little inside the bounds, so that a share which wavers stays on the right side.
        margin = np.clip((high - low) / 2, 0, _MARGIN)
        aims = np.minimum(low + np.minimum(margin, low / 20), high), high - np.minimum(margin, high / 20)
        # A small share is made of rare events, so its price must move further on each.
        size = np.where(low > 0, low, high)
        scales = _SCALE * np.clip(_SMALL_SHARE / np.maximum(size, 1e-9), 1, _MOST_FOR_SMALL)
        limits = np.array([_LIMIT if bound.reachable or bound.eased else _UNREACHABLE_LIMIT for bound in bounds])
        most = 8 * ((1 + limits / scales) ** (1 / 8) - 1)
        placements = np.array([bound.placement or "" for bound in bounds])
        self._everywhere = placements == ""
        self._in_placement = {name: self._everywhere | (placements == name) for name in set(placements.tolist())}
        self._fixed = (*aims, -most * (high < 1), most * (low > 0), scales, np.zeros(len(bounds)))
        self._most = most
        self.n_items, self._masks = len(listable), dict[bytes, Mask]()

    def patch(self, keys: Ints, rows: csr_array, listable: Mask) -> bool:
        """Comes before the sampler's own mask changes. Returns whether the groups' sizes still suit the bounds."""
        before = count_eligible(keys, self._listable[keys] - np.float32(1), self.members, len(self._sizes))
        starts, *entries = self.members
        self.members = Memberships(starts, *replace_rows(starts, entries, keys, rows.indptr, (rows.indices, rows.data)))
        after = count_eligible(keys, listable - np.float32(1), self.members, len(self._sizes))
        self._drift += after[0] - before[0]
        self._listable_drift += after[1] - before[1]
        inside = abs(self._drift) <= _MOST_DRIFT * self._sizes
        outside = abs(self._listable_drift - self._drift) <= _MOST_DRIFT * (self._n_listable - self._sizes)
        return bool((inside & outside).all())

    def bounds(self, query: ListQuery, ledger: Ledger, cumulative: Floats) -> Bounds:
        """A list is steered by, and steers, the bounds that cover its placement and on which it has a choice."""
        active = self._in_placement.get(query.placement, self._everywhere)
        if query.narrowed:
            inside, outside = room(query.scored, query.max_per, self.members, len(active))
            active = active & had_choice(inside, outside, cumulative, self._low, self._high)
        elif query.withheld is not None:
            active = active & ~self._choice_lost(query, query.withheld, cumulative)
        return Bounds(ledger.pressures(self.keys), ledger.recent, active, *self._fixed)

    def discounted(self, bounds: Bounds, factor: float) -> Bounds:
        """With `factor` times the prices that all placements share. It fades near a price's limit, so targets win."""
        strain = np.where(self._everywhere, np.minimum((bounds.pressures / self._most) ** 4, 1), 1)
        return bounds._replace(scales=bounds.scales * (factor + (1 - factor) * strain))

    def _choice_lost(self, query: ListQuery, withheld: Ints, cumulative: Floats) -> Mask:
        """The bounds on which these items narrow what an open list can do, and leave it no choice.

        Counted on the catalogue, since the candidates are only a sample of each group.
        """
        past, k = ruled_out(query.history, query.repeats), query.k
        lost = np.zeros(len(self._sizes), np.bool_)
        if self._fewest - len(past) - len(withheld) < k:
            before, after = self._room_without(past, k), self._room_without(np.concatenate([past, withheld]), k)
            shrunk = np.flatnonzero((before[0] != after[0]) | (before[1] != after[1]))
            if len(shrunk):
                inside, outside = after[0][shrunk], after[1][shrunk]
                lost[shrunk] = ~had_choice(inside, outside, cumulative, self._low[shrunk], self._high[shrunk])
        return lost

    def _room_without(self, items: Ints, k: int) -> tuple[Ints, Ints]:
        """How many of k places the other listable items could fill, from inside each group and from outside it."""
        keys = np.unique(items[items < len(self._listable)]).astype(np.int32)
        gone, n_gone = count_eligible(keys, self._listable[keys] - np.float32(1), self.members, len(self._sizes))
        inside = self._sizes - gone
        return np.minimum(inside, k), np.minimum(self._n_listable - n_gone - inside, k)

    def choices(self, query: ListQuery, drawn: Bounds) -> dict[Bound, float]:
        """The list's share for each bound that steered a narrowed list, or that covers an open one and did not."""
        if query.narrowed:
            found = drawn.active.nonzero()[0][:_REPORTED_CHOICES]
        else:
            found = np.flatnonzero(self._in_placement.get(query.placement, self._everywhere) & ~drawn.active)
        return {self._bounds[bound]: drawn.given.item(bound) for bound in found.tolist()}

    def favoured(self, ledgers: Sequence[Ledger]) -> Mask | None:
        """The items of the groups whose floors are dearest, or else all but those whose ceilings are."""
        every = np.array([ledger.pressures(self.keys) for ledger in ledgers]) * self._fixed[4]
        floors, ceilings = every.max(axis=0) * (self._low > 0), -every.min(axis=0) * (self._high < 1)
        inside = floors.max() > _DEAR_PRESSURE
        pressures = floors if inside else ceilings
        dear = np.flatnonzero(pressures > max(_DEAR_PRESSURE, pressures.max() / 4))
        if not len(dear):
            return None
        # The same object for the same groups, since the pool keeps what it works out for a mask.
        if (mask := self._masks.get(key := np.append(dear, inside).tobytes())) is None:
            (starts, members), mask = self._by_bound, np.full(self.n_items, not inside)
            mask[members[runs(starts[dear], starts[dear + 1] - starts[dear])]] = inside
            self._masks = dict([*self._masks.items(), (key, mask)][-_KEPT_MASKS:])
        return mask

    def lifted(self, ledgers: Sequence[Ledger], count: int, rng: np.random.Generator) -> Ints:
        """Some items of the dearest groups, which a search by relevance alone might never come across."""
        every = [ledger.pressures(self.keys) for ledger in ledgers]
        pressures, (starts, members) = np.max(every, axis=0), self._by_bound
        # A floor that holds without a price still needs its items found, or no narrowed list would have a choice.
        weights = (np.maximum(pressures, 0) ** 2 + 1e-4) * (self._low > 0) * (self._sizes > 0)
        wanted = np.flatnonzero(weights)
        if not len(wanted):
            return NO_ITEMS
        if len(wanted) > _LIFTED_GROUPS:
            wanted = rng.choice(len(weights), _LIFTED_GROUPS, p=weights / weights.sum())
        places = rng.integers(starts[wanted], starts[wanted + 1], (count // len(wanted), len(wanted)))
        return members[places].ravel()


def _key(bound: Bound) -> GroupKey:
    group = fold(bound.attribute), fold(bound.group)
    return (*group, bound.placement) if bound.placement else group
