"""The limits that only the file and the store together can pass. A dry run meets them as the import does."""

from collections.abc import Collection

import numpy as np
from sqlalchemy import Connection, select

from multifr.data.groups import fold
from multifr.errors import InvalidInput
from multifr.store.database import read_integers
from multifr.store.entities import members
from multifr.store.entities.members import ITEMS, USERS, Side
from multifr.store.imports.workspace import Workspace
from multifr.store.items import contents
from multifr.store.rows import MAX_NUMBERS
from multifr.store.schema import item_contents, labels

_OF_KEYED = "JOIN keys USING (side, id) WHERE side = ?"


def check_limits(connection: Connection, workspace: Workspace) -> None:
    """What the import replaces still counts, since old and new are stored side by side until it ends."""
    for side in (USERS, ITEMS):
        _check_groups(connection, workspace, side)
    named = workspace.run("SELECT DISTINCT name FROM numbers JOIN keys USING (id) WHERE side = 'item'")
    _check_names("numbers", {name for (name,) in named}, contents.stored_numbers(connection), MAX_NUMBERS)
    _check_vectors(connection, workspace)


def _check_names(what: str, given: Collection[str], stored: Collection[str], most: int) -> None:
    if (new := sorted(name for name in given if fold(name) not in stored)) and len(new) + len(stored) > most:
        raise InvalidInput(
            f"{what}: with {', '.join(map(repr, new))} there would be more than {most} names in all. "
            "Leave some out, or first remove a stored one by setting it to null."
        )


def _check_groups(connection: Connection, workspace: Workspace, side: Side) -> None:
    stored, most = members.stored_attributes(connection, side), members.MAX_GROUPS_PER_ATTRIBUTE
    given = f"SELECT attribute, list(DISTINCT folded) FROM labels {_OF_KEYED} AND folded IS NOT NULL GROUP BY attribute"
    groups = dict(workspace.run(given, side.name))
    _check_names(f"The {side.name}s' attributes", groups, stored, members.MAX_ATTRIBUTES)
    for name, folded in groups.items():
        here = labels.c.side == side.name, labels.c.attribute == stored.get(fold(name), name)
        if len({*folded, *connection.scalars(select(labels.c.folded).where(*here))}) > most:
            raise InvalidInput(
                f"groups: with those that are stored, {name!r} would have more than {most:,} groups. Use coarser ones."
            )


def _check_vectors(connection: Connection, workspace: Workspace) -> None:
    with_vector = f"FROM members {_OF_KEYED} AND vector IS NOT NULL"
    for (digits,) in workspace.run(f"SELECT length(vector) {with_vector} LIMIT 1", ITEMS.name):
        length, stored = digits // 2 // contents.VECTOR_TYPE.itemsize, item_contents.c.dimensions
        keys, lengths = read_integers(
            connection, select(item_contents.c.key, stored).where((stored < length) | (stored > length))
        )
        if (
            len(keys)
            and (left := ~np.isin(keys, workspace.run(f"SELECT list(key) {with_vector}", ITEMS.name)[0][0])).any()
        ):
            raise InvalidInput(
                f"vector: {left.sum():,} other items would keep {lengths[0]:,} numbers, and the file's have "
                f"{length:,}, but all need the same. Replace every vector at once, or first remove them with null."
            )
