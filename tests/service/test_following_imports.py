"""A serving process takes in an import without holding up writes, and users who ask for lists go first."""

import asyncio
import shutil
import threading
from contextlib import asynccontextmanager

import pandas as pd
import pytest

from multifr.importing.frames import Frames, import_frames
from multifr.service.live import follower, imports
from multifr.service.live.follower import Live
from multifr.settings import Settings
from multifr.store.events import reading
from multifr.store.store import Store
from multifr.store.users.erasure import erase_user
from tests.servers import PATIENCE_SECONDS

USERS, ITEMS = ["ann", "bo", "cy"], ["i1", "i2", "i3", "i4"]


@asynccontextmanager
async def after_an_import(trained_home, tmp_path):
    """No loop runs, so each step is the test's to take."""
    with Store.open(Settings(home=shutil.copytree(trained_home, tmp_path / "home"))) as store:
        live = Live(store)
        await live.ledgers.start()
        await live.catch_up()
        await live.wait_for(live.records.activations, patient=True)
        rows = [(user, item, 1.7e9 + day, f"of {user}") for day, item in enumerate(ITEMS) for user in USERS]
        frame = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "event_type"])
        import_frames(store.records, Frames(frame))
        try:
            yield live
        finally:
            await live.close()


def history(live, user):
    (scorer,) = live.serving.scorers.values()
    key = live.users.key(user)
    return [] if key is None else live.items.of(scorer.histories.of(key).items)


@pytest.mark.slow
@pytest.mark.parametrize("read_whole", [3, 100])
def test_each_event_is_taken_in_once_whenever_its_user_asks(trained_home, tmp_path, monkeypatch, read_whole):
    monkeypatch.setattr(reading, "_EVENTS_PER_READ", 2)
    monkeypatch.setattr(reading, "_READ_WHOLE", read_whole)
    monkeypatch.setattr(imports, "_PATIENCE_SECONDS", PATIENCE_SECONDS)

    async def ask():
        async with after_an_import(trained_home, tmp_path) as live:
            await live.catch_up()
            assert live.users.key("bo") is None
            await asyncio.gather(*(live.read_imports_of(["bo", "stranger", None]) for _ in range(2)))
            assert [history(live, user) for user in USERS] == [[], ITEMS, []]
            whole = asyncio.create_task(live.settle())
            while not history(live, "ann"):
                await asyncio.sleep(0)
            await live.read_imports_of(["ann", "cy"])
            assert history(live, "cy") == ITEMS
            await whole
            assert [history(live, user) for user in USERS] == [ITEMS] * 3

    asyncio.run(ask())


def test_a_user_who_is_erased_before_the_import_is_taken_in_stays_unknown(trained_home, tmp_path):
    async def follow():
        async with after_an_import(trained_home, tmp_path) as live:
            await live.catch_up()
            with live._store.records.read() as connection:
                found = live.users.look_up(connection, ["ann"])
            erase_user(live._store.records, "ann")
            await live.catch_up()
            live.users.add(found)
            await live.settle()
            assert [history(live, user) for user in USERS] == [[], ITEMS, ITEMS]

    asyncio.run(follow())


@pytest.mark.parametrize("importing", [True, False])
def test_a_write_waits_for_a_slow_update_unless_it_holds_an_import(trained_home, tmp_path, monkeypatch, importing):
    monkeypatch.setattr(imports, "_PATIENCE_SECONDS", PATIENCE_SECONDS)
    may_go_on, read_update = threading.Event(), follower.read_update

    async def write():
        async with after_an_import(trained_home, tmp_path) as live:
            if not importing:
                await live.catch_up()
            monkeypatch.setattr(
                follower, "read_update", lambda *a, **k: may_go_on.wait(PATIENCE_SECONDS) and read_update(*a, **k)
            )
            answered = asyncio.create_task(live.catch_up_unless_importing())
            await asyncio.wait([answered], timeout=PATIENCE_SECONDS if importing else 0.5)
            assert answered.done() == importing
            may_go_on.set()
            await answered
            await live.catch_up()
            await live.read_imports_of(["ann"])
            assert history(live, "ann") == ITEMS

    asyncio.run(write())
