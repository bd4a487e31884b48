"""A period's noisy sums, and the figures that are read from them."""

from collections.abc import Sequence
from math import sqrt
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from multifr.audit.audience import ratio
from multifr.audit.replies import Privacy
from multifr.audit.view import moment
from multifr.data.arrays import Floats, Ints
from multifr.measurement.statistics import LEVEL, Comparison, compare_means, normal_margin

# What a user adds to their row. Each lies between 0 and 1.
USERS, NDCG, SQUARE, ANSWERED, LOSS, FALLBACKS = COLUMNS = range(6)
# In units of the noise.
_LEAST_FEEDBACK = 3

UserTable = Literal["overall", "attribute", "intersection", "segment"]
ItemTable = Literal["item", "attribute", "segment"]
Rows = dict[str, list[float]]


class Release(BaseModel):
    """Noisy sums by kind of table, its name and the row's label. One without a period has none.

    A row of `items` is an item's slots and share of exposure. A row of `clicks` also holds its slots, which are exact
    for all but single items. A row of `spending` is an arm's revenue and its buyers.
    """

    start: float | None = None
    end: float | None = None
    noise: float = 0
    users: dict[UserTable, dict[str, Rows]] = {}
    items: Rows = {}
    clicks: dict[ItemTable, dict[str, Rows]] = {}
    revenue_cap: float | None = None
    revenue: dict[ItemTable, dict[str, dict[str, float]]] = {}
    spending: Rows = {}
    why_none: str = ""

    def tables(self, kind: UserTable) -> dict[str, Rows]:
        return self.users.get(kind, {})

    def rows(self, kind: UserTable, name: str) -> Rows:
        return self.tables(kind).get(name, {})

    @property
    def has_feedback(self) -> bool:
        return any(row[ANSWERED] >= _LEAST_FEEDBACK * self.noise for row in self.rows("overall", "").values())

    def quality(self, kind: UserTable = "overall", name: str = "", label: str = "") -> dict[str, Any]:
        """The fields of `replies.Quality` that a release has."""
        rows = self.rows(kind, name)
        if label not in rows:
            return {}
        means = (np.array(rows[label]) / rows[label][USERS]).clip(0, 1).tolist()
        quality = {"feedback_rate": means[ANSWERED], "utility_kept": 1 - means[LOSS]}
        quality |= {"users": round(rows[label][USERS]), "fallback_rate": means[FALLBACKS]}
        if self.has_feedback:
            ndcg, margin = means[NDCG], self._error(rows[label]) * normal_margin(LEVEL / len(rows))
            quality |= {"ndcg": ndcg, "ndcg_interval": (max(ndcg - margin, 0), min(ndcg + margin, 1))}
        return quality

    def compare(self, rows: Sequence[list[float]], share: float = 1) -> Comparison:
        sums = np.array(rows)
        errors = np.array([self._error(row) for row in rows])
        return compare_means((sums[:, NDCG] / sums[:, USERS]).clip(0, 1), errors, sums[:, USERS], share)

    def _error(self, row: list[float]) -> float:
        """Of a row's NDCG, from its users' spread and from the noise. The spread is noisy too, so it is taken high."""
        users, mean = row[USERS], min(max(row[NDCG] / row[USERS], 0), 1)
        variance = min(max((row[SQUARE] + self.noise) / users - mean**2, 0), 0.25)
        return sqrt(variance / users + self.noise**2 * (1 + mean**2) / users**2)

    def feedback_on(self, kind: ItemTable, name: str, labels: Sequence[str]) -> dict[str, Floats]:
        rows = self.clicks.get(kind, {}).get(name, {})
        clicks, slots = np.array([rows.get(label, (np.nan, 0)) for label in labels]).reshape(-1, 2).T
        earned = self.revenue.get(kind, {}).get(name, {})
        revenue = np.array([earned.get(label, np.nan) for label in labels])
        return {"clicks": clicks, "click_through_rate": ratio(clicks, slots), "revenue": revenue}

    def of_items(self, keys: Ints) -> dict[str, Floats]:
        labels = list(map(str, keys.tolist()))
        slots, shares = np.array([self.items.get(label, (np.nan, np.nan)) for label in labels]).reshape(-1, 2).T
        return {"exposure_share": shares, "impressions": slots, **self.feedback_on("item", "", labels)}

    def spent_in(self, arm: str) -> dict[str, float]:
        if arm not in self.spending:
            return {}
        (revenue, buyers), users = self.spending[arm], self.rows("segment", "arm")[arm][USERS]
        return {"revenue": revenue, "revenue_per_user": revenue / users, "conversion": min(max(buyers / users, 0), 1)}

    def privacy(self) -> Privacy:
        if self.start is None or self.end is None:
            return Privacy(summary=self.why_none)
        start, end = moment(self.start), moment(self.end)
        summary = (
            f"Figures of users, feedback and single items cover {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC, "
            f"and hold random noise of about {self.noise:.0f} users, so that they single nobody out. "
            "Exposure by group is exact."
        )
        if self.revenue_cap:
            summary += f" Revenue counts each user's spending up to {self.revenue_cap:,.10g}."
        return Privacy(start=start, end=end, noise=self.noise, revenue_cap=self.revenue_cap, summary=summary)
