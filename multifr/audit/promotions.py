"""What each promotion's items got while it ran. A list's policy, placement and time say which promotions it had."""

from collections import defaultdict
from itertools import pairwise
from math import inf

import numpy as np

from multifr.audit.replies import PromotionReport
from multifr.audit.view import Part, View, total
from multifr.audit.words import percent
from multifr.data.arrays import Floats
from multifr.fairness.changes import describe_promotion
from multifr.fairness.merchandising import promoted_keys
from multifr.fairness.policy import Promotion
from multifr.store.entities.ids import keys_of_items
from multifr.store.log.sums import CLICKS, EXPOSURE, REVENUE, SLOTS, TallyKind


def promotions(view: View) -> list[PromotionReport]:
    """One that was changed under the same name counts as it was at each list's time, and is described as it is last."""
    numbers = {each.revision for each in view.revisions} | {part.segment.revision for part in view.parts}
    policies = {number: view.context.policy(number, None) for number in sorted(numbers)}
    every, window = [each for policy in policies.values() for each in policy.promotions], view.window
    latest = {each.name: each for each in every if each.period[0] < window.end and each.period[1] > window.start}
    if not latest:
        return []
    keys = view.context.store.records.fetch(keys_of_items, {i for policy in policies.values() for i in policy.item_ids})
    cuts = [window.start, *sorted({t for each in every for t in each.period if window.start < t < window.end}), inf]
    periods = view.parts_between(cuts) if len(cuts) > 2 else [view.parts]
    covered, got = defaultdict[str, list[Part]](list), defaultdict[str, Floats](lambda: np.zeros(TallyKind.ITEMS.width))
    for (start, _), parts in zip(pairwise(cuts), periods, strict=True):
        for part in parts:
            for each in policies[part.segment.revision].promotions:
                if each.in_force(part.segment.placement, start):
                    items, own = part.sums.items, promoted_keys(each, keys, part.state.groupings)
                    got[each.name] += items.values[np.isin(items.keys, own)].sum(axis=0)
                    covered[each.name].append(part)
    reports = [_report(view, each, covered[name], got[name].tolist()) for name, each in latest.items()]
    return sorted(reports, key=lambda report: -(report.exposure_share or 0))


def _report(view: View, promotion: Promotion, parts: list[Part], got: list[float]) -> PromotionReport:
    sums, rule = total(parts), describe_promotion(promotion)
    share, in_lists = (
        got[EXPOSURE] / whole if (whole := float(each.items.values[:, EXPOSURE].sum())) else None
        for each in (view.sums, sums)
    )
    outcome = "It has been in no list that counts here."
    if share is not None and in_lists is not None:
        outcome = (
            f"Its items got {percent(share)} of all exposure, and {percent(in_lists)} in its {sums.lists:,} lists."
        )
    shown = view.shows_feedback(sums)
    return PromotionReport(
        name=promotion.name,
        rule=rule,
        lists=sums.lists,
        exposure_share=share,
        share_in_its_lists=in_lists,
        impressions=round(got[SLOTS]),
        clicks=round(got[CLICKS]) if shown else None,
        revenue=round(got[REVENUE], 6) if shown else None,
        summary=f"Promotion {promotion.name}: {rule}. {outcome}",
    )
