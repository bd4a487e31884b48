"""The alerts that are open, and the webhook's messages about them. One process at a time watches, under a lease."""

import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import orjson
from sqlalchemy import Column, Connection, Double, Integer, Table, Text, delete, func, insert, select, update

from multifr.store.database import Database, upsert
from multifr.store.schema import TRAFFIC

LEASE_SECONDS = 120

open_alerts = Table(
    "open_alerts",
    TRAFFIC,
    Column("key", Text, primary_key=True),
    Column("alert_id", Text, nullable=False),
    Column("data", Text, nullable=False),
)

messages = Table(
    "webhook_messages",
    TRAFFIC,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("message_id", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Double, nullable=False),
)

# One row. `jobs_until` is when the last job that has been looked at ended.
lease = Table(
    "webhook_lease",
    TRAFFIC,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("holder", Text, nullable=False),
    Column("free_at", Double, nullable=False),
    Column("jobs_until", Double),
)

Kind = Literal["target", "budget", "consumer_gap", "job", "traffic", "impressions", "events"]
_EVENTS: dict[Kind, tuple[str, str]] = {
    "target": ("missed", "recovered"),
    "budget": ("exceeded", "recovered"),
    "consumer_gap": ("confirmed", "closed"),
    "job": ("failed", "recovered"),
    "traffic": ("stopped", "resumed"),
    "impressions": ("stopped", "resumed"),
    "events": ("stopped", "resumed"),
}


class Finding(NamedTuple):
    """`key` names the matter, such as one target. Without `data`, an alert ends with what it began with."""

    kind: Kind
    key: str
    is_wrong: bool
    summary: str
    data: dict[str, Any] | None = None


class Message(NamedTuple):
    number: int
    message_id: str
    key: str
    body: str
    attempts: int
    due_at: float


class WatchLost(Exception):
    """The process stalled for longer than its lease, so what it saw may be out of date."""


class Watch:
    def __init__(self, database: Database, holder: str, jobs_until: float | None) -> None:
        self._database, self.jobs_until = database, jobs_until
        self._held = update(lease).where(lease.c.holder == holder)

    @classmethod
    def take(cls, database: Database) -> "Watch | None":
        with database.read() as connection:
            if connection.scalar(select(lease.c.id).where(lease.c.free_at > database.now())) is not None:
                return None
        ours = {"holder": secrets.token_hex(8), "free_at": database.now() + LEASE_SECONDS}
        with database.write() as connection:
            take = upsert(connection, lease).values(id=1, **ours)
            take = take.on_conflict_do_update(index_elements=["id"], set_=ours, where=lease.c.free_at <= database.now())
            row = connection.execute(take.returning(lease.c.holder, lease.c.jobs_until)).one_or_none()
        return cls(database, *row) if row else None

    def end(self, pause_seconds: float) -> None:
        with self._database.write() as connection:
            connection.execute(self._held.values(holder="", free_at=self._database.now() + pause_seconds))

    @contextmanager
    def _renewed(self) -> Iterator[Connection]:
        with self._database.write() as connection:
            if not connection.execute(self._held.values(free_at=self._database.now() + LEASE_SECONDS)).rowcount:
                raise WatchLost
            yield connection

    def open_keys(self) -> list[str]:
        with self._database.read() as connection:
            return sorted(connection.scalars(select(open_alerts.c.key)))

    def record(self, findings: Iterable[Finding], jobs_until: float | None) -> None:
        """In order. One that changes nothing sends nothing."""
        with self._renewed() as connection:
            connection.execute(self._held.values(jobs_until=jobs_until))
            for finding in findings:
                this = open_alerts.c.key == finding.key
                alert = connection.execute(select(open_alerts).where(this)).one_or_none()
                if finding.is_wrong and alert is None:
                    row = {"key": finding.key, "alert_id": secrets.token_hex(12), "data": _text(finding.data)}
                    connection.execute(insert(open_alerts), row)
                    _queue(connection, finding, row["alert_id"], finding.data or {})
                elif alert is not None and not finding.is_wrong:
                    connection.execute(delete(open_alerts).where(this))
                    _queue(connection, finding, alert.alert_id, finding.data or orjson.loads(alert.data))

    def next_message(self) -> Message | None:
        """The oldest that is due. An alert's end waits for its start."""
        first_of_each = select(func.min(messages.c.number)).group_by(messages.c.key)
        due = select(messages).where(messages.c.number.in_(first_of_each), messages.c.due_at <= self._database.now())
        with self._renewed() as connection:
            row = connection.execute(due.order_by(messages.c.number).limit(1)).one_or_none()
        return Message(*row) if row else None

    def settle(self, message: Message, retry_in_seconds: float | None) -> None:
        this = messages.c.message_id == message.message_id
        with self._database.write() as connection:
            if retry_in_seconds is None:
                connection.execute(delete(messages).where(this))
            else:
                later = {"attempts": message.attempts + 1, "due_at": self._database.now() + retry_in_seconds}
                connection.execute(update(messages).where(this).values(later))


def count_waiting(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(messages)).scalar_one()


def _queue(connection: Connection, finding: Finding, alert_id: str, data: dict[str, Any]) -> None:
    body = {
        "type": f"{finding.kind}.{_EVENTS[finding.kind][not finding.is_wrong]}",
        "timestamp": datetime.fromtimestamp(time.time(), UTC),
        "data": {"alert_id": alert_id, "summary": finding.summary, **data},
    }
    number = (connection.scalar(select(func.max(messages.c.number))) or 0) + 1
    message = Message(number, f"msg_{secrets.token_hex(12)}", finding.key, _text(body), attempts=0, due_at=0)
    connection.execute(insert(messages), message._asdict())


def _text(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_UTC_Z).decode()
