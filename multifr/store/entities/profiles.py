"""Writing and reading single users and items."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select, update

from multifr.data.groups import fold
from multifr.errors import NotFound
from multifr.store.changelog import Change, logged, visible
from multifr.store.database import Database, in_chunks
from multifr.store.entities import members
from multifr.store.entities.listing import read_items
from multifr.store.entities.members import ITEMS, USERS, Side
from multifr.store.items import contents
from multifr.store.items.catalogue import is_catalogue_only, settle_catalogue
from multifr.store.items.stock import note_stock
from multifr.store.rows import Item, User
from multifr.store.schema import interactions, items
from multifr.store.undo.keeping import note_sent
from multifr.store.undo.key_sets import GROUPS, NUMBERS
from multifr.store.users.preferences import is_personalised, set_preferences

GroupsPatch = Mapping[str, str | list[str] | None] | None

_ON_SALE = {"available": True, "offered": True, "in_stock": True}
_GIVEN = {"deleted": False, "catalogued": True}


def upsert_users(database: Database, rows: Sequence[User]) -> None:
    with logged(database) as change:
        keys = members.ensure_keys(change.connection, USERS, (row.user_id for row in rows), change.position)
        members.touch(change.connection, USERS, list(keys.values()), change.position)
        _patch_groups(change.connection, USERS, groups := [(keys[row.user_id], row.groups) for row in rows])
        note_sent(change, USERS.name, USERS.members, list(keys.values()), _patched(GROUPS, groups))
        said = {
            keys[row.user_id]: row.personalise is not False for row in rows if "personalise" in row.model_fields_set
        }
        set_preferences(change.connection, said, change.position)


def upsert_items(database: Database, rows: Sequence[Item]) -> None:
    with logged(database) as change:
        connection = change.connection
        keys = members.ensure_keys(connection, ITEMS, (row.item_id for row in rows), change.position)
        unknown = select(items.c.key).where(~items.c.catalogued)
        widens = any(
            connection.scalar(unknown.where(items.c.key.in_(some))) is not None for some in in_chunks([*keys.values()])
        )
        given: defaultdict[str, dict[int, Any]] = defaultdict(dict)
        for row in rows:
            for field, value in (_given_fields(row) | {"batch": change.position} | _GIVEN).items():
                given[field][keys[row.item_id]] = value
        numbers, groups = ([(keys[row.item_id], getattr(row, part)) for row in rows] for part in ("numbers", "groups"))
        sent = {field: list(values) for field, values in given.items() if field not in ("batch", "available")}
        if with_metadata := [keys[row.item_id] for row in rows if row.metadata != {}]:
            sent["metadata"] = with_metadata
        note_sent(
            change, ITEMS.name, items, [*keys.values()], sent | _patched(NUMBERS, numbers) | _patched(GROUPS, groups)
        )
        contents.set_texts(connection, "description", given.pop("description", {}))
        contents.set_vectors(connection, given.pop("vector", {}))
        contents.patch_metadata(connection, keys, rows)
        contents.patch_numbers(connection, numbers)
        for field, values in given.items():
            assign = update(items).where(items.c.key == bindparam("item")).values({field: bindparam("new")})
            connection.execute(assign, [{"item": key, "new": value} for key, value in values.items()])
        note_stock(connection, items.c.batch == change.position)
        restore_groups(connection, items.c.batch == change.position)
        _patch_groups(connection, ITEMS, groups)
        if widens and not is_catalogue_only(connection):
            settle_catalogue(change)


def _patched(prefix: str, patches: Sequence[tuple[int, Mapping[str, Any] | None]]) -> dict[str, list[int]]:
    """The members by each field that their patch gives."""
    keys = defaultdict(list)
    for key, patch in patches:
        for name in [""] if patch is None else patch:
            keys[prefix + fold(name)].append(key)
    return keys


def restore_groups(connection: Connection, written: ColumnElement[bool]) -> None:
    """Follows every write that may bring deleted items back, before it sets their groups."""
    back = written, ~items.c.deleted, items.c.former_groups.is_not(None)
    if former := connection.execute(select(items.c.key, items.c.former_groups).where(*back)).all():
        _patch_groups(connection, ITEMS, [(key, groups) for key, groups in former])
        connection.execute(update(items).where(*back).values(former_groups=None))


def _given_fields(row: Item) -> dict[str, Any]:
    plain = row.model_fields_set - {"item_id", "groups", "numbers", "metadata"}
    fields = {field: getattr(row, field) for field in plain}
    if row.created_at:
        fields["created_at"] = row.created_at.timestamp()
    if "available" in fields:
        # A no is taken for sold out, so that no file of statuses alone undoes it.
        fields |= dict.fromkeys(("available", "in_stock"), False) if row.available is False else _ON_SALE
    return fields


def _patch_groups(connection: Connection, side: Side, patches: Sequence[tuple[int, GroupsPatch]]) -> None:
    spellings = members.stored_attributes(connection, side)
    by_attribute: dict[str, dict[int, list[str]]] = {}
    for member, patch in patches:
        for name, value in (dict.fromkeys(spellings.values()) if patch is None else patch).items():
            texts = [value] if isinstance(value, str) else value or []
            if texts or fold(name) in spellings:
                attribute = spellings.setdefault(fold(name), name)
                by_attribute.setdefault(attribute, {})[member] = [text for text in texts if text.strip()]
    for attribute, groups in by_attribute.items():
        members.set_groups(connection, side, attribute, groups)


def find(connection: Connection, side: Side, member_id: str) -> Row[Any]:
    table = side.members
    row = connection.execute(select(table).where(table.c.id == member_id, visible(table))).one_or_none()
    if row is None or (side is ITEMS and row.deleted):
        raise NotFound(f"There is no {side.name} {member_id!r}. Check the id, or add it with POST /{side.name}s.")
    return row


def get_user(connection: Connection, user_id: str) -> dict[str, Any]:
    key = find(connection, USERS, user_id).key
    count = connection.scalar(select(func.count()).where(interactions.c.user_key == key, visible(interactions)))
    groups = {name: texts[0] for name, texts in members.groups_of(connection, USERS, key).items()}
    return {
        "user_id": user_id,
        "groups": groups,
        "interactions": count,
        "personalise": is_personalised(connection, key),
    }


def events_of(connection: Connection, user_id: str, limit: int) -> tuple[list[dict[str, Any]], set[str]]:
    """The user's newest events, and the items of all of theirs."""
    events = interactions.c
    theirs = (
        select(items.c.id.label("item_id"))
        .join(interactions, items.c.key == events.item_key)
        .where(events.user_key == find(connection, USERS, user_id).key, visible(interactions))
    )
    details = theirs.add_columns(*events["event_type", "positive", "returned", "value", "occurred_at"])
    newest = details.order_by(events.occurred_at.desc().nulls_last(), events.batch.desc()).limit(limit)
    return list(map(dict, connection.execute(newest).mappings())), set(connection.scalars(theirs.distinct()))


