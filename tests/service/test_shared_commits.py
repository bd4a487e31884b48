"""Writers who share a commit, or a read of the change log, get what each would have got alone."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from sqlalchemy import event, select

from multifr.errors import InvalidInput, Unavailable
from multifr.service.event_writer import EventWriter
from multifr.service.live.follower import Live
from multifr.store import schema
from multifr.store.changelog import head
from multifr.store.events.interactions import add_interactions
from multifr.store.rows import Interaction
from tests.servers import PATIENCE_SECONDS

TOO_MANY_STARS = {"event_type": "rating", "value": 80}


def batch(*items, **fields):
    return [Interaction(user_id="ann", item_id=item, **fields) for item in items]


def stored(store):
    """Each event's item and batch."""
    events = schema.interactions.c
    query = select(schema.items.c.id, events.batch).where(schema.items.c.key == events.item_key).order_by(events.number)
    return store.records.fetch(lambda connection: list(map(tuple, connection.execute(query))))


def sent_together(store, *batches, cancelled=()):
    """Each batch's error, and the position that the process had reached when they were answered."""

    async def send():
        live = Live(store)
        writer = EventWriter(store.records, live)
        requests = [asyncio.create_task(writer.add(rows)) for rows in batches]
        await asyncio.sleep(0)
        for place in cancelled:
            requests[place].cancel()
        return await asyncio.gather(*requests, return_exceptions=True), live.records.position

    return asyncio.run(send())


def test_batches_share_a_commit_and_keep_their_own_rules(store):
    start, commits = store.records.fetch(head), Mock()
    event.listen(store.records.engine, "commit", lambda _: commits())
    lines = batch("tea", "tea", order_id="7")
    assert sent_together(store, lines, lines, batch("cup")) == ([None] * 3, start + 3)
    assert commits.call_count == 2, "one write, and one read of the change log"
    assert stored(store) == [("tea", start + 1), ("tea", start + 1), ("cup", start + 3)]


@pytest.mark.every_case_on_postgresql
@pytest.mark.parametrize("fault", ["invalid", "refused by the database"])
def test_a_bad_batch_fails_alone(store, fault):
    bad = batch("pot") + batch("lid", **TOO_MANY_STARS)
    if fault != "invalid":
        bad[1] = batch("lid")[0].model_copy(update={"returned": None})
    errors, _ = sent_together(store, batch("a"), bad, batch("b"), batch("c"), bad)
    assert [error is None for error in errors] == [True, False, True, True, False]
    assert isinstance(errors[1], InvalidInput) == (fault == "invalid")
    assert [item for item, _ in stored(store)] == ["a", "b", "c"]
    assert len(store.records.fetch(lambda connection: connection.execute(select(schema.items)).all())) == 3


def test_a_cancelled_request_leaves_the_others_their_answer(embedded_store):
    errors, _ = sent_together(embedded_store, batch("a"), batch("b"), cancelled=[0])
    assert isinstance(errors[0], asyncio.CancelledError) and errors[1] is None
    assert "b" in dict(stored(embedded_store))


def test_an_outage_is_every_batchs_error(embedded_store, monkeypatch):
    monkeypatch.setattr("multifr.store.database._WRITER_WAIT_SECONDS", 0.05)
    with embedded_store.records.write():
        (first, second), _ = sent_together(embedded_store, batch("a"), batch("b"))
    assert isinstance(first, Unavailable) and second is first and not stored(embedded_store)


def test_a_read_of_the_log_serves_only_those_who_asked_before_it_began(embedded_store):
    live, reads, has_read, may_go_on = Live(embedded_store), [], threading.Event(), threading.Event()
    read_update = live._read_update

    def held_up():
        reads.append(read_update())
        has_read.set()
        may_go_on.wait(PATIENCE_SECONDS)
        return reads[-1]

    async def follow():
        early = asyncio.create_task(live.catch_up())
        await asyncio.to_thread(has_read.wait, PATIENCE_SECONDS)
        add_interactions(embedded_store.records, batch("tea"))
        late = asyncio.gather(*(live.catch_up() for _ in range(5)))
        await asyncio.sleep(0)
        may_go_on.set()
        await asyncio.gather(early, late)

    live._read_update = held_up
    asyncio.run(follow())
    assert (live.records.position, len(reads)) == (embedded_store.records.fetch(head), 2)


@pytest.mark.slow
def test_each_of_many_writers_finds_their_event_in_their_next_list(shop_server):
    def shop(user):
        for _ in range(3):
            first = shop_server.listed(f"u{user}", k=200)
            disliked = {"user_id": f"u{user}", "item_id": first[0], "event_type": "dislike"}
            refused = shop_server.http.post("/interactions", json={"interactions": [disliked | TOO_MANY_STARS]})
            assert refused.is_client_error and "interactions[0].value" in refused.text
            shop_server.send(interactions=[disliked])
            assert set(shop_server.listed(f"u{user}", k=200)) == set(first[1:])

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(shop, range(12)))
