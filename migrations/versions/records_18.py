"""The history of imports, and what is kept so that they can be undone."""

import sqlalchemy as sa
from alembic import op

revision = "records_18"
down_revision = "records_17"


def upgrade() -> None:
    op.create_table(
        "import_history",
        sa.Column("batch", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("id", sa.Text(), nullable=False, unique=True),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("imported_at", sa.Double(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("is_kept", sa.Boolean(), nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.Column("report", sa.JSON(), nullable=False),
        sa.Column("undone", sa.JSON(), nullable=False),
        sa.Column("undone_at", sa.Double()),
        sa.Column("undone_in", sa.BigInteger(), index=True),
    )
    op.create_table(
        "key_sets",
        sa.Column("batch", sa.BigInteger(), nullable=False, index=True),
        sa.Column("side", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("packed", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "overwritten",
        sa.Column("batch", sa.BigInteger(), nullable=False),
        sa.Column("side", sa.Text(), nullable=False),
        sa.Column("key", sa.Integer(), nullable=False),
        sa.Column("field", sa.Text(), nullable=False),
        sa.Column("spelling", sa.Text()),
        sa.Column("text", sa.Text()),
        sa.Column("number", sa.Double()),
        sa.Column("vector", sa.LargeBinary()),
        sa.Index("ix_overwritten_member", "batch", "side", "key"),
    )
    op.create_table(
        "sent_fields",
        sa.Column("side", sa.Text(), primary_key=True),
        sa.Column("key", sa.Integer(), primary_key=True),
        sa.Column("field", sa.Text(), primary_key=True),
        sa.Column("position", sa.BigInteger(), nullable=False, index=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "event_copies",
        sa.Column("stored_number", sa.BigInteger(), primary_key=True),
        sa.Column("place", sa.BigInteger(), primary_key=True),
        sa.Column("stored_pair", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False, index=True),
        sa.Column("only_amends", sa.Boolean(), nullable=False),
        sa.Column("user_key", sa.Integer(), nullable=False, index=True),
        sa.Column("item_key", sa.Integer(), nullable=False),
        sa.Column("event_type", sa.Text(), nullable=False),
        sa.Column("order_id", sa.Text(), nullable=False),
        sa.Column("positive", sa.Boolean(), nullable=False),
        sa.Column("returned", sa.Boolean(), nullable=False),
        sa.Column("value", sa.Double()),
        sa.Column("revenue", sa.Double()),
        sa.Column("occurred_at", sa.Double()),
        sa.Column("dated", sa.Boolean(), nullable=False),
        sa.Column("request_id", sa.Text()),
        sa.Column("event_id", sa.Text()),
        sa.Column("session", sa.Text()),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("batch", sa.BigInteger(), nullable=False, index=True),
    )
    op.create_table(
        "removed_users",
        sa.Column("user_key", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("pseudonym", sa.BigInteger(), nullable=False, index=True),
        sa.Column("position", sa.BigInteger(), nullable=False, index=True),
    )
