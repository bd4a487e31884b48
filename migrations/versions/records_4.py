"""When members arrived, and their former labels. Those stored so far count as having always been as they are."""

import sqlalchemy as sa
from alembic import op

revision = "records_4"
down_revision = "records_3"


def upgrade() -> None:
    op.create_table(
        "arrivals",
        sa.Column("side", sa.Text(), primary_key=True),
        sa.Column("first_key", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("end_key", sa.Integer(), nullable=False),
        sa.Column("batch", sa.BigInteger(), nullable=False, index=True),
        sa.Column("arrived_at", sa.Double(), nullable=False, index=True),
    )
    op.create_table(
        "former_labels",
        sa.Column("side", sa.Text(), nullable=False),
        sa.Column("member", sa.Integer(), nullable=False, index=True),
        sa.Column("attribute", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("changed_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_former_labels_changed_at", "former_labels", ["changed_at", "side"])
