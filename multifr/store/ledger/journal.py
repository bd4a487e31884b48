"""The recent deltas of all processes, in order."""

from collections.abc import Sequence
from typing import Protocol

from sqlalchemy import delete, func, insert, select

from multifr.store.database import Database
from multifr.store.ledger.tables import ledger_deltas
from multifr.store.store import Store

# Several times the interval between checkpoints, so that a checkpoint and the journal together hold everything.
RETENTION_SECONDS = 120.0
PAGE = 128

_APPEND_LOCK = 0x6C6564676572


class Journal(Protocol):
    """Calls block, and raise `Unavailable` in an outage."""

    def append(self, bundles: Sequence[bytes]) -> None:
        """Also drops the bundles that are older than the retention."""

    def read(self) -> list[bytes]:
        """Up to a `PAGE` of the bundles that this object has not yet returned, its own included."""

    def close(self) -> None: ...


def open_journal(store: Store, retention_seconds: float = RETENTION_SECONDS) -> Journal:
    if store.settings.redis_url is None:
        return SqlJournal(store.traffic, retention_seconds)
    # Loading the client costs every process that does not need it a tenth of a second.
    from multifr.store.ledger.redis_journal import RedisJournal

    return RedisJournal(store.settings.redis_url.get_secret_value(), retention_seconds, PAGE)


class SqlJournal:
    def __init__(self, database: Database, retention_seconds: float) -> None:
        self._database, self._retention_seconds, self._position = database, retention_seconds, 0

    def append(self, bundles: Sequence[bytes]) -> None:
        deltas = ledger_deltas.c
        with self._database.write() as connection:
            # Positions must be committed in order, or a reader could pass over one.
            self._database.take_turns(connection, _APPEND_LOCK)
            now, last = connection.execute(select(self._database.now(), func.max(deltas.position))).one()
            rows = [
                {"position": position, "written_at": now, "bundle": bundle}
                for position, bundle in enumerate(bundles, (last or 0) + 1)
            ]
            connection.execute(insert(ledger_deltas), rows)
            connection.execute(delete(ledger_deltas).where(deltas.written_at < now - self._retention_seconds))

    def read(self) -> list[bytes]:
        deltas = ledger_deltas.c
        unread = select(deltas.position, deltas.bundle).where(deltas.position > self._position)
        with self._database.read() as connection:
            rows = connection.execute(unread.order_by(deltas.position).limit(PAGE)).all()
        if rows:
            self._position = rows[-1].position
        return [row.bundle for row in rows]

    def close(self) -> None:
        """The store owns the connections."""
