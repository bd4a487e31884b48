import json

import pytest

WHO = {"type": "track", "userId": "u1", "anonymousId": "a1"}
LINES = [{"product_id": "P1", "price": 10, "quantity": 2}, {"product_id": "P2", "price": 6.1, "quantity": 3}]
MESSAGES = [
    {"type": "track", "anonymousId": "a1", "event": "Product Viewed", "properties": {"product_id": "P3", "price": 4}},
    WHO | {"event": "Product Added", "properties": {"product_id": "P1", "price": 10, "quantity": 2}},
    WHO | {"event": "Order Completed", "properties": {"order_id": "O1", "total": 45, "products": LINES}},
    WHO | {"event": "Order Refunded", "properties": {"order_id": "O1", "products": [LINES[1] | {"quantity": 1}]}},
    WHO | {"event": "Cart Viewed", "properties": {"products": [{"product_id": "P4"}]}},
]
MESSAGES = [
    each | {"messageId": f"m{day}", "timestamp": f"2025-03-0{day}T10:05:00Z"} for day, each in enumerate(MESSAGES, 1)
]


def events(server):
    fields = "item_id", "timestamp", "event_type", "value", "revenue", "order_id", "positive", "returned"
    return sorted(tuple(each[name] for name in fields) for each in server.get("/users/u1/export")["interactions"])


@pytest.mark.slow
def test_calls_give_the_events_that_their_file_does_and_count_once(start_api, tmp_path):
    sent, imported = start_api(api_key="a-long-secret-key-for-tests"), start_api(home=tmp_path / "other")
    (file := tmp_path / "segment.jsonl").write_text("\n".join(map(json.dumps, MESSAGES)))
    assert imported.run("import", "interactions", file).returncode == 0

    def call(path, body, key="a-long-secret-key-for-tests"):
        return sent.http.post(path, json=body, auth=(key, ""))

    assert call("/v1/track", MESSAGES[0], key="wrong").status_code == 401
    assert call("/v1/track", MESSAGES[0]).json() == {"success": True, "accepted": 1, "rejected": []}
    for _ in range(2):
        assert call("/v1/batch", {"batch": MESSAGES, "sentAt": "2025-03-09T00:00:00Z"}).json()["accepted"] == 6
    assert events(sent) == events(imported)
    assert sum(revenue or 0 for *_, revenue, _, _, _ in events(sent)) == pytest.approx(32.2)
    assert sent.run("import", "interactions", file).returncode == 0
    assert events(sent) == events(imported)


def test_a_faulty_message_is_named_and_costs_only_itself(start_api):
    server, viewed = start_api(), {"event": "Product Viewed", "properties": {"product_id": 7}}
    batch = [
        {"type": "identify", "userId": "u1", "traits": {"plan": "gold"}},
        WHO | {"event": "Signed Up"},
        WHO | viewed,
        viewed,
        WHO | {"event": "Partly Cancelled", "properties": {"product_id": "P1"}},
        WHO | {"event": "Order Completed", "properties": {"products": [{"product_id": "P1", "price": "a lot"}]}},
        3,
    ]
    reply = server.post("/v1/batch", {"batch": batch})
    causes = ["batch[3].message", "batch[4].event", "batch[5].properties.products.0.price", "batch[6].message"]
    assert (reply["accepted"], [each.partition(":")[0] for each in reply["rejected"]]) == (1, causes)
    assert [event[0] for event in events(server)] == ["7"]
    refused = server.http.post("/v1/track", json=viewed)
    assert refused.status_code == 422 and "user_id" in refused.json()["detail"]


def test_browsing_is_no_purchase_and_a_bad_review_no_like(start_api):
    server, names = start_api(), ("Product Shared", "Cart Viewed", "Product Reviewed", "Product Removed from Wishlist")
    batch = [WHO | {"event": name, "properties": {"product_id": n, "rating": 1}} for n, name in enumerate(names)]
    assert server.post("/v1/batch", {"batch": batch})["rejected"] == []
    found = [(event[2], event[6]) for event in events(server)]
    assert found == [("view", True), ("cart", True), ("rating", False), ("remove_from_cart", False)]
