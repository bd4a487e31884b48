"""An experiment's arms side by side, and placements likewise."""

from math import inf
from typing import Any

import numpy as np

from multifr.audit.audience import ratio
from multifr.audit.consumers import bounded
from multifr.audit.experiments import describe, members_by_arm
from multifr.audit.exposure import Exposure
from multifr.audit.privacy.steps import FEWEST_LISTS, FEWEST_USERS
from multifr.audit.queries import Filters
from multifr.audit.replies import ArmComparison, ArmResult, PlacementComparison, PlacementResult
from multifr.audit.revenue import Spenders, revenue_tests
from multifr.audit.view import View, figure, figures, measured, moment
from multifr.data.arrays import Ints
from multifr.data.groups import SMALLEST_NAMED_GROUP
from multifr.measurement.sequential import Moments, gap
from multifr.store.events.spending import read_spending
from multifr.store.serving.experiments import Experiment, experiments_between, get_experiment, read_result


def compare_arms(view: View, number: int | None = None) -> ArmComparison:
    """Of that experiment, or else the window's latest. Without a window it is read whole."""
    filters = view.filters
    start, end = (view.window.start if filters.window or filters.start else -inf), view.window.end
    with view.context.store.records.read() as records:
        found = [get_experiment(records, number)] if number else experiments_between(records, start, end, 1)
        kept = read_result(records, found[0].id) if found and view.exact and not filters.of_segments else None
    if not found:
        reason = "No experiment ran in this window. Start one with `arms` in the policy."
        return ArmComparison.model_validate(view.of_revisions(lambda _: False).scope() | {"arms": [], "reason": reason})
    (experiment,) = found
    if kept and start <= experiment.started_at and not _stops_early(filters, experiment):
        reply = ArmComparison.model_validate(kept[filters.policy] | {"final": True})
    else:
        reply = result_of(_from_the_start(view, experiment) if start == -inf else view, experiment)
    return reply if filters.format == "json" else reply.model_copy(update={"arms": []})


def each_experiment(view: View) -> list[ArmComparison]:
    """Those that served any of the view's lists, newest first."""
    with view.context.store.records.read() as records:
        experiments = experiments_between(records, view.window.start, view.window.end)
    return [found for each in experiments if (found := result_of(view, each)).results or found.withheld]


def _stops_early(filters: Filters, experiment: Experiment) -> bool:
    return filters.end is not None and (experiment.ended_at is None or filters.end < moment(experiment.ended_at))


def _from_the_start(view: View, experiment: Experiment) -> View:
    """Looks at a window that slides test ever new users, and one of them will mislead."""
    whole = {"start": moment(experiment.started_at)}
    if experiment.ended_at is not None and not _stops_early(view.filters, experiment):
        whole["end"] = moment(experiment.ended_at)
    return view.with_filters(**whole)


def result_of(view: View, experiment: Experiment) -> ArmComparison:
    """From those of the view's lists that the experiment served."""
    view = view.of_revisions(experiment.covers)
    with view.context.store.records.read() as records:
        entry = describe(records, experiment)
    exposures = _exposures(view, "arm")
    reply = ArmComparison.model_validate(view.scope() | {"arms": [], "experiment": entry} | _withheld(view, "arm"))
    if not exposures and not reply.withheld:
        reply.reason = f"Experiment {experiment.id} has served no {view.filters.policy} list in this window."
    results = {arm: _of_lists(exposure) for arm, exposure in exposures.items()}
    if not view.exact:
        # Tests, and all that an arm's users spent, need single users, whom steps do not hold.
        results = {arm: found | view.quality(exposures[arm].sums) for arm, found in results.items()}
    else:
        members = members_by_arm({arm: exposure.sums.visitors for arm, exposure in exposures.items()})
        scores = []
        for arm, keys in members.items():
            audience = view.audience.only(keys)
            results[arm] |= audience.overall()
            scores += [Moments.of(audience.means["ndcg"])] if len(audience) >= SMALLEST_NAMED_GROUP else []
        if len(scores) > 1 and view.audience.has_feedback:
            reply.gap, interval, reply.p_value = gap(scores)
            reply.gap_interval = bounded(interval)
        spenders = _spenders_by_arm(view, experiment, members)
        spenders = {arm: each for arm, each in spenders.items() if len(each.keys) >= SMALLEST_NAMED_GROUP}
        tests = revenue_tests(spenders, entry.arms[0].arm, has_ended=experiment.ended_at is not None)
        for arm, each in spenders.items():
            results[arm] |= each.figures() | {"revenue_test": tests.get(arm)}
    reply.arms = reply.results = [ArmResult(arm=arm, **found) for arm, found in results.items()]
    return reply


def _spenders_by_arm(view: View, experiment: Experiment, members: dict[str, Ints]) -> dict[str, Spenders]:
    """Empty if nobody bought anything."""
    start = max(view.window.start, experiment.started_at)
    # What was received before the end had happened by then, whatever the shop's clock says.
    end = view.window.end if _stops_early(view.filters, experiment) else inf
    with view.context.store.records.read() as records:
        spent = read_spending(records, start, end, received_by=experiment.ended_at or inf)
    spenders = {arm: Spenders.of(keys, spent) for arm, keys in members.items()}
    return spenders if any(np.any(each.bought) for each in spenders.values()) else {}


def compare_placements(view: View) -> PlacementComparison:
    """There is no test, since users are not assigned to placements by chance."""
    exposures = _exposures(view, "placement")
    whole, results = sum(each.exposure.sum() for each in exposures.values()), []
    for name, exposure in exposures.items():
        found = view.quality(exposure.sums) | _of_lists(exposure) | measured(exposure.sums)
        found["lists"] = exposure.sums.lists
        share = figure(float(ratio(exposure.exposure.sum(), whole)))
        results.append(PlacementResult(placement=name, exposure_share=share, **found))
    return PlacementComparison(**view.scope() | _withheld(view, "placement"), results=results)


def _withheld(view: View, field: str) -> dict[str, Any]:
    if not (names := view.withheld(field)):
        return {}
    unnamed = "the main policy" if field == "arm" else "lists without a placement"
    which = ", ".join(f"{field} {name}" if name else unnamed for name in names)
    why = f"too few lists in this period for a separate step, which takes {FEWEST_LISTS} lists and {FEWEST_USERS} users"
    return {"withheld": names, "reason": f"Figures are withheld for {which}: there were {why}."}


def _exposures(view: View, field: str) -> dict[str, Exposure]:
    return {name: Exposure(view, parts) for name, parts in view.parts_by(field).items()}


def _of_lists(exposure: Exposure) -> dict[str, Any]:
    others = {f"uniform_{name}": value for name, value in exposure.uniform().items() if name != "coverage"}
    others["click_through_rate"] = float(ratio(exposure.clicks.sum(), exposure.slots.sum()))
    found = figures(exposure.headline() | others | {"list_revenue": exposure.revenue})
    return found | {"under_shown": figures(exposure.under_shown())}
