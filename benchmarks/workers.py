"""What a worker costs in a large shop: its CPU for one changed item, and the memory of a second one.

    python -m benchmarks.workers --items 10000 1000000

The shops are those of serving.py, with as many users as items, and are given synthetic titles and prices. The policy
has a target. They are kept under --cache, so a second run goes straight to measuring.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import bindparam, update

from benchmarks.harness.processes import descendants
from benchmarks.harness.servers import Server, wait_for
from benchmarks.serving import cpu_seconds, megabytes_in_use
from benchmarks.serving_shops import install_synthetic, running
from multifr.settings import Settings
from multifr.store import schema
from multifr.store.database import bulk_insert
from multifr.store.serving.policies import set_policy
from multifr.store.store import Store
from multifr.store.training import jobs, versions
from multifr.store.training.publishing import publish

WORDS, WORDS_PER_TITLE = 50_000, 6
RULES = {"filter": ["category:c0", "category:c1", "category:c2"], "range": ["price:..80"], "max_per": ["category:8"]}
TARGET = {"attribute": "seller", "group": "independent", "min_share": 0.35}
WRITES = 60
VISITS, USERS_PER_VISIT = 100, 100


def titles(count: int, rng: np.random.Generator) -> list[str]:
    """Of words whose frequencies fall as in a language."""
    words = np.array(["".join(letters) for letters in rng.choice(list("abcdefghiklmnoprstuw"), (WORDS, 7))], object)
    return list(map(" ".join, words[(WORDS ** rng.random((count, WORDS_PER_TITLE))).astype(int) - 1]))


def describe(home: Path, size: int) -> None:
    """Gives the items titles and prices, and publishes the model again, as a job would that had found them there."""
    rng = np.random.default_rng(0)
    with Store.open(Settings(home=home)) as store:
        with store.records.write() as connection:
            titled = update(schema.items).where(schema.items.c.key == bindparam("item")).values(title=bindparam("text"))
            connection.execute(titled, [{"item": key, "text": text} for key, text in enumerate(titles(size, rng))])
            prices = [(key, "price", key % 100) for key in range(size)]
            bulk_insert(connection, schema.item_numbers.name, ["key", "name", "value"], prices)
            version = versions.activations(connection)[0]
            card = versions.get_card(connection, version.version)
        set_policy(store.records, {"targets": [TARGET]})
        jobs.enqueue(store.records, {})
        lease = jobs.claim(store.records, 3600)
        assert lease is not None
        publish(store, lease, version.position, version.load(store.artifacts), card, None)
        with store.records.write() as connection:
            connection.execute(schema.versions.delete().where(schema.versions.c.version == version.version))
        store.artifacts.remove(version.version)


class Shop:
    def __init__(self, home: Path, size: int) -> None:
        self._home, self._size, self._rng = home, size, np.random.default_rng(1)
        self._titles = titles(1000, self._rng)

    @contextmanager
    def _running(self, workers: int) -> Iterator[Server]:
        """On a copy of the databases, so that each measurement starts alike."""
        with tempfile.TemporaryDirectory() as scratch:
            home = shutil.copytree(self._home, Path(scratch) / "home", ignore=shutil.ignore_patterns("versions"))
            (home / "versions").symlink_to(self._home / "versions")
            with running(home, "--no-trainer", "--workers", str(workers)) as server:
                yield server

    def new_item(self) -> dict[str, Any]:
        groups = {"category": f"c{self._rng.integers(8)}", "seller": self._rng.choice(["large", "independent"])}
        title, name = self._rng.choice(self._titles), f"new-{self._rng.integers(2**62)}"
        return {"item_id": name, "title": title, "groups": groups, "numbers": {"price": 20}}

    def sold_out(self) -> dict[str, Any]:
        return {"item_id": self._any(), "available": False}

    def regrouped(self) -> dict[str, Any]:
        return {"item_id": self._any(), "groups": self.new_item()["groups"]}

    def items(self) -> dict[str, float]:
        """The write itself, following it, and what it adds to the next plain list and the next with rules."""
        with self._running(1) as server:
            figures = {"CPU s to start": cpu_seconds(server.process)}
            self._cpu(server, self.new_item, 5)
            idle = self._cpu(server, None)
            for change in (self.new_item, self.sold_out, self.regrouped):
                figures[f"CPU ms, {change.__name__.replace('_', ' ')}"] = 1000 * (self._cpu(server, change) - idle)
        return figures

    def memory(self) -> dict[str, float]:
        """With their child processes, after the same lists, events, new items and audits."""
        used = []
        for workers in (1, 2):
            with self._running(workers) as server:
                wait_for(lambda n=workers: f"multifr_processes {n}" in server.http.get("/metrics").text, "the workers")
                for visit in range(VISITS):
                    self._visit(server, visit)
                time.sleep(2)
                used.append(megabytes_in_use(server.process))
                pids = descendants(server.process) if workers > 1 else []
                own = [
                    _private_megabytes(pid) for pid in pids if "audit" not in Path(f"/proc/{pid}/cmdline").read_text()
                ]
        return {"MB, one worker": used[0], "MB more, a second": used[1] - used[0], "MB that one of two wrote": max(own)}

    def _visit(self, server: Server, visit: int) -> None:
        """On a connection of its own, so that the workers take turns."""
        with server.new_client() as server.http:
            users = [self._any() for _ in range(USERS_PER_VISIT)]
            lists = server.post("/recommend", {"user_ids": users, "record": True} | (RULES if visit % 5 == 4 else {}))
            clicks = [
                {"user_id": each["user_id"], "item_id": each["items"][0]["item_id"], "request_id": each["request_id"]}
                for each in lists["results"][:10]
            ]
            server.send(interactions=clicks, items=[self.new_item()] if visit % 4 == 0 else [])
            if visit % 50 == 49:
                server.get("/audit/fairness")

    def _cpu(self, server: Server, change: Callable[[], dict[str, Any]] | None, times: int = WRITES) -> float:
        before = cpu_seconds(server.process)
        for _ in range(times):
            if change:
                server.send(items=[change()])
            server.get(f"/recommend/{self._any()}")
            server.get(f"/recommend/{self._any()}", **RULES)
        return (cpu_seconds(server.process) - before) / times

    def _any(self) -> int:
        return int(self._rng.integers(self._size))


def _private_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Private_Dirty:")[2].split()[0]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--items", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--rows", nargs="+", choices=["items", "memory"], default=["items", "memory"])
    parser.add_argument("--cache", type=Path, default=Path("multifr-results/serving"))
    arguments = parser.parse_args()
    figures = {}
    for size in arguments.items:
        plain, kept = (arguments.cache.absolute() / name for name in (str(size), f"{size}-described"))
        if not kept.exists():
            with tempfile.TemporaryDirectory() as scratch:
                home = Path(scratch) / "home"
                shutil.copytree(plain, home) if plain.exists() else install_synthetic(home, size)
                describe(home, size)
                shutil.copytree(home, kept)
        shop = Shop(kept, size)
        figures[size] = {name: value for row in arguments.rows for name, value in getattr(shop, row)().items()}
    table = pd.DataFrame(figures)
    print(table.assign(ratio=table.iloc[:, -1] / table.iloc[:, 0]).round(1).to_string())


if __name__ == "__main__":
    main()
