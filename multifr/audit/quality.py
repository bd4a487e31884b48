"""How well each group of users was served. Replies read it from a `QualitySource`, whether exact or noisy."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from multifr.audit.audience import Audience
from multifr.audit.breakdowns import SMALL_ATTRIBUTE, Breakdown, crossed_name, usual_pairs
from multifr.audit.replies import Privacy
from multifr.data.arrays import Floats, Ints
from multifr.data.groups import POOLED, SMALLEST_NAMED_GROUP, UNKNOWN, Grouping
from multifr.measurement.metrics import consumer_disparity
from multifr.measurement.statistics import Comparison, adjusted_means, compare, compare_each

# Intersections get this part of the chance of a false alarm, so that they cost the attributes little power.
INTERSECTIONS_PART = 0.1

Pair = tuple[str, str]


class GroupTable(NamedTuple):
    """One attribute's rows. `columns` are named as in `replies.ConsumerGroup`, and `found` compares some rows."""

    labels: Sequence[str]
    columns: dict[str, Floats]
    compared: Ints
    unknown_users: int | None
    found: Comparison | None = None
    disparity: float | None = None


class QualitySource(Protocol):
    def usual_pairs(self) -> Sequence[Pair]: ...
    def by_attribute(self, name: str) -> GroupTable: ...
    def by_intersection(self, pair: Pair, among: int) -> GroupTable: ...
    def ndcg_of_small_attributes(self) -> dict[str, dict[str, float]]: ...
    def privacy(self) -> Privacy | None: ...


class ExactQuality:
    """`history_lengths` gives each user's, by key."""

    def __init__(
        self, audience: Audience, groupings: Mapping[str, Grouping], history_lengths: Callable[[], Ints]
    ) -> None:
        self._audience, self._history_lengths = audience, history_lengths
        self.breakdowns = {name: Breakdown.of(grouping, audience.keys) for name, grouping in groupings.items()}

    def usual_pairs(self) -> Sequence[Pair]:
        return usual_pairs({name: len(breakdown.compared) for name, breakdown in self.breakdowns.items()})

    def by_attribute(self, name: str) -> GroupTable:
        return self._table(self.breakdowns[name], self._comparisons.get(name))

    def by_intersection(self, pair: Pair, among: int) -> GroupTable:
        """`among` intersections share their chance of a false alarm."""
        name, crossed = crossed_name(*pair), self.breakdowns[pair[0]].crossed(self.breakdowns[pair[1]])
        tested = {name: crossed} if self._audience.has_feedback else {}
        return self._table(crossed, compare_intersections(self._audience.means["ndcg"], tested, among).get(name))

    def ndcg_of_small_attributes(self) -> dict[str, dict[str, float]]:
        return {
            name: dict(zip(breakdown.labels, self._audience.qualities(breakdown)["ndcg"], strict=False))
            for name, breakdown in self.breakdowns.items()
            if len(breakdown.labels) <= SMALL_ATTRIBUTE
        }

    def privacy(self) -> None:
        return None

    @cached_property
    def _comparisons(self) -> dict[str, Comparison]:
        return compare_attributes(self._audience.means["ndcg"], self.breakdowns if self._audience.has_feedback else {})

    @cached_property
    def _activity(self) -> Floats:
        return self._audience.activity(self._history_lengths())

    def _table(self, breakdown: Breakdown, found: Comparison | None) -> GroupTable:
        sizes, columns, disparity = breakdown.sizes, self._audience.qualities(breakdown), None
        unnamed = np.array([*(label == POOLED for label in breakdown.labels), True])
        # Among very few users, even a count of nought would tell who is in which group.
        empty = (sizes == 0) & (len(self._audience) >= SMALLEST_NAMED_GROUP)
        columns["users"] = np.where((sizes >= SMALLEST_NAMED_GROUP) | unnamed | empty, sizes, np.nan)
        if found:
            codes = breakdown.codes_among_compared()
            inside, adjusted = codes >= 0, np.full(len(sizes), np.nan)
            values = self._audience.means["ndcg"][inside]
            adjusted[breakdown.compared] = adjusted_means(values, codes[inside], self._activity[inside]).clip(0, 1)
            columns["adjusted_ndcg"], disparity = adjusted, consumer_disparity(self._audience.group_curves(codes))
        labels = (*breakdown.labels, UNKNOWN) if sizes[-1] else breakdown.labels
        return GroupTable(labels, columns, breakdown.compared, int(sizes[-1]), found, disparity)


def compare_attributes(ndcg: Floats, breakdowns: Mapping[str, Breakdown]) -> dict[str, Comparison]:
    """All of them, whichever are shown, so that narrowing an audit moves no verdict."""
    samples = _samples(ndcg, breakdowns)
    # A lone attribute has no intersections to leave a part for.
    share = 1 - INTERSECTIONS_PART if len(samples) > 1 else 1
    return dict(zip(samples, compare_each(list(samples.values()), share), strict=True))


def compare_intersections(ndcg: Floats, crossed: Mapping[str, Breakdown], among: int) -> dict[str, Comparison]:
    return {name: compare(*sample, INTERSECTIONS_PART / among) for name, sample in _samples(ndcg, crossed).items()}


def _samples(ndcg: Floats, breakdowns: Mapping[str, Breakdown]) -> dict[str, tuple[Floats, Ints]]:
    coded = {
        name: breakdown.codes_among_compared() for name, breakdown in breakdowns.items() if len(breakdown.compared) >= 2
    }
    return {name: (ndcg[codes >= 0], codes[codes >= 0]) for name, codes in coded.items()}
