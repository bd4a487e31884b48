"""Events keep their type, order and revenue, and whether they came with a time."""

import sqlalchemy as sa
from alembic import op

revision = "records_2"
down_revision = "records_1"


def upgrade() -> None:
    op.add_column("interactions", sa.Column("event_type", sa.Text(), server_default="", nullable=False))
    op.add_column("interactions", sa.Column("order_id", sa.Text(), server_default="", nullable=False))
    op.add_column("interactions", sa.Column("revenue", sa.Double(), nullable=True))
    op.add_column("interactions", sa.Column("dated", sa.Boolean(), server_default=sa.text("true"), nullable=False))
    op.execute(
        "UPDATE interactions SET dated = false WHERE occurred_at IS NULL "
        "OR occurred_at = (SELECT received_at FROM changes WHERE changes.position = interactions.batch)"
    )
    op.drop_index("ix_interactions_event", "interactions")
    identity = ["user_key", "item_key", "detail", "event_type", "order_id"]
    op.create_index("ix_interactions_event", "interactions", identity, unique=True)
    op.create_table(
        "thresholds",
        sa.Column("event_type", sa.Text(), nullable=False),
        sa.Column("min_value", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("event_type"),
    )
