"""Dropping what was kept for imports that can no longer be undone."""

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, func, select, update

from multifr.store.changelog import Change, exclusive, numbers_taken
from multifr.store.clock import DAY, read_clock
from multifr.store.database import Database, some_rows
from multifr.store.schema import imports
from multifr.store.undo.copies import EventCopy, add_copies, drop_copies, merged, read_copies, with_copies
from multifr.store.undo.history import HISTORY_DAYS, UNDO_DAYS
from multifr.store.undo.undo_tables import event_copies, import_history, key_sets, overwritten, sent_fields

_ROWS_PER_TURN = 10_000
_EVENTS_PER_TURN = 2000
_IMPORT = import_history.c


def expire_imports(database: Database) -> None:
    """Any number of processes may call this."""
    while database.fetch(_due):
        database.give_way()
        with exclusive(database) as change:
            # Reckoned again, since an import or an undo may have begun.
            if due := _due(change.connection):
                _expire(change, *due)


def _horizon(connection: Connection, now: float) -> int:
    """The first batch that an undo may still need. They expire in order, as each passes what it gave to later ones."""
    is_recent = func.coalesce(_IMPORT.undone_at, _IMPORT.imported_at) > now - UNDO_DAYS * DAY
    needed = select(func.min(_IMPORT.batch)).where(_IMPORT.is_kept, is_recent | (_IMPORT.status == "undoing"))
    batches = connection.scalar(needed), connection.scalar(select(func.min(func.abs(imports.c.batch))))
    return min(filter(None, batches), default=numbers_taken(connection, "position") + 1)


def _due(connection: Connection) -> tuple[Table, ColumnElement[bool], int] | None:
    now = read_clock(connection).earliest
    horizon = _horizon(connection, now)
    too_old = _IMPORT.is_kept | (_IMPORT.imported_at < now - HISTORY_DAYS * DAY)
    for table, which in (
        (overwritten, overwritten.c.batch < horizon),
        (key_sets, key_sets.c.batch < horizon),
        (sent_fields, sent_fields.c.position < horizon),
        (event_copies, event_copies.c.position < horizon),
        (import_history, (_IMPORT.batch < horizon) & too_old),
    ):
        if connection.scalar(select(exists().where(which))):
            return table, which, horizon
    return None


def _expire(change: Change, table: Table, which: ColumnElement[bool], horizon: int) -> None:
    connection = change.connection
    if table is import_history:
        connection.execute(delete(table).where(which, ~_IMPORT.is_kept))
        connection.execute(update(table).where(which).values(is_kept=False))
    elif table is event_copies:
        _merge_old_copies(connection, with_copies(connection, which, limit=_EVENTS_PER_TURN), horizon)
    else:
        connection.execute(delete(table).where(some_rows(connection, table, which, _ROWS_PER_TURN)))


def _merge_old_copies(connection: Connection, pairs: dict[int, int], horizon: int) -> None:
    """None is needed once the newer ones add nothing to the old."""
    kept = {}
    for number, copies in read_copies(connection, pairs).items():
        newer = [copy for copy in copies if copy.position >= horizon]
        if (old := merged([copy for copy in copies if copy.position < horizon])) is None:
            kept[number, pairs[number]] = newer
        elif any(old.amended_by(copy.event) != old for copy in newer):
            kept[number, pairs[number]] = [EventCopy(old, horizon), *newer]
    drop_copies(connection, pairs)
    add_copies(connection, kept)
