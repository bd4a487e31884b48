"""The audit's main figures over time."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from multifr.audit.exposure import Exposure
from multifr.audit.queries import SeriesQuery, seconds
from multifr.audit.replies import Point, Series, Share
from multifr.audit.targets import JudgedTarget, Targets, TargetSums
from multifr.audit.view import Part, View, figure, figures, moment
from multifr.store.clock import DAY, HOUR, floor_to
from multifr.store.log.sums import Sums

_STEPS = (1, 5, 15, 60, 300, 900, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY)
_USUAL_POINTS, _MOST_POINTS = 40, 400
_LISTS_READ_AT_ONCE = 1_000_000
_MOST_TARGETS = 20
_OVERALL = ("users", "ndcg", "feedback_rate", "utility_kept")


def series(view: View, query: SeriesQuery) -> Series:
    (step, steps), targets = in_steps(view, query), Targets(view)
    points, so_far = [], targets.sums(())
    for start, parts in steps:
        own = targets.sums(parts)
        so_far = own.after(so_far)
        points.append(_point(view, start, step, parts, _of_targets(targets, own, so_far)))
    return Series(**view.scope(), step_seconds=step, points=points)


def in_steps(view: View, query: SeriesQuery) -> tuple[int, Iterator[tuple[int, list[Part]]]]:
    """The seconds in a step, and the start and the lists of each step that has any."""
    first, last = view.extent()
    step = _step(view, query, last - first)
    starts = range(floor_to(first, step), floor_to(last, step) + 1, step) if view.parts else range(0)
    at_once = max(len(starts) * _LISTS_READ_AT_ONCE // max(view.sums.lists, 1), 1)
    batches = (starts[place : place + at_once] for place in range(0, len(starts), at_once))
    found = (zip(some, view.parts_between([*some, some[-1] + step]), strict=True) for some in batches)
    return step, ((start, parts) for batch in found for start, parts in batch if parts)


def _step(view: View, query: SeriesQuery, length: float) -> int:
    window = view.window
    least = max(seconds(query.step or "1s"), length / (_MOST_POINTS if query.step else _USUAL_POINTS))
    if window.start < window.expired_before or (least > HOUR and not view.exact and not query.step):
        # Only hours and days have a release of figures by users' attributes.
        least = max(least, DAY)
    return next((step for step in _STEPS if step >= least), _STEPS[-1])


def _point(view: View, start: int, step: int, parts: list[Part], of_targets: dict[str, Any]) -> Point:
    exposure = Exposure(view, parts)
    uniform = exposure.uniform()
    return Point(
        start=moment(start),
        lists=exposure.sums.lists,
        **figures(exposure.headline()),
        uniform_exposure_gini=figure(uniform["exposure_gini"]),
        uniform_gini=figure(uniform["gini"]),
        **_quality(view, start, step, exposure.sums),
        **of_targets,
    )


def _of_targets(targets: Targets, own: TargetSums, so_far: TargetSums) -> dict[str, Any]:
    """One step has too few lists to judge a small seller, so rules for every group count all lists so far."""
    shown = sorted(islice(targets.on(own, named_first=True), _MOST_TARGETS), key=lambda each: each.term.start)
    return {"target_shares": list(map(_share, shown)), "rule_progress": list(targets.progress(so_far))}


def _share(target: JudgedTarget) -> Share:
    return Share.model_validate(target.report().model_dump(include=set(Share.model_fields)))


def _quality(view: View, start: int, step: int, sums: Sums) -> dict[str, Any]:
    overall, by_group = view.quality(sums), view.quality_of_groups_in(start, step, sums).ndcg_of_small_attributes()
    group_ndcg = {name: figures(groups) for name, groups in by_group.items()}
    return {"group_ndcg": group_ndcg, **{name: overall.get(name) for name in _OVERALL}}
