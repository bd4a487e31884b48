"""How processes take turns at the log, so that every list and every interaction counts exactly once.

A step reads one state, works out its writes without holding any lock, and commits them only if no other step came
between. SQLite's single writer is then held just for the writes, and serving processes can go on logging.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, Executable, Table, select, update

from multifr.audit.log.rows import ListRow
from multifr.store.audit.list_tables import progress
from multifr.store.clock import Clock, read_clock
from multifr.store.database import upsert
from multifr.store.store import Store


@dataclass
class Progress:
    """Lists and feedback are numbered as they arrive, and matched with each other up to the `matched` numbers.

    The positions are places in the change log, and `next_user` one inside the next change where that is very large.
    Lists served before `horizon` have expired. Those up to `counted_list` are in a step, or noted as waiting for one.
    """

    turn: int = 0
    last_list: int = 0
    matched_list: int = 0
    last_feedback: int = 0
    matched_feedback: int = 0
    position: int = 0
    next_user: int = 0
    erasure_position: int = 0
    first_served_at: float | None = None
    horizon: float = 0
    counted_list: int = 0

    def note_served(self, rows: Sequence[ListRow]) -> None:
        if rows:
            earliest = min(row.served_at for row in rows)
            self.first_served_at = min(earliest, self.first_served_at or earliest)


def read_progress(connection: Connection) -> Progress:
    row = connection.execute(select(*(progress.c[field.name] for field in fields(Progress)))).first()
    return Progress(*row) if row else Progress()


class Turn:
    """Reads go to `traffic` at once, and do not see this turn's writes. `window` is the feedback's, in seconds."""

    def __init__(self, store: Store, traffic: Connection) -> None:
        self.store = store
        self.traffic = traffic
        self.progress = read_progress(traffic)
        self.window = store.settings.feedback_window_minutes * 60
        self._writes: list[Callable[[Connection], object]] = []

    @cached_property
    def clock(self) -> Clock:
        with self.store.records.read() as records:
            return read_clock(records)

    def write(self, statement: Executable, rows: Sequence[dict[str, Any]] | None = None) -> None:
        if rows is None or rows:
            self._writes.append(lambda connection: connection.execute(statement, rows))

    def insert(self, table: Table, rows: Sequence[Sequence[Any]]) -> None:
        """Whole rows, straight to the driver, which halves the time for which the lock is held."""
        mark = "?" if self.store.traffic.is_sqlite else "%s"
        sql = f"INSERT INTO {table.name} ({', '.join(table.c.keys())}) VALUES ({', '.join([mark] * len(table.c))})"
        if rows:
            self._writes.append(lambda connection: connection.exec_driver_sql(sql, rows))

    def commit(self, connection: Connection) -> None:
        for write in self._writes:
            write(connection)
        connection.execute(update(progress).values(asdict(self.progress) | {"turn": self.progress.turn + 1}))


Step = Callable[[Turn], bool]


def _lock(connection: Connection) -> int:
    first = upsert(connection, progress).values(id=0, **asdict(Progress()))
    locking = first.on_conflict_do_update(index_elements=["id"], set_={"turn": progress.c.turn})
    return int(connection.execute(locking.returning(progress.c.turn)).scalar_one())


def take_turn(store: Store, step: Step) -> bool:
    """Whether the step found work. If another process committed first, the work is left to be found again."""
    with store.traffic.read() as connection:
        turn = Turn(store, connection)
        if not step(turn):
            return False
    with store.traffic.write() as connection:
        if _lock(connection) == turn.progress.turn:
            turn.commit(connection)
    return True


def insist(store: Store, step: Callable[[Turn], object]) -> None:
    """A turn that holds the lock throughout, and so cannot lose to another."""
    with store.traffic.write() as connection:
        _lock(connection)
        turn = Turn(store, connection)
        step(turn)
        turn.commit(connection)
