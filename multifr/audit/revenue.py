"""What the users of each arm spent, and whether that differs from the baseline's."""

from collections.abc import Mapping
from math import inf
from typing import Any, NamedTuple

import numpy as np

from multifr.audit.replies import RevenueTest
from multifr.audit.view import View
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
    arm_of = np.full(len(spenders[0]), -1)
    starts = [revision.changed_at or 0 for revision in view.revisions]
    for revision, start, end in zip(view.revisions, starts, [*starts[1:], inf], strict=True):
        if not revision.policy.get("arms"):
            arm_of[:] = -1
        for number, parts in enumerate(by_arm.values()):
            for part in (part for part in parts if part.segment.revision == revision.revision):
                arm_of[np.isin(spenders[0], part.sums.visitors.keys)] = number
        meanwhile = (spent.times >= start) & (spent.times < end)
        arms[meanwhile] = arm_of[spenders[1][meanwhile]]
    found = {}
    for number, (arm, parts) in enumerate(by_arm.items() if (arms >= 0).any() else ()):
        keys = np.setdiff1d(np.concatenate([part.sums.visitors.keys for part in parts]), [GUEST])
        theirs = arms == number
        rows = keys.searchsorted(spent.users[theirs])
        revenue, purchases = (np.bincount(rows, each[theirs], len(keys)) for each in (spent.revenue, spent.is_purchase))
        found[arm] = Spenders(keys, revenue.astype(np.float64), purchases > 0)
    return found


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
