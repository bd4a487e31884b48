"""The serving process's handle on the audit's own process, where rollups and audits cannot delay a list."""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from multifr.audit.log.upkeep import has_lists
from multifr.audit.worker import Question
from multifr.errors import Unavailable
from multifr.store.store import Store

_WATCH_EVERY_SECONDS = 1
_MOST_WAITING = 12
_LONGEST_WAIT_SECONDS = 60
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_BROKEN = (EOFError, OSError, ValueError, pickle.UnpicklingError)
_BUSY = "Too many audits are waiting. Try again shortly."


class Auditor:
    """The child starts with the first list or the first audit, and again whenever it has died."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._child: subprocess.Popen[bytes] | None = None
        self._talking = threading.Lock()
        self._waiting = threading.BoundedSemaphore(_MOST_WAITING)
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="auditor", daemon=True)

    def start(self) -> None:
        self._watcher.start()

    def close(self) -> None:
        """Killing loses nothing, since each of the child's turns is one transaction."""
        self._closed.set()
        if child := self._child:
            child.kill()
        with self._talking:
            self._reap()

    def ask(self, question: Question) -> bytes:
        """Blocks until the rollups are current and the reply is ready, as JSON or CSV."""
        if not self._waiting.acquire(blocking=False):
            raise Unavailable(_BUSY)
        try:
            if not self._talking.acquire(timeout=_LONGEST_WAIT_SECONDS):
                raise Unavailable(_BUSY)
            try:
                self._ensure_child()
                return self._exchange(question)
            finally:
                self._talking.release()
        finally:
            self._waiting.release()

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_EVERY_SECONDS):
            with suppress(Unavailable, OSError):
                if not self._alive() and has_lists(self._store):
                    with self._talking:
                        self._ensure_child()

    def _alive(self) -> bool:
        child = self._child
        return child is not None and child.poll() is None

    def _ensure_child(self) -> None:
        if self._closed.is_set():
            raise Unavailable("The service is stopping. Try again shortly.")
        if not self._alive():
            self._reap()
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", Question.__module__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | _ONE_THREAD,
                # Ctrl-C is for the parent, which then stops the child.
                process_group=0,
            )
            self._exchange(self._store.settings)

    def _exchange(self, message: object) -> bytes:
        child = self._child
        assert child and child.stdin and child.stdout
        try:
            child.stdin.write(pickle.dumps(message))
            child.stdin.flush()
            answer: bytes | Exception = pickle.load(child.stdout)
        except _BROKEN:
            self._reap()
            raise Unavailable("The audit's process stopped, and is being restarted. Try again shortly.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _reap(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            with suppress(OSError), child:
                child.kill()
