"""Users and items: their keys, labels and group memberships. Writers call these inside an exclusive transaction."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Executable,
    Table,
    bindparam,
    delete,
    false,
    func,
    insert,
    select,
    update,
)

from multifr.data.groups import fold
from multifr.errors import InvalidInput
from multifr.store import schema
from multifr.store.changelog import take_numbers, visible
from multifr.store.database import bulk_insert, in_chunks, one_of_parameter, packed
from multifr.store.entities import history
from multifr.store.imports.import_tables import staged_labels
from multifr.store.items.stock import note_stock
from multifr.store.rows import MAX_ATTRIBUTES, MAX_GROUPS_PER_ATTRIBUTE
from multifr.store.schema import labels


@dataclass(frozen=True)
class Side:
    name: str
    members: Table
    memberships: Table


USERS = Side("user", schema.users, schema.user_groups)
ITEMS = Side("item", schema.items, schema.item_groups)
REMOVED = schema.items.c.first_seen.is_(None)
"""An item that went with the import that added it. It is marked as deleted, but any write brings it back."""


def ensure_keys(
    connection: Connection, side: Side, ids: Iterable[str], batch: int, *, staging: bool = False
) -> dict[str, int]:
    """Each id's key. New members, and those that another batch has only staged, are written under `batch`.

    A `staging` import brings removed items back only when it is revealed.
    """
    table, wanted = side.members, list(dict.fromkeys(ids))
    keys: dict[str, int] = {}
    stored = _stored_members(connection.dialect.name, side, staging)
    for chunk in in_chunks(wanted):
        found = connection.execute(stored, {"batch": batch, "ids": packed(connection, chunk)}).all()
        keys.update((member, key) for member, key, _, _ in found)
        if hidden := [key for _, key, is_staged, _ in found if is_staged]:
            _adopt(connection, side, hidden, batch)
        if removed := [key for _, key, _, is_removed in found if is_removed]:
            back = update(table).where(table.c.key.in_(removed))
            connection.execute(back.values(deleted=False, first_seen=time.time(), batch=batch))
            note_stock(connection, table.c.key.in_(removed))
    if new := [member for member in wanted if member not in keys]:
        first = take_numbers(connection, side.name, len(new))
        keys.update(zip(new, range(first, first + len(new)), strict=True))
        history.note_arrivals(connection, side.name, range(first, first + len(new)), batch)
        alike = {"batch": batch} | ({"first_seen": time.time()} if side is ITEMS else {})
        rows = [(keys[member], member, *alike.values()) for member in new]
        bulk_insert(connection, table.name, ["key", "id", *alike], rows)
    return keys


@cache
def _stored_members(dialect: str, side: Side, staging: bool) -> Executable:
    table = side.members
    comes_back = REMOVED if side is ITEMS and not staging else false()
    stored = select(table.c.id, table.c.key, (table.c.batch != bindparam("batch")) & ~visible(table), comes_back)
    return stored.where(one_of_parameter(dialect, table.c.id, "ids"))


def _adopt(connection: Connection, side: Side, keys: Sequence[int], batch: int) -> None:
    """These members show from now on. The labels that an unfinished import gave them must wait for its end."""
    table = side.memberships
    given = select(labels.c.side, labels.c.attribute, table.c.member, labels.c.folded, labels.c.label)
    given = given.join(labels, labels.c.key == table.c.label).where(table.c.member.in_(keys))
    connection.execute(insert(staged_labels).from_select(staged_labels.c.keys(), given))
    leave_groups(connection, side, keys)
    touch(connection, side, keys, batch)


def touch(connection: Connection, side: Side, keys: Sequence[int], batch: int) -> None:
    """Has the processes that follow the log read these members again."""
    for chunk in in_chunks(keys):
        connection.execute(update(side.members).where(side.members.c.key.in_(chunk)).values(batch=batch))


def stored_attributes(connection: Connection, side: Side) -> dict[str, str]:
    """Each attribute's stored spelling, by its folded name."""
    return spellings(connection, labels.c.attribute, labels.c.side == side.name)


def spellings(connection: Connection, column: Column[str], *where: ColumnElement[bool]) -> dict[str, str]:
    """An indexed column's few names, by their folded forms: one seek each, where DISTINCT would read every row."""
    following = select(func.min(column)).where(*where)
    names, name = {}, connection.scalar(following)
    while name is not None:
        names[fold(name)] = name
        name = connection.scalar(following.where(column > name))
    return names


