"""A serving process takes in an import without holding up writes, and users who ask for lists go first."""

import asyncio
import shutil
import threading
from contextlib import asynccontextmanager

import pandas as pd
import pytest

from multifr.importing.files.frames import Frames
from multifr.importing.staging import import_frames
from multifr.service.live import follower, imports
from multifr.service.live.follower import Live
from multifr.settings import Settings
from multifr.store.store import Store

USERS, ITEMS = ["ann", "bo", "cy"], ["i1", "i2", "i3", "i4"]


@asynccontextmanager
async def after_an_import(trained_home, tmp_path):
    """No loop runs, so each step is the test's to take."""
    with Store.open(Settings(home=shutil.copytree(trained_home, tmp_path / "home"))) as store:
        live = Live(store)
        await live.ledgers.start()
        await live.catch_up()
        await live.wait_for(live.records.activations, patient=True)
        rows = [(user, item, 1.7e9 + day) for day, item in enumerate(ITEMS) for user in USERS]
        import_frames(store.records, Frames(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])))
        try:
            yield live
        finally:
            await live.close()


def history(live, user):
    (scorer,) = live.serving.scorers.values()
    return live.items.of(scorer.histories.of(live.users.key(user)).items)


def test_each_event_is_observed_once_whenever_its_user_asks(trained_home, tmp_path, monkeypatch):
    monkeypatch.setattr(imports, "_EVENTS_PER_STEP", 2)
    monkeypatch.setattr(imports, "_PATIENCE_SECONDS", 60)

    async def ask():
        async with after_an_import(trained_home, tmp_path) as live:
            await live.catch_up()
            await asyncio.gather(*(live.read_imports_of(["ann", "stranger", None]) for _ in range(2)))
            assert [history(live, user) for user in USERS] == [ITEMS, [], []]
            whole = asyncio.create_task(live._load_slow_parts())
            while not history(live, "bo"):
                await asyncio.sleep(0)
            await live.read_imports_of(["bo"])
            assert history(live, "bo") == ITEMS != history(live, "cy")
            await whole
            assert [history(live, user) for user in USERS] == [ITEMS] * 3

    asyncio.run(ask())


@pytest.mark.parametrize("importing", [True, False])
def test_a_write_waits_for_a_slow_update_unless_it_holds_an_import(trained_home, tmp_path, monkeypatch, importing):
    may_go_on, read_update = threading.Event(), follower.read_update

    async def write():
        async with after_an_import(trained_home, tmp_path) as live:
            if not importing:
                await live.catch_up()
            monkeypatch.setattr(follower, "read_update", lambda *a, **k: may_go_on.wait(60) and read_update(*a, **k))
            answered = asyncio.create_task(live.catch_up_unless_importing())
            await asyncio.wait([answered], timeout=30 if importing else 0.5)
            assert answered.done() == importing
            may_go_on.set()
            await answered
            await live.catch_up()
            assert live.users.key("ann") is not None

    asyncio.run(write())
