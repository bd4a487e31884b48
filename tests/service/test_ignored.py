"""Ignored items make way, on two replicas."""

import pytest

from tests.servers import wait_for
from tests.service.test_impressions import tiles


def ask(api, who, **options):
    return api.post("/page", who | {"rows": [{"k": 8, "policy": "top_k", "record": False} | options]})["rows"][0]


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def ignore(api, who, times=1, report_to=None, **options):
    for _ in range(times):
        reply = ask(api, who, record=True, **options)
        (report_to or api).send(interactions=tiles(reply))
    return ids(reply)


def ignored(api, who):
    items = ask(api, who, k=500, explain=True)["items"]
    return {item["item_id"] for item in items if "ignored lately" in item["reasons"]["text"]}


@pytest.mark.parametrize(("who", "policy"), [({"user_id": "u1"}, "top_k"), ({"session_id": "new"}, "fair")])
def test_at_most_half_of_a_row_outlasts_twenty_ignored_lists_and_others_lists_stay(shop_server, who, policy):
    api, others = shop_server, [{"user_id": "u5"}, {"session_id": "other"}]
    before, first = [ask(api, each)["items"] for each in others], ignore(api, who, policy=policy)
    assert len({*first} & {*ignore(api, who, 20, policy=policy)}) <= 4
    assert [ask(api, each)["items"] for each in others] == before


def test_reports_between_pages_neither_repeat_nor_skip_an_item_and_buy_again_stays(shop_server):
    api, who, paged, cursor = shop_server, {"user_id": "u2"}, [], {}
    whole, again = ids(ask(api, who, k=24)), ask(api, who, repeats="only")["items"]
    for _ in range(3):
        page = ask(api, who, record=True, **cursor)
        api.send(interactions=tiles(page))
        paged, cursor = paged + ids(page), {"cursor": page["next_cursor"]}
    assert paged == whole
    ignore(api, who, 3, repeats="only")
    assert ask(api, who, repeats="only")["items"] == again


@pytest.mark.slow
def test_passes_follow_a_guest_into_a_login_on_every_replica_and_are_erased(start_api, trained_home):
    first, second = start_api(copy_of=trained_home), start_api()
    guest, user, stranger = {"session_id": "s"}, {"user_id": "ann"}, {"session_id": "never clicks"}

    def everywhere(who, items):
        for api in (first, second):
            wait_for(lambda api=api: ignored(api, who) == items, "the replicas to agree")

    shown = ask(first, guest, record=True)
    clicked, *passed = ids(shown)
    first.send(interactions=[guest | {"item_id": clicked, "event_type": "click", "request_id": shown["request_id"]}])
    second.send(interactions=tiles(shown))
    everywhere(guest, {*passed})
    passed += ignore(second, guest, report_to=first, exclude=[clicked])
    first.send(interactions=[guest | user | {"item_id": clicked, "event_type": "cart"}])
    everywhere(user, {*passed})
    everywhere(stranger, {*ignore(first, stranger)})

    first.call("DELETE", "/users/ann")
    assert first.http.delete("/sessions/never clicks").status_code == 404
    for who in (guest, user, stranger):
        everywhere(who, set())


@pytest.mark.slow
def test_passes_outlast_a_restart_and_the_next_version_learns_from_them(start_api, trained_home, monkeypatch):
    monkeypatch.setattr("multifr.trainer.fatigue.FEWEST_LISTS", 20)
    api, visitors = start_api(copy_of=trained_home), [{"user_id": "u100"}, {"session_id": "never clicks"}]
    for who in visitors:
        ignore(api, who, 2)
    # These users tire at once: they take the first item that they have not seen before.
    for user in ({"user_id": f"u{number}"} for number in range(40)):
        passed, shown = ignore(api, user, k=4), ask(api, user, k=12, record=True)
        fresh = next(item for item in ids(shown) if item not in passed)
        api.send(interactions=[*tiles(shown), user | {"item_id": fresh, "request_id": shown["request_id"]}])
    before = [ignored(api, who) for who in visitors]
    api.stop()
    api = start_api()
    wait_for(lambda: [ignored(api, who) for who in visitors] == before and all(before), "the log to be read back")
    api.post(f"/models/{(version := api.train())}/activate")
    learned = api.get(f"/models/{version}")["fatigue"]
    assert learned["lists"] >= 20 and learned["kept"] < 0.75
    (passed,) = ignore(api, {"user_id": "u101"}, k=1)
    reasons = {item["item_id"]: item["reasons"] for item in ask(api, {"user_id": "u101"}, k=500, explain=True)["items"]}
    assert f"odds are {1 - learned['kept']:.0%} lower" in reasons[passed]["text"]
