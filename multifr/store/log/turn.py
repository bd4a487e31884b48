"""How processes take turns at the log, so that every list and every interaction counts exactly once.

A step reads one state, works out its writes without holding any lock, and commits them only if no other step came
between. Its files are small, and go into the database in that same commit.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, Executable, Table, case, insert, update

from multifr.store.clock import Clock, read_clock
from multifr.store.database import upsert
from multifr.store.log.files import LogEngine, LogProgress, LogReader, Replaced
from multifr.store.log.tables import files, progress, uncounted, unsettled


class Turn(LogReader):
    """Reads do not see this turn's writes. `window` is the feedback's, in seconds."""

    def __init__(self, engine: LogEngine, traffic: Connection) -> None:
        super().__init__(engine, traffic)
        self.window = self.store.settings.feedback_window_minutes * 60
        self.number = self.progress.turn + 1
        self._writes: list[tuple[Executable, Sequence[Mapping[str, Any]] | None]] = []

    @cached_property
    def clock(self) -> Clock:
        with self.store.records.read() as records:
            return read_clock(records)

    def execute(self, statement: Executable, rows: Sequence[Mapping[str, Any]] | None = None) -> None:
        """At the commit."""
        if rows is None or rows:
            self._writes.append((statement, rows))

    def put(self, table: Table, rows: Sequence[Mapping[str, Any]], **alike: object) -> None:
        """At the commit, adds these rows or replaces those with the same key."""
        row = upsert(self.traffic, table).values(**alike)
        self.execute(row.on_conflict_do_update(index_elements=table.primary_key, set_=dict(row.excluded)), rows)

    def add_lists(self, query: str) -> None:
        self.execute(insert(files), [self.entry(file) for file in self.write("lists", query)])

    def revise(self, before: str, after: str) -> None:
        """Stores the lists of the query `after` that differ from their rows in the table `before`."""
        if not self.keep("changed", f"FROM ({after}) EXCEPT FROM {before}"):
            return
        written = self.write("revisions", f"SELECT * REPLACE ({self.number}::BIGINT AS turn) FROM changed")
        self.execute(insert(files), [self.entry(file) for file in written])
        if written[0].first_id > self.progress.counted_list:
            return
        # A step that has counted a list will need to know what it lacks.
        counted = f"""
            SELECT id, latest.visitor, latest.segment, to_json(latest), to_json(counted)
            FROM (SELECT * EXCLUDE limits FROM changed) latest JOIN (SELECT * EXCLUDE limits FROM {before}) counted
            USING (id) WHERE id <= {self.progress.counted_list}"""
        note = upsert(self.traffic, uncounted).values(since=self.clock.latest)
        newer = {"visitor": note.excluded.visitor, "latest": note.excluded.latest}
        names = "id", "visitor", "segment", "latest", "counted"
        rows = [dict(zip(names, row, strict=True)) for row in self.rows(counted)]
        self.execute(note.on_conflict_do_update(index_elements=["id"], set_=newer), rows)

    def unsettle(self, moments: Iterable[tuple[int, float]]) -> None:
        """Notes that these visitors' lists from these times on may have other feedback or visits now."""
        earliest = dict(sorted(moments, reverse=True))
        note = upsert(self.traffic, unsettled).values(turn=self.number)
        since = case((note.excluded.since < unsettled.c.since, note.excluded.since), else_=unsettled.c.since)
        rows = [{"visitor": visitor, "since": moment} for visitor, moment in earliest.items()]
        self.execute(note.on_conflict_do_update(index_elements=["visitor"], set_={"since": since}), rows)

    def commit(self, connection: Connection) -> None:
        for statement, rows in self._writes:
            connection.execute(statement, rows)
        values = asdict(self.progress) | {"turn": self.number, "generation": progress.c.generation}
        connection.execute(update(progress).values(values))


def lock(connection: Connection) -> tuple[int, int]:
    """Until the commit. Returns the turn and the generation."""
    first = upsert(connection, progress).values(id=0, **asdict(LogProgress()))
    locking = first.on_conflict_do_update(index_elements=["id"], set_={"turn": progress.c.turn})
    turn, generation = connection.execute(locking.returning(progress.c.turn, progress.c.generation)).one()
    return turn, generation


def take_turn(engine: LogEngine, step: Callable[[Turn], bool]) -> bool:
    """Whether the step found work. If another process committed first, the work is left to be found again."""
    with suppress(Replaced):
        with engine.store.traffic.read() as connection, closing(Turn(engine, connection)) as turn:
            if not step(turn):
                return False
        with engine.store.traffic.write() as connection:
            if lock(connection)[0] == turn.progress.turn:
                turn.commit(connection)
    return True


def insist(engine: LogEngine, step: Callable[[Turn], object]) -> None:
    """A turn that holds the lock throughout, and so cannot lose to another."""
    with engine.store.traffic.write() as connection:
        lock(connection)
        with closing(Turn(engine, connection)) as turn:
            step(turn)
        turn.commit(connection)
