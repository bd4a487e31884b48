"""The stored records as arrays, for training, evaluation and the audit."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection, Select, exists, select

from multifr.data.arrays import Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.contents import Contents
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.data.groups import Grouping
from multifr.store.changelog import head, numbers_taken, visible
from multifr.store.database import Database, in_chunks, read_integers
from multifr.store.entities.members import ITEMS, USERS, Side, stored_attributes
from multifr.store.events.reading import read_events
from multifr.store.items.catalogue import read_products
from multifr.store.items.contents import read_contents
from multifr.store.items.stock import IN_STOCK, ON_SALE
from multifr.store.schema import imports, interactions, items, labels, rewritten_users


@dataclass(frozen=True)
class LoadedRecords:
    position: int
    data: Dataset
    events: Events


def take_snapshot(database: Database) -> LoadedRecords:
    with database.read() as connection:
        shape = numbers_taken(connection, USERS.name), numbers_taken(connection, ITEMS.name)
        events = read_events(connection, visible(interactions))
        catalogue, user_groups = read_catalogue(connection), read_groupings(connection, USERS)
        data = Dataset.of(*events.matrices(shape), user_groups, catalogue)
        return LoadedRecords(head(connection), data, events)


def read_catalogue(connection: Connection) -> Catalogue:
    contents = read_contents(connection, visible(items), Contents())
    return Catalogue(
        read_available(connection), read_groupings(connection, ITEMS), contents, products=read_products(connection)
    )


def read_available(connection: Connection, catalogue_only: bool | None = None) -> Mask:
    """By item key. `catalogue_only` stands in for the rule in force."""
    in_stock = {None: IN_STOCK, True: ON_SALE & items.c.catalogued, False: ON_SALE}[catalogue_only]
    available = np.zeros(numbers_taken(connection, ITEMS.name), np.bool_)
    (keys,) = read_integers(connection, select(items.c.key).where(in_stock, visible(items)))
    available[keys] = True
    return available


def read_grouping(
    connection: Connection, side: Side, attribute: str, among: Select[Any] | list[int] | None = None
) -> Grouping:
    """By member key, for all members or those whose keys are `among`. It has only their labels, sorted."""
    here = (labels.c.side == side.name) & (labels.c.attribute == attribute)
    table = side.memberships
    memberships = select(table).join(labels, labels.c.key == table.c.label).where(here)
    if among is not None:
        memberships = select(table).where(
            table.c.member.in_(among), exists().where(labels.c.key == table.c.label, here)
        )
    if connection.scalar(select(imports.c.batch).limit(1)) is not None:
        memberships = memberships.where(~exists().where(side.members.c.key == table.c.member, ~visible(side.members)))
    members, label_keys = read_integers(connection, memberships)
    used, codes = np.unique(label_keys, return_inverse=True)
    names = {
        row.key: (row.folded, row.label)
        for chunk in in_chunks(used.tolist())
        for row in connection.execute(select(labels).where(labels.c.key.in_(chunk)))
    }
    order = sorted(range(len(used)), key=lambda code: names[used[code]])
    texts = [names[used[code]][1] for code in order]
    return Grouping.from_pairs(texts, members, np.argsort(order)[codes], numbers_taken(connection, side.name))


def read_groupings(connection: Connection, side: Side, only: Collection[str] | None = None) -> dict[str, Grouping]:
    attributes = sorted(name for name in stored_attributes(connection, side).values() if only is None or name in only)
    groupings = {attribute: read_grouping(connection, side, attribute) for attribute in attributes}
    return {attribute: grouping for attribute, grouping in groupings.items() if grouping.labels}


def read_user_groups(connection: Connection, keys: range, users: Ints) -> dict[str, Grouping]:
    """With a row for each of `users`, who lie in that range."""
    key = USERS.members.c.key
    among = select(key).where(key >= keys.start, key < keys.stop)
    names = stored_attributes(connection, USERS).values()
    whole = ((name, read_grouping(connection, USERS, name, among)) for name in names)
    return {name: Grouping(each.labels, each.membership[users]) for name, each in whole}


def read_present(connection: Connection, keys: range, position: int) -> Mask:
    """Which of the keys had a user or a guest at that position."""
    key, rewritten = USERS.members.c.key, rewritten_users.c
    # A guest who has joined a user since is among these, and the version must know what it has counted of them.
    left_since = select(rewritten.user_key).where(rewritten.position > position)
    left_since = left_since.where(rewritten.user_key.between(keys.start, keys.stop - 1))
    present = np.zeros(len(keys), np.bool_)
    for query in (select(key).where(key.between(keys.start, keys.stop - 1)), left_since):
        present[read_integers(connection, query)[0] - keys.start] = True
    return present
