"""What a team would write instead: `implicit`'s ALS in an async FastAPI route, with no fairness and no log."""

import os
import pickle
from bisect import bisect_left
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import process_time
from timeit import timeit
from typing import Any, Self

import faiss
import numpy as np
import orjson
from fastapi import FastAPI, Response
from implicit.ann.faiss import FaissModel
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

from multifr.data.arrays import Ints
from multifr.scoring.model import ScoringModel

PEER_FILE = "BENCHMARK_PEER_FILE"
K = 20


@dataclass
class Peer:
    """`model` is implicit's exact one, or its wrapper around a faiss index."""

    model: Any
    seen: csr_matrix

    @classmethod
    def like(cls, ours: ScoringModel) -> Self:
        """With the same factors and histories."""
        factors, timelines = ours.factors, ours.timelines
        model = AlternatingLeastSquares(factors=factors.items.shape[1], num_threads=1)
        model.user_factors, model.item_factors = np.array(factors.users), np.array(factors.items)
        rows = np.ones(len(timelines.items), np.float32), timelines.items, timelines.offsets
        seen = csr_matrix(rows, (len(timelines), len(factors.items)), copy=True)
        seen.sum_duplicates()
        return cls(model, seen)

    def lists(self, users: Ints) -> list[set[int]]:
        return [set(self.model.recommend(user, self.seen[user], N=K)[0].tolist()) for user in users.tolist()]

    def indexed(self, recall: float, users: Ints) -> "Peer":
        """The quickest of the scan and of the inverted files that find this share of its lists.

        implicit assigns items to cells by distance, and faiss's own factory by inner product. Both are tried.
        """
        items, exact = self.model.item_factors, self.lists(users)
        cells, options = int(4 * np.sqrt(len(items))), {"a scan": self}
        for assigner in (faiss.IndexFlatL2, faiss.IndexFlatIP):
            index = faiss.IndexIVFFlat(assigner(items.shape[1]), items.shape[1], cells, faiss.METRIC_INNER_PRODUCT)
            index.cp.max_points_per_centroid = 40
            index.train(items)
            index.add(items)
            faiss.omp_set_num_threads(1)
            peer = Peer(FaissModel(self.model, approximate_similar_items=False, use_gpu=False), self.seen)
            peer.model.recommend_index = index
            reached = peer._tune(recall, users, exact)
            options[f"{cells} cells by {assigner.__name__}, {index.nprobe} read, recall {reached:.3f}"] = peer
        times = {
            label: timeit(partial(peer.lists, users), timer=process_time, number=1) for label, peer in options.items()
        }
        for label, seconds in times.items():
            print(f"The peer with {label}: {1e6 * seconds / len(users):.0f} µs a list")
        return options[min(times, key=times.__getitem__)]

    def _tune(self, recall: float, users: Ints, exact: list[set[int]]) -> float:
        """Reads the fewest cells that reach the recall."""
        index = self.model.recommend_index

        def reached(probes: int) -> float:
            index.nprobe = probes
            return overlap(self.lists(users), exact)

        enough = 1
        while enough < index.nlist and reached(enough) < recall:
            enough *= 2
        return reached(bisect_left(range(enough), recall, enough // 2 + 1, key=reached))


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
