"""Who visits, how often, and what each would click. No taste comes from the model that is being judged."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from multifr.data.arrays import Ints
from multifr.data.dataset import Dataset
from multifr.errors import InvalidInput
from multifr.importing.frames import Frames
from multifr.store.entities.ids import ids_of
from multifr.store.entities.members import ITEMS, USERS
from multifr.store.store import Store
from multifr.store.training.snapshot import take_snapshot

WITHHELD_SHARE = 0.3

_MOST_SHOPPERS = 3000
_MOST_PEERS = 20_000
_NEIGHBOURS = 30
_FEWEST_WANTS, _MOST_WANTS = 5, 50
_ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Shopper:
    user_id: str
    history_length: int
    wants: frozenset[str]


def withhold_likes(frames: Frames, seed: int) -> tuple[Frames, list[Shopper]]:
    """Keeps a random part of each user's items from the service. They would click those, and what they buy again."""
    events, pair = frames.interactions, ["user_id", "item_id"]
    liked = events[events["positive"]] if "positive" in events else events
    habit = liked.duplicated(pair, keep=False)
    withheld = liked[~habit].groupby("user_id").sample(frac=WITHHELD_SHARE, random_state=seed)
    known = events.drop(withheld.index).reset_index(drop=True)
    lengths = known["user_id"].value_counts()
    shoppers = [
        Shopper(str(user_id), int(lengths[str(user_id)]), frozenset(items))
        for user_id, items in pd.concat([withheld, liked[habit]]).groupby("user_id")["item_id"]
    ]
    return replace(frames, interactions=known), shoppers


def stored_shoppers(store: Store, seed: int) -> list[Shopper]:
    """A sample of the stored users. Each wants a random draw of what the users most like them have chosen."""
    rng = np.random.default_rng(seed)
    data = take_snapshot(store.records).data
    lengths = np.diff(data.liked.indptr)
    peers = rng.permutation(np.flatnonzero(lengths))[:_MOST_PEERS]
    if not len(peers):
        raise InvalidInput("No user has a positive interaction, so there is nobody to simulate. Import some first.")
    users = peers[:_MOST_SHOPPERS]
    wants = _draw_wants(data, users, peers, rng)
    with store.records.read() as connection:
        user_ids = ids_of(connection, USERS, users)
        item_ids = ids_of(connection, ITEMS, np.unique(np.concatenate(wants)))
    return [
        Shopper(user_ids[user], int(lengths[user]), frozenset(item_ids[item] for item in items))
        for user, items in zip(users, wants, strict=True)
        if user in user_ids
    ]


def _draw_wants(data: Dataset, users: Ints, peers: Ints, rng: np.random.Generator) -> list[Ints]:
    chosen = data.liked[peers].astype(np.float32)
    # With each row of unit length, a product ranks the peers by cosine.
    by_item = (sparse.diags_array(1 / np.sqrt(chosen.sum(axis=1))) @ chosen).T.tocsr()
    wants = []
    for start in range(0, len(users), _ROWS_AT_ONCE):
        block = users[start : start + _ROWS_AT_ONCE]
        for user, likeness in zip(block, (data.liked[block] @ by_item).toarray(), strict=True):
            nearest = np.argpartition(-likeness, min(_NEIGHBOURS, len(peers) - 1))[: _NEIGHBOURS + 1]
            items, votes = np.unique(chosen[nearest[likeness[nearest] > 0]].indices, return_counts=True)
            history = data.seen.indices[data.seen.indptr[user] : data.seen.indptr[user + 1]]
            new = ~np.isin(items, history)
            count = np.clip(len(history) // 2, _FEWEST_WANTS, _MOST_WANTS)
            # The earliest of exponential clocks are a weighted draw without replacement.
            wants.append(items[new][np.argsort(rng.exponential(1 / votes[new]))[:count]])
    return wants
