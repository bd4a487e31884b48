"""A process that has run through everything scores as one that has just started."""

import asyncio
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import update

from multifr.errors import Conflict, NotFound
from multifr.importing.frames import Frames, import_frames
from multifr.scoring.context import ContextBlend
from multifr.scoring.query import Query
from multifr.scoring.signals.base import Past
from multifr.service.live import follower
from multifr.service.live.follower import Live
from multifr.settings import Settings
from multifr.store import schema
from multifr.store.entities import profiles
from multifr.store.events.interactions import add_interactions
from multifr.store.rows import Interaction
from multifr.store.store import Store
from multifr.store.training.snapshot import take_snapshot
from multifr.store.training.versions import Version
from multifr.store.users.erasure import erase_guest, erase_user
from multifr.store.users.guests import expire_guests, guest_id
from tests import shop
from tests.scoring.planted import model_of
from tests.servers import wait_for

USERS, SESSIONS = [f"u{n}" for n in range(8)] + [f"new{n}" for n in range(8)], [f"s{n}" for n in range(12)]
TYPES = ["view", "view", "purchase", "purchase", "like", "dislike", "return", None]
TRAINED_AT = shop.CLOSING + 100


def event(item, at, **fields):
    return Interaction(item_id=f"i{item}", timestamp=at and datetime.fromtimestamp(at, UTC), **fields)


@pytest.fixture
def store(trained_home, tmp_path, monkeypatch):
    """Its version has every signal, and has counted the views of items 0 to 2 by half of the sessions."""
    with Store.open(Settings(home=shutil.copytree(trained_home, tmp_path / "home"))) as store:
        views = [(item, each) for each in SESSIONS[:6] for item in range(3)]
        add_interactions(store.records, [event(i, TRAINED_AT - i, session_id=s, event_type="view") for i, s in views])
        snapshot, load = take_snapshot(store.records), Version.load
        scoring = model_of(snapshot.events, snapshot.data.liked.shape)
        catalogue = replace(snapshot.data, user_groups={})
        scoring = replace(scoring, context=ContextBlend.prior(Past(scoring.timelines, catalogue)))
        # As a version lacks those who have left.
        scoring = scoring.without_users(np.array([20, 21]))
        with store.records.write() as connection:
            connection.execute(update(schema.versions).values(position=snapshot.position))
        monkeypatch.setattr(Version, "load", lambda *given: replace(load(*given), scoring=scoring))
        monkeypatch.setattr(follower, "_RESTED_FOR_RECOUNT", 0)
        monkeypatch.setattr(follower, "_ITEMS_A_SECOND", np.inf)
        monkeypatch.setattr(follower, "_RESTED_FOR", 0)
        monkeypatch.setattr(follower, "_ITEMS_A_PATCHED_SECOND", np.inf)
        yield store


async def started(store):
    """No loop runs, so each step is the test's to take."""
    live = Live(store)
    await live.ledgers.start()
    await live.catch_up()
    await live.wait_for(live.records.activations, patient=True)
    return live


async def settled(live):
    await live.catch_up()
    await live.settle()
    # This rebuilds what the first has patched.
    await live.catch_up()
    return live


def scores(live):
    """Each visitor's chances, on the home page and beside an item."""
    ranker = live.serving.arms[""].ranker
    keys = [*map(live.users.key, USERS), *(live.sessions.owner(each)[1] for each in SESSIONS)]
    histories = [ranker.scorer.histories.of(-1 if key is None else key) for key in keys]
    queries = [Query(each, repeats=True, context=np.arange(n)) for each in histories for n in (0, 1)]
    with ranker.pool.among(ranker.pool.keys) as everything:
        features = [ranker.scorer.features(each, everything) for each in histories]
    return np.concatenate([[ranker.scorer.score(each, ranker.pool).chances for each in queries], *features])


def users_of(live, item):
    """As popularity and neighbours have counted them."""
    (scorer,), key = live.serving.scorers.values(), live.items.key(f"i{item}")
    return scorer.signals["popularity"]._counts[key, 0], scorer.signals["neighbours"]._users[key]


