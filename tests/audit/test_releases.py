"""Below `admin`, figures by users' attributes hold noise: its guarantee, and the differencing that it must defeat."""

import csv
import io
import random
import time
from collections import Counter
from functools import partial
from math import exp

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from multifr.audit.audience import Audience
from multifr.audit.privacy import release
from multifr.audit.privacy.release import Release, draw
from multifr.audit.queries import SeriesQuery
from multifr.audit.series import series
from multifr.data.groups import Grouping
from multifr.measurement.statistics import compare_means
from tests.audit.desk import MIDNIGHT, groups
from tests.servers import wait_for

HOUR, DAY, USERS = 3600, 86_400, 400


@pytest.fixture(autouse=True)
def seeded_noise(monkeypatch):
    assert release.SystemRandom is random.SystemRandom
    source = random.Random(0)
    monkeypatch.setattr(release, "SystemRandom", lambda: source)
    return source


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


def personal(desk, **window):
    """Every figure by users' attributes that any route gives."""
    steps, audit = SeriesQuery(step="1h", **window), desk.audit(exact=False, **window)
    points = desk.ask(partial(series, query=steps), steps, exact=False)["points"]
    table = csv.DictReader(io.StringIO(desk.audit(exact=False, format="csv", **window).decode("utf-8-sig")))
    return [
        audit["consumer"]["attributes"],
        audit["consumer"]["intersections"],
        [each["group_ndcg"] for each in points if each["group_ndcg"]],
        [row for row in table if row["section"].startswith("consumer.attributes")],
    ]


@pytest.mark.slow
def test_polling_shows_no_visit_click_new_label_or_erasure(desk):
    crowd(town(desk))
    desk.wait(2 * HOUR)
    crowd(desk)
    before = personal(desk)
    assert [row["users"] for row in before[0]["sex"]["groups"]] == pytest.approx([USERS / 2] * 2, abs=15)
    for event in (
        lambda: visit(desk, 401, utility_kept=0.1),
        lambda: desk.click(4, 1, timestamp=MIDNIGHT + 700),
        lambda: desk.label_users([5], age="d"),
        lambda: desk.label_users(range(400, 440), age="rare"),
        lambda: desk.erase("u9"),
    ):
        event()
        assert personal(desk) == before


@pytest.mark.slow
@pytest.mark.parametrize("narrowed", [{"model_version": "v1"}, {"arm": "bold"}, {"arm": ""}])
def test_a_filter_gives_no_figures_by_attribute(embedded_desk, narrowed):
    crowd(town(embedded_desk))
    visit(embedded_desk, 401, version="v2")
    embedded_desk.wait(2 * HOUR)
    audit = embedded_desk.audit(exact=False, **narrowed)
    assert audit["lists"] and "filter" in audit["privacy"]["summary"]
    assert audit["consumer"]["overall"]["ndcg"] == 0.75 and not groups(audit, "consumer", "age")


@pytest.mark.slow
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


def released(n_users, n_attributes, last_alone=False):
    """Everybody adds as much as anybody can."""
    keys = np.arange(n_users)
    codes = keys % 2
    codes[-1] = 2 if last_alone else codes[-1]
    means = {name: np.full(n_users, 9.0) for name in ("ndcg", "feedback_rate", "fallback_rate")}
    audience = Audience(keys, np.ones(n_users), means | {"utility_kept": np.full(n_users, -9.0)}, np.empty(0))
    found = draw(audience, {str(name): Grouping.from_codes("abc", codes) for name in range(n_attributes)}, 0, 1)
    rows = [row for kind in found.users.values() for table in kind.values() for row in table.values()]
    return found.noise, np.array(rows)


