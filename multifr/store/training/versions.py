"""The register of published versions, and which one is active."""

import secrets
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, select, update

from multifr.errors import Conflict, NotFound, Unavailable
from multifr.ranking.model import ServingModel
from multifr.store.artifacts import Artifacts
from multifr.store.changelog import logged
from multifr.store.database import Database
from multifr.store.schema import versions


@dataclass(frozen=True)
class Version:
    version: str
    position: int
    checksum: str
    metrics: dict[str, Any]
    activated: int | None
    created_at: float
    revision: str = ""

    @property
    def folder(self) -> str:
        """Of its files, in the artifact store."""
        return f"{self.version}/{self.revision}" if self.revision else self.version

    def load(self, artifacts: Artifacts) -> ServingModel:
        return ServingModel.from_arrays(artifacts.read(self.folder, self.checksum))


_VERSIONS = select(*(versions.c[field.name] for field in fields(Version)))
_NEWEST_FIRST = _VERSIONS.order_by(versions.c.created_at.desc())


def new_name() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def list_versions(connection: Connection) -> list[Version]:
    """Newest first."""
    return [Version(*row) for row in connection.execute(_NEWEST_FIRST)]


def activations(connection: Connection) -> list[Version]:
    """The active version, then those that were active before it, latest first."""
    query = _VERSIONS.where(versions.c.activated.is_not(None)).order_by(versions.c.activated.desc())
    return [Version(*row) for row in connection.execute(query)]


def get_version(connection: Connection, version: str) -> Version:
    row = connection.execute(_VERSIONS.where(versions.c.version == version)).one_or_none()
    if row is None:
        raise NotFound(f"There is no model_version {version!r}. GET /models lists those that are kept.")
    return Version(*row)


def load_version(database: Database, artifacts: Artifacts, name: str) -> ServingModel:
    """Starts again if its files are rewritten meanwhile, as they are after an erasure."""
    version = database.fetch(get_version, name)
    try:
        return version.load(artifacts)
    except (Conflict, Unavailable):
        with database.read() as connection:
            if get_version(connection, name).revision == version.revision:
                raise
    return load_version(database, artifacts, name)


def get_card(connection: Connection, version: str) -> dict[str, Any]:
    get_version(connection, version)
    return dict(connection.execute(select(versions.c.card).where(versions.c.version == version)).scalar_one())


def activate(database: Database, version: str) -> None:
    with logged(database) as change:
        get_version(change.connection, version)
        change.connection.execute(
            update(versions).where(versions.c.version == version).values(activated=change.position)
        )
