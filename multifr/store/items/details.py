"""What a tile shows of an item: its title, numbers and metadata."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from multifr.errors import InvalidInput
from multifr.store.database import in_chunks
from multifr.store.rows import metadata_text
from multifr.store.schema import item_contents, item_numbers, items


class ItemDetails(NamedTuple):
    """`metadata` is JSON."""

    title: str | None
    numbers: dict[str, float]
    metadata: str


def merged_metadata(item_id: str, stored: str | None, patch: Mapping[str, Any] | None) -> str | None:
    """Names that are left out stay, and null removes one, or all."""
    merged = {} if patch is None else json.loads(stored or "{}") | dict(patch)
    kept = {name: value for name, value in merged.items() if value is not None}
    try:
        return metadata_text(kept) if kept else None
    except ValueError as error:
        raise InvalidInput(f"metadata of the item {item_id!r}: {error}.") from None


def stored_metadata(connection: Connection, keys: Sequence[int]) -> dict[int, str | None]:
    stored = select(*item_contents.c["key", "metadata"])
    return {
        key: text
        for some in in_chunks(keys)
        for key, text in connection.execute(stored.where(item_contents.c.key.in_(some)))
    }


def read_details(connection: Connection, item_ids: Sequence[str]) -> dict[str, ItemDetails]:
    described = select(items.c.key, items.c.id, items.c.title, item_contents.c["metadata"])
    described = described.outerjoin_from(items, item_contents, item_contents.c.key == items.c.key)
    found = {}
    for some in in_chunks(item_ids):
        by_key = {}
        for key, item_id, title, metadata in connection.execute(described.where(items.c.id.in_(some))):
            found[item_id] = by_key[key] = ItemDetails(title, {}, metadata or "{}")
        for key, name, value in connection.execute(select(item_numbers).where(item_numbers.c.key.in_(by_key))):
            by_key[key].numbers[name] = value
    return found
