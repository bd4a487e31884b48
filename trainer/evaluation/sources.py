"""The data to evaluate on."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from multifr.data.dataset import Dataset
from multifr.data.events import CHOSEN, REJECTED, Events
from multifr.importing.movielens import read_movielens
from multifr.settings import Settings
from multifr.store.store import Store
from multifr.store.training.snapshot import take_snapshot
from multifr.trainer.pipeline.backbone import with_events

LEAST_PER_USER = 10
LEAST_PER_ITEM = 5


@dataclass(frozen=True)
class Source:
    """`data` sums up the `events`."""

    name: str
    data: Dataset
    events: Events

    @cached_property
    def digest(self) -> str:
        data, groupings = self.data, [*self.data.user_groups.items(), *self.data.item_groups.items()]
        names = data.liked.shape, self.events.type_names, [(name, groups.labels) for name, groups in groupings]
        arrays = [*self.events.columns, data.available, data.catalogue.restocked().available, data.contents.vectors]
        for matrix in (data.contents.terms, *(groups.membership for _, groups in groupings)):
            arrays += [matrix.indptr, matrix.indices]
        digest = hashlib.sha256(repr(names).encode())
        for array in arrays:
            digest.update(array.tobytes())
        return digest.hexdigest()

    def filtered(self) -> "Source":
        """The thesis's filter: items with 5 positives or more, then users with 10 or more of those."""
        data, events = self.data, self.events
        common = data.liked.sum(axis=0) >= LEAST_PER_ITEM
        events = events[common[events.items] & (data.liked @ common >= LEAST_PER_USER)[events.users]]
        data = replace(data, available=data.available & common, products=data.catalogue.restocked().available & common)
        return Source(self.name, with_events(data, events), events)


def stored() -> Source:
    with Store.open(Settings.load()) as store:
        snapshot = take_snapshot(store.records)
    return Source("the stored data", snapshot.data, snapshot.events)


def movielens(path: Path, dislikes: bool = False) -> Source:
    """Without `dislikes`, as the thesis reads it: ratings below 4 are missing, and so are films that have no other."""
    frames = read_movielens(path)
    rows = frames.interactions if dislikes else frames.interactions[frames.interactions["positive"]]
    frames = replace(frames, interactions=rows, items=frames.items[frames.items["item_id"].isin(rows["item_id"])])
    users = pd.Index(frames.users["user_id"]).get_indexer(pd.Index(rows["user_id"]))
    items = pd.Index(frames.items["item_id"]).get_indexer(pd.Index(rows["item_id"]))
    events = Events.of(
        users, items, rows.get("timestamp"), np.where(rows["positive"], CHOSEN, REJECTED), values=rows["value"]
    )
    return Source(path.name, frames.to_dataset(), events)
