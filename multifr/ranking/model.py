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
from multifr.ranking import FORMAT
from multifr.scoring.model import ScoringModel
from multifr.scoring.signals import SIGNALS


@dataclass(frozen=True)
class ServingModel:
    """No user's attributes are held. Publishing adds the `ids` and the `inventory`."""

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
        scoring, fairness, ids = self.scoring.without_users(keys), self.fairness.without_users(keys), self.ids
        if ids and (users := ids.users.without(keys)) is not ids.users:
            ids = replace(ids, users=users)
        if scoring is self.scoring and fairness is self.fairness and ids is self.ids:
            return self
        return replace(self, scoring=scoring, fairness=fairness, ids=ids)

    def to_arrays(self) -> Arrays:
        return {"format": np.array([FORMAT]), **flatten(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Shares the given arrays' memory."""
        found = int(arrays["format"][0])
        if found > FORMAT:
            raise Conflict(f"This version has format {found}, from a newer release. Upgrade multifr.")
        if found < FORMAT:
            raise Conflict("This version is from an earlier release, and is not converted yet. The log says why.")
        kinds = {key.removeprefix("scoring-signals-").removesuffix(ENTRY) for key in arrays if key.endswith(ENTRY)}
        if unknown := kinds - SIGNALS.keys():
            raise Conflict(f"This version has the signal {min(unknown)!r}, which is not installed. Upgrade multifr.")
        return restore(cls, arrays, kinds=SIGNALS)
