"""Temporary folders that do not outlive their process, however it ends. They may hold customers' data."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = ".multifr-tmp-"
_JANITOR = 'read -r _; command -p rm -rf -- "$0"'


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """In `parent`, or else in TMPDIR.

    If this process is killed, a shell that waits on its pipe removes the folder. If that dies too, as in a power cut,
    the next one who needs a folder there does.
    """
    parent = (parent or Path(tempfile.gettempdir())).absolute()
    remove_abandoned(parent)
    with ExitStack() as stack:
        while True:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            # Until it is locked, another process may take it for abandoned.
            with suppress(FileNotFoundError):
                stack.enter_context(locked(folder))
            if folder.exists():
                break
        try:
            janitor = subprocess.Popen(
                ["/bin/sh", "-c", _JANITOR, folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.callback(stack.enter_context(janitor).kill)
            # Not the locked folder itself, since its user may lock theirs too, as a database does.
            (folder / "in").mkdir(mode=0o700)
            yield folder / "in"
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), locked(folder, fcntl.LOCK_NB):
            shutil.rmtree(folder)


@contextmanager
def locked(path: Path, flags: int = 0) -> Iterator[None]:
    """The system drops the lock when its holder dies."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)
