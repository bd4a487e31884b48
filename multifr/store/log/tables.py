"""The list log's tables: its queues, and the register of its files.

A `visitor` is a user's key, `GUEST`, or a stranger's pseudonym.
"""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

from multifr.store.schema import TRAFFIC

# On SQLite only a column declared INTEGER is the row's own address.
_RowNumber = BigInteger().with_variant(Integer(), "sqlite")

# Chunks of lists and impressions as the serving processes wrote them, until they are taken in.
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

# One row: see `LogProgress`.
progress = Table(
    "list_progress",
    TRAFFIC,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("turn", BigInteger, nullable=False),
    Column("last_list", BigInteger, nullable=False),
    Column("last_feedback", BigInteger, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("next_user", Integer, nullable=False),
    Column("erasure_position", BigInteger, nullable=False),
    Column("first_served_at", Double),
    Column("horizon", Double, nullable=False),
    Column("counted_list", BigInteger, nullable=False, server_default="0"),
    Column("generation", BigInteger, nullable=False, server_default="0"),
)

# See `LogFile`. A new or small file lies in `payload`, and the others in the artifact store.
files = Table(
    "list_files",
    TRAFFIC,
    Column("name", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("checksum", Text, nullable=False),
    Column("n_rows", BigInteger, nullable=False),
    Column("first_at", Double, nullable=False),
    Column("last_at", Double, nullable=False),
    Column("first_id", BigInteger, nullable=False),
    Column("last_id", BigInteger, nullable=False),
    Column("first_request", Text, nullable=False),
    Column("last_request", Text, nullable=False),
    Column("turn", BigInteger, nullable=False),
    Column("summary_of", Text),
    Column("payload", LargeBinary),
)

# What an audit can tell apart, apart from time.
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
    Column("measure", Text, nullable=False),
    Column("newcomer", Boolean, nullable=False),
)

# About when each placement's name was last used.
placements = Table(
    "list_placements",
    TRAFFIC,
    Column("name", Text, primary_key=True),
    Column("used_at", Double, nullable=False),
)

# Positive interactions that may be feedback, and refunds, dated by our clock. The item has been in the user's history
# since `seen_since`.
feedback = Table(
    "list_events",
    TRAFFIC,
    Column("id", _RowNumber, primary_key=True, autoincrement=False),
    Column("visitor", BigInteger, nullable=False),
    Column("item", Integer, nullable=False),
    Column("occurred_at", Double, nullable=False, index=True),
    Column("request_id", Text),
    Column("seen_since", Double, nullable=False),
    Column("revenue", Double, nullable=False),
    Index("ix_list_events_visitor", "visitor", "occurred_at"),
)

# Visitors whose lists from `since` on must be matched with their events again, as was first noted in `turn`.
unsettled = Table(
    "list_unsettled",
    TRAFFIC,
    Column("visitor", _RowNumber, primary_key=True, autoincrement=False),
    Column("since", Double, nullable=False),
    Column("turn", BigInteger, nullable=False),
)

# Impressions whose list has not arrived.
early_impressions = Table(
    "list_early_impressions",
    TRAFFIC,
    Column("request_id", Text, nullable=False, index=True),
    Column("tiles", JSON, nullable=False),
    Column("received_at", Double, nullable=False),
)

# Lists that wait for a step, each as JSON: as it is, and as it was when a step counted it, if one has.
uncounted = Table(
    "list_uncounted",
    TRAFFIC,
    Column("id", _RowNumber, primary_key=True, autoincrement=False),
    Column("since", Double, nullable=False),
    Column("visitor", BigInteger, nullable=False, index=True),
    Column("segment", Integer, nullable=False),
    Column("latest", Text, nullable=False),
    Column("counted", Text),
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
# While files may still hold such lists, the row is `pending`, and every query leaves them out.
erased = Table(
    "list_erased",
    TRAFFIC,
    Column("visitor", _RowNumber, primary_key=True, autoincrement=False),
    Column("erased_at", Double, nullable=False),
    Column("pending", Boolean, nullable=False, server_default="0", index=True),
    info={"sorted": True},
)
