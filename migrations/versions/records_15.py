"""A request that loaded a past stays known as one, however few of its events are left."""

import sqlalchemy as sa
from alembic import op

revision = "records_15"
down_revision = "records_14"


def upgrade() -> None:
    op.create_table("loads", sa.Column("batch", sa.BigInteger(), primary_key=True, autoincrement=False))
    op.execute(
        """
        INSERT INTO loads
        SELECT batch FROM interactions
        WHERE NOT dated AND occurred_at IS NOT NULL
            AND (positive OR returned OR event_type NOT IN ('view', 'click', 'cart', 'impression', 'remove_from_cart'))
        GROUP BY batch HAVING count(*) > 100"""
    )
