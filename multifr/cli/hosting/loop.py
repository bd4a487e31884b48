"""The service's event loop."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvloop

_SWEEP_SECONDS = 0.02
_MOST_PER_SWEEP = 1024


class Loop(uvloop.Loop):
    """uvloop accepts one connection per turn, and under load a turn is long.

    New callers, probes among them, would then wait in the kernel's queue for seconds, where nothing can answer or
    refuse them. So this loop also empties that queue now and then.
    """

    async def create_server(self, protocol_factory: Any, *, sock: socket.socket, **options: Any) -> Any:  # type: ignore[override]
        server = await super().create_server(protocol_factory, sock=sock, **options)
        self._sweeper = self.create_task(self._sweep(server, sock, protocol_factory))
        return server

    async def _sweep(self, server: Any, listener: socket.socket, protocol: Callable[[], asyncio.Protocol]) -> None:
        while server.is_serving():
            waiting: list[Any] = []
            # Raised when the queue is empty, and when no descriptor is free.
            with suppress(OSError):
                while len(waiting) < _MOST_PER_SWEEP:
                    waiting.append(self.connect_accepted_socket(protocol, listener.accept()[0]))
            await asyncio.gather(*waiting, return_exceptions=True)
            await asyncio.sleep(_SWEEP_SECONDS)
