"""A trained version, as serving needs it: plain arrays that can be memory-mapped and shared between processes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.data.flat import ENTRY, Arrays, flatten, restore
from multifr.data.groups import Grouping
from multifr.data.ids import StoredIds
from multifr.data.inventory import StoredInventory
from multifr.errors import Conflict
from multifr.fairness.model import FairnessModel
from multifr.scoring.model import ScoringModel
from multifr.scoring.signals import SIGNALS

FORMAT = 2


@dataclass(frozen=True)
class ServingModel:
    """No user's attributes are held. Publishing adds the `ids`, and the `inventory` of a large catalogue."""

    scoring: ScoringModel
    fairness: FairnessModel
    ids: StoredIds | None = None
    inventory: StoredInventory | None = None

    @property
    def n_items(self) -> int:
        return self.fairness.n_items

    @property
    def popularity(self) -> Grouping:
        return self.fairness.popularity

    @property
    def merit(self) -> Floats:
        return self.fairness.merit

    def without_users(self, keys: Ints) -> Self:
        """With nothing left of these users. It is this very model if it held nothing of them."""
        left, lengths = self, np.diff(self.scoring.timelines.offsets)
        if self.ids and (users := self.ids.users.without(keys)) is not self.ids.users:
            left = replace(self, ids=replace(self.ids, users=users))
        if not lengths[keys[keys < len(lengths)]].any():
            return left
        return replace(left, scoring=self.scoring.without_users(keys), fairness=self.fairness.without_users(keys))

    def to_arrays(self) -> Arrays:
        return {"format": np.array([FORMAT]), **flatten(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Shares the given arrays' memory."""
        found = int(arrays["format"][0])
        if found > FORMAT:
            raise Conflict(f"This version has format {found}, from a newer release. Upgrade multifr.")
        if found == 1:
            # Imported here, because it fits what that format lacks and so needs the compiled code.
            from multifr.ranking.format_1 import upgrade

            return cls(*upgrade(arrays))
        kinds = {key.removeprefix("scoring-signals-").removesuffix(ENTRY) for key in arrays if key.endswith(ENTRY)}
        if unknown := kinds - SIGNALS.keys():
            raise Conflict(f"This version has the signal {min(unknown)!r}, which is not installed. Upgrade multifr.")
        return restore(cls, arrays, kinds=SIGNALS)
