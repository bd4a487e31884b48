"""What the running import will change in stored rows once it is revealed. Between imports these tables are empty."""

from sqlalchemy import BigInteger, Boolean, Column, Integer, Table, Text

from multifr.store.schema import RECORDS

# Null leaves a field as it is.
staged_items = Table(
    "staged_items",
    RECORDS,
    Column("key", Integer, primary_key=True, autoincrement=False),
    Column("title", Text),
    Column("available", Boolean),
)

# All of a member's labels in one attribute. A single empty one leaves it with none.
staged_labels = Table(
    "staged_labels",
    RECORDS,
    Column("side", Text, primary_key=True),
    Column("attribute", Text, primary_key=True),
    Column("member", Integer, primary_key=True),
    Column("folded", Text, primary_key=True),
    Column("label", Text, nullable=False),
    sqlite_with_rowid=False,
)

# Stored ratings that the import holds too, but on the other side of the line between liked and seen.
staged_corrections = Table(
    "staged_corrections",
    RECORDS,
    Column("user_key", Integer, primary_key=True),
    Column("item_key", Integer, primary_key=True),
    Column("detail", BigInteger, primary_key=True),
    sqlite_with_rowid=False,
)

STAGING_TABLES = (staged_items, staged_labels, staged_corrections)
