import itertools
import re
import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from multifr.service.browser import limiter
from multifr.service.browser.limiter import PER_MINUTE, RateLimiter, address_of
from multifr.service.browser.tokens import user_of
from multifr.store.changelog import head
from multifr.store.schema import interactions
from multifr.store.serving import keys
from tests import shop
from tests.inprocess import Api
from tests.service.tokens import token

SHOP, OTHER = "https://shop.example", "https://other.example"
OPEN = {"GET /recommend/{user_id}", "POST /recommend", "POST /page", "POST /rank", "POST /interactions"}
VIEW = {"session_id": "s", "item_id": "i1", "event_type": "view"}
_sessions = (f"session-{number}" for number in itertools.count())


class Browser:
    def __init__(self, api, **limits):
        made = api.post("/keys", {"name": "site", "scopes": ["browser"], "origins": [SHOP]} | limits)
        self.api, self.key, self.secret = api, made["key"], made["signing_secret"]

    def call(self, path, body=None, user=None, method=None, **headers):
        usual = {"Authorization": f"Bearer {self.key}", "Origin": SHOP}
        signed = {"X-User-Token": token(self.secret, user)} if user else {}
        given = {name.replace("_", "-"): value for name, value in headers.items()}
        method = method or ("GET" if body is None else "POST")
        return self.api.http.request(method, path, json=body, headers=usual | signed | given)

    def send(self, *events, **options):
        return self.call("/interactions", {"interactions": events}, **options)

    def lists(self, who, user=None, **options):
        return [
            self.call("/page", who | {"rows": [{}, options]}, user),
            self.call("/rank", who | {"item_ids": [item["item_id"] for item in shop.ITEMS]} | options, user),
            self.call("/recommend", who | options, user)
            if "user_id" not in who
            else self.call(f"/recommend/{who['user_id']}?{self.api.http.params.merge(options)}", None, user),
        ]


@pytest.fixture(scope="module")
def api(trained_home, tmp_path_factory):
    api = Api(shutil.copytree(trained_home, tmp_path_factory.mktemp("browser") / "home"), api_key="admin").start()
    secrets = {"numbers": {"Price": 5, "margin": 2}, "groups": {"deal": "paid"}}
    api.send(items=[{"item_id": item["item_id"]} | secrets for item in shop.ITEMS])
    yield api
    api.stop()


@pytest.fixture(scope="module")
def browser(api):
    return Browser(api)


def runtime(api):
    return api.app._app._runtime


def statuses(replies):
    return {reply.status_code for reply in replies}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"origins": None}, "needs origins"),
        ({"scopes": ["browser", "write"]}, "no other scopes"),
        ({"scopes": ["write"]}, "origins"),
        ({"group": "provider:indie"}, "group"),
        *(({"origins": [bad]}, "origins[0]") for bad in ("*", "null", "shop.example", "https://*.a.b", f"{SHOP}/p")),
    ],
)
def test_a_key_that_would_be_wider_than_meant_is_refused(api, fields, named):
    reply = api.http.post("/keys", json={"name": "site", "scopes": ["browser"], "origins": [SHOP]} | fields)
    assert reply.status_code == 422 and named in reply.json()["detail"]


def test_origins_are_stored_as_browsers_send_them_and_the_secret_goes_with_the_key(store):
    given = ["HTTPS://Shop.Example:443/", "http://[::1]:3000"]
    key, _ = keys.create_key(store.records, keys.KeyRequest(name="site", scopes=["browser"], origins=given))
    assert store.records.fetch(keys.valid_keys) == [key] and key.origins == [SHOP, "http://[::1]:3000"]
    assert key.signing_secret and keys.revoke_key(store.records, key.key_id).signing_secret is None


def test_it_opens_five_routes_and_no_other(api, browser):
    opened = set()
    for path, methods in api.get("/openapi.json")["paths"].items():
        for method in (method.upper() for method, operation in methods.items() if operation["security"]):
            reply = browser.call(re.sub(r"{\w+}", "u1", path), user="u1", method=method)
            opened |= set() if reply.status_code == 403 else {f"{method} {path}"}
    assert opened == OPEN and browser.secret not in api.http.get("/keys").text


