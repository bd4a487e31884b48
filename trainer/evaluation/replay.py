"""`multifr evaluate --split replay`: train on the past, then ask for a list just before each later basket or click."""

from dataclasses import dataclass

import numpy as np

from multifr.data.arrays import Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.data.robots import thinned
from multifr.errors import InvalidInput
from multifr.fairness.lists import ListQuery, padded
from multifr.fairness.policy import Policy
from multifr.fairness.simulation import spread
from multifr.measurement import metrics
from multifr.measurement.metrics import CUTOFF
from multifr.ranking.ranker import Ranker
from multifr.recipe import Recipe
from multifr.scoring.scorer import Scorer
from multifr.trainer.pipeline import RunOptions, train
from multifr.trainer.pipeline.holdout import FEWEST_MOMENTS, chooses_again, goal_types, hold_out
from multifr.trainer.pipeline.options import Progress
from multifr.trainer.pipeline.replay import replay
from multifr.trainer.pipeline.scoring import ndcg, past_of, simple_rules
from multifr.trainer.pipeline.split import with_events


@dataclass(frozen=True)
class Replayed:
    """`policies` has the figures of `top_k` and `fair`, and `rules` each simple rule's NDCG@20 at its best setting."""

    moments: int
    repeats: bool
    policies: dict[str, dict[str, float]]
    rules: dict[str, float]


def replay_future(
    data: Dataset, events: Events, recipe: Recipe, progress: Progress, discovery: bool = False
) -> Replayed:
    """Unlike a model card's, these moments have chosen no setting and no weight. `discovery` lists no repeats."""
    events = thinned(events)
    goals, repeats = goal_types(events, recipe.goal_events), chooses_again(events) and not discovery
    holdout = hold_out(events, goals, data.available, repeats, recipe.seed, products=data.products)
    if not holdout.future:
        raise InvalidInput(
            f"A replay needs dated events, with {FEWEST_MOMENTS} baskets or clicks in their last tenth by users who "
            "had an earlier one. Use --split random."
        )
    options = RunOptions(progress=lambda done, stage: progress(0.7 * done, stage))
    model = train(with_events(data, holdout.past), recipe, options, holdout.past).model
    catalogue = Catalogue(holdout.listable(data.catalogue), data.item_groups)
    scorer = Scorer(model.scoring)
    ranker = Ranker(scorer, model.fairness, catalogue, Policy.model_validate({}), seed=recipe.seed)
    lists, relevant, lengths = [], [], []
    for moment, _ in replay(scorer, holdout, lambda done: progress(0.7 + 0.15 * done, "replay")):
        history = scorer.histories.of(moment.user)
        if len(wanted := moment.wanted(history, repeats)):
            queries = [ListQuery(history, CUTOFF, repeats, user=moment.user, fair=fair) for fair in (False, True)]
            lists.append(padded(ranker.rank(queries), CUTOFF))
            relevant.append(wanted)
            lengths.append(len(history.liked))
    light = np.array(lengths) <= np.quantile(lengths, 0.2)
    head = metrics.well_shown(metrics.item_exposure(np.array(lists)[:, 0], data.n_items))
    policies = {
        name: _figures(served, relevant, light, head, catalogue.available)
        for name, served in zip(("top_k", "fair"), np.swapaxes(lists, 0, 1), strict=True)
    }
    past, actions = past_of(holdout.past, data.n_users, catalogue, model.scoring.actions)
    rules = simple_rules(
        past, actions, model.scoring.factors, holdout, repeats, lambda done: progress(0.85 + 0.15 * done, "rules")
    )
    return Replayed(len(lists), repeats, policies, rules)


def _figures(lists: Ints, relevant: list[Ints], light: Mask, head: Mask, listable: Mask) -> dict[str, float]:
    pairs = list(zip(lists, relevant, strict=True))
    each = np.array([ndcg(*pair) for pair in pairs])
    found = np.array([np.isin(*pair) for pair in pairs])
    return {
        "ndcg": each.mean(),
        "hits": found.mean(axis=0) @ metrics.exposure_weights(CUTOFF),
        "under_shown_hits": metrics.under_shown_hits(lists, found, head),
        "light_ndcg": each[light].mean(),
        **spread(lists, listable),
    }
