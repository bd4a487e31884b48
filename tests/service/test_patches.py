"""A write patches what a process has built. The oracle is a process that builds it afresh."""

import asyncio
import shutil

import numpy as np
import pytest

from multifr.data import sharing
from multifr.data.arrays import indicator
from multifr.data.splicing import KeySet, replace_rows
from multifr.errors import NotFound
from multifr.fairness.lists import ListQuery
from multifr.fairness.split import MAIN
from multifr.scoring import pool, scorer
from multifr.service.lists.rules import rules_of
from multifr.service.lists.schemas import ListOptions
from multifr.service.live import follower
from multifr.service.live.serving import Serving
from multifr.settings import Settings
from multifr.store.entities import profiles
from multifr.store.items.inventory import read_inventory
from multifr.store.rows import Item
from multifr.store.serving.policies import set_policy
from multifr.store.store import Store
from multifr.store.training import jobs
from multifr.store.training.publishing import publish
from multifr.store.training.rewriting import rewrite_versions
from multifr.store.training.versions import get_card, list_versions
from multifr.store.users.erasure import erase_user
from tests import shop
from tests.service.test_ids import following

POLICY = {
    "targets": [{"attribute": "provider", "group": "indie", "min_share": 0.3}],
    "blocked": [{"attribute": "aisle", "group": "banned"}],
    "arms": [{"name": "b", "share": 0.5}],
}
OPTIONS = [
    ListOptions.model_validate(options)
    for options in (
        {},
        {"filter": ["aisle:aisle-1", "aisle:new-0"], "max_per": ["provider:40"]},
        {"without": ["provider:chain", "popularity:5"], "max_per": ["aisle:1"]},
        {"range": ["price:0..5"], "max_per": ["aisle:2", "popularity:30"]},
    )
]


@pytest.mark.parametrize("seed", range(5))
def test_splicing_equals_building_afresh(seed):
    rng = np.random.default_rng(seed)
    dense = rng.random((30, 4)) * (rng.random((30, 4)) < 0.4)
    matrix = indicator(*dense.nonzero(), dense.shape)
    starts, entries, members = matrix.indptr, [matrix.indices, dense[dense > 0]], KeySet(dense[:, 0] > 0)
    for size in rng.integers(0, 6, 40):
        keys = np.sort(rng.choice(30, size, replace=False)).astype(np.int32)
        dense[keys] = new = rng.random((size, 4)) * (rng.random((size, 4)) < 0.6)
        rows = indicator(*new.nonzero(), new.shape)
        entries = replace_rows(starts, entries, keys, rows.indptr, [rows.indices, new[new > 0]])
        members.set(keys, new[:, 0] > 0)
        assert np.diff(starts).tolist() == (dense > 0).sum(axis=1).tolist()
        assert [each[: starts[-1]].tolist() for each in entries] == [
            dense.nonzero()[1].tolist(),
            dense[dense > 0].tolist(),
        ]
        assert members.keys.tolist() == dense[:, 0].nonzero()[0].tolist()


@pytest.fixture
def large(trained_home, tmp_path, monkeypatch):
    """The trained shop, taken for a large one, and published again as such."""
    monkeypatch.setattr(scorer, "FEW_ITEMS", 100)
    monkeypatch.setattr(pool, "_ITEMS_PER_PATCH", 2)
    monkeypatch.setattr(follower, "_RESTED_FOR", 1e9)
    monkeypatch.setattr(follower, "_ITEMS_A_PATCHED_SECOND", 1e-9)
    monkeypatch.setattr(sharing, "_folder", tmp_path)
    monkeypatch.setattr(sharing, "_LEAST_BYTES", 100)
    with Store.open(Settings(home=shutil.copytree(trained_home, tmp_path / "home"))) as store:
        priced = [{"numbers": {"price": n % 10}, "vector": [1, n % 4, n % 3]} for n in range(shop.N_ITEMS)]
        write(store, *({"item_id": f"i{n}"} | fields for n, fields in enumerate(priced)))
        with store.records.read() as connection:
            (version,) = list_versions(connection)
            card = get_card(connection, version.version)
        jobs.enqueue(store.records, {})
        publish(store, jobs.claim(store.records, 600), version.position, version.load(store.artifacts), card, None)
        yield store


