"""The part of a reply that needs whole lists and not only their sums, and so rests on a sample of them."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from multifr.audit.audience import ratio
from multifr.audit.breakdowns import Breakdown
from multifr.audit.exposure import Exposure
from multifr.audit.queries import FairnessQuery
from multifr.audit.replies import Measures, Producer, Reach, Sample
from multifr.audit.view import State, View, find_group
from multifr.data.arrays import GUEST, Floats, Ints, Mask, indicator
from multifr.data.groups import POPULARITY, SMALLEST_NAMED_GROUP
from multifr.errors import InvalidInput
from multifr.measurement import measures
from multifr.measurement.metrics import CUTOFF
from multifr.store.log.reading import ListColumns, sample_lists
from multifr.store.log.sums import sum_rows

_REACH_GROUPS = 25
_MOST_REACH_ROWS = 2000
_MOST_LISTS_PER_USER = 8


def sample_side(
    view: View, query: FairnessQuery, exposure: Exposure, producer: Producer, user_attributes: Collection[str]
) -> Sample:
    protected = _protected(view, exposure, query.protected)
    # Single lists belong to no step, so two samples could differ by one of them.
    if not view.sums.lists or not view.exact:
        return Sample()
    served = sample_lists(view.log, view.window, view.segments, view.sums.lists)
    if not len(served.items):
        return Sample(lists=len(served))
    slots = _Slots(view, served)
    marked = slots.rows(lambda state: csr_array(protected(state)[:, None])).toarray()[:, 0]
    n_protected = int((protected(view.parts[-1].state) & exposure.listable).sum())
    found = _list_measures(served, marked, n_protected, exposure.listable)
    reach = _reach(view, slots, exposure, producer, user_attributes) if user_attributes else ()
    return Sample(
        lists=len(served),
        reach=list(islice(reach, _MOST_REACH_ROWS)),
        measures=Measures(protected=query.protected or "long tail", **found) if found else None,
    )


class _Slots:
    """The sample's slots, by the state in which their lists were drawn."""

    def __init__(self, view: View, served: ListColumns) -> None:
        self.served, numbers = served, dict[State, int]()
        of_lists = zip(served.served_at.tolist(), served.segments.tolist(), strict=True)
        states = [numbers.setdefault(view.state_at(at, view.segments[each]), len(numbers)) for at, each in of_lists]
        of_slots = np.array(states)[served.owners]
        self._places = {state: np.flatnonzero(of_slots == number) for state, number in numbers.items()}
        self._order = np.argsort(np.concatenate(list(self._places.values())))

    def rows(self, by_item: Callable[[State], csr_array]) -> csr_array:
        """For each slot, its item's row as it was then."""
        found = []
        for state, places in self._places.items():
            # By another machine's clock, an item may have arrived only after it was listed.
            known = by_item(state)
            padded = vstack([known, csr_array((1, known.shape[1]), dtype=known.dtype)], format="csr")
            found.append(padded[self.served.items[places].clip(max=known.shape[0])])
        return vstack(found, format="csr")[self._order]


def _protected(view: View, exposure: Exposure, named: str | None) -> Callable[[State], Mask]:
    if named is None:
        return lambda state: measures.long_tail(state.groupings[POPULARITY])
    attribute, _, label = named.partition(":")
    if found := find_group(exposure.groupings, attribute, label):
        name, group = found
        return lambda state: np.isin(np.arange(exposure.n_items), state.groupings[name].completed.members(group))
    if find_group(view.context.catalogue.groups, attribute, label):
        return lambda _: np.zeros(exposure.n_items, np.bool_)
    raise InvalidInput(f"protected: there is no item group {named!r}. Give ATTRIBUTE:GROUP, such as popularity:1.")


