"""The Parquet snapshot, and jobs of several machines."""

import sqlalchemy as sa
from alembic import op

revision = "records_10"
down_revision = "records_9"


def upgrade() -> None:
    op.create_table(
        "rewritten_users",
        sa.Column("user_key", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("position", sa.BigInteger(), nullable=False, index=True),
    )
    op.create_table(
        "snapshot",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("manifest", sa.JSON(), nullable=False),
        sa.Column("scrubbed_to", sa.BigInteger(), nullable=False),
        sa.Column("is_tidy", sa.Boolean(), nullable=False),
        sa.Column("tidying_until", sa.Double(), nullable=False),
    )
    op.add_column("jobs", sa.Column("rendezvous", sa.Text()))
    for name in ("nodes", "joined"):
        op.add_column("jobs", sa.Column(name, sa.Integer(), nullable=False, server_default="1"))
