"""One item's exposure over time."""

from datetime import datetime

from pydantic import Field

from multifr.audit.queries import SeriesQuery
from multifr.audit.replies import Reply, Scope
from multifr.audit.series import in_steps
from multifr.audit.view import View, moment, total
from multifr.store.log.sums import EXPOSURE, SLOTS
from multifr.store.rows import Id


class ItemQuery(SeriesQuery):
    item_id: Id = Field(examples=["50"])


class ItemPoint(Reply):
    start: datetime
    impressions: int | None = Field(examples=[12])
    exposure_share: float | None = Field(examples=[0.002])
    """Of all items' exposure in this step."""


class ItemSeries(Scope):
    step_seconds: int = Field(examples=[3600])
    points: list[ItemPoint]
    """Steps without lists are left out."""


def item_series(view: View, key: int, query: SeriesQuery) -> ItemSeries:
    step, steps = in_steps(view, query)
    points = []
    for start, parts in steps:
        items = total(parts).items
        own, everybodys = items.values[items.keys == key].sum(axis=0), items.values[:, EXPOSURE].sum()
        share = float(own[EXPOSURE] / everybodys) if everybodys else None
        points.append(ItemPoint(start=moment(start), impressions=round(own[SLOTS]), exposure_share=share))
    return ItemSeries(**view.scope(), step_seconds=step, points=points)
