"""One list, from chances to the ledger's update, in compiled code.

Numba's cache watches only this file, so every compiled function and every constant that they read is here.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, typeof, types
from numba.extending import register_jitable

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask

# A list's `level`, the unit of its prices and noise, is the mean chance of the user's best items.
LEVEL_DEPTH = 20
# The price table's entries per unit of √(relative exposure).
PRICE_RESOLUTION = 80
PRICE_ENTRIES = 512
# A cold item is owed this much of the mean item's exposure, about what the trained tail gets.
OWED = 0.25

_PLAIN_RUNNERS_UP = 2
_PRICED_RUNNERS_UP = 4
_PASSED_OVER = 12
_EXCHANGED_RANKS = 24
_EXCHANGE_SWEEPS = 3
_MOST_RELATIVE_WEIGHT = 1.5
_LANES, _WIDE_LANES = 64, 256
_TINY = 1e-12
_OFFERS_IN_PRIOR = 2.0
# For each unit of exposure, of which a whole list has 5.
_GROUP_STEP = 0.02
_OUT = np.float32(-np.inf)


class Items(NamedTuple):
    """By item key. `steady` is the relative exposure at which prices settle, and `least` the lowest that is priced.

    `counts` and `unsent` are the ledger's. For narrowed lists they hold pairs: what an item got, and what it would
    have got if each list that could hold it had been split evenly.
    """

    counts: Floats
    unsent: Floats
    steady: Floats
    least: Floats
    offsets: Floats
    cold: Mask
    price_table: Floats


class Memberships(NamedTuple):
    """The rows of a sparse (items, groups) matrix."""

    starts: Ints
    groups: Ints
    parts: Floats


class Bounds(NamedTuple):
    """One entry per bound. `pressures` are stepped in place, and `given` receives the list's shares."""

    pressures: Floats
    active: Mask
    low: Floats
    high: Floats
    least: Floats
    most: Floats
    scales: Floats
    given: Floats


_NO_FLOATS = np.zeros(0, np.float32)
NO_MEMBERSHIPS = Memberships(NO_ITEMS, NO_ITEMS, _NO_FLOATS)
NO_BOUNDS = Bounds(np.zeros(0), np.zeros(0, np.bool_), *np.zeros((6, 0)))


@register_jitable
def relative_weight(level: Any, typical_level: Any) -> Any:
    """Prices weigh more on a list whose chances are low for its band, since its hits count for less, but not much."""
    return np.minimum(np.sqrt(typical_level / level), _MOST_RELATIVE_WEIGHT)


@njit(inline="always")
def _uniform(seed: int, stream: int) -> float:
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


@njit(inline="always")
def _exposure(key: Any, counts: Floats, steady: Floats, narrowed: bool, per_count: float, per_steady: float) -> float:
    """Recent exposure over the mean item's."""
    at = np.uint64(key)
    if narrowed:
        prior = np.float32(_OFFERS_IN_PRIOR)
        return (counts[at + at] * per_count + prior * steady[at]) / (counts[2 * key + 1] * per_count + prior)
    return counts[at] * per_count + steady[at] * per_steady


@njit(error_model="numpy")
def _lifts(keys: Ints, items: Items, narrowed: bool, per_count: float, per_steady: float, weight: Any) -> Floats:
    """Each item's price and offset, times the weight. The middle loop stands alone so that it is vectorised."""
    counts, steady, least, offsets, table = items.counts, items.steady, items.least, items.offsets, items.price_table
    lifts, entries = np.empty(len(keys), np.float32), np.empty(len(keys), np.int32)
    for place in range(len(keys)):
        key = np.uint32(keys[place])
        lifts[place] = max(_exposure(key, counts, steady, narrowed, per_count, per_steady), least[key])
    for place in range(len(keys)):
        entries[place] = min(np.sqrt(lifts[place]) * np.float32(PRICE_RESOLUTION), np.float32(PRICE_ENTRIES - 1))
    for place in range(len(keys)):
        lifts[place] = weight * (table[np.uint32(entries[place])] + offsets[np.uint32(keys[place])])
    return lifts


@njit
def _eligible(keys: Ints, chances: Floats) -> tuple[Ints, Floats]:
    kept_keys, kept_chances, size = np.empty(len(keys), np.int32), np.empty(len(keys), np.float32), np.uint64(0)
    for place in range(len(keys)):
        kept_keys[size], kept_chances[size] = keys[place], chances[place]
        size += np.uint64(chances[place] >= 0)
    return kept_keys[:size], kept_chances[:size]


