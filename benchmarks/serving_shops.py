"""Trained installations for serving.py. A user's or an item's id is its key."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import duckdb
import pandas as pd

from benchmarks import public_data, synthetic
from benchmarks.harness.servers import Server
from benchmarks.over_http import as_rows, labels_of
from multifr.ranking.model import ServingModel
from multifr.recipe import Recipe
from multifr.scoring.signals import Factors
from multifr.settings import Settings
from multifr.store.changelog import head
from multifr.store.store import Store
from multifr.store.training import jobs
from multifr.store.training.publishing import publish

INTERACTIONS_PER_USER = 10
# Serving speed depends on the arrays' shapes and skew, so the large models skip the search and Multi-FR.
QUICK_FIT = {
    "wrmf": {"factors": 64, "iterations": 4, "regularisation": 5, "confidence": 20},
    "multi_fr": {"enabled": False},
}


@contextmanager
def running(home: Path, *arguments: str) -> Iterator[Server]:
    server = Server(home, *arguments).start()
    try:
        yield server
    finally:
        server.stop()


def install_public(home: Path, path: Path) -> None:
    """MovieLens's folder, or a CSV or Parquet file of `user_id,item_id,timestamp`. It gets the default job."""
    if path.is_dir():
        rows = as_rows(public_data.load(path))
    else:
        events, rows = _read_events(path), {}
        for kind, column in (("users", "user_id"), ("items", "item_id")):
            events[column], ids = pd.factorize(events[column])
            rows[kind] = [{column: key} for key in range(len(ids))]
        rows["interactions"] = events.to_dict("records")
    with running(home) as server:
        server.send(**rows)
        job = server.finished(server.post("/train")["job_id"], seconds=3600)
    assert job["status"] == "succeeded", job


def _read_events(path: Path) -> pd.DataFrame:
    if path.suffix == ".parquet":
        return duckdb.read_parquet(str(path)).df()
    return pd.read_csv(path, dtype={"user_id": str, "item_id": str})


def install_synthetic(home: Path, size: int) -> None:
    """Serving reads histories from the version, so only the users and items go into the database."""
    from multifr.trainer.pipeline import RunOptions, train

    data = synthetic.generate(size, size, size * INTERACTIONS_PER_USER)
    trained = train(data, Recipe.model_validate(QUICK_FIT), RunOptions())
    with running(home, "--no-trainer") as server:
        server.send(users=[{"user_id": user} for user in range(size)])
        server.send(items=[{"item_id": item, "groups": labels_of(item, data.item_groups)} for item in range(size)])
    with Store.open(Settings(home=home)) as store:
        with store.records.read() as connection:
            position = head(connection)
        jobs.enqueue(store.records, {})
        lease = jobs.claim(store.records, 600)
        assert lease is not None
        publish(store, lease, position, with_factors(trained.model), trained.card, None)


def with_factors(model: ServingModel) -> ServingModel:
    """The blend drops factors that so few events taught little. Lists would then search no index, unlike the peer's."""
    scoring, span = model.scoring, model.scoring.spans[Factors.kind]
    if scoring.discovery.weights[:, span].any():
        return model
    weights = scoring.discovery.weights.copy()
    weights[0, span] = scoring.factors.prior
    return replace(model, scoring=replace(scoring, discovery=replace(scoring.discovery, weights=weights)))
