"""An A/B split's arms side by side, and placements likewise."""

from collections.abc import Collection
from itertools import takewhile
from typing import Any

import numpy as np

from multifr.audit.audience import Audience, ratio
from multifr.audit.consumers import bounded, overall_quality
from multifr.audit.exposure import Exposure
from multifr.audit.privacy import Release, release_for
from multifr.audit.replies import ArmComparison, ArmResult, PlacementComparison, PlacementResult
from multifr.audit.revenue import revenue_tests, spenders_by_arm
from multifr.audit.view import View, figure, figures, moment
from multifr.data.groups import SMALLEST_NAMED_GROUP
from multifr.measurement.sequential import Moments
from multifr.measurement.statistics import Comparison, compare
from multifr.store.policies import PolicyRevision, revisions_between


def compare_arms(view: View) -> ArmComparison:
    view = _of_whole_split(view)
    exposures, release = _exposures(view, "arm"), release_for(view)
    results = _results(view, "arm", exposures, release)
    # A verdict on revenue needs a window that grows from the split's start, which no fixed period is.
    money: dict[str, dict[str, Any]] = {arm: release.spent_in(arm) for arm in results} if release else _revenue(view)
    rows = [ArmResult(arm=arm, **found, **money.get(arm, {})) for arm, found in results.items()]
    scope = view.scope(release.privacy() if release else None)
    scope["arms"] = rows if view.filters.format == "json" else []
    reply = ArmComparison(**scope, results=rows)
    if not results:
        reply.reason = reply.reason or "No list in this window was served under a policy with arms. See PUT /policy."
    elif found := _released_test(release, exposures) if release else _test(view, exposures):
        reply.gap, reply.gap_interval, reply.p_value = found.gap, bounded(found.gap_interval), found.p_value
    return reply


def _of_whole_split(view: View) -> View:
    """Unless a window was asked for. Looks at a sliding window test ever new users, and one will mislead."""
    filters, start = view.filters, view.window.start
    if filters.window or filters.start:
        return view
    with view.context.store.records.read() as records:
        latest_first = revisions_between(records, 0, view.window.end)[::-1]
    names = _arm_names(latest_first[0])
    *_, first = takewhile(lambda revision: _arm_names(revision) == names, latest_first)
    if not names or (first.changed_at or start) >= start:
        return view
    whole = filters.model_copy(update={"start": moment(first.changed_at or start), "end": moment(view.window.end)})
    return View(view.context, view.traffic, whole, view.active, view.exact)


def _arm_names(revision: PolicyRevision) -> list[str]:
    return [arm["name"] for arm in revision.policy.get("arms") or ()]


def _revenue(view: View) -> dict[str, dict[str, Any]]:
    arms = {arm: each for arm, each in spenders_by_arm(view).items() if len(each.keys) >= SMALLEST_NAMED_GROUP}
    named = [name for revision in view.revisions[::-1] for name in _arm_names(revision) if name in arms]
    tests = revenue_tests(
        {arm: Moments.of(each.revenue) for arm, each in arms.items()},
        {arm: float(np.count_nonzero(each.revenue)) for arm, each in arms.items()},
        baseline="" if "" in view.parts_by("arm") else next(iter(named), ""),
    )
    return {arm: each.figures() | {"revenue_test": tests.get(arm)} for arm, each in arms.items()}


def compare_placements(view: View) -> PlacementComparison:
    """There is no test, since users are not assigned to placements by chance."""
    exposures, release = _exposures(view, "placement"), release_for(view)
    whole, results = sum(each.exposure.sum() for each in exposures.values()), []
    for name, found in _results(view, "placement", exposures, release).items():
        found |= {"lists": exposures[name].sums.lists, "users": None if release else found["users"]}
        share = figure(float(ratio(exposures[name].exposure.sum(), whole)))
        results.append(PlacementResult(placement=name, exposure_share=share, **found))
    return PlacementComparison(**view.scope(release.privacy() if release else None), results=results)


def _exposures(view: View, field: str) -> dict[str, Exposure]:
    return {name: Exposure(view, parts) for name, parts in view.parts_by(field).items()}


def _results(view: View, field: str, exposures: dict[str, Exposure], release: Release | None) -> dict[str, Any]:
    results = {}
    for name, exposure in exposures.items():
        if release:
            quality = release.quality("segment", field, name)
            rate = release.feedback_on("segment", field, [name])["click_through_rate"][0]
        else:
            audience = Audience.of(exposure.sums)
            quality = overall_quality(audience, view.breakdowns_among(audience.keys).overall)
            rate = ratio(exposure.clicks.sum(), exposure.slots.sum())
        others = {f"uniform_{name}": value for name, value in exposure.uniform().items() if name != "coverage"}
        others["click_through_rate"] = float(rate)
        results[name] = quality | figures(exposure.headline() | others)
    return results


def _test(view: View, exposures: dict[str, Exposure]) -> Comparison | None:
    audiences = [Audience.of(exposure.sums) for exposure in exposures.values()]
    scores = (each.means["ndcg"][view.breakdowns_among(each.keys).overall.counted] for each in audiences)
    large = [values for values in scores if len(values)]
    if len(large) < 2 or not any(each.has_feedback for each in audiences):
        return None
    return compare(np.concatenate(large), np.repeat(np.arange(len(large)), list(map(len, large))))


def _released_test(release: Release, arms: Collection[str]) -> Comparison | None:
    rows = [row for arm, row in release.rows("segment", "arm").items() if arm in arms]
    return release.compare(rows) if len(rows) > 1 and release.has_feedback else None
