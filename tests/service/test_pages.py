"""Placements, and pages of several lists."""

import pytest

from multifr.store.log.placements import Placements
from tests import shop

FLOOR = {"attribute": "provider", "group": "indie", "min_share": 0.6, "placement": "spotlight"}


@pytest.fixture
def server(shop_server):
    yield shop_server
    shop_server.call("PUT", "/policy", {})


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def lists_in(server, placement):
    return server.get("/audit/fairness", placement=placement)["lists"]


def test_every_kind_of_list_takes_its_placements_defaults_and_the_caller_wins(server):
    defaults = {"k": 3, "filter": ["aisle:aisle-2"], "repeats": "never"}
    policy = {"placements": {"Küche": defaults}, "arms": [{"name": "all", "share": 1.0}]}
    server.call("PUT", "/policy", policy)
    asked = {"placement": "Küche"}
    replies = [
        server.get("/recommend/u1", **asked),
        server.post("/recommend", asked | {"history": ["i1"]}),
        server.post("/recommend", asked | {"session_id": "s"}),
        *server.post("/recommend", asked | {"user_ids": ["u1"], "record": True})["results"],
        server.post("/rank", asked | {"user_id": "u1", "item_ids": [f"i{n}" for n in range(99)]}),
        *server.post("/page", {"user_id": "u1", "rows": [asked]})["rows"],
    ]
    assert {(reply["placement"], reply["arm"]) for reply in replies} == {("Küche", "all")}
    for reply in (*replies, server.get("/similar/i1", **asked)):
        assert list(map(shop.aisle, ids(reply))) == [2, 2, 2]
    assert lists_in(server, "Küche") == len(replies)
    assert list(map(shop.aisle, server.listed("u1", k=20, **asked))) == [2] * 20
    assert {*map(shop.aisle, ids(server.post("/recommend", asked | {"history": ["i1"], "filter": []})))} != {2}
    server.call("PATCH", "/policy", {"placements": {"Küche": {"k": 5, "filter": None}}})
    assert len(server.listed("u1", **asked)) == 5
    assert server.get("/policy/history")["revisions"][0]["changes"] == [
        "placement Küche, k: 5, was 3",
        "placement Küche, filter: removed, was aisle:aisle-2",
    ]


@pytest.mark.parametrize("bad", [{"k": 0}, {"seed": 1}, {"range": ["price:1..2"]}, {"max_per": ["editor:1"]}])
def test_bad_defaults_are_refused_when_saved(server, bad):
    reply = server.http.put("/policy", json={"placements": {"home": bad}})
    assert reply.status_code == 422 and reply.json()["detail"].startswith(f"placements.home.{next(iter(bad))}")
    assert "placements" not in server.get("/policy")


def test_a_default_length_counts_against_a_batchs_limit(server):
    server.call("PUT", "/policy", {"placements": {"mail": {"k": 500}}})
    reply = server.http.post("/recommend", json={"placement": "mail", "user_ids": ["u1"] * 1001})
    assert reply.status_code == 422 and "user_ids times k" in reply.json()["detail"]


@pytest.mark.slow
def test_a_target_steers_and_is_judged_on_its_own_placement_alone(server):
    ceiling = {"attribute": "provider", "group": "indie", "max_share": 0.05, "placement": "basket"}
    policy = {"targets": [FLOOR, ceiling]}
    expected = {each["placement"]: each["share"] for each in server.post("/policy/preview", policy)["targets"]}
    assert expected == pytest.approx({"spotlight": 0.6, "basket": 0.05}, abs=0.02)
    server.call("PUT", "/policy", policy)
    for _ in range(5):
        for placement in ("spotlight", "basket", "elsewhere"):
            server.post("/recommend", {"user_ids": list(shop.HISTORIES), "placement": placement, "record": True})
    judged = {target["placement"]: target for target in server.get("/audit/fairness")["targets"]}
    assert {name: each["share"] for name, each in judged.items()} == pytest.approx(expected, abs=0.025)
    assert judged["spotlight"]["lists"] == 1200 and judged["spotlight"]["summary"].startswith("In placement spotlight,")
    other = server.get("/audit/fairness", placement="elsewhere")
    shares = {row["group"]: row["exposure_share"] for row in other["producer"]["attributes"]["provider"]["groups"]}
    assert other["targets"] == [] and 0.1 < shares["indie"] < 0.3
    contradiction = server.http.put("/policy", json={"targets": [FLOOR, ceiling | {"placement": "spotlight"}]})
    assert contradiction.status_code == 422 and "in placement 'spotlight'" in contradiction.json()["detail"]


@pytest.mark.parametrize("visitor", [{"user_id": "u2"}, {"session_id": "s2"}])
def test_a_page_has_no_item_twice_and_each_row_is_an_open_list_of_its_own(server, visitor):
    name = f"row of {visitor}"
    server.call("PUT", "/policy", {"targets": [FLOOR | {"placement": name}]})
    rows = server.post("/page", visitor | {"rows": [{"placement": name, "k": 30}] * 5})["rows"]
    assert len({item for row in rows for item in ids(row)}) == 150 and len({row["request_id"] for row in rows}) == 5
    assert {row["user_id"] for row in rows} == {visitor.get("user_id")}
    target = next(each for each in server.get("/audit/fairness", placement=name)["targets"])
    assert (target["open" if "user_id" in visitor else "newcomers"]["lists"], target["narrowed"]["lists"]) == (5, 0)
    more = server.post("/page", visitor | {"rows": [{"k": 30}, {"k": 30, "cursor": rows[0]["next_cursor"]}]})["rows"]
    assert len({*ids(rows[0]), *ids(more[0]), *ids(more[1])}) == 90 and more[1]["items"][0]["rank"] == 31


