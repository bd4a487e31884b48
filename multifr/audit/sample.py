"""The part of a reply that rests on a sample of whole lists."""

from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np

from multifr.audit.figures.sampled import list_measures, reach_per_user
from multifr.audit.figures.tallies import Served
from multifr.audit.log.reading import sample_lists
from multifr.audit.queries import FairnessQuery
from multifr.audit.replies import Measures, Producer, Reach, Sample
from multifr.audit.scope import View, spelling
from multifr.data.arrays import GUEST, Mask
from multifr.data.groups import POPULARITY
from multifr.errors import InvalidInput
from multifr.measurement.measures import long_tail

_REACH_GROUPS = 25
_MOST_REACH_ROWS = 2000


def sample_side(view: View, query: FairnessQuery, producer: Producer, consumer_attributes: Collection[str]) -> Sample:
    protected = _protected(view, query.protected)
    if not view.sums.lists:
        return Sample()
    served = sample_lists(view.traffic, view.window, view.by_segment, view.sums.lists)
    measures = list_measures(served, protected, view.listable)
    return Sample(
        lists=len(served),
        reach=list(islice(_reach(view, served, producer, consumer_attributes), _MOST_REACH_ROWS)),
        measures=Measures(protected=query.protected or "long tail", **measures) if measures else None,
    )


def _protected(view: View, named: str | None) -> Mask:
    if named is None:
        return long_tail(view.item_groups[POPULARITY])
    name, _, label = named.partition(":")
    grouping = view.item_groups.get(spelling(name, view.item_groups) or "")
    if grouping is None or (group := grouping.find(label)) is None:
        raise InvalidInput(f"protected: there is no item group {named!r}. Give ATTRIBUTE:GROUP, such as popularity:1.")
    protected = np.zeros(len(view.listable), np.bool_)
    protected[grouping.members(group)] = True
    return protected


def _reach(view: View, served: Served, producer: Producer, consumer_attributes: Collection[str]) -> Iterator[Reach]:
    """Of the first groups on each item attribute's page, into each user attribute's largest groups."""
    visitors = np.unique(served.visitors)
    splits = view.splits_among(visitors[visitors != GUEST]).attributes
    for item_attribute, page in producer.attributes.items() if consumer_attributes else ():
        grouping = view.item_groups[item_attribute].completed
        found = (grouping.find(row.group) for row in page.groups[:_REACH_GROUPS])
        groups = [group for group in found if group is not None]
        per_user = reach_per_user(served, grouping.membership[:, groups])[visitors != GUEST]
        for user_attribute in consumer_attributes:
            split = splits[user_attribute]
            compared = split.compared
            for consumers in np.sort(compared[np.argsort(-split.counts[compared], kind="stable")[:_REACH_GROUPS]]):
                means = per_user[split.counted & (split.rows == consumers)].mean(axis=0)
                for group, (reach, share) in zip(groups, means, strict=True):
                    yield Reach(
                        consumer_attribute=user_attribute,
                        consumer_group=split.labels[consumers],
                        producer_attribute=item_attribute,
                        producer_group=grouping.labels[group],
                        reach=reach,
                        exposure_share=share,
                    )
