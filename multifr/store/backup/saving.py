"""Writing a backup while the service runs."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from sqlalchemy import JSON, Connection, LargeBinary, Table, Text, cast, select

from multifr.errors import Conflict, Unavailable
from multifr.store.artifacts import LOG, flush
from multifr.store.backup.archive import BRANCHES, MANIFEST, BackupManifest, Progress, SavedTable, SavedVersion
from multifr.store.log.files import LogEngine, LogReader
from multifr.store.log.tables import files as log_files
from multifr.store.migrate import current_revision
from multifr.store.scratch import scratch_folder
from multifr.store.store import Store
from multifr.store.training.versions import Version, list_versions

_ROWS_PER_LINE = 5000
_BINARY_ROWS_PER_LINE = 100
_CHUNK_BYTES = 1 << 20
_TABLES = sum(len(metadata.tables) for metadata in BRANCHES.values())


def back_up(store: Store, path: Path, progress: Progress) -> BackupManifest:
    """The file appears only once it is whole, and only its owner may read it."""
    if path.exists():
        raise Conflict(f"{path} exists already. Name a new file.")
    try:
        with scratch_folder(path.parent) as scratch:
            partial = scratch / "partial"
            partial.touch(0o600)
            with ZipFile(partial, "w", ZIP_DEFLATED, compresslevel=1) as archive:
                manifest = _Writer(store, archive, progress).write()
            flush(partial)
            partial.replace(path)
        flush(path.parent)
    except OSError as error:
        raise Unavailable(f"{path} could not be written: {error.strerror}. Check the folder and its disk.") from error
    return manifest


class _Writer:
    def __init__(self, store: Store, archive: ZipFile, progress: Progress) -> None:
        self._store, self._archive, self._progress, self._manifest = store, archive, progress, BackupManifest()

    def write(self) -> BackupManifest:
        manifest = self._manifest
        for branch, metadata in BRANCHES.items():
            with getattr(self._store, branch).read() as connection:
                manifest.revisions[branch] = current_revision(connection, branch)
                # Before the tables, which may take long enough for a version to be pruned.
                for version in list_versions(connection) if branch == "records" else ():
                    self._add_version(version)
                damaged = self._add_log(connection) if branch == "traffic" else []
                for table in metadata.sorted_tables:
                    binary = [place for place, column in enumerate(table.c) if isinstance(column.type, LargeBinary)]
                    saved = SavedTable(branch=branch, name=table.name, columns=table.c.keys(), binary=binary, rows=0)
                    self._add(saved.member, _lines(connection, table, saved, damaged))
                    manifest.tables.append(saved)
        self._archive.writestr(MANIFEST, manifest.model_dump_json(indent=1))
        return manifest

    def _add_log(self, traffic: Connection) -> list[str]:
        """Returns the names of damaged files, whose lists are lost."""
        damaged = []
        with closing(LogEngine(self._store)) as engine:
            log, paths = LogReader(engine, traffic), dict[str, Path]()
            # The newest are the first to be rewritten.
            for file in sorted(log.files, key=lambda file: -file.last_at):
                self._progress(0, "lists")
                try:
                    paths |= {file.name: log.path(file)} if file.is_stored else {}
                    self._manifest.logged_lists += file.n_rows * (file.kind == "lists")
                except Conflict as error:
                    self._manifest.left_out.append(str(error))
                    damaged.append(file.name)
            for name, path in paths.items():
                self._add(f"{LOG}/{name}", _chunks(path))
        self._manifest.log_files = list(paths)
        return damaged

    def _add_version(self, version: Version) -> None:
        try:
            paths = self._store.artifacts.files(version.folder, version.checksum)
        except Conflict as error:
            with self._store.records.read() as records:
                revisions = {kept.version: kept.revision for kept in list_versions(records)}
            if revisions.get(version.version, "") > version.revision:
                raise Unavailable("A version was just rewritten without erased users. Back up again.") from error
            # A model can be trained again, so a damaged one must not keep the data from being saved.
            self._manifest.left_out.append(str(error))
            return
        files, revision = [path.name for path in paths], version.revision or None
        saved = SavedVersion(version=version.version, checksum=version.checksum, files=files, revision=revision)
        for path in paths:
            self._add(saved.member(path.name), _chunks(path))
        self._manifest.versions.append(saved)

    def _add(self, member: str, chunks: Iterable[bytes]) -> None:
        digest, stage = hashlib.sha256(), member.partition("/")[0]
        with self._archive.open(member, "w", force_zip64=True) as file:
            for chunk in chunks:
                self._progress(len(self._manifest.tables) / _TABLES, stage)
                digest.update(chunk)
                file.write(chunk)
        self._manifest.checksums[member] = digest.hexdigest()


def _lines(connection: Connection, table: Table, saved: SavedTable, damaged: list[str]) -> Iterator[bytes]:
    """Counts the rows in `saved`. The standard encoder is used because it keeps infinities."""
    query = select(*(cast(column, Text) if isinstance(column.type, JSON) else column for column in table.c))
    if table is log_files:
        query = query.where(table.c.name.not_in(damaged))
    if table.info.get("sorted"):
        query = query.order_by(*table.primary_key)
    per_line = 1 if table is log_files else _BINARY_ROWS_PER_LINE if saved.binary else _ROWS_PER_LINE
    with connection.execute(query, execution_options={"yield_per": per_line}) as result:
        for rows in result.partitions():
            saved.rows += len(rows)
            line = json.dumps(list(map(tuple, rows)), separators=(",", ":"), default=_base64)
            yield line.encode() + b"\n"


def _base64(value: bytes) -> str:
    return b64encode(value).decode()


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
