"""Reading ids as a stream, into the compact form that a version stores."""

from array import array
from collections.abc import Collection, Sequence

import numpy as np
from sqlalchemy import ColumnElement, Connection, Select, func, select

from multifr.data.arrays import Ints
from multifr.data.flat import Arrays, flatten
from multifr.data.ids import Digests, Directory, Names, StoredIds
from multifr.store.changelog import numbers_taken, visible
from multifr.store.database import Database, in_chunks, one_of
from multifr.store.entities.members import ITEMS, USERS, Side
from multifr.store.rows import MAX_BATCH
from multifr.store.schema import imports
from multifr.store.users.guests import IS_GUEST
from multifr.store.users.pseudonyms import Pseudonyms

_ROWS_AT_ONCE = 20_000

NewIds = dict[str, int] | tuple[Directory, Names]


def id_arrays(database: Database) -> Arrays:
    """All ids as they are now, to be written beside a model's arrays. They need not be of its snapshot's moment."""
    with database.read() as connection:
        (users, _), (items, names) = (read_ids(connection, side, visible(side.members)) for side in (USERS, ITEMS))
    return flatten(StoredIds(users, items, names), "ids-")


def read_new_ids(connection: Connection, side: Side, first: int, written: ColumnElement[bool] | None) -> NewIds:
    """From a key on: those that are `written`, or else all. A dictionary takes 200 bytes an id, so many are packed."""
    key = side.members.c.key
    # Adding 0 keeps the database from walking all the later keys.
    which = visible(side.members) & (key >= first) if written is None else written & (key + 0 >= first)
    some = select(key).where(which).limit(MAX_BATCH + 1).subquery()
    if connection.execute(select(func.count()).select_from(some)).scalar_one() > MAX_BATCH:
        return read_ids(connection, side, which)
    return dict(connection.execute(ids_where(side, which)).all())


def look_up_users(connection: Connection, ids: Sequence[str]) -> dict[str, int]:
    return dict(connection.execute(ids_where(USERS, USERS.members.c.id.in_(ids) & visible(USERS.members))).all())


def keys_of_items(connection: Connection, ids: Collection[str]) -> dict[str, int]:
    named = one_of(connection, ITEMS.members.c.id, list(ids)) & visible(ITEMS.members)
    return dict(connection.execute(ids_where(ITEMS, named)).all()) if ids else {}


def ids_of(connection: Connection, side: Side, keys: Ints) -> dict[int, str]:
    queries = (ids_where(side, side.members.c.key.in_(chunk)) for chunk in in_chunks(keys.tolist()))
    return {key: member_id for query in queries for member_id, key in connection.execute(query)}


def ids_where(side: Side, which: ColumnElement[bool]) -> Select[str, int]:
    """Guests are left out. A session must lead nowhere once it has expired, and versions are not rewritten for that."""
    found = select(side.members.c.id, side.members.c.key).where(which)
    return found.where(~IS_GUEST) if side is USERS else found


def read_ids(connection: Connection, side: Side, which: ColumnElement[bool]) -> tuple[Directory, Names]:
    """Users get no names."""
    table, digest = side.members, Digests(Pseudonyms.read(connection).secret).of
    keys, lengths, digests, text = array("i"), array("i"), bytearray(), bytearray()
    in_order = ids_where(side, which).order_by(table.c.key)
    with connection.execute(in_order, execution_options={"yield_per": _ROWS_AT_ONCE}) as rows:
        for part in rows.partitions():
            ids, their_keys = zip(*part, strict=True)
            keys.extend(their_keys)
            digests += b"".join(map(digest, ids))
            if side is ITEMS:
                encoded = [member_id.encode() for member_id in ids]
                lengths.extend(map(len, encoded))
                text += b"".join(encoded)
    staged = connection.scalar(select(func.min(table.c.key + 0)).where(table.c.batch.in_(select(imports.c.batch))))
    found = np.frombuffer(keys, np.int32)
    directory = Directory.of(digests, found, numbers_taken(connection, side.name) if staged is None else staged)
    return directory, Names.of(found[: len(lengths)], lengths, text)
