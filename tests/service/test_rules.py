"""The rules of a list, against an oracle that reads the items as they were sent."""

import time
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import shop

NOW, DAY = time.time(), 86_400
ITEMS = {
    f"i{n}": {
        "item_id": f"i{n}",
        "numbers": {"Price": n % 40 / 2 - 2} if n % 9 else {},
        "created_at": NOW - (n % 50 + 0.5) * DAY,
        "groups": shop.ITEMS[n]["groups"] | ({"author": f"a{n % 7}"} if n % 50 else {}),
    }
    for n in range(shop.N_ITEMS)
}


@pytest.fixture(scope="module")
def server(shop_server):
    shop_server.send(items=list(ITEMS.values()))
    return shop_server


def eligible(options):
    def passes(item):
        groups = {f"{attribute}:{group}" for attribute, group in item["groups"].items()}
        price, age = item["numbers"].get("Price"), NOW - item["created_at"]
        ends = [each.removeprefix("price:").split("..") for each in options.get("range", ())]
        return (
            groups.issuperset(options.get("filter", ()))
            and groups.isdisjoint(options.get("without", ()))
            and all(price is not None and float(low or -99) <= price <= float(high or 99) for low, high in ends)
            and age < int(options.get("newer_than", "99d")[:-1]) * DAY
        )

    return {name for name, item in ITEMS.items() if passes(item)}


def authors(items):
    return Counter(ITEMS[item]["groups"].get("author") for item in items)


def most_that_fit(items, options):
    most = int(options.get("max_per", "author:500").partition(":")[2])
    return sum(min(count, most) if author else count for author, count in authors(items).items())


RULES = st.fixed_dictionaries(
    {},
    optional={
        "filter": st.sampled_from([["aisle:aisle-1"], ["provider:chain"]]),
        "without": st.sampled_from([["provider:indie"], ["author:a1", "author:a2", "aisle:aisle-0"], ["author:none"]]),
        "range": st.sampled_from([["price:3..9.5"], ["price:..-0.5"], ["price:1e1.."], ["price:2..", "price:..2"]]),
        "newer_than": st.sampled_from(["1d", "10d", "30d"]),
        "max_per": st.sampled_from(["author:1", "author:3"]),
    },
)


@given(RULES, st.sampled_from(["fair", "top_k"]), st.integers(4, 30))
def test_rules_combine_and_hold_over_the_pages_of_a_list(server, rules, policy, k):
    allowed, listed, cursor = eligible(rules) - set(shop.HISTORIES["u1"]), [], {}
    while True:
        page = server.get("/recommend/u1", k=k, policy=policy, repeats="never", **rules, **cursor)
        assert len(page["items"]) == min(k, most_that_fit(allowed, rules) - len(listed))
        listed += [item["item_id"] for item in page["items"]]
        if not page["next_cursor"]:
            break
        cursor = {"cursor": page["next_cursor"]}
    assert set(listed) <= allowed and len(set(listed)) == len(listed) == most_that_fit(listed, rules)


@given(RULES)
def test_every_kind_of_list_takes_them(server, rules):
    body = rules | {"k": 12} | ({"max_per": [rules["max_per"]]} if "max_per" in rules else {})
    replies = [
        server.get("/similar/i1", k=12, **rules),
        server.post("/recommend", body | {"session_id": "s", "exclude": ["i1"]}),
        server.post("/recommend", body | {"user_ids": ["new"], "exclude": ["i1"]})["results"][0],
        server.post("/rank", body | {"user_id": "new", "item_ids": list(ITEMS.keys() - {"i1"})}),
    ]
    allowed = eligible(rules) - {"i1"}
    for listed in ([item["item_id"] for item in reply["items"]] for reply in replies):
        assert set(listed) <= allowed
        assert len(listed) == min(12, most_that_fit(allowed, rules)) == most_that_fit(listed, rules)


def test_numbers_and_dates_count_from_the_next_list(server):
    def found(**rules):
        return server.listed("new", policy="top_k", **rules)

    assert found(newer_than="1h") == found(range="price:50..") == []
    server.send(items=[{"item_id": "fresh", "numbers": {"price": 60, "weight": 2}}])
    assert found(newer_than="1h") == found(range="price:50..") == found(range="WEIGHT:2..2") == ["fresh"]
    server.send(items=[{"item_id": "fresh", "numbers": {"price": None}, "created_at": "2020-01-01"}])
    assert found(newer_than="1h") == found(range="price:50..") == []
    server.call("DELETE", "/items/fresh")
    assert "They have: price." in server.http.get("/recommend/new?range=weight:1..").json()["detail"]


@pytest.mark.parametrize(
    "query",
    [
        *(f"range={bad}" for bad in ("price", "price:..", "price:9..1", "price:a..b", "price:1..1e999", "cost:1..2")),
        *(f"max_per={bad}" for bad in ("author", "author:0", "author:501", "author:1.5", "editor:2")),
        *(f"newer_than={bad}" for bad in ("30", "-3d", "9999d", "")),
        *(f"placement={bad}" for bad in ("", "x" * 65, "a%00")),
        *("without=provider", "without=colour:red", "max_per=author:1&" * 5, "range=price:1..&" * 33),
    ],
    ids=lambda query: query[:30],
)
def test_a_bad_rule_is_refused_by_name(server, query):
    for path in ("/recommend/u1", "/similar/i1"):
        reply = server.http.get(f"{path}?{query}")
        assert reply.status_code == 422 and reply.json()["detail"].startswith(query.partition("=")[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "outside"),
    [
        ({"range": ["price:3.."]}, "i161"),
        ({"without": ["provider:indie"]}, "i164"),
        ({"newer_than": "30d"}, "i145"),
        ({"context": ["i190"]}, "i190"),
    ],
)
def test_feedback_counts_only_where_the_list_could_have_held_the_item(server, rules, outside):
    for could, options in ((False, rules), (True, {})):
        placement = f"{outside}-{could}"
        asked = options | {"k": 2, "policy": "top_k", "placement": placement, "record": True}
        replies = server.post("/recommend", asked | {"user_ids": [f"{placement}-{n}" for n in range(12)]})["results"]
        server.send(
            interactions=[
                {"user_id": reply["user_id"], "item_id": item, "request_id": reply["request_id"]}
                for reply in replies
                for item in (reply["items"][0]["item_id"], outside)
            ]
        )
        overall = server.get("/audit/fairness", placement=placement, policy="top_k")["consumer"]["overall"]
        assert (overall["ndcg"] < 1) == could
