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