def _reach(
    view: View, slots: _Slots, exposure: Exposure, producer: Producer, user_attributes: Collection[str]
) -> Iterator[Reach]:
    """Of the first groups on each item attribute's page, into each user attribute's largest groups."""
    visitors = np.unique(slots.served.visitors)
    breakdowns = {name: Breakdown.of(view.pooled_groups[name], visitors[visitors != GUEST]) for name in user_attributes}
    for item_attribute, page in producer.attributes.items():
        labels = [row.group for row in page.groups[:_REACH_GROUPS]]
        groups = [exposure.groupings[item_attribute].completed.find(label) for label in labels]
        per_user = _reach_per_visitor(slots, item_attribute, groups)[visitors != GUEST]
        for user_attribute in user_attributes:
            breakdown = breakdowns[user_attribute]
            compared = breakdown.compared
            for consumers in np.sort(compared[np.argsort(-breakdown.sizes[compared], kind="stable")[:_REACH_GROUPS]]):
                means = per_user[breakdown.rows == consumers].mean(axis=0)
                for label, (reach, share) in zip(labels, means, strict=True):
                    yield Reach(
                        consumer_attribute=user_attribute,
                        consumer_group=breakdown.labels[consumers],
                        producer_attribute=item_attribute,
                        producer_group=label,
                        reach=reach,
                        exposure_share=share,
                    )


def _reach_per_visitor(slots: _Slots, attribute: str, groups: list[int | None]) -> Floats:
    """(visitors by key, groups, 2): the share of their lists that hold a group, and its share of their exposure."""
    served = slots.served
    membership = slots.rows(lambda state: state.groupings[attribute].completed.membership)[:, groups]
    given = csr_array(
        (served.exposure, (served.owners, np.arange(len(served.items)))), (len(served), len(served.items))
    )
    by_group = (given @ membership).toarray()
    shares = np.nan_to_num(ratio(by_group, given.sum(axis=1)[:, None]))
    visitors, rows, lists = np.unique(served.visitors, return_inverse=True, return_counts=True)
    means = [sum_rows(values, rows, len(visitors)) / lists[:, None] for values in (1.0 * (by_group > 0), shares)]
    return np.stack(means, axis=2)


def _list_measures(served: ListColumns, protected: Mask, n_protected: int, listable: Mask) -> dict[str, Any] | None:
    """On first pages, cut to their usual length or to 20. `protected` has an entry for each slot."""
    first_pages = (served.first_ranks == 1) & (served.lengths > 0)
    if not first_pages.any():
        return None
    k = int(np.bincount(np.minimum(served.lengths[first_pages], CUTOFF)).argmax())
    chosen = first_pages & (served.lengths >= k)
    slots = np.flatnonzero(chosen[served.owners] & (served.places < k)).reshape(-1, k)
    marked, clicked, n_items = protected[slots], served.hits[slots], int(listable.sum())
    divergences = measures.prefix_divergences(measures.prefix_shares(marked), n_protected, n_items)
    enough = len(np.unique(served.visitors[chosen][clicked.any(axis=1)])) >= SMALLEST_NAMED_GROUP
    accuracy = measures.pairwise_accuracy(measures.pairwise_counts(slots, clicked & enough, protected))
    return {
        "protected_ratio": measures.protected_ratio(np.ones(marked.size), marked.ravel()),
        **{name: values.mean() for name, values in divergences.items()},
        "attention_gap": measures.attention_gap(marked, n_protected / max(n_items, 1)).mean(),
        "pairwise_accuracy": {name: {"others": pair[0], "protected": pair[1]} for name, pair in accuracy.items()},
        "expected_exposure": _expected_exposure(served, chosen, served.items[slots], listable),
    }


def _expected_exposure(served: ListColumns, chosen: Mask, lists: Ints, listable: Mask) -> dict[str, float] | None:
    """Per user with feedback, whose lists are the samples and whose feedback on any of them is what is relevant."""
    users, rows = np.unique(served.visitors, return_inverse=True)
    n_items = max(len(listable), served.relevant.max(initial=0) + 1, served.items.max() + 1)
    relevant = indicator(np.repeat(rows, served.n_relevant), served.relevant, (len(users), n_items))
    counts = np.bincount(rows[chosen], minlength=len(users))
    judged = (np.diff(relevant.indptr) > 0) & (counts > 0) & (users != GUEST)
    if judged.sum() < SMALLEST_NAMED_GROUP:
        return None
    by_user, starts = lists[np.argsort(rows[chosen], kind="stable")], np.cumsum(counts) - counts
    counts = np.minimum(counts, _MOST_LISTS_PER_USER)
    parts = []
    for count in np.unique(counts[judged]):
        alike = np.flatnonzero(judged & (counts == count))
        samples = by_user[starts[alike] + np.arange(count)[:, None]]
        parts.append(measures.expected_exposure(samples, relevant[alike], np.full(len(alike), listable.sum())))
    return dict(zip(measures.ExpectedExposure._fields, np.hstack(parts).mean(axis=1).tolist(), strict=True))
