"""What the running import will change in stored rows once it is revealed. Between imports these tables are empty."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Table, Text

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

# Stored events that the import holds too, but judges otherwise. They get this `positive`, or give way where it is null.
staged_corrections = Table(
    "staged_corrections",
    RECORDS,
    Column("user_key", Integer, primary_key=True),
    Column("item_key", Integer, primary_key=True),
    Column("detail", BigInteger, primary_key=True),
    Column("event_type", Text, primary_key=True),
    Column("order_id", Text, primary_key=True),
    Column("positive", Boolean),
    sqlite_with_rowid=False,
)

STAGING_TABLES = (staged_items, staged_numbers, staged_labels, staged_corrections)
