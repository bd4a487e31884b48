"""Turning the refitted factors into a version that can be served."""

from dataclasses import replace

import numpy as np

from multifr.data.arrays import Floats, Histories
from multifr.data.dataset import Dataset
from multifr.ranking.lists import Catalogue
from multifr.ranking.model import Calibration, ItemModel, ServingModel
from multifr.ranking.simulation import ROUGH_SETTLING, describe_items, guest_requests, sample_requests, settle
from multifr.scoring.foldin import FoldIn

_MERIT_USERS = 1024


def build_model(
    user_factors: Floats,
    item_factors: Floats,
    data: Dataset,
    calibration: Calibration,
    accuracy_budget: float = 0.05,
    seed: int = 0,
) -> ServingModel:
    rng = np.random.default_rng(seed)
    user_factors = np.ascontiguousarray(user_factors, np.float32)
    requests = sample_requests(user_factors, data, rng)
    items = describe_items(item_factors, data, requests, rng)
    catalogue = Catalogue(data.available, data.item_groups)
    strength, sample = calibration.curve.strength(accuracy_budget), calibration.sample
    items = settle(items, catalogue, requests, strength, rng)
    # Previews start from the same budget's steady state as live traffic does.
    held_out = guest_requests(sample.vectors, sample.seen, range(len(sample.users)))
    sample = replace(sample, items=settle(sample.items, catalogue, held_out, strength, rng, ROUGH_SETTLING))
    liked = Histories.from_matrix(data.liked)
    return ServingModel(
        user_factors,
        items,
        liked,
        Histories.from_matrix(data.seen),
        _merit(np.array([request.vector for request in requests[:_MERIT_USERS]]), items),
        FoldIn.fit(user_factors, items.factors, liked, rng),
        replace(calibration, sample=sample),
        accuracy_budget,
    )


def _merit(users: Floats, items: ItemModel) -> Floats:
    """Each item's mean gain: what it scores above the average item, where it does. Cold items get the median."""
    baselines = users @ items.mean_vector
    parts = range(0, len(items.factors), 1024)
    merit = np.concatenate(
        [np.maximum(items.factors[start : start + 1024] @ users.T - baselines, 0).mean(axis=1) for start in parts]
    )
    return np.where(items.positives > 0, merit, np.median(merit[items.positives > 0]))
