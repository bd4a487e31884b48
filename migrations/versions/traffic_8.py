"""Steps, from which replies below `admin` are added up, and the lists that wait for one."""

import sqlalchemy as sa
from alembic import op

revision = "traffic_8"
down_revision = "traffic_7"


def upgrade() -> None:
    row_number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.add_column("list_progress", sa.Column("counted_list", sa.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "list_uncounted",
        sa.Column("list", row_number, primary_key=True, autoincrement=False),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("relevant", sa.LargeBinary),
        sa.Column("revenue", sa.LargeBinary),
        sa.Column("marks", sa.Integer),
        sa.Column("ideal_hits", sa.Integer),
    )
    op.create_table(
        "audit_steps",
        sa.Column("id", row_number, primary_key=True, autoincrement=False),
        sa.Column("first_at", sa.Double, nullable=False),
        sa.Column("last_at", sa.Double, nullable=False, index=True),
        sa.Column("segment", sa.Integer, nullable=False),
        sa.Column("mixed", sa.Text, nullable=False),
        sa.Column("payload", sa.LargeBinary, nullable=False),
    )
