"""Serving without a service, and judging what was served."""

from collections.abc import Sequence

import numpy as np

from multifr.data.arrays import Ints, Mask
from multifr.fairness.lists import ListRequest, RankedList
from multifr.fairness.sampler import Sampler
from multifr.measurement import metrics


def serve(sampler: Sampler, requests: Sequence[ListRequest], rng: np.random.Generator) -> list[RankedList]:
    """Serve the requests in random order, and return their lists in the given one."""
    order = rng.permutation(len(requests))
    lists = sampler.draw([requests[place] for place in order.tolist()])
    return [lists[place] for place in np.argsort(order).tolist()]


def serve_plain(sampler: Sampler, requests: Sequence[ListRequest]) -> list[RankedList]:
    return sampler.draw([ListRequest(request.scored, request.k, fair=False) for request in requests])


def spread(lists: Ints, listable: Mask) -> dict[str, float]:
    """How evenly the lists treat the listable items."""
    slots = metrics.slot_counts(lists, len(listable))[listable]
    exposure = metrics.item_exposure(lists, len(listable))[listable]
    return {"exposure_gini": metrics.gini(exposure), "gini": metrics.gini(slots), "coverage": metrics.coverage(slots)}
