"""Items get a description, a vector, numbers and dates, and keep their stock apart from their status."""

import time

import sqlalchemy as sa
from alembic import op

revision = "records_5"
down_revision = "records_4"


def upgrade() -> None:
    for name in ("offered", "in_stock"):
        op.add_column("items", sa.Column(name, sa.Boolean(), server_default=sa.text("true"), nullable=False))
    op.add_column("items", sa.Column("created_at", sa.Double(), nullable=True))
    op.add_column("items", sa.Column("first_seen", sa.Double(), nullable=True))
    # Why an item was unavailable is not known. Taken for sold out, it cannot come back by mistake.
    op.execute("UPDATE items SET in_stock = false WHERE NOT available")
    written = "SELECT received_at FROM changes WHERE position >= items.batch ORDER BY position LIMIT 1"
    op.execute(f"UPDATE items SET first_seen = coalesce(({written}), {time.time()})")
    op.execute(
        "UPDATE items SET first_seen = earliest "
        "FROM (SELECT item_key, min(occurred_at) AS earliest FROM interactions GROUP BY item_key) AS events "
        "WHERE item_key = key AND earliest < first_seen"
    )
    op.create_table(
        "item_contents",
        sa.Column("key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("dimensions", sa.Integer(), nullable=True),
        sa.Column("description", sa.Text(), nullable=True),
        sa.Column("vector", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("ix_item_contents_dimensions", "item_contents", ["dimensions"])
    for name in ("item_numbers", "staged_numbers"):
        op.create_table(
            name,
            sa.Column("key", sa.Integer(), nullable=False),
            sa.Column("name", sa.Text(), nullable=False),
            sa.Column("value", sa.Double(), nullable=False),
            sa.PrimaryKeyConstraint("key", "name"),
            sqlite_with_rowid=False,
        )
    op.create_index("ix_item_numbers_name", "item_numbers", ["name"])

    # Whatever these two hold belongs to an import that will be discarded.
    op.drop_table("staged_items")
    op.create_table(
        "staged_items",
        sa.Column("key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("title", sa.Text(), nullable=True),
        sa.Column("offered", sa.Boolean(), nullable=True),
        sa.Column("in_stock", sa.Boolean(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=True),
        sa.Column("first_seen", sa.Double(), nullable=True),
        sa.Column("description", sa.Text(), nullable=True),
        sa.Column("vector", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("key"),
    )
    op.drop_table("staged_corrections")
    op.create_table(
        "staged_corrections",
        sa.Column("user_key", sa.Integer(), nullable=False),
        sa.Column("item_key", sa.Integer(), nullable=False),
        sa.Column("detail", sa.BigInteger(), nullable=False),
        sa.Column("event_type", sa.Text(), nullable=False),
        sa.Column("order_id", sa.Text(), nullable=False),
        sa.Column("positive", sa.Boolean(), nullable=True),
        sa.PrimaryKeyConstraint("user_key", "item_key", "detail", "event_type", "order_id"),
        sqlite_with_rowid=False,
    )
