"""Below `admin`, no replies single out a person: the differencing attacks, and the noise that the guarantee needs."""

import csv
import io
import time
from collections import Counter
from functools import partial
from math import sqrt

import numpy as np
import pytest

from multifr.audit.arms import compare_arms
from multifr.audit.groups import group_report
from multifr.audit.item import ItemQuery, item_series
from multifr.audit.privacy import Release
from multifr.audit.privacy.noise import draw
from multifr.audit.queries import Filters, Paged, SeriesQuery
from multifr.audit.series import series
from multifr.audit.view import View
from multifr.measurement.statistics import compare_means
from tests.audit.desk import MIDNIGHT, groups

HOUR, DAY, USERS = 3600, 86_400, 400


@pytest.fixture(autouse=True)
def seeded_noise(monkeypatch):
    unseeded, seeds = np.random.default_rng, iter(range(10**6))
    monkeypatch.setattr(np.random, "default_rng", lambda seed=None: unseeded(next(seeds) if seed is None else seed))


def town(desk):
    """Users from 400 on are the ones to single out."""
    desk.stock(
        USERS + 40,
        6,
        lambda user: {"age": "abcd"[user % 4], "sex": "FM"[user // 4 % 2]},
        lambda item: {"seller": f"s{item}"},
    )
    desk.set_policy(arms=[{"name": "bold", "share": 0.5}])
    return desk


def crowd(desk):
    """Those of age a find nothing, and the others their first item."""
    served = [desk.serve(user, [0, 1, 2], arm="bold" * (user < 200)) for user in range(USERS)]
    desk.send([(user, 0, {"request_id": each, "revenue": 20}) for user, each in enumerate(served) if user % 4])


def visit(desk, user, **fields):
    desk.click(user, 5, revenue=1e6, request_id=desk.serve(user, [4, 5], **fields))


def item_points(desk, key, exact=False, **parameters):
    query = ItemQuery(item_id=f"i{key}", **parameters)
    points = desk.ask(partial(item_series, key=key, query=query), query, exact)["points"]
    return [(point["impressions"], point["exposure_share"]) for point in points]


def item_rows(desk, exact=False, **parameters):
    query = Paged(**parameters)
    rows = desk.ask(partial(group_report, attribute="seller", label="all", query=query), query, exact)["items"]
    return [(row["item_id"], row["impressions"], row["exposure_share"]) for row in rows]


def personal(desk, **window):
    """Every figure of users, of feedback or of single items that any route gives."""
    steps, page = SeriesQuery(step="1h", **window), Paged(**window)
    audit = desk.audit(exact=False, **window)
    seller = desk.ask(partial(group_report, attribute="seller", label="s5", query=page), page, exact=False)
    points = desk.ask(partial(series, query=steps), steps, exact=False)["points"]
    arms = desk.ask(compare_arms, Filters(**window), exact=False)
    table = csv.DictReader(io.StringIO(desk.audit(exact=False, format="csv", **window).decode("utf-8-sig")))
    measures = audit["sample"]["measures"]
    return [
        (audit["users"], audit["consumer"], audit["sample"]["reach"]),
        (measures["pairwise_accuracy"], measures["expected_exposure"]),
        [(row["clicks"], row["click_through_rate"], row["revenue"]) for row in (seller["figures"], *seller["items"])],
        [row["clicks"] for row in groups(audit, "producer", "seller").values()],
        [(each["users"], each["ndcg"], each["utility_kept"], each["group_ndcg"]) for each in points if each["users"]],
        [(arm["users"], arm["ndcg"], arm["click_through_rate"], arm["revenue"]) for arm in arms["results"]],
        arms["p_value"],
        seller["items"],
        [point for point in item_points(desk, 5, step="1h", **window) if any(point)],
        [row for row in table if row["section"].startswith("consumer")],
    ]


def test_polling_shows_no_visit_click_new_label_or_erasure_while_exposure_is_live(desk):
    crowd(town(desk))
    desk.wait(2 * HOUR)
    crowd(desk)
    before = personal(desk)
    assert before[0][1]["overall"]["users"] == pytest.approx(USERS, abs=25)
    for event in (
        lambda: visit(desk, 401, utility_kept=0.1),
        lambda: desk.click(4, 1, timestamp=MIDNIGHT + 700),
        lambda: desk.label_users([5], age="d"),
        lambda: desk.label_users(range(400, 440), age="rare"),
        lambda: desk.erase("u9"),
    ):
        event()
        assert personal(desk) == before
    protected, exact = desk.audit(exact=False), desk.audit()
    assert protected["lists"] == exact["lists"] == 2 * USERS - 1 and exact["privacy"] is None
    assert protected["producer"]["exposure_gini"] == exact["producer"]["exposure_gini"]
    assert groups(protected, "producer", "seller")["s5"]["impressions"] == 1


def test_windows_whose_ends_bracket_a_visit_give_the_same_figures(embedded_desk):
    desk = town(embedded_desk)
    crowd(desk)
    ends = [desk.clock()]
    visit(desk, 401)
    ends.append(desk.clock())
    crowd(desk)
    for _ in ("before the hour is released", "and after"):
        first, second = (personal(desk, **{"from": MIDNIGHT, "to": end}) for end in ends)
        assert first == second
        assert personal(desk, **{"from": ends[0]}) == personal(desk, **{"from": ends[1]})
        desk.wait(2 * HOUR)
    assert first[0][1]["overall"]["users"]


def test_no_row_or_its_place_tells_which_items_one_list_held(embedded_desk):
    desk = town(embedded_desk)
    desk.label_items(range(6), seller="all")
    crowd(desk)
    start = desk.clock()
    desk.serve(401, [5, 4], placement="again")
    around = {"from": start, "to": desk.clock()}
    blank = [(f"i{item}", None, None) for item in range(6)]
    assert [row[:2] for row in item_rows(desk, exact=True, **around)[:3]] == [("i5", 1), ("i4", 1), ("i0", 0)]
    assert item_rows(desk, **around) == item_rows(desk) == blank
    desk.wait(2 * HOUR)
    assert item_rows(desk, placement="again") == blank
    rows = item_rows(desk, **around)
    assert rows == item_rows(desk) and rows[3:] == blank[3:]
    for rank, (item, impressions, share) in enumerate(rows[:3]):
        assert (item, impressions) == (f"i{rank}", pytest.approx(USERS, abs=40))
        assert share == pytest.approx(0.8**rank / 2.44, abs=0.012)
    assert item_points(desk, 0, step="1h") == [rows[0][1:]]
    assert item_points(desk, 5, exact=True, **around) == [(1, pytest.approx(1 / 1.8))]
    for parameters in (around, {"step": "1h"}, {"step": "1h", "placement": "again"}):
        assert item_points(desk, 5, **parameters) == [(None, None)]


def test_the_noise_in_items_is_as_long_as_a_list_of_fifty(embedded_desk):
    desk = embedded_desk.stock(100, 500, item_groups=lambda item: {"seller": "all"})
    for user in range(100):
        desk.serve(user, range(500))
    desk.wait(2 * HOUR)
    exact, noisy = (np.array([row[1:] for row in sorted(item_rows(desk, each, limit=500))]) for each in (True, False))
    # Shares stop at 0, so only errors upwards are whole. All lists give an exposure of 500.
    errors = ((noisy - exact) * [1, 500]).clip(0)
    slots_noise, exposure_noise = np.sqrt(2 * np.mean(errors**2, axis=0))
    assert (slots_noise, exposure_noise) == pytest.approx((10, 2.5), rel=0.15)


@pytest.mark.parametrize("narrowed", [{"model_version": "v1"}, {"arm": "bold"}, {"arm": ""}])
def test_a_filter_gives_exposure_only(embedded_desk, narrowed):
    crowd(town(embedded_desk))
    visit(embedded_desk, 401, version="v2")
    embedded_desk.wait(2 * HOUR)
    audit = embedded_desk.audit(exact=False, **narrowed)
    assert audit["lists"] and "filter" in audit["privacy"]["summary"]
    assert not any(audit["consumer"]["overall"].values()) and not groups(audit, "consumer", "age")
    assert not any(row["clicks"] for row in groups(audit, "producer", "seller").values())


def test_two_hours_that_differ_by_one_visitor_tell_hardly_more_than_a_guess(embedded_desk):
    """The strongest case: the attacker knows that everybody else did just the same in both."""
    desk, right = town(embedded_desk), Counter()
    for hour in range(21):
        crowd(desk)
        if hour:
            visit(desk, 400 + hour)
        desk.wait(HOUR)
    desk.wait(HOUR)
    hours = [{"from": MIDNIGHT + hour * HOUR, "to": MIDNIGHT + (hour + 1) * HOUR} for hour in range(21)]
    for exact in (True, False):
        base, *others = (groups(desk.audit(exact, attribute=["age"], **hour), "consumer", "age") for hour in hours)
        for user, rows in enumerate(others, 401):
            right[exact] += max("abcd", key=lambda age: rows[age]["users"] - base[age]["users"]) == "abcd"[user % 4]
    assert right[True] == 20 and right[False] <= 10


def test_the_noise_is_as_long_as_all_that_one_user_can_add(embedded_desk, monkeypatch):
    desk = town(embedded_desk)
    crowd(desk)
    end = desk.clock()
    for arm in ("", "bold"):
        desk.click(401, 4, request_id=desk.serve(401, [4], arm=arm, utility_kept=-3.0, source="popular"))
    desk.catch_up()

    def drawn(**window):
        with desk.store.traffic.read() as traffic:
            release = draw(View(desk.context, traffic, Filters(**window), None, True))
        tables = [rows for kind in release.users.values() for rows in kind.values()]
        return release.noise, np.array([row for rows in tables for _, row in sorted(rows.items())])

    noise, first = drawn(to=end)
    assert np.std(first - drawn(to=end)[1]) == pytest.approx(sqrt(2) * noise, rel=0.2)
    monkeypatch.setattr(np.random, "default_rng", lambda _=None, make=np.random.default_rng: make(0))
    assert 0.9 * noise < np.linalg.norm(drawn()[1] - drawn(to=end)[1]) <= noise


def test_a_release_finds_a_real_gap_and_names_no_small_group(embedded_desk):
    desk = town(embedded_desk)
    desk.label_users(range(400, 412), age="secret")
    crowd(desk)
    for user in range(400, 412):
        visit(desk, user)
    assert "admin key" in desk.audit(exact=False)["privacy"]["summary"]
    desk.wait(DAY + HOUR)
    audit = desk.audit(exact=False, window="2d")
    assert (audit["privacy"]["from"], audit["privacy"]["to"]) == ("2027-01-16T00:00:00Z", "2027-01-17T00:00:00Z")
    age = audit["consumer"]["attributes"]["age"]
    assert [(row["group"], row["under_served"]) for row in age["groups"]] == [(each, each == "a") for each in "abcd"]
    assert age["gap_interval"][0] < 1 <= age["gap_interval"][1] and "secret" not in str(audit)
    assert audit["consumer"]["attributes"]["sex"]["verdict"] == "no_clear_gap"
    assert len(audit["consumer"]["intersections"]["age × sex"]["groups"]) == 8
    assert groups(audit, "producer", "seller")["s0"]["click_through_rate"] == pytest.approx(0.75, abs=0.06)


def test_revenue_shows_through_the_noise_and_a_big_spender_does_not(embedded_desk):
    desk = town(embedded_desk)
    crowd(desk)
    visit(desk, 401)
    desk.wait(2 * HOUR)
    reply = desk.ask(compare_arms, Filters(), exact=False)
    assert reply["privacy"]["revenue_cap"] == 64
    for arm in reply["results"]:
        assert arm["revenue"] == pytest.approx(3000, abs=700) and arm["conversion"] == pytest.approx(0.75, abs=0.1)
    sellers = groups(desk.audit(exact=False), "producer", "seller")
    assert sellers["s0"]["revenue"] == pytest.approx(6000, abs=700) and sellers["s5"]["revenue"] is None
    assert groups(desk.audit(), "producer", "seller")["s5"]["revenue"] == 1e6


@pytest.mark.parametrize(("window", "start", "end"), [("60d", "01-01", "02-01"), ("27d", "01-11", "01-18")])
def test_a_long_window_gets_a_calendar_month_or_week(embedded_desk, window, start, end):
    crowd(town(embedded_desk))
    embedded_desk.wait(20 * DAY)
    found = embedded_desk.audit(exact=False, window=window)["privacy"]
    assert (found["from"][5:10], found["to"][5:10]) == (start, end)


@pytest.mark.parametrize("sizes", [[40, 40], [60, 3000], [100] * 7])
def test_noise_raises_no_more_false_alarms_than_chance_may(sizes):
    rng, release = np.random.default_rng(0), Release(noise=6)

    def row(size):
        scores = rng.random(size) * (rng.random(size) < 0.3)
        return rng.normal([size, scores.sum(), scores @ scores, 0, 0, 0], release.noise).tolist()

    assert np.mean([release.compare(list(map(row, sizes))).differs for _ in range(400)]) <= 0.06


def test_two_means_are_compared_by_the_z_test():
    found = compare_means(np.array([0.3, 0.3 + 1.959964 * 0.05]), np.array([0.03, 0.04]), np.array([500.0, 900.0]))
    assert found.p_value == pytest.approx(0.05, abs=1e-6)


def test_only_admin_gets_exact_figures_over_http(start_api, trained_home):
    server = start_api(copy_of=trained_home, api_key="root")
    key = {"Authorization": "Bearer " + server.post("/keys", {"name": "auditor", "scopes": ["audit"]})["key"]}
    for user in range(60):
        reply = server.get(f"/recommend/u{user}")
        clicked = {"item_id": reply["items"][0]["item_id"], "request_id": reply["request_id"]}
        server.send(interactions=[{"user_id": f"u{user}", **clicked}])
    assert server.get("/audit/fairness")["consumer"]["overall"]["ndcg"] == 1
    for path in ("fairness", "series", "arms", "groups/provider", "groups/provider/indie"):
        reply = server.http.get(f"/audit/{path}", params={"to": time.time()}, headers=key).json()
        assert (reply["lists"], reply["users"]) == (60, None) and reply["privacy"]["summary"]
        rows = csv.DictReader(io.StringIO(server.http.get(f"/audit/{path}?format=csv", headers=key).text))
        assert not any(row.get(name) for row in rows for name in ("ndcg", "users", "clicks", "utility_kept", "reach"))
    assert "multifr_exposure_gini 0." in server.http.get("/metrics", headers=key).text


def test_a_preview_below_admin_moves_with_no_erasure_or_label(start_api, trained_home):
    server = start_api(copy_of=trained_home, api_key="root")
    key = {"Authorization": "Bearer " + server.post("/keys", {"name": "auditor", "scopes": ["audit"]})["key"]}
    server.send(items=[{"item_id": "i3", "groups": {"star": "yes"}}])
    policy = {"burden_sharing": "gender", "targets": [{"attribute": "star", "group": "yes", "min_share": 0.5}]}
    exact, before = (
        server.post("/policy/preview", policy),
        server.http.post("/policy/preview", json=policy, headers=key),
    )
    assert before.json() == {name: exact[name] for name in ("changes", "unreachable")}
    assert exact["top_k_ndcg"] and exact["changes"] and exact["unreachable"][0]["group"] == "yes"
    server.call("DELETE", "/users/u200")
    server.send(users=[{"user_id": "u30", "groups": {"gender": "X"}}])
    assert server.http.post("/policy/preview", json=policy, headers=key).content == before.content
