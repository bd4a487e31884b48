"""What the running import will change in stored rows once it is revealed. Between imports these tables are empty."""

from sqlalchemy import Boolean, Column, Double, Integer, LargeBinary, Table, Text

from multifr.store.schema import RECORDS

# Null leaves a field as it is.
staged_items = Table(
    "staged_items",
    RECORDS,
    Column("key", Integer, primary_key=True, autoincrement=False),
    Column("title", Text),
    Column("offered", Boolean),
    Column("in_stock", Boolean),
    Column("created_at", Double),
    Column("first_seen", Double),
    Column("description", Text),
    Column("vector", LargeBinary),
    Column("catalogued", Boolean),
    Column("metadata", Text),
)

staged_numbers = Table(
    "staged_numbers",
    RECORDS,
    Column("key", Integer, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Double, nullable=False),
    sqlite_with_rowid=False,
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

STAGING_TABLES = (staged_items, staged_numbers, staged_labels)
