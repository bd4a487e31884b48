"""A version's files: one .npy per array, and a manifest of their checksums that is written last."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import IO, Any, Self, TypeVar
from urllib.parse import unquote, urlsplit

import numpy as np
import obstore
from numpy.typing import NDArray
from obstore.exceptions import BaseError as ObjectStoreError
from obstore.store import S3Store

from multifr.errors import Conflict, InvalidInput, Unavailable
from multifr.settings import Settings

T = TypeVar("T")

FORMAT = 1
MANIFEST = "manifest.json"

# A stalled transfer is given up soon, but a large one may take its time. Only an http:// endpoint gets plain HTTP.
_CLIENT: Any = {"read_timeout": "30s", "timeout": "1h", "allow_http": True}
_TRANSFERS = 4
_RETRIES: Any = {"max_retries": 2}
# A retry is not signed anew, so obstore asks for less than five minutes.
_PATIENT_RETRIES: Any = {"max_retries": 1000, "retry_timeout": timedelta(minutes=4)}


class Artifacts:
    """Versions lie in `folder`. With a `remote` store they lie there, and `folder` is this machine's copy."""

    def __init__(self, folder: Path, remote: S3Store | None = None) -> None:
        self.folder = folder
        self.remote = remote

    @classmethod
    def open(cls, settings: Settings, *, patient: bool = False) -> Self:
        """A `patient` caller, such as a job that has trained for hours, waits out minutes of an outage of S3."""
        if settings.artifact_url is None:
            return cls(settings.home / "versions")
        url = urlsplit(settings.artifact_url)
        if url.scheme == "s3":
            retries = _PATIENT_RETRIES if patient else _RETRIES
            remote = S3Store.from_url(settings.artifact_url, client_options=_CLIENT, retry_config=retries)
            return cls(settings.home / "version-cache", remote)
        if url.scheme in ("", "file"):
            return cls(Path(unquote(url.path)).absolute())
        raise InvalidInput("MULTIFR_ARTIFACT_URL must be s3://bucket/prefix or file:///folder.")

    def write(self, version: str, arrays: Mapping[str, NDArray[Any]]) -> str:
        """Returns the manifest's checksum, which vouches for the whole version."""
        folder, files = self.folder / version, {}
        with _failing_as(f"Version {version} could not be written"):
            folder.mkdir(parents=True)
            for name, array in arrays.items():
                path = folder / f"{name}.npy"
                np.save(path, array, allow_pickle=False)
                files[path.name] = _checksum(path)
            (folder / MANIFEST).write_text(json.dumps({"format": FORMAT, "files": files}, indent=1))
            self._make_durable(version, [*files, MANIFEST])
            return _checksum(folder / MANIFEST)

    def copy_in(self, version: str, names: Sequence[str], open_file: Callable[[str], IO[bytes]]) -> None:
        """Stores files that `files` listed elsewhere."""
        with _failing_as(f"Version {version} could not be written"):
            for name in names:
                with open_file(name) as source:
                    _replace(self.folder / version / name, iter(lambda: source.read(1 << 20), b""))
            self._make_durable(version, names)

    def _make_durable(self, version: str, names: Sequence[str]) -> None:
        folder = self.folder / version
        for path in [*(folder / name for name in names), folder, folder.parent, self.folder]:
            flush(path)
        if remote := self.remote:
            *arrays, manifest = names
            for batch in (arrays, [manifest]):
                _side_by_side(lambda name: obstore.put(remote, f"{version}/{name}", folder / name), batch)

    def read(self, version: str, checksum: str) -> dict[str, NDArray[Any]]:
        """Verified, and memory-mapped so that the processes of one machine share the arrays."""
        *arrays, _manifest = self.files(version, checksum)
        with _failing_as(f"Version {version} could not be read"):
            # A plain view, because every slice of an np.memmap runs Python code.
            return {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in arrays}

    def files(self, version: str, checksum: str) -> list[Path]:
        """Verified and on this machine, with the manifest last."""
        with _failing_as(f"Version {version} could not be read"):
            path = self._verified(version, MANIFEST, checksum)
            manifest = json.loads(path.read_bytes())
            if manifest["format"] > FORMAT:
                raise Conflict(f"Version {version} was written by a newer multifr. Upgrade this one.")
            expected = manifest["files"]
            return [*_side_by_side(lambda name: self._verified(version, name, expected[name]), expected), path]

    def holds(self, version: str) -> bool:
        with _failing_as(f"Version {version} could not be looked for"):
            return (
                bool(obstore.list(self.remote, version).collect()) if self.remote else (self.folder / version).exists()
            )

    def _verified(self, version: str, name: str, checksum: str) -> Path:
        path = self.folder / version / name
        if path.exists() and _checksum(path) == checksum:
            return path
        if self.remote:
            with suppress(FileNotFoundError):
                _replace(path, obstore.get(self.remote, f"{version}/{name}"))
                if _checksum(path) == checksum:
                    return path
        fault = "does not match its checksum" if path.exists() else "is missing"
        raise Conflict(f"Version {version} is corrupt: {name} {fault}. Restore it from a backup, or train again.")

    def local_versions(self) -> set[str]:
        return {path.name for path in self.folder.glob("*/")}

    def remove_local(self, version: str) -> None:
        shutil.rmtree(self.folder / version, ignore_errors=True)

    def remove_local_before(self, version: str, revision: str) -> None:
        """The version's first files, and those of its earlier revisions, which are folders whose names sort."""
        with _failing_as(f"Version {version}'s old files could not be removed"):
            for path in (self.folder / version).glob("*"):
                if not path.is_dir():
                    path.unlink(missing_ok=True)
                elif path.name < revision:
                    self.remove_local(f"{version}/{path.name}")

    def remove_before(self, version: str, revision: str) -> None:
        self.remove_local_before(version, revision)
        if self.remote:
            with _failing_as(f"Version {version}'s old files could not be removed"):
                paths = [file["path"] for file in obstore.list(self.remote, version).collect()]
                obstore.delete(
                    self.remote, [path for path in paths if path.rpartition("/")[0] < f"{version}/{revision}"]
                )

    def remove(self, version: str) -> None:
        self.remove_local(version)
        if self.remote:
            with _failing_as(f"Version {version} could not be removed"):
                obstore.delete(self.remote, [file["path"] for file in obstore.list(self.remote, version).collect()])


@contextmanager
def _failing_as(failure: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ObjectStoreError) as error:
        cause = str(error).partition("\n")[0]
        raise Unavailable(f"{failure}: {cause}. Check the disk and the artifact store.") from error


def _side_by_side(step: Callable[[str], T], names: Iterable[str]) -> list[T]:
    """A version is dozens of files, and each costs a round trip to the store."""
    # Unlike a ThreadPoolExecutor's, these threads let the process end while a transfer hangs.
    pool = ThreadPool(_TRANSFERS)
    try:
        return list(pool.imap(step, names))
    finally:
        pool.terminate()
        pool.join()


def _replace(path: Path, chunks: Iterable[Any]) -> None:
    """Never in place, since a process may have the old file mapped."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        partial = Path(scratch) / path.name
        with partial.open("wb") as file:
            file.writelines(chunks)
        partial.replace(path)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
