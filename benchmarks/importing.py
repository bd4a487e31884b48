"""An import's time over pandas' `read_csv` and `drop_duplicates`, and how a service with a model answers meanwhile.

    python -m benchmarks.importing [--rows 1000000 10000000] [--numeric] [--cache FOLDER]
    python -m benchmarks.importing --alone --rows 500000

The order lines are synthetic: twenty rows a user and a hundred an item on average, both skewed, in order of time.
`--numeric` keeps only user, item and time, as whole numbers, which is the file that pandas reads fastest.
`--alone` times the whole command in an empty home, without a service, on plain rows too: user, item and ISO time.

Requests go on until the service has taken in the whole import. A write's lag runs from its reply to its user's first
personal list, and the import's from the start of its reveal to that of the user whom the service would come to last.
"""

import argparse
import itertools
import os
import shutil
import sqlite3
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import duckdb
import httpx
import numpy as np
import pandas as pd

from benchmarks.harness.servers import MULTIFR, Server, environment, wait_for

STARTING_ROWS = 20_000
GROUPS = ("--user-groups", "country", "--item-groups", "category")
PROBES_PER_SECOND = 20
LAST_USER = 999_999_999


def write_orders(path: Path, rows: int, numeric: bool = False) -> None:
    """Only the larger files have the `LAST_USER`."""
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SELECT setseed(0); SET enable_progress_bar = false")
        lines = f"""
            SELECT n, if(n < 3 AND {rows > STARTING_ROWS}, {LAST_USER}, (random() ^ 2 * {rows // 20})::INT) AS u,
                if(n < 3, n, (random() ^ 3 * {rows // 100})::INT) AS i FROM range({rows}) AS t(n)"""
        columns = """
            n // 3 AS order_id, 'customer-' || u AS customer_id, 'SKU-' || i AS sku, 1 + n % 3 AS quantity,
            (5 + i % 90) || '.99' AS price, TIMESTAMP '2024-01-01' + to_seconds(n * 3) AS ordered_at,
            'country ' || u % 12 AS country, 'category ' || i % 30 AS category"""
        if numeric:
            columns = "u AS customer_id, i AS sku, 1704067200 + n * 3 AS ordered_at"
        connection.sql(f"SELECT {columns} FROM ({lines})").write_csv(str(path))


def run_peer(path: Path) -> tuple[float, float]:
    """Seconds and CPU seconds."""
    started, cpu_started = time.perf_counter(), time.process_time()
    pd.read_csv(path).drop_duplicates()
    return time.perf_counter() - started, time.process_time() - cpu_started


@contextmanager
def probing(server: Server, request: Callable[[httpx.Client, int], float]) -> Iterator[list[float]]:
    """Collects the seconds that each request gives; one that failed counts as infinite."""
    seconds: list[float] = []
    finished = threading.Event()

    def probe() -> None:
        with server.new_client() as client:
            for number in itertools.takewhile(lambda _: not finished.wait(1 / PROBES_PER_SECOND), itertools.count()):
                try:
                    seconds.append(request(client, number))
                except httpx.HTTPError:
                    seconds.append(np.inf)

    thread = threading.Thread(target=probe)
    thread.start()
    try:
        yield seconds
    finally:
        finished.set()
        thread.join()


def read(user: str, client: httpx.Client, number: int) -> float:
    return client.get(f"/recommend/{user}{number % 500}").raise_for_status().elapsed.total_seconds()


def write(user: str, item: str, client: httpx.Client, number: int) -> float:
    row = {"user_id": f"{user}{number % 500}", "item_id": f"{item}{number % 97}", "event_id": f"{user}-{number}"}
    return client.post("/interactions", json={"interactions": [row]}).raise_for_status().elapsed.total_seconds()


def is_personal(client: httpx.Client, user: str) -> bool:
    return bool(client.get(f"/recommend/{user}").raise_for_status().json()["source"] != "popular")


def time_if_personal(user: str, client: httpx.Client, _number: int) -> float:
    time.sleep(0.1)
    return time.time() if is_personal(client, user) else np.inf


def lag_of_a_write(item: str, client: httpx.Client, number: int) -> float:
    write(f"new-{number}-", item, client, 0)
    written = time.perf_counter()
    wait_for(partial(is_personal, client, f"new-{number}-0"))
    lag = time.perf_counter() - written
    time.sleep(0.25)
    return lag


