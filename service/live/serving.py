"""Everything that lists are drawn from at one moment. It is replaced whole, so a request never sees a mixture."""

import hashlib
import random
from collections.abc import Mapping
from dataclasses import dataclass

from multifr.data.groups import Grouping
from multifr.fairness.ledger import NARROWED
from multifr.fairness.policy import Policy
from multifr.ranking.model import ServingModel
from multifr.ranking.ranker import Ranker
from multifr.scoring.scorer import Scorer
from multifr.service.live.ledgers import Ledgers
from multifr.service.live.records import Records

NO_ARM = ""


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    version: str
    model: ServingModel
    policy: Policy
    ranker: Ranker
    consumer_groups: Grouping | None


class Serving:
    def __init__(
        self,
        records: Records,
        version: str,
        models: Mapping[str, ServingModel],
        scorers: Mapping[str, Scorer],
        ledgers: Ledgers,
        previous: "Serving | None",
    ) -> None:
        self.version, self.models, self.model = version, models, models[version]
        self.scorers = scorers
        self.catalogue, self.policy, self.revision = records.catalogue, records.policy, records.revision
        self.consumer_groups = records.consumer_groups
        self._shares = [(arm.name, arm.share) for arm in self.policy.arms]
        # Another set of arms is another experiment, and splits the users afresh.
        self._experiment = "\0".join(sorted(arm.name for arm in self.policy.arms)) + "\0"
        self.arms = {NO_ARM: self._arm(NO_ARM, version, self.policy, ledgers, previous)}
        for arm in self.policy.arms:
            served = arm.model_version if arm.model_version and arm.model_version in models else version
            self.arms[arm.name] = self._arm(arm.name, served, self.policy.for_arm(arm.name), ledgers, previous)

    def _arm(self, name: str, version: str, policy: Policy, ledgers: Ledgers, previous: "Serving | None") -> Arm:
        groups = self.consumer_groups[policy.burden_sharing].pooled() if policy.burden_sharing else None
        replaced = previous.arms[name].ranker if previous and name in previous.arms else None
        model, both = self.models[version], (ledgers.of(name), ledgers.of(name + NARROWED))
        ranker = Ranker(self.scorers[version], model.fairness, self.catalogue, policy, both, groups, replaced)
        return Arm(name, version, model, policy, ranker, groups)

    def reflects(self, records: Records) -> bool:
        return (
            self.catalogue is records.catalogue
            and self.policy is records.policy
            and self.consumer_groups is records.consumer_groups
        )

    def arm_of(self, user_id: str | None) -> Arm:
        """The same for one user in every process. A guest's is drawn."""
        if not self._shares:
            return self.arms[NO_ARM]
        if user_id is None:
            place = random.random()
        else:
            place = (
                int.from_bytes(hashlib.blake2b((self._experiment + user_id).encode(), digest_size=6).digest()) / 2**48
            )
        for name, share in self._shares:
            place -= share
            if place < 0:
                return self.arms[name]
        return self.arms[NO_ARM]
