"""Brings a database to the current schema."""

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, MetaData, column, delete, inspect, table

from multifr.errors import Conflict
from multifr.store.database import Database
from multifr.store.schema import changes
from multifr.store.users.pseudonyms import Pseudonyms

_MIGRATION_LOCK = 0x6D756C74696672
_REVISIONS = table("alembic_version", column("version_num"))


def migrate(database: Database, branch: str, pseudonyms: Pseudonyms | None = None) -> None:
    """Safe when several processes start at once: they take turns, and the later ones find nothing to do."""
    with database.write() as connection:
        database.take_turns(connection, _MIGRATION_LOCK)
        upgrade(connection, f"{branch}@head", pseudonyms)


def upgrade(connection: Connection, revision: str, pseudonyms: Pseudonyms | None = None) -> None:
    """Traffic that holds any rows needs the records' `pseudonyms`."""
    config = _config(connection)
    config.attributes["pseudonyms"] = pseudonyms
    try:
        command.upgrade(config, revision)
    except CommandError as error:
        raise Conflict(f"The data was written by a newer multifr ({error}). Upgrade this one.") from error


def has_records(connection: Connection) -> bool:
    """Of any release."""
    return inspect(connection).has_table(changes.name)


def current_revision(connection: Connection, branch: str) -> str:
    """Raises unless the database has this release's schema."""
    head = ScriptDirectory.from_config(_config(connection)).get_revision(f"{branch}@head").revision
    if head not in MigrationContext.configure(connection).get_current_heads():
        raise Conflict("The database is empty, or belongs to another release of multifr. Use the one that serves it.")
    return head


def rebuild(connection: Connection, branch: str, metadata: MetaData, revision: str) -> None:
    """Replaces a branch's tables with empty ones, as they were at `revision`."""
    connection.execute(delete(_REVISIONS).where(_REVISIONS.c.version_num == current_revision(connection, branch)))
    metadata.drop_all(connection)
    upgrade(connection, revision)


def _config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "multifr.migrations:.")
    return config