def write(store, *rows):
    profiles.upsert_items(store.records, [Item(**row) for row in rows])


def change_something(store, rng):
    item_id = f"i{rng.integers(shop.N_ITEMS - 15, shop.N_ITEMS + 15) if rng.random() < 0.6 else rng.integers(5)}"
    aisles = ["aisle-0", "aisle-1", "banned", *(f"new-{n}" for n in range(30))][: rng.choice([4, 33])]
    fields = {
        "available": bool(rng.random() < 0.7),
        "groups": {"aisle": rng.choice(aisles, rng.integers(4)).tolist(), "provider": rng.choice(["indie", "chain"])},
        "numbers": {"price": [None, 1, 9][rng.integers(3)]},
        "title": f"Item {rng.integers(5)}",
    }
    if rng.random() < 0.15:
        try:
            return profiles.delete_item(store.records, item_id)
        except NotFound:
            pass
    return write(store, {"item_id": item_id} | {name: value for name, value in fields.items() if rng.random() < 0.6})


def rebuilt(live, store):
    old = live.serving
    with store.records.read() as connection:
        inventory = read_inventory(connection, follower.Inventory())
    scorers = {name: follower.Scorer(model.scoring) for name, model in old.models.items()}
    return Serving(live.records, inventory, old.version, old.models, scorers, live.ledgers, None)


def query_of(serving, options, k=300, **fields):
    ranker, rule_book = serving.arms[MAIN].ranker, serving.rule_book
    allowed, max_per = rule_book.allowed(rules_of(options)), rule_book.max_per(options)
    return ListQuery(ranker.scorer.histories.of(3), k, allowed=allowed, max_per=max_per, record=False, **fields)


