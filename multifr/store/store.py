"""Everything that one installation keeps, opened from its settings."""

import fcntl
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from sqlalchemy import exists, select

from multifr.errors import InvalidInput, Unavailable
from multifr.ranking import FORMAT
from multifr.settings import Settings
from multifr.store.artifacts import Artifacts
from multifr.store.database import Database
from multifr.store.items.catalogue import review_catalogue
from multifr.store.migrate import migrate
from multifr.store.schema import versions
from multifr.store.users.erasure import empty_write_ahead_log
from multifr.store.users.pseudonyms import Pseudonyms


@dataclass(frozen=True)
class Store:
    """On PostgreSQL `records` and `traffic` are one database, with a connection pool each."""

    settings: Settings
    records: Database
    traffic: Database
    artifacts: Artifacts

    @classmethod
    def open(cls, settings: Settings, *, migrated: bool = False) -> Self:
        """A process whose parent has opened the store passes `migrated`, and so starts during an outage too."""
        try:
            settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInput(f"MULTIFR_HOME, {settings.home}, cannot be used: {error.strerror}.") from error
        if settings.database_url:
            records, traffic = (Database.at_url(settings.database_url.get_secret_value()) for _ in range(2))
        else:
            # Larger pages take a fifth off the time of an import's writes.
            records = _embedded(settings.home / "records.db", page_bytes=16_384)
            traffic = _embedded(settings.home / "traffic.db", page_bytes=4096)
        store = cls(settings, records, traffic, Artifacts.open(settings))
        if not migrated:
            migrate(records, "records")
            migrate(traffic, "traffic", store.pseudonyms)
            review_catalogue(records)
            if records.fetch(lambda connection: connection.scalar(select(exists().where(versions.c.format < FORMAT)))):
                # That module takes a Store, and half a second to load.
                from multifr.store.training.rewriting import convert_versions

                convert_versions(store)
            # Until then the files still hold what a migration has replaced, such as bare hashes.
            for database in (records, traffic):
                empty_write_ahead_log(database)
        return store

    @cached_property
    def pseudonyms(self) -> Pseudonyms:
        return self.records.fetch(Pseudonyms.read)

    def close(self) -> None:
        self.records.close()
        self.traffic.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()


def _embedded(path: Path, page_bytes: int) -> Database:
    # SQLite does not wait for a busy file when it switches to WAL, so processes that start together take turns.
    try:
        with (path.parent / "open.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with closing(sqlite3.connect(path, timeout=30)) as connection:
                # Only a new file takes it.
                connection.execute(f"PRAGMA page_size = {page_bytes}")
                connection.execute("PRAGMA journal_mode = WAL")
    except (OSError, sqlite3.Error) as error:
        raise Unavailable(f"{path} cannot be opened ({error}). Check MULTIFR_HOME, its owner and its disk.") from error
    return Database.at_path(path)
