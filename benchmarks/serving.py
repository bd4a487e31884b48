"""GET /recommend beside the peer of serving_peer.py: one uvicorn worker and one BLAS thread each, under `wrk`.

    python -m benchmarks.serving ml-1m            MovieLens's folder, with the default job
    python -m benchmarks.serving gifts.csv.gz     dated events, as CSV or Parquet: user_id,item_id,timestamp
    python -m benchmarks.serving --items 1000000  synthetic, with as many users

The peer scans every item, or of a large synthetic catalogue only the longest vectors.

The rows: `plain` is fair, logged lists; `rules` the same with a target, a filter and `max_per`, while the peer's stay
plain; `calls` is the CPU time of each kind of request; `training` is while a job runs; `memory` is of one and two
workers. The trained installation is kept under --cache, so a second run goes straight to measuring.
"""

import argparse
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

from benchmarks.harness.processes import descendants
from benchmarks.harness.servers import Server, environment, free_port, wait_for
from benchmarks.serving_calls import CALLS, LIST, Call, script_of
from benchmarks.serving_peer import PEER_FILE, K, Peer, overlap
from benchmarks.serving_shops import install_public, install_synthetic, running
from multifr.data.arrays import Ints
from multifr.data.catalogue import Catalogue
from multifr.scoring.model import ScoringModel
from multifr.scoring.pool import best
from multifr.scoring.query import Query
from multifr.scoring.scorer import Scorer
from multifr.settings import Settings
from multifr.store.entities.members import ITEMS
from multifr.store.store import Store
from multifr.store.training import versions
from multifr.store.training.snapshot import read_available, read_groupings

CONNECTIONS = 16
RECALL_USERS = 200
JUST_ACTED = 2000
RULES = "&filter=bench_aisle:0&max_per=bench_seller:2"
TARGET = {"attribute": "bench_size", "group": "small", "min_share": 0.35}


class Bench:
    def __init__(self, home: Path, seconds: int, rounds: int, synthetic: bool) -> None:
        self._home, self._seconds, self._rounds, self._synthetic = home, seconds, rounds, synthetic
        self._rng = np.random.default_rng(0)
        with Store.open(Settings(home=home)) as store:
            with store.records.read() as connection:
                active = versions.activations(connection)[0].version
            self._model: ScoringModel = versions.load_version(store.records, store.artifacts, active).scoring

    def plain(self) -> None:
        self._beside_peer("")

    def rules(self) -> None:
        """With invented labels: three aisles, 200 sellers, and a quarter of the items from small ones."""
        items = [
            {"item_id": n, "groups": {"bench_aisle": n % 3, "bench_seller": n % 200, "bench_size": _size(n)}}
            for n in range(len(self._model.factors.items))
        ]
        with running(self._home, "--no-trainer") as server:
            server.send(items=items)
            server.call("PUT", "/policy", {"targets": [TARGET]})
            server.get(f"/recommend/0?k={K}{RULES}")
        self._beside_peer(RULES)

    def calls(self) -> None:
        """On a copy, since its events change the shop. Each call's first round only warms up."""
        with running(shutil.copytree(self._home, self._home.with_name("calls")), "--no-trainer") as server:
            rounds = {
                name: [self._timed(server, call) for _ in range(1 + self._rounds)] for name, call in CALLS.items()
            }
        table = pd.DataFrame({name: pd.DataFrame(each[1:]).median() for name, each in rounds.items()})
        print(table.T[["CPU µs", "p99 ms", "failed"]].round(1).to_string(), flush=True)

    def _timed(self, server: Server, call: Call) -> pd.Series:
        """Events are sent beforehand, and each is followed by one request."""
        users, first = len(self._model.timelines), int(self._rng.integers(10**9))
        if call.sender is None:
            return self._under_load(server.url, server.process, call=call, first=first)
        items = self._rng.choice(self._model.timelines.items, min(users, JUST_ACTED)).tolist()
        server.send(interactions=[call.sender(first + n, users) | {"item_id": item} for n, item in enumerate(items)])
        return self._under_load(server.url, server.process, seconds=1, call=call, first=first, most=len(items))

    def training(self) -> None:
        idle, busy = [], []
        with running(self._home) as server:
            self._under_load(server.url, server.process, seconds=2)
            for _ in range(self._rounds):
                idle.append(self._under_load(server.url, server.process))
                job = f"/train/{server.post('/train', {'activate': False})['job_id']}"
                wait_for(lambda job=job: server.get(job)["progress"] > 0, "training to start")
                busy.append(self._under_load(server.url, server.process))
                # This is refused if the job has already ended, which would spoil the measurement.
                server.call("DELETE", job)
                time.sleep(2)
        print_medians({"training": busy, "idle": idle})

    def memory(self) -> None:
        print(
            f"The version's files: {sum(path.stat().st_size for path in self._home.glob('versions/*/*')) / 1e6:.0f} MB"
        )
        for workers in (1, 2):
            with running(self._home, "--no-trainer", "--workers", str(workers)) as server:
                wait_for(lambda n=workers: f"multifr_processes {n}" in server.http.get("/metrics").text, "the workers")
                self._under_load(server.url, server.process)
                print(f"{workers} worker(s), with their child processes: {megabytes_in_use(server.process):.0f} MB")

    def _beside_peer(self, options: str) -> None:
        """In turns, each alone on the machine."""
        file, ours, theirs = self._peer_file, [], []
        for _ in range(self._rounds):
            with running(self._home, "--no-trainer") as server:
                self._under_load(server.url, server.process, options, seconds=2)
                ours.append(self._under_load(server.url, server.process, options))
            with self._running_peer(file) as (url, process):
                self._under_load(url, process, seconds=2)
                theirs.append(self._under_load(url, process))
        print_medians({"multifr": ours, "peer": theirs})

    @cached_property
    def _peer_file(self) -> Path:
        """A pruned peer finds as much of its exact lists as we do of ours."""
        peer, file = Peer.like(self._model), self._home.with_name("peer.pickle")
        users = np.random.default_rng(0).permutation(np.flatnonzero(np.diff(peer.seen.indptr)))[:RECALL_USERS]
        recall = self._our_recall(users)
        print(f"Our candidates hold {recall:.3f} of the best {K} that scoring every item finds")
        if self._synthetic and self._model.factors.index is not None:
            peer = peer.pruned(recall, users)
        file.write_bytes(pickle.dumps(peer))
        return file

    def _our_recall(self, users: Ints) -> float:
        with Store.open(Settings(home=self._home)) as store, store.records.read() as connection:
            catalogue = Catalogue(read_available(connection), read_groupings(connection, ITEMS))
        scorer = Scorer(self._model)
        pool = scorer.stock(catalogue, catalogue.available)
        queries = [Query(scorer.histories.of(user), K, self._model.repeats) for user in users.tolist()]
        found = [set(scorer.score(query, pool).keys.tolist()) for query in queries]
        return overlap(found, [set(best(*scorer.score(query, pool, pool.keys), K).tolist()) for query in queries])

    @contextmanager
    def _running_peer(self, file: Path) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
        port = free_port()
        options = ["--port", str(port), "--no-access-log", "--no-proxy-headers", "--no-server-header"]
        command = [sys.executable, "-m", "uvicorn", "--factory", "benchmarks.serving_peer:create_app", *options]
        variables, url = environment(self._home) | {PEER_FILE: str(file)}, f"http://127.0.0.1:{port}"

        def answers() -> bool:
            assert peer.poll() is None
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/recommend/0", trust_env=False, verify=False).is_success
            return False

        with subprocess.Popen([*command, "--log-level", "warning"], env=variables) as peer:
            try:
                wait_for(answers, "the peer")
                yield url, peer
            finally:
                peer.terminate()

    def _under_load(
        self,
        url: str,
        process: subprocess.Popen[bytes],
        options: str = "",
        seconds: int = 0,
        call: Call = LIST,
        first: int = 0,
        most: int = -1,
    ) -> pd.Series:
        sizes = {"users": len(self._model.timelines), "items": len(self._model.factors.items)}
        with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
            script.write(script_of(call, **sizes, k=K, options=options, first=first, most=most))
            script.flush()
            load = [f"-c{CONNECTIONS}", f"-d{seconds or self._seconds}s", "--timeout", "30s"]
            before = cpu_seconds(process)
            printed = subprocess.check_output(["wrk", "-t1", *load, "-s", script.name, url], text=True)
        requests, duration, p50, p99, failed = map(float, printed.splitlines()[-1].split())
        cpu = 1e6 * (cpu_seconds(process) - before) / requests
        return pd.Series(
            {"requests/s": requests / duration, "p50 ms": p50, "p99 ms": p99, "CPU µs": cpu, "failed": failed}
        )


