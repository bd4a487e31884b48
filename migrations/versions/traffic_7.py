"""An erasure looks up who a user was as a stranger or a guest."""

from alembic import op

revision = "traffic_7"
down_revision = "traffic_6"


def upgrade() -> None:
    op.create_index("ix_list_newcomers_user_key", "list_newcomers", ["user_key"])
