"""What a team would write instead: `implicit`'s ALS in an async FastAPI route, with no fairness and no log."""

import numpy as np
import orjson
from fastapi import FastAPI, Response
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

from multifr.settings import Settings
from multifr.store import versions
from multifr.store.store import Store


def create_app() -> FastAPI:
    """With the factors and histories of the version that is active in MULTIFR_HOME."""
    with Store.open(Settings.load()) as store, store.records.read() as connection:
        ours = versions.activations(connection)[0].load(store.artifacts)
    model = AlternatingLeastSquares(factors=ours.item_factors.shape[1], num_threads=1)
    model.user_factors, model.item_factors = np.array(ours.user_factors), np.array(ours.item_factors)
    seen = csr_matrix(ours.seen.to_matrix(ours.n_items), copy=True)
    app = FastAPI()

    @app.get("/recommend/{user_id}")
    async def recommend(user_id: int, k: int = 20) -> Response:
        items, scores = model.recommend(user_id, seen[user_id], N=k)
        listed = [
            {"item_id": item, "score": score} for item, score in zip(items.tolist(), scores.tolist(), strict=True)
        ]
        return Response(orjson.dumps({"user_id": user_id, "items": listed}), media_type="application/json")

    return app
