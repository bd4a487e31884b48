"""An A/B split's arms, side by side."""

from collections import defaultdict

import numpy as np

from multifr.audit.consumers import bounded, overall_quality
from multifr.audit.figures.consumers import Audience
from multifr.audit.figures.splits import Split
from multifr.audit.figures.tallies import Sums
from multifr.audit.replies import ArmComparison, ArmResult
from multifr.audit.scope import View, figure, figures
from multifr.data.groups import POPULARITY
from multifr.measurement.statistics import compare


def compare_arms(view: View) -> ArmComparison:
    """Only lists of revisions that had arms count, or the traffic from before a test would pass for its control."""
    by_arm = defaultdict(list)
    for number, part in view.by_segment.items():
        segment = view.segments[number]
        if view.context.policy(segment.revision, None).arms:
            by_arm[segment.arm].append(part)
    sums = {arm: Sums.total(by_arm[arm]) for arm in sorted(by_arm)}
    audiences = {arm: Audience.of(total) for arm, total in sums.items()}
    overall = {arm: view.splits_among(audience.keys).overall for arm, audience in audiences.items()}
    results = [_arm(view, arm, sums[arm], audiences[arm], overall[arm]) for arm in sums]
    reply = ArmComparison(**view.scope(), results=results)
    large = [audiences[arm].means["ndcg"][split.counted] for arm, split in overall.items() if split.counted.any()]
    if not sums:
        reply.reason = reply.reason or "No list in this window was served under a policy with arms. See PUT /policy."
    elif len(large) > 1 and any(audience.has_feedback for audience in audiences.values()):
        found = compare(np.concatenate(large), np.repeat(np.arange(len(large)), list(map(len, large))))
        reply.gap, reply.gap_interval, reply.p_value = found.gap, bounded(found.gap_interval), found.p_value
    return reply


def _arm(view: View, name: str, sums: Sums, audience: Audience, overall: Split) -> ArmResult:
    item_totals = view.item_totals(sums)
    return ArmResult(
        arm=name,
        **overall_quality(audience, overall),
        **figures(item_totals.headline(view.item_groups[POPULARITY])),
        uniform_gini=figure(item_totals.uniform()["gini"]),
        click_through_rate=figure(item_totals.clicks.sum() / item_totals.slots.sum())
        if item_totals.slots.any()
        else None,
    )
