"""What writes of users, items and logins leave for a later undo."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, insert, literal, select

from multifr.store.changelog import Change
from multifr.store.database import one_of, upsert
from multifr.store.schema import imports
from multifr.store.undo.key_sets import LISTED
from multifr.store.undo.undo_tables import import_history, overwritten, sent_fields

_ANY_IMPORT = select(exists().where(import_history.c.is_kept) | exists().select_from(imports))


def keep_overwritten(
    connection: Connection,
    batch: int,
    side: str,
    field: str,
    *which: ColumnElement[bool],
    **columns: ColumnElement[Any],
) -> None:
    """Comes just before an import changes the field. The `columns` are its `key` and its value."""
    rows = select(literal(batch), literal(side), literal(field), *columns.values()).where(*which)
    connection.execute(insert(overwritten).from_select(["batch", "side", "field", *columns], rows))


def note_sent(
    change: Change, side: str, members: Table, keys: Sequence[int], fields: Mapping[str, Sequence[int]]
) -> None:
    """No undo takes back what has been sent since. A field that ends in a dot stands for all that begin with it."""
    connection = change.connection
    if connection.scalar(_ANY_IMPORT):
        for field, its_keys in {LISTED: keys, **fields}.items():
            rows = select(literal(side), members.c.key, literal(field), literal(change.position))
            rows = rows.where(one_of(connection, members.c.key, its_keys))
            write = upsert(connection, sent_fields).from_select(sent_fields.c.keys(), rows)
            connection.execute(write.on_conflict_do_update(sent_fields.primary_key, set_={"position": change.position}))


def forget_fields(connection: Connection, side: str, keys: Sequence[int]) -> None:
    """Of members who are no more."""
    kept = overwritten.c.batch.in_(select(import_history.c.batch))
    connection.execute(
        delete(overwritten).where(kept, overwritten.c.side == side, one_of(connection, overwritten.c.key, keys))
    )
    connection.execute(
        delete(sent_fields).where(sent_fields.c.side == side, one_of(connection, sent_fields.c.key, keys))
    )


def login_numbers(logins: Iterable[tuple[str, float, int]]) -> list[int]:
    """What stands in a set of keys for each session, time and user."""
    texts = (f"{session}\0{float(at)!r}\0{user}".encode() for session, at, user in logins)
    return [int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 2 for text in texts]
