"""The backbone's part in a job: the positives that it is judged on, the groups that are balanced, and its fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from multifr.data.arrays import NO_ITEMS, indicator
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.data.groups import SMALLEST_NAMED_GROUP, Grouping, fold
from multifr.data.ranks import ALONE, Ranks
from multifr.errors import InvalidInput
from multifr.models.backbones import BACKBONES
from multifr.models.backbones.base import Backbone, BackboneFit
from multifr.models.backbones.wrmf import Wrmf
from multifr.models.objectives.consumer import judged_groups
from multifr.models.problem import Problem, positives_per_item, with_popularity
from multifr.models.runtime import TorchRuntime
from multifr.recipe import Recipe, WrmfSettings
from multifr.trainer.pipeline.holdout import Holdout, at_random

FEWEST_RETURNING = 300
JUDGED_USERS = 6000
MOST_DEFAULT_GROUPS = 50
# A search for WRMF's settings takes up to seven fits' time, so with far more positives it works on a sample of users.
MOST_SEARCHED = 1_500_000
# Least squares learns little where a user has chosen under this share of the items, unless those are few.
SPARSE_SHARE, FEW_ITEMS = 0.003, 2000


def with_backbone(recipe: Recipe, liked: csr_array, ranks: Ranks) -> Recipe:
    """With a name in place of `auto`."""
    if recipe.backbone != "auto":
        return recipe
    items, users = np.count_nonzero(positives_per_item(liked, ranks)), ranks.count(np.diff(liked.indptr))
    sparse = items > FEW_ITEMS and ranks.total(liked.nnz) < SPARSE_SHARE * users * items
    return recipe.model_copy(update={"backbone": "softmax" if sparse and recipe.wrmf == WrmfSettings() else "wrmf"})


def fit_backbone(problem: Problem) -> tuple[Backbone, BackboneFit]:
    """Fit for accuracy alone, choosing the open settings by held-out NDCG."""
    backbone, share = BACKBONES[problem.recipe.backbone](problem.recipe), MOST_SEARCHED / problem.positives.sum()
    if isinstance(backbone, Wrmf) and share < 1 / 2:
        sample = problem.thinned(share)
        backbone.fit(sample.train.liked, lambda factors: sample.judge(factors).ndcg, problem.runtime)
        return backbone, backbone.widen(problem.train.liked, problem.runtime)
    return backbone, backbone.fit(problem.train.liked, lambda factors: problem.judge(factors).ndcg, problem.runtime)


def with_events(data: Dataset, events: Events) -> Dataset:
    liked, seen = events.matrices(data.liked.shape)
    return replace(data, liked=liked, seen=seen)


def backbone_split(known: Dataset, holdout: Holdout, seed: int) -> tuple[Dataset, csr_array]:
    """The held-out pairs that factors could foresee. Where too few users come back for that, some of the past's."""
    pairs = with_events(known, holdout.later).liked if holdout.future else _pairs(holdout, known)
    new = pairs - pairs.multiply(known.seen)
    lengths, listable = np.diff(known.liked.indptr), known.available.astype(np.float32)
    ranks = holdout.ranks
    returning, spare = ranks.count((lengths > 0) & (new @ listable > 0)), (lengths > 1) & (known.liked @ listable > 0)
    if returning < (FEWEST_RETURNING if holdout.future else 1) and ranks.count(spare):
        return hold_out_pairs(known, seed, ranks)
    # With nothing to foresee, all settings score 0 and the first ones stand.
    return known, new if returning else known.liked


def hold_out_pairs(data: Dataset, seed: int = 0, ranks: Ranks = ALONE) -> tuple[Dataset, csr_array]:
    """The data without some positives, taken at random, and those."""
    events = Events.from_matrices(data.liked, data.seen)
    positive = events.effects > 0
    holdout = at_random(events, positive, positive & data.available[events.items], np.random.default_rng(seed), ranks)
    return with_events(data, holdout.past), _pairs(holdout, data)


def _pairs(holdout: Holdout, data: Dataset) -> csr_array:
    moments = holdout.moments
    users = np.array([moment.user for moment in moments for _ in moment.relevant], np.int32)
    return indicator(users, np.concatenate([NO_ITEMS, *(moment.relevant for moment in moments)]), data.liked.shape)


def make_problem(train: Dataset, held_out: csr_array, recipe: Recipe, runtime: TorchRuntime) -> Problem:
    """`held_out` has the shape of the data, and `train` holds none of its pairs."""
    judged = np.flatnonzero((np.diff(held_out.indptr) > 0) & (np.diff(train.liked.indptr) > 0))
    ranks, rng = runtime.ranks, np.random.default_rng(recipe.seed)
    users = np.sort(rng.permutation(judged)[: ranks.quota(len(judged), JUDGED_USERS)])
    positives = positives_per_item(train.liked, ranks)
    consumers = _balanced(
        "consumer_groups",
        recipe.consumer_groups,
        {attribute: grouping.pooled(ranks) for attribute, grouping in train.user_groups.items()},
        lambda grouping: len(judged_groups(np.concatenate(ranks.gather(grouping.codes[users])))),
        lambda grouping: len(grouping.labels),
        f"{SMALLEST_NAMED_GROUP} users who have two positives",
    )
    producers = _balanced(
        "producer_groups",
        recipe.producer_groups,
        with_popularity(train, positives),
        lambda grouping: int(np.count_nonzero(grouping.sizes(train.available & (positives > 0)))),
        lambda grouping: int(np.count_nonzero(grouping.sizes())),
        "an available item that somebody has chosen",
    )
    keys, labels = ranks.gather(ranks.before(train.n_users) + users), ranks.gather(held_out[users])
    recipe = with_backbone(recipe, train.liked, ranks)
    return Problem(train, np.concatenate(keys), vstack(labels, format="csr"), consumers, producers, recipe, runtime)


def _balanced(
    field: str,
    wanted: Sequence[str] | None,
    groupings: Mapping[str, Grouping],
    usable_groups: Callable[[Grouping], int],
    all_groups: Callable[[Grouping], int],
    requirement: str,
) -> dict[str, Grouping]:
    if wanted is None:
        few = {name: each for name, each in groupings.items() if all_groups(each) <= MOST_DEFAULT_GROUPS}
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
