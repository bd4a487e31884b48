import json
import re
import shutil

import httpx
import pytest
from fastapi import APIRouter
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from multifr.errors import NotFound
from multifr.service.app import FEATURES
from multifr.service.routing import UNKNOWN, RouteTable, needs
from multifr.store.serving import keys
from tests.inprocess import Api
from tests.servers import run_multifr, wait_for

ADMIN = "the-configured-key"
ROUTES = [route for feature in FEATURES for route in feature.router.routes]
TABLE = RouteTable([], ROUTES)
SCOPES = ["recommend", "write", "audit"]


@pytest.fixture(scope="module")
def server(trained_home, tmp_path_factory):
    server = Api(shutil.copytree(trained_home, tmp_path_factory.mktemp("keys") / "home"), api_key=ADMIN).start()
    yield server
    server.stop()


def bearer(key):
    return {"Authorization": f"Bearer {key}".strip()}


def new_key(server, *scopes):
    return server.post("/keys", {"name": "test", "scopes": scopes})


def operations(server):
    paths = server.get("/openapi.json")["paths"]
    declared = [(method, path, each["security"]) for path, methods in paths.items() for method, each in methods.items()]
    return [(method.upper(), path, security[0]["key"][0]) for method, path, security in declared if security]


def test_only_a_hash_is_stored_and_revoking_twice_keeps_the_first_time(store):
    key, secret = keys.create_key(store.records, keys.KeyRequest(name="shop", scopes=["write"]))
    with store.records.read() as connection:
        assert secret[-30:] not in repr(connection.execute(select(keys.api_keys)).all())
        assert [each.hash for each in keys.valid_keys(connection)] == [keys.hashed(secret.encode())]
    assert keys.revoke_key(store.records, key.key_id) == keys.revoke_key(store.records, key.key_id)
    with store.records.read() as connection:
        assert (keys.valid_keys(connection), keys.ever_had_keys(connection)) == ([], True)
    with pytest.raises(NotFound):
        keys.revoke_key(store.records, "unknown")


def test_every_route_declares_a_scope_and_none_hides_another():
    for route in ROUTES:
        for method in route.methods:
            found = TABLE.find(method, re.sub(r"{\w+}", "none", route.path_format))
            assert (found.name, needs(found.scope)["security"]) == (
                f"{method} {route.path_format}",
                route.openapi_extra["security"],
            )


def test_a_route_that_declares_no_scope_is_the_admins_alone():
    router = APIRouter()
    router.get("/forgotten")(lambda: None)
    table = RouteTable([], router.routes)
    assert [table.find(method, "/forgotten").scope for method in ("GET", "HEAD", "BREW")] == ["admin"] * 3


@given(st.text(min_size=1))
def test_no_id_changes_a_routes_scope(text):
    assert TABLE.find("GET", f"/users/{text}").scope == "admin"
    assert TABLE.find("HEAD", f"/recommend/{text}").scope == "recommend"
    assert TABLE.find("GET", f"/new-{text}") is UNKNOWN


def test_each_key_opens_the_routes_of_its_scope_and_no_others(server):
    held = {scope: new_key(server, scope)["key"] for scope in SCOPES}
    for method, template, needed in operations(server):
        path = re.sub(r"{\w+}", "none", template)
        assert server.http.request(method, path, headers=bearer("")).status_code == 401
        for scope, key in held.items():
            status = server.http.request(method, path, headers=bearer(key)).status_code
            assert (status == 403) == (scope != needed) and status != 401, (method, path, scope)
    assert server.http.get("/unlisted", headers=bearer(held["audit"])).status_code == 403
    assert server.http.get("/unlisted").status_code == 404


def test_a_storefront_reads_no_ones_groups(server):
    server.post("/users", {"users": [{"user_id": "u1", "groups": {"faith": "label-of-a-user"}}]})
    storefront = bearer(new_key(server, "recommend", "write")["key"])
    for path in ("/users/u1", "/items/i1", "/audit/fairness", "/metrics", "/models", "/keys"):
        assert server.http.get(path, headers=storefront).status_code == 403
    replies = [
        server.http.get("/recommend/u1?explain=true", headers=storefront),
        server.http.post("/users", json={"users": [{"user_id": "u1"}]}, headers=storefront),
    ]
    assert all(reply.is_success and "label-of-a-user" not in reply.text for reply in replies)


def test_the_log_is_json_with_request_ids_and_holds_no_key_id_or_attribute_of_a_user(start_server, trained_home):
    server = start_server("--no-trainer", copy_of=trained_home, api_key=ADMIN, log_all_requests=True)
    key = new_key(server, "write")
    rows = [{"user_id": "id-of-a-user", "groups": {"faith": label}} for label in ("label-of-a-user", ["refused-label"])]
    for row in rows:
        server.http.post("/users", json={"users": [row]}, headers=bearer(key["key"]) | {"X-Request-Id": "trace-1"})
    server.http.get("/users/id-of-a-user", headers=bearer("a-mistyped-key"))
    last = server.http.get("/recommend/id-of-a-user", headers={"X-Request-Id": "not an id"}).headers["x-request-id"]
    wait_for(lambda: last in server.log_path.read_text())
    log = server.log_path.read_text()
    traced = [line for line in map(json.loads, log.splitlines()) if line.get("request_id") == "trace-1"]
    assert [(line["route"], line["status"], line["key_id"]) for line in traced] == [
        ("POST /users", status, key["key_id"]) for status in (200, 422)
    ]
    for secret in (
        ADMIN,
        key["key"],
        "a-mistyped-key",
        "id-of-a-user",
        "label-of-a-user",
        "refused-label",
        "not an id",
    ):
        assert secret not in log


@pytest.mark.slow
def test_the_command_manages_a_services_keys(server):
    key = json.loads(server.run("keys", "create", "shop", "--scope", "recommend, Write", "--json").stdout)
    assert key["scopes"] == ["recommend", "write"]
    assert server.run("keys", "revoke", key["key_id"]).returncode == 0
    assert server.http.get("/recommend/u1", headers=bearer(key["key"])).status_code == 401


@pytest.mark.slow
def test_the_first_key_closes_the_service_and_revoking_the_last_does_not_open_it(start_api):
    server = start_api()

    def status(key=""):
        return httpx.get(f"{server.url}/models", headers=bearer(key), trust_env=False).status_code

    assert status() == 200
    refused = run_multifr(server.home, "keys", "create", "me", "--scope", "root")
    assert refused.returncode == 1 and "'audit', 'admin' or 'browser'" in refused.stderr
    key = run_multifr(server.home, "keys", "create", "me", "--scope", "admin").stdout.strip()
    wait_for(lambda: status() == 401)
    assert status(key) == 200
    listing = run_multifr(server.home, "keys", "list").stdout
    assert key not in listing
    run_multifr(server.home, "keys", "revoke", re.search(r"(\w+) +me ", listing)[1])
    wait_for(lambda: status(key) == 401)
    assert status() == 401
    server.restart()
    assert status() == 401