def titles_of(connection: Connection, item_ids: Collection[str]) -> dict[str, str]:
    titled = select(items.c.id, items.c.title).where(items.c.id.in_(item_ids), items.c.title != "")
    return dict(connection.execute(titled).all())


def existing_items(connection: Connection, item_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(select(items.c.id).where(items.c.id.in_(item_ids), ~items.c.deleted, visible(items))))


def get_item(connection: Connection, item_id: str) -> dict[str, Any]:
    key = find(connection, ITEMS, item_id).key
    return read_items(connection, items.c.key == key, 1)[key]


def delete_item(database: Database, item_id: str) -> None:
    """Its interactions stay, since they say what its buyers like. An upsert brings it back, with its groups."""
    with logged(database) as change:
        key = find(change.connection, ITEMS, item_id).key
        empty_item(change, key)
        emptied = ("deleted", "title", "created_at", "description", "vector", "metadata", NUMBERS, GROUPS)
        note_sent(change, ITEMS.name, items, [key], dict.fromkeys(emptied, (key,)))


def empty_item(change: Change, key: int) -> None:
    connection = change.connection
    emptied = {"deleted": True, "title": None, "created_at": None, "batch": change.position}
    groups = members.groups_of(connection, ITEMS, key)
    connection.execute(update(items).where(items.c.key == key).values(**emptied, former_groups=groups))
    note_stock(connection, items.c.key == key)
    _patch_groups(connection, ITEMS, [(key, None)])
    contents.forget_contents(connection, key)
