"""Everything that lists are drawn from at one moment. It changes in one step, so a request never sees a mixture."""

import math
import time
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace

from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping
from multifr.data.inventory import Inventory
from multifr.data.patch import Patch
from multifr.fairness.ledger import STRATA
from multifr.fairness.merchandising import ItemFacts
from multifr.fairness.policy import Policy
from multifr.fairness.split import MAIN
from multifr.ranking.model import ServingModel
from multifr.ranking.ranker import Ranker
from multifr.scoring.pool import room_for_patches
from multifr.scoring.scorer import Scorer
from multifr.service.lists.rules import RuleBook
from multifr.service.live.ledgers import Ledgers
from multifr.service.live.records import Records


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    version: str
    model: ServingModel
    policy: Policy
    ranker: Ranker
    consumer_groups: Grouping | None


class Serving:
    """`inventory` is what it was built on, without the patches. `catalogue` has spare rows beyond that, for patches."""

    def __init__(
        self,
        records: Records,
        inventory: Inventory,
        version: str,
        models: Mapping[str, ServingModel],
        scorers: Mapping[str, Scorer],
        ledgers: Ledgers,
        previous: "Serving | None",
    ) -> None:
        self.version, self.models, self.model = version, models, models[version]
        self.scorers = scorers
        self.policy, self.revision = records.policy, records.revision
        self.inventory, catalogue, self.patched = inventory, inventory.catalogue, 0
        self.first_patched_at = math.inf
        if previous and previous.inventory.catalogue is catalogue:
            catalogue = previous.catalogue
        elif room := room_for_patches(catalogue):
            catalogue = catalogue.padded(len(catalogue.available) + room)
        self.catalogue: Catalogue = catalogue
        self.rule_book = RuleBook(catalogue, inventory.numbers, self.model.fairness, self.policy)
        # Not the length: an import that is still running has taken keys for items that do not exist yet.
        self.known_items = len(available := inventory.catalogue.available) - int(available[::-1].argmax())
        self.consumer_groups = records.consumer_groups
        self._split, self._promoted = records.split, records.promoted
        self.arms = {MAIN: self._arm(MAIN, version, self.policy, ledgers, previous)}
        for arm in self.policy.arms:
            served = arm.model_version if arm.model_version and arm.model_version in models else version
            self.arms[arm.name] = self._arm(arm.name, served, self.policy.for_arm(arm.name), ledgers, previous)

    def _arm(self, name: str, version: str, policy: Policy, ledgers: Ledgers, previous: "Serving | None") -> Arm:
        groups = self.consumer_groups[policy.burden_sharing].pooled() if policy.burden_sharing else None
        replaced = previous.arms[name].ranker if previous and name in previous.arms else None
        model, own = self.models[version], [ledgers.of(name + stratum) for stratum in STRATA]
        scorer, facts = self.scorers[version], ItemFacts(self._promoted, self.inventory.numbers)
        ranker = Ranker(scorer, model.fairness, self.catalogue, policy, own, groups, replaced, facts=facts)
        return Arm(name, version, model, policy, ranker, groups)

    def reflects(self, records: Records) -> bool:
        same_policy = self.policy is records.policy and self._promoted == records.promoted
        return same_policy and self.consumer_groups is records.consumer_groups

    def can_take(self, inventory: Inventory) -> bool:
        """Whether `with_numbers` is enough for it."""
        revalued = inventory.numbers is not self.inventory.numbers and any(a.policy.value for a in self.arms.values())
        return not self.patched and inventory.catalogue is self.inventory.catalogue and not revalued

    @property
    def bounds_outdated(self) -> bool:
        return any(arm.ranker.sampler.bounds_outdated for arm in self.arms.values())

    def patch(self, patch: Patch, position: int) -> None:
        """On the event loop, once it serves."""
        if len(patch.keys):
            self.patched += len(patch.keys)
            self.first_patched_at = min(self.first_patched_at, time.monotonic())
            self.known_items = max(self.known_items, int(patch.keys[patch.catalogue.available].max(initial=0)) + 1)
            self.rule_book.patch(patch)
            for arm in self.arms.values():
                arm.ranker.patch(patch)
        elif not self.patched:
            self.inventory = replace(self.inventory, position=position)

    def with_numbers(self, inventory: Inventory) -> "Serving":
        """For an inventory whose catalogue is the same."""
        serving = copy(self)
        serving.inventory = inventory
        if inventory.numbers is not self.inventory.numbers:
            serving.rule_book = RuleBook(self.catalogue, inventory.numbers, self.model.fairness, self.policy)
        return serving

    def arm_of(self, user_id: str | None) -> Arm:
        return self.arms[self._split.arm_of(user_id) if self._split else MAIN]
