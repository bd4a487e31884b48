"""Visits, pages and placements. Each list that is stored already stays a visit of its own."""

import sqlalchemy as sa
from alembic import op

revision = "traffic_2"
down_revision = "traffic_1"


def upgrade() -> None:
    op.add_column("list_segments", sa.Column("placement", sa.Text(), nullable=False, server_default=""))
    op.add_column("list_segments", sa.Column("narrowed", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("lists", sa.Column("choices", sa.LargeBinary(), nullable=False, server_default=_no_bytes()))
    op.add_column("lists", sa.Column("first_page", sa.Text()))
    for name in ("visit", "placement_visit"):
        op.add_column("lists", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
    for name in ("marks", "ideal_hits"):
        op.add_column("lists", sa.Column(name, sa.Integer(), nullable=False, server_default="0"))
    for name, column, which in (
        ("ix_lists_pages", "first_page", sa.text("first_page IS NOT NULL")),
        ("ix_lists_answered", "visit", sa.text("length(relevant) > 0")),
    ):
        op.create_index(name, "lists", [column], sqlite_where=which, postgresql_where=which)
    op.create_table(
        "list_placements",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("used_at", sa.Double(), nullable=False),
    )


def _no_bytes() -> sa.TextClause:
    return sa.text("x''" if op.get_bind().dialect.name == "sqlite" else "''")
