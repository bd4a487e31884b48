"""An import's time over pandas' `read_csv` and `drop_duplicates`, and how a service with a model answers meanwhile.

    python -m benchmarks.importing [--rows 1000000 10000000] [--numeric]

The order lines are synthetic: twenty rows a user and a hundred an item on average, both skewed, in order of time.
`--numeric` keeps only user, item and time, as whole numbers, which is the file that pandas reads fastest.
"""

import argparse
import itertools
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import duckdb
import httpx
import numpy as np
import pandas as pd

from tests.servers import MULTIFR, Server, environment, wait_for

STARTING_ROWS = 20_000
GROUPS = ("--user-groups", "country", "--item-groups", "category")
PROBES_PER_SECOND = 20


def write_orders(path: Path, rows: int, numeric: bool = False) -> None:
    """Only the larger files have the customer -1, whose first personal list shows that the service has read them."""
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SELECT setseed(0); SET enable_progress_bar = false")
        lines = f"""
            SELECT n, if(n < 3 AND {rows > STARTING_ROWS}, -1, (random() ^ 2 * {rows // 20})::INT) AS u,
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
def probing(url: str, request: Callable[[httpx.Client, int], httpx.Response]) -> Iterator[list[float]]:
    """Collects the seconds that each request took; one that failed counts as infinite."""
    seconds: list[float] = []
    finished = threading.Event()

    def probe() -> None:
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
            for number in itertools.takewhile(lambda _: not finished.wait(1 / PROBES_PER_SECOND), itertools.count()):
                started = time.perf_counter()
                try:
                    request(client, number).raise_for_status()
                    seconds.append(time.perf_counter() - started)
                except httpx.HTTPError:
                    seconds.append(np.inf)

    thread = threading.Thread(target=probe)
    thread.start()
    try:
        yield seconds
    finally:
        finished.set()
        thread.join()


def read(user: str, client: httpx.Client, number: int) -> httpx.Response:
    return client.get(f"/recommend/{user}{number % 500}")


def write(user: str, client: httpx.Client, number: int) -> httpx.Response:
    row = {"user_id": f"{user}{number % 500}", "item_id": f"SKU-{number % 97}", "event_id": f"probe-{number}"}
    return client.post("/interactions", json={"interactions": [row]})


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


def measure(rows: int, numeric: bool) -> tuple[float, float]:
    user = "" if numeric else "customer-"
    with tempfile.TemporaryDirectory() as folder:
        orders = Path(folder, "orders.csv")
        server = Server(Path(folder, "home")).start()
        try:
            write_orders(orders, STARTING_ROWS, numeric)
            run_import(server, orders, numeric)
            server.train()
            write_orders(orders, rows, numeric)
            peer_seconds, peer_cpu_seconds = run_peer(orders)
            with probing(server.url, partial(read, user)) as reads, probing(server.url, partial(write, user)) as writes:
                seconds, cpu_seconds, megabytes = run_import(server, orders, numeric)
                revealed = time.perf_counter()
                wait_for(lambda: server.get(f"/recommend/{user}-1")["source"] == "fold_in", seconds=600)
                lag = time.perf_counter() - revealed
        finally:
            server.stop()
        print(
            f"{rows:,} rows, {orders.stat().st_size / 1e6:,.0f} MB: {seconds:.1f} s, {cpu_seconds:.1f} CPU s, ", end=""
        )
    print(f"{megabytes:,.0f} MB at most; in lists {lag:.1f} s later")
    print(f"  pandas: {peer_seconds:.1f} s. The ratio is {seconds / peer_seconds:.1f}, ", end="")
    print(f"and {cpu_seconds / peer_cpu_seconds:.1f} in CPU time")
    for name, taken in (("reads", np.array(reads)), ("writes", np.array(writes))):
        median, p99, worst = np.percentile(taken[np.isfinite(taken)], [50, 99, 100]) * 1000
        print(f"  {len(taken):,} {name}, {np.isinf(taken).sum()} failed: ", end="")
        print(f"median {median:,.0f} ms, p99 {p99:,.0f} ms, worst {worst:,.0f} ms", flush=True)
    return seconds, cpu_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--numeric", action="store_true")
    arguments = parser.parse_args()
    times = np.array([measure(rows, arguments.numeric) for rows in arguments.rows])
    if len(times) > 1:
        print(
            "The last took {:.1f} times the time of the first, and {:.1f} times its CPU time.".format(
                *times[-1] / times[0]
            )
        )


if __name__ == "__main__":
    main()