def described(serving, options):
    """The eligible items, with the limits and the bounds that each counts towards."""
    query, ranker = query_of(serving, options), serving.arms[MAIN].ranker
    keys = (ranker.pool if query.allowed is None else ranker.pool.narrowed(query.allowed)).keys.tolist()
    starts, _, parts = ranker.sampler._steering.members
    holders = {}
    for key in keys if (limited := query.max_per) else ():
        for group in limited.groups[limited.starts[key] : limited.starts[key + 1]].tolist():
            holders.setdefault(group, [int(limited.limits[group])]).append(key)
    return {key: parts[starts[key] : starts[key + 1]].tolist() for key in keys}, sorted(holders.values())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_patched_lists_obey_the_items_as_they_are_now(large, seed):
    rng = np.random.default_rng(seed)
    set_policy(large.records, POLICY)

    async def follow():
        async with following(large) as live:
            first, live._next_rebuild = live.serving, np.inf
            for step in range(40):
                for _ in range(rng.integers(1, 3)):
                    change_something(large, rng)
                await live.catch_up()
                oracle = rebuilt(live, large) if step % 4 == 3 else None
                # Each rule is first met later than the one before, when there are patches to catch up on.
                for options in OPTIONS[: 1 + step // 6]:
                    query = query_of(live.serving, options, narrowed=True)
                    listed = set(live.serving.arms["b"].ranker.rank([query])[0].items.tolist())
                    if oracle:
                        eligible, limits = described(oracle, options)
                        assert described(live.serving, options) == (eligible, limits)
                        left_out = eligible.keys() - listed - set(query.history.chosen.tolist())
                        full = {key for most, *keys in limits if len(listed & {*keys}) == most for key in keys}
                        assert listed <= eligible.keys() and left_out <= full
                        assert all(len(listed & {*keys}) <= most for most, *keys in limits)
            assert live.serving is first and first.known_items >= oracle.known_items

    asyncio.run(follow())


def test_a_patched_item_is_scored_and_found_as_if_all_were_built_afresh(large):
    groups = {"aisle": "aisle-3", "provider": "indie"}
    new = [{"item_id": f"zebra-{n}", "title": "Zebra mug", "groups": groups, "vector": [1, 3, n]} for n in range(5)]

    async def follow():
        async with following(large) as live:
            ranker, history = (
                live.serving.arms[MAIN].ranker,
                live.serving.scorers[live.serving.version].histories.of(3),
            )
            ranker.rank([ListQuery(history)])
            write(large, *new, {"item_id": "i7", "available": False})
            await live.catch_up()
            assert live.serving.arms[MAIN].ranker is ranker
            keys, oracle = live.items.known(["zebra-0", "zebra-1"]), rebuilt(live, large).arms[MAIN].ranker
            assert ranker.pool.prepared["factors"].of(keys) == pytest.approx(
                oracle.pool.prepared["factors"].of(keys), abs=1e-5
            )
            likeness, everything = ranker.pool.prepared["text"], oracle.pool.keys
            cosines = [each.pool.prepared["text"].cosines(keys[0], everything) for each in (ranker, oracle)]
            # In so small a shop, five items move the vectors' centre and the terms' rarity a little.
            assert cosines[0] == pytest.approx(cosines[1], abs=0.03)
            assert keys[1] in likeness.terms.sharing(*likeness.terms.profile(keys[:1], np.ones(1, np.float32)), 20)
            similar = ranker.similar(keys[0], 300)[0].tolist()
            assert similar[0] == keys[1] and sorted(similar) == sorted({*everything.tolist()} - {keys[0]})
            assert {*keys} <= {*ranker.sampler.wanted()[0]} & {
                *ranker.scorer.signals["factors"].propose(history, ranker.pool, 200)
            }

    asyncio.run(follow())


def test_a_bestseller_that_is_back_in_stock_is_proposed_again(large):
    async def follow():
        write(large, {"item_id": "i0", "available": False})
        async with following(large) as live:
            ranker = live.serving.arms[MAIN].ranker
            for available in (False, True, False):
                write(large, {"item_id": "i0", "available": available})
                await live.catch_up()
                for kind in ("factors", "popularity"):
                    assert (
                        0 in ranker.scorer.signals[kind].propose(ranker.scorer.histories.of(4), ranker.pool, 30)
                    ) == available

    asyncio.run(follow())


def test_a_new_group_gets_its_bound_and_a_new_attribute_is_known(large):
    set_policy(large.records, {"targets": [{"attribute": "aisle", "min_share": 0.05}]})

    async def follow():
        async with following(large) as live:
            write(large, {"item_id": "new", "groups": {"aisle": "toys"}})
            for _ in range(2):
                await live.catch_up()
            assert "toys" in [bound.group for bound in live.serving.arms[MAIN].ranker.sampler.bounds]
            write(large, {"item_id": "new", "groups": {"colour": "red"}})
            await live.catch_up()
            allowed = query_of(live.serving, ListOptions(filter=["colour:red"])).allowed
            assert live.items.of(allowed.nonzero()[0]) == ["new"]

    asyncio.run(follow())


def test_a_process_starts_on_the_versions_mapped_catalogue_also_after_an_erasure(large):
    write(large, {"item_id": "new", "title": "Item 3"})
    erase_user(large.records, "u1")
    rewrite_versions(large)

    async def start():
        async with following(large) as live:
            serving, ranker = live.serving, live.serving.arms[MAIN].ranker
            for grouping in serving.catalogue.groups.values():
                assert np.shares_memory(grouping.membership.indices, serving.model.inventory.groups)
            table = serving.model.scoring.signals["text"].table
            assert np.shares_memory(ranker.pool.prepared["text"].terms._table.values, table.values)
            assert ranker.pool.mask[live.items.key("new")]

    asyncio.run(start())
