"""The audit's main figures over time."""

from itertools import islice

from multifr.audit.consumers import SMALL_ATTRIBUTE
from multifr.audit.figures.consumers import Audience
from multifr.audit.figures.tallies import Sums
from multifr.audit.log.reading import read_sums
from multifr.audit.log.rollups import DAY, HOUR
from multifr.audit.log.windows import extent, floor_to, more_lists_than
from multifr.audit.queries import SeriesQuery, seconds
from multifr.audit.replies import Point, Series, Share
from multifr.audit.scope import View, figure, figures, moment, row_of
from multifr.audit.targets import Shares, Targets
from multifr.data.groups import POPULARITY
from multifr.fairness.targets import Bound

_STEPS = (1, 5, 15, 60, 300, 900, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY)
_USUAL_POINTS, _MOST_POINTS = 40, 400
# Steps under an hour are summed from single lists.
_MOST_SINGLE_LISTS = 100_000
_MOST_TARGETS = 20


def series(view: View, query: SeriesQuery) -> Series:
    window = view.window
    first, last = extent(view.traffic, window)
    least = max(seconds(query.step or "1s"), (last - first) / (_MOST_POINTS if query.step else _USUAL_POINTS))
    if window.start < window.expired_before:
        least = max(least, DAY)
    elif least < HOUR and more_lists_than(view.traffic, _MOST_SINGLE_LISTS, window.start, window.end):
        least = HOUR
    step = next((step for step in _STEPS if step >= least), _STEPS[-1])
    bounds = list({(bound.attribute, bound.group): bound for bound in Targets(view).current()}.values())
    points = []
    for start in range(floor_to(first, step), floor_to(last, step) + 1, step) if view.sums.lists else ():
        sums = Sums.total(read_sums(view.traffic, window.pieces(start, start + step), view.by_segment).values())
        if sums.lists:
            points.append(_point(view, start, sums, bounds))
    return Series(**view.scope(), step_seconds=step, points=points)


def _point(view: View, start: int, sums: Sums, bounds: list[Bound]) -> Point:
    item_totals, audience, shares = view.item_totals(sums), Audience.of(sums), Shares(view, sums)
    splits = view.splits_among(audience.keys)
    quality = row_of(audience.qualities(splits.overall), 0)
    group_ndcg = {
        name: figures(dict(zip(split.labels, audience.qualities(split)["ndcg"], strict=False)))
        for name, split in splits.attributes.items()
        if len(split.labels) <= SMALL_ATTRIBUTE
    }
    return Point(
        start=moment(start),
        lists=sums.lists,
        users=sums.users,
        **figures(item_totals.headline(view.item_groups[POPULARITY])),
        uniform_gini=figure(item_totals.uniform()["gini"]),
        **{name: quality[name] for name in ("ndcg", "feedback_rate", "utility_kept")},
        target_shares=[
            Share(attribute=bound.attribute, group=bound.group, share=shares.of(bound))
            for bound in islice(bounds, _MOST_TARGETS)
        ],
        group_ndcg=group_ndcg,
    )
