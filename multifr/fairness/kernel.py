"""One list, from chances to the ledger's update, in compiled code.

A Plackett-Luce sample with weights w is a sort by log w + Gumbel noise.
A list's `level` is the mean chance of the user's best items.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, typeof, types
from numba.extending import register_jitable

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask
from multifr.data.kernels import unchecked
from multifr.kernel_cache import fingerprinted
from multifr.measurement.metrics import CUTOFF

# An item is fit if it has this much of the chance of the plain list's last item.
FIT = 0.2
# A new item is owed this much of the mean item's exposure, and a provider that much for so many items.
OWED = 0.25
OWED_LISTINGS = 40

_LEVEL_POWER, _MOST_RELATIVE_WEIGHT = 0.2, 1.5
# Unfit items' log weights span this much, and end so far below those of the fit ones.
_UNFIT_SPAN, _UNFIT_GAP = 4.0, 0.5
_LEAST_GUMBEL = -3.7
_TIE_BREAK = 0.02
_PASSED_OVER = 12
_LANES, _WIDE_LANES = 64, 256
_TINY = 1e-30
_OFFERS_IN_PRIOR = 2.0
# For each unit of exposure, of which a whole list has 5.
_GROUP_STEP = 0.02
# Reports come in bursts, so each list passes only this much of their surplus on to the pressures.
_FADE_PER_LIST = 0.005
_OUT = np.float32(-np.inf)


class Items(NamedTuple):
    """By item key. `steady` is the relative exposure at which prices settle. No offset is below 0.

    `counts` and `unsent` are the ledger's. For narrowed lists they hold pairs: what an item got, and what it would
    have got if each list that could hold it had been split evenly.

    `providers` are 0 for none. By provider, `ceilings` holds pairs: the highest price of its trained items, and of its
    cold ones. `tried` is what its cold items have had of what they are owed.
    """

    counts: Floats
    unsent: Floats
    steady: Floats
    offsets: Floats
    cold: Mask
    providers: Ints
    ceilings: Floats
    tried: Floats


class Terms(NamedTuple):
    """How one list is drawn and counted. `per_count` and `per_steady` turn `Items` into relative exposure.

    `exploration` is the share of slots for cold items. A `typical_level` of 0 stands for this list's own.
    """

    seed: int
    narrowed: bool
    per_count: float
    per_steady: float
    trial_rank: int
    beta: float
    typical_level: float
    temperature: float
    exploration: float
    weight: float
    ledger_unit: float


class Memberships(NamedTuple):
    """The rows of a sparse (items, groups) matrix."""

    starts: Ints
    groups: Ints
    parts: Floats


class Bounds(NamedTuple):
    """One entry per bound. `pressures` are stepped in place, and `given` receives the list's shares.

    `recent` is the ledger's, and has three rows: all recent exposure, the group's part of it, and the group's surplus,
    which is what reports have added to that part and its pressure has yet to follow.
    """

    pressures: Floats
    recent: Floats
    active: Mask
    low: Floats
    high: Floats
    least: Floats
    most: Floats
    scales: Floats
    given: Floats


_NO_FLOATS = np.zeros(0, np.float32)
NO_MEMBERSHIPS = Memberships(NO_ITEMS, NO_ITEMS, _NO_FLOATS)
NO_BOUNDS = Bounds(np.zeros(0), np.zeros((3, 0)), np.zeros(0, np.bool_), *np.zeros((6, 0)))


@register_jitable
def relative_weight(level: Any, typical_level: Any) -> Any:
    """Prices weigh more on a list whose chances are low for its band, since its hits count for less, but not much."""
    return np.minimum((typical_level / level) ** _LEVEL_POWER, _MOST_RELATIVE_WEIGHT)


@register_jitable
def item_price(exposure: Any, ceiling: Any) -> Any:
    """From 1 for an item that was never shown, to 0. Best-sellers all have about 0, and so keep their order."""
    return np.minimum(1 / (1 + exposure), ceiling)


@register_jitable
def relative_exposure(key: Any, items: Items, narrowed: bool, per_count: float, per_steady: float) -> Any:
    """Recent exposure over the mean item's."""
    if narrowed:
        got, even = items.counts[2 * key] * per_count, items.counts[2 * key + 1] * per_count
        return (got + _OFFERS_IN_PRIOR * items.steady[key]) / (even + _OFFERS_IN_PRIOR)
    return items.counts[key] * per_count + items.steady[key] * per_steady


@njit(inline="always")
def _uniform(seed: int, stream: Any) -> float:
    """SplitMix64, so that an item's noise depends on the seed and the item alone."""
    bits = np.uint64(seed) + np.uint64(stream + 2) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52


