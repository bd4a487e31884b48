"""Sealed reports. Both forms are kept as the bytes that were sealed, and nothing changes or removes them."""

import zlib
from dataclasses import dataclass, fields

from sqlalchemy import Connection, select

from multifr.errors import NotFound
from multifr.store.audit.audit_tables import reports
from multifr.store.database import Database, upsert


@dataclass(frozen=True)
class Seal:
    report_id: str
    start_at: float
    end_at: float
    sealed_at: float
    digest: str


_SEALS = select(*(reports.c[field.name] for field in fields(Seal)))


def add_report(database: Database, seal: Seal, document: bytes, page: bytes) -> Seal:
    """Returns the period's one report, which another process may have sealed first."""
    row = vars(seal) | {"document": zlib.compress(document), "page": zlib.compress(page)}
    with database.write() as connection:
        connection.execute(upsert(connection, reports).values(row).on_conflict_do_nothing())
        return find_seal(connection, seal.start_at, seal.end_at) or seal


def find_seal(connection: Connection, start: float, end: float) -> Seal | None:
    row = connection.execute(_SEALS.filter_by(start_at=start, end_at=end)).first()
    return Seal(*row) if row else None


def list_seals(connection: Connection, offset: int, limit: int) -> list[Seal]:
    """The latest period first."""
    query = _SEALS.order_by(reports.c.end_at.desc(), reports.c.start_at.desc()).offset(offset).limit(limit)
    return [Seal(*row) for row in connection.execute(query)]


def read_report(connection: Connection, report_id: str, as_page: bool) -> bytes:
    stored = connection.scalar(select(reports.c["page" if as_page else "document"]).filter_by(report_id=report_id))
    if stored is None:
        raise NotFound(f"There is no report {report_id!r}. GET /reports lists them.")
    return zlib.decompress(stored)
