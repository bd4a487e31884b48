"""The list log's tables. A `visitor` is a user's key, `GUEST`, or a stranger's pseudonym."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    column,
    func,
    literal_column,
    text,
)

from multifr.store.schema import TRAFFIC

# On SQLite only a column declared INTEGER is the row's own address.
_RowNumber = BigInteger().with_variant(Integer(), "sqlite")

# Chunks of lists as the serving processes wrote them, until they are rolled up.
inbox = Table(
    "list_inbox",
    TRAFFIC,
    Column("writer", Text, primary_key=True),
    Column("sequence", BigInteger, primary_key=True, autoincrement=False),
    Column("written_at", Double, nullable=False, index=True),
    Column("lists", Integer, nullable=False),
    Column("payload", LargeBinary, nullable=False),
)

# Each process's last chunk, so that one sent again after a lost acknowledgement adds nothing.
writers = Table(
    "list_writers",
    TRAFFIC,
    Column("writer", Text, primary_key=True),
    Column("sequence", BigInteger, nullable=False),
    Column("written_at", Double, nullable=False),
)

# One row: see `Progress`.
progress = Table(
    "list_progress",
    TRAFFIC,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("turn", BigInteger, nullable=False),
    Column("last_list", BigInteger, nullable=False),
    Column("matched_list", BigInteger, nullable=False),
    Column("last_feedback", BigInteger, nullable=False),
    Column("matched_feedback", BigInteger, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("next_user", Integer, nullable=False),
    Column("erasure_position", BigInteger, nullable=False),
    Column("first_served_at", Double),
    Column("horizon", Double, nullable=False),
    Column("counted_list", BigInteger, nullable=False, server_default="0"),
)

# What an audit can filter by, apart from time.
segments = Table(
    "list_segments",
    TRAFFIC,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("version", Text, nullable=False),
    Column("policy", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("arm", Text, nullable=False),
    Column("placement", Text, nullable=False),
    Column("narrowed", Boolean, nullable=False),
)

# About when each placement's name was last used.
placements = Table(
    "list_placements",
    TRAFFIC,
    Column("name", Text, primary_key=True),
    Column("used_at", Double, nullable=False),
)

# Written out, since a partial index serves only a query that repeats its condition.
IS_ANSWERED = func.length(column("relevant")) > literal_column("0")
_IS_LATER_PAGE = text("first_page IS NOT NULL")

# A `ListRow`, and two more columns of its `ServedList`.
lists = Table(
    "lists",
    TRAFFIC,
    Column("id", _RowNumber, primary_key=True, autoincrement=False),
    Column("request_id", Text, nullable=False, index=True),
    Column("served_at", Double, nullable=False, index=True),
    Column("visitor", BigInteger, nullable=False),
    Column("segment", Integer, nullable=False),
    Column("first_rank", Integer, nullable=False),
    Column("fallback", Boolean, nullable=False),
    Column("utility_kept", Double, nullable=False),
    Column("weight", Double, nullable=False),
    Column("items", LargeBinary, nullable=False),
    Column("relevant", LargeBinary, nullable=False),
    Column("choices", LargeBinary, nullable=False),
    Column("first_page", Text),
    Column("visit", BigInteger, nullable=False),
    Column("placement_visit", BigInteger, nullable=False),
    Column("marks", Integer, nullable=False),
    Column("ideal_hits", Integer, nullable=False),
    Column("revenue", LargeBinary),
    Column("known_items", Integer, nullable=False),
    Column("limits", LargeBinary, nullable=False),
    Index("ix_lists_visitor", "visitor", "served_at"),
    Index("ix_lists_pages", "first_page", sqlite_where=_IS_LATER_PAGE, postgresql_where=_IS_LATER_PAGE),
    Index("ix_lists_answered", "visit", sqlite_where=IS_ANSWERED, postgresql_where=IS_ANSWERED),
)

# Positive interactions that may be feedback, and refunds, with the list that each is credited to so far. The item has
# been in the user's history since `seen_since`.
feedback = Table(
    "list_feedback",
    TRAFFIC,
    Column("id", _RowNumber, primary_key=True, autoincrement=False),
    Column("visitor", BigInteger, nullable=False, index=True),
    Column("item", Integer, nullable=False),
    Column("occurred_at", Double, nullable=False, index=True),
    Column("request_id", Text),
    Column("seen_since", Double, nullable=False),
    Column("list", BigInteger, index=True),
    Column("revenue", Double, nullable=False),
    Index(
        "ix_list_feedback_waiting",
        "request_id",
        sqlite_where=text("list IS NULL AND request_id IS NOT NULL"),
        postgresql_where=text("list IS NULL AND request_id IS NOT NULL"),
    ),
)

# Lists that wait for a step. One that was counted before has here what it held then of `FEEDBACK_COLUMNS`.
FEEDBACK_COLUMNS = ("relevant", "revenue", "marks", "ideal_hits")
uncounted = Table(
    "list_uncounted",
    TRAFFIC,
    Column("list", _RowNumber, primary_key=True, autoincrement=False),
    Column("since", Double, nullable=False),
    *(Column(name, lists.c[name].type) for name in FEEDBACK_COLUMNS),
)

# The visitor that each recent user was, or would have been, as a stranger or a guest.
newcomers = Table(
    "list_newcomers",
    TRAFFIC,
    Column("stranger", _RowNumber, primary_key=True, autoincrement=False),
    Column("user_key", Integer, nullable=False, index=True),
    Column("noted_at", Double, nullable=False, index=True),
)

# Visitors whose lists up to `erased_at` are dropped on arrival. A key has infinity there, which leads to no id.
erased = Table(
    "list_erased",
    TRAFFIC,
    Column("visitor", _RowNumber, primary_key=True, autoincrement=False),
    Column("erased_at", Double, nullable=False),
    info={"sorted": True},
)

# Sums per item or visitor over `span` seconds from `start`. A cell is the sum of its parts: see `rollups`.
rollups = Table(
    "list_rollups",
    TRAFFIC,
    Column("kind", Integer, primary_key=True, autoincrement=False),
    Column("span", Integer, primary_key=True, autoincrement=False),
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("segment", Integer, primary_key=True, autoincrement=False),
    Column("shard", Integer, primary_key=True, autoincrement=False),
    Column("part", BigInteger, primary_key=True, autoincrement=False),
    Column("payload", LargeBinary, nullable=False),
)
