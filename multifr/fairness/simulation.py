"""Serving without a service, and judging what was served."""

from collections.abc import Sequence

import numpy as np

from multifr.data.arrays import Ints, Mask
from multifr.fairness.lists import ListQuery, RankedList
from multifr.fairness.sampler import Sampler
from multifr.measurement import metrics


def serve(sampler: Sampler, queries: Sequence[ListQuery], rng: np.random.Generator) -> list[RankedList]:
    """Serve the queries in random order, and return their lists in the given one."""
    order = rng.permutation(len(queries))
    lists = sampler.draw([queries[place] for place in order.tolist()])
    return [lists[place] for place in np.argsort(order).tolist()]


def serve_plain(sampler: Sampler, queries: Sequence[ListQuery]) -> list[RankedList]:
    return sampler.draw([ListQuery(k=query.k, scored=query.scored, fair=False) for query in queries])


def spread(lists: Ints, listable: Mask) -> dict[str, float]:
    """How evenly the lists treat the listable items."""
    slots = metrics.slot_counts(lists, len(listable))[listable]
    exposure = metrics.item_exposure(lists, len(listable))[listable]
    return {"exposure_gini": metrics.gini(exposure), "gini": metrics.gini(slots), "coverage": metrics.coverage(slots)}
