"""Where the data to evaluate on comes from."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from multifr.data.dataset import Dataset
from multifr.data.events import CHOSEN, REJECTED, Events
from multifr.importing.movielens import read_movielens
from multifr.settings import Settings
from multifr.store.store import Store
from multifr.store.training.snapshot import first_liked_at, take_snapshot
from multifr.trainer.evaluation.split import Source


def stored() -> Source:
    with Store.open(Settings.load()) as store:
        snapshot = take_snapshot(store.records)
        return Source("the stored data", snapshot.data, first_liked_at(snapshot))


def with_events(movielens: Path | None) -> tuple[Dataset, Events]:
    """Of a MovieLens folder, or else of the stored data."""
    if movielens is None:
        with Store.open(Settings.load()) as store:
            snapshot = take_snapshot(store.records)
        return snapshot.data, snapshot.events
    frames = read_movielens(movielens)
    rows = frames.interactions
    users = pd.Index(frames.users["user_id"]).get_indexer(pd.Index(rows["user_id"]))
    items = pd.Index(frames.items["item_id"]).get_indexer(pd.Index(rows["item_id"]))
    effects = np.where(rows["positive"], CHOSEN, REJECTED)
    return frames.to_dataset(), Events.of(users, items, rows.get("timestamp"), effects, values=rows["value"])


def movielens(path: Path) -> Source:
    """As the thesis reads it: ratings below 4 are missing, and so are the films that have no other."""
    frames = read_movielens(path)
    liked = frames.interactions[frames.interactions["positive"]]
    items = frames.items[frames.items["item_id"].isin(liked["item_id"])]
    data = replace(frames, interactions=liked, items=items).to_dataset()
    if "timestamp" not in liked:
        return Source(path.name, data, np.full(data.liked.nnz, np.nan))
    rows = pd.Index(frames.users["user_id"]).get_indexer(pd.Index(liked["user_id"]))
    columns = pd.Index(items["item_id"]).get_indexer(pd.Index(liked["item_id"]))
    return Source(path.name, data, liked["timestamp"].groupby([rows, columns]).min().to_numpy(np.float64))
