"""Strangers go by a keyed hash of their id in place of a bare one, and the log notes whom it has erased."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache

import numpy as np
import sqlalchemy as sa
from alembic import context, op

revision = "traffic_4"
down_revision = "traffic_3"

_WIDTHS_OF_FORMAT_1 = {1: 5, 2: 20}
_SHARDS_OF_STRANGERS = 16
_BUCKET = "kind = :kind AND span = :span AND start = :start AND segment = :segment AND shard < 0"


def upgrade() -> None:
    op.create_table(
        "list_erased",
        sa.Column(
            "visitor", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True, autoincrement=False
        ),
        sa.Column("erased_at", sa.Double(), nullable=False),
    )
    # The log goes through the tombstones once more, and so fills that table.
    op.execute("UPDATE list_progress SET erasure_position = 0")
    connection, pseudonyms = op.get_bind(), context.config.attributes["pseudonyms"]
    keyed = cache(lambda number: pseudonyms.keyed(number))
    for table, column in (("lists", "visitor"), ("list_feedback", "visitor"), ("list_newcomers", "stranger")):
        bare = connection.scalars(sa.text(f"SELECT DISTINCT {column} FROM {table} WHERE {column} < -1")).all()
        if bare:
            renumber = sa.text(f"UPDATE {table} SET {column} = :new WHERE {column} = :old")
            connection.execute(renumber, [{"old": number, "new": keyed(number)} for number in bare])
    buckets = sa.text("SELECT DISTINCT kind, span, start, segment FROM list_rollups WHERE shard < 0")
    for bucket in connection.execute(buckets).mappings().all():
        _renumber_sums(connection, dict(bucket), keyed)


def _renumber_sums(connection: sa.Connection, bucket: dict[str, int], keyed: Callable[[int], int]) -> None:
    """A stranger's number decides the shard."""
    cells = defaultdict(list)
    parts = sa.text(f"SELECT part, payload FROM list_rollups WHERE {_BUCKET}")
    for part, payload in connection.execute(parts, bucket).all():
        width, body = (
            (_WIDTHS_OF_FORMAT_1[bucket["kind"]], payload[1:]) if payload[0] == 1 else (payload[1], payload[2:])
        )
        count = len(body) // (8 * (1 + width))
        values = np.frombuffer(body, "<f8", offset=8 * count).reshape(count, width)
        for number, sums in zip(np.frombuffer(body, "<i8", count).tolist(), values, strict=True):
            number = number if number == -1 else keyed(number)
            cells[-1 - number % _SHARDS_OF_STRANGERS, part].append((number, sums))
    connection.execute(sa.text(f"DELETE FROM list_rollups WHERE {_BUCKET}"), bucket)
    insert = sa.text("INSERT INTO list_rollups VALUES (:kind, :span, :start, :segment, :shard, :part, :payload)")
    for (shard, part), entries in cells.items():
        width = max(len(sums) for _, sums in entries)
        numbers = np.array([number for number, _ in entries], "<i8")
        values = np.array([np.pad(sums, (0, width - len(sums))) for _, sums in entries], "<f8")
        payload = bytes([2, width]) + numbers.tobytes() + values.tobytes()
        connection.execute(insert, bucket | {"shard": shard, "part": part, "payload": payload})
