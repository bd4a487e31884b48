"""Large arrays that a service's workers each work out alike, held in memory once.

An array goes to a file that is named after its bytes, and is mapped from there. A worker that writes to it gets its own
copy of that page alone. Each mapping keeps a shared lock on its file, and files without one are removed.
"""

import fcntl
import hashlib
import mmap
import os
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_BYTES = 1 << 19

_folder: Path | None = None


def share_through(folder: Path | None) -> None:
    """For this process from now on. Only the service's own user may be able to write there."""
    global _folder
    _folder = folder


def shared(array: NDArray[Any], spare: int = 0) -> NDArray[Any]:
    """An equal vector, or this very one. Where it is mapped, it has so many `spare` zeros at its end."""
    if _folder is None or array.nbytes < _LEAST_BYTES:
        return array
    content, size = np.ascontiguousarray(array).data, array.nbytes + spare * array.itemsize
    path = _folder / f"{hashlib.sha256(content).hexdigest()}-{size}.array"
    try:
        if not path.exists():
            _store(path, content, size)
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    except OSError:
        # A full disk costs memory, not lists.
        return array
    return np.frombuffer(mapped, array.dtype)


def _store(path: Path, content: memoryview, size: int) -> None:
    for other in path.parent.glob("*.array"):
        with suppress(OSError), other.open("rb") as unused:
            fcntl.flock(unused, fcntl.LOCK_EX | fcntl.LOCK_NB)
            other.unlink()
    with NamedTemporaryFile(dir=path.parent) as file, suppress(FileExistsError):
        # Written out, since a hole that is first touched on a full disk would kill the process.
        file.writelines([content, bytes(size - content.nbytes)])
        file.flush()
        os.link(file.name, path)
