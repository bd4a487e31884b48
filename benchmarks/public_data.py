"""MovieLens and the Last.fm extract as a `Dataset`, read with pandas alone."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from multifr.data.arrays import indicator
from multifr.data.dataset import Dataset
from multifr.data.groups import Grouping

LEAST_LIKED_RATING = 4
LEAST_PER_USER = 10
LEAST_PER_ITEM = 5
AGE_BANDS = [0, 18, 25, 35, 45, 50, 56, 200]
TEST_SHARE = 0.2

Tables = tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]


def load(folder: Path) -> Dataset:
    """The positives of users with 10 or more, on items with 5 or more."""
    if (folder / "u.data").exists():
        return _dataset(*_ml_100k(folder))
    return _dataset(*(_ml_1m(folder) if (folder / "users.dat").exists() else _lastfm(folder)))


def split(liked: csr_array, seed: int) -> tuple[csr_array, csr_array]:
    """The training part, and a random fifth of each user's positives."""
    pairs = pd.DataFrame(dict(zip(("user", "item"), liked.nonzero(), strict=True)))
    held = pairs.groupby("user").sample(frac=TEST_SHARE, random_state=seed)
    test = indicator(held["user"].to_numpy(), held["item"].to_numpy(), liked.shape)
    return liked - test, test


def _read(path: Path, separator: str, names: list[str]) -> pd.DataFrame:
    columns = range(len(names))
    return pd.read_csv(path, sep=separator, names=names, usecols=columns, encoding="latin-1", engine="python")


def _ml_100k(folder: Path) -> Tables:
    ratings = _read(folder / "u.data", "\t", ["user", "item", "rating"])
    users = _read(folder / "u.user", "|", ["user", "age", "gender"]).set_index("user")
    users["age"] = pd.cut(users["age"], AGE_BANDS, right=False).astype(str)
    genres = list(_read(folder / "u.genre", "|", ["genre"])["genre"])
    films = _read(folder / "u.item", "|", ["item", "title", "released", "video", "url", *genres])
    flags = films.melt("item", genres, "genre").query("value == 1")
    return ratings[ratings["rating"] >= LEAST_LIKED_RATING], users, flags.set_index("item")[["genre"]]


def _ml_1m(folder: Path) -> Tables:
    names = ["user", "item", "rating"]
    published = folder / "ratings.dat"
    if published.exists():
        ratings = _read(published, "::", names)
    else:
        ratings = pd.read_csv(folder / "ratings.csv", header=0, names=names)
    users = _read(folder / "users.dat", "::", ["user", "gender", "age"]).set_index("user")
    films = _read(folder / "movies.dat", "::", ["item", "title", "genre"]).set_index("item")
    return ratings[ratings["rating"] >= LEAST_LIKED_RATING], users, films["genre"].str.split("|").explode().to_frame()


def _lastfm(folder: Path) -> Tables:
    listens = pd.read_csv(folder / "lastfm.csv").rename(columns={"artist": "item"})
    return listens, listens.groupby("user")[["sex", "country"]].first(), pd.DataFrame()


def _dataset(pairs: pd.DataFrame, users: pd.DataFrame, items: pd.DataFrame) -> Dataset:
    pairs = pairs[pairs.groupby("item")["user"].transform("size") >= LEAST_PER_ITEM]
    pairs = pairs[pairs.groupby("user")["item"].transform("size") >= LEAST_PER_USER]
    rows, user_ids = pd.factorize(pairs["user"], sort=True)
    columns, item_ids = pd.factorize(pairs["item"], sort=True)
    liked = indicator(rows, columns, (len(user_ids), len(item_ids)))
    available = np.ones(len(item_ids), np.bool_)
    return Dataset(liked, liked, available, _groupings(users, user_ids), _groupings(items, item_ids))


def _groupings(table: pd.DataFrame, ids: pd.Index) -> dict[str, Grouping]:
    table = table[table.index.isin(ids)]
    groupings = {}
    for attribute in table.columns:
        groups, labels = pd.factorize(table[attribute].astype(str), sort=True)
        groupings[attribute] = Grouping.from_pairs(list(labels), ids.get_indexer(table.index), groups, len(ids))
    return groupings
