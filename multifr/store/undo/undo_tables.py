"""The imports that were stored, and what is kept so that they can be undone."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

from multifr.store.schema import RECORDS

# `position` is that of its reveal. The `report` quotes no cell. While it `is_kept`, so are its rows below.
import_history = Table(
    "import_history",
    RECORDS,
    Column("batch", BigInteger, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False, unique=True),
    Column("position", BigInteger, nullable=False),
    Column("imported_at", Double, nullable=False),
    Column("status", Text, nullable=False),
    Column("is_kept", Boolean, nullable=False),
    Column("file", Text, nullable=False),
    Column("report", JSON, nullable=False),
    Column("undone", JSON, nullable=False),
    Column("undone_at", Double),
    Column("undone_in", BigInteger, index=True),
)

# Part of a set of integers that a batch has under a name: see `key_sets.py`.
key_sets = Table(
    "key_sets",
    RECORDS,
    Column("batch", BigInteger, nullable=False, index=True),
    Column("side", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("packed", LargeBinary, nullable=False),
)

# A field's value before an import changed it, or a row for each of its labels. `spelling` is that of the attribute or
# the number. A member that the import added has none, and was empty before.
overwritten = Table(
    "overwritten",
    RECORDS,
    Column("batch", BigInteger, nullable=False),
    Column("side", Text, nullable=False),
    Column("key", Integer, nullable=False),
    Column("field", Text, nullable=False),
    Column("spelling", Text),
    Column("text", Text),
    Column("number", Double),
    Column("vector", LargeBinary),
    Index("ix_overwritten_member", "batch", "side", "key"),
)

# When a member's field was last given over HTTP.
sent_fields = Table(
    "sent_fields",
    RECORDS,
    Column("side", Text, primary_key=True),
    Column("key", Integer, primary_key=True),
    Column("field", Text, primary_key=True),
    Column("position", BigInteger, nullable=False, index=True),
    sqlite_with_rowid=False,
)

# A stored event as each `batch` gave it, in order of `place`: see `copies.py`. The rest is an `EventRow`.
event_copies = Table(
    "event_copies",
    RECORDS,
    Column("stored_number", BigInteger, primary_key=True),
    Column("place", BigInteger, primary_key=True),
    Column("stored_pair", BigInteger, nullable=False),
    Column("position", BigInteger, nullable=False, index=True),
    Column("only_amends", Boolean, nullable=False),
    Column("user_key", Integer, nullable=False, index=True),
    Column("item_key", Integer, nullable=False),
    Column("event_type", Text, nullable=False),
    Column("order_id", Text, nullable=False),
    Column("positive", Boolean, nullable=False),
    Column("returned", Boolean, nullable=False),
    Column("value", Double),
    Column("revenue", Double),
    Column("occurred_at", Double),
    Column("dated", Boolean, nullable=False),
    Column("request_id", Text),
    Column("event_id", Text),
    Column("session", Text),
    Column("number", BigInteger, nullable=False),
    Column("batch", BigInteger, nullable=False, index=True),
)

# Keys that an undo took from their ids. Lists and versions may still hold them, so an erasure of the id must find them.
removed_users = Table(
    "removed_users",
    RECORDS,
    Column("user_key", Integer, primary_key=True, autoincrement=False),
    Column("pseudonym", BigInteger, nullable=False, index=True),
    Column("position", BigInteger, nullable=False, index=True),
)
