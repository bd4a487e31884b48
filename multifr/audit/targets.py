"""Judging each target on the lists that were served while it was set."""

from collections import defaultdict
from math import sqrt
from typing import Literal, NamedTuple

from multifr.audit.figures.tallies import Sums
from multifr.audit.replies import TargetReport
from multifr.audit.scope import View
from multifr.data.arrays import Floats
from multifr.fairness.targets import Bound, resolve_targets

Status = Literal["missed", "unreachable", "insufficient_data", "met"]
WORST_FIRST: tuple[Status, ...] = ("missed", "unreachable", "insufficient_data", "met")

_FEWEST_LISTS = 50
# A new target's price starts at nothing. Until it has risen, the group falls short by up to this many lists' exposure.
_SETTLING_LISTS, _SETTLING_SHORTFALL = 2000, 30
# The variance of a group's share of one list is about this many times p(1 − p): Σw² / (Σw)² of the ranks' weights.
_VARIANCE_PER_LIST = 0.11
_WORDS = {
    "met": "met",
    "missed": "missed",
    "unreachable": "unreachable, since too few items could meet it",
    "insufficient_data": "too few lists to tell",
}


class Judged(NamedTuple):
    bound: Bound
    arm: str | None
    share: float | None
    lists: int
    status: Status

    def report(self) -> TargetReport:
        bound = self.bound
        limits = (("at least", bound.min_share), ("at most", bound.max_share))
        wanted = " and ".join(f"{words} {_percent(share)}" for words, share in limits if share is not None)
        has = "" if self.share is None else f" has {_percent(self.share)} of exposure, and"
        where = f"In arm {self.arm}, " if self.arm else ""
        return TargetReport(
            attribute=bound.attribute,
            group=bound.group,
            arm=self.arm,
            min_share=bound.min_share,
            max_share=bound.max_share,
            share=self.share,
            lists=self.lists,
            status=self.status,
            summary=f"{where}{bound.attribute} {bound.group}{has} should have {wanted}: {_WORDS[self.status]}.",
        )


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.01 or share == 0 else f"{100 * share:.2g}%"


class Shares:
    """Groups' shares of some lists' capped exposure."""

    def __init__(self, view: View, sums: Sums) -> None:
        self.lists = sums.lists
        self._groupings = view.item_groups
        self._exposure = view.item_totals(sums).capped_exposure
        self._total = float(self._exposure.sum())
        self._totals: dict[str, Floats] = {}

    def of(self, bound: Bound) -> float | None:
        if self._total <= 0:
            return None
        grouping = self._groupings.get(bound.attribute)
        if grouping is None or (group := grouping.find(bound.group)) is None:
            return 0.0
        if bound.attribute not in self._totals:
            self._totals[bound.attribute] = grouping.totals(self._exposure)
        return float(self._totals[bound.attribute][group] / self._total)


class Targets:
    def __init__(self, view: View) -> None:
        self._view = view
        self._resolved: dict[str, dict[Bound, None]] = {}

    def current(self) -> dict[Bound, str | None]:
        """Each target at the window's end, and the arm that has it if the main policy does not."""
        view = self._view
        arms = ["", *(arm.name for arm in view.context.policy(view.revision, None).arms)]
        found: dict[Bound, str | None] = {}
        for arm in arms if view.filters.arm is None else [view.filters.arm]:
            for bound in self._resolved[self._rules(view.revision, arm)]:
                found.setdefault(bound, arm or None)
        return found

    def judged(self) -> list[Judged]:
        """The worst first."""
        view, current = self._view, self.current()
        if not current:
            return []
        under = defaultdict(list)
        for number, sums in view.by_segment.items():
            under[self._rules(view.segments[number].revision, view.segments[number].arm)].append(sums)
        shares: dict[tuple[str, ...], Shares] = {}
        judged = []
        for bound, arm in current.items():
            had_it = tuple(rules for rules in under if bound in self._resolved[rules])
            if had_it not in shares:
                shares[had_it] = Shares(view, Sums.total([sums for rules in had_it for sums in under[rules]]))
            share, lists = shares[had_it].of(bound), shares[had_it].lists
            judged.append(Judged(bound, arm, share, lists, _status(bound, share, lists)))
        return sorted(judged, key=lambda target: WORST_FIRST.index(target.status))

    def _rules(self, revision: int, arm: str) -> str:
        """Resolves a policy's targets once for all the revisions that share them, and returns their key."""
        view = self._view
        policy = view.context.policy(revision, arm)
        rules = policy.model_dump_json(include={"targets", "blocked"})
        if rules not in self._resolved:
            self._resolved[rules] = dict.fromkeys(resolve_targets(policy, view.catalogue, view.model))
        return rules


def _status(bound: Bound, share: float | None, lists: int) -> Status:
    if share is not None and lists >= _FEWEST_LISTS and bound.status(share) == "met":
        return "met"
    if not bound.reachable:
        return "unreachable"
    if share is None or lists < _FEWEST_LISTS:
        return "insufficient_data"
    limit = min(max(share, bound.min_share or 0.0), 1.0 if bound.max_share is None else bound.max_share)
    shortfall = abs(share - limit)
    settling = lists < _SETTLING_LISTS and shortfall * lists < _SETTLING_SHORTFALL
    by_chance = shortfall < 2 * sqrt(_VARIANCE_PER_LIST * limit * (1 - limit) / lists)
    return "insufficient_data" if settling or by_chance else "missed"
