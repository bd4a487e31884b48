"""A service that lasts as long as the command that started it."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from multifr.processes import end_with_parent, start_child, stop_child
from multifr.settings import Settings

LOG_NAME = "last-command.log"


@contextmanager
def child_service(settings: Settings, listener: socket.socket, *, trainer: bool) -> Iterator[subprocess.Popen[bytes]]:
    """Hands `listener` over. The service's output goes to a file, since the terminal is the command's."""
    with listener, log_path(settings).open("wb") as log:
        child = start_child(
            __name__,
            [str(listener.fileno()), *(["trainer"] if trainer else [])],
            env=_environment(settings),
            pass_fds=[listener.fileno()],
            stdout=log,
            stderr=log,
        )
    try:
        yield child
    finally:
        stop_child(child)


def log_path(settings: Settings) -> Path:
    return settings.home / LOG_NAME


def _environment(settings: Settings) -> dict[str, str]:
    """The child gets exactly `settings` and no schedule. Only the device, which is the machine's, is inherited."""
    dropped = {name for name in os.environ if name.upper().startswith("MULTIFR_")} - {"MULTIFR_DEVICE"}
    inherited = {name: value for name, value in os.environ.items() if name not in dropped}
    return inherited | {
        f"MULTIFR_{name.upper()}": value.get_secret_value() if hasattr(value, "get_secret_value") else str(value)
        for name, value in settings
        if value is not None and name in settings.model_fields_set | {"home"} and name != "train_schedule"
    }


def _run_as_child(descriptor: str, *roles: str) -> None:
    from multifr.cli.hosting.server import run_service
    from multifr.store.store import Store

    end_with_parent()
    Store.open(Settings.load()).close()
    run_service(socket.socket(fileno=int(descriptor)), trainer="trainer" in roles)


if __name__ == "__main__":
    _run_as_child(*sys.argv[1:])
