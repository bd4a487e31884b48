"""GET /recommend beside the peer of serving_peer.py: one worker and one BLAS thread each, under `wrk`.

    python -m benchmarks.serving FOLDER          MovieLens, with the default job; also while that job runs again
    python -m benchmarks.serving --items 100000  synthetic data with as many users, and ten interactions for each

The trained installation is kept under --cache, so a second run goes straight to measuring.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import pandas as pd

from benchmarks import public_data, synthetic
from benchmarks.over_http import as_rows, labels_of
from benchmarks.policy_speed import synthetic_trial
from multifr.data.dataset import Dataset
from multifr.ranking.model import ServingModel
from multifr.recipe import Recipe
from multifr.settings import Settings
from multifr.store import jobs
from multifr.store.changelog import head
from multifr.store.publishing import publish
from multifr.store.store import Store
from tests.servers import Server, environment, free_port, wait_for

CONNECTIONS = 16
INTERACTIONS_PER_USER = 10
PLANTED_USERS = 2000
# Serving speed depends on the arrays' shapes and skew, so the large models skip the search and Multi-FR.
QUICK_FIT = {
    "wrmf": {"factors": 64, "iterations": 4, "regularisation": 5, "confidence": 20},
    "multi_fr": {"enabled": False},
}
WRK_SCRIPT = """
request = function() return wrk.format("GET", "/recommend/" .. math.random(0, %d) .. "?k=20") end
done = function(summary, latency)
  local failed = summary.errors.status + summary.errors.timeout + summary.errors.read + summary.errors.connect
  print(summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, failed)
