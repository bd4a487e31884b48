"""Drawing a release: the Gaussian mechanism, with a threshold for the rows that are named.

A user adds a vector of bounded length to each table, and the noise equals the length of them all. So the tables of
users are 1-GDP (Dong, Roth and Su 2022), and so are those of money, those of clicks for three clicks,
and that of single items' exposure for one list of 50.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations
from math import sqrt

import numpy as np

from multifr.audit.audience import Audience
from multifr.audit.experiments import members_by_arm
from multifr.audit.exposure import Exposure
from multifr.audit.log.rows import as_columns, read_lists
from multifr.audit.log.tallies import CLICKS, EXPOSURE, SLOTS, Tally, sum_rows
from multifr.audit.log.windows import served_between
from multifr.audit.privacy.release import COLUMNS, USERS, ItemTable, Release, Rows
from multifr.audit.queries import Filters
from multifr.audit.revenue import Spenders
from multifr.audit.suppression import crossed_name, of_keys
from multifr.audit.view import State, View, total
from multifr.data.arrays import Floats, Ints
from multifr.data.groups import UNKNOWN
from multifr.store.list_tables import lists
from multifr.store.spending import read_spending

SMALL_ATTRIBUTE, USUAL_INTERSECTIONS = 10, 3

# In units of the noise. A row of one user is named less than once in a million times.
_FEWEST_USERS, _LEAST_SHOWN = 5, 4
_CLICKS_PROTECTED = 3
# A list of 50 adds 50 to the squared length of slots, and under 2.8 to that of exposure: 50/10² + 2.8/2.5² < 1.
_SLOTS_NOISE, _EXPOSURE_NOISE = 10, 2.5
_POWERS_OF_TWO = 2.0 ** np.arange(-10, 50)
_TOO_FEW = Release(
    why_none="Figures of users, feedback and single items are withheld, since too few users were served. "
    "Exposure by group is exact."
)


def draw(view: View) -> Release:
    """A new release of an exact view. Each one tells a little more, so the caller must keep it and draw no second."""
    rng, audience, attributes = np.random.default_rng(), view.audience, view.user_groups
    segments = {field: view.parts_by(field) for field in Filters.COMPARED}
    pairs = min(USUAL_INTERSECTIONS, len(attributes) * (len(attributes) - 1) // 2)
    noise = sqrt(len(COLUMNS) * (1 + len(attributes) + pairs + sum(map(bool, segments.values()))))

    def table(rows: Ints, values: Floats, label: Callable[[int], str]) -> Rows:
        distinct, places = np.unique(rows, return_inverse=True)
        sums = rng.normal(sum_rows(values, places, len(distinct)), noise).round(2)
        named = np.flatnonzero(sums[:, USERS] >= 1 + _FEWEST_USERS * noise)
        return {label(distinct[row]): sums[row].tolist() for row in named}

    values = _contributions(audience)
    release = Release(start=view.window.start, end=view.window.end, noise=noise)
    release.users["overall"] = {"": table(np.zeros(len(values), np.int64), values, lambda _: "")}
    if not release.rows("overall", ""):
        return _TOO_FEW
    labels = {name: grouping.completed.labels for name, grouping in attributes.items()}
    codes = {
        name: of_keys(grouping.completed.codes, audience.keys, len(labels[name]) - 1).astype(np.int64)
        for name, grouping in attributes.items()
    }
    tables = release.users["attribute"] = {name: table(codes[name], values, labels[name].__getitem__) for name in codes}
    crossed = release.users["intersection"] = {}
    for a, b in usual_pairs({name: len(rows.keys() - {UNKNOWN}) for name, rows in tables.items()}):
        cells = [(x, y) for x in tables[a] for y in tables[b] if UNKNOWN not in (x, y)]
        rows = np.full(len(values), -1)
        for place, (x, y) in enumerate(cells):
            rows[(codes[a] == labels[a].index(x)) & (codes[b] == labels[b].index(y))] = place
        names = [crossed_name(*cell) for cell in cells]
        crossed[crossed_name(a, b)] = table(rows[rows >= 0], values[rows >= 0], names.__getitem__)
    release.users["segment"] = {
        field: table(*_shared_out([Audience.of(total(parts)) for parts in by.values()]), list(by).__getitem__)
        for field, by in segments.items()
        if by
    }
    exposure = Exposure(view, view.parts)
    items = _with_noisy_exposure(view.sums.items, rng)
    release.items = _often_listed(items, exposure.exposure.sum())
    release.clicks = _clicks(view, exposure, items, rng)
    _add_money(release, view, exposure, rng)
    return release


def usual_pairs(groups: dict[str, int]) -> Sequence[tuple[str, str]]:
    """The attributes to cross, from how many groups each has."""
    small = [name for name, count in groups.items() if 2 <= count <= SMALL_ATTRIBUTE]
    return sorted(combinations(small, 2), key=lambda pair: groups[pair[0]] * groups[pair[1]])[:USUAL_INTERSECTIONS]


def _contributions(audience: Audience) -> Floats:
    means = audience.means
    columns = means["ndcg"], means["ndcg"] ** 2, means["feedback_rate"], 1 - means["utility_kept"]
    return np.column_stack([np.ones(len(audience)), *columns, means["fallback_rate"]]).clip(0, 1)


def _shared_out(audiences: Sequence[Audience]) -> tuple[Ints, Floats]:
    """A user who is in n of these rows adds 1/n to each."""
    _, users, counts = np.unique(
        np.concatenate([audience.keys for audience in audiences]), return_inverse=True, return_counts=True
    )
    rows = np.repeat(np.arange(len(audiences)), list(map(len, audiences)))
    return rows, np.vstack(list(map(_contributions, audiences))) / counts[users, None]


def _with_noisy_exposure(items: Tally, rng: np.random.Generator) -> Tally:
    """A list may hold just what its user has bought, so which items were listed is as personal as a click."""
    values = items.values.copy()
    values[:, SLOTS] = rng.normal(values[:, SLOTS], _SLOTS_NOISE).round()
    values[:, EXPOSURE] = rng.normal(values[:, EXPOSURE], _EXPOSURE_NOISE)
    return Tally(items.keys, values)


def _often_listed(items: Tally, all_exposure: float) -> Rows:
    named = items.only(items.values[:, SLOTS] >= _LEAST_SHOWN * _SLOTS_NOISE)
    shares = (named.values[:, EXPOSURE] / all_exposure).clip(0, 1)
    return dict(zip(map(str, named.keys), np.column_stack([named.values[:, SLOTS], shares]).tolist(), strict=True))


def _clicks(view: View, exposure: Exposure, items: Tally, rng: np.random.Generator) -> dict[ItemTable, dict[str, Rows]]:
    """A click adds at most 1 to each table."""
    tables: dict[tuple[ItemTable, str], tuple[Sequence[object], Floats]] = {
        ("item", ""): (items.keys.tolist(), items.values),
        **{("attribute", name): (exposure.labels(name), exposure.by_group(name)) for name in exposure.groupings},
    }
    for field in Filters.COMPARED:
        if by := view.parts_by(field):
            tables["segment", field] = list(by), np.array([total(each).items.values.sum(0) for each in by.values()])
    noise, found = _CLICKS_PROTECTED * sqrt(len(tables)), dict[ItemTable, dict[str, Rows]]()
    for (kind, name), (labels, sums) in tables.items():
        clicks = np.minimum(rng.normal(sums[:, CLICKS], noise).round(), sums[:, SLOTS])
        named = np.flatnonzero(clicks >= _LEAST_SHOWN * noise).tolist()
        found.setdefault(kind, {})[name] = {str(labels[row]): [clicks[row], sums[row, SLOTS]] for row in named}
    return found


def _add_money(release: Release, view: View, exposure: Exposure, rng: np.random.Generator) -> None:
    """Each user's spending counts up to a cap, which a noisy histogram of everybody's chooses."""
    # Beside the attributes: that histogram, the items, and the arms' revenue and buyers.
    noise = sqrt(len(exposure.groupings) + 4)
    with view.context.store.records.read() as records:
        spent = read_spending(records, view.window.start, view.window.end)
    totals = np.bincount(np.unique(spent.users, return_inverse=True)[1], np.abs(spent.revenue))
    common = np.flatnonzero(rng.normal(np.histogram(totals, _POWERS_OF_TWO)[0], noise) >= 1 + _FEWEST_USERS * noise)
    if not len(common):
        return
    cap = release.revenue_cap = float(2 * _POWERS_OF_TWO[common[-1] + 1])
    members = members_by_arm({arm: total(parts).visitors for arm, parts in view.parts_by("arm").items()})
    if arms := {arm: Spenders.of(keys, spent) for arm, keys in members.items()}:
        users, revenue, bought = (np.concatenate(column) for column in zip(*arms.values(), strict=True))
        rows = np.repeat(np.arange(len(arms)), [len(each.keys) for each in arms.values()])
        values = np.column_stack([_capped(users, revenue, cap), _capped(users, 1.0 * bought, 1)])
        sums = dict(zip(arms, sum_rows(values, rows, len(arms)), strict=True))
    for arm in release.rows("segment", "arm"):
        release.spending[arm] = rng.normal(sums[arm] if arms else 0, [noise * cap, noise]).round(2).tolist()
    # Only single lists say who bought an item.
    if view.window.start >= view.window.expired_before:
        for (kind, name), (labels, earned) in _earnings(view, exposure, cap).items():
            noisy = rng.normal(earned, noise * cap).round(2)
            named = np.flatnonzero(noisy >= _LEAST_SHOWN * noise * cap).tolist()
            release.revenue.setdefault(kind, {})[name] = {str(labels[row]): noisy[row] for row in named}


def _earnings(
    view: View, exposure: Exposure, cap: float
) -> dict[tuple[ItemTable, str], tuple[Sequence[object], Floats]]:
    """What lists brought each item that was shown, and each group."""
    which = served_between(view.window.start, view.window.end), lists.c.revenue.is_not(None)
    served = as_columns([row for row in read_lists(view.traffic, *which) if row.segment in view.segments])
    amounts = _capped(served.visitors[served.owners], served.revenue, cap)
    by_state: defaultdict[State, Floats] = defaultdict(lambda: np.zeros(exposure.n_items))
    for slot in np.flatnonzero(amounts * (served.items < exposure.n_items)).tolist():
        owner = served.owners[slot]
        state = view.state_at(served.served_at[owner], view.segments[served.segments[owner]])
        by_state[state][served.items[slot]] += amounts[slot]
    shown = np.flatnonzero(exposure.slots)
    found: dict[tuple[ItemTable, str], tuple[Sequence[object], Floats]] = {
        ("item", ""): (shown.tolist(), sum(by_state.values(), np.zeros(exposure.n_items))[shown])
    }
    for name in exposure.groupings:
        parts = [state.groupings[name].completed.totals(earned) for state, earned in by_state.items()]
        found["attribute", name] = exposure.labels(name), sum(parts, np.zeros(len(exposure.labels(name))))
    return found


def _capped(users: Ints, amounts: Floats, cap: float) -> Floats:
    """Scaled down where a user's add up to more than the cap."""
    _, rows = np.unique(users, return_inverse=True)
    return amounts * cap / np.maximum(np.bincount(rows, np.abs(amounts))[rows], cap)
