"""Users' choice of lists without profiling."""

import sqlalchemy as sa
from alembic import op

revision = "records_20"
down_revision = "records_19"


def upgrade() -> None:
    op.create_table(
        "preferences",
        sa.Column("user_key", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("personalise", sa.Boolean(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False, index=True),
    )
