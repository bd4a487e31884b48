"""What people get under crawlers and hidden tiles, over HTTP; and what a list costs together with its impressions.

    python -m benchmarks.impressions ml-100k [--rows floors cost]

The catalogue and the users are real, and get the default job. The traffic is synthetic: users visit at random, and
every fourth item belongs to the group that has the floor. A crawler's visit has a new session id, and reports nothing.
`floors` counts people's tiles from outside, beside the audit's figure. The trained installation is kept under --cache.
"""

import argparse
import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd

from benchmarks import public_data
from benchmarks.harness.servers import Server
from benchmarks.serving import CONNECTIONS, cpu_seconds
from benchmarks.serving_shops import install_public, running
from multifr.measurement.metrics import CUTOFF, exposure_weights, gini

GROUP = {"attribute": "bench_size", "group": "small"}


class Traffic(NamedTuple):
    """Shoppers see the first `seen` of `k` tiles, and report them. With 0 they report nothing."""

    floor: float
    crawlers: int = 0
    k: int = CUTOFF
    seen: int = 0
    replicas: int = 1
    lost: float = 0.0
    first_time: float = 0.0


TRAFFIC = {
    "3 crawlers a shopper": Traffic(0.45, crawlers=3),
    "8 of 12 tiles seen": Traffic(0.45, k=12, seen=8),
    "1 crawler a shopper": Traffic(0.35, crawlers=1),
    "3 crawlers, 2 replicas": Traffic(0.45, crawlers=3, replicas=2),
    "8 of 12, 2 replicas, a fifth lost": Traffic(0.45, k=12, seen=8, replicas=2, lost=0.2),
    "the same, with 3 crawlers": Traffic(0.45, 3, 12, 8, 2, 0.2),
    "the same, with 1 crawler": Traffic(0.35, 1, 12, 8, 2, 0.2),
    "the same, 95% first visits": Traffic(0.7, 1, 12, 8, 2, 0.2, 0.95),
}