@njit(fastmath={"nnan", "nsz"})
def _maxima(values: Floats, lanes: int) -> Floats:
    """The best of each lane, where the values are dealt out to the lanes in turn."""
    maxima = np.full(lanes, _OUT)
    for start in range(0, len(values), lanes):
        for lane in range(np.uint64(min(lanes, len(values) - start))):
            value = values[np.uint64(start) + lane]
            maxima[lane] = value if value > maxima[lane] else maxima[lane]
    return maxima


@njit
def _contenders(values: Floats, count: int) -> Ints:
    """The places of all values that may be among the best, and not many more. They are in no order."""
    # If `count` lanes reach a bar, so do the best values, and the other lanes need not be read again.
    wide = _maxima(values, _WIDE_LANES)
    maxima, bar = _maxima(wide, _LANES), _OUT
    for value in maxima:
        reached = np.int32(0)
        for lane in range(_LANES):
            reached = np.int32(reached + np.int32(maxima[lane] >= value))
        bar = max(bar, value if reached >= count else _OUT)
    places, size = np.empty(len(values), np.uint32), np.uint64(0)
    for lane in range(_WIDE_LANES):
        place = lane if wide[lane] >= bar else len(values)
        while place < len(values):
            places[size] = place
            size += np.uint64(values[np.uint64(place)] >= bar)
            place += _WIDE_LANES
    return places[:size]


@njit
def _best(values: Floats, count: int, floor: np.float32) -> Ints:
    """The places of the highest values above `floor`, in falling order. Ties go to the earlier."""
    places, best, size = np.empty(count + 1, np.int32), np.empty(count + 1, np.float32), 0
    for place in _contenders(values, count):
        value, at = values[place], size
        if value > floor:
            while at > 0 and (best[at - 1] < value or (best[at - 1] == value and places[at - 1] > place)):
                places[at], best[at] = places[at - 1], best[at - 1]
                at -= 1
            places[at], best[at], size = place, value, min(size + 1, count)
    return places[:size]


@njit
def _fits(key: int, limited: Memberships, room: Ints) -> bool:
    fits = True
    if len(room):
        for entry in range(limited.starts[key], limited.starts[key + 1]):
            fits &= room[limited.groups[entry]] > 0
    return fits


@njit
def _best_within(values: Floats, count: int, keys: Ints, limited: Memberships, room: Ints) -> Ints:
    """As `_best`, passing over items whose groups have no `room` left. It spends both `values` and `room`."""
    places, size = np.empty(count, np.int32), 0
    while True:
        found = _best(values, count + _PASSED_OVER, _OUT)
        for place in found:
            values[place], key = _OUT, keys[place]
            if size < count and _fits(key, limited, room):
                places[size] = place
                size += 1
                for entry in range(limited.starts[key], limited.starts[key + 1]):
                    room[limited.groups[entry]] -= 1
        if size == count or len(found) < count + _PASSED_OVER:
            return places[:size]
        starts, groups = limited.starts, limited.groups
        for place, key in enumerate(keys):
            for entry in range(starts[key], starts[key + 1]):
                values[place] = values[place] if room[groups[entry]] > 0 else _OUT


@njit
def _leaves_room(keys: Ints, chances: Floats, listed: Ints, limited: Memberships, room: Ints) -> bool:
    found = False
    for place, key in enumerate(keys):
        found |= chances[place] >= 0 and _fits(key, limited, room) and place not in listed
    return found


@njit
def _eligible(keys: Ints, chances: Floats) -> tuple[Ints, Floats]:
    kept_keys, kept_chances, size = np.empty(len(keys), np.int32), np.empty(len(keys), np.float32), np.uint64(0)
    for place in range(len(keys)):
        kept_keys[size], kept_chances[size] = keys[place], chances[place]
        size += np.uint64(chances[place] >= 0)
    return kept_keys[:size], kept_chances[:size]


@njit((typeof(NO_BOUNDS),), cache=True)
@fingerprinted
def group_prices(bounds: Bounds) -> Floats:
    """Shares respond less and less as prices grow, so a price is about exponential in its pressure."""
    prices = np.empty(len(bounds.pressures), np.float32)
    for bound in range(len(prices)):
        # Limited when read, since it may date from a policy in which this group's floor was a ceiling.
        pressure = min(max(bounds.pressures[bound], bounds.least[bound]), bounds.most[bound])
        bounds.pressures[bound] = pressure
        price = bounds.scales[bound] * ((1 + abs(pressure) / 8) ** 8 - 1) * bounds.active[bound]
        prices[bound] = price if pressure > 0 else -price
    return prices


