"""After any undos, a store holds what it would hold if those imports had never been made.

The model is the same store, emptied and given only the other writes.
"""

import random
from contextlib import suppress

import pandas as pd
import pytest

from multifr.data.groups import fold
from multifr.store.entities.profiles import upsert_items, upsert_users
from multifr.store.events.interactions import add_interactions
from multifr.store.imports.guests import join_guests
from multifr.store.imports.storing import preview_workspace, silently, store_workspace
from multifr.store.imports.workspace import open_workspace
from multifr.store.items.contents import packed
from multifr.store.rows import Interaction, Item, User, metadata_text
from multifr.store.undo import events, fields, logins, members
from multifr.store.undo.undoing import undo_import
from multifr.store.users.guests import guest_id
from tests.importing.stored import contents, empty

NOON = 1_704_110_400
USERS, ITEMS = ["ann", "bo", "cy"], list("abcd")


@pytest.fixture(autouse=True)
def _several_turns(monkeypatch):
    for module, name in (
        (events, "_REBUILT_PER_TURN"),
        (events, "_REMOVED_PER_TURN"),
        (logins, "_SESSIONS_PER_TURN"),
        (members, "_MEMBERS_PER_TURN"),
        (fields, "_MEMBERS_PER_TURN"),
    ):
        monkeypatch.setattr(module, name, 3)


def some_events(chance, world):
    """Each is one of the few that happened, with some of its fields."""
    rows = []
    for place in chance.sample(range(len(world)), chance.randint(1, 5)):
        user, item = world[place]
        row = {"item_id": item, "timestamp": NOON + 300_000 * place, "positive": True}
        if place % 3 == 0:
            who = {"user_id": user, "session_id": f"of {user}"}
            row |= {name: who[name] for name in chance.choice([["session_id"], ["session_id"], who])}
        else:
            row |= {"user_id": user, "event_type": "purchase", "order_id": f"o{place}"}
            row["positive"] = chance.random() < 0.8
        for name, value in (("revenue", chance.choice([5.0, 10.0])), ("value", 1.0), ("event_id", f"e{place}")):
            if chance.random() < 0.3 and (name != "event_id" or place % 3):
                row[name] = value
        rows.append(row)
    return rows


def some_items(chance):
    choices = {
        "title": ["Hat", "Cap"],
        "description": ["Red", "Blue"],
        "available": [True, False],
        "created_at": [NOON, NOON + 1],
        "vector": [[1.0, 2.0], [3.0, 4.0]],
        "metadata": [{"url": "/hat"}, {"url": "/cap"}],
        "numbers": [{"price": 1.0}, {"price": 2.0}],
        "groups": [{"genre": ["War"]}, {"genre": ["War", "Noir"]}, {"genre": []}],
    }
    given = chance.sample(list(choices), chance.randint(0, 5))
    return [
        {"item_id": item} | {name: chance.choice(choices[name]) for name in given}
        for item in chance.sample(ITEMS, chance.randint(1, 3))
    ]


def some_users(chance):
    return [
        {"user_id": user, "groups": {"gender": chance.choice(["F", "M", None])}} for user in chance.sample(USERS, 2)
    ]


def fill(workspace, kind, rows):
    if kind == "interactions":
        guests = [
            {"user_id": guest_id(row.get("session_id", "")), "event_type": "", "order_id": ""} | row for row in rows
        ]
        workspace.append("events", pd.DataFrame(guests, dtype=object).replace({float("nan"): None}))
        join_guests(workspace)
        return
    side = kind[:-1]
    for row in rows:
        its = side, row[f"{side}_id"]
        own = *map(row.get, ("title", "description", "created_at", "available")), row.get("available") or None
        workspace.run(
            "INSERT INTO members (side, id, title, description, created_at, in_stock, offered, vector, metadata) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(*its, *own, packed(row["vector"]).hex() if "vector" in row else None),
            metadata_text(row["metadata"]) if "metadata" in row else None,
        )
        for name, value in row.get("numbers", {}).items():
            workspace.run("INSERT INTO numbers VALUES (?, ?, ?)", its[1], name, value)
        for name, labels in row.get("groups", {}).items():
            for label in (labels if side == "item" else [labels]) or [None]:
                workspace.run(
                    "INSERT INTO labels VALUES (?, ?, ?, NULL, ?, ?)", side, name, its[1], label, label and fold(label)
                )


def write(store, is_file, kind, rows, *, preview=False):
    if not is_file:
        send, row = {
            "interactions": (add_interactions, Interaction),
            "items": (upsert_items, Item),
            "users": (upsert_users, User),
        }[kind]
        return send(store.records, [row(**each) for each in rows])
    with open_workspace() as workspace:
        fill(workspace, kind, rows)
        return (preview_workspace if preview else store_workspace)(store.records, workspace)


def undo(store, import_id, chance):
    """It is first stopped somewhere."""
    steps = iter(range(chance.randrange(8)))
    with suppress(StopIteration):
        undo_import(store.records, import_id, lambda *_: next(steps))
    assert undo_import(store.records, import_id, silently).status == "undone"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_undone_imports_leave_what_the_other_writes_would_have_made(store, seed):
    chance = random.Random(seed)
    world = [(chance.choice(USERS), chance.choice(ITEMS)) for _ in range(7)]
    kinds = [["interactions"], ["items", "items", "users"], ["interactions", "items"]][seed % 3]
    writes, imports = {}, {}
    for step in range(10):
        if imports and chance.random() < 0.25:
            undone = chance.choice(list(imports))
            undo(store, imports.pop(undone), chance)
            del writes[undone]
            continue
        kind = chance.choice(kinds)
        rows = {"interactions": some_events(chance, world), "items": some_items(chance), "users": some_users(chance)}
        writes[step] = chance.random() < 0.6, kind, rows[kind]
        expected = writes[step][0] and step % 2 and write(store, *writes[step], preview=True)
        if stored := write(store, *writes[step]):
            imports[step] = stored.import_id
            assert not expected or vars(expected).items() <= vars(stored).items()
    for undone in chance.sample(list(imports), -(-len(imports) // 2)):
        undo(store, imports[undone], chance)
        del writes[undone]
    found = contents(store)
    empty(store)
    for each in writes.values():
        write(store, *each)
    assert found == contents(store)
