"""Items' descriptions, vectors, metadata and numbers. Writers call these inside an exclusive transaction."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select

from multifr.data.arrays import Ints
from multifr.data.contents import Contents
from multifr.data.groups import fold
from multifr.data.terms import DESCRIPTION_CHARACTERS
from multifr.errors import InvalidInput
from multifr.store.database import stream_rows, upsert
from multifr.store.entities.members import spellings
from multifr.store.items.details import merged_metadata, stored_metadata
from multifr.store.rows import MAX_NUMBERS, Item
from multifr.store.schema import item_contents, item_numbers, items

VECTOR_TYPE = np.dtype("<f4")

NumbersPatch = Mapping[str, float | None] | None


def packed(vector: Sequence[float]) -> bytes:
    return np.asarray(vector, VECTOR_TYPE).tobytes()


def unpacked(vector: bytes) -> list[float]:
    """By way of text, a 32-bit 0.1 stays 0.1."""
    return [float(str(number)) for number in np.frombuffer(vector, VECTOR_TYPE)]


def set_texts(connection: Connection, field: str, texts: Mapping[int, str | None]) -> None:
    """Descriptions, or metadata as JSON."""
    _set(connection, [{"key": key, field: text or None} for key, text in texts.items()])


def set_vectors(connection: Connection, vectors: Mapping[int, Sequence[float] | None]) -> None:
    rows = [
        {"key": key, "vector": vector and packed(vector), "dimensions": vector and len(vector)}
        for key, vector in vectors.items()
    ]
    if rows:
        _set(connection, rows)
        check_dimensions(connection)


def patch_metadata(connection: Connection, keys: Mapping[str, int], rows: Sequence[Item]) -> None:
    given = [(keys[row.item_id], row) for row in rows if row.metadata != {}]
    texts = stored_metadata(connection, [key for key, _ in given])
    for key, row in given:
        texts[key] = merged_metadata(row.item_id, texts.get(key), row.metadata)
    set_texts(connection, "metadata", texts)


def _set(connection: Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        write = upsert(connection, item_contents)
        fields = {field: write.excluded[field] for field in rows[0] if field != "key"}
        connection.execute(write.on_conflict_do_update(index_elements=["key"], set_=fields), rows)


def check_dimensions(connection: Connection) -> None:
    fewest, most = (connection.scalar(select(end(item_contents.c.dimensions))) for end in (func.min, func.max))
    if fewest != most:
        raise InvalidInput(
            f"vector: some items would have {fewest:,} numbers and others {most:,}, but all need the same. "
            "To change the length, replace every vector at once, or first remove them with null."
        )


def stored_numbers(connection: Connection) -> dict[str, str]:
    """Each number's stored spelling, by its folded name."""
    return spellings(connection, item_numbers.c.name)


def patch_numbers(connection: Connection, patches: Sequence[tuple[int, NumbersPatch]]) -> None:
    names, values = stored_numbers(connection), {}
    for key, patch in patches:
        for name, value in (dict.fromkeys(names.values()) if patch is None else patch).items():
            if value is not None or fold(name) in names:
                values[key, names.setdefault(fold(name), name)] = value
    if values:
        same = item_numbers.c.key == bindparam("item"), item_numbers.c.name == bindparam("number")
        connection.execute(delete(item_numbers).where(*same), [{"item": key, "number": name} for key, name in values])
    if rows := [
        {"key": key, "name": name, "value": value} for (key, name), value in values.items() if value is not None
    ]:
        connection.execute(insert(item_numbers), rows)
        check_numbers(connection)


def check_numbers(connection: Connection) -> None:
    if len(stored_numbers(connection)) > MAX_NUMBERS:
        raise InvalidInput(
            f"numbers: items would have more than {MAX_NUMBERS} names in all. Remove one by setting it to null."
        )


def forget_contents(connection: Connection, key: int) -> None:
    for table in (item_contents, item_numbers):
        connection.execute(delete(table).where(table.c.key == key))


def read_contents(connection: Connection, written: ColumnElement[bool], before: Contents) -> Contents:
    """`before`, with the text and vectors of the `written` items as they are now."""
    return before.replacing(read_parts(connection, written))


def read_parts(connection: Connection, written: ColumnElement[bool]) -> list[tuple[Ints, Contents]]:
    """Those items' keys and contents, some thousands at a time."""
    description = func.substr(item_contents.c.description, 1, DESCRIPTION_CHARACTERS)
    wanted = select(items.c.key, items.c.title, description, item_contents.c.vector).where(written)
    joined = wanted.outerjoin_from(items, item_contents, item_contents.c.key == items.c.key)
    parts = []
    for part in stream_rows(connection, joined, 5000):
        keys, titles, descriptions, stored = zip(*part, strict=True)
        vectors = [None if vector is None else np.frombuffer(vector, VECTOR_TYPE) for vector in stored]
        parts.append((np.array(keys), Contents.of(titles, descriptions, vectors)))
    return parts
