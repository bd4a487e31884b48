"""The dates of imported users' rows that lay ahead of the clock."""

import sqlalchemy as sa
from alembic import op

revision = "records_9"
down_revision = "records_8"


def upgrade() -> None:
    op.create_table(
        "dates_ahead",
        sa.Column("user_key", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("dated_at", sa.Double(), primary_key=True),
    )
