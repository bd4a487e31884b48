"""Step 1: hold out some positives of a sample of users, and settle which groups are balanced."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Ints, indicator
from multifr.data.dataset import Dataset
from multifr.data.groups import POPULARITY, SMALLEST_NAMED_GROUP, Grouping, fold, popularity_groups
from multifr.errors import InvalidInput, TrainingFailed
from multifr.models.objectives.consumer import judged_groups
from multifr.models.problem import Problem, positives_per_item
from multifr.models.runtime import Runtime
from multifr.recipe import Recipe

HELD_OUT_SHARE = 0.15
JUDGED_USERS = 6000
MOST_DEFAULT_GROUPS = 50


def hold_out(data: Dataset, seed: int = 0) -> tuple[Dataset, csr_array]:
    """The data without the held-out positives, and those. Only users who will be judged give any, and keep one."""
    if not data.liked.nnz:
        raise TrainingFailed("There are no positive interactions to train on. Send or import some first.")
    rng = np.random.default_rng(seed)
    eligible = (np.diff(data.liked.indptr) > 1) & (data.liked @ data.available.astype(np.float32) > 0)
    if not eligible.any():
        raise TrainingFailed(
            "There is too little data: no user has two positive interactions, one of them on an available item, so "
            "none can be held out to judge a model. Add more interactions."
        )
    users = _some(np.flatnonzero(eligible), rng)
    liked = data.liked[users]
    counts = np.diff(liked.indptr)
    rows = np.repeat(np.arange(len(users)), counts)
    listable = data.available[liked.indices]
    shuffled = np.lexsort((rng.random(liked.nnz), ~listable, rows))
    wanted = np.maximum(np.round(HELD_OUT_SHARE * counts), 1)
    held = shuffled[(np.arange(liked.nnz) - liked.indptr[rows] < wanted[rows]) & listable[shuffled]]
    held_out = indicator(users[rows[held]], liked.indices[held], data.liked.shape)
    kept = data.liked - held_out
    return replace(data, liked=kept, seen=kept if data.seen is data.liked else data.seen - held_out), held_out


def pose(train: Dataset, held_out: csr_array, recipe: Recipe, runtime: Runtime) -> Problem:
    """`held_out` has the shape of the data, and `train` holds none of its pairs."""
    judged = np.flatnonzero((np.diff(held_out.indptr) > 0) & (np.diff(train.liked.indptr) > 0))
    users = _some(judged, np.random.default_rng(recipe.seed))
    positives = positives_per_item(train.liked)
    consumers = _balanced(
        "consumer_groups",
        recipe.consumer_groups,
        {attribute: grouping.pooled() for attribute, grouping in train.user_groups.items()},
        lambda grouping: len(judged_groups(grouping, users)),
        f"{SMALLEST_NAMED_GROUP} users who have two positives",
    )
    producers = _balanced(
        "producer_groups",
        recipe.producer_groups,
        {**train.item_groups, POPULARITY: popularity_groups(positives)},
        lambda grouping: int(np.count_nonzero(grouping.sizes(train.available & (positives > 0)))),
        "an available item that somebody has chosen",
    )
    return Problem(train, users, held_out[users], consumers, producers, recipe, runtime)


def _some(users: Ints, rng: np.random.Generator) -> Ints:
    return np.sort(rng.permutation(users)[:JUDGED_USERS])


def _balanced(
    field: str,
    wanted: Sequence[str] | None,
    groupings: Mapping[str, Grouping],
    usable_groups: Callable[[Grouping], int],
    requirement: str,
) -> dict[str, Grouping]:
    if wanted is None:
        few = {name: each for name, each in groupings.items() if np.count_nonzero(each.sizes()) <= MOST_DEFAULT_GROUPS}
        return {name: grouping for name, grouping in few.items() if usable_groups(grouping) >= 2}
    names, chosen = {fold(name): name for name in groupings}, {}
    for attribute in wanted:
        if (name := names.get(fold(attribute))) is None:
            known = ", ".join(sorted(groupings)) or "none so far"
            raise InvalidInput(f"{field}: there is no attribute {attribute!r}. Name a known one: {known}.")
        if usable_groups(groupings[name]) < 2:
            raise InvalidInput(f"{field}: {attribute!r} needs two groups, each with {requirement}. Leave it out.")
        chosen[name] = groupings[name]
    return chosen