def act(store, rng, sent, monkeypatch):
    def pick(options):
        return options[rng.integers(len(options))]

    def row():
        who = pick([("user_id",), ("user_id",), ("session_id",), ("session_id",), ("user_id", "session_id")])
        fields = {name: pick(USERS if name == "user_id" else SESSIONS) for name in who}
        at = pick([None, *(TRAINED_AT + rng.integers(-5, 20, 5)).tolist()])
        return event(pick([*range(7), shop.N_ITEMS]), at, event_type=pick(TYPES), value=pick([None, 2]), **fields)

    match pick(["send"] * 6 + ["complete", "import", "import", "erase", "erase guest", "expire", "delete"]):
        case "send":
            sent.append([row() for _ in range(pick([1, 5, 20]))])
            add_interactions(store.records, sent[-1])
        case "complete" if sent:
            rows = [each.model_copy(update={"event_type": each.event_type or "cart"}) for each in pick(sent)]
            add_interactions(store.records, rows)
        case "import":
            rows = [(pick(USERS), f"i{n}", TRAINED_AT + rng.integers(20), pick(TYPES[:-1])) for n in range(8)]
            frame = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "event_type"])
            import_frames(store.records, Frames(frame))
        case "erase":
            with suppress(NotFound):
                erase_user(store.records, pick(USERS))
        case "erase guest":
            with suppress(NotFound, Conflict):
                erase_guest(store.records, guest_id(pick(SESSIONS)))
        case "expire":
            days, before = store.settings.guest_retention_days, time.time
            monkeypatch.setattr(time, "time", lambda: before() + days * 86_400)
            expire_guests(store.records, 0)
        case "delete":
            with suppress(NotFound):
                profiles.delete_item(store.records, f"i{rng.integers(3, 12)}")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_running_process_agrees_with_a_new_one(store, seed, monkeypatch):
    async def run():
        rng, sent = np.random.default_rng(seed), []
        eager, lagging = await started(store), await started(store)
        for _ in range(3):
            for _ in range(12):
                act(store, rng, sent, monkeypatch)
                await eager.catch_up()
                await eager.read_imports_of(USERS[:: rng.integers(2, 5)])
                scores(eager)
                if rng.random() < 0.3:
                    await eager.settle()
            fresh = await started(store)
            await fresh.catch_up()
            expected = scores(fresh)
            for live in (eager, lagging):
                np.testing.assert_array_equal(scores(await settled(live)), expected)

    asyncio.run(run())


@pytest.mark.parametrize(("kind", "as_a_guest"), [("purchase", 1), ("view", 0)])
@pytest.mark.parametrize("session", [SESSIONS[0], SESSIONS[-1]], ids=["trained", "newer"])
def test_a_joined_guest_s_events_count_once(store, session, kind, as_a_guest):
    """This shop has hardly any strangers, so a mere view counts only once its visitor has done more."""

    async def run():
        def gained(live):
            return (np.array([users_of(live, item) for item in range(4)]) - trained).tolist()

        live = await started(store)
        trained, untouched = [users_of(live, item) for item in range(4)], [[0, 0]] * 3
        add_interactions(store.records, [event(3, TRAINED_AT + 1, session_id=session, event_type=kind)])
        assert gained(await settled(live)) == [*untouched, [as_a_guest] * 2]
        add_interactions(store.records, [event(9, TRAINED_AT + 2, session_id=session, user_id="new0")])
        await live.catch_up()
        assert gained(live) == [*untouched, [as_a_guest] * 2]
        for each in (await settled(live), await started(store)):
            assert gained(each) == [*untouched, [1, 1]]

    asyncio.run(run())


def test_an_erased_user_leaves_nothing_in_a_running_process(store):
    async def run():
        live = await started(store)
        before = scores(live)
        add_interactions(store.records, [event(item, TRAINED_AT + item, user_id="gone") for item in (1, 150)])
        assert (scores(await settled(live)) != before).any()
        erase_user(store.records, "gone")
        np.testing.assert_array_equal(scores(await settled(live)), before)

    asyncio.run(run())


def test_a_loaded_past_stays_undated_when_a_part_of_it_is_erased(store):
    async def run():
        live = await started(store)
        add_interactions(store.records, [event(n // 2, None, user_id=USERS[8 + n % 2]) for n in range(120)])
        await settled(live)
        erase_user(store.records, USERS[8])
        np.testing.assert_array_equal(scores(await settled(live)), scores(await started(store)))
        assert live.serving.arms[""].ranker.scorer.now == TRAINED_AT

    asyncio.run(run())


def test_a_session_is_not_left_with_the_user_before_an_erased_one(store):
    async def run():
        add_interactions(store.records, [event(1, TRAINED_AT + 1, session_id="shared", user_id="u1")])
        live = await started(store)
        add_interactions(store.records, [event(2, TRAINED_AT + 2, session_id="shared", user_id="u2")])
        erase_user(store.records, "u2")
        assert (await settled(live)).sessions.owner("shared")[1] is None

    asyncio.run(run())


def test_the_service_recounts_by_itself(start_server, trained_home):
    def chances():
        return api.get("/recommend/stranger", policy="top_k", k=200, record=False)["items"]

    api = start_server("--no-trainer", copy_of=trained_home)
    before = chances()
    api.send(interactions=[{"user_id": "gone", "item_id": f"i{item}"} for item in (150, 151)])
    assert chances() != before
    api.call("DELETE", "/users/gone")
    wait_for(lambda: chances() == before, "the erased user's events to leave the trends")
