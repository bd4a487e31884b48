"""Data folders that exist for invented traffic. Only these are ever written to unasked, or emptied."""

import fcntl
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from multifr.cli.hosting.address import running_services
from multifr.errors import Conflict, InvalidInput
from multifr.settings import SANDBOX_MARKER, Settings
from multifr.store.artifacts import Artifacts

_NOTICE = "This folder holds simulated traffic, and `multifr demo` empties it. Keep nothing of your own here.\n"


@contextmanager
def empty_sandbox(folder: Path) -> Iterator[Settings]:
    """Its settings ignore every MULTIFR_* variable, since those describe the real installation."""
    settings = Settings.model_construct(home=folder.expanduser().absolute())
    home = settings.home
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(home.iterdir()) and not settings.is_sandbox:
            raise InvalidInput(f"{home} holds files that are not a demo's, so it is left alone. Choose another folder.")
        marker = (home / SANDBOX_MARKER).open("w")
    except OSError as error:
        raise InvalidInput(f"The folder {home} cannot be used: {error.strerror}. Choose another.") from error
    with marker:
        print(_NOTICE, end="", file=marker, flush=True)
        in_use = Conflict(f"Another demo or a service is using {home}. Stop it, or choose another folder.")
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise in_use from None
        if running_services(settings):
            raise in_use
        _remove_all_but_marker(home)
        yield settings


def _remove_all_but_marker(home: Path) -> None:
    for path in home.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != SANDBOX_MARKER:
            path.unlink()


def copy_into(sandbox: Settings, real: Settings) -> None:
    """The records, the policy and the versions. Served lists stay behind, so the copy's audit starts empty."""
    with (
        closing(sqlite3.connect(real.home / "records.db", timeout=30)) as source,
        closing(sqlite3.connect(sandbox.home / "records.db")) as copy,
    ):
        source.backup(copy)
    if (versions := Artifacts.open(real).folder).exists():
        shutil.copytree(versions, Artifacts.open(sandbox).folder)
