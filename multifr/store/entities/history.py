"""When users and items arrived, and the labels that they had before. With these the audit reads a list in its time."""

import time
from collections.abc import Sequence

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    Select,
    Subquery,
    Table,
    Text,
    delete,
    exists,
    func,
    insert,
    literal,
    select,
    update,
)

from multifr.store.changelog import numbers_taken
from multifr.store.database import Database
from multifr.store.schema import RECORDS, labels, outages

# The keys from `first_key` up to, but without, `end_key`. Members that no row covers have always been there.
arrivals = Table(
    "arrivals",
    RECORDS,
    Column("side", Text, primary_key=True),
    Column("first_key", Integer, primary_key=True, autoincrement=False),
    Column("end_key", Integer, nullable=False),
    Column("batch", BigInteger, nullable=False, index=True),
    Column("arrived_at", Double, nullable=False, index=True),
)

# All the labels that a member had in an attribute until `changed_at`. A single empty one stands for none.
former_labels = Table(
    "former_labels",
    RECORDS,
    Column("side", Text, nullable=False),
    Column("member", Integer, nullable=False, index=True),
    Column("attribute", Text, nullable=False),
    Column("label", Text, nullable=False),
    Column("changed_at", Double, nullable=False),
    Index("ix_former_labels_changed_at", "changed_at", "side"),
)


def note_arrivals(connection: Connection, side: str, keys: range, batch: int) -> None:
    row = {"side": side, "first_key": keys.start, "end_key": keys.stop, "batch": batch, "arrived_at": time.time()}
    connection.execute(insert(arrivals), row)


def reveal_arrivals(connection: Connection, batch: int) -> None:
    """An import's members got their keys earlier, but arrive with the rest of it."""
    connection.execute(update(arrivals).where(arrivals.c.batch == batch).values(arrived_at=time.time()))


def already_there(connection: Connection, side: str, members: Sequence[int]) -> list[int]:
    """Those that the running transaction has not just created."""
    just_now = arrivals.c.side == side, arrivals.c.batch == numbers_taken(connection, "position")
    first_new = connection.scalar(select(func.min(arrivals.c.first_key + 0)).where(*just_now))
    return [member for member in members if first_new is None or member < first_new]


def note_labels(
    connection: Connection, side: str, memberships: Table, attribute: str, members: Select[int]
) -> Subquery:
    """Comes just before these members' labels in the attribute change. Returns each `member` and `label`."""
    (member,), now = members.subquery().c, literal(time.time(), Double)
    # As a join, the planner may walk every label of the attribute.
    its_attribute = select(labels.c.attribute).where(labels.c.key == memberships.c.label).scalar_subquery()
    its_label = select(labels.c.label).where(labels.c.key == memberships.c.label).scalar_subquery()
    had = member.table.outerjoin(memberships, (memberships.c.member == member) & (its_attribute == attribute))
    pairs = select(member.label("member"), func.coalesce(its_label, "").label("label")).select_from(had).subquery()
    rows = select(literal(side), pairs.c.member, literal(attribute), pairs.c.label, now)
    connection.execute(insert(former_labels).from_select(former_labels.c.keys(), rows))
    return pairs


def forget_labels(connection: Connection, side: str, member: int) -> None:
    connection.execute(delete(former_labels).where(former_labels.c.side == side, former_labels.c.member == member))


def forget_history(database: Database, before: float) -> None:
    """Labels, arrivals and spells out of stock that no list since then has met."""
    for moment in (former_labels.c.changed_at, arrivals.c.arrived_at, outages.c.back_at):
        with database.read() as connection:
            if not connection.scalar(select(exists().where(moment < before))):
                continue
        with database.write() as connection:
            connection.execute(delete(moment.table).where(moment < before))
