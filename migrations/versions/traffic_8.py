"""The list log moves from rows and packed sums to Parquet files, and gains the steps that replies below `admin` add up.

The files are written into the register, in this transaction. The audit's process then moves them to the artifact store.
"""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Iterator
from math import log2
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import orjson
import sqlalchemy as sa
from alembic import context, op

revision = "traffic_8"
down_revision = "traffic_7"

_HOUR, _DAY = 3600, 86_400
_FEWEST_ROWS, _MOST_ROWS = 25_000, 50_000
_ROW_NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

_LIST = """id BIGINT, sampled BOOLEAN, request_id VARCHAR, served_at DOUBLE, visitor BIGINT, segment INTEGER,
    version VARCHAR, policy VARCHAR, revision INTEGER, arm VARCHAR, placement VARCHAR, narrowed BOOLEAN,
    measure VARCHAR, newcomer BOOLEAN, first_rank INTEGER, first_page VARCHAR, items INTEGER[], fallback BOOLEAN,
    utility_kept DOUBLE, weight DOUBLE, known_items INTEGER, limits VARCHAR,
    choices STRUCT(target BIGINT, share FLOAT)[],
    unfit BOOLEAN, turn BIGINT, seen BOOLEAN[], seen_in BIGINT, active_since DOUBLE,
    later_list BOOLEAN, later_list_in_placement BOOLEAN, relevant INTEGER[], ruled_out INTEGER[],
    hits STRUCT(item INTEGER, rank INTEGER, revenue DOUBLE)[], ndcg DOUBLE, ideal_hits INTEGER, answered BOOLEAN,
    later_answer BOOLEAN, later_answer_in_placement BOOLEAN"""
_MARKS = ["later_list", "later_answer", "later_list_in_placement", "later_answer_in_placement", "later_page"]
# Each kind of sums by its old number: its name, its key and its columns.
_OF_VISITORS = """lists answered ndcg utility_kept fallbacks later_lists later_answers later_lists_in_placement
    later_answers_in_placement reported by_sight unreported unfit"""
_SUMS = [
    ("items", "item", ["slots", "exposure", "capped_exposure", "clicks", "revenue"]),
    ("visitors", "visitor", _OF_VISITORS.split()),
    ("curves", "visitor", [f"ndcg_at_{k}" for k in range(1, 21)]),
    ("choices", "target", ["choices", "choice_exposure", "group_exposure"]),
]
_WIDTHS_OF_FORMAT_1 = (4, 5, 20)
# What a chunk's line of JSON held of each list, by format. The last are the lengths of what follows the line.
_COMMON = "request_id served_at user first_rank version policy revision arm source utility_kept weight"
_CHUNK_FIELDS = {
    1: f"{_COMMON} stranger known_items items limits".split(),
    2: f"{_COMMON} known_items placement first_page narrowed stranger items limits choices".split(),
}
_UNSTAMPED = {"measure": "served", "newcomer": False, "unfit": False}

Row = dict[str, Any]


def upgrade() -> None:
    connection = op.get_bind()
    _create_tables()
    horizon = connection.scalar(sa.text("SELECT horizon FROM list_progress")) or 0
    _convert_chunks(connection)
    for rows in _list_batches(connection, horizon):
        _add_file(connection, "lists", _LIST, rows, "* REPLACE (unhex(limits) AS limits)")
    _convert_expired_sums(connection, horizon)
    op.execute(
        "INSERT INTO list_events "
        "SELECT id, visitor, item, occurred_at, request_id, seen_since, revenue FROM list_feedback"
    )
    op.execute("""
        INSERT INTO list_unsettled SELECT visitor, 0, 0 FROM list_feedback
        WHERE id > (SELECT matched_feedback FROM list_progress)
            OR visitor IN (SELECT visitor FROM lists WHERE id > (SELECT matched_list FROM list_progress))
        GROUP BY visitor""")
    for table in ("lists", "list_feedback", "list_rollups"):
        op.drop_table(table)
    for column in ("matched_list", "matched_feedback"):
        op.drop_column("list_progress", column)


