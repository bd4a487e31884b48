"""The producer side of a reply."""

from collections.abc import Collection

import numpy as np

from multifr.audit.figures.producers import ItemTotals
from multifr.audit.queries import FairnessQuery
from multifr.audit.replies import Lorenz, Producer, ProducerAttribute, ProducerGroup, Uniform
from multifr.audit.scope import View, figure, figures, row_of
from multifr.data.groups import POPULARITY
from multifr.measurement import metrics


def producer_side(view: View, query: FairnessQuery, attributes: Collection[str]) -> Producer:
    item_totals, popularity = view.item_totals(view.sums), view.item_groups[POPULARITY]
    return Producer(
        items=int(view.listable.sum()),
        slots=round(item_totals.slots.sum()),
        **figures(item_totals.headline(popularity)),
        exposure_gini=figure(metrics.gini(item_totals.exposure[view.listable])),
        diversity=figure(metrics.diversity(item_totals.slots, popularity)),
        uniform=Uniform(**figures(item_totals.uniform())),
        lorenz=Lorenz(**item_totals.lorenz()),
        attributes={name: _attribute(view, item_totals, name, query) for name in attributes},
    )


def _attribute(view: View, item_totals: ItemTotals, name: str, query: FairnessQuery) -> ProducerAttribute:
    grouping = view.item_groups[name]
    labels, columns = grouping.completed.labels, item_totals.groups(grouping, view.merit)
    rows = np.flatnonzero((columns["items"] > 0) | (columns["impressions"] > 0))
    if query.is_paged(len(rows)):
        rows = rows[np.argsort(-columns["exposure_share"][rows], kind="stable")]
    page, next_offset = query.page(len(rows))
    return ProducerAttribute(
        disparity=figure(item_totals.disparity(grouping)),
        total_groups=len(rows),
        next_offset=next_offset,
        groups=[ProducerGroup(group=labels[row], **row_of(columns, row)) for row in rows[page]],
    )