def test_cors_is_for_a_keys_own_origins_alone(api, browser):
    other, page = Browser(api, origins=[OTHER]), {"session_id": "s", "rows": [{}]}

    def allowed(reply):
        return reply.status_code, reply.headers.get("access-control-allow-origin")

    def preflight(origin, path="/page"):
        return api.http.options(path, headers={"Origin": origin, "Access-Control-Request-Method": "POST"})

    assert [allowed(preflight(origin)) for origin in (SHOP, OTHER)] == [(204, SHOP), (204, OTHER)]
    for origin in ("null", "http://shop.example", f"{SHOP}.evil.example", f"{SHOP}:8443"):
        assert allowed(preflight(origin)) == allowed(browser.call("/page", page, Origin=origin)) == (403, None)
    assert allowed(preflight(SHOP, "/items")) == allowed(browser.call("/page", page, Origin=OTHER)) == (403, None)
    assert [allowed(browser.call("/page", body)) for body in (page, {})] == [(200, SHOP), (422, SHOP)]
    assert allowed(api.http.post("/page", json=page, headers={"Origin": SHOP})) == (200, None)
    api.call("DELETE", f"/keys/{other.key.split('_')[1]}")
    assert allowed(preflight(OTHER)) == (403, None) and other.call("/page", page, Origin=OTHER).status_code == 401


def test_a_user_needs_their_own_token_of_this_key(api, browser):
    tile = {"item_id": "i1", "event_type": "impression", "request_id": "0" * 32}

    def acts(user):
        events = ({"user_id": "u1"} | event for event in (VIEW | {"session_id": None}, tile))
        return statuses([*browser.lists({"user_id": "u1"}, user), *(browser.send(one, user=user) for one in events)])

    assert [acts(user) for user in (None, "u2", "u1")] == [{401}, {403}, {200}]
    for secret in (browser.key, Browser(api).secret):
        assert browser.call("/recommend/u1", X_User_Token=token(secret, "u1")).status_code == 401
    mixed = [VIEW | {"session_id": None, "user_id": user} for user in ("u1", "u2")]
    assert browser.send(*mixed, user="u1").json()["detail"].startswith("interactions[1].user_id")


def test_a_session_that_has_joined_a_user_needs_their_token_even_once_memory_has_forgotten_it(api, browser):
    who = {"session_id": next(_sessions)}
    assert statuses([browser.send(VIEW | who), *browser.lists(who)]) == {200}
    assert browser.send(VIEW | who | {"user_id": "ann", "item_id": "i2"}, user="ann").status_code == 200
    for user in (None, "u2"):
        assert statuses([browser.send(VIEW | who, user=user), *browser.lists(who, user)]) == {403}
    assert statuses([browser.send(VIEW | who, user="ann"), *browser.lists(who, "ann")]) == {200}
    runtime(api).live.sessions._idlest_first.clear()
    tile = {"event_type": "impression", "request_id": "0" * 32}
    takeovers = [VIEW | who | {"user_id": "u2"} | more for more in ({}, tile)]
    assert statuses([browser.send(VIEW | who), *(browser.send(each, user="u2") for each in takeovers)]) == {403}
    assert browser.call("/recommend", who).json()["source"] == "popular"
    assert api.get("/users/ann")["interactions"] == 2


def test_a_token_of_a_common_library_is_read_and_no_doubtful_one():
    secret, now = "mfs_" + "s" * 43, 1_800_000_000
    by_pyjwt = (
        "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJzdWIiOiJ6b1x1MDBlYiIsImV4cCI6MTgwMDAwMDYwMH0"
        ".CM_RzMGqKrXaZOtXq4NL_84GE4Lksah95b-gRKumiMw"
    )
    assert user_of(by_pyjwt, secret, now) == "zoë" and user_of(token(secret, 7, exp=now + 3600), secret, now) == "7"
    for claims in (
        *({"exp": exp} for exp in (now, now + 4000, now * 1000, None, str(now + 9), float("nan"))),
        *({"sub": sub} for sub in (None, True, ["u1"])),
        {"nbf": now + 600},
        {"alg": "none"},
    ):
        with pytest.raises(ValueError, match=r"exp|sub|nbf|alg"):
            user_of(token(secret, "u1", **{"exp": now + 60} | claims), secret, now)
    for altered in ("", "..", "é", by_pyjwt.rpartition(".")[0] + ".", by_pyjwt.replace(".eyJz", ".eyJy")):
        with pytest.raises(ValueError, match="signed"):
            user_of(altered, secret, now)


