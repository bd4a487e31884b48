"""An A/B split's arms side by side, and placements likewise."""

from collections.abc import Collection
from typing import Any

import numpy as np

from multifr.audit.consumers import bounded, overall_quality
from multifr.audit.exposure import Exposure
from multifr.audit.figures.consumers import Audience, ratio
from multifr.audit.privacy import Release, release_for
from multifr.audit.replies import ArmComparison, ArmResult, PlacementComparison, PlacementResult
from multifr.audit.view import View, figure, figures
from multifr.measurement.statistics import Comparison, compare


def compare_arms(view: View) -> ArmComparison:
    exposures, release = _exposures(view, "arm"), release_for(view)
    results = _results(view, "arm", exposures, release)
    reply = ArmComparison(
        **view.scope(release.privacy() if release else None),
        results=[ArmResult(arm=arm, **found) for arm, found in results.items()],
    )
    if not results:
        reply.reason = reply.reason or "No list in this window was served under a policy with arms. See PUT /policy."
    elif found := _released_test(release, exposures) if release else _test(view, exposures):
        reply.gap, reply.gap_interval, reply.p_value = found.gap, bounded(found.gap_interval), found.p_value
    return reply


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
            rate = release.clicks_of("segment", field, [name])["click_through_rate"][0]
        else:
            audience = Audience.of(exposure.sums)
            quality = overall_quality(audience, view.splits_among(audience.keys).overall)
            rate = ratio(exposure.clicks.sum(), exposure.slots.sum())
        others = {"uniform_gini": exposure.uniform()["gini"], "click_through_rate": float(rate)}
        results[name] = quality | figures(exposure.headline() | others)
    return results


def _test(view: View, exposures: dict[str, Exposure]) -> Comparison | None:
    audiences = [Audience.of(exposure.sums) for exposure in exposures.values()]
    scores = (each.means["ndcg"][view.splits_among(each.keys).overall.counted] for each in audiences)
    large = [values for values in scores if len(values)]
    if len(large) < 2 or not any(each.has_feedback for each in audiences):
        return None
    return compare(np.concatenate(large), np.repeat(np.arange(len(large)), list(map(len, large))))


def _released_test(release: Release, arms: Collection[str]) -> Comparison | None:
    rows = [row for arm, row in release.rows("segment", "arm").items() if arm in arms]
    return release.compare(rows) if len(rows) > 1 and release.has_feedback else None
