"""The records that lists are read against: groups, the catalogue, policies and versions, each kept until it changes."""

from contextlib import suppress
from functools import cached_property, lru_cache, partial

import numpy as np

from multifr.audit.versions import read_summary
from multifr.data.arrays import Mask
from multifr.data.catalogue import Catalogue
from multifr.data.groups import POPULARITY, POPULARITY_LABELS, Grouping, fold
from multifr.data.inventory import Inventory
from multifr.errors import MultifrError, NotFound
from multifr.fairness.policy import Policy
from multifr.fairness.targets import listable_items
from multifr.ranking.model import ServingModel
from multifr.store.audit.records import have_changed, stored_policy
from multifr.store.changelog import head
from multifr.store.entities.members import ITEMS, USERS
from multifr.store.items.inventory import read_inventory
from multifr.store.log.files import LogEngine
from multifr.store.store import Store
from multifr.store.training.snapshot import read_groupings
from multifr.store.training.versions import load_version


class Context:
    """As of the last `refresh`, or later."""

    def __init__(self, store: Store) -> None:
        self.store, self.engine = store, LogEngine(store)
        self._position, self._inventory = 0, Inventory()
        self._blocked: dict[tuple[object, ...], Mask] = {}
        self.model = lru_cache(2)(self._load_model)
        self.summary = lru_cache(64)(partial(read_summary, store))
        self.policy = lru_cache(1000)(self._read_policy)

    def refresh(self) -> int:
        """Returns the change log's head."""
        with self.store.records.read() as records:
            position = head(records)
            for name, side in (("user_groups", USERS), ("catalogue", ITEMS)) if position != self._position else ():
                if name in vars(self) and have_changed(records, side, self._position, position):
                    delattr(self, name)
        if "catalogue" not in vars(self):
            self._blocked.clear()
        self._position = position
        return position

    @cached_property
    def user_groups(self) -> dict[str, Grouping]:
        with self.store.records.read() as records:
            return read_groupings(records, USERS)

    @cached_property
    def catalogue(self) -> Catalogue:
        with self.store.records.read() as records:
            self._inventory = read_inventory(records, self._inventory, contents=False, numbers=False)
        return self._inventory.catalogue

    def blocked(self, policy: Policy, version: str | None) -> Mask:
        """The version matters only to blocked popularity groups, and is loaded only for them."""
        if POPULARITY not in (fold(group.attribute) for group in policy.blocked):
            version = None
        key = (version, *policy.blocked)
        if key not in self._blocked:
            everything = Catalogue(np.ones_like(self.catalogue.available), self.catalogue.groups)
            self._blocked[key] = ~listable_items(policy, everything, self.model(version))
        return self._blocked[key]

    def popularity_of(self, item: int, version: str) -> str:
        """A version that is gone or unreadable knows no item, and must not hold up the feedback on its lists."""
        with suppress(MultifrError):
            if (model := self.model(version)) and item < model.n_items:
                return POPULARITY_LABELS[model.popularity.codes[item]]
        return POPULARITY_LABELS[0]

    def _read_policy(self, revision: int, arm: str | None) -> Policy:
        """With `arm` None, the whole policy with its arms."""
        with self.store.records.read() as records:
            policy = Policy.model_validate(stored_policy(records, revision))
        return policy if arm is None else policy.for_arm(arm)

    def _load_model(self, version: str | None) -> ServingModel | None:
        """None for a version that has been pruned."""
        with suppress(NotFound):
            return load_version(self.store.records, self.store.artifacts, version) if version else None
        return None
