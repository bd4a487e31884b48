"""All sellers in pages, one seller's items, a seller's key, and placements."""

import re
from functools import partial

import pytest
from typer.testing import CliRunner

from multifr.audit.arms import compare_placements
from multifr.audit.groups import group_page, group_report
from multifr.audit.queries import Filters, GroupsQuery, Paged, SeriesQuery
from multifr.audit.series import series
from multifr.audit.words import percent
from multifr.cli.app import app
from tests import shop


def page(desk, **parameters):
    query = GroupsQuery(**parameters)
    return desk.ask(partial(group_page, attribute="Seller", query=query), query)


def names(reply):
    return [row["group"] for row in reply["groups"]]


def test_sellers_can_be_searched_sorted_and_paged_and_the_worst_served_lead(embedded_desk):
    desk = embedded_desk.stock(1, 250, item_groups=lambda item: {"seller": f"Shop {item:03}"})
    desk.set_policy(targets=[{"attribute": "seller", "group": "shop 002", "min_share": 0.2}])
    for _ in range(2000):
        desk.serve(0, [0, 1, 3, 4, 5, 6, 2])
    first = page(desk)
    assert names(first)[:3] == ["Shop 002", "Shop 007", "Shop 008"] and first["total_groups"] == 250
    assert first["groups"][0]["status"] == first["groups"][0]["targets"][0]["status"] == "missed"
    everybody = names(first) + names(page(desk, offset=first["next_offset"], limit=500))
    assert len(set(everybody)) == 250 and everybody[-2:] == ["Shop 001", "Shop 000"]
    assert names(page(desk, sort="-exposure_share", limit=3)) == ["Shop 000", "Shop 001", "Shop 003"]
    assert names(page(desk, search="P 24", sort="-group", limit=2)) == ["Shop 249", "Shop 248"]
    assert names(page(desk, status="missed")) == ["Shop 002"] and names(page(desk, search="none")) == []
    with pytest.raises(ValueError, match="exposure_share"):
        GroupsQuery(sort="size")


def test_sellers_are_ranked_by_the_targets_in_force_and_a_sold_out_one_is_found(embedded_desk):
    desk = embedded_desk.stock(1, 4, item_groups=lambda item: {"seller": "abcd"[item]})
    desk.set_available([3], False)
    for group, items in (("a", [1, 0]), ("c", [2, 0])):
        desk.set_policy(targets=[{"attribute": "seller", "group": group, "min_share": 0.4}])
        for _ in range(60):
            desk.serve(0, items)
    rows = [(row["group"], row["status"], row["exposure_per_due"]) for row in page(desk)["groups"]]
    dues = map(pytest.approx, (3 * 0.5 / 1.8, 3 * 0.8 / 1.8, 1 / 1.8 / 0.4))
    assert rows == [*zip("bac", (None, None, "met"), dues, strict=True), ("d", None, None)]
    assert names(page(desk, search="D")) == ["d"] and names(page(desk, status="met")) == ["c"]


def test_a_rule_for_every_seller_is_one_row_beside_the_other_targets(embedded_desk):
    desk = embedded_desk.stock(1, 40, item_groups=lambda item: {"seller": f"s{item:02}"})
    named, every = {"attribute": "seller", "group": "s39", "min_share": 0.1}, {"attribute": "seller", "min_share": 0.02}
    desk.set_policy(targets=[named | {"group": "s01"}])
    desk.set_policy(targets=[every, named])
    for first in (0, 10):
        for number in range(1000):
            desk.serve(0, [first + number % 10, 39])
        desk.wait(60)
    audit = desk.audit()
    assert [(rule["group"], rule["in_force"], rule["status"]) for rule in audit["rules"]] == [
        (None, True, "missed"),
        ("s39", True, "met"),
        ("s01", False, "insufficient_data"),
    ]
    assert audit["findings"][0] == "Every seller should have at least 2%: 19 missed, 20 met. Furthest from it is s20."
    assert not any("s01" in finding for finding in audit["findings"])
    query = SeriesQuery(step="1m")
    points = desk.ask(partial(series, query=query), query)["points"]
    assert [(each["within_limits"], each["groups"]) for point in points for each in point["rule_progress"]] == [
        (10, 39),
        (20, 39),
    ]
    assert points[0]["target_shares"][0]["group"] == "s39"


