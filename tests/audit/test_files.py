"""The log's files: however they are merged, summed ahead and rewritten, the figures stay those of the lists."""

import random
from collections import Counter
from contextlib import closing
from dataclasses import replace

import duckdb
import pytest
from typer.testing import CliRunner

from multifr.cli.app import app
from multifr.errors import Conflict, Unavailable
from multifr.settings import Settings
from multifr.store.artifacts import LOG, Artifacts
from multifr.store.backup import back_up, restore
from multifr.store.log import files, tidying
from multifr.store.log.files import LogEngine
from multifr.store.log.slots import read_seen_slots
from multifr.store.log.sums import EXPOSURE, LISTS, REPORTED, Sums, read_sums, sums_by_segment
from multifr.store.log.writer import ListLog
from multifr.store.store import Store
from multifr.store.users.guests import guest_id
from tests.audit import outside
from tests.audit.desk import Desk, groups
from tests.audit.test_log import stored_visitors

HOUR, ITEMS = 3600, 12


@pytest.fixture
def small_files(monkeypatch):
    for name, rows in (("MOST_ROWS", 60), ("FEWEST_ROWS", 15), ("_TINY_ROWS", 10), ("_TURNS_BETWEEN_SUMMARIES", 3)):
        monkeypatch.setattr(tidying, name, rows)
    monkeypatch.setattr(files, "_ROWS_READ_WHOLE", 10)


def shop(desk):
    return desk.stock(20, ITEMS, item_groups=lambda item: {"own": str(item)})


def settled(desk):
    """With every file in the artifact store."""
    desk.catch_up()
    desk.wait(HOUR / 2)
    desk.tidy_up()
    return desk.store.artifacts.stored(LOG)


def total(desk):
    desk.catch_up()
    return desk.context.engine.read(lambda log: Sums.total(read_sums(log, [0, 2**40], log.segments).values()))


@pytest.mark.slow
def test_late_news_and_erasures_reach_lists_in_any_file(embedded_desk, small_files):
    desk, rng, served = shop(embedded_desk), random.Random(1), {}
    for erased in range(5):
        for user in rng.choices(range(erased, 20), k=20):
            items, measure = rng.sample(range(ITEMS), 4), rng.choice(["served", "seen"])
            served[desk.serve(user, items, measure=measure)] = user, items, measure, set(), set()
        for name in rng.sample(list(served), 8):
            user, items, _, seen, clicked = served[name]
            tiles, item = rng.sample(range(ITEMS), 6), rng.choice(items)
            desk.log.append_impressions(name, tiles)
            desk.click(user, item, request_id=name)
            seen.update(tiles)
            clicked.add(item)
        desk.catch_up()
        desk.erase(f"u{erased}")
        served = {name: row for name, row in served.items() if row[0] != erased}
        exposure = outside.exposure(
            [(items, seen if by == "seen" else None) for _, items, by, seen, _ in served.values()]
        )
        clicks = Counter(item for *_, clicked in served.values() for item in clicked)
        for _ in range(2):
            found = groups(desk.audit(), "producer", "own")
            assert [(found[str(item)]["exposure_share"], found[str(item)]["clicks"]) for item in range(ITEMS)] == [
                (pytest.approx(exposure[item] / exposure.total()), clicks[item]) for item in range(ITEMS)
            ]
            assert stored_visitors(desk) == {user for user, *_ in served.values()}
        desk.wait(rng.choice([5, 900]))
    assert {"summary", "lists"} <= {name.partition("-")[0] for name in settled(desk)}


def test_a_tile_counts_once_and_only_if_its_list_held_it_whenever_it_is_reported(desk):
    slow, other = ListLog(shop(desk).store), ListLog(desk.store)
    early, late = desk.serve(0, [1, 2, 3], measure="seen", log=slow), desk.serve(1, [1, 2, 3], measure="seen")
    unreported, counted_as_served = desk.serve(2, [4], measure="seen"), desk.serve(3, [5, 6])
    desk.catch_up()
    for name, tiles in ((early, [2, 9]), (late, [2]), (late, [2, 3]), (unreported, [9]), (counted_as_served, [6])):
        other.append_impressions(name, tiles)
    other.append_impressions("'); of another system", [1])
    other.flush()
    desk.catch_up()
    slow.append_impressions(early, [2])
    slow.flush()
    sums = total(desk)
    assert sums.items.by_key(7)[:, EXPOSURE] == pytest.approx([0, 0, 2, 1, 0, 1, 0.8])
    assert sums.visitors.values[:, REPORTED].tolist() == [1, 1, 0, 1]


def test_sums_over_parts_of_the_users_add_up(embedded_desk):
    desk = shop(embedded_desk)
    for user in [*range(20), *range(7)]:
        served = desk.serve(user, [user % ITEMS, (user + 5) % ITEMS])
    desk.click(6, 6, 3, request_id=served, revenue=5)
    whole = total(desk)
    with desk.context.engine.reader() as log:
        parts = [f"(FROM {log.lists(log.between())} WHERE visitor % 2 = {part})" for part in range(2)]
        added = Sums.total([sums for part in parts for sums in sums_by_segment(log, part).values()])
    for name in ("items", "visitors", "curves"):
        assert getattr(added, name).values == pytest.approx(getattr(whole, name).values)
    assert whole.visitors.values[:, LISTS].sum() == 27 and len(whole.curves.keys) == 1