@pytest.mark.parametrize(
    "option", [{"explain": True}, {"seed": 0}, {"policy": "top_k"}, {"range": ["margin:1.."]}, {"range": ["nil:1.."]}]
)
def test_options_that_would_read_more_are_refused_by_name(browser, option):
    for reply in browser.lists({"session_id": "s"}, **option) + browser.lists({"user_id": "u1"}, "u1", **option):
        assert reply.status_code == 403 and re.match(rf"(rows\[1]\.)?{next(iter(option))}: ", reply.json()["detail"])


def test_a_list_tells_of_no_other_number_name_or_score(api, browser):
    api.call("PATCH", "/policy", {"placements": {"own": {"range": ["margin:1.."], "explain": True}}})
    options = {"details": True, "k": 2, "range": ["price:..9"], "filter": ["aisle:aisle-1"], "explain": False}
    for asked in (options, {"details": True, "placement": "own"}):
        for reply in browser.lists({"session_id": "s"}, **asked):
            assert reply.status_code == 200 and '"numbers":{"Price":5.0}' in reply.text
            assert not re.search("margin|score|reasons|deal", reply.text)
    for body in ({"user_ids": ["u1"]}, {"user_ids": []}, {"history": ["i1"]}):
        assert browser.call("/recommend", body, "u1").status_code == 403
    assert browser.call("/rank", {"session_id": "s", "item_ids": ["i1"], "scores": [1]}).status_code == 403
    strict = Browser(api, numbers=["weight"], attributes=["Aisle"])
    refusals = [
        *browser.lists({"session_id": "s"}, filter=["nil:x"]),
        *strict.lists({"session_id": "s"}, range=["weight:1.."]),
        *browser.lists({"session_id": "s"}, k=101),
    ]
    assert statuses(refusals) == {422} and not any(re.search("margin|deal", reply.text) for reply in refusals)
    for rule in ({"filter": ["deal:paid"]}, {"without": ["deal:paid"]}, {"max_per": ["deal:1"]}):
        assert statuses(strict.lists({"session_id": "s"}, **rule)) == {403}
    assert statuses(strict.lists({"session_id": "s"}, filter=["aisle:aisle-1"])) == {200}


FORBIDDEN = [
    *(("event_type", name) for name in ("purchase", "Order Completed", "rating", "like", "dislike", "skip", "x", None)),
    *[("revenue", 0), ("revenue", 9.5), ("value", 5), ("order_id", "o1"), ("returned", True), ("positive", False)],
    *[("timestamp", "2020-01-01T10:00:00"), ("timestamp", "2199-01-01T10:00:00")],
]
HARMLESS = [("event_type", "Add to Cart"), ("event_type", "click"), ("request_id", "a" * 32), ("returned", False)]


@given(st.lists(st.sampled_from(HARMLESS), max_size=3), st.lists(st.sampled_from(FORBIDDEN), max_size=2))
def test_only_plain_views_clicks_and_carts_are_stored_and_a_refused_batch_stores_nothing(api, browser, fine, bad):
    before, who = runtime(api).store.records.fetch(head), {"session_id": next(_sessions)}
    reply = browser.send(VIEW | who | {"timestamp": time.time()}, VIEW | who | dict(fine) | dict(bad))
    assert reply.status_code in ((403, 422) if bad else (200,))
    assert not bad or reply.json()["detail"].startswith("interactions[1]")
    assert (runtime(api).store.records.fetch(head) == before) == bool(bad)


