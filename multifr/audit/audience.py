"""From visitors' sums to each user's means, and on to those of groups."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from multifr.audit.breakdowns import Breakdown, of_keys
from multifr.data.arrays import GUEST, Floats, Ints
from multifr.data.groups import SMALLEST_NAMED_GROUP
from multifr.measurement.metrics import CUTOFF
from multifr.measurement.statistics import margin_of_mean
from multifr.store.log import sums as tallies
from multifr.store.log.sums import ANSWERED, FALLBACKS, LISTS, NDCG, UTILITY, Sums, sum_rows

_ACTIVITY_CUTS = (0.2, 0.4, 0.6, 0.8, 0.95)
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Audience:
    """The users who were served, each with the means of their own lists.

    A visit counts once, however many lists it loads: `ndcg` is the share of visits with feedback, times the mean NDCG
    of the lists that drew it.
    """

    keys: Ints
    lists: Floats
    means: dict[str, Floats]
    curves: Floats

    @classmethod
    def of(cls, sums: Sums) -> Self:
        visitors, hit = (tally.only(tally.keys != GUEST) for tally in (sums.visitors, sums.curves))
        columns = visitors.values.T
        lists, later_lists, later_answers = columns[
            [LISTS, tallies.LATER_LISTS, tallies.LATER_ANSWERS]
            if sums.placement is None
            else [LISTS, tallies.LATER_LISTS_IN_PLACEMENT, tallies.LATER_ANSWERS_IN_PLACEMENT]
        ]
        # A visit, or a list, that began before the window counts as one.
        visits = np.maximum(lists - later_lists, 1)
        answered = np.maximum(columns[ANSWERED], columns[NDCG] > _ROUNDING)
        feedback_rate = np.clip(answered - later_answers, answered > 0, visits) / visits
        weights = feedback_rate / np.maximum(answered, 1)
        means: dict[str, Floats] = {
            "ndcg": columns[NDCG] * weights,
            "feedback_rate": feedback_rate,
            "utility_kept": columns[UTILITY] / lists,
            "fallback_rate": columns[FALLBACKS] / lists,
            "ndcg_with_feedback": ratio(columns[NDCG], answered),
        }
        curves = np.zeros((len(lists), CUTOFF))
        curves[np.searchsorted(visitors.keys, hit.keys)] = hit.values
        return cls(visitors.keys, lists, means, curves * weights[:, None])

    def only(self, keys: Ints) -> "Audience":
        rows = self.keys.searchsorted(keys)
        means = {name: values[rows] for name, values in self.means.items()}
        return Audience(keys, self.lists[rows], means, self.curves[rows])

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def has_feedback(self) -> bool:
        return bool(self.means["feedback_rate"].any())

    def qualities(self, breakdown: Breakdown) -> dict[str, Floats]:
        """Each row's means over its users, or NaN where fewer than 10 have the figure."""
        rows, n_rows = breakdown.rows, len(breakdown.sizes)
        figures = {}
        for name, values in self.means.items():
            known = ~np.isnan(values)
            counts = np.bincount(rows[known], minlength=n_rows)
            totals = np.bincount(rows[known], values[known], n_rows)
            figures[name] = ratio(totals, counts * (counts >= SMALLEST_NAMED_GROUP))
        lists = np.bincount(rows, self.lists, n_rows).round()
        figures["lists"] = np.where(breakdown.sizes >= SMALLEST_NAMED_GROUP, lists, np.nan)
        if not self.has_feedback:
            figures["ndcg"][:] = np.nan
        return figures

    def overall(self) -> dict[str, Any]:
        """The fields of `replies.Quality`."""
        columns = self.qualities(Breakdown((), np.zeros(len(self), np.int64)))
        quality: dict[str, Any] = {name: float(each[0]) for name, each in columns.items() if not np.isnan(each[0])}
        if "ndcg" in quality:
            quality["ndcg_interval"] = around(quality["ndcg"], margin_of_mean(self.means["ndcg"]))
        return quality | {"users": len(self)}

    def group_curves(self, codes: Ints) -> Floats:
        """Of the users whose code is not -1."""
        inside = codes >= 0
        sizes = np.bincount(codes[inside])
        return sum_rows(self.curves[inside], codes[inside], len(sizes)) / sizes[:, None]

    def activity(self, history_lengths: Ints) -> Floats:
        """(users, covariates): the logarithms and the bands of each user's history length and number of lists."""
        columns = []
        for amounts in (of_keys(history_lengths, self.keys, 0), self.lists):
            columns.append(np.log1p(amounts))
            columns.extend(amounts > cut for cut in np.unique(np.quantile(amounts, _ACTIVITY_CUTS)))
        return np.column_stack(columns)


def around(mean: float, margin: float) -> tuple[float, float]:
    return max(mean - margin, 0.0), min(mean + margin, 1.0)


def ratio(amounts: Floats | Ints, bases: Floats | Ints | float) -> Floats:
    return np.divide(amounts, bases, out=np.full(np.shape(amounts), np.nan), where=np.asarray(bases) > 0)
