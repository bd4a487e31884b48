"""What the audit keeps of each version, and the figures that it has released below admin."""

import sqlalchemy as sa
from alembic import op

revision = "traffic_3"
down_revision = "traffic_2"


def upgrade() -> None:
    op.create_table(
        "version_summaries",
        sa.Column("version", sa.Text(), primary_key=True),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "audit_releases",
        sa.Column("start", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("span", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("policy", sa.Text(), primary_key=True),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
    )
