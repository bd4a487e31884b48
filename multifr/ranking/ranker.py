"""One version, one catalogue and one policy, ready to rank."""

from collections.abc import Sequence

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask
from multifr.data.groups import Grouping
from multifr.fairness.budget import Strength
from multifr.fairness.ledger import Ledger
from multifr.fairness.policy import Policy
from multifr.fairness.sampler import Sampler
from multifr.fairness.sampling import top_columns
from multifr.fairness.targets import item_groupings, listable_items, resolve_targets
from multifr.ranking.lists import Catalogue, ListRequest, RankedList
from multifr.ranking.model import ServingModel
from multifr.scoring.scorer import Shelf
from multifr.scoring.vectors import ItemVectors


class Ranker:
    """May be built in any thread, since that leaves the ledger alone, but must be used in only one.

    `consumer_groups` is the attribute that shares the burden, by user key. `previous` is the ranker that this one
    replaces, whose slow parts are reused. The catalogue must cover at least the model's items.
    """

    def __init__(
        self,
        model: ServingModel,
        catalogue: Catalogue,
        policy: Policy,
        ledger: Ledger,
        consumer_groups: Grouping | None = None,
        previous: "Ranker | None" = None,
        seed: int | None = None,
    ) -> None:
        self.model, self.catalogue, self.policy, self.ledger = model, catalogue, policy, ledger
        self.listable: Mask = listable_items(policy, catalogue, model)
        self.bounds = resolve_targets(policy, catalogue, model)
        self._vectors: ItemVectors = ItemVectors(model.items, catalogue, previous._vectors if previous else None)
        self._sampler: Sampler = Sampler(
            Shelf(self._vectors, self.listable),
            policy_strength(model, policy, consumer_groups),
            ledger,
            self.bounds,
            item_groupings(catalogue, model) if self.bounds else None,
            previous._sampler if previous else None,
            seed,
        )

    def rank(self, requests: Sequence[ListRequest]) -> list[RankedList]:
        """One list of exactly min(k, eligible) items per request. Recorded fair lists move the prices."""
        return self._sampler.rank(requests)

    def similar(self, item: int, k: int, excluded: Ints = NO_ITEMS, allowed: Mask | None = None) -> tuple[Ints, Floats]:
        """The listable items most like this one, with their similarity."""
        if item >= len(self.listable):
            return NO_ITEMS, np.zeros(0, np.float32)
        asked = np.array([item])
        allowed = self.listable if allowed is None else allowed
        keys = self._sampler.search.within(allowed, self._vectors.of(asked)[0], k + len(excluded) + 1, by_angle=True)
        keys = keys[~np.isin(keys, np.append(excluded, item))]
        if not len(keys):
            return NO_ITEMS, np.zeros(0, np.float32)
        similarity = self._vectors.similarity(asked, keys)
        best = top_columns(similarity, k)[0]
        best = best[np.argsort(-similarity[0, best])]
        return keys[best], similarity[0, best]

    def reasons(self, items: Ints, history: Ints) -> list[Ints]:
        """For each item, up to three items of the history that are most like it."""
        return self._vectors.reasons(items, history)


def policy_strength(model: ServingModel, policy: Policy, consumer_groups: Grouping | None) -> Strength:
    budget = model.accuracy_budget if policy.accuracy_budget is None else policy.accuracy_budget
    curve, sample = model.calibration.curve, model.calibration.sample
    if policy.burden_sharing is None or consumer_groups is None:
        return curve.strength(budget)
    return curve.shared(budget, sample.users, sample.top_k_ndcg, consumer_groups)
