"""Guests' sessions that were joined to users."""

import sqlalchemy as sa
from alembic import op

revision = "records_8"
down_revision = "records_7"


def upgrade() -> None:
    op.create_table(
        "joined_sessions",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("joined_in", sa.BigInteger(), primary_key=True, autoincrement=False, index=True),
        sa.Column("user_key", sa.Integer(), primary_key=True, autoincrement=False, index=True),
        sa.Column("guest_key", sa.Integer()),
        sa.Column("batch", sa.BigInteger(), index=True),
    )
