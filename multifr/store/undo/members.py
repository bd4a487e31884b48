"""Removing the users and items that undone imports added, and that nothing else needs."""

from collections.abc import Mapping, Sequence

import numpy as np
from sqlalchemy import ColumnElement, Connection, case, delete, exists, func, select, update

from multifr.data.arrays import Ints
from multifr.store.changelog import Change, note_rewritten, numbers_taken
from multifr.store.database import bulk_insert, in_chunks, one_of
from multifr.store.entities.history import former_labels
from multifr.store.entities.members import ITEMS, REMOVED, USERS, Side, drop_unused_labels, leave_groups
from multifr.store.imports.batch import Progress, StagedImport
from multifr.store.items.stock import note_stock
from multifr.store.schema import dates_ahead, interactions, item_contents, item_numbers, items, joined_sessions, users
from multifr.store.undo.history import count_undone
from multifr.store.undo.keeping import forget_fields
from multifr.store.undo.key_sets import ADDED, LISTED, read_keys
from multifr.store.undo.undo_tables import event_copies, import_history, key_sets, removed_users, sent_fields
from multifr.store.users.guests import IS_GUEST
from multifr.store.users.pseudonyms import Pseudonyms

_MEMBERS_PER_TURN = 5000
_IMPORT = import_history.c
_EMPTY_ITEM = {"title": None, "created_at": None, "former_groups": None, "catalogued": False}
_EMPTY_ITEM |= dict.fromkeys(("available", "offered", "in_stock"), True)


class ItemsInUse:
    """The items that have had an event since the oldest kept import. Events have no index by item."""

    def __init__(self) -> None:
        self.earliest: dict[int, float] = {}
        self._read_to: int | None = None

    def catch_up(self, connection: Connection) -> None:
        """First in a read, since that takes long, and then in each turn."""
        if self._read_to is None:
            self._read_to = (connection.scalar(select(func.min(_IMPORT.batch)).where(_IMPORT.is_kept)) or 1) - 1
        position = numbers_taken(connection, "position")
        for event in (interactions.c, event_copies.c):
            first = select(event.item_key, func.min(case((event.dated, event.occurred_at)))).group_by(event.item_key)
            for key, moment in connection.execute(first.where(event.batch.between(self._read_to + 1, position))):
                self.earliest[key] = min(self.earliest.get(key, np.inf), np.inf if moment is None else moment)
        self._read_to = position


def remove_unneeded(batch: StagedImport, undone: int, in_use: ItemsInUse, progress: Progress) -> None:
    for side in (USERS, ITEMS):
        keys = batch.database.fetch(_unlisted, side).tolist()
        if keys and side is ITEMS:
            batch.database.fetch(in_use.catch_up)
        for place, some in enumerate(in_chunks(keys, _MEMBERS_PER_TURN)):
            progress(f"Removing {side.name}s", place * _MEMBERS_PER_TURN, len(keys))
            with batch.paced(is_logged=True) as change:
                count = _remove_users(change, some) if side is USERS else _remove_items(change, some, in_use)
                count_undone(change.connection, undone, **{f"removed_{side.name}s": count})


def count_kept(connection: Connection, undone: int) -> dict[str, int]:
    """Of the members that it added, guests aside."""
    counts = {}
    for side, is_counted in ((USERS, ~IS_GUEST), (ITEMS, ~REMOVED)):
        added = read_keys(connection, side.name, ADDED, key_sets.c.batch == undone).tolist()
        still_there = select(func.count()).where(one_of(connection, side.members.c.key, added), is_counted)
        counts[f"kept_{side.name}s"] = connection.execute(still_there).scalar_one()
    return counts


def _unlisted(connection: Connection, side: Side) -> Ints:
    """Those that an undone import added, and no other lists."""
    of_undone = key_sets.c.batch.in_(select(_IMPORT.batch).where(_IMPORT.is_kept, _IMPORT.undone_at.is_not(None)))
    added = read_keys(connection, side.name, ADDED, of_undone)
    return np.setdiff1d(added, read_keys(connection, side.name, LISTED, ~of_undone), assume_unique=True)


def _never_sent(side: Side) -> ColumnElement[bool]:
    return ~exists().where(sent_fields.c.side == side.name, sent_fields.c.key == side.members.c.key)


def _remove_users(change: Change, keys: Sequence[int]) -> int:
    """Returns how many were no guests."""
    connection = change.connection
    unneeded = [
        ~exists().where(each.c.user_key == users.c.key) for each in (interactions, event_copies, joined_sessions)
    ]
    which = one_of(connection, users.c.key, keys), _never_sent(USERS), *unneeded
    gone = connection.execute(delete(users).where(*which).returning(users.c.key, users.c.id, IS_GUEST)).all()
    keys = [key for key, _, _ in gone]
    drop_unused_labels(connection, USERS, leave_groups(connection, USERS, keys))
    theirs = former_labels.c.side == USERS.name, one_of(connection, former_labels.c.member, keys)
    connection.execute(delete(former_labels).where(*theirs))
    connection.execute(delete(dates_ahead).where(one_of(connection, dates_ahead.c.user_key, keys)))
    forget_fields(connection, USERS.name, keys)
    note_removed(change, {key: user_id for key, user_id, _ in gone})
    return sum(not is_guest for _, _, is_guest in gone)


def note_removed(change: Change, ids: Mapping[int, str]) -> None:
    if ids:
        pseudonym = Pseudonyms.read(change.connection).of
        rows = [(key, pseudonym(user_id), change.position) for key, user_id in ids.items()]
        bulk_insert(change.connection, removed_users.name, removed_users.c.keys(), rows)
        note_rewritten(change.connection, ids)


def _remove_items(change: Change, keys: Sequence[int], in_use: ItemsInUse) -> int:
    """Each leaves its row, since lists that were served and running processes know it by its key."""
    connection = change.connection
    in_use.catch_up(connection)
    unused = one_of(connection, items.c.key, [key for key in keys if key not in in_use.earliest])
    emptied = update(items).values(**_EMPTY_ITEM, deleted=True, first_seen=None, batch=change.position)
    keys = connection.scalars(emptied.where(unused, ~REMOVED, _never_sent(ITEMS)).returning(items.c.key)).all()
    note_stock(connection, items.c.batch == change.position)
    drop_unused_labels(connection, ITEMS, leave_groups(connection, ITEMS, keys))
    for table in (item_contents, item_numbers):
        connection.execute(delete(table).where(one_of(connection, table.c.key, keys)))
    forget_fields(connection, ITEMS.name, keys)
    return len(keys)