@njit(inline="always")
def _bonus(key: Any, members: Memberships, prices: Floats) -> np.float32:
    bonus = np.float32(0)
    for entry in range(members.starts[key], members.starts[key + 1]):
        bonus += members.parts[entry] * prices[members.groups[entry]]
    return bonus


@njit(error_model="numpy")
def _log_weights(
    keys: Ints,
    chances: Floats,
    bar: float,
    beta: float,
    items: Items,
    members: Memberships,
    prices: Floats,
    terms: Terms,
) -> Floats:
    """With their noise. Items under the `bar` get one only where group `prices` could lift them past a plain list's."""
    values, per_bar = np.full(len(keys), _OUT), np.float32(1 / (bar + _TINY))
    seed, narrowed, per_count, per_steady = terms[:4]
    if np.abs(prices).sum() + _TIE_BREAK > _UNFIT_GAP - np.log(FIT):
        # A root in place of the log keeps their order, and lets a bounded price reach the least likely.
        lowest = np.float32(_LEAST_GUMBEL * terms.temperature - _UNFIT_GAP - _UNFIT_SPAN)
        for place in range(len(keys)):
            if 0 <= chances[place] < bar:
                key = np.uint32(keys[place])
                bonus = _bonus(key, members, prices)
                if bonus > 0:
                    # Or one of many new items that are alike would get all of their group's floor.
                    bonus += _TIE_BREAK * item_price(
                        relative_exposure(key, items, narrowed, per_count, per_steady), 1.0
                    )
                values[place] = lowest + np.float32(_UNFIT_SPAN) * np.sqrt(np.sqrt(chances[place] * per_bar)) + bonus
    for place in range(len(keys)):
        if chances[place] >= bar:
            key = np.uint32(keys[place])
            ceiling = items.ceilings[2 * items.providers[key] + items.cold[key]]
            price = item_price(relative_exposure(key, items, narrowed, per_count, per_steady), ceiling)
            gumbel = -np.log(np.float32(-np.log(_uniform(seed, key))))
            chance = (chances[place] + np.float32(_TINY)) * per_bar
            values[place] = np.log(chance) + beta * (price + items.offsets[key]) + terms.temperature * gumbel
            if len(prices):
                values[place] += _bonus(key, members, prices)
    return values


@njit(error_model="numpy")
def _newcomer(
    keys: Ints,
    chances: Floats,
    listed: Ints,
    items: Items,
    members: Memberships,
    prices: Floats,
    limited: Memberships,
    room: Ints,
    terms: Terms,
) -> int:
    """The place of the cold item that gets the trial slot, or -1."""
    found, most = -1, 0.0
    for place, key in enumerate(keys):
        if items.cold[key] and chances[place] >= 0:
            exposure = relative_exposure(key, items, terms.narrowed, terms.per_count, terms.per_steady)
            provider = items.providers[key]
            tried = np.float64(items.tried[provider])
            if exposure < OWED and (provider == 0 or tried < OWED * OWED_LISTINGS):
                # Providers take turns, and so do each one's items. Among equals the chance decides, then the newest.
                merit = (chances[place] + 1e-12) / (exposure + OWED / 8) ** 2 / (tried + OWED / 8) ** 16
                merit *= 1 + 1e-12 * key
                if merit > most and place not in listed and _fits(key, limited, room):
                    welcome = not len(prices) or _bonus(key, members, prices) >= 0
                    found, most = (place, merit) if welcome else (found, most)
    return found


@njit
def _step(listed: Ints, ranks: Floats, members: Memberships, bounds: Bounds, weight: float) -> None:
    """Dual ascent: a pressure rises while its group is short of its floor, and falls while it is over its ceiling."""
    total, recent = 0.0, bounds.recent
    for rank in range(len(listed)):
        total += ranks[1, rank]
    for bound in range(len(bounds.given)):
        bounds.given[bound] = 0.0
    for rank, key in enumerate(listed):
        for entry in range(members.starts[key], members.starts[key + 1]):
            bounds.given[members.groups[entry]] += members.parts[entry] * ranks[1, rank] / max(total, 1e-300)
    for bound in range(len(bounds.given)):
        counted, pressure = weight * bounds.active[bound], bounds.pressures[bound]
        exposure, given = counted * total, counted * total * bounds.given[bound]
        fade = _FADE_PER_LIST * counted
        # `_TINY` keeps them from fading into numbers so small that they are slow.
        recent[0, bound] += exposure - fade * recent[0, bound]
        recent[1, bound] += given - fade * recent[1, bound] + _TINY
        passed_on = fade * recent[2, bound] if abs(recent[2, bound]) > _TINY else 0.0
        recent[2, bound] -= passed_on
        given += passed_on
        rise = max(pressure + _GROUP_STEP * (bounds.low[bound] * exposure - given), 0.0)
        fall = min(pressure + _GROUP_STEP * (bounds.high[bound] * exposure - given), 0.0)
        bounds.pressures[bound] = min(rise, bounds.most[bound]) + max(fall, bounds.least[bound])


