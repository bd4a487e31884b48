"""Sessions go by their logins' times, events are compared by their fields, and erased events are known by their ids."""

import sqlalchemy as sa
from alembic import op

revision = "records_14"
down_revision = "records_13"


def upgrade() -> None:
    op.alter_column("interactions", "detail", new_column_name="number")
    op.add_column("interactions", sa.Column("session", sa.Text()))
    op.drop_table("staged_corrections")
    op.create_table(
        "erased_references",
        sa.Column("pseudonym", sa.BigInteger(), primary_key=True, autoincrement=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "logins",
        sa.Column("session", sa.Text(), primary_key=True),
        sa.Column("at", sa.Double(), primary_key=True),
        sa.Column("user_key", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("batch", sa.BigInteger(), nullable=False),
        sa.Column("line", sa.BigInteger(), nullable=False),
        sqlite_with_rowid=False,
    )
    # Only the receipt of a join is known. Of two in one change, one got the guest's past, and one kept the session.
    op.execute(
        """
        INSERT INTO logins
        SELECT id, received_at, user_key, max(joined_in),
            max(CASE WHEN link.batch IS NOT NULL THEN 2 WHEN guest_key IS NULL THEN 1 ELSE 0 END)
        FROM joined_sessions AS link JOIN changes ON position = joined_in
        WHERE id IN (SELECT id FROM joined_sessions WHERE batch IS NOT NULL)
        GROUP BY id, received_at, user_key"""
    )