class Client:
    """One connection, at a fraction of httpx's cost, so that the service is what is busy."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def call(self, path: str, body: Any = None) -> Any:
        method, content = ("POST", orjson.dumps(body)) if body else ("GET", b"")
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
        self._writer.write(head.encode() + content)
        headers = await self._reader.readuntil(b"\r\n\r\n")
        reply = await self._reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
        assert headers.startswith(b"HTTP/1.1 200"), reply
        return orjson.loads(reply)

    async def report(self, reply: dict[str, Any], count: int) -> None:
        common = {"event_type": "impression", "request_id": reply["request_id"]}
        tiles = [{"item_id": item["item_id"], **common} for item in reply["items"][:count]]
        await self.call("/interactions", {"interactions": tiles})


@asynccontextmanager
async def connected(servers: list[Server]) -> AsyncIterator[list[Client]]:
    streams = [await asyncio.open_connection("127.0.0.1", server.port) for server in servers]
    yield [Client(*each) for each in streams]
    for _, writer in streams:
        writer.close()


class ImpressionsBench:
    def __init__(self, trained: Path, n_users: int, n_items: int, shoppers: int) -> None:
        self._trained, self._n_users, self._n_items, self._shoppers = trained, n_users, n_items, shoppers

    @contextmanager
    def _fresh(self, replicas: int, floor: float | None) -> Iterator[list[Server]]:
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
            home = shutil.copytree(self._trained, Path(scratch) / "home")
            first = stack.enter_context(running(home, "--no-trainer"))
            sizes = ["large" if item % 4 else "small" for item in range(self._n_items)]
            first.send(items=[{"item_id": item, "groups": {"bench_size": size}} for item, size in enumerate(sizes)])
            first.call("PUT", "/policy", {"targets": [GROUP | {"min_share": floor}] if floor else []})
            yield [first, *(stack.enter_context(running(home, "--no-trainer")) for _ in range(replicas - 1))]

    async def _visit(self, servers: list[Server], traffic: Traffic) -> pd.Series:
        rng, (got, reported) = np.random.default_rng(0), np.zeros((2, self._n_items))
        weights = np.ones(traffic.seen) if traffic.seen else exposure_weights(traffic.k)
        async with connected(servers) as clients:
            for visit in range(self._shoppers * (1 + traffic.crawlers)):
                asking, hearing = (clients[place] for place in rng.integers(len(clients), size=2))
                is_crawler = rng.random() * (1 + traffic.crawlers) > 1
                if is_crawler or rng.random() < traffic.first_time:
                    reply = await asking.call("/recommend", {"session_id": f"s{visit}", "k": traffic.k})
                else:
                    reply = await asking.call(f"/recommend/{rng.integers(self._n_users)}?k={traffic.k}")
                if not is_crawler:
                    items = [int(item["item_id"]) for item in reply["items"][: len(weights)]]
                    got[items] += weights
                    if traffic.seen and rng.random() >= traffic.lost:
                        await hearing.report(reply, traffic.seen)
                        reported[items] += 1
        # A replica writes its part of the log before it audits.
        audit = [server.get("/audit/fairness") for server in servers][-1]
        target, producer = audit["targets"][0], audit["producer"]
        figures = {
            "floor": traffic.floor,
            "people got": got[::4].sum() / got.sum(),
            "reported": reported[::4].sum() / reported.sum() if traffic.seen else np.nan,
            "audit": (target["newcomers"] if traffic.first_time else target)["share"],
            "people's Gini": gini(got),
            "audit's Gini": (producer if traffic.seen else producer["known_visitors"])["exposure_gini"],
        }
        return pd.Series(figures)

    def floors(self) -> None:
        rows = {}
        for name, traffic in TRAFFIC.items():
            with self._fresh(traffic.replicas, traffic.floor) as servers:
                rows[name] = asyncio.run(self._visit(servers, traffic))
        print(pd.DataFrame(rows).T.round(3).to_string(na_rep=""))

    async def _cost(self, server: Server, seen: int) -> float:
        async def browse(client: Client, users: Any) -> None:
            for user in users.tolist():
                reply = await client.call(f"/recommend/{user}?placement=seen-{seen}")
                if seen:
                    await client.report(reply, seen)

        users = np.random.default_rng(0).integers(self._n_users, size=(CONNECTIONS, self._shoppers // CONNECTIONS))
        async with connected([server] * CONNECTIONS) as clients:
            before = cpu_seconds(server.process)
            await asyncio.gather(*map(browse, clients, users))
        # Settling the lists, and writing them out, is part of their cost.
        await asyncio.sleep(2)
        return 1e6 * (cpu_seconds(server.process) - before) / users.size

    def cost(self) -> None:
        with self._fresh(1, None) as (server,):
            rounds = [[asyncio.run(self._cost(server, seen)) for seen in (0, CUTOFF)] for _ in range(4)]
        alone, together = np.median(rounds[1:], axis=0)
        print(f"CPU µs: a list {alone:.0f}; with its {CUTOFF} impressions {together:.0f}; ratio {together / alone:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="MovieLens's")
    parser.add_argument("--rows", nargs="+", choices=["floors", "cost"], default=["floors", "cost"])
    parser.add_argument("--shoppers", type=int, default=3000, help="their visits, in each measurement")
    parser.add_argument("--cache", type=Path, default=Path("multifr-results/serving"))
    arguments = parser.parse_args()
    trained, data = arguments.cache.absolute() / arguments.folder.name, public_data.load(arguments.folder)
    if not trained.exists():
        with tempfile.TemporaryDirectory() as scratch:
            install_public(Path(scratch) / "home", arguments.folder)
            shutil.copytree(Path(scratch) / "home", trained)
    bench = ImpressionsBench(trained, data.n_users, data.n_items, arguments.shoppers)
    for row in arguments.rows:
        getattr(bench, row)()


if __name__ == "__main__":
    main()