def _create_tables() -> None:
    def needed(kind: Any, *names: str, **options: Any) -> list[sa.Column[Any]]:
        return [sa.Column(name, kind, nullable=False, **options) for name in names]

    def number(name: str = "id") -> sa.Column[Any]:
        return sa.Column(name, _ROW_NUMBER, primary_key=True, autoincrement=False)

    for column in needed(sa.BigInteger, "counted_list", "generation", server_default="0"):
        op.add_column("list_progress", column)
    op.add_column("list_segments", *needed(sa.Text, "measure", server_default="served"))
    op.add_column("list_segments", *needed(sa.Boolean, "newcomer", server_default="0"))
    op.add_column("list_erased", *needed(sa.Boolean, "pending", server_default="0", index=True))
    op.create_table(
        "list_files",
        sa.Column("name", sa.Text, primary_key=True),
        *needed(sa.Text, "kind", "checksum"),
        *needed(sa.BigInteger, "n_rows"),
        *needed(sa.Double, "first_at", "last_at"),
        *needed(sa.BigInteger, "first_id", "last_id"),
        *needed(sa.Text, "first_request", "last_request"),
        *needed(sa.BigInteger, "turn"),
        sa.Column("summary_of", sa.Text),
        sa.Column("payload", sa.LargeBinary),
    )
    op.create_table(
        "list_events",
        number(),
        *needed(sa.BigInteger, "visitor"),
        *needed(sa.Integer, "item"),
        *needed(sa.Double, "occurred_at", index=True),
        sa.Column("request_id", sa.Text),
        *needed(sa.Double, "seen_since", "revenue"),
        sa.Index("ix_list_events_visitor", "visitor", "occurred_at"),
    )
    op.create_table("list_unsettled", number("visitor"), *needed(sa.Double, "since"), *needed(sa.BigInteger, "turn"))
    op.create_table(
        "list_early_impressions",
        *needed(sa.Text, "request_id", index=True),
        *needed(sa.JSON, "tiles"),
        *needed(sa.Double, "received_at"),
    )
    op.create_table(
        "list_uncounted",
        number(),
        *needed(sa.Double, "since"),
        *needed(sa.BigInteger, "visitor", index=True),
        *needed(sa.Integer, "segment"),
        *needed(sa.Text, "latest"),
        sa.Column("counted", sa.Text),
    )
    op.create_table(
        "audit_steps",
        number(),
        *needed(sa.Double, "first_at"),
        *needed(sa.Double, "last_at", index=True),
        *needed(sa.Integer, "segment"),
        *needed(sa.Text, "mixed"),
        *needed(sa.LargeBinary, "payload"),
    )


def _keys(packed: bytes) -> list[int]:
    return list(np.frombuffer(packed, "<i4").tolist())


def _choices(packed: bytes) -> list[tuple[int, float]]:
    return list(np.frombuffer(packed, [("key", "<i8"), ("share", "<f4")]).tolist())


def _convert_chunks(connection: sa.Connection) -> None:
    pseudonyms = context.config.attributes["pseudonyms"]
    mine = "WHERE writer = :writer AND sequence = :sequence"
    for key in map(dict, connection.execute(sa.text("SELECT writer, sequence FROM list_inbox")).mappings().all()):
        payload = connection.scalar(sa.text(f"SELECT payload FROM list_inbox {mine}"), key)
        header, _, body = payload[1:].partition(b"\n")
        since_1: Row = {"placement": "", "first_page": None, "narrowed": False, "choices": 0, **_UNSTAMPED}
        rows = [since_1 | dict(zip(_CHUNK_FIELDS[payload[0]], row, strict=True)) for row in orjson.loads(header)]
        start, visitors, choices = 0, [], []
        for field, width in (("items", 4), ("limits", 1), ("choices", 1)):
            for row in rows:
                end = start + row[field] * width
                row[field], start = body[start:end], end
        for row in rows:
            user, stranger = row.pop("user"), row.pop("stranger")
            stranger = pseudonyms.keyed(stranger) if stranger and payload[0] == 1 else stranger
            visitors.append(stranger if stranger and user < 0 else user)
            row |= {"items": _keys(row["items"]), "limits": row["limits"][1:].hex()}
            choices.append(_choices(row.pop("choices")))
        chunk = b"\3" + orjson.dumps([list(rows[0]), [list(row.values()) for row in rows], visitors, choices, []])
        connection.execute(sa.text(f"UPDATE list_inbox SET payload = :chunk {mine}"), key | {"chunk": chunk})