def run_import(server: Server, path: Path, numeric: bool) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak megabytes."""
    started = time.perf_counter()
    command = [*MULTIFR, "import", "interactions", str(path), *(() if numeric else GROUPS)]
    env = environment(server.home)
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr
        messages = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(messages)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def prepare(rows: int, numeric: bool, cache: Path) -> tuple[Path, Path]:
    """The file, and the folder of a service that was trained on a small one."""
    cache.mkdir(parents=True, exist_ok=True)
    small, orders, home = cache / f"{STARTING_ROWS}.csv", cache / f"{rows}.csv", cache / "home"
    for path, count in ((small, STARTING_ROWS), (orders, rows)):
        if not path.exists():
            write_orders(path, count, numeric)
    if not home.exists():
        server = Server(home).start()
        try:
            run_import(server, small, numeric)
            server.train()
        finally:
            server.stop()
    return orders, home


def revealed_at(home: Path) -> float:
    with closing(sqlite3.connect(home / "records.db")) as records:
        return float(records.execute("SELECT max(received_at) FROM changes WHERE batch != position").fetchone()[0])


def measure(rows: int, numeric: bool, cache: Path) -> tuple[float, float]:
    user, item = ("", "") if numeric else ("customer-", "SKU-")
    orders, trained = prepare(rows, numeric, cache)
    peer_seconds, peer_cpu_seconds = run_peer(orders)
    requests = {
        "reads": partial(read, user),
        "writes": partial(write, user, item),
        "lags of a write": partial(lag_of_a_write, item),
    }
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        server = Server(shutil.copytree(trained, Path(folder, "home"))).start()
        stack.callback(server.stop)
        probes = {name: stack.enter_context(probing(server, request)) for name, request in requests.items()}
        with probing(server, partial(time_if_personal, f"{user}{LAST_USER}")) as moments:
            seconds, cpu_seconds, megabytes = run_import(server, orders, numeric)
            wait_for(lambda: np.isfinite(moments).any())
        revealed = revealed_at(server.home)
        lag = min(moments) - revealed
        wait_for(lambda: "import is taken in" in server.log_path.read_text(), seconds=3600)
        caught_up = time.time() - revealed
    print(f"{rows:,} rows, {orders.stat().st_size / 1e6:,.0f} MB: {seconds:.1f} s, {cpu_seconds:.1f} CPU s, ", end="")
    print(f"{megabytes:,.0f} MB at most")
    print(f"  pandas: {peer_seconds:.1f} s. The ratio is {seconds / peer_seconds:.1f}, ", end="")
    print(f"and {cpu_seconds / peer_cpu_seconds:.1f} in CPU time")
    print(f"  The import's lag: {lag:.1f} s. The service had taken in all of it after {caught_up:.1f} s")
    for name, taken in ((name, np.array(taken)) for name, taken in probes.items()):
        median, p99, worst = np.percentile(taken[np.isfinite(taken)], [50, 99, 100]) * 1000
        print(f"  {len(taken):,} {name}, {np.isinf(taken).sum()} failed: ", end="")
        print(f"median {median:,.0f} ms, p99 {p99:,.0f} ms, worst {worst:,.0f} ms", flush=True)
    return seconds, cpu_seconds


def measure_alone(rows: int, folder: Path) -> None:
    """The least CPU time of three runs, over that of pandas with and without `drop_duplicates`."""
    orders, numeric, plain = (folder / f"{name}.csv" for name in ("orders", "numeric", "plain"))
    write_orders(orders, rows)
    write_orders(numeric, rows, numeric=True)
    duckdb.read_csv(str(orders)).select("customer_id, sku, ordered_at").write_csv(str(plain))
    for path in (plain, orders, numeric):
        runs = []
        for run in range(3):
            started = time.process_time()
            pd.read_csv(path)
            reading = time.process_time() - started
            ours = run_import(Server(folder / f"{path.stem}-{run}"), path, numeric=True)[1]
            runs.append((ours, run_peer(path)[1], reading))
        ours, peer, reading = np.min(runs, axis=0)
        print(f"{rows:,} rows, {path.stem}: {ours:.1f} CPU s, {ours / peer:.1f} times pandas', ", end="")
        print(f"and {ours / reading:.1f} times that of its read_csv alone", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--numeric", action="store_true")
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--cache", type=Path, help="Keeps the files and the trained service for the next run.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.alone:
            return measure_alone(arguments.rows[0], Path(folder))
        cache = (arguments.cache or Path(folder)) / ("numeric" if arguments.numeric else "orders")
        times = np.array([measure(rows, arguments.numeric, cache) for rows in arguments.rows])
    if len(times) > 1:
        print(
            "The last took {:.1f} times the time of the first, and {:.1f} times its CPU time.".format(
                *times[-1] / times[0]
            )
        )


if __name__ == "__main__":
    main()
