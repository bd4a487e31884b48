"""Experiments: the times for which an A/B split compared the same things in the same shares."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import JSON, Column, ColumnElement, Connection, Double, Integer, Table, insert, select, update

from multifr.errors import NotFound
from multifr.fairness.policy import Policy
from multifr.fairness.split import Split, design_of
from multifr.store.changelog import Change
from multifr.store.database import Database
from multifr.store.schema import RECORDS

# Its lists are those of the policy's revisions from `first_revision` up to, but without, `end_revision`. `result` is
# written once, just after the end, and names no user.
experiments = Table(
    "experiments",
    RECORDS,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("first_revision", Integer, nullable=False),
    Column("end_revision", Integer),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double),
    Column("salt", JSON, nullable=False),
    Column("ranges", JSON, nullable=False),
    Column("result", JSON(none_as_null=True)),
)
_ROW = experiments.c


@dataclass(frozen=True)
class Experiment:
    id: int
    first_revision: int
    end_revision: int | None
    started_at: float
    ended_at: float | None
    split: Split

    def covers(self, revision: int) -> bool:
        return self.first_revision <= revision and (self.end_revision is None or revision < self.end_revision)


def follow_policy(change: Change, before: Policy, after: Policy, revision: int) -> None:
    """Ends the running experiment and starts the next, unless the change leaves the comparison as it was."""
    if design_of(before) == design_of(after):
        return
    connection, shares = change.connection, {arm.name: arm.share for arm in after.arms}
    running = running_experiment(connection)
    if running:
        end = update(experiments).where(_ROW.id == running.id)
        connection.execute(end, {"end_revision": revision, "ended_at": change.received_at})
    if not shares:
        return
    salts = connection.scalars(select(_ROW.salt)).all()
    number, names = len(salts) + 1, sorted(shares)
    if running and shares.keys() & running.split.ranges.keys():
        split = running.split.with_shares(shares)
    else:
        # Names that come back must not get the users whom their earlier run has shaped.
        split = Split.fresh([*names, f"#{number}"] if names in salts else names).with_shares(shares)
    start = {"id": number, "first_revision": revision, "started_at": change.received_at}
    connection.execute(insert(experiments), start | {"salt": split.salt, "ranges": split.ranges})


def _read(connection: Connection, *which: ColumnElement[bool], limit: int | None = None) -> list[Experiment]:
    query = select(*(column for column in _ROW if column is not _ROW.result)).where(*which)
    rows = connection.execute(query.order_by(_ROW.id.desc()).limit(limit))
    return [Experiment(*row[:-2], Split(row.salt, row.ranges)) for row in rows]  # type: ignore[call-arg]


def running_experiment(connection: Connection) -> Experiment | None:
    return next(iter(_read(connection, _ROW.ended_at.is_(None))), None)


def get_experiment(connection: Connection, number: int) -> Experiment:
    for found in _read(connection, _ROW.id == number):
        return found
    raise NotFound(f"There is no experiment {number}. GET /audit/experiments lists them.")


def list_experiments(connection: Connection, limit: int, before: int | None) -> list[Experiment]:
    """Newest first."""
    return _read(connection, *([] if before is None else [_ROW.id < before]), limit=limit)


def experiments_between(connection: Connection, start: float, end: float, limit: int | None = None) -> list[Experiment]:
    """Those that ran at some time from `start` until `end`, newest first."""
    return _read(connection, _ROW.started_at < end, _ROW.ended_at.is_(None) | (_ROW.ended_at > start), limit=limit)


def awaiting_results(connection: Connection) -> list[Experiment]:
    """Oldest first."""
    return _read(connection, _ROW.ended_at.is_not(None), _ROW.result.is_(None))[::-1]


def read_result(connection: Connection, number: int) -> dict[str, Any] | None:
    return connection.scalar(select(_ROW.result).where(_ROW.id == number))


def keep_result(database: Database, number: int, result: dict[str, Any]) -> None:
    """Unless another process has kept one first."""
    with database.write() as connection:
        connection.execute(update(experiments).where(_ROW.id == number, _ROW.result.is_(None)), {"result": result})
