"""Open alerts, and the webhook's messages about them."""

import sqlalchemy as sa
from alembic import op

revision = "traffic_6"
down_revision = "traffic_5"


def upgrade() -> None:
    op.create_table(
        "open_alerts",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("alert_id", sa.Text(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
    )
    op.create_table(
        "webhook_messages",
        sa.Column("number", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("message_id", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "webhook_lease",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("free_at", sa.Double(), nullable=False),
        sa.Column("jobs_until", sa.Double()),
    )
