"""Sealed reports, and keys that open one seller's report."""

import sqlalchemy as sa
from alembic import op

revision = "records_6"
down_revision = "records_5"


def upgrade() -> None:
    op.create_table(
        "reports",
        sa.Column("report_id", sa.Text(), primary_key=True),
        sa.Column("start_at", sa.Double(), nullable=False),
        sa.Column("end_at", sa.Double(), nullable=False),
        sa.Column("sealed_at", sa.Double(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("document", sa.LargeBinary(), nullable=False),
        sa.Column("page", sa.LargeBinary(), nullable=False),
    )
    op.create_index("ix_reports_period", "reports", ["end_at", "start_at"], unique=True)
    op.add_column("api_keys", sa.Column("group", sa.Text()))
