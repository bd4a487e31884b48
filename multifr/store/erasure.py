"""Erasing a user. Versions and logs know only the key, which then leads to nobody."""

import hashlib
import sqlite3
from collections.abc import Iterable
from contextlib import closing

from sqlalchemy import Connection, delete, func, insert, select

from multifr.errors import NotFound
from multifr.store import history, members
from multifr.store.changelog import logged
from multifr.store.database import Database, in_chunks
from multifr.store.members import USERS
from multifr.store.schema import erasures, interactions, users


def id_hash(user_id: str) -> bytes:
    return hashlib.sha256(user_id.encode()).digest()


def erase_user(database: Database, user_id: str) -> int:
    """Returns the key that the user had."""
    with logged(database) as change:
        connection = change.connection
        # Also a user whom an import has only staged, who would otherwise appear after the erasure.
        key: int | None = connection.scalar(select(users.c.key).where(users.c.id == user_id))
        if key is None:
            raise NotFound(f"There is no user {user_id!r}. Check the id; any lists served to it have been erased.")
        connection.execute(delete(interactions).where(interactions.c.user_key == key))
        members.drop_unused_labels(connection, USERS, members.leave_groups(connection, USERS, [key]))
        history.forget_labels(connection, USERS.name, key)
        connection.execute(delete(users).where(users.c.key == key))
        tombstone = {"user_key": key, "id_hash": id_hash(user_id), "erased_at": change.received_at}
        connection.execute(insert(erasures).values(batch=change.position, **tombstone))
    empty_write_ahead_log(database, patience=1)
    return key


def empty_write_ahead_log(database: Database, patience: float = 0) -> bool:
    """SQLite's log still holds erased rows. False if a long read is in the way, or the disk fails."""
    if not database.is_sqlite:
        return True
    try:
        with closing(sqlite3.connect(str(database.engine.url.database), timeout=patience)) as connection:
            return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.OperationalError:
        return False


def erased_at(connection: Connection, user_ids: Iterable[str]) -> dict[str, float]:
    """When each of these ids was last erased, for those that were."""
    if connection.scalar(select(erasures.c.user_key).limit(1)) is None:
        return {}
    by_hash = {id_hash(user_id): user_id for user_id in user_ids}
    latest = select(erasures.c.id_hash, func.max(erasures.c.erased_at)).group_by(erasures.c.id_hash)
    return {
        by_hash[hashed]: moment
        for chunk in in_chunks(list(by_hash))
        for hashed, moment in connection.execute(latest.where(erasures.c.id_hash.in_(chunk)))
    }
