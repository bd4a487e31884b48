"""Child processes that end with their parent, however it ends, and the memory that a process keeps."""

import ctypes
import os
import platform
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any

_GRACE_SECONDS = 10
# M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX. A list's own arrays are smaller, and so stay cheap to make.
_MALLOC_OPTIONS = {-1: 8 << 20, -3: 3 << 20, -8: 2}


def keep_little_freed_memory() -> None:
    """Left to itself, glibc keeps the large arrays that each thread has freed: some 60 MB at a million items."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def return_freed_memory() -> None:
    """For a process that works in bursts, and would be slower with `keep_little_freed_memory`."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def start_child(module: str, arguments: Sequence[str] = (), **options: Any) -> subprocess.Popen[bytes]:
    """-P keeps a stray models.py in the user's folder from shadowing ours.

    The child has its own process group, so that Ctrl-C reaches only the parent, which then stops it in order. It stays
    in the session, because Linux's autogroups would otherwise give it an equal share of the CPU whatever its niceness.
    """
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0, **options)


def stop_child(child: subprocess.Popen[bytes]) -> None:
    try:
        # Closes its standard input, which is the signal to end.
        child.communicate(timeout=_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def end_with_parent(*, at_once: bool = False) -> None:
    """Sends this process SIGTERM once the parent's end of its standard input closes, or ends it `at_once`."""

    def watch() -> None:
        os.read(0, 1)
        if at_once:
            os._exit(0)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