def test_lists_wait_in_the_database_while_the_artifact_store_is_away(embedded_desk, monkeypatch):
    def away(*_):
        raise Unavailable("away")

    desk = shop(embedded_desk)
    with monkeypatch.context() as patch:
        patch.setattr(Artifacts, "put", away)
        for user in range(3):
            desk.serve(user, [1, 2])
            desk.catch_up()
        desk.erase("u0")
        assert not settled(desk) and stored_visitors(desk) == {1, 2}
    desk.context.engine.store_down_until = 0
    assert len(settled(desk)) == 1 and total(desk).lists == 2


@pytest.mark.slow
def test_replicas_share_the_files_in_s3_and_an_erasure_leaves_no_old_one(embedded_desk, artifact_url, tmp_path):
    def replica(name):
        settings = Settings(home=embedded_desk.store.settings.home, artifact_url=artifact_url)
        artifacts = Artifacts(tmp_path / name, Artifacts.open(settings).remote)
        return Desk(replace(embedded_desk.store, artifacts=artifacts), embedded_desk.clock)

    first, second = shop(replica("first")), replica("second")
    for user in range(3):
        first.serve(user, [1, 2])
    before = settled(first)
    with closing(files.LogEngine(second.store)) as engine, engine.reader() as stale:
        first.erase("u1")
        after = settled(first)
        with pytest.raises(files.Replaced):
            stale.lists(stale.between())
    assert len(before) == len(after) == 1 and before != after
    assert stored_visitors(second) == {0, 2}


def logged_items(store):
    with closing(LogEngine(store)) as engine, engine.reader() as log:
        return [item for (item,) in log.rows(f"SELECT unnest(items) FROM {log.served(0, float('inf'))} ORDER BY 1")]


@pytest.mark.slow
def test_a_backup_holds_the_files_and_names_a_damaged_one(embedded_desk, tmp_path):
    desk = shop(embedded_desk)
    for day in range(2):
        desk.serve(day, [1, 2])
        names = settled(desk)
        desk.wait(24 * HOUR)
    desk.serve(2, [3])
    desk.catch_up()
    (desk.store.artifacts.folder / LOG / min(names)).write_bytes(b"damaged")
    with pytest.raises(Conflict, match=f"{min(names)} is missing or damaged"):
        logged_items(desk.store)
    manifest = back_up(desk.store, tmp_path / "backup.zip", lambda *_: None)
    assert manifest.lists == 2 and min(names) in manifest.left_out[0]
    with Store.open(Settings(home=tmp_path / "restored")) as store:
        restore(store, tmp_path / "backup.zip", lambda *_: None)
        assert logged_items(store) == [1, 2, 3]


def test_slots_are_exported_by_id_and_read_by_key(embedded_desk, tmp_path):
    desk = shop(embedded_desk)
    desk.click(None, 0, session_id="s'1")
    first = desk.serve(3, [4, 5], placement="it's home", arm="bold", measure="seen")
    others = [desk.serve(visitor, [6], first_rank=3) for visitor in (20, guest_id("unknown"))]
    desk.log.append_impressions(first, [5])
    desk.log.flush()
    desk.click(3, 5, request_id=first, revenue=7)
    path, home = tmp_path / "it's [all].parquet", {"MULTIFR_HOME": str(desk.store.settings.home)}
    assert CliRunner().invoke(app, ["export", "lists", str(path)], env=home).exit_code == 0
    assert isinstance(CliRunner().invoke(app, ["export", "lists", str(path)], env=home).exception, Conflict)
    assert path.stat().st_mode & 0o077 == 0
    query = "SELECT * EXCLUDE (served_at, policy, model_version) FROM read_parquet(?) ORDER BY served_at, rank"
    assert duckdb.execute(query, [str(path.rename(tmp_path / "all.parquet"))]).fetchall() == [
        (first, "u3", None, "it's home", "bold", "i4", 1, False, 0, False, 0),
        (first, "u3", None, "it's home", "bold", "i5", 2, True, 1, True, 7),
        (others[0], None, "s'1", None, None, "i6", 3, None, pytest.approx(0.64), False, 0),
        (others[1], None, None, None, None, "i6", 3, None, pytest.approx(0.64), False, 0),
    ]
    with closing(LogEngine(desk.store)) as engine, engine.reader() as log:
        slots = read_seen_slots(log, 0, 10)
        assert [slots[name].tolist() for name in ("user", "item", "rank", "clicked")] == [[3], [5], [2], [True]]
        assert [len(read_seen_slots(log, 0, 10, range(first, 30))["user"]) for first in (3, 4)] == [1, 0]