@pytest.mark.slow
@pytest.mark.parametrize("n_attributes", [1, 2, 5, 32])
def test_the_stated_guarantee_holds(n_attributes, seeded_noise):
    """ε = 4.4 at δ = 10⁻⁵, from the noise, the sensitivity and the threshold as they are measured."""
    draws = np.array([released(400, n_attributes)[1] for _ in range(1 + 300 // n_attributes)])
    noise = released(400, n_attributes)[0]
    assert np.sqrt(draws.var(axis=0, ddof=1).mean()) == pytest.approx(noise, rel=0.05)

    seeded_noise.gauss = lambda mean, _: mean
    shift = np.linalg.norm(released(401, n_attributes)[1] - released(400, n_attributes)[1]) / noise
    assert 0.9 < shift <= 1 + 1e-9
    of_sums = quad(
        lambda x: max(norm.pdf(x, shift) - exp(4.4) * norm.pdf(x), 0), 0, 12, points=[4.4 / shift + shift / 2]
    )[0]

    # The least noise that names a row of one user.
    usual, low, high = len(released(400, n_attributes)[1]), 0, 10
    while high - low > 1e-3:
        seeded_noise.gauss = lambda mean, size, z=(low + high) / 2: mean + z * size
        named = len(released(401, n_attributes, last_alone=True)[1]) > usual
        low, high = (low, (low + high) / 2) if named else ((low + high) / 2, high)
    assert of_sums + (n_attributes + min(3, n_attributes - 1)) * norm.sf(low) < 1e-5


def test_a_release_finds_a_real_gap_and_names_no_small_group(embedded_desk):
    desk = town(embedded_desk)
    desk.label_users(range(400, 412), age="secret")
    crowd(desk)
    for user in range(400, 412):
        visit(desk, user)
    assert "withheld" in desk.audit(exact=False)["privacy"]["summary"]
    desk.wait(DAY + HOUR)
    audit = desk.audit(exact=False, window="2d")
    assert [audit["privacy"][f"noisy_{end}"] for end in ("from", "to")] == [
        "2027-01-16T00:00:00Z",
        "2027-01-17T00:00:00Z",
    ]
    age = audit["consumer"]["attributes"]["age"]
    assert [(row["group"], row["under_served"]) for row in age["groups"]] == [(each, each == "a") for each in "abcd"]
    assert age["gap_interval"][0] < 1 <= age["gap_interval"][1] and "secret" not in str(audit)
    assert audit["consumer"]["attributes"]["sex"]["verdict"] == "no_clear_gap"
    assert len(audit["consumer"]["intersections"]["age × sex"]["groups"]) == 8
    assert groups(audit, "producer", "seller")["s0"]["click_through_rate"] == 0.75


@pytest.mark.slow
@pytest.mark.parametrize(("window", "start", "end"), [("60d", "01-01", "02-01"), ("27d", "01-11", "01-18")])
def test_a_long_window_gets_a_calendar_month_or_week(embedded_desk, window, start, end):
    crowd(town(embedded_desk))
    embedded_desk.wait(20 * DAY)
    found = embedded_desk.audit(exact=False, window=window)["privacy"]
    assert (found["noisy_from"][5:10], found["noisy_to"][5:10]) == (start, end)


@pytest.mark.parametrize("sizes", [[40, 40], [60, 3000], [100] * 7])
def test_noise_raises_no_more_false_alarms_than_chance_may(sizes):
    rng = np.random.default_rng(0)

    def row(size):
        scores = rng.random(size) * (rng.random(size) < 0.3)
        return rng.normal([size, scores.sum(), scores @ scores, size, 0, 0], 6).tolist()

    def differs():
        rows = {str(number): row(size) for number, size in enumerate(sizes)}
        return Release(noise=6, users={"attribute": {"a": rows}}).by_attribute("a").found.differs

    assert np.mean([differs() for _ in range(400)]) <= 0.06


def test_two_means_are_compared_by_the_z_test():
    found = compare_means(np.array([0.3, 0.3 + 1.959964 * 0.05]), np.array([0.03, 0.04]), np.array([500.0, 900.0]))
    assert found.p_value == pytest.approx(0.05, abs=1e-6)


@pytest.mark.slow
def test_only_admin_gets_figures_of_single_lists_over_http(start_api, trained_home):
    server = start_api(copy_of=trained_home, api_key="root")
    key = {"Authorization": "Bearer " + server.post("/keys", {"name": "auditor", "scopes": ["audit"]})["key"]}
    paths = ("fairness", "series", "placements", "groups/provider", "groups/provider/indie", "item?item_id=i4")

    def told():
        return [server.http.get(f"/audit/{path}", headers=key).json() for path in paths]

    for user in range(120):
        server.get(f"/recommend/u{user}")
    replies = told()
    assert all(reply["lists"] >= 50 and reply["users"] is None and reply["privacy"] for reply in replies)
    start, reply = time.time(), server.get("/recommend/u7")
    server.send(interactions=[{"user_id": "u7", "item_id": reply["items"][0]["item_id"], "revenue": 9}])
    around = {"from": start, "to": time.time()}
    assert server.get("/audit/fairness", **around)["lists"] == 1
    assert server.http.get("/audit/fairness", params=around, headers=key).json()["lists"] == 0
    wait_for(lambda: "\nmultifr_exposure_gini 0." in server.http.get("/metrics", headers=key).text, "the gauge")
    later = told()
    assert [later[4][name] for name in ("figures", "items")] == [replies[4][name] for name in ("figures", "items")]


def test_a_preview_below_admin_moves_with_no_erasure_or_label(start_api, trained_home):
    server = start_api(copy_of=trained_home, api_key="root")
    key = {"Authorization": "Bearer " + server.post("/keys", {"name": "auditor", "scopes": ["audit"]})["key"]}
    server.send(items=[{"item_id": "i3", "groups": {"star": "yes"}}])
    policy = {"burden_sharing": "gender", "targets": [{"attribute": "star", "group": "yes", "min_share": 0.5}]}
    exact, before = (
        server.post("/policy/preview", policy),
        server.http.post("/policy/preview", json=policy, headers=key),
    )
    assert before.json() == {name: exact[name] for name in ("changes", "unreachable", "warnings")}
    assert exact["top_k_ndcg"] and exact["changes"] and exact["unreachable"][0]["group"] == "yes"
    server.call("DELETE", "/users/u200")
    server.send(users=[{"user_id": "u30", "groups": {"gender": "X"}}])
    assert server.http.post("/policy/preview", json=policy, headers=key).content == before.content
