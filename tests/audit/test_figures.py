"""The audit against the same figures worked out from the lists and the feedback."""

import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
import pytest
from fairlearn.metrics import MetricFrame
from hypothesis import given, settings
from hypothesis import strategies as st

from multifr.audit.arms import compare_arms
from multifr.audit.queries import Filters, SeriesQuery
from multifr.audit.series import series
from multifr.settings import Settings
from multifr.store.log import reading
from multifr.store.store import Store
from tests.audit import outside
from tests.audit.desk import MIDNIGHT, Clock, Desk, groups

N_USERS, N_ITEMS = 60, 400


def genres(item):
    return ["a", "b"] if item % 7 == 0 else ["abc"[item % 3]]


def gender(user):
    return "F" if user % 3 == 0 else "M"


def busy_days(desk, n_lists=300):
    """Returns (time, user, items, relevant) for lists spread over two days."""
    desk.stock(N_USERS, N_ITEMS, lambda user: {"gender": gender(user)}, lambda item: {"genre": genres(item)})
    rng, seen, log = np.random.default_rng(0), {user: set() for user in range(N_USERS)}, []
    for turn in range(n_lists):
        user = turn % N_USERS if turn % 2 or turn < N_USERS else 0
        unseen = [item for item in range(N_ITEMS) if item not in seen[user]]
        drawn = rng.choice(unseen[:60], rng.integers(6, 30), replace=False).tolist()
        items, liked = drawn[2:], set(rng.choice(drawn, rng.integers(0, 3)).tolist())
        served = desk.serve(user, items)
        log.append((desk.clock.now, user, items, liked))
        if liked:
            desk.click(user, *liked, **({"request_id": served} if turn % 3 else {}))
        seen[user] |= liked
        desk.wait(2 * 86_400 / n_lists)
        if turn % 40 == 0:
            desk.catch_up()
    return log


@pytest.mark.slow
def test_every_figure_equals_its_definition(embedded_desk):
    log = busy_days(desk := embedded_desk)
    audit = desk.audit(window="3d")
    lists = [items for _, _, items, _ in log]
    slots = outside.slots(lists, range(N_ITEMS))
    assert (audit["lists"], audit["users"]) == (len(log), N_USERS)
    assert audit["producer"]["gini"] == pytest.approx(outside.gini(slots))
    assert audit["producer"]["coverage"] == pytest.approx(fmean(count > 0 for count in slots))
    genre = groups(audit, "producer", "genre")
    assert {name: row["exposure_share"] for name, row in genre.items()} == pytest.approx(
        outside.exposure_shares(lists, genres)
    )
    clicks = sum(item % 3 == 2 and item % 7 > 0 for _, _, items, liked in log for item in liked & set(items))
    assert genre["c"]["click_through_rate"] == pytest.approx(clicks / genre["c"]["impressions"])

    def by_gender(score, of_visits=True):
        means = outside.user_means((user, score(items, liked)) for _, user, items, liked in log)
        for user in means if of_visits else ():
            own = [(at, score(items, liked) if liked else None) for at, who, items, liked in log if who == user]
            means[user] = outside.over_visits(own)
        values = list(means.values())
        return MetricFrame(
            metrics=lambda _, scores: fmean(scores),
            y_true=values,
            y_pred=values,
            sensitive_features=list(map(gender, means)),
        )

    found, ndcg = groups(audit, "consumer", "gender"), by_gender(outside.ndcg)
    assert {name: row["ndcg"] for name, row in found.items()} == pytest.approx(ndcg.by_group.to_dict())
    assert audit["consumer"]["attributes"]["gender"]["gap"] == pytest.approx(ndcg.difference())
    rates = by_gender(lambda _, liked: bool(liked)).by_group.to_dict()
    assert {name: row["feedback_rate"] for name, row in found.items()} == pytest.approx(rates)
    cuts = [by_gender(lambda items, liked, k=k: outside.ndcg(items[:k], liked)).difference() for k in range(1, 21)]
    assert audit["consumer"]["attributes"]["gender"]["disparity"] == pytest.approx(np.square(cuts).sum())
    reach = {(row["consumer_group"], row["producer_group"]): row["reach"] for row in audit["sample"]["reach"]}
    assert reach["F", "c"] == pytest.approx(
        by_gender(lambda items, _: any("c" in genres(item) for item in items), of_visits=False).by_group["F"]
    )
    assert desk.audit(window="3d") == audit


@pytest.fixture(scope="module")
def two_days():
    clock = Clock()
    with tempfile.TemporaryDirectory() as home, Store.open(Settings(home=Path(home))) as store:
        desk = Desk(store, clock)
        with patch.object(time, "time", clock):
            log = busy_days(desk, 200)
        yield desk, log


moments = st.one_of(st.integers(-3, 52).map(lambda hour: hour * 3600), st.integers(-9000, 190_000))


