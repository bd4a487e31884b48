"""The API and its embedded trainer, on a socket that is already listening."""

import multiprocessing
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn

from multifr.cli.hosting.workers import no_forks, supervisor_of
from multifr.data.sharing import share_through
from multifr.logs import configure_logs
from multifr.processes import keep_little_freed_memory, start_child, stop_child
from multifr.service.app import create_app
from multifr.settings import Settings
from multifr.store.scratch import scratch_folder

_RESTART_CHECK_SECONDS = 1
_STARTUP_FAILED = 3
_OPEN_FILES = 16_384


def run_service(listener: socket.socket, *, workers: int = 1, trainer: bool) -> None:
    """Until SIGTERM or Ctrl-C, after which requests in progress are finished. The store must have been migrated."""
    _allow_more_connections()
    keep_little_freed_memory()
    if workers > 1:
        with scratch_folder() as folder:
            supervisor = supervisor_of(_config(workers, folder), listener)
            with _embedded_trainer() if trainer else nullcontext():
                supervisor.run()
        return
    server = uvicorn.Server(_config(1, None))
    # uvicorn takes them only while it runs, and raises them again afterwards, when the trainer has yet to be stopped.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    with _embedded_trainer() if trainer else nullcontext():
        server.run([listener])
    if not server.started:
        sys.exit(_STARTUP_FAILED)


def _allow_more_connections() -> None:
    """At the usual 1,024 files, a crowd of callers would leave none for the database or a new version."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


def _config(workers: int, folder: Path | None) -> uvicorn.Config:
    return uvicorn.Config(
        partial(_app, folder),
        factory=True,
        workers=workers,
        loop="multifr.cli.hosting.loop:Loop",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        lifespan="on",
        # Longer than load balancers keep theirs, so that none sends a request into a connection that is closing.
        timeout_keep_alive=75,
        timeout_lame_duck=Settings.load().shutdown_delay_seconds,
        timeout_graceful_shutdown=20,
        timeout_worker_healthcheck=60,
    )


def _app(folder: Path | None) -> Any:
    def end_with(supervisor: multiprocessing.process.BaseProcess) -> None:
        supervisor.join()
        os.kill(os.getpid(), signal.SIGTERM)

    configure_logs()
    share_through(folder)
    # Workers that outlived a killed supervisor would keep the port from its successor.
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=end_with, args=[supervisor], daemon=True).start()
    return create_app(Settings.load(), folder)


@contextmanager
def _embedded_trainer() -> Iterator[None]:
    stopping = threading.Event()

    def keep_running() -> None:
        while not stopping.is_set():
            with no_forks:
                child = start_child("multifr.trainer.worker")
            while not stopping.wait(_RESTART_CHECK_SECONDS) and child.poll() is None:
                pass
            stop_child(child)

    keeper = threading.Thread(target=keep_running, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stopping.set()
        keeper.join()
