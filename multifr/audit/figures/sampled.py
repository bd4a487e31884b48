"""Figures that need whole lists, and not only their sums."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from multifr.audit.figures.consumers import ratio
from multifr.audit.figures.tallies import Served, sum_rows
from multifr.data.arrays import GUEST, Floats, Ints, Mask, indicator
from multifr.data.groups import SMALLEST_NAMED_GROUP
from multifr.measurement import measures

_RANKS = 20
_MOST_LISTS_PER_USER = 8


def reach_per_user(served: Served, membership: csr_array) -> Floats:
    """(visitors by key, groups, 2): the share of their lists that hold a group, and its share of their exposure."""
    given = csr_array((served.exposure, (served.owners, served.items)), shape=(len(served), membership.shape[0]))
    by_group = (given @ membership).toarray()
    shares = np.nan_to_num(ratio(by_group, given.sum(axis=1)[:, None]))
    visitors, rows, lists = np.unique(served.visitors, return_inverse=True, return_counts=True)
    means = [sum_rows(values, rows, len(visitors)) / lists[:, None] for values in (1.0 * (by_group > 0), shares)]
    return np.stack(means, axis=2)


def list_measures(served: Served, protected: Mask, listable: Mask) -> dict[str, Any] | None:
    """On first pages, cut to their usual length or to 20."""
    first_pages = (served.first_ranks == 1) & (served.lengths > 0)
    if not first_pages.any():
        return None
    k = int(np.bincount(np.minimum(served.lengths[first_pages], _RANKS)).argmax())
    chosen = first_pages & (served.lengths >= k)
    slots = chosen[served.owners] & (served.places < k)
    lists, clicked = served.items[slots].reshape(-1, k), served.hits[slots].reshape(-1, k)
    marked = measures.protected_slots(lists, protected)
    n_items, n_protected = int(listable.sum()), int((protected & listable).sum())
    divergences = measures.prefix_divergences(measures.prefix_shares(marked), n_protected, n_items)
    enough = len(np.unique(served.visitors[chosen][clicked.any(axis=1)])) >= SMALLEST_NAMED_GROUP
    accuracy = measures.pairwise_accuracy(measures.pairwise_counts(lists, clicked & enough, protected))
    return {
        "protected_ratio": measures.protected_ratio(np.bincount(lists.ravel(), minlength=len(protected)), protected),
        **{name: values.mean() for name, values in divergences.items()},
        "attention_gap": measures.attention_gap(marked, n_protected / max(n_items, 1)).mean(),
        "pairwise_accuracy": {name: {"others": pair[0], "protected": pair[1]} for name, pair in accuracy.items()},
        "expected_exposure": _expected_exposure(served, chosen, lists, listable),
    }


def _expected_exposure(served: Served, chosen: Mask, lists: Ints, listable: Mask) -> dict[str, float] | None:
    """Per user with feedback, whose lists are the samples and whose feedback on any of them is what is relevant."""
    users, rows = np.unique(served.visitors, return_inverse=True)
    relevant = indicator(np.repeat(rows, served.n_relevant), served.relevant, (len(users), len(listable)))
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
