"""The whole ledger, kept in SQL even where Redis holds the journal, so that Redis may lose everything."""

from sqlalchemy import select

from multifr.store.database import Database, upsert
from multifr.store.ledger.tables import ledger_checkpoint


def load(database: Database) -> bytes | None:
    with database.read() as connection:
        return connection.scalar(select(ledger_checkpoint.c.bundle))


def saved_within(database: Database, seconds: float) -> bool:
    with database.read() as connection:
        return bool(connection.scalar(select(ledger_checkpoint.c.written_at > database.now() - seconds)))


def save(database: Database, bundle: bytes) -> None:
    with database.write() as connection:
        put = upsert(connection, ledger_checkpoint).values(key=0, written_at=database.now(), bundle=bundle)
        replaced = {"written_at": put.excluded.written_at, "bundle": put.excluded.bundle}
        connection.execute(put.on_conflict_do_update(index_elements=["key"], set_=replaced))