@njit
def _group_prices(bounds: Bounds) -> Floats:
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
def _bonus(key: int, members: Memberships, prices: Floats) -> np.float32:
    bonus = np.float32(0)
    for entry in range(members.starts[key], members.starts[key + 1]):
        bonus += members.parts[entry] * prices[members.groups[entry]]
    return bonus


@njit
def _assign(places: Ints, worths: Floats, lifts: Floats, k: int, ranks: Floats) -> None:
    """Order `places` so that Σ gain(rank) · worth + attention(rank) · lift is about as large as it can be.

    The ranks are filled one by one, and then pairs are exchanged while that helps.
    """
    # Unsigned indices need no test for counting from the end.
    count = np.uint64(len(places))
    gains, attention = np.zeros(len(places), np.float32), np.zeros(len(places), np.float32)
    for rank in range(k):
        gains[rank], attention[rank] = ranks[0, rank], ranks[1, rank]
        gain, heed, chosen, most = gains[rank], attention[rank], np.uint64(rank), _OUT
        for other in range(np.uint64(rank), count):
            value = gain * worths[other] + heed * lifts[other]
            chosen, most = (other, value) if value > most else (chosen, most)  # type: ignore[assignment]
        _swap(places, worths, lifts, np.uint64(rank), chosen)
    for _ in range(_EXCHANGE_SWEEPS):
        settled = True
        for one in range(np.uint64(min(k, _EXCHANGED_RANKS))):
            gain, heed = gains[one], attention[one]
            for other in range(one + np.uint64(1), count):
                gained = (gain - gains[other]) * (worths[other] - worths[one])
                if gained + (heed - attention[other]) * (lifts[other] - lifts[one]) > 0:
                    _swap(places, worths, lifts, one, other)
                    settled = False
        if settled:
            break


@njit(inline="always")
def _swap(places: Ints, worths: Floats, lifts: Floats, one: Any, other: Any) -> None:
    places[one], places[other] = places[other], places[one]
    worths[one], worths[other] = worths[other], worths[one]
    lifts[one], lifts[other] = lifts[other], lifts[one]


@njit
def _step(listed: Ints, ranks: Floats, members: Memberships, bounds: Bounds, weight: float) -> None:
    """Dual ascent: a pressure rises while its group is short of its floor, and falls while it is over its ceiling."""
    total = 0.0
    for rank in range(len(listed)):
        total += ranks[3, rank]
    for bound in range(len(bounds.given)):
        bounds.given[bound] = 0.0
    for rank, key in enumerate(listed):
        for entry in range(members.starts[key], members.starts[key + 1]):
            bounds.given[members.groups[entry]] += members.parts[entry] * ranks[3, rank] / max(total, 1e-300)
    for bound in range(len(bounds.given)):
        step, pressure = _GROUP_STEP * weight * total * bounds.active[bound], bounds.pressures[bound]
        rise = max(pressure + step * (bounds.low[bound] - bounds.given[bound]), 0.0)
        fall = min(pressure + step * (bounds.high[bound] - bounds.given[bound]), 0.0)
        bounds.pressures[bound] = min(rise, bounds.most[bound]) + max(fall, bounds.least[bound])


@njit
def _record(listed: Ints, keys: Ints, ranks: Floats, items: Items, narrowed: bool, weight: float, unit: float) -> float:
    """`keys` are a narrowed list's eligible items."""
    total, stride = 0.0, 1 + narrowed
    for rank, key in enumerate(listed):
        exposure = weight * ranks[3, rank]
        items.counts[stride * key] += unit * exposure
        items.unsent[stride * key] += exposure
        total += exposure
    if narrowed:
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
_ITEMS = typeof(Items(_NO_FLOATS, _NO_FLOATS, _NO_FLOATS, _NO_FLOATS, _NO_FLOATS, np.zeros(0, np.bool_), _NO_FLOATS))


@njit((KEYS, CHANCES, MEMBERSHIPS, types.int64), cache=True)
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
def plain_order(keys: Ints, chances: Floats, k: int, limited: Memberships, limits: Ints) -> Ints:
    """The places of the k best candidates, with at most `limits` of each group of `limited`."""
    if not len(limits):
        return _best(chances, k, np.float32(-0.5))
    values = np.empty(len(keys), np.float32)
    for place, chance in enumerate(chances):
        values[place] = chance if chance >= 0 else _OUT
    return _best_within(values, k, keys, limited, limits.copy())


