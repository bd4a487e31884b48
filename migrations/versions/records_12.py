"""Which items the shop has given, and the labels that deleted items get back."""

from collections import defaultdict

import sqlalchemy as sa
from alembic import op

revision = "records_12"
down_revision = "records_11"


def upgrade() -> None:
    op.create_table("catalogue_only", sa.Column("since", sa.Double(), primary_key=True))
    op.add_column("items", sa.Column("catalogued", sa.Boolean(), server_default=sa.text("false"), nullable=False))
    op.add_column("items", sa.Column("former_groups", sa.JSON(none_as_null=True)))
    op.add_column("staged_items", sa.Column("catalogued", sa.Boolean()))
    # How an item came is not known. One that has any field of its own, or no event, was given by the shop.
    op.execute(
        "UPDATE items SET catalogued = true WHERE title IS NOT NULL OR created_at IS NOT NULL OR NOT available "
        "OR key IN (SELECT member FROM item_groups) OR key IN (SELECT key FROM item_contents) "
        "OR key IN (SELECT key FROM item_numbers) "
        "OR key IN (SELECT key FROM items EXCEPT SELECT item_key FROM interactions)"
    )
    _remember_deleted_labels()


def _remember_deleted_labels() -> None:
    """Those that each lost last, as far back as the audit's history goes."""
    connection = op.get_bind()
    lost = sa.text(
        "SELECT member, attribute, label, changed_at FROM former_labels JOIN items ON key = member "
        "WHERE side = 'item' AND deleted AND label != '' ORDER BY changed_at DESC"
    )
    deleted_at: dict[int, float] = {}
    groups: defaultdict[int, dict[str, list[str]]] = defaultdict(dict)
    for member, attribute, label, changed_at in connection.execute(lost).all():
        # A deletion notes one attribute after the other.
        if changed_at > deleted_at.setdefault(member, changed_at) - 1:
            groups[member].setdefault(attribute, []).append(label)
    items = sa.table("items", sa.column("key"), sa.column("former_groups", sa.JSON()))
    for member, own in groups.items():
        connection.execute(items.update().where(items.c.key == member).values(former_groups=own))
