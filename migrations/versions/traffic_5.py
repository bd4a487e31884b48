"""The revenue of feedback, and of each list's items."""

import sqlalchemy as sa
from alembic import op

revision = "traffic_5"
down_revision = "traffic_4"


def upgrade() -> None:
    op.add_column("list_feedback", sa.Column("revenue", sa.Double(), nullable=False, server_default="0"))
    op.add_column("lists", sa.Column("revenue", sa.LargeBinary()))
