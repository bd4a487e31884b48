"""The backup's format: a zip file with the tables, the files of versions and lists, and their checksums.

A table is JSON lines, each an array of rows. Bytes are in base 64, and JSON columns are text.
"""

import hashlib
from collections.abc import Callable
from typing import Annotated, Literal
from zipfile import ZipFile

from pydantic import BaseModel, StringConstraints
from sqlalchemy import MetaData

# Each of these adds tables to the metadata.
import multifr.store.audit.audit_tables
import multifr.store.entities.history
import multifr.store.imports.import_tables
import multifr.store.ledger.tables
import multifr.store.log.tables
import multifr.store.serving.alerts
import multifr.store.serving.experiments
import multifr.store.serving.keys  # noqa: F401
from multifr.store.schema import RECORDS, TRAFFIC

FORMAT = 1
MANIFEST = "multifr-backup.json"

Branch = Literal["traffic", "records"]
# Traffic refers to records, so it is read first.
BRANCHES: dict[Branch, MetaData] = {"traffic": TRAFFIC, "records": RECORDS}

Progress = Callable[[float, str], None]
"""Called often, with the fraction done and the stage. It may raise, to stop."""
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]


class SavedTable(BaseModel):
    branch: Branch
    name: str
    columns: list[str]
    binary: list[int]
    """The positions of the columns that hold bytes."""
    rows: int

    @property
    def member(self) -> str:
        return f"{self.branch}/{self.name}.jsonl"


class SavedVersion(BaseModel):
    version: FileName
    checksum: str
    files: list[FileName]
    revision: FileName | None = None

    @property
    def folder(self) -> str:
        return f"{self.version}/{self.revision}" if self.revision else self.version

    def member(self, file: str) -> str:
        return f"versions/{self.version}/{file}"


class BackupManifest(BaseModel):
    format: int = FORMAT
    revisions: dict[Branch, str] = {}
    tables: list[SavedTable] = []
    versions: list[SavedVersion] = []
    log_files: list[FileName] = []
    left_out: list[str] = []
    """Why, for each version or file of the log that was damaged already."""
    checksums: dict[str, str] = {}
    logged_lists: int = 0

    @property
    def lists(self) -> int:
        """Earlier releases kept them in a table."""
        return self.logged_lists or self.rows("lists")

    def rows(self, table: str) -> int:
        return sum(saved.rows for saved in self.tables if saved.name == table)


def checksum(archive: ZipFile, member: str) -> str:
    with archive.open(member) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
