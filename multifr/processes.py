"""Child processes that end with their parent, however it ends."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any

_GRACE_SECONDS = 10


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