def _list_batches(connection: sa.Connection, horizon: float) -> Iterator[list[Row]]:
    """A day each, or an hour where that has many."""
    query = sa.text("""
        SELECT own.*, coalesce(opening.served_at, own.served_at) AS active_since,
            version, policy, revision, arm, placement, narrowed
        FROM lists own JOIN list_segments ON list_segments.id = own.segment
        LEFT JOIN lists opening ON opening.id = own.visit
        WHERE own.served_at >= :horizon ORDER BY own.served_at""")
    batch: list[Row] = []
    with connection.execute(query, {"horizon": horizon}, execution_options={"yield_per": 5000}) as result:
        for row in result.mappings():
            span = _HOUR if len(batch) >= _FEWEST_ROWS else _DAY
            if batch and (len(batch) >= _MOST_ROWS or row["served_at"] // span != batch[-1]["served_at"] // span):
                yield batch
                batch = []
            batch.append(_converted(dict(row)))
    yield from [batch] if batch else ()


def _converted(row: Row) -> Row:
    items, relevant, first_rank = _keys(row["items"]), _keys(row["relevant"]), row["first_rank"]
    revenue = np.frombuffer(row.pop("revenue") or bytes(8 * len(items)), "<f8").tolist()
    slots = zip(items, range(first_rank, first_rank + len(items)), revenue, strict=True)
    hits = [{"item": item, "rank": rank, "revenue": paid} for item, rank, paid in sorted(slots) if item in relevant]
    ideal = range(1, row["ideal_hits"] + 1) or range(first_rank, first_rank + min(len(relevant), len(items)))
    gained, best = (sum(1 / log2(rank + 1) for rank in ranks) for ranks in ([hit["rank"] for hit in hits], ideal))
    marks = {name: bool(row["marks"] >> place & 1) for place, name in enumerate(_MARKS)}
    return {**row, **marks, **_UNSTAMPED} | {
        "items": items,
        "limits": row["limits"][1:].hex(),
        "choices": [{"target": key, "share": share} for key, share in _choices(row["choices"])] or None,
        "sampled": row["id"] % 17 == 0,
        "turn": 0,
        "seen_in": 0,
        "relevant": relevant,
        "ruled_out": [],
        "hits": hits,
        "ndcg": gained and gained / best,
        "ideal_hits": row["ideal_hits"] or len(relevant),
        "answered": bool(relevant) and not marks["later_page"],
    }


def _convert_expired_sums(connection: sa.Connection, horizon: float) -> None:
    """A day's sums, less those of its hours that have not expired."""
    days = sa.text(f"SELECT DISTINCT start FROM list_rollups WHERE span = {_DAY} AND start < :horizon")
    cells = sa.text(f"""
        SELECT span, kind, segment, payload FROM list_rollups WHERE kind IN (0, 1, 2, 3) AND (
            span = {_DAY} AND start = :day OR span = {_HOUR} AND start >= :horizon AND start < :end)""")
    names = [name for _, _, columns in _SUMS for name in columns]
    types = "kind VARCHAR, served_at DOUBLE, segment INTEGER, item INTEGER, visitor BIGINT, target BIGINT, "
    types += ", ".join(f"{name} DOUBLE" for name in names)
    for day in connection.scalars(days, {"horizon": horizon}).all():
        sums: dict[tuple[int, int, int], Any] = defaultdict(float)
        for span, kind, segment, payload in connection.execute(
            cells, {"day": day, "horizon": horizon, "end": day + _DAY}
        ):
            width, body = (_WIDTHS_OF_FORMAT_1[kind], payload[1:]) if payload[0] == 1 else (payload[1], payload[2:])
            count = len(body) // (8 * (1 + width))
            values = np.frombuffer(body, "<f8", offset=8 * count).reshape(count, width) * (1 if span == _DAY else -1)
            values = np.pad(values, [(0, 0), (0, len(_SUMS[kind][2]) - width)])
            for key, added in zip(np.frombuffer(body, "<i8", count).tolist(), values, strict=True):
                sums[kind, segment, key] += added
        rows = [
            {"kind": _SUMS[kind][0], "served_at": day, "segment": segment, _SUMS[kind][1]: key}
            | dict(zip(_SUMS[kind][2], values.tolist(), strict=True))
            for (kind, segment, key), values in sums.items()
            if np.abs(values).max() > 1e-9
        ]
        if rows:
            _add_file(connection, "expired", types, rows)


def _add_file(connection: sa.Connection, kind: str, types: str, rows: list[Row], columns: str = "*") -> None:
    # Imported here, because a serving process that finds nothing to convert must not load it.
    from duckdb import connect

    name = f"{kind}-{0:010}-{secrets.token_hex(6)}.parquet"
    with TemporaryDirectory() as folder, connect(config={"temp_directory": ""}) as duckdb:
        each = "(SELECT unnest(row) FROM (SELECT unnest(from_json(?, ?)) AS row))"
        shape = duckdb.execute(f"SELECT column_name, column_type FROM (DESCRIBE SELECT unnest(NULL::STRUCT({types})))")
        structure = orjson.dumps([dict(shape.fetchall())]).decode()
        duckdb.execute(f"CREATE TABLE converted AS FROM {each}", [orjson.dumps(rows).decode(), structure])
        found = duckdb.sql(f"SELECT {columns} FROM converted ORDER BY {'sampled, ' * (kind == 'lists')}visitor")
        found.write_parquet(f"{folder}/{name}", compression="zstd", row_group_size=16_384)
        payload = Path(folder, name).read_bytes()
    entry = {"name": name, "kind": kind, "checksum": hashlib.sha256(payload).hexdigest(), "n_rows": len(rows)}
    for field, column, otherwise in (("at", "served_at", 0), ("id", "id", 0), ("request", "request_id", "")):
        values = [row.get(column, otherwise) for row in rows]
        entry |= {f"first_{field}": min(values), f"last_{field}": max(values)}
    entry |= {"turn": 0, "payload": payload}
    connection.execute(sa.table("list_files", *map(sa.column, entry)).insert(), entry)
