"""The queue of training jobs. A worker holds a job by a lease, and every step of its is guarded by (id, attempt)."""

import time
import uuid
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, case, exists, func, select, update

from multifr.errors import Conflict, NotFound
from multifr.store.database import Database, clock, upsert
from multifr.store.schema import jobs

MAX_ATTEMPTS = 3
MAX_WAITING = 100
# The stages in which a job may be writing or reading the snapshot's files.
STARTING, READING = "starting", "reading the data"

_CLAIMING = 0x6A6F6273
_OPEN = jobs.c.status.in_(["queued", "running"])
_QUEUED = {"status": "queued", "progress": 0.0, "stage": None}


@dataclass(frozen=True)
class JobRow:
    id: str
    status: str
    recipe: dict[str, Any]
    scheduled_for: float | None
    attempt: int
    lease_until: float
    progress: float
    stage: str | None
    model_version: str | None
    note: str | None
    error: str | None
    created_at: float
    started_at: float | None
    finished_at: float | None
    rendezvous: str | None
    nodes: int
    joined: int


@dataclass(frozen=True)
class Lease:
    job_id: str
    attempt: int

    @property
    def held(self) -> ColumnElement[bool]:
        return (jobs.c.id == self.job_id) & (jobs.c.attempt == self.attempt) & (jobs.c.status == "running")


def enqueue(database: Database, recipe: dict[str, Any], scheduled_for: float | None = None) -> JobRow:
    """Workers that queue the job for one scheduled time all get the same job."""
    with database.write() as connection:
        if count_open(connection) >= MAX_WAITING:
            raise Conflict(f"{MAX_WAITING} jobs are waiting already. Start `multifr worker`, or cancel some.")
        queue = upsert(connection, jobs).values(
            id=uuid.uuid4().hex,
            status="queued",
            recipe=recipe,
            scheduled_for=scheduled_for,
            attempt=0,
            lease_until=0,
            progress=0,
            created_at=time.time(),
        )
        queue = queue.on_conflict_do_update(index_elements=["scheduled_for"], set_={"scheduled_for": scheduled_for})
        return JobRow(**connection.execute(queue.returning(jobs)).mappings().one())


def count_open(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(_OPEN)).scalar_one()


def any_reading(connection: Connection) -> bool:
    reading = jobs.c.stage.in_([STARTING, READING]) & _held(connection)
    return bool(connection.scalar(select(exists().where(reading))))


def _held(connection: Connection) -> ColumnElement[bool]:
    return (jobs.c.status == "running") & (jobs.c.lease_until >= clock(connection))


def _as_they_stand(connection: Connection) -> Select[*tuple[Any, ...]]:
    """A dead worker cannot put its job back, so one whose lease has ended reads as queued."""
    abandoned = (jobs.c.status == "running") & (jobs.c.lease_until < clock(connection))
    queued = {name: case((abandoned, value), else_=jobs.c[name]).label(name) for name, value in _QUEUED.items()}
    return select(*(queued.get(column.name, column) for column in jobs.c))


def count_by_status(connection: Connection) -> dict[str, int]:
    """Of the open jobs."""
    status = _as_they_stand(connection).where(_OPEN).subquery().c.status
    return dict(iter(connection.execute(select(status, func.count()).group_by(status))))


def get_job(connection: Connection, job_id: str) -> JobRow:
    row = connection.execute(_as_they_stand(connection).where(jobs.c.id == job_id)).one_or_none()
    if row is None:
        raise NotFound(f"There is no job {job_id!r}. GET /train lists the jobs.")
    return JobRow(*row)


def ended_jobs(connection: Connection, since: float | None = None) -> list[JobRow]:
    """Those that succeeded or failed after `since`, or else the last one that did. Newest first."""
    ended = select(jobs).where(jobs.c.status.in_(["succeeded", "failed"])).order_by(jobs.c.finished_at.desc())
    rows = connection.execute(ended.where(jobs.c.finished_at > since)).all() if since else []
    return [JobRow(*row) for row in rows or connection.execute(ended.limit(1))]


def list_jobs(connection: Connection, limit: int) -> list[JobRow]:
    """Newest first."""
    newest = _as_they_stand(connection).order_by(jobs.c.created_at.desc()).limit(limit)
    return [JobRow(*row) for row in connection.execute(newest)]


def last_scheduled(connection: Connection) -> float | None:
    return connection.scalar(select(func.max(jobs.c.scheduled_for)))


