"""What a serving process reads to follow the change log."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sqlalchemy import Column, ColumnElement, Connection, bindparam, exists, func, select

from multifr.data.arrays import Ints
from multifr.data.contents import Contents
from multifr.data.groups import Grouping
from multifr.data.numbers import ItemNumbers
from multifr.scoring.live import EventChanges
from multifr.store.changelog import IS_IMPORT, visible, written_between
from multifr.store.database import read_integers
from multifr.store.entities.members import USERS, Side
from multifr.store.events.reading import read_events
from multifr.store.items.contents import read_contents
from multifr.store.items.numbers import follow_numbers
from multifr.store.rows import MAX_BATCH
from multifr.store.schema import changes, interactions, items, joined_sessions, rewritten_users, tombstones, users
from multifr.store.training.snapshot import read_grouping
from multifr.store.undo.undo_tables import import_history, removed_users
from multifr.store.users.erasure import erased_keys
from multifr.store.users.guests import IS_GUEST


def _last(position: Column[int]) -> ColumnElement[int]:
    return select(func.coalesce(func.max(position), 0)).scalar_subquery()


_AFTER: ColumnElement[int] = bindparam("after", type_=changes.c.position.type)
_UPTO: ColumnElement[int] = bindparam("upto", type_=changes.c.position.type)
_ADDED = written_between(interactions, _AFTER, _UPTO)
_SENT = written_between(interactions, _AFTER, _UPTO, ~IS_IMPORT)
_NEWS = select(
    _last(changes.c.position),
    exists().where(changes.c.position > _AFTER, IS_IMPORT),
    (_last(tombstones.c.batch) > _AFTER) | (_last(rewritten_users.c.position) > _AFTER),
    _last(users.c.batch) > _AFTER,
    _last(items.c.batch) > _AFTER,
    _last(joined_sessions.c.batch) > _AFTER,
    _last(import_history.c.undone_in) > _AFTER,
)


@dataclass(frozen=True)
class Span:
    """The changes after one position, up to and including another. Where a flag is false, they hold no such thing."""

    after: int
    upto: int
    has_import: bool = True
    has_rewrites: bool = True
    has_members: bool = True
    has_items: bool = True
    has_sessions: bool = True
    has_undo: bool = False

    @classmethod
    def since(cls, connection: Connection, after: int) -> Self:
        """Up to the head. Most changes only add an event, and this one question spares those for all else."""
        upto, imported, rewrites, of_users, of_items, joined, undo = connection.execute(_NEWS, {"after": after}).one()
        members = imported or of_users or of_items
        flags = imported, rewrites or undo, members, imported or of_items, members or joined or undo, undo
        return cls(after, upto, *map(bool, flags))

    def written(self, side: Side, *only: ColumnElement[bool]) -> ColumnElement[bool]:
        """The members that were created or changed."""
        return written_between(side.members, self.after, self.upto, *only)

    def keys(self, connection: Connection, side: Side) -> Ints:
        """Of those members, guests aside."""
        written = select(side.members.c.key).where(self.written(side))
        return read_integers(connection, written.where(~IS_GUEST) if side is USERS else written)[0]

    def ids(self, connection: Connection, side: Side, limit: int) -> list[str]:
        return list(connection.scalars(select(side.members.c.id).where(self.written(side)).limit(limit)))

    def erased_users(self, connection: Connection) -> list[int]:
        """Also those of earlier spans, if this one has any. To serving, those whom an undo removed are erased too."""
        if not self.has_rewrites:
            return []
        removed = connection.scalars(select(removed_users.c.user_key).where(removed_users.c.position > self.after))
        return [*removed, *erased_keys(connection, self.after).tolist()]

    def erased_ids(self, connection: Connection) -> list[tuple[int, float]]:
        """The pseudonym of each, and when it was erased. It need never have had a key."""
        stone = tombstones.c
        erased = select(stone.pseudonym, stone.erased_at).where(stone.batch > self.after, stone.batch <= self.upto)
        return [(*row,) for row in connection.execute(erased.order_by(stone.batch))] if self.has_rewrites else []

    def contents(self, connection: Connection, before: Contents) -> Contents:
        return read_contents(connection, written_between(items, self.after, self.upto), before)

    def grouping(
        self, connection: Connection, side: Side, attribute: str, before: Grouping | None, changed: Ints
    ) -> Grouping:
        """`before` itself where a batch has left it as it was, as a change of stock or title does."""
        if before is None:
            return read_grouping(connection, side, attribute)
        if len(changed) > MAX_BATCH:
            written = select(side.members.c.key).where(written_between(side.members, self.after, self.upto))
            return before.replacing(changed, read_grouping(connection, side, attribute, written))
        newer = read_grouping(connection, side, attribute, changed.tolist())
        same_members = before.membership.shape[0] == newer.membership.shape[0]
        if same_members and _labels_of(before, changed) == _labels_of(newer, changed):
            return before
        return before.replacing(changed, newer)

    def numbers(self, connection: Connection, before: ItemNumbers) -> ItemNumbers:
        return follow_numbers(connection, written_between(items, self.after, self.upto), before)

    def events(self, connection: Connection, *, imported: bool = True) -> EventChanges:
        """The `imported` ones may be left to be read later, but a rewritten user's come with all their others."""
        added = read_events(connection, _ADDED if imported else _SENT, after=self.after, upto=self.upto)
        current = added[:0]
        joins: Ints = np.empty((0, 2), np.int32)
        if not self.has_rewrites:
            return EventChanges(added, np.empty(0, np.int32), current, joins)
        # Also those of later spans, since what this one had of them may be gone.
        since = select(rewritten_users.c.user_key).where(rewritten_users.c.position > self.after)
        (rewritten,) = read_integers(connection, since)
        if len(rewritten):
            current = read_events(connection, interactions.c.user_key.in_(since) & visible(interactions))
            added, current = added[~np.isin(added.users, rewritten)], current[current.positions <= self.upto]
            link = joined_sessions.c
            joined = link.joined_in > self.after, link.guest_key.is_not(None)
            joins = read_integers(connection, select(link.user_key, link.guest_key).where(*joined)).T
        return EventChanges(added, np.union1d(rewritten, erased_keys(connection, self.after)), current, joins)


def _labels_of(grouping: Grouping, members: Ints) -> set[tuple[int, str]]:
    places, groups = grouping.membership[members].nonzero()
    return {(place, grouping.labels[group]) for place, group in zip(places.tolist(), groups.tolist(), strict=True)}
