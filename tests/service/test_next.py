"""Lists on dated, typed events, over HTTP."""

import json
import re
import time

import pytest

from tests.inprocess import Api
from tests.scoring.planted import shop_events
from tests.servers import FAST_RECIPE

pytestmark = pytest.mark.slow

EVENTS = shop_events()
ROWS = [
    {"user_id": f"u{user}", "item_id": f"i{item}", "timestamp": moment, "event_type": "purchase"}
    for user, item, moment in zip(EVENTS.users.tolist(), EVENTS.items.tolist(), EVENTS.times.tolist(), strict=True)
]


@pytest.fixture(scope="module")
def grocer(tmp_path_factory):
    server = Api(tmp_path_factory.mktemp("grocer") / "home").start()
    server.send(interactions=ROWS)
    server.train()
    yield server
    server.stop()


def bought_by(user):
    return {row["item_id"] for row in ROWS if row["user_id"] == user}


def everything(server, user, **options):
    return set(server.listed(user, k=500, policy="top_k", **options))


def test_repeats_follow_the_data_the_policy_and_the_request(grocer):
    bought = bought_by("u1")
    assert bought & set(grocer.listed("u1"))
    assert everything(grocer, "u1", repeats="only") == bought
    assert everything(grocer, "u1", repeats="never") == everything(grocer, "u1") - bought
    grocer.call("PUT", "/policy", {"allow_repeats": False})
    assert not bought & everything(grocer, "u1")
    assert everything(grocer, "u1", repeats="only") == bought
    grocer.call("PUT", "/policy", {})
    assert bought <= everything(grocer, "u1")
    assert grocer.listed("nobody", repeats="only") == []


def test_only_what_a_user_is_done_with_is_ruled_out(grocer):
    kinds = ["impression", "view", "click", "cart", "purchase", "like", "dislike", "return"]
    rows = [{"user_id": "typed", "item_id": f"i{n}", "event_type": kind} for n, kind in enumerate(kinds)]
    grocer.send(interactions=[*rows, {"user_id": "typed", "item_id": "i8", "event_type": "rating", "value": 1}])
    asked = {f"i{n}" for n in range(9)}
    assert asked & everything(grocer, "typed", repeats="never") == {"i0", "i1", "i2", "i3"}
    assert asked - everything(grocer, "typed") == {"i6", "i7", "i8"}


def test_a_dislike_withdraws_a_trained_like_at_once_and_a_like_restores_it(grocer):
    item = min(bought_by("u2"))
    for positive in (False, True):
        grocer.send(interactions=[{"user_id": "u2", "item_id": item, "positive": positive}])
        assert (item in everything(grocer, "u2", repeats="only")) == positive


def test_reasons_are_in_plain_words(grocer):
    grocer.send(interactions=[{"user_id": "fresh", "item_id": "i8", "event_type": "purchase"}])
    first = grocer.get("/recommend/fresh", policy="top_k", explain=True, repeats="never")["items"][0]
    assert (first["item_id"], first["reasons"]["text"]) == ("i12", "often follows i8")
    texts = [item["reasons"]["text"] for item in grocer.get("/recommend/u3", explain=True, repeats="only")["items"]]
    assert any(text.startswith("bought ") and text.endswith(" days ago") for text in texts)


def test_a_row_dated_in_the_future_does_not_move_time(grocer):
    def age():
        items = grocer.get("/recommend/u4", explain=True, repeats="only", policy="top_k")["items"]
        return [item["reasons"]["text"] for item in items]

    before = age()
    grocer.send(interactions=[{"user_id": "prophet", "item_id": "i1", "timestamp": time.time() + 3e8}])
    assert age() == before


def test_evaluate_replays_the_stored_events_beside_simple_rules(start_api):
    server = start_api()
    server.send(interactions=ROWS)
    ran = server.run("evaluate", "--split", "replay", "--recipe", json.dumps(FAST_RECIPE))
    assert ran.returncode == 0 and "with repeats" in ran.stdout, ran.stderr
    rows = {"top_k": "Plain top-k", "fair": "Multi-FR and prices", "trending": "[Tt]rending"}
    ndcg = {name: float(re.search(rf"{row}\s.*?(0\.\d+)", ran.stdout)[1]) for name, row in rows.items()}
    assert ndcg["top_k"] > 2 * ndcg["trending"] and ndcg["fair"] > 0.9 * ndcg["top_k"]
