"""The clock's last reading, and how far it is trusted."""

import sqlalchemy as sa
from alembic import op

revision = "records_13"
down_revision = "records_12"


def upgrade() -> None:
    op.create_table(
        "clock",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("now", sa.Double(), nullable=False),
        sa.Column("leap", sa.Double(), nullable=False),
        sa.Column("on_trial", sa.Double(), nullable=False),
        sa.Column("watched", sa.Double(), nullable=False),
        sa.Column("leapt_to", sa.Double()),
        sa.Column("fell_by", sa.Double(), nullable=False),
    )
