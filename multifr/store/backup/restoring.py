"""Filling an empty installation from a backup."""

import fcntl
import json
import zlib
from base64 import b64decode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from sqlalchemy import Connection, delete, literal, select, table

from multifr.errors import Conflict, InvalidInput, MultifrError
from multifr.store.artifacts import LOG, SNAPSHOT
from multifr.store.backup.archive import (
    BRANCHES,
    FORMAT,
    MANIFEST,
    BackupManifest,
    Progress,
    SavedTable,
    SavedVersion,
    checksum,
)
from multifr.store.changelog import head
from multifr.store.clock import last_reading
from multifr.store.database import bulk_insert
from multifr.store.migrate import rebuild, upgrade
from multifr.store.schema import RECORDS, id_secret
from multifr.store.scratch import locked, scratch_folder
from multifr.store.store import Store
from multifr.store.training.versions import list_versions
from multifr.store.users.pseudonyms import Pseudonyms

# In the home folder while a restore runs: the folders whose files it adds, one a line.
_ADDED_VERSIONS = "restoring"


def restore(store: Store, path: Path, progress: Progress) -> BackupManifest:
    """All or nothing. Rows go into the schema that they were saved from, which is then migrated."""
    with store.records.read() as connection:
        _require_empty(connection)
    with _verified(path, progress) as (archive, manifest), _adding_versions(store, manifest):
        # What a lost database has left of these may hold users whom no erasure would reach.
        for folder in (SNAPSHOT, LOG):
            store.artifacts.remove(folder)
        for name in manifest.log_files:
            progress(0, "lists")
            with scratch_folder(store.settings.home) as scratch:
                store.artifacts.put(LOG, name, Path(archive.extract(f"{LOG}/{name}", scratch)))
        for version in manifest.versions:
            progress(0, "versions")
            _restore_version(store, archive, version)
        _restore_tables(store, archive, manifest, progress)
    return manifest


def remove_unrestored(store: Store) -> None:
    """The files that a restore has added, if it failed or was killed."""
    note = store.settings.home / _ADDED_VERSIONS
    with suppress(FileNotFoundError, BlockingIOError), locked(note, fcntl.LOCK_NB):
        with store.records.read() as records:
            kept = {version.version for version in list_versions(records)}
            kept |= {LOG} if head(records) else set()
        for name in set(note.read_text().split()) - kept:
            store.artifacts.remove(name)
        note.unlink()


@contextmanager
def _adding_versions(store: Store, manifest: BackupManifest) -> Iterator[None]:
    """Where only the database was lost, the artifact store may have a version still. That one is not ours to remove."""
    remove_unrestored(store)
    added = [saved.version for saved in manifest.versions if not store.artifacts.holds(saved.version)]
    try:
        with (store.settings.home / _ADDED_VERSIONS).open("a") as note:
            fcntl.flock(note, fcntl.LOCK_EX)
            print(*added, LOG, sep="\n", file=note, flush=True)
            yield
    finally:
        with suppress(MultifrError):
            remove_unrestored(store)


def _require_empty(connection: Connection) -> None:
    for each in reversed(RECORDS.sorted_tables):
        if each not in (id_secret, last_reading) and connection.scalar(select(literal(1)).select_from(each).limit(1)):
            raise Conflict(
                f"This installation holds data already ({each.name}), and a restore overwrites nothing. "
                "Point MULTIFR_HOME at a new folder, or MULTIFR_DATABASE_URL at an empty database."
            )


@contextmanager
def _verified(path: Path, progress: Progress) -> Iterator[tuple[ZipFile, BackupManifest]]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise InvalidInput(
                f"{path} cannot be read: {error.strerror}. Check the path and the file's owner. Nothing was restored."
            ) from error
        try:
            archive = stack.enter_context(ZipFile(file))
            listed = json.loads(archive.read(MANIFEST))
            if listed["format"] > FORMAT:
                raise Conflict(f"{path} was written by a newer multifr. Upgrade this one.")
            manifest = BackupManifest.model_validate(listed)
            for member, expected in manifest.checksums.items():
                progress(0, "checking the file")
                if checksum(archive, member) != expected:
                    raise BadZipFile(f"{member} does not match its checksum")
        except (OSError, BadZipFile, EOFError, KeyError, ValueError, RuntimeError, zlib.error) as error:
            cause = str(error).partition("\n")[0]
            raise InvalidInput(f"{path} is not a whole multifr backup ({cause}). Nothing was restored.") from error
        yield archive, manifest


def _restore_version(store: Store, archive: ZipFile, saved: SavedVersion) -> None:
    store.artifacts.copy_in(saved.folder, saved.files, lambda file: archive.open(saved.member(file)))


def _restore_tables(store: Store, archive: ZipFile, manifest: BackupManifest, progress: Progress) -> None:
    """On SQLite, records commit last. Traffic without them counts for nothing, and the next restore replaces it."""
    with ExitStack() as stack:
        records = stack.enter_context(store.records.write())
        traffic = stack.enter_context(store.traffic.write()) if store.records.is_sqlite else records
        connections = {"records": records, "traffic": traffic}
        store.records.lock_tables(records, RECORDS.sorted_tables)
        _require_empty(records)
        for branch, revision in manifest.revisions.items():
            rebuild(connections[branch], branch, BRANCHES[branch], revision)
        done, total = 0, sum(saved.rows for saved in manifest.tables)
        for saved in manifest.tables:
            # A migration may have put a first row there.
            connections[saved.branch].execute(delete(table(saved.name)))
            for rows in _rows(archive, saved):
                bulk_insert(connections[saved.branch], saved.name, saved.columns, rows)
                done += len(rows)
                progress(done / total, saved.branch)
        upgrade(records, "records@head")
        upgrade(traffic, "traffic@head", Pseudonyms.read(records))


def _rows(archive: ZipFile, saved: SavedTable) -> Iterator[list[list[Any]]]:
    with archive.open(saved.member) as file:
        for rows in map(json.loads, file):
            for row in rows:
                for place in saved.binary:
                    row[place] = None if row[place] is None else b64decode(row[place])
            yield rows
