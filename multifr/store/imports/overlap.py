"""Events that were sent while an import ran. They are stored at once, so its copies of them must go before it shows."""

from collections.abc import Iterator

from sqlalchemy import Connection, select

from multifr.store.changelog import head, written_between
from multifr.store.database import stream_rows
from multifr.store.events import event_rows
from multifr.store.events.duplicates import EventRow, reconcile
from multifr.store.imports.batch import StagedImport
from multifr.store.imports.events import StagedEvents, note_repeats
from multifr.store.imports.workspace import Workspace
from multifr.store.schema import interactions

_SENT_PER_TURN = 10_000


class Overlap:
    def __init__(self, batch: StagedImport, workspace: Workspace, staged: StagedEvents) -> None:
        self._batch, self._workspace, self._staged = batch, workspace, staged
        self._position = batch.number

    def drop_so_far(self) -> None:
        """In turns, which leaves little for the reveal."""
        with self._batch.database.read() as reading:
            for sent in self._sent(reading):
                with self._batch.turn() as connection:
                    self._drop(connection, sent)

    def drop_the_rest(self, connection: Connection) -> None:
        for sent in list(self._sent(connection)):
            self._drop(connection, sent)

    def _sent(self, connection: Connection) -> Iterator[list[EventRow]]:
        after, self._position = self._position, max(self._position, head(connection))
        if self._staged.added and after < self._position:
            written = select(*event_rows.COLUMNS).where(written_between(interactions, after, self._position))
            for rows in stream_rows(connection, written, _SENT_PER_TURN):
                yield list(map(EventRow._make, rows))

    def _drop(self, connection: Connection, sent: list[EventRow]) -> None:
        staged = event_rows.look_up(connection, event_rows.pairs_of(sent), f"batch + 0 = {self._batch.number}")
        reconciled = reconcile(staged, sent)
        copies = list(set(staged).difference(reconciled.new))
        event_rows.remove(connection, copies)
        note_repeats(self._workspace, [(old, given._replace(batch=0), flag) for old, given, flag in reconciled.repeats])
        self._staged.count_repeats(len(copies), reconciled)
        self._staged.added -= len(copies)