def test_events_create_no_item_and_take_no_id_from_the_shop(api, browser):
    def stored():
        query = select(interactions.c.event_type).where(interactions.c.event_id.is_not(None))
        return sorted(runtime(api).store.records.fetch(lambda connection: connection.scalars(query).all()))

    view = VIEW | {"session_id": next(_sessions), "event_id": "order-1"}
    for _ in range(2):
        assert browser.send(view, view | {"item_id": "made-up", "event_id": "2"}).json() == {"accepted": 2}
    api.send(interactions=[{"user_id": "u3", "item_id": "i9", "event_type": "purchase", "event_id": "order-1"}])
    assert stored() == ["purchase", "view"] and api.http.get("/items/made-up").status_code == 404
    assert browser.send(*[VIEW] * 101).status_code == 422 and browser.send(*[VIEW] * 2000).status_code == 413


@pytest.mark.slow
def test_made_up_placements_leave_room_for_the_shops(start_api, trained_home):
    api = start_api(copy_of=trained_home, api_key="admin")
    browser = Browser(api)
    pages = ([{"placement": f"{page}-{row}", "k": 1} for row in range(20)] for page in range(6))
    replies = [browser.call("/page", {"session_id": "s", "rows": rows}) for rows in pages]
    assert [reply.status_code for reply in replies] == [200] * 5 + [422]
    assert api.get("/recommend/u1", placement="new")["placement"] == "new"
    assert statuses(browser.lists({"session_id": "s"}, placement="new")) == {200}


def test_an_address_that_asks_too_much_waits_and_no_other_does(api, browser):
    addresses, now = runtime(api).admission.addresses, time.monotonic()
    page, busy = {"session_id": "s", "rows": [{"k": 1}] * 20}, {"X_Forwarded_For": "203.0.113.9"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(addresses, "_clock", lambda: now)
        patch.setattr(limiter, "hash", lambda address: int.from_bytes(address), raising=False)
        addresses.charge(bytes([203, 0, 113, 9]), PER_MINUTE - 25)
        assert statuses([browser.call("/page", page, **busy), browser.send(*[VIEW] * 10, **busy)]) == {200}
        refusal = browser.call("/page", page, X_Forwarded_For="198.51.100.1, 203.0.113.9, 10.0.0.2")
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
        assert refusal.headers["access-control-allow-origin"] == SHOP
        assert browser.call("/page", page, X_Forwarded_For="203.0.113.10").status_code == 200
        assert api.http.post("/page", json=page, headers={"X-Forwarded-For": "203.0.113.9"}).status_code == 200
        now += 1
        assert browser.call("/page", page, **busy).status_code == 200


def test_the_limit_is_as_stated_and_takes_no_more_memory_for_more_addresses():
    now = 0.0
    bucket = RateLimiter(lambda: now)

    def passed():
        count = 0
        while bucket.wait(b"a") <= 1e-6:
            bucket.charge(b"a")
            count += 1
        return count

    assert passed() == PER_MINUTE
    now += 30
    assert passed() == PER_MINUTE / 2
    size = len(bucket._full_at)
    for number in range(20_000):
        bucket.charge(number.to_bytes(4))
    assert len(bucket._full_at) == size


@pytest.mark.parametrize(
    ("peer", "forwarded", "same_as"),
    [
        ("203.0.113.9", "198.51.100.1", "203.0.113.9"),
        ("10.0.0.1", "198.51.100.1, 203.0.113.9:5000", "203.0.113.9"),
        ("::ffff:10.0.0.1", "[2001:db8::1]:80, 172.17.0.1", "2001:db8::2"),
        ("10.0.0.1", "198.51.100.1, unknown", "10.0.0.1"),
        ("127.0.0.1", "192.168.1.7", "192.168.1.7"),
    ],
)
def test_only_a_private_proxy_is_believed(peer, forwarded, same_as):
    through = {"client": (peer, 1), "headers": [(b"x-forwarded-for", forwarded.encode())]}
    assert address_of(through) == address_of({"client": (same_as, 1), "headers": []}) != b""
