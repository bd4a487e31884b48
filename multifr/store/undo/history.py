"""The imports that were stored: their reports, and whether each can still be undone."""

import re
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, exists, insert, select, update

from multifr.errors import Conflict, NotFound
from multifr.store.changelog import Change
from multifr.store.clock import DAY, read_clock
from multifr.store.schema import imports, versions
from multifr.store.undo.undo_tables import import_history

UNDO_DAYS = 7
HISTORY_DAYS = 90

ImportStatus = Literal["incomplete", "stored", "undoing", "undone"]
"""An `incomplete` one has stored its own rows, but not yet all its logins and changes to older events."""

_ROW = import_history.c
UNDOABLE = select(_ROW.batch).where(_ROW.is_kept, _ROW.status != "undone")


@dataclass(frozen=True)
class PastImport:
    """`undone` counts what its undo did, and `undo_outcome` says it. The `model_versions` were trained on its data."""

    import_id: str
    imported_at: datetime
    status: ImportStatus
    undo_until: datetime | None
    undone_at: datetime | None
    undone: dict[str, int] | None
    undo_outcome: list[str]
    model_versions: list[str]
    report: dict[str, Any]


def add_import(change: Change, batch: int, report: Mapping[str, Any]) -> str:
    """In the transaction that reveals it. Returns its id."""
    import_id, rest = secrets.token_hex(4), {name: part for name, part in report.items() if name != "file"}
    row = {"batch": batch, "id": import_id, "position": change.position, "imported_at": change.received_at}
    row |= {"status": "incomplete", "is_kept": True, "file": report.get("file", ""), "report": rest, "undone": {}}
    change.connection.execute(insert(import_history), row)
    return import_id


def complete_import(connection: Connection, batch: int, outcome: Mapping[str, Any]) -> None:
    report = connection.execute(select(_ROW.report).where(_ROW.batch == batch)).scalar_one()
    connection.execute(
        update(import_history).where(_ROW.batch == batch).values(status="stored", report=report | outcome)
    )


def count_undone(connection: Connection, batch: int, **counts: int) -> None:
    total = Counter(connection.execute(select(_ROW.undone).where(_ROW.batch == batch)).scalar_one())
    total.update(counts)
    connection.execute(update(import_history).where(_ROW.batch == batch).values(undone=total))


def undoable_batches(connection: Connection) -> set[int]:
    return set(connection.scalars(UNDOABLE))


def is_importing(connection: Connection, now: ColumnElement[float]) -> bool:
    """An undo counts too."""
    return bool(connection.scalar(select(exists().where(imports.c.lease_until > now))))


def list_imports(connection: Connection, limit: int, offset: int = 0) -> list[PastImport]:
    """Newest first."""
    return _read(connection, select(import_history).order_by(_ROW.batch.desc()).limit(limit).offset(offset))


def get_import(connection: Connection, import_id: str) -> PastImport:
    # The database may refuse other text.
    found = import_id.isascii() and import_id.isalnum()
    if not found or not (past := _read(connection, select(import_history).where(_ROW.id == import_id))):
        raise NotFound(f"There is no import {import_id!r}. GET /imports and `multifr import list` show their ids.")
    return past[0]


def is_undone(past: PastImport) -> bool:
    """Raises if it is too late for that."""
    if past.undo_until is None and past.undone_at is None:
        raise Conflict(
            f"The import {past.import_id} is more than {UNDO_DAYS} days old, and can no longer be undone. "
            "Import a corrected file, or restore a backup."
        )
    return past.status == "undone"


def _read(connection: Connection, query: Any) -> list[PastImport]:
    now, past = read_clock(connection).earliest, []
    trained = connection.execute(select(versions.c.version, versions.c.position).order_by(versions.c.created_at)).all()
    for row in connection.execute(query):
        until = row.imported_at + UNDO_DAYS * DAY
        can_undo = row.is_kept and row.status != "undone" and now < until
        had_it = [name for name, position in trained if row.position <= position < (row.undone_in or position + 1)]
        past.append(
            PastImport(
                import_id=row.id,
                imported_at=datetime.fromtimestamp(row.imported_at, UTC),
                status=row.status,
                undo_until=datetime.fromtimestamp(until, UTC) if can_undo else None,
                undone_at=row.undone_at and datetime.fromtimestamp(row.undone_at, UTC),
                undone=row.undone if row.undone_at else None,
                undo_outcome=list(_in_words(Counter(row.undone), had_it)) if row.undone_in else [],
                model_versions=had_it,
                report={"file": row.file, **row.report},
            )
        )
    return past


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _in_words(undone: Counter[str], trained: Sequence[str]) -> Iterator[str]:
    nouns = "interaction", "user", "item"
    yield f"Removed {', '.join(counted(undone[f'removed_{noun}s'], noun) for noun in nouns)}."
    if kept := [counted(undone[f"kept_{noun}s"], noun) for noun in nouns if undone[f"kept_{noun}s"]]:
        yield f"Kept {', '.join(kept)}, which a later import or request has too."
    for name, noun in (("restored_interactions", "older interaction"), ("restored_fields", "overwritten value")):
        if undone[name]:
            yield f"Restored {counted(undone[name], noun)}."
    if trained:
        yield f"Trained on its data: {', '.join(trained)}. Train again, or activate an earlier version."


def forget_file_names(connection: Connection, user_id: str) -> None:
    """Those that name an erased user, as one customer's export might."""
    named = connection.execute(select(_ROW.batch, _ROW.file).where(_ROW.file.contains(user_id, autoescape=True))).all()
    if batches := [batch for batch, file in named if re.search(rf"(?<![^\W_]){re.escape(user_id)}(?![^\W_])", file)]:
        connection.execute(update(import_history).where(_ROW.batch.in_(batches)).values(file=""))