@njit(error_model="numpy")
def _record(listed: Ints, keys: Ints, ranks: Floats, items: Items, terms: Terms) -> float:
    """`keys` are a narrowed list's eligible items."""
    total, stride, unit = 0.0, 1 + terms.narrowed, terms.ledger_unit
    for rank, key in enumerate(listed):
        exposure = terms.weight * ranks[1, rank]
        before = relative_exposure(key, items, terms.narrowed, terms.per_count, terms.per_steady)
        items.counts[stride * key] += unit * exposure
        items.unsent[stride * key] += exposure
        total += exposure
        if items.cold[key] and before < OWED:
            after = relative_exposure(key, items, terms.narrowed, terms.per_count, terms.per_steady)
            items.tried[items.providers[key]] += min(after, OWED) - before
    if terms.narrowed:
        even = total / len(keys)
        for key in keys:
            items.counts[2 * key + 1] += unit * even
            items.unsent[2 * key + 1] += even
    return total


@njit
def _kept(places: Ints, plain: Ints, chances: Floats, weights: Floats) -> float:
    got = most = 0.0
    for rank in range(min(len(places), len(plain))):
        got += weights[rank] * chances[places[rank]]
        most += weights[rank] * chances[plain[rank]]
    return min(got / most, 1.0) if most > 0 else 1.0


def read_only(kind: types.Type, dimensions: int = 1) -> types.Array:
    return types.Array(kind, dimensions, "C", readonly=True)


KEYS, CHANCES, MEMBERSHIPS = read_only(types.int32), read_only(types.float32), typeof(NO_MEMBERSHIPS)
_ITEMS = typeof(
    Items(_NO_FLOATS, _NO_FLOATS, _NO_FLOATS, _NO_FLOATS, np.zeros(0, np.bool_), NO_ITEMS, _NO_FLOATS, _NO_FLOATS)
)
_RECENT = typeof(NO_BOUNDS.recent)
_TERMS = typeof(Terms(0, False, 0.0, 0.0, 0, *[0.0] * 6))


@njit((KEYS, CHANCES, MEMBERSHIPS, types.int64), cache=True)
@fingerprinted
def count_eligible(keys: Ints, chances: Floats, members: Memberships, n_groups: int) -> tuple[Ints, int]:
    """The eligible candidates of each group, and of all."""
    inside, eligible = np.zeros(n_groups, np.int64), 0
    for place, key in enumerate(keys):
        if chances[place] >= 0:
            eligible += 1
            for entry in range(members.starts[key], members.starts[key + 1]):
                inside[members.groups[entry]] += 1
    return inside, eligible


@njit((KEYS, CHANCES, types.int64, MEMBERSHIPS, KEYS), cache=True)
@fingerprinted
def plain_order(keys: Ints, chances: Floats, k: int, limited: Memberships, limits: Ints) -> Ints:
    """The places of the k best candidates, with at most `limits` of each group of `limited`."""
    if not len(limits):
        return _best(chances, k, np.float32(-0.5))
    values = np.empty(len(keys), np.float32)
    for place, chance in enumerate(chances):
        values[place] = chance if chance >= 0 else _OUT
    return _best_within(values, k, keys, limited, limits.copy())


