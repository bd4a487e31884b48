"""A synthetic market whose true chances are known, so that fairness is tested without any scoring."""

from dataclasses import dataclass

import numpy as np

from multifr.data.arrays import NO_ITEMS
from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping
from multifr.fairness.calibration import fit_fairness
from multifr.fairness.ledger import new_ledgers
from multifr.fairness.lists import ListQuery, padded
from multifr.fairness.model import FairnessModel
from multifr.fairness.moments import Recorder
from multifr.fairness.policy import Policy
from multifr.fairness.sampler import Sampler
from multifr.measurement import metrics
from multifr.scoring.scored import INELIGIBLE, Scored

N_USERS, N_ITEMS = 1000, 400
KEYS = np.arange(N_ITEMS, dtype=np.int32)
INDEPENDENT = KEYS % 4 == 0
CATEGORY = KEYS // 50
GROUPS = {
    "seller": Grouping.from_codes(("big", "independent"), INDEPENDENT.astype(int)),
    "category": Grouping.from_codes([f"c{n}" for n in range(8)], CATEGORY),
}
CATALOGUE = Catalogue(np.ones(N_ITEMS, bool), GROUPS)


@dataclass(frozen=True)
class Market:
    chances: np.ndarray
    history: np.ndarray
    model: FairnessModel

    def request(self, user, among=True, new_items=0, **options):
        """New items have little chance, and most with the users whose key matches theirs modulo 8."""
        chances = np.where(among & ~self.history[user], self.chances[user], np.float32(INELIGIBLE))
        keys = np.arange(N_ITEMS + new_items, dtype=np.int32)
        chances = np.append(chances, np.float32(1e-4) * (1 + 9 * (keys[N_ITEMS:] % 8 == user % 8)).astype(np.float32))
        defaults = {"k": 20, "user": int(user), "history_length": int(self.history[user].sum())}
        return ListQuery(scored=Scored(keys, chances), **defaults | {"narrowed": among is not True} | options)

    def traffic(self, count, seed=0, **options):
        return [self.request(user, **options) for user in np.random.default_rng(seed).integers(N_USERS, size=count)]

    def sampler(self, catalogue=CATALOGUE, ledger=None, groups=None, previous=None, **policy):
        ledgers = ledger and [ledger, *new_ledgers()[1:]]
        return Sampler(self.model, catalogue, Policy(**policy), ledgers, groups, previous, seed=0)


def plant(seed=0, inflation=1.0):
    """The model is told chances raised to the power `inflation`, which keeps their order."""
    rng = np.random.default_rng(seed)
    taste = rng.standard_normal((N_USERS, 6)) @ rng.standard_normal((6, N_ITEMS)) / 3
    odds = np.exp(taste + 1.2 * rng.standard_normal(N_ITEMS))
    odds *= rng.lognormal(1.6, 0.6, (N_USERS, 1)) / odds.sum(axis=1, keepdims=True)
    chances = (-np.expm1(-odds)).astype(np.float32)
    history = rng.random(chances.shape) < -np.expm1(-2 * odds)
    held_out, traffic = (Recorder(history.sum(axis=0) + 1, repeats=False) for _ in range(2))
    for user, told in enumerate(chances ** np.float32(inflation)):
        earlier, relevant = KEYS[history[user]], KEYS[~history[user] & (rng.random(N_ITEMS) < chances[user])]
        traffic.add(user, len(earlier), Scored(KEYS, told), earlier, NO_ITEMS)
        if len(relevant):
            held_out.add(user, len(earlier), Scored(KEYS, told), earlier, relevant)
    return Market(chances, history, fit_fairness(held_out, traffic, CATALOGUE, 0.05))


def with_new_items(count, **groups):
    return Catalogue(np.ones(N_ITEMS + count, bool), groups)


def share(lists, members):
    exposure = metrics.item_exposure(padded(lists, 20), len(members))
    return exposure @ members / exposure.sum()