@pytest.mark.slow
@settings(max_examples=30)
@given(st.lists(moments, min_size=2, max_size=2, unique=True).map(sorted))
def test_any_window_holds_exactly_the_lists_within_its_stated_bounds(two_days, asked):
    desk, log = two_days
    with patch.object(time, "time", desk.clock):
        audit = desk.audit(**{"from": MIDNIGHT + asked[0], "to": MIDNIGHT + asked[1], "attribute": ["genre"]})
    start, end = (np.datetime64(audit[bound][:-1], "s").astype(float) for bound in ("from", "to"))
    widened = MIDNIGHT + asked[0] - start, end - MIDNIGHT - asked[1]
    assert all(0 <= seconds < 1 for seconds in widened)
    inside = [items for moment, _, items, _ in log if start <= moment < end]
    assert (audit["lists"], audit["producer"]["slots"]) == (len(inside), sum(map(len, inside)))


@pytest.mark.parametrize("parameters", [{"window": "3d"}, {"window": "2h"}, {"window": "30h", "step": "1h"}])
def test_a_series_splits_its_window(two_days, parameters):
    desk, log = two_days
    query = SeriesQuery(**parameters)
    with patch.object(time, "time", desk.clock):
        found = desk.ask(partial(series, query=query), query)
    assert len(found["points"]) > 5 and sum(point["lists"] for point in found["points"]) == found["lists"]
    point = found["points"][2]
    start = np.datetime64(point["start"][:-1], "s").astype(float)
    inside = [items for moment, _, items, _ in log if start <= moment < start + found["step_seconds"]]
    assert point["gini"] == pytest.approx(outside.gini(outside.slots(inside, range(N_ITEMS))))


def test_a_sample_is_bounded_and_the_same_each_time(two_days):
    desk, _ = two_days
    with patch.object(time, "time", desk.clock), patch.object(reading, "SAMPLE_SIZE", 100):
        first, second = (desk.audit(window="3d")["sample"] for _ in range(2))
    assert first == second and first["lists"] == pytest.approx(100, abs=25)


def test_later_pages_have_the_exposure_of_their_ranks(embedded_desk):
    desk = embedded_desk.stock(1, 4, item_groups=lambda item: {"page": str(item // 2)} if item < 3 else {})
    desk.serve(0, [0, 1])
    desk.serve(0, [2, 3], first_rank=3)
    shares = {name: row["exposure_share"] * 2.952 for name, row in groups(desk.audit(), "producer", "page").items()}
    assert shares == pytest.approx({"0": 1.8, "1": 0.64, "(unknown)": 0.512})


def test_uniform_figures_are_what_random_lists_give(embedded_desk):
    desk, rng = embedded_desk.stock(1, 3000), np.random.default_rng(0)
    for _ in range(300):
        desk.serve(0, rng.choice(3000, 20, replace=False))
    producer = desk.audit()["producer"]
    assert producer["uniform"] == pytest.approx({name: producer[name] for name in producer["uniform"]}, abs=0.015)
    assert 1 - 2 * np.trapezoid(producer["lorenz"]["slots"], dx=0.02) == pytest.approx(producer["gini"], abs=0.002)


def test_measures_of_a_protected_group(embedded_desk):
    desk = embedded_desk.stock(12, 40, item_groups=lambda item: {"seller": "small" if item >= 20 else "large"})
    for user in range(12):
        desk.click(user, 25, request_id=desk.serve(user, [*range(8), 25, 9]))
    measures = desk.audit(protected="seller:small")["sample"]["measures"]
    assert (measures["protected_ratio"], measures["rnd"]) == pytest.approx((1 / 9, 0.4 / 0.5))
    assert measures["pairwise_accuracy"]["overall"] == {"protected": pytest.approx(1 / 9), "others": None}
    assert measures["expected_exposure"]["disparity"] == pytest.approx(sum(0.64**place for place in range(10)))


@pytest.mark.slow
def test_filters_and_arms_keep_their_lists_apart(embedded_desk):
    desk = embedded_desk.stock(40, 10)
    desk.serve(0, [1], policy="top_k")
    desk.serve(0, [1], version="v0")
    desk.set_policy(arms=[{"name": "bold", "share": 0.5}])
    served = [desk.serve(user, [1, 2] if user % 2 else [3, 1], arm="" if user % 2 else "bold") for user in range(40)]
    desk.send([(user, 1, {"request_id": request}) for user, request in enumerate(served)])
    filters = [{}, {"policy": "top_k"}, {"model_version": "v0"}, {"arm": "bold"}, {"arm": ""}, {"arm": "none"}]
    assert [desk.audit(**which)["lists"] for which in filters] == [41, 1, 1, 20, 21, 0]
    assert desk.audit(arm="none")["findings"] == [desk.audit(arm="none")["reason"]] != [None]
    arms = desk.ask(compare_arms, Filters())
    assert [(arm["arm"], arm["lists"]) for arm in arms["results"]] == [("", 20), ("bold", 20)]
    assert arms["gap"] == pytest.approx(1 - 1 / np.log2(3)) and arms["p_value"] < 0.01