@njit(
    (KEYS, CHANCES, read_only(types.float32, 2), _ITEMS, MEMBERSHIPS, typeof(NO_BOUNDS), MEMBERSHIPS, KEYS, _TERMS),
    cache=True,
    error_model="numpy",
)
@fingerprinted
def _draw(
    keys: Ints,
    chances: Floats,
    ranks: Floats,
    items: Items,
    members: Memberships,
    bounds: Bounds,
    limited: Memberships,
    limits: Ints,
    terms: Terms,
) -> tuple[Ints, Floats, float, float, bool, int, float]:
    """A fair list's keys and chances; the share of DCG that it kept, in all and in its first ranks; whether a target
    brought in an unfit item; the key of the item on trial, or -1; and the exposure that was recorded.

    `ranks` is (2, k): each rank's worth and its exposure.
    """
    if terms.narrowed:
        keys, chances = _eligible(keys, chances)
    plain = plain_order(keys, chances, max(ranks.shape[1], CUTOFF), limited, limits)
    if not len(plain):
        return plain, np.zeros(0, np.float32), 1.0, 1.0, False, -1, 0.0
    k, level = min(ranks.shape[1], len(plain)), chances[plain[:CUTOFF]].mean() + _TINY
    beta = terms.beta * (relative_weight(level, terms.typical_level) if terms.typical_level > 0 else 1.0)
    # A little over, so that rounding cannot make a listed item unfit.
    bar, prices, room = 1.0001 * FIT * chances[plain[k - 1]], group_prices(bounds), limits.copy()

    places = plain[:0]
    if beta > 0 or terms.temperature > 0 or prices.any():
        values = _log_weights(keys, chances, bar, beta, items, members, prices, terms)
        places = _best_within(values, k, keys, limited, room) if len(room) else _best(values, k, _OUT)
    # Under two limits, a draw can fill the groups that its last items need. The plain list shows a way to be full.
    if len(places) < k or (len(room) and k < ranks.shape[1] and _leaves_room(keys, chances, places, limited, room)):
        places, room[:] = plain[:k].copy(), 0
    unfit = len(prices) > 0 and chances[places].min() < bar

    trial = -1
    if k > 1 and _uniform(terms.seed, -1) < terms.exploration * k:
        newcomer = _newcomer(keys, chances, places, items, members, prices, limited, room, terms)
        if newcomer >= 0:
            for rank in range(k - 1, min(k, terms.trial_rank) - 1, -1):
                places[rank] = places[rank - 1]
            places[min(k, terms.trial_rank) - 1], trial = newcomer, keys[newcomer]

    listed, listed_chances = np.empty(k, np.int32), np.empty(k, np.float32)
    for rank, place in enumerate(places):
        listed[rank], listed_chances[rank] = keys[place], chances[place]
    if len(prices):
        _step(listed, ranks, members, bounds, terms.weight)
    recorded = _record(listed, keys, ranks, items, terms) if terms.weight else 0.0
    kept, kept_first = _kept(places, plain, chances, ranks[0]), _kept(places[:CUTOFF], plain, chances, ranks[0])
    return listed, listed_chances, kept, kept_first, unfit, trial, recorded


@njit((KEYS, KEYS, read_only(types.float32, 2), _ITEMS, MEMBERSHIPS, typeof(NO_BOUNDS), _TERMS), cache=True)
@fingerprinted
def _book(
    listed: Ints, eligible: Ints, ranks: Floats, items: Items, members: Memberships, bounds: Bounds, terms: Terms
) -> float:
    """What `_draw` does with its list, for one that was drawn without weight and then changed."""
    if len(bounds.pressures):
        _step(listed, ranks, members, bounds, terms.weight)
    return _record(listed, eligible, ranks, items, terms) if terms.weight else 0.0


@njit(
    (
        KEYS,
        CHANCES,
        types.float64,
        _ITEMS,
        types.boolean,
        types.float64,
        MEMBERSHIPS,
        read_only(types.boolean),
        _RECENT,
    ),
    cache=True,
)
@fingerprinted
def _rebook(
    listed: Ints,
    changes: Floats,
    weight: float,
    items: Items,
    narrowed: bool,
    unit: float,
    members: Memberships,
    active: Mask,
    recent: Floats,
) -> float:
    """Changes a recorded list's exposure, rank by rank, and returns by how much the items' counts have changed.

    A group's surplus is what it gains beyond its recent share of the change. So lists that merely go unreported move
    no pressure: against the floor itself, taking back lists that were well above it would look like a shortfall.
    """
    counted = total = 0.0
    for rank, key in enumerate(listed):
        if key >= len(items.steady):
            continue
        place, change = (1 + narrowed) * key, weight * changes[rank]
        # A count has faded since it was booked.
        possible = max(change, -items.counts[place] / unit)
        items.counts[place] = max(items.counts[place] + unit * possible, 0.0)
        items.unsent[place] += possible
        counted, total = counted + possible, total + change
        if len(active):
            for entry in range(members.starts[key], members.starts[key + 1]):
                recent[2, members.groups[entry]] += members.parts[entry] * change * active[members.groups[entry]]
    for bound in range(len(active)):
        recent[2, bound] -= total * active[bound] * recent[1, bound] / max(recent[0, bound], _TINY)
    return counted


draw, book, rebook = unchecked(_draw), unchecked(_book), unchecked(_rebook)