TINY = [f"i{n}" for n in range(20, 28)]
TINY_FLOOR = {"attribute": "seller", "group": "tiny", "min_share": 0.2}
WITHOUT_TINY = {
    "page": lambda server, user: server.post(
        "/page", {"user_id": user, "rows": [{"k": 8, "filter": ["seller:tiny"]}, {"k": 10}]}
    ),
    "exclude": lambda server, user: server.listed(user, k=10, exclude=TINY),
    "context": lambda server, user: server.listed(user, k=10, context=TINY),
}


@pytest.fixture
def sellers(start_api, trained_home):
    """One seller of eight items under a floor, and a target that leaving those out does not touch."""
    server = start_api(copy_of=trained_home)
    server.send(items=[{"item_id": item, "groups": {"seller": "tiny"}} for item in TINY])
    server.call("PUT", "/policy", {"targets": [TINY_FLOOR, {"attribute": "provider", "max_share": 0.95}]})
    return server


def judged(server):
    return {target["group"]: target for target in server.get("/audit/fairness")["targets"]}


def tiny_share(items):
    return sum(0.8**place for place, item in enumerate(items) if item in TINY) / sum(0.8**n for n in range(len(items)))


@pytest.mark.slow
@pytest.mark.parametrize("way", WITHOUT_TINY)
def test_an_open_list_steers_and_is_judged_only_where_it_is_left_a_choice(sellers, way):
    users = list(shop.HISTORIES)
    for user in users[:10]:
        WITHOUT_TINY[way](sellers, user)
    targets = judged(sellers)
    assert [targets["tiny"][field] for field in ("status", "lists", "share")] == ["insufficient_data", 0, None]
    assert targets["indie"]["open"]["lists"] == 10
    settling = sellers.post("/recommend", {"user_ids": users * 4, "k": 10, "record": True})["results"]
    shares = [tiny_share(ids(reply)) for reply in settling]
    for user in users[::3]:
        shares.append(tiny_share(sellers.listed(user, k=10)))
        WITHOUT_TINY[way](sellers, user)
    tiny = judged(sellers)["tiny"]
    assert sum(shares[-80:]) / 80 == pytest.approx(0.2, abs=0.02)
    assert tiny["lists"] == len(shares) and tiny["share"] == pytest.approx(sum(shares) / len(shares), abs=0.005)


def test_a_list_that_can_hold_too_little_of_a_group_is_taken_out_of_its_share_whole(sellers):
    sellers.call("PUT", "/policy", {"targets": [TINY_FLOOR | {"min_share": 0.3}]})
    counted = tiny_share(sellers.listed("first", k=10, exclude=TINY[:4]))
    assert TINY[0] in sellers.listed("second", k=200, exclude=TINY[1:])
    (tiny,) = (target for target in sellers.get("/audit/fairness")["targets"] if target["in_force"])
    assert (tiny["lists"], tiny["share"]) == (1, pytest.approx(counted, abs=1e-3))


def test_a_lists_own_earlier_pages_take_no_choice_from_it(sellers):
    sellers.post("/recommend", {"user_ids": list(shop.HISTORIES), "k": 10, "record": True})
    first = sellers.get("/recommend/newcomer", k=170, exclude="i0")
    assert set(TINY) <= set(ids(first))
    sellers.post("/page", {"user_id": "newcomer", "rows": [{"exclude": ["i0"], "cursor": first["next_cursor"]}]})
    targets = judged(sellers)
    assert targets["tiny"]["lists"] == targets["indie"]["lists"] > 0


@pytest.mark.parametrize(
    ("rows", "field"),
    [
        ([{"filter": ["colour:red"]}], "rows[1].filter"),
        ([{"k": 0}], "rows[1].k"),
        ([{"cursor": "x"}], "rows[1].cursor"),
        ([{}] * 20, "rows:"),
        ([{"placement": f"p{n}"} for n in range(19)], "placement:"),
    ],
)
def test_one_bad_row_leaves_no_trace_of_the_page(server, monkeypatch, rows, field):
    monkeypatch.setitem(Placements.admit.__kwdefaults__, "most", 19)
    before = server.listed("u3", seed=1, record=False), server.get("/audit/fairness")["lists"]
    reply = server.http.post("/page", json={"user_id": "u3", "rows": [{"placement": "good", "k": 100}, *rows]})
    assert reply.status_code == 422 and reply.json()["detail"].startswith(field)
    assert (server.listed("u3", seed=1, record=False), server.get("/audit/fairness")["lists"]) == before
    assert server.listed("u3", placement="one more")


def test_a_list_goes_with_its_context_leaves_it_out_and_is_logged(server):
    for context in (["i1"], ["i2", "i6", "unknown"]):
        listed = server.listed("newcomer", k=10, context=context, placement="product")
        assert not set(context) & set(listed)
        assert sum(shop.aisle(item) == shop.aisle(context[0]) for item in listed) >= 7
    assert lists_in(server, "product") == 2
    assert server.http.get("/recommend/u1", params={"context": ["i1"] * 101}).json()["detail"].startswith("context")