def cancel(database: Database, job_id: str) -> JobRow:
    with database.write() as connection:
        connection.execute(
            update(jobs).where(jobs.c.id == job_id, _OPEN).values(status="cancelled", finished_at=time.time())
        )
        job = get_job(connection, job_id)
    if job.status != "cancelled":
        raise Conflict(f"Job {job_id} has already {job.status}, so there is nothing to cancel.")
    return job


def claim(database: Database, lease_seconds: float, nodes: int = 1, rendezvous: str | None = None) -> Lease | None:
    """The oldest job that is queued, or whose worker has stopped renewing its lease.

    With several `nodes`, none while another such job waits for machines, or each worker might wait with one.
    """
    free = _OPEN & (jobs.c.lease_until < database.now())
    with database.read() as connection:
        if connection.scalar(select(jobs.c.id).where(free).limit(1)) is None:
            return None
    with database.write() as connection:
        if nodes > 1:
            database.take_turns(connection, _CLAIMING)
            if connection.scalar(select(exists().where(_lacks_machines(connection, nodes)))):
                return None
        error = f"The trainer died {MAX_ATTEMPTS} times on this job, perhaps for lack of memory. See the worker's log."
        spent = update(jobs).where(free, jobs.c.attempt >= MAX_ATTEMPTS)
        connection.execute(spent.values(status="failed", error=error, finished_at=time.time()))
        oldest = select(jobs.c.id).where(free, jobs.c.attempt < MAX_ATTEMPTS).order_by(jobs.c.created_at).limit(1)
        take = update(jobs).where(jobs.c.id == oldest.with_for_update(skip_locked=True).scalar_subquery())
        take = take.values(
            status="running",
            attempt=jobs.c.attempt + 1,
            lease_until=database.now() + lease_seconds,
            progress=0,
            stage=STARTING if nodes == 1 else f"waiting for {nodes} machines",
            rendezvous=rendezvous,
            nodes=nodes,
            joined=1,
            started_at=time.time(),
        )
        row = connection.execute(take.returning(jobs.c.id, jobs.c.attempt)).one_or_none()
    return Lease(*row) if row else None


def join(database: Database, nodes: int) -> JobRow | None:
    """A job that lacks machines. The caller is the last of those that have `joined` it."""
    with database.read() as connection:
        if not connection.scalar(select(exists().where(_lacks_machines(connection, nodes)))):
            return None
    with database.write() as connection:
        database.take_turns(connection, _CLAIMING)
        lacking = select(jobs.c.id).where(_lacks_machines(connection, nodes)).limit(1).scalar_subquery()
        joining = update(jobs).where(jobs.c.id == lacking).values(joined=jobs.c.joined + 1)
        row = connection.execute(joining.returning(jobs)).mappings().one_or_none()
    return JobRow(**row) if row else None


def machines_lacking(connection: Connection, lease: Lease, rendezvous: str | None) -> int | None:
    """None once the attempt is over. It outlasts its lease, which any long outage ends, until the job is claimed."""
    return connection.scalar(select(jobs.c.nodes - jobs.c.joined).where(lease.held, jobs.c.rendezvous == rendezvous))


def _lacks_machines(connection: Connection, nodes: int) -> ColumnElement[bool]:
    return _held(connection) & (jobs.c.nodes == nodes) & (jobs.c.joined < nodes)


def update_held(connection: Connection, lease: Lease, **values: Any) -> bool:
    """False, with nothing changed, if the job has ended or has passed to another worker."""
    return connection.execute(update(jobs).where(lease.held).values(values)).rowcount == 1


def renew(database: Database, lease: Lease, lease_seconds: float) -> bool:
    with database.write() as connection:
        return update_held(connection, lease, lease_until=database.now() + lease_seconds)


def report_progress(database: Database, lease: Lease, progress: float, stage: str) -> bool:
    with database.write() as connection:
        return update_held(connection, lease, progress=progress, stage=stage)


def release(database: Database, lease: Lease, *, count_attempt: bool) -> None:
    """Puts an unfinished job back in the queue. A worker that is being shut down does not use up an attempt."""
    with database.write() as connection:
        attempt = lease.attempt if count_attempt else lease.attempt - 1
        update_held(connection, lease, lease_until=0, attempt=attempt, **_QUEUED)


def fail(database: Database, lease: Lease, error: str) -> None:
    with database.write() as connection:
        update_held(connection, lease, status="failed", error=error, finished_at=time.time())
