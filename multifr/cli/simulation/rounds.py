"""Rounds of serving, feedback and retraining in a synthetic marketplace, whose shoppers' true tastes are known.

Big brands' items are no better than the independents', but were likelier to be found before there were lists, and so
were some items by luck. From then on shoppers buy only from their lists, so each policy makes its own training data.
They scroll through a part of each list and tire of what they pass, and what they see is reported.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from multifr.cli.simulation.marketplace import BRAND_ADVANTAGE, choose, goods, tastes
from multifr.cli.simulation.screens import GRID, PHONE_SHARE, interest
from multifr.cli.simulation.traffic import POLICIES
from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.fairness.ledger import new_ledgers
from multifr.fairness.lists import ListQuery, padded
from multifr.fairness.model import FairnessModel
from multifr.fairness.policy import Policy
from multifr.measurement import metrics
from multifr.ranking.ranker import Ranker
from multifr.recipe import Recipe
from multifr.scoring.scorer import Scorer
from multifr.scoring.seen import SeenByVisitor
from multifr.trainer.pipeline import RunOptions, train

SHOPPERS = 1000

_FIRST_PURCHASES = 12
_LUCK = 1.0
# The utility at which a shopper who notices an item buys it every other time.
_EVEN_ODDS = 5.0
_GOOD_SHARE = 0.2
_FOUND_AT_SALES = 10
_START, _WEEK = 1.6e9, 7 * 86_400
_REMEMBERED_AFTER_A_WEEK = 0.3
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


Learner = Callable[[World, Events, Ints, int], tuple[Scorer, FairnessModel]]


def simulate_rounds(
    world: World, rounds: int, visits: int, k: int, seed: int, progress: Callable[[float, str], None]
) -> pd.DataFrame:
    """A row for each policy and round."""
    rows: list[dict[str, object]] = []
    for policy in POLICIES:
        progress(len(rows) / rounds / len(POLICIES), policy)
        for number, figures in enumerate(play_rounds(world, policy == "fair", rounds, visits, k, seed), 1):
            rows.append({"policy": policy, "round": number, **figures})
            progress(len(rows) / rounds / len(POLICIES), policy)
    return pd.DataFrame(rows)


def retrain(world: World, events: Events, tiles: Ints, seed: int) -> tuple[Scorer, FairnessModel]:
    """`tiles` counts how often each item has been seen so far."""
    data = Dataset(*events.matrices(world.chances.shape), np.ones(len(tiles), np.bool_))
    model = train(data, Recipe.model_validate({**_QUICK, "seed": seed}), RunOptions(), events).model
    return Scorer(model.scoring), model.fairness


def play_rounds(
    world: World, fair: bool, rounds: int, visits: int, k: int, seed: int, learn: Learner = retrain
) -> Iterator[dict[str, float]]:
    """A round is a week. Whatever the lists, the same visitors come and scroll as far."""
    rng, (n_shoppers, n_items) = np.random.default_rng(seed), world.chances.shape
    catalogue, ledgers = Catalogue(np.ones(n_items, np.bool_), {}), new_ledgers()
    phones = np.less(rng.random(n_shoppers), PHONE_SHARE)
    passes, reported = np.zeros(world.chances.shape), SeenByVisitor()
    events, sales, tiles = world.past, np.zeros(n_items), np.zeros(n_items, np.int64)
    for week in range(rounds):
        scorer, fairness = learn(world, events, tiles, seed)
        ranker = Ranker(scorer, fairness, catalogue, Policy(), ledgers, seed=seed)
        visitors, times = rng.integers(n_shoppers, size=visits), _START + _WEEK * (week + np.sort(rng.random(visits)))
        in_view = np.arange(k) < GRID.tiles_seen(phones[visitors], rng)[:, None]
        seen, expected, bought = np.zeros(n_items, np.int64), np.zeros(n_items), []
        for part in np.array_split(np.arange(visits), visits // _AT_ONCE + 1):
            queries = [
                ListQuery(scorer.histories.of(user), k, seen=reported.of(user, time), user=user, fair=fair)
                for user, time in zip(visitors[part].tolist(), times[part].tolist(), strict=True)
            ]
            lists = padded(ranker.rank(queries), k)
            rows, ranks = np.nonzero(in_view[part] & (lists >= 0))
            users, items, when = visitors[part][rows], lists[rows, ranks], times[part][rows]
            chances = world.chances[users, items] * interest(passes[users, items])
            buys = rng.random(lists.shape)[rows, ranks] < chances
            np.add.at(passes, (users, items), 1)
            np.add.at(seen, items, 1)
            np.add.at(expected, items, chances)
            reported.add(users, items, when)
            bought.append((users[buys], items[buys], when[buys]))
            scorer.observe(Events.of(*bought[-1]))
        columns = [
            np.concatenate(each) for each in zip((events.users, events.items, events.times), *bought, strict=True)
        ]
        sales += np.bincount(columns[1][len(events) :], minlength=n_items)
        events, tiles, passes = Events.of(*columns), tiles + seen, passes * _REMEMBERED_AFTER_A_WEEK
        yield {
            "purchases_per_list": expected.sum() / visits,
            "buried_items_found": int((sales[world.buried] >= _FOUND_AT_SALES).sum()),
            "independents_share": expected[world.independent].sum() / expected.sum(),
            "exposure_gini": metrics.gini(seen),
        }
