"""Each rank's share of the stored data."""

from dataclasses import dataclass, replace

import numpy as np

from multifr.data.arrays import Ints, Mask
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.data.groups import Grouping, fold
from multifr.data.ranks import Ranks
from multifr.errors import Conflict
from multifr.ranking.model import ServingModel
from multifr.store.database import outlasting_outages
from multifr.store.store import Store
from multifr.store.training.partitioning import Snapshot, update_snapshot
from multifr.store.training.partitions import read_users
from multifr.store.training.snapshot import read_present, read_user_groups


@dataclass(frozen=True)
class RankShare:
    """`users` has the key of each user of `data` and `events`. Those who have left, and left no event, are not there.

    Only the `reachable` can still ask for a list. The others are expired guests, whose purchases stay.
    """

    snapshot: Snapshot
    users: Ints
    reachable: Mask
    data: Dataset
    events: Events

    def to_serve(self, model: ServingModel, ranks: Ranks) -> ServingModel:
        """The model that was trained on this share, with users known by their keys, and no needless row."""
        scoring, held_out = model.scoring, model.fairness.held_out
        rows = np.flatnonzero(self.reachable & (np.diff(scoring.timelines.offsets) > 0))
        scoring = replace(
            scoring if len(rows) == len(self.users) else scoring.of_users(rows), user_keys=self.users[rows]
        )
        places, keys = held_out.moments.users - ranks.before(len(self.users)), np.zeros_like(held_out.moments.users)
        own = (places >= 0) & (places < len(self.users))
        keys[own] = self.users[places[own]]
        held_out = replace(held_out, moments=replace(held_out.moments, users=ranks.total(keys)))
        return replace(model, scoring=scoring, fairness=replace(model.fairness, held_out=held_out))


def read_share(store: Store, ranks: Ranks, *, anew: bool = False) -> RankShare:
    """Rank 0 brings the snapshot up to date. A damaged one is written anew."""
    snapshot = ranks.of(0, lambda: outlasting_outages(lambda: update_snapshot(store, anew=anew)))
    keys, catalogue = snapshot.manifest.share(snapshot.n_users, ranks.rank, ranks.size), snapshot.catalogue
    try:
        events = read_users(store.artifacts, snapshot.manifest, keys)
    except Conflict:
        if anew:
            raise
        events = None
    if any(ranks.gather(events is None)) or events is None:
        return read_share(store, ranks, anew=True)
    present = outlasting_outages(lambda: store.records.fetch(read_present, keys, snapshot.manifest.position))
    has_row = present.copy()
    has_row[events.users] = True
    users = (keys.start + np.flatnonzero(has_row)).astype(np.int32)
    events = replace(events, users=(has_row.cumsum(dtype=np.int32) - 1)[events.users])
    own_groups = outlasting_outages(lambda: store.records.fetch(read_user_groups, keys, users))
    groups = _with_all_labels(own_groups, len(users), ranks)
    matrices = events.matrices((len(users), len(catalogue.available)))
    return RankShare(snapshot, users, present[has_row], Dataset.of(*matrices, groups, catalogue), events)


def _with_all_labels(own: dict[str, Grouping], n_users: int, ranks: Ranks) -> dict[str, Grouping]:
    """So that a group has the same number on every rank."""
    labels: dict[str, dict[str, str]] = {}
    for name, label in ranks.joined([(name, label) for name, each in own.items() for label in each.labels]):
        labels.setdefault(name, {})[fold(label)] = label
    groups = {}
    for name, spellings in sorted(labels.items()):
        places = {folded: place for place, folded in enumerate(sorted(spellings))}
        codes = np.full(n_users, -1)
        if name in own:
            codes = np.array([*(places[fold(label)] for label in own[name].labels), -1])[own[name].codes]
        groups[name] = Grouping.from_codes([spellings[folded] for folded in places], codes)
    return groups
