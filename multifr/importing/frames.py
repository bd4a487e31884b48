"""Data that a program has made or read itself, as pandas frames. Unlike a user's file, it is taken as it is."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from multifr.data.arrays import indicator
from multifr.data.dataset import Dataset
from multifr.data.groups import Grouping, fold
from multifr.store.database import Database
from multifr.store.imports.batch import Progress
from multifr.store.imports.effects import Stored
from multifr.store.imports.storing import silently, store_workspace
from multifr.store.imports.workspace import Workspace, open_workspace

_ITEM_FIELDS = ("title", "description", "created_at", "available")


@dataclass(frozen=True)
class Frames:
    """Columns carry the API's field names, and times are in seconds. For no `event_type` or `order_id`, give "".

    Every further column of `users` and `items` is an attribute. An item's cell may hold a list of labels.
    """

    interactions: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["user_id", "item_id"]))
    users: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["user_id"]))
    items: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["item_id"]))

    def load_into(self, workspace: Workspace) -> None:
        workspace.append("events", self.interactions)
        for side, frame in (("user", self.users), ("item", self.items)):
            frame = frame.rename(columns={f"{side}_id": "id"})
            members = frame.filter(["id", *_ITEM_FIELDS]).rename(columns={"available": "in_stock"})
            workspace.append("members", members.assign(side=side))
            for attribute, pairs in _labels(frame, "id").items():
                folded = pairs["label"].map(fold)
                workspace.append("labels", pairs.assign(side=side, attribute=attribute, folded=folded))

    def to_dataset(self) -> Dataset:
        """Rows and columns follow `users` and `items`, which must list every id. Returns are not subtracted."""
        user_ids, item_ids = pd.Index(self.users["user_id"]), pd.Index(self.items["item_id"])
        users = user_ids.get_indexer(pd.Index(self.interactions["user_id"]))
        items = item_ids.get_indexer(pd.Index(self.interactions["item_id"]))
        liked = np.asarray(self.interactions.get("positive", np.ones(len(users))), np.bool_)
        shape = len(user_ids), len(item_ids)
        return Dataset(
            liked=indicator(users[liked], items[liked], shape),
            seen=indicator(users, items, shape),
            available=np.asarray(self.items.get("available", np.ones(len(item_ids))), np.bool_),
            user_groups=_groupings(self.users, "user_id"),
            item_groups=_groupings(self.items, "item_id"),
        )


def import_frames(database: Database, frames: Frames, progress: Progress = silently) -> Stored:
    with open_workspace() as workspace:
        frames.load_into(workspace)
        return store_workspace(database, workspace, progress)


def _labels(frame: pd.DataFrame, id_column: str) -> dict[str, pd.DataFrame]:
    """Each attribute's pairs of id and label."""
    return {
        attribute: pd.DataFrame({"id": frame[id_column], "label": frame[attribute]})
        .explode("label")
        .dropna()
        .astype({"label": str})
        for attribute in frame.columns.difference([id_column, *_ITEM_FIELDS])
    }


def _groupings(frame: pd.DataFrame, id_column: str) -> dict[str, Grouping]:
    groupings = {}
    for attribute, pairs in _labels(frame, id_column).items():
        labels = sorted(set(pairs["label"]), key=fold)
        members = pd.Index(frame[id_column]).get_indexer(pd.Index(pairs["id"]))
        codes = pd.Index(labels).get_indexer(pd.Index(pairs["label"]))
        groupings[attribute] = Grouping.from_pairs(labels, members, codes, len(frame))
    return groupings