def ensure_labels(connection: Connection, side: Side, attribute: str, texts: Iterable[str]) -> dict[str, int]:
    """Each label's key, by its folded form. `attribute` is the stored spelling, where there is one."""
    spelt: dict[str, str] = {}
    for text in texts:
        spelt.setdefault(fold(text), text.strip())
    here = (labels.c.side == side.name) & (labels.c.attribute == attribute)
    keys: dict[str, int] = {}
    for chunk in in_chunks(list(spelt)):
        found = connection.execute(select(labels.c.folded, labels.c.key).where(here, labels.c.folded.in_(chunk)))
        keys.update((row.folded, row.key) for row in found)
    if new := [folded for folded in spelt if folded not in keys]:
        first = take_numbers(connection, "label", len(new))
        keys.update(zip(new, range(first, first + len(new)), strict=True))
        rows = [{"key": keys[folded], "folded": folded, "label": spelt[folded]} for folded in new]
        connection.execute(insert(labels).values(side=side.name, attribute=attribute), rows)
        if connection.execute(select(func.count()).where(here)).scalar_one() > MAX_GROUPS_PER_ATTRIBUTE:
            raise InvalidInput(
                f"groups: the attribute {attribute!r} would have more than {MAX_GROUPS_PER_ATTRIBUTE:,} groups. "
                "Use coarser groups."
            )
        if len(stored_attributes(connection, side)) > MAX_ATTRIBUTES:
            raise InvalidInput(
                f"groups: with {attribute!r}, {side.name}s would have more than {MAX_ATTRIBUTES} attributes. "
                "Remove one by setting it to null."
            )
    return keys


def set_groups(connection: Connection, side: Side, attribute: str, groups: Mapping[int, Sequence[str]]) -> None:
    """Replaces these members' labels in one attribute."""
    for chunk in in_chunks(history.already_there(connection, side.name, list(groups))):
        stored = folded_labels(connection, side, attribute, chunk)
        changed = [member for member in chunk if set(map(fold, groups[member])) != stored[member]]
        if changed:
            theirs = select(side.members.c.key).where(side.members.c.key.in_(changed))
            history.note_labels(connection, side.name, side.memberships, attribute, theirs)
    vacated = leave_groups(connection, side, list(groups), attribute)
    keys = ensure_labels(connection, side, attribute, (label for texts in groups.values() for label in texts))
    pairs = {(member, keys[fold(label)]) for member, texts in groups.items() for label in texts}
    if pairs:
        rows = [{"member": member, "label": label} for member, label in sorted(pairs)]
        connection.execute(insert(side.memberships), rows)
    drop_unused_labels(connection, side, vacated)


def folded_labels(
    connection: Connection, side: Side, attribute: str, members: Sequence[int]
) -> defaultdict[int, set[str]]:
    table, stored = side.memberships, defaultdict(set)
    # With the attribute in the WHERE clause, SQLite would walk its labels instead of these members.
    current = select(table.c.member, labels.c.attribute, labels.c.folded).join(labels, labels.c.key == table.c.label)
    for member, its_attribute, folded in connection.execute(current.where(table.c.member.in_(members))):
        if its_attribute == attribute:
            stored[member].add(folded)
    return stored


def leave_groups(connection: Connection, side: Side, members: Sequence[int], attribute: str | None = None) -> set[int]:
    """Takes members out of their groups in one attribute, or in all, and returns those groups' keys."""
    table = side.memberships
    leave = delete(table).returning(table.c.label)
    if attribute is not None:
        leave = leave.where(
            select(labels).where(labels.c.key == table.c.label, labels.c.attribute == attribute).exists()
        )
    return {
        label for chunk in in_chunks(members) for label in connection.scalars(leave.where(table.c.member.in_(chunk)))
    }


def drop_unused_labels(connection: Connection, side: Side, keys: Iterable[int]) -> None:
    """A label that nobody has any more must not count towards the limits, or outlive an erased user."""
    used = select(side.memberships).where(side.memberships.c.label == labels.c.key).exists()
    for chunk in in_chunks(list(keys)):
        connection.execute(delete(labels).where(labels.c.key.in_(chunk), ~used))


def groups_of(connection: Connection, side: Side, member: int) -> dict[str, list[str]]:
    query = select(labels.c.attribute, labels.c.label).join(side.memberships, side.memberships.c.label == labels.c.key)
    groups: dict[str, list[str]] = {}
    for attribute, label in sorted(connection.execute(query.where(side.memberships.c.member == member))):
        groups.setdefault(attribute, []).append(label)
    return groups
