"""One synthetic shop from import to audit, on the embedded store: the time and memory of each step.

    python -m benchmarks.shop [--users 500000 5000000] [--folder FOLDER]

It has ten dated events a user, an item for each 50 users, and a segment on each user. Memory is a step's peak resident
size. The service's is its processes' proportional size, which counts the version's pages that were read.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np

from benchmarks import synthetic
from benchmarks.harness.processes import descendants
from benchmarks.harness.servers import MULTIFR, Server, environment
from multifr.settings import Settings
from multifr.store.store import Store
from multifr.store.training import jobs, versions

EVENTS_PER_USER, USERS_PER_ITEM = 10, 50
LISTS_PER_USER, LISTS_AT_ONCE = 0.02, 100
_UPDATE = """
from multifr.settings import Settings
from multifr.store.training.partitioning import update_snapshot
from multifr.store.store import Store
with Store.open(Settings.load()) as store:
    print(f"    {update_snapshot(store).rows_read:,} events read from SQL")
"""


def write_events(path: Path, n_users: int) -> None:
    """In order of time, as an export is."""
    n_events = EVENTS_PER_USER * n_users
    data = synthetic.generate(n_users, n_users // USERS_PER_ITEM, n_events)
    events = synthetic.with_times(data, repeats=0.1)
    events = events[np.sort(np.random.default_rng(0).permutation(len(events))[:n_events])]
    columns = {
        "user": events.users,
        "item": events.items,
        "time": events.times.astype(np.int64),
        "segment": data.user_groups["segment"].codes[events.users],
        "seller": data.item_groups["seller"].codes[events.items],
    }
    with duckdb.connect() as connection:
        connection.register("events", columns)
        connection.sql(
            "SELECT 'u' || \"user\" AS user_id, 'i' || item AS item_id, time AS timestamp, "
            "'g' || segment AS segment, 's' || seller AS seller FROM events ORDER BY time"
        ).write_csv(str(path))


def report(step: str, seconds: float, cpu_seconds: float, megabytes: float) -> None:
    print(f"  {step:<28}{seconds:8.1f} s {cpu_seconds:8.1f} CPU s {megabytes:8,.0f} MB", flush=True)


def run(step: str, home: Path, *command: str) -> None:
    started, threads = time.perf_counter(), str(os.cpu_count())
    variables = environment(home) | {"OMP_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": threads}
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert not status, step
    report(step, time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def train(home: Path) -> None:
    """The job's own process, as a worker starts it."""
    with Store.open(Settings(home=home)) as store:
        jobs.enqueue(store.records, {})
        lease = jobs.claim(store.records, 86_400)
        assert lease
        run("default job", home, *MULTIFR[:-1], "multifr.trainer.job", lease.job_id, str(lease.attempt))
        with store.records.read() as connection:
            job = jobs.get_job(connection, lease.job_id)
            assert job.model_version, job
            card = versions.get_card(connection, job.model_version)
    print("   ", ", ".join(f"{stage} {seconds:.0f} s" for stage, seconds in card["seconds"].items()))
    print("   ", card["data"], {name: round(card["metrics"][name], 3) for name in ("ndcg", "best_rule_ndcg")})
    for name, folder in (("version", job.model_version), ("snapshot", "snapshot")):
        size = sum(path.stat().st_size for path in (home / "versions" / folder).iterdir())
        print(f"    {name}: {size / 2**20:,.0f} MB")


@contextmanager
def serving(step: str, server: Server) -> Iterator[None]:
    def of_processes(name: str) -> list[str]:
        pids = [server.process.pid, *descendants(server.process)] if server.process else []
        return [Path(f"/proc/{pid}/{name}").read_text() for pid in pids]

    def cpu_seconds() -> float:
        ticks = (map(int, stat.rpartition(")")[2].split()[11:13]) for stat in of_processes("stat"))
        return sum(map(sum, ticks)) / os.sysconf("SC_CLK_TCK")

    started, cpu_started = time.perf_counter(), cpu_seconds()
    yield
    kilobytes = sum(int(sizes.partition("Pss:")[2].split()[0]) for sizes in of_processes("smaps_rollup"))
    report(step, time.perf_counter() - started, cpu_seconds() - cpu_started, kilobytes / 1024)


def serve(home: Path, n_users: int) -> None:
    server, rng, n_lists = Server(home, "--no-trainer"), np.random.default_rng(0), int(LISTS_PER_USER * n_users)
    try:
        with serving("start to first list", server):
            assert server.start().listed("u0")
        with serving(f"{n_lists:,} lists, with clicks", server):
            for users in rng.integers(n_users, size=(n_lists // LISTS_AT_ONCE, LISTS_AT_ONCE)).tolist():
                replies = server.post("/recommend", {"user_ids": [f"u{user}" for user in users], "record": True})[
                    "results"
                ]
                clicks = [
                    {"user_id": each["user_id"], "item_id": rng.choice(each["items"])["item_id"], "event_type": "click"}
                    for each in replies[:10]
                ]
                server.send(interactions=clicks)
        for step in ("first audit", "next audit"):
            with serving(step, server):
                audit = server.get("/audit/fairness")
        assert audit["lists"] > n_lists
    finally:
        server.stop()


def measure(n_users: int, folder: Path) -> None:
    """Skips the steps whose results the folder has."""
    path, home = folder / f"{n_users}.csv", folder / f"{n_users}-home"
    if not path.exists():
        # In a process of its own, since a child's peak memory begins at its parent's.
        with ProcessPoolExecutor(1) as child:
            child.submit(write_events, path, n_users).result()
    print(f"{n_users:,} users, {path.stat().st_size / 2**20:,.0f} MB of events", flush=True)
    if not home.exists():
        groups = "--user-groups", "segment", "--item-groups", "seller"
        run("import", home, *MULTIFR, "import", "interactions", str(path), *groups)
    if not (home / "versions" / "snapshot").exists():
        run("first snapshot", home, *MULTIFR[:-2], "-c", _UPDATE)
    if len(list((home / "versions").iterdir())) == 1:
        train(home)
    serve(home, n_users)
    run("next snapshot", home, *MULTIFR[:-2], "-c", _UPDATE)
    print(f"  records.db: {(home / 'records.db').stat().st_size / 2**20:,.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--users", type=int, nargs="+", default=[500_000, 5_000_000])
    parser.add_argument("--folder", type=Path, help="keeps the files and the installations")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for n_users in arguments.users:
            measure(n_users, arguments.folder or Path(scratch))


if __name__ == "__main__":
    main()
