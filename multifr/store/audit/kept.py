"""What is worked out once and then kept for good: versions' summaries, and releases. The first to be stored holds."""

from collections.abc import Callable

from sqlalchemy import Table, select

from multifr.store.audit.audit_tables import version_summaries
from multifr.store.database import Database, upsert
from multifr.store.log.tables import segments


def kept_once(traffic: Database, table: Table, make: Callable[[], bytes], **key: object) -> bytes:
    query = select(table.c.payload).filter_by(**key)
    with traffic.read() as connection:
        if (payload := connection.scalar(query)) is not None:
            return bytes(payload)
    made = make()
    with traffic.write() as connection:
        connection.execute(upsert(connection, table).values(payload=made, **key).on_conflict_do_nothing())
        return bytes(connection.execute(query).scalar_one())


def versions_without_summary(traffic: Database) -> list[str]:
    with traffic.read() as connection:
        return list(connection.scalars(select(segments.c.version).except_(select(version_summaries.c.version))))
