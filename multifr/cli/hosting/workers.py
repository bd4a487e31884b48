"""Uvicorn's supervisor, with forked workers. Only this file reaches into uvicorn; pyproject.toml bounds it."""

import gc
import multiprocessing
import os
import signal
import socket
import sys
import threading

import uvicorn
from uvicorn import _subprocess
from uvicorn.supervisors import multiprocess

# Hold it to start another child. A worker that is forked meanwhile would inherit the pipe on which that is awaited.
no_forks = threading.Lock()


class _Worker(multiprocess.Process):
    def start(self) -> None:
        super().start()
        # While the supervisor holds this end too, it waits out the health check of a worker that has just died.
        self.child_conn.close()


def supervisor_of(config: uvicorn.Config, listener: socket.socket) -> multiprocess.Multiprocess:
    """It takes the process's signals at once, and starts its workers with `run`."""
    multiprocess.Process = _Worker  # type: ignore[misc]
    # Forked workers share the 130 MB that the imports take. Only on Linux do the system's libraries allow that.
    if sys.platform == "linux":
        # uvicorn has no option for it.
        _subprocess.spawn = multiprocessing.get_context("fork")  # type: ignore[assignment]
        os.register_at_fork(before=no_forks.acquire, after_in_parent=no_forks.release, after_in_child=_start_afresh)
        # A collection writes to every object that it walks, which would copy their pages.
        gc.freeze()
    return multiprocess.Multiprocess(config, [listener])


def _start_afresh() -> None:
    no_forks.release()
    for number in multiprocess.SIGNALS:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
