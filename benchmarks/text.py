"""New items by their text. A tenth of the items are held out whole, and then ranked for the users who chose one.

python -m benchmarks.text path/to/data gifts        # or beauty
python -m benchmarks.text path/to/data gifts --job  # also the lists of a default job

With `--vectors FILE`, the items also get those vectors, one row for each line of `--titles FILE`; `text_encoder` makes
them with a pretrained encoder.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer

from multifr.data.arrays import Floats, Ints, indicator
from multifr.data.catalogue import Catalogue
from multifr.data.contents import Contents
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.data.groups import Grouping
from multifr.recipe import Recipe
from multifr.scoring.history import History
from multifr.scoring.pool import Pool
from multifr.scoring.query import Query
from multifr.scoring.scorer import Scorer
from multifr.scoring.signals import Text
from multifr.trainer.pipeline import RunOptions, train
from multifr.trainer.pipeline.scoring import past_of

K = 10
MOST_USERS = 4000


def load(folder: Path, name: str) -> tuple[Events, pd.DataFrame]:
    """The events, and the items by key. A gift's title is its commonest description."""
    events = pd.read_csv(folder / "replay" / f"{name}.csv.gz", dtype={"item_id": str})
    if name == "gifts":
        lines = pd.read_csv(folder / "online-retail" / "transactions.csv.gz").dropna()
        counted = lines.groupby(["StockCode", "Description"]).size().sort_values(kind="stable").reset_index()
        items = counted.groupby("StockCode")["Description"].last().to_frame("title")
    else:
        items = pd.read_csv(folder / "amazon-beauty" / "items.csv.gz", dtype=str).fillna("").set_index("item_id")
    keys, ids = pd.factorize(events["item_id"])
    return Events.of(pd.factorize(events["user_id"])[0], keys, events["timestamp"]), items.loc[ids]


class Trial:
    """Nothing of a held-out item is known at training: not its events, its text or its labels."""

    def __init__(self, events: Events, items: pd.DataFrame, seed: int) -> None:
        rng = np.random.default_rng(seed)
        # Keys are given afresh, so that the held-out items are the last, as new ones are.
        keys = rng.permutation(len(items)).astype(np.int32)
        self.order = keys.argsort()
        self.items, self.n_old = items.iloc[self.order], len(items) - len(items) // 10
        events = replace(events, items=keys[events.items])
        self.events, self.new = events[events.items < self.n_old], np.arange(self.n_old, len(items), dtype=np.int32)
        liked = indicator(events.users, events.items, (events.users.max() + 1, len(items)))
        self.liked, wanted = liked[:, : self.n_old], liked[:, self.n_old :]
        self.users = rng.permutation(np.flatnonzero(self.liked.sum(axis=1) * wanted.sum(axis=1)))[:MOST_USERS]
        self.wanted = wanted[self.users].toarray()

    def ndcg(self, scores: Floats) -> float:
        best = np.argsort(-scores, axis=1, kind="stable")[:, :K]
        discounts = 1 / np.log2(np.arange(2, K + 2))
        ideal = discounts.cumsum()[np.minimum(self.wanted.sum(axis=1), K).astype(int) - 1]
        return float(np.mean(np.take_along_axis(self.wanted, best, 1) @ discounts / ideal))

    def by_cosine(self, vectors: csr_array | Floats) -> float:
        """The sum of a new item's cosines with the user's items."""
        scores = self.liked[self.users] @ vectors[: self.n_old] @ vectors[self.n_old :].T
        return self.ndcg(scores if isinstance(scores, np.ndarray) else scores.toarray())

    def catalogue(self, size: int, vectors: Floats | None) -> Catalogue:
        items, groups = self.items[:size], {}
        if "category" in items:
            codes, labels = pd.factorize(items["category"], sort=True)
            groups["category"] = Grouping.from_pairs(list(labels), np.arange(size), codes, size)
        contents = Contents.of(list(items["title"]), vectors=() if vectors is None else list(vectors[:size]))
        return Catalogue(np.ones(size, np.bool_), groups, contents=contents)

    def by_signal(self, vectors: Floats | None) -> float:
        past, _ = past_of(self.events, self.liked.shape[0], self.catalogue(self.n_old, vectors))
        text, catalogue = Text.fit(past), self.catalogue(len(self.items), vectors)
        pool = Pool(catalogue, np.arange(len(self.items)) >= self.n_old, {text.kind: text.prepare(catalogue, None)})
        scores, prior = np.zeros(self.wanted.shape, np.float32), np.array(text.prior, np.float32)
        with pool.among(self.new) as candidates:
            for row, user in enumerate(self.users.tolist()):
                history = History(user, past.timelines, past.timelines.span(user))
                features = np.zeros((len(prior), len(self.new)), np.float32)
                text.describe(history, candidates, [True] * len(prior), features)
                scores[row] = prior @ features
        return self.ndcg(scores)

    def by_job(self, vectors: Floats | None) -> float:
        old, catalogue = self.catalogue(self.n_old, vectors), self.catalogue(len(self.items), vectors)
        data = Dataset(self.liked, self.liked, old.available, {}, old.groups, contents=old.contents)
        scorer = Scorer(train(data, Recipe(), RunOptions("cpu"), self.events).model.scoring)
        queries = [Query(scorer.histories.of(user), candidates=self.new) for user in self.users.tolist()]
        pool = scorer.stock(catalogue, catalogue.available)
        scored = [scorer.score(query, pool) for query in queries]
        return self.ndcg(np.array([each.chances[_places(each.keys, self.new)] for each in scored]))


def _places(keys: Ints, wanted: Ints) -> Ints:
    order = keys.argsort()
    return order[keys.searchsorted(wanted, sorter=order)]


def measure(trial: Trial, vectors: Floats | None, job: bool) -> dict[str, float]:
    figures = {
        "random": trial.ndcg(np.random.default_rng(0).random(trial.wanted.shape)),
        "tf-idf": trial.by_cosine(csr_array(TfidfVectorizer().fit_transform(trial.items["title"]))),
        "text": trial.by_signal(None),
    }
    if vectors is not None:
        vectors = vectors[trial.order]
        figures["vectors alone"] = trial.by_cosine(vectors)
        figures["vectors alone, centred"] = trial.by_cosine(vectors - vectors.mean(axis=0))
        figures["text with vectors"] = trial.by_signal(vectors)
    return figures | ({"job": trial.by_job(None)} if job else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("name", choices=["gifts", "beauty"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--job", action="store_true")
    parser.add_argument("--titles", type=Path, help="Write the titles here, one a line, and stop.")
    parser.add_argument("--vectors", type=Path)
    arguments = parser.parse_args()
    events, items = load(arguments.folder, arguments.name)
    if arguments.titles:
        arguments.titles.write_text("".join(" ".join(title.split()) + "\n" for title in items["title"]))
        return
    vectors = np.load(arguments.vectors) if arguments.vectors else None
    runs = pd.DataFrame(measure(Trial(events, items, seed), vectors, arguments.job) for seed in arguments.seeds)
    print(runs.round(4).to_string(index=False))
    print(json.dumps({"ratio to tf-idf": (runs.mean() / runs["tf-idf"].mean()).round(3).to_dict()}))


if __name__ == "__main__":
    main()
