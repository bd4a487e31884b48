"""A serving process's handle on the audit's own process, where the log's upkeep and audits cannot delay a list."""

import fcntl
import os
import pickle
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from multifr.audit.seen_tiles import SeenTilesQuestion
from multifr.audit.worker import Question
from multifr.errors import Unavailable
from multifr.processes import start_child
from multifr.store.log.intake import has_lists
from multifr.store.scratch import scratch_folder
from multifr.store.store import Store

_WATCH_EVERY_SECONDS = 1
_MOST_WAITING = 12
_LONGEST_WAIT_SECONDS = 60
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_BROKEN = (EOFError, OSError, ValueError, pickle.UnpicklingError)
_BUSY = "Too many audits are waiting. Try again shortly."


class Auditor:
    """The workers that share a private `folder` share one audit process, which listens on a socket there.

    Any of them starts it: with the first list or the first audit, and again whenever it has died.
    """

    def __init__(self, store: Store, folder: Path | None = None) -> None:
        self._store, self._own_folder = store, ExitStack()
        self._folder = folder or self._own_folder.enter_context(scratch_folder())
        self._address = str(self._folder / "audit")
        self._child: subprocess.Popen[bytes] | None = None
        self._talking, self._starting = threading.Lock(), threading.Lock()
        self._waiting = threading.BoundedSemaphore(_MOST_WAITING)
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="auditor", daemon=True)

    def start(self) -> None:
        self._watcher.start()

    def close(self) -> None:
        """Killing loses nothing, since each of the child's turns is one transaction."""
        self._closed.set()
        with self._starting:
            self._reap()
        self._own_folder.close()

    def ask(self, question: Question | SeenTilesQuestion) -> bytes:
        """Blocks until the log is current and the reply is ready. An audit's is JSON or CSV."""
        if not self._waiting.acquire(blocking=False):
            raise Unavailable(_BUSY)
        try:
            if not self._talking.acquire(timeout=_LONGEST_WAIT_SECONDS):
                raise Unavailable(_BUSY)
            try:
                return self._exchange(question)
            finally:
                self._talking.release()
        finally:
            self._waiting.release()

    def _exchange(self, question: Question | SeenTilesQuestion) -> bytes:
        try:
            self._ensure_process()
        except OSError as error:
            raise Unavailable(f"The audit's process cannot start: {error}. Check TMPDIR and its disk.") from None
        try:
            with socket.socket(socket.AF_UNIX) as line, line.makefile("rb") as reply:
                line.connect(self._address)
                line.sendall(pickle.dumps(question))
                answer: bytes | Exception = pickle.load(reply)
        except _BROKEN:
            raise Unavailable("The audit's process stopped, and is being restarted. Try again shortly.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _watch(self) -> None:
        needed = False
        while not self._closed.wait(_WATCH_EVERY_SECONDS):
            with suppress(Unavailable, OSError):
                if needed := needed or has_lists(self._store):
                    self._ensure_process()

    def _ensure_process(self) -> None:
        """It inherits a lock, which the system drops however it ends."""
        with self._starting:
            if self._closed.is_set():
                raise Unavailable("The service is stopping. Try again shortly.")
            with (
                self._locked("audit-start.lock"),
                suppress(BlockingIOError),
                self._locked("audit.lock", fcntl.LOCK_NB) as lock,
            ):
                self._start_child(lock)

    @contextmanager
    def _locked(self, name: str, flags: int = 0) -> Iterator[int]:
        with (self._folder / name).open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX | flags)
            yield file.fileno()

    def _start_child(self, lock: int) -> None:
        self._reap()
        Path(self._address).unlink(missing_ok=True)
        with socket.create_server(self._address, family=socket.AF_UNIX) as listener:
            handed = listener.fileno(), lock
            self._child = start_child(
                Question.__module__, [str(handed[0])], pass_fds=handed, env=os.environ | _ONE_THREAD
            )
        assert self._child.stdin
        self._child.stdin.write(pickle.dumps(self._store.settings))
        self._child.stdin.flush()

    def _reap(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            with suppress(OSError), child:
                child.kill()
