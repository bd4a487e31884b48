"""What a team would write instead: `implicit`'s ALS in an async FastAPI route, with no fairness and no log."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np
import orjson
from fastapi import FastAPI, Response
from implicit.ann.faiss import FaissModel
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from multifr.data.arrays import Ints
from multifr.scoring.model import ScoringModel

PEER_FILE = "BENCHMARK_PEER_FILE"
K = 20
FACTORS = 50


@dataclass
class Peer:
    """`model` is implicit's exact one, or its wrapper around a faiss scan of some items."""

    model: Any
    seen: csr_matrix

    @classmethod
    def like(cls, ours: ScoringModel) -> Self:
        """Fitted on the same histories. A few passes settle the vectors' lengths, on which a pruned scan depends."""
        timelines = ours.timelines
        rows = np.ones(len(timelines.items), np.float32), timelines.items, timelines.offsets
        seen = csr_matrix(rows, (len(timelines), len(ours.factors.items)), copy=True)
        seen.sum_duplicates()
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(FACTORS, regularization=5, alpha=20, iterations=4, random_state=0)
            model.fit(seen.sign(), show_progress=False)
        model.num_threads = 1
        return cls(model, seen)

    def lists(self, users: Ints) -> list[set[int]]:
        return [set(self.model.recommend(user, self.seen[user], N=K)[0].tolist()) for user in users.tolist()]

    def pruned(self, recall: float, users: Ints) -> "Peer":
        """It scans only the longest vectors, as few as find this share of its lists.

        implicit has no such index. But where popular items have much longer vectors, it beats an inverted file by far.
        """
        faiss.omp_set_num_threads(1)
        items, exact = self.model.item_factors, self.lists(users)
        by_length = np.argsort(-np.linalg.norm(items, axis=1))

        def peer(count: int) -> Peer:
            index = faiss.IndexIDMap(faiss.IndexFlatIP(items.shape[1]))
            index.add_with_ids(items[by_length[:count]], by_length[:count])
            model = FaissModel(self.model, approximate_similar_items=False, use_gpu=False)
            model.recommend_index = index
            return Peer(model, self.seen)

        count = _fewest(lambda count: overlap(peer(count).lists(users), exact), recall, len(items))
        print(f"The pruned peer scans {count} items")
        return peer(count)


def _fewest(reached: Callable[[int], float], recall: float, most: int) -> int:
    """The least effort that reaches the recall, to within a twentieth."""
    short, enough = 0, 1
    while enough < most and reached(enough) < recall:
        short, enough = enough, min(2 * enough, most)
    while enough - short > max(enough // 20, 1):
        middle = (short + enough) // 2
        short, enough = (middle, enough) if reached(middle) < recall else (short, middle)
    return enough


def overlap(lists: list[set[Any]], exact: list[set[Any]]) -> float:
    return float(np.mean([len(found & wanted) / len(wanted) for found, wanted in zip(lists, exact, strict=True)]))


def create_app() -> FastAPI:
    peer: Peer = pickle.loads(Path(os.environ[PEER_FILE]).read_bytes())
    model, seen, app = peer.model, peer.seen, FastAPI()

    @app.get("/recommend/{user_id}")
    async def recommend(user_id: int, k: int = K) -> Response:
        items, scores = model.recommend(user_id, seen[user_id], N=k)
        listed = [
            {"item_id": item, "score": score} for item, score in zip(items.tolist(), scores.tolist(), strict=True)
        ]
        return Response(orjson.dumps({"user_id": user_id, "items": listed}), media_type="application/json")

    return app
