"""One period's sums by users' attributes, under the Gaussian mechanism, and the figures that are read from them.

A user adds a vector of bounded length to each table, and the noise equals the length of them all. So a release is
1-GDP (Dong, Roth and Su 2022), but for the chance that a row of one user is named.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import permutations
from math import sqrt
from secrets import SystemRandom

import numpy as np
from pydantic import BaseModel
from scipy.special import ndtri

from multifr.audit.audience import Audience
from multifr.audit.breakdowns import SMALL_ATTRIBUTE, USUAL_INTERSECTIONS, Breakdown, crossed_name, usual_pairs
from multifr.audit.quality import INTERSECTIONS_PART, GroupTable, Pair
from multifr.audit.replies import Privacy
from multifr.data.arrays import Floats, Ints
from multifr.data.groups import UNKNOWN, Grouping
from multifr.measurement.statistics import compare_means
from multifr.store.log.sums import sum_rows

# What a user adds to their row. Each lies between 0 and 1.
USERS, NDCG, SQUARE, ANSWERED, LOSS, FALLBACKS = COLUMNS = range(6)
# In any table of a release.
CHANCE_OF_NAMING_ONE = 5e-7
# In units of the noise.
_LEAST_FEEDBACK = 3

Rows = dict[str, list[float]]


class Release(BaseModel):
    """Noisy sums by kind of table, its name and the row's label. One without a period has none, and says why."""

    start: float | None = None
    end: float | None = None
    noise: float = 0
    users: dict[str, dict[str, Rows]] = {}
    why_none: str = "too few users were served"

    def _tables(self, kind: str) -> dict[str, Rows]:
        return self.users.get(kind, {})

    @property
    def has_rows(self) -> bool:
        return any(self._tables("attribute").values())

    def usual_pairs(self) -> Sequence[Pair]:
        pairs = permutations(self._tables("attribute"), 2)
        return [pair for pair in pairs if crossed_name(*pair) in self._tables("intersection")]

    def by_attribute(self, name: str) -> GroupTable:
        return self._table("attribute", name, 1 - INTERSECTIONS_PART)

    def by_intersection(self, pair: Pair, among: int) -> GroupTable:
        return self._table("intersection", crossed_name(*pair), INTERSECTIONS_PART)

    def ndcg_of_small_attributes(self) -> dict[str, dict[str, float]]:
        tables = {name: self.by_attribute(name) for name in self._tables("attribute")}
        return {
            name: {table.labels[row]: table.columns["ndcg"][row] for row in table.compared}
            for name, table in tables.items()
            if len(table.compared) <= SMALL_ATTRIBUTE
        }

    def _table(self, kind: str, name: str, share: float) -> GroupTable:
        """The tables of a kind have `share` of the chance of a false alarm between them."""
        rows = self._tables(kind).get(name, {})
        sums = np.array(list(rows.values())).reshape(-1, len(COLUMNS))
        users, means = sums[:, USERS], (sums / sums[:, [USERS]]).clip(0, 1).T
        has_feedback = sums[:, ANSWERED].sum() > _LEAST_FEEDBACK * self.noise * sqrt(len(rows))
        columns = {
            "users": users.round(),
            "ndcg": means[NDCG] if has_feedback else np.full(len(rows), np.nan),
            "feedback_rate": means[ANSWERED],
            "utility_kept": 1 - means[LOSS],
            "fallback_rate": means[FALLBACKS],
        }
        compared = np.flatnonzero([label != UNKNOWN for label in rows])
        unknown = round(rows[UNKNOWN][USERS]) if UNKNOWN in rows else None
        if len(compared) < 2 or not has_feedback:
            return GroupTable(list(rows), columns, compared, unknown)
        # The users' spread is noisy too, so it is taken high.
        variances = ((sums[:, SQUARE] + self.noise) / users - means[NDCG] ** 2).clip(0, 0.25)
        errors = np.sqrt(variances / users + self.noise**2 * (1 + means[NDCG] ** 2) / users**2)
        found = compare_means(means[NDCG, compared], errors[compared], users[compared], share / len(self._tables(kind)))
        return GroupTable(list(rows), columns, compared, unknown, found)

    def privacy(self) -> Privacy:
        if self.start is None or self.end is None or not self.has_rows:
            return Privacy(summary=f"Figures by users' attributes are withheld, since {self.why_none}.")
        start, end = (datetime.fromtimestamp(each, UTC) for each in (self.start, self.end))
        summary = (
            f"Figures by users' attributes cover {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC, and hold random "
            f"noise of about {self.noise:.0f} users."
        )
        return Privacy(noisy_from=start, noisy_to=end, noise=self.noise, summary=summary)


def draw(audience: Audience, groupings: Mapping[str, Grouping], start: float, end: float) -> Release:
    """Each release tells a little more, so the caller must keep this one and draw no second."""
    tables = max(len(groupings) + min(USUAL_INTERSECTIONS, len(groupings) * (len(groupings) - 1) // 2), 1)
    noise, values = sqrt(len(COLUMNS) * tables), _contributions(audience)
    # Rounding may add half a hundredth.
    fewest_users = 1.005 - noise * ndtri(CHANCE_OF_NAMING_ONE / tables)
    gauss = np.vectorize(SystemRandom().gauss, [np.float64])

    def table(labels: Sequence[str], rows: Ints) -> Rows:
        """A user whose row is -1 is in none."""
        distinct, places = np.unique(rows[rows >= 0], return_inverse=True)
        # The last digits of a float would tell something of the sum beneath the noise.
        sums = gauss(sum_rows(values[rows >= 0], places, len(distinct)), noise).round(2)
        return {labels[distinct[row]]: sums[row].tolist() for row in np.flatnonzero(sums[:, USERS] >= fewest_users)}

    breakdowns = {name: Breakdown.of(grouping.completed, audience.keys) for name, grouping in groupings.items()}
    # `completed` ends with the unknown, which is also the row of those who are newer than the labels.
    rows = {name: each.rows.clip(max=len(each.labels) - 1) for name, each in breakdowns.items()}
    alone = {name: table(breakdowns[name].labels, rows[name]) for name in rows}
    crossed = {}
    # The cells follow from the noisy tables alone. Chosen by their true sizes, they would tell those.
    for a, b in usual_pairs({name: len(named.keys() - {UNKNOWN}) for name, named in alone.items()}):
        cells = [(x, y) for x in alone[a] for y in alone[b] if UNKNOWN not in (x, y)]
        places = np.full(len(values), -1)
        for place, (x, y) in enumerate(cells):
            places[(rows[a] == breakdowns[a].labels.index(x)) & (rows[b] == breakdowns[b].labels.index(y))] = place
        crossed[crossed_name(a, b)] = table([crossed_name(*cell) for cell in cells], places)
    return Release(start=start, end=end, noise=noise, users={"attribute": alone, "intersection": crossed})


def _contributions(audience: Audience) -> Floats:
    means = audience.means
    columns = means["ndcg"], means["ndcg"] ** 2, means["feedback_rate"], 1 - means["utility_kept"]
    return np.column_stack([np.ones(len(audience)), *columns, means["fallback_rate"]]).clip(0, 1)