end
"""


@contextmanager
def running(home: Path, *arguments: str) -> Iterator[Server]:
    server = Server(home, *arguments).start()
    try:
        yield server
    finally:
        server.stop()


@contextmanager
def running_peer(home: Path) -> Iterator[str]:
    port = free_port()
    options = ["--factory", "--port", str(port), "--no-access-log", "--log-level", "warning"]
    command = [sys.executable, "-m", "uvicorn", "benchmarks.serving_peer:create_app", *options]
    url = f"http://127.0.0.1:{port}"

    def answers() -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/recommend/0").is_success
        return False

    with subprocess.Popen(command, env=environment(home)) as peer:
        try:
            wait_for(answers, "the peer")
            yield url
        finally:
            peer.terminate()


def install_public(home: Path, data: Dataset) -> None:
    with running(home) as server:
        server.send(**as_rows(data))
        server.train({})


def install_synthetic(home: Path, size: int) -> None:
    from multifr.trainer.pipeline import RunOptions, train

    data = synthetic.generate(size, size, size * INTERACTIONS_PER_USER)
    trained = train(data, Recipe.model_validate(QUICK_FIT), RunOptions())
    install_model(home, data, trained.model, trained.card)


def install_planted(home: Path, size: int) -> None:
    trial = synthetic_trial(size, PLANTED_USERS)
    install_model(home, trial.data, trial.model, {"metrics": {}})


def install_model(home: Path, data: Dataset, model: ServingModel, card: dict[str, Any]) -> None:
    """Serving reads histories from the version, so only the users and items go into the database."""
    with running(home, "--no-trainer") as server:
        server.send(users=[{"user_id": user} for user in range(data.n_users)])
        server.send(
            items=[{"item_id": item, "groups": labels_of(item, data.item_groups)} for item in range(data.n_items)]
        )
    with Store.open(Settings(home=home)) as store:
        with store.records.read() as connection:
            position = head(connection)
        jobs.enqueue(store.records, {})
        lease = jobs.claim(store.records, 600)
        assert lease is not None
        publish(store, lease, position, model, card, lambda _active: None)


def under_load(url: str, n_users: int, seconds: int) -> pd.Series:
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(WRK_SCRIPT % (n_users - 1))
        script.flush()
        command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout", "30s", "-s", script.name, url]
        last_line = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1]
    return pd.Series(map(float, last_line.split()), ["requests/s", "p50 ms", "p99 ms", "failed"])


def compare_rates(home: Path, n_users: int, seconds: int, rounds: int) -> None:
    """In turns, each alone on the machine."""
    ours, theirs = [], []
    for _ in range(rounds):
        with running(home, "--no-trainer") as server:
            under_load(server.url, n_users, 2)
            ours.append(under_load(server.url, n_users, seconds))
        with running_peer(home) as url:
            under_load(url, n_users, 1)
            theirs.append(under_load(url, n_users, seconds))
    print_medians({"multifr": ours, "peer": theirs})


def print_medians(rounds: dict[str, list[pd.Series]]) -> None:
    table = pd.DataFrame({name: pd.DataFrame(each).median() for name, each in rounds.items()})
    table["ratio"] = table.iloc[:, 0] / table.iloc[:, 1]
    print(table.round(2).to_string(na_rep=""), "\n", flush=True)


def compare_while_training(home: Path, n_users: int, seconds: int, rounds: int) -> None:
    idle, busy = [], []
    with running(home) as server:
        under_load(server.url, n_users, 2)
        for _ in range(rounds):
            idle.append(under_load(server.url, n_users, seconds))
            job = f"/train/{server.post('/train', {'activate': False})['job_id']}"
            wait_for(lambda job=job: server.get(job)["progress"] > 0, "training to start")
            busy.append(under_load(server.url, n_users, seconds))
            # This is refused if the job has already ended, which would spoil the measurement.
            server.call("DELETE", job)
            time.sleep(2)
    print_medians({"training": busy, "idle": idle})


def megabytes_in_use(pid: int) -> float:
    """Of a process and its descendants, with a page that several share counted once (Linux's Pss)."""
    process = Path("/proc") / str(pid)
    own = next(
        int(line.split()[1]) for line in (process / "smaps_rollup").read_text().splitlines() if line[:4] == "Pss:"
    )
    children = [child for listing in process.glob("task/*/children") for child in listing.read_text().split()]
    return own * 1024 / 1e6 + sum(megabytes_in_use(int(child)) for child in children)


def report_memory(home: Path, n_users: int, seconds: int) -> None:
    artifact = sum(path.stat().st_size for path in home.glob("versions/*/*")) / 1e6
    print(f"Artifact {artifact:.0f} MB; 1.5 times that plus 300 MB is {1.5 * artifact + 300:.0f} MB")
    for workers in (1, 2):
        with running(home, "--no-trainer", "--workers", str(workers)) as server:
            under_load(server.url, n_users, seconds)
            print(f"{workers} worker(s), with their child processes: {megabytes_in_use(server.process.pid):.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("folder", type=Path, nargs="?")
    source.add_argument("--items", type=int)
    parser.add_argument("--planted", action="store_true", help="with --items: clustered vectors, not a trained model")
    parser.add_argument("--seconds", type=int, default=5, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=3, help="figures are their medians")
    parser.add_argument("--cache", type=Path, default=Path("multifr-results/serving"))
    arguments = parser.parse_args()
    data = public_data.load(arguments.folder) if arguments.folder else None
    if data:
        name, n_users, install = arguments.folder.name, data.n_users, partial(install_public, data=data)
    elif arguments.planted:
        name, n_users = f"{arguments.items}-planted", PLANTED_USERS
        install = partial(install_planted, size=arguments.items)
    else:
        name, n_users, install = str(arguments.items), arguments.items, partial(install_synthetic, size=arguments.items)
    kept = arguments.cache.absolute() / name
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch) / "home"
        if kept.exists():
            shutil.copytree(kept, home)
        else:
            install(home)
            shutil.copytree(home, kept)
        # Writing the copy out would otherwise stall the first round.
        os.sync()
        compare_rates(home, n_users, arguments.seconds, arguments.rounds)
        if data:
            compare_while_training(home, n_users, arguments.seconds, arguments.rounds)
        elif not arguments.planted:
            report_memory(home, n_users, arguments.seconds)


if __name__ == "__main__":
    main()
