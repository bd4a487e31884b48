"""Rounds of serving, feedback and retraining in a synthetic marketplace, whose shoppers' true tastes are known.

Big brands' items are no better than the independents', but were likelier to be found before there were lists, and so
were some items by luck. From then on shoppers buy only from their lists, so each policy makes its own training data.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from multifr.cli.simulation.marketplace import BRAND_ADVANTAGE, choose, goods, tastes
from multifr.cli.simulation.traffic import POLICIES
from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.fairness.ledger import new_ledgers
from multifr.fairness.lists import ListQuery, padded
from multifr.fairness.policy import Policy
from multifr.measurement import metrics
from multifr.ranking.ranker import Ranker
from multifr.recipe import Recipe
from multifr.scoring.scorer import Scorer
from multifr.trainer.pipeline import RunOptions, train

SHOPPERS = 1000

_FIRST_PURCHASES = 12
_LUCK = 1.0
# The utility at which a shopper who notices an item buys it every other time.
_EVEN_ODDS = 5.0
_GOOD_SHARE = 0.2
_FOUND_AT_SALES = 10
_START, _WEEK = 1.6e9, 7 * 86_400
_AT_ONCE = 32
# The model is told of no groups, and tastes do not change, so neither Multi-FR nor a sequence model has work here.
_QUICK = {"wrmf": {"factors": 32}, "multi_fr": {"enabled": False}, "sequence": "never"}


@dataclass(frozen=True)
class World:
    """`chances` is (shoppers, items): that of a purchase, if the item is noticed. `past` was bought before any list."""

    chances: Floats
    independent: Mask
    past: Events

    @classmethod
    def generate(cls, shoppers: int, seed: int) -> "World":
        rng = np.random.default_rng(seed)
        items = goods(rng)
        independent = (items["provider"] == "independent").to_numpy()
        utility = rng.normal(0, 1, len(items)) + tastes(items, shoppers, rng)
        visibility = BRAND_ADVANTAGE * ~independent + rng.normal(0, _LUCK, len(items))
        users, bought = choose(utility + visibility, 2 + rng.poisson(_FIRST_PURCHASES - 2, shoppers), rng)
        past = Events.of(users, bought, _START - 26 * _WEEK * rng.random(len(users)))
        return cls(expit(utility - _EVEN_ODDS), independent, past)

    @cached_property
    def buried(self) -> Mask:
        """Among the fifth of items that would sell best, but so far in the half that sold least."""
        appeal, sales = self.chances.mean(axis=0), np.bincount(self.past.items, minlength=len(self.independent))
        return (appeal >= np.quantile(appeal, 1 - _GOOD_SHARE)) & (sales <= np.median(sales))


def simulate_rounds(
    world: World, rounds: int, visits: int, k: int, seed: int, progress: Callable[[float, str], None]
) -> pd.DataFrame:
    """A row for each policy and round."""
    rows: list[dict[str, object]] = []
    for policy in POLICIES:
        progress(len(rows) / rounds / len(POLICIES), policy)
        for number, figures in enumerate(_rounds(world, policy == "fair", rounds, visits, k, seed), 1):
            rows.append({"policy": policy, "round": number, **figures})
            progress(len(rows) / rounds / len(POLICIES), policy)
    return pd.DataFrame(rows)


def _rounds(world: World, fair: bool, rounds: int, visits: int, k: int, seed: int) -> Iterator[dict[str, float]]:
    """Both policies meet the same visitors, who look at the same ranks."""
    rng, shape, attention = np.random.default_rng(seed), world.chances.shape, metrics.exposure_weights(k)
    catalogue, ledgers = Catalogue(np.ones(shape[1], np.bool_), {}), new_ledgers()
    recipe = Recipe.model_validate({**_QUICK, "seed": seed})
    events, sales = world.past, np.zeros(shape[1])
    for week in range(rounds):
        model = train(Dataset(*events.matrices(shape), catalogue.available), recipe, RunOptions(), events).model
        scorer = Scorer(model.scoring)
        ranker = Ranker(scorer, model.fairness, catalogue, Policy(), ledgers, seed=seed)
        visitors, times = rng.integers(shape[0], size=visits), _START + _WEEK * (week + np.sort(rng.random(visits)))
        served, bought = [], []
        for part in np.array_split(np.arange(visits), visits // _AT_ONCE + 1):
            users = visitors[part]
            queries = [ListQuery(scorer.histories.of(user), k, user=user, fair=fair) for user in users.tolist()]
            served.append(lists := padded(ranker.rank(queries), k))
            rows, ranks = np.nonzero(rng.random(lists.shape) < _chances(world, users, lists) * attention)
            bought.append((users[rows], lists[rows, ranks], times[part][rows]))
            scorer.observe(Events.of(*bought[-1]))
        columns = [
            np.concatenate(each) for each in zip((events.users, events.items, events.times), *bought, strict=True)
        ]
        sales += np.bincount(columns[1][len(events) :], minlength=shape[1])
        events, lists = Events.of(*columns), np.vstack(served)
        expected = _chances(world, visitors, lists) * attention
        yield {
            "purchases_per_list": expected.sum() / visits,
            "buried_items_found": int((sales[world.buried] >= _FOUND_AT_SALES).sum()),
            "independents_share": expected[world.independent[lists]].sum() / expected.sum(),
            "exposure_gini": metrics.gini(metrics.item_exposure(lists, shape[1])),
        }


def _chances(world: World, users: Ints, lists: Ints) -> Floats:
    return world.chances[users[:, None], lists] * (lists >= 0)
