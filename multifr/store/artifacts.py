"""A version's files: one .npy per array, and a manifest of their checksums that is written last.

An array of which several processes hold rows lies in the object store as their pieces. On a machine it is one file.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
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
from multifr.store.scratch import scratch_folder

T = TypeVar("T")

FORMAT = 2
MANIFEST = "manifest.json"
# The folders that are no versions.
SNAPSHOT, LOG = "snapshot", "log"

# A file's consecutive pieces: the bytes and the checksum of each.
Pieces = Sequence[tuple[int, str]]

# A stalled transfer is given up soon, but a large one may take its time. Only an http:// endpoint gets plain HTTP.
_CLIENT: Any = {"read_timeout": "30s", "timeout": "1h", "allow_http": True}
_TRANSFERS = 4
_CHUNK_BYTES = 1 << 20
_RETRIES: Any = {"max_retries": 2}
# A retry is not signed anew, so obstore asks for less than five minutes.
_PATIENT_RETRIES: Any = {"max_retries": 1000, "retry_timeout": timedelta(minutes=4)}


@dataclass
class Added:
    path: Path
    checksum: str = ""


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

    def write(
        self, version: str, arrays: Mapping[str, NDArray[Any]], pieces: Mapping[str, Pieces] | None = None
    ) -> str:
        """Returns the manifest's checksum, which vouches for the whole version. `pieces` come from `write_piece`."""
        folder, files = self.folder / version, dict[str, str | Pieces]()
        with _failing_as(f"Version {version} could not be written"):
            folder.mkdir(parents=True, exist_ok=True)
            for name, array in arrays.items():
                path = folder / f"{name}.npy"
                np.save(path, array, allow_pickle=False)
                files[path.name] = _checksum(path)
            whole = list(files)
            for name, parts in (pieces or {}).items():
                files[name := f"{name}.npy"] = parts
                if not self.remote:
                    paths = [folder / each for each in _piece_names(name, parts)]
                    _replace(folder / name, chain.from_iterable(map(_consumed, paths)))
                    whole.append(name)
            (folder / MANIFEST).write_text(json.dumps({"format": FORMAT, "files": files}, indent=1))
            self._make_durable(version, [*whole, MANIFEST])
            return _checksum(folder / MANIFEST)

    def write_piece(self, version: str, name: str, number: int, rows: NDArray[Any], n_rows: int) -> tuple[int, str]:
        """Some of an array's `n_rows`."""
        with self.adding(version, f"{name}.npy.{number}") as added, added.path.open("wb") as file:
            if number == 0:
                header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (n_rows, *rows.shape[1:])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(np.ascontiguousarray(rows).data)
            size = file.tell()
        return size, added.checksum

    @contextmanager
    def adding(self, folder: str, name: str) -> Iterator[Added]:
        """A file to be written in the block. With an object store, this machine keeps no copy."""
        added = Added(self.folder / folder / name)
        with _failing_as(f"{folder}/{name} could not be written"):
            added.path.parent.mkdir(parents=True, exist_ok=True)
            yield added
            added.checksum = _checksum(added.path)
            self._make_durable(folder, [name])
            if self.remote:
                added.path.unlink()

    @contextmanager
    def borrowed(self, folder: str, name: str, checksum: str) -> Iterator[Path]:
        """A verified file, for the time of the block."""
        with _failing_as(f"{folder}/{name} could not be read"):
            if not self.remote:
                yield self._verified(folder, name, checksum)
                return
            (self.folder / folder).mkdir(parents=True, exist_ok=True)
            # Of its own, since another process of this machine may be reading the same one.
            with scratch_folder(self.folder / folder) as scratch:
                yield Artifacts(scratch, self.remote)._verified(folder, name, checksum)

    def put(self, folder: str, name: str, path: Path) -> None:
        """Stores a file that never changes."""
        with _failing_as(f"{folder}/{name} could not be written"):
            if self.remote:
                obstore.put(self.remote, f"{folder}/{name}", path)
            else:
                (self.folder / folder).mkdir(parents=True, exist_ok=True)
                _link_or_copy(path, self.folder / folder / name)
                self._make_durable(folder, [name])

    def fetch(self, folder: str, name: str, checksum: str, path: Path) -> bool:
        """To a path that stays when the file is deleted. False if it is missing or damaged."""
        with _failing_as(f"{folder}/{name} could not be read"), suppress(FileNotFoundError):
            if self.remote:
                with path.open("wb") as file:
                    file.writelines(obstore.get(self.remote, f"{folder}/{name}"))
            else:
                _link_or_copy(self.folder / folder / name, path)
            return _matches(path, checksum)
        return False

    def stored(self, folder: str) -> set[str]:
        with _failing_as(f"{folder} could not be listed"):
            if self.remote:
                return {file["path"].rpartition("/")[2] for file in obstore.list(self.remote, folder).collect()}
            return {path.name for path in (self.folder / folder).glob("*")}

    def delete(self, folder: str, names: Iterable[str]) -> None:
        with _failing_as(f"Files of {folder} could not be removed"):
            paths = [f"{folder}/{name}" for name in names]
            for path in paths:
                (self.folder / path).unlink(missing_ok=True)
            if self.remote:
                obstore.delete(self.remote, paths)

    def copy_in(self, version: str, names: Sequence[str], open_file: Callable[[str], IO[bytes]]) -> None:
        """Stores files that `files` listed elsewhere."""
        with _failing_as(f"Version {version} could not be written"):
            for name in names:
                with open_file(name) as source:
                    _replace(self.folder / version / name, iter(lambda: source.read(_CHUNK_BYTES), b""))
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
        return bool(self.stored(version))

    def _verified(self, version: str, name: str, expected: str | Pieces) -> Path:
        path = self.folder / version / name
        if _matches(path, expected):
            return path
        if remote := self.remote:
            # A restore stores a file whole.
            for names in [[name]] if isinstance(expected, str) else [_piece_names(name, expected), [name]]:
                with suppress(FileNotFoundError):
                    _replace(path, chain.from_iterable(obstore.get(remote, f"{version}/{each}") for each in names))
                    if _matches(path, expected):
                        return path
        fault = "does not match its checksum" if path.exists() else "is missing"
        raise Conflict(f"Version {version} is corrupt: {name} {fault}. Restore it from a backup, or train again.")

    def local_versions(self) -> set[str]:
        return {path.name for path in self.folder.glob("*/")} - {SNAPSHOT, LOG}

    def remove_local(self, version: str) -> None:
        shutil.rmtree(self.folder / version, ignore_errors=True)

    def remove_local_before(self, version: str, revision: str) -> None:
        """The version's first files, partial ones too, and its earlier revisions: folders whose names sort."""
        with _failing_as(f"Version {version}'s old files could not be removed"):
            for path in (self.folder / version).glob("*"):
                if not path.is_dir():
                    path.unlink(missing_ok=True)
                elif not path.name.isdigit() or path.name < revision:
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
    with scratch_folder(path.parent) as scratch:
        partial = scratch / path.name
        with partial.open("wb") as file:
            file.writelines(chunks)
        partial.replace(path)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _matches(path: Path, expected: str | Pieces) -> bool:
    if not path.exists():
        return False
    if isinstance(expected, str):
        return _checksum(path) == expected
    with path.open("rb") as file:
        for size, checksum in expected:
            digest = hashlib.sha256()
            for start in range(0, size, _CHUNK_BYTES):
                digest.update(file.read(min(_CHUNK_BYTES, size - start)))
            if digest.hexdigest() != checksum:
                return False
        return not file.read(1)


def _piece_names(name: str, pieces: Pieces) -> list[str]:
    return [f"{name}.{number}" for number in range(len(pieces))]


def _consumed(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
    path.unlink()


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
