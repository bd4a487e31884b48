"""The producer side of a reply."""

from collections.abc import Collection
from typing import Any

import numpy as np

from multifr.audit.audience import ratio
from multifr.audit.exposure import Exposure
from multifr.audit.queries import Paged
from multifr.audit.replies import (
    Lorenz,
    Producer,
    ProducerAttribute,
    ProducerGroup,
    UnderShown,
    Uniform,
    VisitorsExposure,
)
from multifr.audit.view import View, figure, figures, row_of
from multifr.data.arrays import Floats, Ints
from multifr.measurement.metrics import producer_disparity


def producer_side(view: View, exposure: Exposure, query: Paged, attributes: Collection[str]) -> Producer:
    return Producer(
        items=int(exposure.listable.sum()),
        slots=round(exposure.slots.sum()),
        **figures(exposure.headline()),
        under_shown=UnderShown(**figures(exposure.under_shown())),
        diversity=figure(exposure.diversity()),
        **_by_visitors(view, exposure),
        uniform=Uniform(**figures(exposure.uniform())),
        lorenz=Lorenz(**exposure.lorenz()),
        attributes={name: _attribute(exposure, name, query) for name in attributes},
    )


def group_figures(exposure: Exposure, attribute: str) -> tuple[Ints, dict[str, Floats]]:
    """The groups that had an item to list, and the figures of all groups."""
    columns = exposure.groups(attribute)
    return np.flatnonzero(columns["items"]), columns


def _by_visitors(view: View, whole: Exposure) -> dict[str, Any]:
    """Crawlers' lists would make exposure look more even than people found it."""
    parts, found = view.parts_by("newcomer"), {}
    for name, is_new in (("known_visitors", False), ("newcomers", True)) if len(parts) > 1 else ():
        own = Exposure(view, parts[is_new])
        shown = own.headline() | {"exposure_share": float(ratio(own.exposure.sum(), whole.exposure.sum()))}
        found[name] = VisitorsExposure(lists=own.sums.lists, **figures(shown))
    return found


def _attribute(exposure: Exposure, name: str, query: Paged) -> ProducerAttribute:
    labels, (rows, columns) = exposure.labels(name), group_figures(exposure, name)
    if query.is_paged(len(rows)):
        rows = rows[np.argsort(-columns["exposure_share"][rows], kind="stable")]
    page, next_offset = query.page(len(rows))
    labelled = [columns[share][:-1] for share in ("exposure_share", "target_share")]
    return ProducerAttribute(
        disparity=figure(producer_disparity(*(ratio(each, each.sum()) for each in labelled))) if labels[:-1] else None,
        total_groups=len(rows),
        next_offset=next_offset,
        groups=[ProducerGroup(group=labels[row], **row_of(columns, row)) for row in rows[page]],
    )