@njit(
    (
        *(KEYS, CHANCES, read_only(types.float32, 2), _ITEMS, MEMBERSHIPS, typeof(NO_BOUNDS), MEMBERSHIPS, KEYS),
        *(types.boolean, types.uint64, types.float32, types.float32, *(types.float64,) * 7),
    ),
    cache=True,
    error_model="numpy",
)
def _draw(
    keys: Ints,
    chances: Floats,
    ranks: Floats,
    items: Items,
    members: Memberships,
    bounds: Bounds,
    limited: Memberships,
    limits: Ints,
    narrowed: bool,
    seed: int,
    per_count: float,
    per_steady: float,
    beta: float,
    typical_level: float,
    temperature: float,
    exploration: float,
    steering_weight: float,
    ledger_weight: float,
    ledger_unit: float,
) -> tuple[Ints, Floats, float, float, float]:
    """A fair list's keys and chances, the shares of DCG and of gain that it kept, and the exposure that was recorded.

    `ranks` is (4, k): each rank's gain and attention, as shares of a whole list's, its discount and its exposure.
    `exploration` is the share of slots for cold items. A `typical_level` of 0 stands for this list's own.
    """
    k, counts, steady = ranks.shape[1], items.counts, items.steady
    if narrowed:
        keys, chances = _eligible(keys, chances)
    plain = plain_order(keys, chances, max(k, LEVEL_DEPTH) + _PLAIN_RUNNERS_UP, limited, limits)
    if not len(plain):
        return plain, np.zeros(0, np.float32), 1.0, 1.0, 0.0
    depth, level = min(len(plain), LEVEL_DEPTH), _TINY
    for rank in range(depth):
        level += chances[plain[rank]] / depth
    relative = relative_weight(level, typical_level) if typical_level > 0 else 1.0
    weight = np.float32(beta * level * relative)

    lifts, values = _lifts(keys, items, narrowed, per_count, per_steady, weight), np.empty(len(keys), np.float32)
    group_prices = _group_prices(bounds)
    if len(group_prices):
        for place in range(len(keys)):
            lifts[place] += np.float32(level) * _bonus(keys[place], members, group_prices)
    for place in range(len(keys)):
        values[place] = chances[place] + lifts[place] if chances[place] >= 0 else _OUT

    # Noise is drawn only for a shortlist: the best items without prices, and the best of the others with them.
    room = limits.copy()
    if len(room):
        places = _best_within(values, k + _PRICED_RUNNERS_UP, keys, limited, room)
    else:
        for place in plain:
            values[place] = _OUT
        places = np.concatenate((plain, _best(values, k + _PRICED_RUNNERS_UP, _OUT)))
    worths, shortlisted = np.empty(len(places), np.float32), np.empty(len(places), np.float32)
    noise = temperature * max(chances[plain[depth // 2]], _TINY)
    for at, place in enumerate(places):
        worths[at] = (chances[place] - noise * np.log(-np.log(_uniform(seed, keys[place])))) / level
        shortlisted[at] = lifts[place] / level
    k = min(k, len(places))
    _assign(places, worths, shortlisted, k, ranks)
    places = places[:k]

    if _uniform(seed, -1) < exploration * k:
        newcomer, most = -1, 0.0
        for place, key in enumerate(keys):
            if items.cold[key] and chances[place] >= 0:
                exposure = _exposure(key, counts, steady, narrowed, per_count, per_steady)
                # The chance decides among items that were shown about equally often, and a tie goes to the newest.
                merit = (chances[place] + _TINY) / (exposure + OWED / 8) ** 2 * (1 + _TINY * key)
                if exposure < OWED and merit > most and place not in places and _fits(key, limited, room):
                    welcome = not len(group_prices) or _bonus(key, members, group_prices) >= 0
                    newcomer, most = (place, merit) if welcome else (newcomer, most)
        if newcomer >= 0:
            middle = min(k, LEVEL_DEPTH) // 2
            for rank in range(k - 1, middle, -1):
                places[rank] = places[rank - 1]
            places[middle] = newcomer

    listed, listed_chances = np.empty(k, np.int32), np.empty(k, np.float32)
    for rank, place in enumerate(places):
        listed[rank], listed_chances[rank] = keys[place], chances[place]
    if len(group_prices):
        _step(listed, ranks, members, bounds, steering_weight)
    recorded = _record(listed, keys, ranks, items, narrowed, ledger_weight, ledger_unit) if ledger_weight else 0.0
    return (
        listed,
        listed_chances,
        _kept(places, plain, chances, ranks[2]),
        _kept(places, plain, chances, ranks[0]),
        recorded,
    )


# Called directly, since Numba would take longer to find the arguments' types than to draw a short list. So the caller
# answers for them: every array must be contiguous, and of the signature's type.
draw = _draw.get_overload(_draw.signatures[0])
