"""Items' metadata, and keys for browsers."""

import sqlalchemy as sa
from alembic import op

revision = "records_19"
down_revision = "records_18"


def upgrade() -> None:
    for table in ("item_contents", "staged_items"):
        op.add_column(table, sa.Column("metadata", sa.Text()))
    for name in ("origins", "numbers", "attributes"):
        op.add_column("api_keys", sa.Column(name, sa.JSON(none_as_null=True)))
    op.add_column("api_keys", sa.Column("signing_secret", sa.Text()))
