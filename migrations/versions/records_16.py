"""A session's tombstone tells until when the erased user had it."""

import sqlalchemy as sa
from alembic import op

revision = "records_16"
down_revision = "records_15"


def upgrade() -> None:
    op.add_column("tombstones", sa.Column("last_seen", sa.Double()))
