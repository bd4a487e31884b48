"""Ids come from a version's files, and from the records where they are newer."""

import asyncio
import shutil
from contextlib import asynccontextmanager

import numpy as np
import pytest
from sqlalchemy import delete, insert

from multifr.data.flat import restore
from multifr.data.ids import Digests, Directory, StoredIds
from multifr.service.live.follower import Live
from multifr.service.live.ids import ItemIds
from multifr.settings import Settings
from multifr.store import schema
from multifr.store.changelog import exclusive, logged
from multifr.store.entities import ids as stored_ids
from multifr.store.entities import profiles
from multifr.store.entities.ids import id_arrays
from multifr.store.entities.members import ITEMS, ensure_keys
from multifr.store.events.interactions import add_interactions
from multifr.store.rows import Interaction, Item, User
from multifr.store.store import Store
from multifr.store.training.rewriting import rewrite_versions
from multifr.store.users.erasure import erase_user

AWKWARD = ["7", "07", "café", "書籍/1", "a b", "😀" * 256]


def test_stored_ids_name_items_and_only_confirm_users(store):
    add_interactions(store.records, [Interaction(user_id=f"user-{each[:9]}", item_id=each) for each in AWKWARD])
    add_interactions(store.records, [Interaction(session_id="visit", item_id="7")])
    arrays, digest = id_arrays(store.records), Digests(store.pseudonyms.secret).of
    ids = restore(StoredIds, arrays, "ids-")
    assert [ids.item_names.find(key) for key in range(-1, 7)] == ["", *AWKWARD, ""]
    assert [ids.items.find(digest(each)) for each in (*AWKWARD, "8")] == [*range(6), None]
    assert [ids.users.find(digest(f"user-{each[:9]}")) for each in AWKWARD] == sorted(ids.users.keys) == [*range(6)]
    assert b"user-" not in b"".join(array.tobytes() for array in arrays.values())


def test_digests_that_share_a_half_are_told_apart():
    digests = [bytes(8) + bytes([number]) * 8 for number in range(4)]
    directory = Directory.of(b"".join(digests[:3]), np.array([5, 6, 7], np.int32), 8)
    assert list(map(directory.find, digests)) == [5, 6, 7, None]


def test_an_item_that_was_only_staged_at_publishing_is_found_once_it_shows(store):
    with exclusive(store.records) as staging:
        staging.connection.execute(insert(schema.imports), {"batch": staging.position, "lease_until": 4e9})
        ensure_keys(staging.connection, ITEMS, ["staged"], staging.position)
    profiles.upsert_items(store.records, [Item(item_id="later")])
    items = ItemIds(Digests(store.pseudonyms.secret), restore(StoredIds, id_arrays(store.records), "ids-"))
    assert (items.key("staged"), items.key("later")) == (None, 1)
    with logged(store.records, staging.position) as change:
        change.connection.execute(delete(schema.imports))
    with store.records.read() as connection:
        items.add(items.read_new(connection))
    assert items.of(items.known(["later", "staged"])) == ["later", "staged"]


@asynccontextmanager
async def following(store):
    live = Live(store)
    await live.ledgers.start()
    await live.catch_up()
    await live.wait_for(live.records.activations, patient=True)
    try:
        yield live
    finally:
        await live.close()


@pytest.mark.slow
@pytest.mark.parametrize("packed", [False, True])
def test_an_erased_id_stops_at_once_and_comes_back_as_somebody_new(trained_home, tmp_path, monkeypatch, packed):
    monkeypatch.setattr(stored_ids, "MAX_BATCH", 0 if packed else 100)
    names = ["u1", "u2", "newcomer"]

    async def keys_in(live):
        await live.catch_up()
        async with following(store) as restarted:
            assert list(map(live.users.key, names)) == list(map(restarted.users.key, names))
        return list(map(live.users.key, names))

    async def follow():
        async with following(store) as live:
            profiles.upsert_users(store.records, [User(user_id="u2"), User(user_id="newcomer")])
            assert await keys_in(live) == [1, 2, 240]
            for name in ("u1", "newcomer"):
                erase_user(store.records, name)
            assert await keys_in(live) == [None, 2, None]
            profiles.upsert_users(store.records, [User(user_id="u1"), User(user_id="newcomer")])
            assert await keys_in(live) == [241, 2, 242]

    with Store.open(Settings(home=shutil.copytree(trained_home, tmp_path / "home"))) as store:
        asyncio.run(follow())
        half = Digests(store.pseudonyms.secret).of("u1")[:8]
        for held in (True, False):
            assert any(half in path.read_bytes() for path in store.artifacts.folder.rglob("*.npy")) == held
            rewrite_versions(store)
