import pytest

from multifr.service.routing import MAX_BODY_BYTES

ROW = {"user_id": "refused", "item_id": "i1"}


def assert_problem(response, status, *words):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    for word in words:
        assert word in response.json()["detail"]


@pytest.mark.parametrize(
    ("path", "status", "named"),
    [
        ("/recommend/u1?k=0", 422, "k:"),
        ("/recommend/u1?k=501", 422, "k:"),
        ("/recommend/u1?k=many", 422, "k:"),
        ("/recommend/u1?policy=best", 422, "policy:"),
        ("/recommend/u1?limit=5", 422, "limit: unknown field"),
        ("/recommend/u1?seed=-1", 422, "seed:"),
        ("/recommend/u1?cursor=%C3%A9", 422, "cursor:"),
        ("/recommend/u1?filter=indie", 422, "filter"),
        ("/recommend/u1?filter=colour:red", 422, "no attribute 'colour'"),
        ("/recommend/" + "x" * 257, 422, "user_id:"),
        ("/users/a%00b", 422, "user_id:"),
        ("/similar/nothing", 404, "no item 'nothing'"),
        ("/train/nothing", 404, "no job 'nothing'"),
        ("/models/nothing", 404, "'nothing'"),
        ("/recommendations", 404, "no route"),
    ],
)
def test_a_bad_query_names_its_fault(shop_server, path, status, named):
    assert_problem(shop_server.http.get(path), status, named)


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/interactions", {"interactions": [ROW, {"user_id": "u"}]}, "interactions[1].item_id: Field required"),
        ("/interactions", {"interactions": [ROW | {"rating": 5}]}, "interactions[0].rating: unknown field"),
        ("/interactions", {"interactions": [ROW | {"timestamp": "yesterday"}]}, "timestamp"),
        ("/interactions", {"interactions": [ROW | {"timestamp": "20260105"}]}, "YYYY-MM-DD"),
        ("/interactions", {"interactions": [ROW | {"item_id": 1.5}]}, "item_id"),
        ("/interactions", {"interactions": [ROW | {"item_id": True}]}, "item_id"),
        ("/interactions", {"interactions": [ROW | {"item_id": ""}]}, "item_id"),
        ("/interactions", {"interactions": [ROW | {"item_id": "x" * 257}]}, "256"),
        ("/interactions", {"interactions": [ROW] * 10_001}, "at most 10000"),
        ("/interactions", [ROW], "body"),
        ("/users", {"users": [{"user_id": "refused", "groups": {"age": ["1", "2"]}}]}, "groups.age"),
        ("/users", {"users": [{"user_id": "refused", "groups": {"a:b": "1"}}]}, "attribute's name"),
        ("/users", {"users": [{"user_id": "refused", "groups": {str(n): "x" for n in range(33)}}]}, "at most 32"),
        ("/items", {"items": [{"item_id": "i", "groups": {"Popularity": "high"}}]}, "popularity is computed"),
        ("/items", {"items": [{"item_id": "i", "groups": {"tag": list(map(str, range(10_001)))}}]}, "at most 10000"),
        ("/items", {"items": [{"item_id": "i", "groups": {"size": 3.5}}]}, "items[0].groups.size: "),
        ("/recommend", {}, "either user_ids or history"),
        ("/recommend", {"user_ids": ["u1"] * 2000, "k": 500}, "smaller batches"),
        ("/train", {"backbone": "svd"}, "backbone"),
        ("/train", {"accuracy_budget": 2}, "accuracy_budget"),
        ("/train", {"consumer_groups": ["height"]}, "consumer_groups: there is no attribute 'height'"),
    ],
)
def test_a_bad_body_names_its_field_and_changes_nothing(shop_server, path, body, named):
    assert_problem(shop_server.http.post(path, json=body), 422, named)
    assert shop_server.http.get("/users/refused").status_code == 404


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b'{"interactions": [', "not valid JSON"),
        (b'{"interactions": [{"user_id": "u", "item_id": "i", "value": NaN}]}', "value"),
        (rb'{"interactions": [{"user_id": "\ud800", "item_id": "i"}]}', "user_id"),
    ],
)
def test_broken_json(shop_server, content, named):
    assert_problem(shop_server.http.post("/interactions", content=content), 422, named)


def test_a_body_past_the_limit_is_refused_with_or_without_a_length(shop_server):
    body = b" " * (MAX_BODY_BYTES + 1)
    for content in (body, iter([body])):
        assert_problem(shop_server.http.post("/interactions", content=content), 413, "16 MiB")


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"X-Forwarded-For": "203.0.113.9"}, "proxy"),
        ({"Forwarded": "for=203.0.113.9"}, "proxy"),
        ({"Host": "shop.example"}, "Host"),
        ({"Host": "127.0.0.1.shop.example"}, "Host"),
        ({"Origin": "https://shop.example"}, "foreign web page"),
        ({"Origin": "null"}, "foreign web page"),
        ({"Sec-Fetch-Site": "cross-site"}, "foreign web page"),
    ],
)
def test_without_a_key_only_local_programs_are_served(shop_server, headers, cause):
    assert_problem(shop_server.http.get("/recommend/u1", headers=headers), 403, cause, "MULTIFR_API_KEY")
    assert_problem(shop_server.http.post("/train", headers=headers), 403, cause)


def test_the_services_own_pages_are_not_foreign(shop_server):
    own = {"Origin": shop_server.url, "Sec-Fetch-Site": "same-origin"}
    assert shop_server.http.get("/models", headers=own).status_code == 200
    assert shop_server.http.get("/models", headers={"Host": f"localhost:{shop_server.port}"}).status_code == 200


def test_without_a_key_the_service_will_not_listen_beyond_loopback(shop_server):
    result = shop_server.run("serve", "--host", "0.0.0.0", "--port", shop_server.port)
    assert result.returncode == 1
    assert "Set MULTIFR_API_KEY" in result.stderr


@pytest.mark.slow
def test_with_a_key_every_route_that_holds_data_needs_it(start_api):
    server = start_api(api_key="a-key-for-this-test-only")
    paths = server.get("/openapi.json")["paths"]
    open_routes = set()
    for path, methods in paths.items():
        for method in methods:
            response = server.http.request(
                method, path.replace("{", "").replace("}", ""), headers={"Authorization": "Bearer wrong"}
            )
            if response.status_code != 401:
                open_routes.add(path)
    assert open_routes == {"/healthz", "/readyz"}
    assert server.http.get("/docs", headers={"Authorization": ""}).status_code == 200
    assert server.http.get("/models", headers={"X-Forwarded-For": "203.0.113.9", "Host": "shop.example"}).is_success
