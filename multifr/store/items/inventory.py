"""Reading the items for serving: all that have changed since an earlier reading, or a few as a patch."""

from collections import defaultdict

import numpy as np
from sqlalchemy import Connection, select

from multifr.data.arrays import Mask
from multifr.data.catalogue import Catalogue
from multifr.data.contents import Contents
from multifr.data.flat import Arrays, flatten
from multifr.data.groups import fold, same_groupings
from multifr.data.inventory import Inventory, StoredInventory
from multifr.data.patch import Patch, PatchedItem
from multifr.ranking.model import ServingModel
from multifr.scoring import pool
from multifr.scoring.signals import Text
from multifr.scoring.signals.terms import Postings, TermTable
from multifr.store.changelog import head, numbers_taken
from multifr.store.database import Database, in_chunks, read_integers
from multifr.store.entities.ids import id_arrays
from multifr.store.entities.members import ITEMS, stored_attributes
from multifr.store.items.contents import read_parts, stored_numbers
from multifr.store.items.numbers import DATE
from multifr.store.items.stock import IN_STOCK
from multifr.store.schema import item_groups, item_numbers, items, labels
from multifr.store.serving.updates import Span
from multifr.store.training.snapshot import read_available


def record_arrays(database: Database, model: ServingModel) -> Arrays:
    """What is written beside a model's arrays, for workers to share: the ids, and the catalogue with its terms."""
    inventory = database.fetch(read_inventory, Inventory())
    arrays, text = flatten(StoredInventory.of(inventory), "inventory-"), model.scoring.signals.get(Text.kind)
    if isinstance(text, Text):
        catalogue = inventory.catalogue
        postings = Postings.of(catalogue.padded(len(catalogue.available) + pool.room_for_patches(catalogue)))
        arrays |= flatten(
            TermTable.of(postings, text.loyalties, inventory.position), f"scoring-signals-{Text.kind}-table-"
        )
    return {**arrays, **id_arrays(database)}


def read_inventory(
    connection: Connection, before: Inventory, *, contents: bool = True, numbers: bool = True
) -> Inventory:
    """A part that has not changed stays the same object, as do the `contents` or `numbers` that are not wanted."""
    span, old = Span(before.position, head(connection)), before.catalogue
    keys = span.keys(connection, ITEMS)
    # An unfinished or abandoned import takes keys and changes no item, and a version has a row for every key.
    if not len(keys) and len(old.available) == numbers_taken(connection, ITEMS.name):
        return Inventory(span.upto, old, before.numbers)
    groups = {
        attribute: span.grouping(connection, ITEMS, attribute, old.groups.get(attribute), keys)
        for attribute in sorted(stored_attributes(connection, ITEMS).values())
    }
    new = Catalogue(
        _available(connection, span, old.available),
        {attribute: grouping for attribute, grouping in groups.items() if grouping.labels},
        span.contents(connection, old.contents) if contents else old.contents,
    )
    same = new.available is old.available and new.contents is old.contents and same_groupings(new.groups, old.groups)
    return Inventory(
        span.upto, old if same else new, span.numbers(connection, before.numbers) if numbers else before.numbers
    )


def _available(connection: Connection, span: Span, before: Mask) -> Mask:
    if span.after == 0:
        return read_available(connection)
    available = np.pad(before, (0, numbers_taken(connection, ITEMS.name) - len(before)))
    keys, flags = read_integers(connection, select(items.c.key, IN_STOCK).where(span.written(ITEMS)))
    available[keys] = flags
    return before if np.array_equal(available, before) else available


def read_patch(connection: Connection, span: Span, inventory: Inventory, most: int) -> Patch | None:
    """None if more than `most` items were written, or one beyond the spare rows, or if a name has come or gone."""
    found = connection.execute(select(items.c.key, IN_STOCK, DATE).where(span.written(ITEMS)).limit(most + 1)).all()
    if not found:
        return Patch({}, (), ())
    attributes, names = inventory.catalogue.groups.keys(), inventory.numbers.by_name.keys()
    if (
        len(found) > most
        or max(row.key for row in found)
        >= len(inventory.catalogue.available) + pool.room_for_patches(inventory.catalogue)
        or attributes != set(stored_attributes(connection, ITEMS).values())
        or names != stored_numbers(connection).keys()
    ):
        return None
    groups: defaultdict[int, dict[str, list[str]]] = defaultdict(dict)
    numbers: defaultdict[int, dict[str, float]] = defaultdict(dict)
    labelled = select(item_groups.c.member, labels.c.attribute, labels.c.label)
    labelled = labelled.join(labels, labels.c.key == item_groups.c.label)
    for keys in in_chunks([row.key for row in found]):
        for key, attribute, label in connection.execute(labelled.where(item_groups.c.member.in_(keys))):
            groups[key].setdefault(attribute, []).append(label)
        for key, name, value in connection.execute(select(item_numbers).where(item_numbers.c.key.in_(keys))):
            numbers[key][fold(name)] = value
    rows = {key: PatchedItem(bool(available), date, groups[key], numbers[key]) for key, available, date in found}
    ascending = np.sort([row.key for row in found])
    parts = [(ascending.searchsorted(keys), part) for keys, part in read_parts(connection, span.written(ITEMS))]
    patch = Patch(rows, attributes, names, Contents().replacing(parts))
    width = patch.catalogue.contents.vectors.shape[1]
    return patch if width in (0, inventory.catalogue.contents.vectors.shape[1]) else None
