"""A version's lists without a service."""

import numpy as np

from multifr.data.arrays import Ints
from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping
from multifr.fairness.lists import ListQuery, group_label, padded
from multifr.fairness.policy import Policy
from multifr.ranking.model import ServingModel
from multifr.ranking.ranker import Ranker
from multifr.scoring.scorer import Scorer

_AT_ONCE = 32


def serve_passes(
    model: ServingModel,
    catalogue: Catalogue,
    policy: Policy,
    users: Ints,
    k: int = 20,
    passes: int = 1,
    seed: int = 0,
    fair: bool = True,
    consumer_groups: Grouping | None = None,
) -> list[Ints]:
    """What a fresh service would answer if each user asked once per pass, in random order. Padded with -1."""
    rng, scorer = np.random.default_rng(seed), Scorer(model.scoring)
    ranker = Ranker(scorer, model.fairness, catalogue, policy, consumer_groups=consumer_groups, seed=seed)

    def query(user: int) -> ListQuery:
        group = group_label(consumer_groups, user)
        return ListQuery(scorer.histories.of(user), k, ranker.repeats, user=user, fair=fair, consumer_group=group)

    served = np.empty((passes, len(users), k), np.int32)
    for lists in served:
        for rows in np.array_split(rng.permutation(len(users)), len(users) // _AT_ONCE + 1):
            lists[rows] = padded(ranker.rank([query(user) for user in users[rows].tolist()]), k)
    return list(served)
