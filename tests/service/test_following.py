"""What a serving process holds after following the change log."""

import asyncio
import shutil

import pytest
from sqlalchemy import insert, select

from multifr.data.inventory import Inventory
from multifr.service.live.follower import Live
from multifr.service.live.records import Records, read_update
from multifr.settings import Settings
from multifr.store import schema
from multifr.store.changelog import exclusive, head, logged, take_numbers, written_between
from multifr.store.entities import profiles
from multifr.store.events.interactions import add_interactions
from multifr.store.items.inventory import read_inventory, read_patch
from multifr.store.rows import Interaction, Item, User
from multifr.store.serving.policies import set_policy
from multifr.store.serving.updates import Span
from multifr.store.store import Store
from multifr.store.training import versions
from multifr.store.training.snapshot import take_snapshot
from tests.scale.cluster import register_copy


def followed(store, before=None):
    with store.records.read() as connection:
        return read_inventory(connection, before or Inventory())


def upsert(store, item_id, **fields):
    profiles.upsert_items(store.records, [Item(item_id=item_id, **fields)])


def spelled_out(groups):
    return {name: (grouping.labels, grouping.membership.toarray().tolist()) for name, grouping in groups.items()}


def assert_equals_a_snapshot(store, records):
    data = take_snapshot(store.records).data
    assert records.catalogue.available.tolist() == data.available.tolist()
    assert spelled_out(records.catalogue.groups) == spelled_out(data.item_groups)


def test_the_catalogue_has_a_row_for_keys_that_an_abandoned_import_took(store):
    upsert(store, "i", groups={"maker": "Fox"})
    before = followed(store)
    with exclusive(store.records) as change:
        take_numbers(change.connection, "item", 3)
    set_policy(store.records, {})
    assert_equals_a_snapshot(store, followed(store, before))


def test_a_write_rebuilds_only_what_it_changed(store):
    upsert(store, "i", groups={"maker": "Fox", "colour": ["red", "blue"]})
    upsert(store, "j", groups={"maker": "Owl"})
    profiles.upsert_users(store.records, [User(user_id="u", groups={"gender": "F"})])
    set_policy(store.records, {"burden_sharing": "gender"})
    first = followed(store)
    with store.records.read() as connection:
        earlier = read_update(connection, Span.since(connection, 0), Records(), with_events=True).records

    upsert(store, "i", title="Teapot", groups={"colour": ["Blue", "red"]})
    profiles.upsert_users(store.records, [User(user_id="u", groups={"age": "old"})])
    records = followed(store, first)
    # A title is part of the catalogue too, but needs no new groups or stock.
    assert records.catalogue.available is first.catalogue.available
    assert all(records.catalogue.groups[name] is grouping for name, grouping in first.catalogue.groups.items())
    with store.records.read() as connection:
        span = Span.since(connection, earlier.position)
        assert (
            read_update(connection, span, earlier, with_events=True).records.consumer_groups is earlier.consumer_groups
        )

    for fields in ({"available": False}, {"groups": {"colour": "red"}}, {"groups": {"colour": None}}):
        upsert(store, "i", **fields)
        records = followed(store, records)
        assert records.catalogue.groups["maker"] is first.catalogue.groups["maker"]
        assert_equals_a_snapshot(store, records)


def test_a_patch_has_the_written_items_unless_they_are_too_many_or_bring_a_new_name(store):
    for item_id in "ijk":
        upsert(store, item_id, groups={"maker": "Fox"}, numbers={"Price": 1})
    before = followed(store)

    def patch(most=2):
        with store.records.read() as connection:
            return read_patch(connection, Span(before.position, head(connection)), before, most)

    upsert(store, "k", title="Teapot", groups={"maker": ["Owl", "fox"]}, numbers={"price": 2})
    profiles.delete_item(store.records, "i")
    found = patch()
    assert (found.keys.tolist(), found.catalogue.available.tolist()) == ([0, 2], [False, True])
    assert spelled_out(found.catalogue.groups) == {"maker": (("Fox", "Owl"), [[0, 0], [0.5, 0.5]])}
    assert found.numbers.by_name["price"][1] == 2 and found.catalogue.contents.terms.nonzero()[0].min() == 1
    assert patch(most=1) is None
    upsert(store, "k", numbers={"weight": 3})
    assert patch() is None


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
def test_following_a_small_write_does_not_scan_an_earlier_import(store):
    with logged(store.records) as change:
        same = {"number": 0, "batch": change.position, "positive": True, "returned": False}
        rows = [{"user_key": n, "item_key": 1} | same for n in range(5000)]
        change.connection.execute(insert(schema.interactions), rows)
        change.connection.exec_driver_sql("ANALYZE interactions")
    add_interactions(store.records, [Interaction(user_id="u", item_id="i")])
    with store.records.read() as connection:
        query = select(schema.interactions).where(written_between(schema.interactions, 1, head(connection)))
        text = query.compile(connection, compile_kwargs={"literal_binds": True})
        assert "Seq Scan on interactions" not in "".join(connection.exec_driver_sql(f"EXPLAIN {text}").scalars())
        assert len(connection.execute(query).all()) == 1


@pytest.mark.parametrize("disturbance", ["named meanwhile", "started afresh"])
def test_an_arm_has_its_version_although_another_is_being_swapped_in(trained_home, tmp_path, disturbance):
    async def swap(store):
        live, restarts = Live(store), []
        await live.ledgers.start()
        await live.catch_up()
        await live.wait_for(live.records.activations)
        (old,), make_scorer, loop = live.records.activations, live._scorer, asyncio.get_running_loop()
        new = register_copy(store, old)
        pinned = old.version if disturbance == "named meanwhile" else register_copy(store, old)

        async def pin():
            set_policy(store.records, {"arms": [{"name": "b", "share": 0.5, "model_version": pinned}]})
            await live.catch_up()

        async def disturb():
            if disturbance == "named meanwhile":
                await pin()
            else:
                restarts.append(asyncio.create_task(live.start_afresh(pinned)))

        def disturbed(*arguments):
            live._scorer = make_scorer
            asyncio.run_coroutine_threadsafe(disturb(), loop).result()
            return make_scorer(*arguments)

        versions.activate(store.records, new)
        await live.catch_up()
        live.loader.choose(live.records, live.serving)
        await live.loader.under_way()[new]
        if disturbance == "started afresh":
            await pin()
        live._scorer = disturbed
        await live.wait_for((*live.records.activations, *live.records.pinned))
        await asyncio.gather(*restarts, live.close())
        assert (live.serving.version, live.serving.arms["b"].version) == (new, pinned)

    with Store.open(Settings(home=shutil.copytree(trained_home, tmp_path / "home"))) as store:
        asyncio.run(swap(store))
