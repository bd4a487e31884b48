"""The last hour's shares and targets, worked out in the audit's own process."""

from collections import Counter

import numpy as np

from multifr.audit.budget import budgets
from multifr.audit.exposure import Exposure
from multifr.audit.replies import Reply
from multifr.audit.targets import WORST_FIRST, Targets
from multifr.audit.view import View
from multifr.service.metrics.counts import MetricSample
from multifr.store.log.sums import EXPOSURE

_LARGEST_GROUPS = 20
_WORST_TARGETS = 200


class Samples(Reply):
    samples: list[MetricSample]


def exposure_samples(view: View) -> Samples:
    return Samples(
        samples=[sample for sample in _shares(view) + _targets(view) + _budgets(view) if np.isfinite(sample.value)]
    )


def _shares(view: View) -> list[MetricSample]:
    exposure = Exposure(view, view.parts)
    if not exposure.exposure.any():
        return []
    headline = exposure.headline()
    samples = [MetricSample(name, {}, headline[name]) for name in ("exposure_gini", "gini", "coverage")]
    for attribute in exposure.groupings:
        labels, shares = (
            exposure.labels(attribute),
            exposure.by_group(attribute)[:-1, EXPOSURE] / exposure.exposure.sum(),
        )
        for group in np.argsort(-shares, kind="stable")[:_LARGEST_GROUPS]:
            samples.append(
                MetricSample("exposure_share", {"attribute": attribute, "group": labels[group]}, shares[group])
            )
    return samples


def _budgets(view: View) -> list[MetricSample]:
    return [
        MetricSample(name, {"arm": spent.arm or ""}, float(value))
        for spent in budgets(view)
        for name, value in (("predicted_loss", spent.predicted_loss), ("over_budget", spent.status == "missed"))
    ]


def _targets(view: View) -> list[MetricSample]:
    judged = [target for target in Targets(view).judged() if target.in_force]
    counts = Counter(target.status for target in judged)
    samples = [MetricSample("targets", {"status": status}, counts[status]) for status in WORST_FIRST]
    for target in (each.report() for each in judged[:_WORST_TARGETS]):
        labels = {"attribute": target.attribute, "group": target.group, "arm": target.arm or ""}
        labels |= {"placement": target.placement} if target.placement else {}
        figures = {
            "target_share": target.share,
            "target_min_share": target.min_share,
            "target_max_share": target.max_share,
            "target_missed": target.status in ("missed", "unreachable"),
        }
        samples += [MetricSample(name, labels, float(value)) for name, value in figures.items() if value is not None]
    return samples
