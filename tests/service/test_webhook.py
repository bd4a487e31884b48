"""The receiver is on loopback, and checks every call with the convention's own library."""

import json
import threading
import time
from base64 import b64encode
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import delete, update
from standardwebhooks import Webhook

from multifr.audit.queries import Filters
from multifr.errors import InvalidInput
from multifr.fairness import attention
from multifr.service.webhook import findings, watcher
from multifr.settings import Settings
from multifr.store import schema
from multifr.store.serving import alerts
from multifr.store.serving.alerts import Finding, Watch, WatchLost
from multifr.store.store import Store
from multifr.store.training import jobs
from tests import shop
from tests.audit.conftest import clock, embedded_desk  # noqa: F401
from tests.scale.cluster import metric, move
from tests.servers import wait_for
from tests.shop import tiles

SECRET = "whsec_" + b64encode(bytes(range(32))).decode()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        event = Webhook(SECRET).verify(body, dict(self.headers))
        status = self.server.statuses.pop(0) if self.server.statuses else 204
        self.server.calls.append((self.path, self.headers["webhook-id"], event))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, seconds in {"POLL_SECONDS": 0.05, "PAUSE_SECONDS": 0.05, "_RESTED_FOR": 0}.items():
        monkeypatch.setattr(watcher, name, seconds)
    monkeypatch.setattr(watcher, "RETRY_SECONDS", (0.1, 0.1))
    # A stopped replica may leave its lease behind, and a first audit is slow.
    monkeypatch.setattr(alerts, "LEASE_SECONDS", 15)
    monkeypatch.setattr(watcher, "_RESTED_FOR", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.calls, server.statuses = [], []
        server.settings = {"webhook_url": f"http://127.0.0.1:{server.server_port}/hook", "webhook_secret": SECRET}
        server.types = lambda: [event["type"] for *_, event in server.calls]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def end_a_job(store, error=None):
    jobs.enqueue(store.records, {})
    lease = jobs.claim(store.records, 60)
    if error:
        jobs.fail(store.records, lease, error)
    else:
        with store.records.write() as connection:
            jobs.update_held(connection, lease, status="succeeded", finished_at=time.time())
    return lease.job_id


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_two_replicas_call_once_at_each_start_and_end(request, database, receiver, start_api, trained_home, tmp_path):
    settings = receiver.settings | {"webhook_quiet_minutes": 600}
    if database == "postgresql":
        settings["database_url"] = request.getfixturevalue("postgresql").new_database()
    with Store.open(Settings(home=tmp_path / "home", **settings)) as store:
        move(trained_home, store)
        first, second = start_api(**settings), start_api(**settings)

        def expect(*types):
            expected.extend(types)
            wait_for(lambda: len(receiver.calls) >= len(expected), f"{types}")
            assert receiver.types() == expected
            return receiver.calls[-1][2]["data"]

        expected = []
        failed = end_a_job(store, "Too few users.")
        end_a_job(store, "Still too few.")
        end_a_job(store)
        expect("job.failed", "job.recovered")
        start, end = (event["data"] for *_, event in receiver.calls)
        assert start["job_id"] == failed and "Too few users." in start["summary"]
        assert start["alert_id"] == end["alert_id"]

        second.send(items=[{"item_id": "i4", "groups": {"provider": "lone"}}])
        target = {"attribute": "provider", "group": "lone"}
        second.call("PUT", "/policy", {"targets": [target | {"min_share": 0.9}]})
        second.post("/recommend", {"user_ids": list(shop.HISTORIES), "record": True})
        assert (target | {"status": "unreachable"}).items() <= expect("target.missed").items()
        first.restart()
        first.call("PUT", "/policy", {})
        assert target.items() <= expect("target.recovered").items()

        for api in (first, second):
            api.stop()
        quiet = start_api(**settings | {"webhook_quiet_minutes": 0.001})
        expect("traffic.stopped")
        quiet.stop()
        start_api(**settings)
        expect("traffic.resumed")
    assert len({message_id for _, message_id, _ in receiver.calls}) == len(expected)


@pytest.mark.slow
def test_lists_without_events_raise_an_alert_that_the_next_event_ends(receiver, start_api, trained_home):
    api = start_api(copy_of=trained_home, **receiver.settings)
    with Store.open(Settings(home=api.home), migrated=True) as store, store.records.write() as records:
        records.execute(update(schema.changes).values(received_at=schema.changes.c.received_at - 7200))
    api.post("/recommend", {"user_ids": list(shop.HISTORIES), "record": True, "policy": "top_k"})
    wait_for(lambda: receiver.types() == ["events.stopped"])
    api.send(interactions=[{"user_id": "u1", "item_id": "i9", "event_type": "view"}])
    wait_for(lambda: receiver.types() == ["events.stopped", "events.resumed"])


def test_lists_over_the_budget_raise_an_alert_that_a_better_policy_ends(receiver, start_api, trained_home):
    api, users = start_api(copy_of=trained_home, **receiver.settings), list(shop.HISTORIES) * 2
    for policy, calls in (({"temperature": 3}, 1), ({}, 2)):
        api.call("PUT", "/policy", policy)
        api.post("/recommend", {"user_ids": users, "record": True})
        wait_for(lambda calls=calls: len(receiver.calls) >= calls)
    assert receiver.types() == ["budget.exceeded", "budget.recovered"]
    assert receiver.calls[0][2]["data"]["predicted_loss"] > 0.1


@pytest.mark.slow
def test_impressions_that_stop_raise_an_alert_until_they_resume(receiver, start_api, trained_home, monkeypatch):
    api = start_api(copy_of=trained_home, **receiver.settings)
    asked = {"user_ids": list(shop.HISTORIES), "record": True, "placement": "home", "policy": "top_k", "k": 2}
    api.send(interactions=[tile for reply in api.post("/recommend", asked)["results"] for tile in tiles(reply)])
    monkeypatch.setattr(attention, "SILENCE_SECONDS", 0)
    unreported = api.post("/recommend", asked)["results"]
    wait_for(lambda: receiver.calls)
    api.send(interactions=[tile for reply in unreported for tile in tiles(reply)])
    wait_for(lambda: len(receiver.calls) > 1)
    assert receiver.types() == ["impressions.stopped", "impressions.resumed"]
    assert receiver.calls[0][2]["data"]["placement"] == "home"


def test_a_call_is_retried_under_one_id_in_order_and_at_last_given_up(receiver, start_api, embedded_store):
    receiver.statuses += [500, 307, 204, 503, 503, 503]
    api = start_api(**receiver.settings)
    end_a_job(embedded_store, "Too few users.")
    wait_for(lambda: receiver.calls)
    end_a_job(embedded_store)
    wait_for(lambda: len(receiver.calls) == 6 and metric(api, "webhook_pending") == 0)
    assert receiver.types() == ["job.failed"] * 3 + ["job.recovered"] * 3
    assert len({(path, message_id, json.dumps(event)) for path, message_id, event in receiver.calls}) == 2


def test_only_one_process_watches_and_one_that_stalled_records_nothing(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(alerts, "LEASE_SECONDS", -1)
        stalled = Watch.take(store.traffic)
    watch = Watch.take(store.traffic)
    assert watch and Watch.take(store.traffic) is None
    with pytest.raises(WatchLost):
        stalled.record([Finding("job", "job", True, "")], None)
    stalled.end(-1)
    assert Watch.take(store.traffic) is None and watch.next_message() is None


@given(st.lists(st.tuples(st.sampled_from("ab"), st.booleans()), max_size=12))
def test_whatever_is_found_starts_and_ends_alternate(embedded_store, found):
    watch, sent = Watch.take(embedded_store.traffic), {"a": [], "b": []}
    watch.record([Finding("job", key, is_wrong, "", {"key": key}) for key, is_wrong in found], None)
    while message := watch.next_message():
        sent[message.key].append(json.loads(message.body)["type"] == "job.failed")
        watch.settle(message, None)
    for key, starts in sent.items():
        states = [False] + [is_wrong for each, is_wrong in found if each == key]
        assert starts == [now for before, now in pairwise(states) if now != before]
    with embedded_store.traffic.write() as connection:
        for table in (alerts.open_alerts, alerts.lease):
            connection.execute(delete(table))


def look(desk, open_keys=()):
    found = desk.ask(partial(findings.of_audit, open_keys=open_keys), Filters(), exact=False)
    return findings.Findings.model_validate(found).findings


def test_a_gap_is_confirmed_stays_through_a_day_without_lists_and_closes(embedded_desk):  # noqa: F811
    desk = embedded_desk.stock(200, 10, user_groups=lambda user: {"gender": "FM"[user % 2]})

    def a_day_on_which_users_click(rank_of):
        desk.wait(2 * 86400)
        served = [desk.serve(user, range(10)) for user in range(200)]
        desk.send([(user, rank_of(user), {"request_id": served[user]}) for user in range(200)])
        desk.wait(2 * 3600)

    a_day_on_which_users_click(lambda user: 0 if user % 2 else 8)
    (gap,) = look(desk)
    assert (gap.kind, gap.is_wrong, gap.data["worst_group"]) == ("consumer_gap", True, "F")
    desk.wait(2 * 86400)
    assert look(desk, [gap.key]) == []
    a_day_on_which_users_click(lambda user: 1 + user // 2 % 5)
    assert [(each.key, each.is_wrong) for each in look(desk, [gap.key])] == [(gap.key, False)]


def test_a_missed_target_ends_only_once_it_is_met_and_few_are_open_at_once(embedded_desk, monkeypatch):  # noqa: F811
    monkeypatch.setattr(findings, "MOST_OPEN_TARGETS", 2)
    desk = embedded_desk.stock(400, 80, item_groups=lambda item: {"shop": f"s{item % 4}"})
    desk.set_policy(targets=[{"attribute": "shop", "min_share": 0.15}])
    for user in range(400):
        desk.serve(user, range(0, 80, 4))
    missed = [each.key for each in look(desk) if each.is_wrong]
    assert len(missed) == 2 and look(desk, missed) == []
    desk.wait(2 * 86400)
    assert look(desk, missed) == []
    for user in range(400):
        desk.serve(user, range(user % 4, user % 4 + 20))
    assert {each.key: each.data["status"] for each in look(desk, missed)} == dict.fromkeys(missed, "met")


@pytest.mark.parametrize(
    ("url", "secret", "named"),
    [
        ("http://127.0.0.1/hook", None, "MULTIFR_WEBHOOK_SECRET"),
        ("http://127.0.0.1/hook", "whsec_c2hvcnQ=", "MULTIFR_WEBHOOK_SECRET"),
        ("http://127.0.0.1/hook", "a password, not base 64" * 2, "MULTIFR_WEBHOOK_SECRET"),
        ("127.0.0.1/hook", SECRET, "MULTIFR_WEBHOOK_URL"),
        ("http://127.0.0.1:port/hook", SECRET, "MULTIFR_WEBHOOK_URL"),
    ],
)
def test_a_webhook_that_could_not_be_called_or_signed_is_refused(url, secret, named):
    with pytest.raises(InvalidInput, match=named) as refused:
        Settings.load(webhook_url=url, webhook_secret=secret)
    assert url not in str(refused.value) and str(secret) not in str(refused.value)
