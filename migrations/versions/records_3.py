"""Who changed the policy, and why."""

import sqlalchemy as sa
from alembic import op

revision = "records_3"
down_revision = "records_2"


def upgrade() -> None:
    for name in ("key_id", "key_name", "reason"):
        op.add_column("policies", sa.Column(name, sa.Text(), nullable=True))
