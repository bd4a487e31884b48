"""What the users of each arm spent, and whether that differs from the baseline's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from multifr.audit.log.tallies import LISTS, Kind, Tally
from multifr.audit.replies import RevenueTest
from multifr.audit.view import Part, View
from multifr.data.arrays import GUEST, Floats, Ints, Mask
from multifr.measurement.sequential import NEGLIGIBLE, Moments, difference
from multifr.measurement.statistics import LEVEL
from multifr.store.spending import read_spending

_FEWEST_BUYERS = 10
_VERDICTS = {
    "higher": "It earns more",
    "lower": "It earns less",
    "equal": f"They are equal to within {NEGLIGIBLE:.0%}",
    "open": "It is too early to tell",
}


class Spenders(NamedTuple):
    """All of an arm's users, in the order of their keys."""

    keys: Ints
    revenue: Floats
    bought: Mask

    def figures(self) -> dict[str, Any]:
        total = round(float(self.revenue.sum()), 6)
        return {"revenue": total, "revenue_per_user": total / len(self.keys), "conversion": float(self.bought.mean())}


def spenders_by_arm(view: View) -> dict[str, Spenders]:
    """Of an exact view, and empty if nobody bought anything.

    All that a user spends while the split runs counts, whatever led to it: fairer lists may only move sales elsewhere.
    """
    by_arm = view.parts_by("arm")
    if not by_arm:
        return {}
    with view.context.store.records.read() as records:
        spent = read_spending(records, view.window.start, view.window.end)
    # A change of the policy may split the users afresh, so a purchase goes to the arm that last served its user.
    arms, spenders = np.full(len(spent.users), -1), np.unique(spent.users, return_inverse=True)
    arm_of, members = np.full(len(spenders[0]), -1), defaultdict(list)
    starts = [revision.changed_at or 0 for revision in view.revisions]
    for revision, start, end in zip(view.revisions, starts, [*starts[1:], inf], strict=True):
        if not revision.policy.get("arms"):
            arm_of[:] = -1
        parts = [[part for part in some if part.segment.revision == revision.revision] for some in by_arm.values()]
        for number, keys in enumerate(_members(parts)):
            arm_of[np.isin(spenders[0], keys)] = number
            members[number].append(keys)
        meanwhile = (spent.times >= start) & (spent.times < end)
        arms[meanwhile] = arm_of[spenders[1][meanwhile]]
    found = {}
    for number, arm in enumerate(by_arm if (arms >= 0).any() else ()):
        keys, theirs = np.unique(np.concatenate(members[number])), arms == number
        rows = keys.searchsorted(spent.users[theirs])
        revenue, purchases = (np.bincount(rows, each[theirs], len(keys)) for each in (spent.revenue, spent.is_purchase))
        found[arm] = Spenders(keys, revenue.astype(np.float64), purchases > 0)
    return found


def _members(parts_by_arm: Sequence[Sequence[Part]]) -> list[Ints]:
    """A guest who logs in may change arms, and counts in the one that served them most. A tie favours no arm."""
    tallies = [Tally.joined([part.sums.visitors for part in parts], Kind.VISITORS) for parts in parts_by_arm]
    tallies = [tally.only(tally.keys != GUEST) for tally in tallies]
    keys = np.unique(np.concatenate([tally.keys for tally in tallies]))
    lists = np.array([np.bincount(keys.searchsorted(each.keys), each.values[:, LISTS], len(keys)) for each in tallies])
    most = lists == lists.max(axis=0)
    chosen = (most.cumsum(axis=0) > keys % most.sum(axis=0)).argmax(axis=0)
    return [keys[chosen == number] for number in range(len(tallies))]


def revenue_tests(arms: Mapping[str, Moments], buyers: Mapping[str, float], baseline: str) -> dict[str, RevenueTest]:
    """Each other arm's revenue per user against the baseline's. Together they keep the chance of a false verdict."""
    others = [arm for arm in arms if arm != baseline and baseline in arms]
    against = f"arm {baseline}" if baseline else "the main policy"
    tests = {}
    for arm in others:
        if buyers[arm] + buyers[baseline] < _FEWEST_BUYERS:
            summary = f"It is too early to tell: fewer than {_FEWEST_BUYERS} users have brought any revenue."
            tests[arm] = RevenueTest(baseline=baseline, verdict="open", summary=summary)
            continue
        found = difference(arms[arm], arms[baseline], LEVEL / len(others))
        low, high = found.interval
        summary = (
            f"{f'Arm {arm}' if arm else 'The main policy'} earns {arms[arm].mean:,.2f} per user, and {against} "
            f"{arms[baseline].mean:,.2f}. {_VERDICTS[found.verdict]}: the difference lies between {low:+,.2f} and "
            f"{high:+,.2f}."
        )
        if found.users_needed:
            summary += f" If these figures hold, about {float(f'{found.users_needed:.2g}'):,.0f} more users will tell."
        tests[arm] = RevenueTest(
            baseline=baseline,
            difference=found.estimate,
            difference_interval=found.interval,
            verdict=found.verdict,
            users_needed=found.users_needed,
            summary=summary,
        )
    return tests
