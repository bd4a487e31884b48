"""What the users of each arm spent, and whether that differs from the baseline's."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from multifr.audit.replies import RevenueTest
from multifr.data.arrays import Floats, Ints, Mask
from multifr.measurement.sequential import NEGLIGIBLE, Moments, difference
from multifr.measurement.statistics import LEVEL
from multifr.store.events.spending import Spending

_FEWEST_BUYERS = 10
_VERDICTS = {
    "higher": "It earns more",
    "lower": "It earns less",
    "equal": f"They are equal to within {NEGLIGIBLE:.0%}",
}


class Spenders(NamedTuple):
    """All of an arm's users, in the order of their keys."""

    keys: Ints
    revenue: Floats
    bought: Mask

    @classmethod
    def of(cls, keys: Ints, spent: Spending) -> Self:
        """All that they spent counts, whatever led to it: fairer lists may only move sales elsewhere."""
        theirs = np.isin(spent.users, keys)
        rows = keys.searchsorted(spent.users[theirs])
        revenue, purchases = (np.bincount(rows, each[theirs], len(keys)) for each in (spent.revenue, spent.is_purchase))
        return cls(keys, revenue.astype(np.float64), purchases > 0)

    def figures(self) -> dict[str, Any]:
        total = round(float(self.revenue.sum()), 6)
        return {"revenue": total, "revenue_per_user": total / len(self.keys), "conversion": float(self.bought.mean())}


def revenue_tests(arms: Mapping[str, Spenders], baseline: str, has_ended: bool) -> dict[str, RevenueTest]:
    """Each other arm's revenue per user against the baseline's. Together they keep the chance of a false verdict."""
    others = [arm for arm in arms if arm != baseline and baseline in arms]
    moments = {arm: Moments.of(each.revenue) for arm, each in arms.items()}
    against = f"arm {baseline}" if baseline else "the main policy"
    verdicts = _VERDICTS | {"open": "It ended too early to tell" if has_ended else "It is too early to tell"}
    tests = {}
    for arm in others:
        if sum(np.count_nonzero(arms[each].revenue) for each in (arm, baseline)) < _FEWEST_BUYERS:
            summary = f"{verdicts['open']}: fewer than {_FEWEST_BUYERS} users have brought any revenue."
            tests[arm] = RevenueTest(baseline=baseline, verdict="open", summary=summary)
            continue
        found = difference(moments[arm], moments[baseline], LEVEL / len(others))
        low, high = found.interval
        summary = (
            f"Arm {arm} earns {moments[arm].mean:,.2f} per user, and {against} {moments[baseline].mean:,.2f}. "
            f"{verdicts[found.verdict]}: the difference lies between {low:+,.2f} and {high:+,.2f}."
        )
        if found.users_needed and not has_ended:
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
