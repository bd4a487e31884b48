"""Each rank's share of the stored data."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import select

from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.data.groups import Grouping, fold
from multifr.data.ranks import Ranks
from multifr.errors import Conflict
from multifr.store.database import outlasting_outages
from multifr.store.members import USERS, stored_attributes
from multifr.store.partitioning import Snapshot, update_snapshot
from multifr.store.partitions import read_users
from multifr.store.snapshot import read_grouping
from multifr.store.store import Store


@dataclass(frozen=True)
class Share:
    """The first of the `users` is user 0 in `data` and `events`."""

    snapshot: Snapshot
    users: range
    data: Dataset
    events: Events


def read_share(store: Store, ranks: Ranks, *, anew: bool = False) -> Share:
    """Rank 0 brings the snapshot up to date. A damaged one is written anew."""
    snapshot = ranks.of(0, lambda: outlasting_outages(lambda: update_snapshot(store, anew=anew)))
    users, catalogue = snapshot.manifest.share(snapshot.n_users, ranks.rank, ranks.size), snapshot.catalogue
    try:
        events = read_users(store.artifacts, snapshot.manifest, users)
    except Conflict:
        if anew:
            raise
        events = None
    if any(ranks.gather(events is None)) or events is None:
        return read_share(store, ranks, anew=True)
    groups = _with_all_labels(outlasting_outages(lambda: _user_groups(store, users)), len(users), ranks)
    matrices = events.matrices((len(users), len(catalogue.available)))
    return Share(snapshot, users, Dataset.of(*matrices, groups, catalogue), events)


def _user_groups(store: Store, users: range) -> dict[str, Grouping]:
    key = USERS.members.c.key
    among = select(key).where(key >= users.start, key < users.stop)
    with store.records.read() as connection:
        names = stored_attributes(connection, USERS).values()
        whole = ((name, read_grouping(connection, USERS, name, among)) for name in names)
        return {name: Grouping(each.labels, each.membership[users.start : users.stop]) for name, each in whole}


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
