"""Ten times the sustainable load, open-loop: requests arrive on a schedule, whatever the answers.

    python -m benchmarks.overload [KIND ...]

The requests are costly ones on a synthetic shop, so that one process can offer ten times what another serves.
"""

import asyncio
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import uvloop

from benchmarks.harness.servers import Server
from benchmarks.over_http import as_rows
from benchmarks.synthetic import generate

SECONDS = 4
FACTOR = 10
GIVE_UP_SECONDS = 20
EXTRA_ITEMS = 30_000
SHOP = as_rows(generate(240, 200, 5000, clusters=4))
USER_IDS = [user["user_id"] for user in SHOP["users"]]
_events = count()


def message(method: str, path: str, body: object = None) -> bytes:
    content = json.dumps(body).encode() if body else b""
    return f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content


def new_interactions() -> bytes:
    rows = [row | {"event_id": f"e{next(_events)}"} for row in SHOP["interactions"][:200]]
    return message("POST", "/interactions", {"interactions": rows})


KINDS = {
    "lists": lambda: message("GET", "/recommend/1?k=500&explain=true"),
    "similar": lambda: message("GET", "/similar/1?k=500"),
    "batches": lambda: message("POST", "/recommend", {"user_ids": USER_IDS, "k": 100}),
    "writes": new_interactions,
}


class Caller:
    """Takes an idle connection, or else opens another."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self.seconds: dict[int, list[float]] = defaultdict(list)

    async def ask(self, request: bytes, due: float) -> None:
        """Times run from when the request was due. Status 0 is no answer."""
        status = 0
        try:
            async with asyncio.timeout(GIVE_UP_SECONDS):
                reader, writer = (
                    self._idle.pop() if self._idle else await asyncio.open_connection("127.0.0.1", self._port)
                )
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))
            self._idle.append((reader, writer))
            status = int(head.split()[1])
        except (OSError, EOFError):
            pass
        self.seconds[status].append(time.monotonic() - due)

    async def offer(self, request: Callable[[], bytes], per_second: float) -> None:
        started = time.monotonic()
        async with asyncio.TaskGroup() as asking:
            for due in started + np.arange(0, SECONDS, 1 / per_second):
                if (early := due - time.monotonic()) > 0:
                    await asyncio.sleep(early)
                asking.create_task(self.ask(request(), due))

    def spread(self, status: int) -> str:
        seconds = self.seconds[status]
        return "{:,} in {:.2f} / {:.2f} s".format(len(seconds), *np.percentile(seconds or [0], [50, 99]))


async def sustainable_rate(port: int, request: Callable[[], bytes]) -> float:
    caller, started = Caller(port), time.monotonic()

    async def keep_asking() -> None:
        while time.monotonic() < started + 1.5:
            await caller.ask(request(), time.monotonic())

    await asyncio.gather(*(keep_asking() for _ in range(4)))
    return len(caller.seconds[200]) / (time.monotonic() - started)


def peak_memory_mb(server: Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


async def overload(server: Server, kind: str) -> None:
    request = KINDS[kind]
    rate = await sustainable_rate(server.port, request)
    before, started = peak_memory_mb(server), time.monotonic()
    flood, probe = Caller(server.port), Caller(server.port)
    await asyncio.gather(flood.offer(request, FACTOR * rate), probe.offer(lambda: message("GET", "/healthz"), 10))
    elapsed = time.monotonic() - started
    failed = sum(len(each) for status, each in flood.seconds.items() if status not in (200, 503))
    print(
        f"{kind}: sustains {rate:,.0f}/s, and {len(flood.seconds[200]) / elapsed:,.0f}/s under overload",
        f"served {flood.spread(200)}; refused {flood.spread(503)}; probes {probe.spread(200)} (median / p99)",
        f"otherwise answered or not at all: {failed}",
        f"peak memory +{peak_memory_mb(server) - before:.0f} MB",
        f"last answer {elapsed - SECONDS:.1f} s after the end",
        f"afterwards {await sustainable_rate(server.port, request):,.0f}/s",
        sep="\n  ",
        flush=True,
    )


def main() -> None:
    with TemporaryDirectory() as folder:
        server = Server(Path(folder, "home")).start()
        try:
            server.send(**SHOP)
            server.train()
            copies = zip(range(EXTRA_ITEMS), cycle(SHOP["items"]))
            server.send(items=[item | {"item_id": f"new{n}"} for n, item in copies])
            for kind in sys.argv[1:] or KINDS:
                uvloop.run(overload(server.restart(), kind))
        finally:
            server.kill()


if __name__ == "__main__":
    main()
