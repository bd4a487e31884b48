"""Each version's format, so that those of earlier releases are found and converted."""

import sqlalchemy as sa
from alembic import op

revision = "records_17"
down_revision = "records_16"


def upgrade() -> None:
    op.add_column("versions", sa.Column("format", sa.Integer(), server_default="0", nullable=False))
