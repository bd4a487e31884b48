"""What fair lists gave up against the plain order, beside the accuracy budget."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from multifr.audit.replies import BudgetReport
from multifr.audit.view import MIXED, Part, View, total
from multifr.audit.words import percent
from multifr.data.arrays import GUEST
from multifr.fairness.budget import FEWEST_JUDGED, is_over_budget
from multifr.store.log.sums import LISTS, UNFIT, UTILITY, Sums

# A crawler's lists count for no more than so many times the median user's.
_MOST_OF_MEDIAN = 10
_WORDS = {
    "met": "",
    "missed": " Ease a target or the temperature, or raise the budget.",
    "insufficient_data": " There are too few lists to judge.",
}


def budgets(view: View) -> Iterator[BudgetReport]:
    """For the main policy and each arm, of the lists under the settings that it has now."""
    policy, last = view.context.policy, view.revisions[-1].revision
    arms, by_arm = {"", *(arm.name for arm in policy(last, None).arms)}, defaultdict(list)
    for part in view.parts if view.filters.policy == "fair" else ():
        arm = "" if part.segment.arm == MIXED and len(arms) == 1 and part.judged else part.segment.arm
        if arm in arms and policy(part.segment.revision, arm) == policy(last, arm):
            by_arm[arm].append(part)
    for arm, parts in sorted(by_arm.items()):
        given = policy(last, arm).accuracy_budget
        known = [(part, _own_budget(part) if given is None else given) for part in parts if part.sums.lists]
        if known := [(part, budget) for part, budget in known if budget is not None]:
            parts, allowed = map(list, zip(*known, strict=True))
            yield _report(arm, total(parts), float(np.average(allowed, weights=[part.sums.lists for part in parts])))


def _own_budget(part: Part) -> float | None:
    version = part.state.version
    return None if version is None or version.accuracy_budget is None else float(version.accuracy_budget)


def _report(arm: str, sums: Sums, budget: float) -> BudgetReport:
    visitors = sums.visitors.only(sums.visitors.values[:, LISTS] > 0.5)
    lists, named = visitors.values[:, LISTS], visitors.keys != GUEST
    weights = np.where(named, np.minimum(lists, _MOST_OF_MEDIAN * np.median(lists[named]) if named.any() else 0), lists)
    loss, counted = 1 - float(np.average(visitors.values[:, UTILITY] / lists, weights=weights)), int(weights.sum())
    unfit = float(sums.visitors.values[:, UNFIT].sum()) / sums.lists
    status = "missed" if is_over_budget(loss, budget, counted) else "met"
    status = status if counted >= FEWEST_JUDGED else "insufficient_data"
    subject = f"In arm {arm}, lists" if arm else "Lists"
    summary = f"{subject} give up {percent(loss)} of predicted accuracy, and the budget is {percent(budget)}."
    summary += _WORDS[status]
    if unfit:
        summary += f" Targets put an item that hardly suits the shopper into {percent(unfit)} of lists."
    figures = {"accuracy_budget": budget, "predicted_loss": loss, "unfit_rate": unfit, "lists": sums.lists}
    return BudgetReport.model_validate({"arm": arm or None, "status": status, "summary": summary, **figures})