def test_a_sellers_items_add_up_to_its_figures(embedded_desk):
    desk = embedded_desk.stock(1, 6, item_groups=lambda item: {"seller": ["a", "b"] if item == 2 else "ab"[item % 2]})
    desk.serve(0, [2, 0, 1])
    desk.label_items([0], seller="b")
    desk.serve(0, [0, 2, 1])
    report = desk.ask(partial(group_report, attribute="seller", label="a", query=Paged()), Paged())
    assert [(row["item_id"], row["impressions"]) for row in report["items"]] == [("i2", 1), ("i0", 1), ("i4", 0)]
    assert sum(row["exposure_share"] for row in report["items"]) == pytest.approx(report["figures"]["exposure_share"])


def test_placements_can_be_picked_and_compared(embedded_desk):
    desk = embedded_desk.stock(20, 4)
    for user in range(20):
        desk.click(user, 0, request_id=desk.serve(user, [0, 1], placement="home"))
        desk.serve(user, [2], placement="basket")
    desk.serve(-1, [3])
    assert [desk.audit(placement=name)["lists"] for name in ("home", "", "other")] == [20, 1, 0]
    reply = desk.ask(compare_placements, Filters())
    assert reply["placements"] == ["basket", "home"]
    assert [(row["placement"], row["lists"], row["click_through_rate"]) for row in reply["results"]] == [
        ("", 1, None),
        ("basket", 20, 0),
        ("home", 20, 0.5),
    ]
    assert [row["exposure_share"] for row in reply["results"]] == pytest.approx([1 / 57, 20 / 57, 36 / 57])


@pytest.mark.parametrize(("share", "text"), [(0, "0.0%"), (0.301, "30.1%"), (0.000347, "0.0347%"), (3e-8, "0.000003%")])
def test_a_small_share_keeps_its_digits(share, text):
    assert percent(share) == text


@pytest.mark.slow
def test_a_sellers_key_opens_its_own_report_and_nothing_else(start_api, trained_home, monkeypatch):
    server = start_api(copy_of=trained_home, api_key="root")
    made = server.post("/keys", {"name": "indie", "group": "provider:indie"})
    key = {"Authorization": f"Bearer {made['key']}"}
    server.send(items=[{"item_id": "i4", "title": "Teapot"}])
    for user in range(100):
        server.listed(f"u{user}")
    report = server.http.get("/audit/groups/Provider/INDIE", headers=key).json()
    own = {item["item_id"] for item in shop.ITEMS if item["groups"]["provider"] == "indie"}
    assert {row["item_id"] for row in report["items"]} == own and "chain" not in str(report)
    assert report["privacy"] and report["users"] is None and report["figures"]["impressions"]
    exact = server.get("/audit/groups/provider/indie", **{name: report[name] for name in ("from", "to")})
    assert report["items"] == exact["items"] and "Teapot" in [row["title"] for row in report["items"]]
    asked = {
        ("GET", "/audit/groups/provider/chain"),
        ("GET", "/audit/groups/provider/none"),
        ("GET", "/audit/groups/aisle/indie"),
    }
    for path, operations in server.get("/openapi.json")["paths"].items():
        asked |= {
            (method.upper(), re.sub(r"{\w+}", "i4", path)) for method, each in operations.items() if each["security"]
        }
    assert {server.http.request(method, path, headers=key).status_code for method, path in asked} == {403}
    for body in ({"group": "indie"}, {"group": "provider: "}, {"group": "provider:indie", "scopes": ["admin"]}, {}):
        assert server.http.post("/keys", json={"name": "bad"} | body).status_code == 422
    monkeypatch.setenv("MULTIFR_URL", server.url)
    monkeypatch.setenv("MULTIFR_API_KEY", made["key"])
    printed = CliRunner().invoke(app, ["audit", "--group", "provider:indie"]).stdout
    assert "steps of at least 50 lists" in " ".join(printed.split()) and re.search(r"i4 +Teapot +[\d.]+% +\d", printed)
