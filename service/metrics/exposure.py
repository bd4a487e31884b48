"""The last hour's shares and targets, worked out in the audit's own process."""

from collections import Counter

import numpy as np

from multifr.audit.replies import Reply
from multifr.audit.scope import View
from multifr.audit.targets import WORST_FIRST, Targets
from multifr.data.groups import POPULARITY
from multifr.service.metrics.counts import Sample

_LARGEST_GROUPS = 20
_WORST_TARGETS = 200


class Samples(Reply):
    samples: list[Sample]


def exposure_samples(view: View) -> Samples:
    return Samples(samples=[sample for sample in _shares(view) + _targets(view) if np.isfinite(sample.value)])


def _shares(view: View) -> list[Sample]:
    item_totals = view.item_totals(view.sums)
    if not item_totals.exposure.any():
        return []
    headline = item_totals.headline(view.item_groups[POPULARITY])
    samples = [Sample(name, {}, headline[name]) for name in ("gini", "coverage")]
    for attribute, grouping in view.item_groups.items():
        shares = grouping.totals(item_totals.exposure) / item_totals.exposure.sum()
        for group in np.argsort(-shares, kind="stable")[:_LARGEST_GROUPS]:
            samples.append(
                Sample("exposure_share", {"attribute": attribute, "group": grouping.labels[group]}, shares[group])
            )
    return samples


def _targets(view: View) -> list[Sample]:
    judged = Targets(view).judged()
    counts = Counter(target.status for target in judged)
    samples = [Sample("targets", {"status": status}, counts[status]) for status in WORST_FIRST]
    for target in (each.report() for each in judged[:_WORST_TARGETS]):
        labels = {"attribute": target.attribute, "group": target.group, "arm": target.arm or ""}
        figures = {
            "target_share": target.share,
            "target_min_share": target.min_share,
            "target_max_share": target.max_share,
            "target_missed": target.status in ("missed", "unreachable"),
        }
        samples += [Sample(name, labels, float(value)) for name, value in figures.items() if value is not None]
    return samples
