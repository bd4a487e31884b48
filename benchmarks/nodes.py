"""The default job in one process and on two machines, which are workers on loopback with PostgreSQL and S3.

    python -m benchmarks.nodes [EVENTS.csv] [--users 500000] [--processes 2]    # user_id, item_id, timestamp

Without a file the shop is that of shop.py. The last tenth of the events is kept out, and both versions are judged on
the same moments of it. Memory is each rank's peak, less that of a process that has run a job on 3,000 events.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pandas as pd
from sqlalchemy import select

from benchmarks.harness.daemons import S3, PostgreSQL
from benchmarks.harness.processes import descendants
from benchmarks.harness.servers import MULTIFR, Worker, environment
from benchmarks.shop import write_events
from multifr.data.catalogue import Catalogue
from multifr.data.events import Events
from multifr.data.ranks import ALONE
from multifr.fairness.lists import ListQuery, padded
from multifr.fairness.policy import Policy
from multifr.fairness.simulation import spread
from multifr.ranking.model import ServingModel
from multifr.ranking.ranker import Ranker
from multifr.scoring.scorer import Scorer
from multifr.settings import Settings
from multifr.store import schema
from multifr.store.store import Store
from multifr.store.training import jobs, versions
from multifr.trainer.pipeline.holdout import Holdout, sample_moments
from multifr.trainer.pipeline.replay import replay
from multifr.trainer.pipeline.scoring import ndcg

JUDGED_MOMENTS = 30_000
_LIBRARIES = """
import duckdb, multifr.trainer.job, multifr.trainer.precompile as job
job.precompile()
print(open("/proc/self/status").read())
"""


def peak_megabytes(status: str) -> float:
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def run_job(store: Store, workers: list[Worker]) -> tuple[str, float, list[float]]:
    """The version, the seconds, and each rank's peak megabytes."""
    job, peaks, started = jobs.enqueue(store.records, {"activate": False}), {}, time.perf_counter()
    with ExitStack() as stack:
        for worker in workers:
            stack.callback(worker.start().stop)
        while job.status in ("queued", "running"):
            time.sleep(1)
            for pid in (pid for worker in workers for pid in descendants(worker.process)):
                with suppress(OSError, IndexError):
                    if Path(f"/proc/{pid}/cmdline").read_text().split("\0")[3] == "multifr.trainer.job":
                        peaks[pid] = peak_megabytes(Path(f"/proc/{pid}/status").read_text())
            with store.records.read() as connection:
                job = jobs.get_job(connection, job.id)
    assert job.model_version and job.attempt == 1, (job, workers[0].log_path.read_text())
    return job.model_version, time.perf_counter() - started, list(peaks.values())


def as_events(store: Store, rows: pd.DataFrame) -> Events:
    """By the store's keys, and new ones for the ids that it lacks."""
    keys = []
    with store.records.read() as connection:
        for table, column in ((schema.users, "user_id"), (schema.items, "item_id")):
            stored = list(connection.scalars(select(table.c.id).order_by(table.c.key)))
            keys.append(pd.factorize(np.concatenate([np.array(stored, object), rows[column]]))[0][len(stored) :])
    return Events.of(*keys, rows["timestamp"])


def judge(model: ServingModel, holdout: Holdout, n_items: int) -> list[float]:
    """NDCG@20 of `top_k` and of `fair`, and the latter's Gini of exposure."""
    scorer, catalogue, repeats = Scorer(model.scoring), Catalogue(np.ones(n_items, np.bool_), {}), model.scoring.repeats
    ranker, scores, lists = Ranker(scorer, model.fairness, catalogue, Policy.model_validate({}), seed=0), [], []
    for moment, _ in replay(scorer, holdout, lambda done: None):
        history = scorer.histories.of(moment.user)
        queries = [ListQuery(history, 20, repeats, user=moment.user, fair=fair) for fair in (False, True)]
        plain, fair = padded(ranker.rank(queries), 20)
        scores.append([ndcg(plain, moment.relevant), ndcg(fair, moment.relevant)])
        lists.append(fair)
    return [*np.mean(scores, axis=0), spread(np.array(lists), catalogue.available)["exposure_gini"]]


def measure(path: Path, processes: int, folder: Path, settings: dict[str, str]) -> None:
    rows = pd.read_csv(path, dtype={"user_id": str, "item_id": str})
    earlier = rows["timestamp"] < rows["timestamp"].quantile(0.9, interpolation="higher")
    rows[earlier].to_csv(folder / "past.csv", index=False)
    groups = ["--user-groups", "segment", "--item-groups", "seller"] if "segment" in rows else []
    command = [*MULTIFR, "import", "interactions", str(folder / "past.csv"), *groups]
    subprocess.run(command, env=environment(folder / "importer", **settings), check=True, capture_output=True)
    # The first may have to compile, which takes memory.
    statuses = [subprocess.check_output([sys.executable, "-c", _LIBRARIES], text=True) for _ in range(2)]
    libraries = min(map(peak_megabytes, statuses))
    print(f"{earlier.sum():,} events to train on. The libraries take {libraries:,.0f} MB", flush=True)

    together = "--nodes=2", "--address=127.0.0.1", f"--processes={processes}"
    layouts = {
        "one process": [Worker(folder / "alone", **settings)],
        f"2 × {processes} ranks": [Worker(folder / f"node-{node}", *together, **settings) for node in range(2)],
    }
    with Store.open(Settings(home=folder / "judge", **settings)) as store:
        events, figures = as_events(store, rows), []
        past, later, n_items = events[earlier.to_numpy()], events[~earlier.to_numpy()], events.items.max() + 1
        moments = sample_moments(later, JUDGED_MOMENTS, np.random.default_rng(0), ALONE)
        holdout = Holdout(past, later.in_time_order(), moments, True, ALONE)
        for name, workers in layouts.items():
            version, seconds, peaks = run_job(store, workers)
            plain, fair, gini = judge(versions.load_version(store.records, store.artifacts, version), holdout, n_items)
            figures.append([plain, fair, max(peaks) - libraries])
            print(
                f"  {name}: {seconds:.0f} s, NDCG@20 {plain:.4f}, fair {fair:.4f}, Gini of exposure {gini:.3f}, ",
                end="",
            )
            print(f"MB above the libraries: {', '.join(f'{peak - libraries:,.0f}' for peak in peaks)}", flush=True)
    print("  Over one process: NDCG {:.3f}, fair {:.3f}, memory {:.2f}".format(*np.divide(*figures[::-1])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("events", type=Path, nargs="?")
    parser.add_argument("--users", type=int, default=500_000)
    parser.add_argument("--processes", type=int, default=2, help="on each machine")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, PostgreSQL() as postgresql, S3() as s3:
        os.environ.update(s3.variables)
        if not (path := arguments.events):
            write_events(path := Path(folder, "events.csv"), arguments.users)
        settings = {"database_url": postgresql.new_database(migrated=False), "artifact_url": s3.new_url()}
        measure(path, arguments.processes, Path(folder), settings)


if __name__ == "__main__":
    main()