def _size(item: int) -> str:
    return "large" if item % 4 else "small"


def print_medians(rounds: dict[str, list[pd.Series]]) -> None:
    table = pd.DataFrame({name: pd.DataFrame(each).median() for name, each in rounds.items()})
    table["ratio"] = table.iloc[:, 0] / table.iloc[:, 1]
    print(table.round(2).to_string(na_rep=""), flush=True)


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    """Of the serving process alone: the audit's and the trainer's run beside it at low priority."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes_in_use(process: subprocess.Popen[bytes]) -> float:
    """Of a process and its descendants, with a page that several share counted once (Linux's Pss)."""
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in (process.pid, *descendants(process)))
    return sum(int(rollup.partition("\nPss:")[2].split()[0]) for rollup in rollups) * 1024 / 1e6


def main() -> None:
    # `rules` is last, because it changes the shop.
    rows = ["plain", "training", "memory", "calls", "rules"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("data", type=Path, nargs="?")
    source.add_argument("--items", type=int)
    parser.add_argument("--rows", nargs="+", choices=rows, default=["plain", "rules"])
    parser.add_argument("--seconds", type=int, default=5, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=3, help="figures are their medians")
    parser.add_argument("--cache", type=Path, default=Path("multifr-results/serving"))
    arguments = parser.parse_args()
    kept = arguments.cache.absolute() / (arguments.data.name if arguments.data else str(arguments.items))
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch) / "home"
        if kept.exists():
            shutil.copytree(kept, home)
        else:
            install_public(home, arguments.data) if arguments.data else install_synthetic(home, arguments.items)
            shutil.copytree(home, kept)
        # Writing the copy out would otherwise stall the first round.
        os.sync()
        bench = Bench(home, arguments.seconds, arguments.rounds, synthetic=not arguments.data)
        for row in sorted(arguments.rows, key=rows.index):
            print(f"\n{row}", flush=True)
            getattr(bench, row)()


if __name__ == "__main__":
    main()
