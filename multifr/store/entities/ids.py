"""Reading ids as a stream, into the compact form that a version stores."""

from array import array

import numpy as np
from sqlalchemy import ColumnElement, Connection, Select, func, select

from multifr.data.flat import Arrays, flatten
from multifr.data.ids import Digests, Directory, Names, StoredIds
from multifr.store.changelog import numbers_taken, visible
from multifr.store.database import Database
from multifr.store.entities.members import ITEMS, USERS, Side
from multifr.store.schema import imports
from multifr.store.users.guests import IS_GUEST
from multifr.store.users.pseudonyms import Pseudonyms

_ROWS_AT_ONCE = 20_000


def id_arrays(database: Database) -> Arrays:
    """All ids as they are now, to be written beside a model's arrays. They need not be of its snapshot's moment."""
    with database.read() as connection:
        (users, _), (items, names) = (read_ids(connection, side, visible(side.members)) for side in (USERS, ITEMS))
    return flatten(StoredIds(users, items, names), "ids-")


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
