"""Undoing an import, in short transactions that can be repeated. Whoever comes next finishes one that was killed."""

from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import Connection, Row, delete, select, update

from multifr.errors import Conflict
from multifr.store.database import Database
from multifr.store.imports.batch import Progress, StagedImport, open_batch
from multifr.store.items.catalogue import review_catalogue
from multifr.store.undo.events import take_back_events
from multifr.store.undo.fields import restore_fields
from multifr.store.undo.history import PastImport, count_undone, get_import, is_importing, is_undone
from multifr.store.undo.key_sets import ADDED
from multifr.store.undo.logins import take_back_logins
from multifr.store.undo.members import ItemsInUse, count_kept, remove_unneeded
from multifr.store.undo.undo_tables import import_history, key_sets, overwritten

_ROW = import_history.c


def undo_import(database: Database, import_id: str, progress: Progress) -> PastImport:
    """It waits for a running import. Undoing an import again changes nothing."""
    if is_undone(past := database.fetch(get_import, import_id)):
        return past
    with open_batch(database, progress) as batch:
        finish_undo(batch, progress)
        with batch.paced() as change:
            if not is_undone(get_import(change.connection, import_id)):
                begun = update(import_history).where(_ROW.id == import_id)
                change.connection.execute(begun.values(status="undoing", undone_at=change.received_at))
        finish_undo(batch, progress)
    return database.fetch(get_import, import_id)


def resume_undo(database: Database, is_stopping: Callable[[], bool]) -> None:
    """Of one that was killed, unless somebody else is at it."""

    def give_up(stage: str, *_done: object) -> None:
        if is_stopping() or stage.startswith("Waiting"):
            raise Conflict(stage)

    if database.fetch(_unfinished) and not database.fetch(is_importing, database.now()):
        with suppress(Conflict), open_batch(database, give_up) as batch:
            finish_undo(batch, give_up)


def _unfinished(connection: Connection) -> Row[int, int, float] | None:
    return connection.execute(
        select(_ROW.batch, _ROW.position, _ROW.imported_at).where(_ROW.status == "undoing")
    ).first()


def finish_undo(batch: StagedImport, progress: Progress) -> None:
    """There is at most one, and no import begins before it has ended."""
    if not (unfinished := batch.database.fetch(_unfinished)):
        return
    undone, position, imported_at = unfinished
    take_back_events(batch, undone, progress)
    take_back_logins(batch, undone, progress)
    in_use = ItemsInUse()
    remove_unneeded(batch, undone, in_use, progress)
    restore_fields(batch, undone, position, imported_at, in_use, progress)
    kept = batch.database.fetch(count_kept, undone)
    with batch.paced(is_logged=True) as change:
        connection = change.connection
        count_undone(connection, undone, **kept)
        # Its members may yet go with the undo of another import that needs them.
        connection.execute(delete(key_sets).where(key_sets.c.batch == undone, key_sets.c.name != ADDED))
        connection.execute(
            update(import_history).where(_ROW.batch == undone).values(status="undone", undone_in=change.position)
        )
    while batch.delete_some(overwritten, overwritten.c.batch == undone):
        pass
    review_catalogue(batch.database)
