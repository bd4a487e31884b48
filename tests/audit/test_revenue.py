"""What arms and sellers earn, and how sure a difference is."""

from datetime import UTC, datetime
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.revenue import ORDERS, Trial, ever_decided
from multifr.audit.arms import compare_arms
from multifr.audit.groups import group_report
from multifr.audit.queries import Filters, Paged
from multifr.measurement.sequential import Moments, difference
from tests.shop import HISTORIES

DAY = 86_400
BOLD = [{"name": "bold", "share": 0.5}]


@pytest.fixture
def shop(desk):
    return desk.stock(
        40, 10, item_groups=lambda item: {"seller": ["ann", "bo"] if item == 2 else "ann" if item < 2 else "bo"}
    )


def arms(desk, exact=True, **filters):
    return {row["arm"]: row for row in desk.ask(compare_arms, Filters(**filters), exact)["arms"]}


def test_an_arm_has_all_that_its_users_spent_while_the_split_ran(shop):
    shop.click(0, 9, revenue=1000)
    shop.set_policy(arms=BOLD)
    for user in range(30):
        shop.serve(user, [0, 1], arm="bold" if user % 2 else "")
    assert arms(shop)[""]["revenue"] is None
    shop.wait(2 * DAY)
    shop.set_policy(arms=BOLD, accuracy_budget=0.1)
    shop.send([(user, 5, {"revenue": 10 + user, "event_type": "purchase"}) for user in range(12)] * 2)
    shop.click(1, 5, revenue=4, event_type="return")
    shop.click(20, 6, event_type="purchase")
    # None of these is money that an arm brought in.
    shop.click(21, 6, revenue=99, event_type="cart")
    shop.click(22, 6, revenue=99, event_type="purchase", positive=False)
    shop.click(23, 6, revenue=99, timestamp=datetime(2020, 1, 1, tzinfo=UTC))
    shop.click(35, 6, revenue=99)
    found = arms(shop)
    for arm, total, buyers in (("", 90, 7), ("bold", 96 - 4, 6)):
        figures = [found[arm][name] for name in ("revenue", "revenue_per_user", "conversion")]
        assert figures == pytest.approx([total, total / 15, buyers / 15])
    test = found["bold"]["revenue_test"]
    assert (found[""]["revenue_test"], test["baseline"], test["verdict"]) == (None, "", "open")
    assert test["difference_interval"][0] < test["difference"] == pytest.approx(2 / 15)
    assert test["users_needed"] > 1000 and "more users will tell" in test["summary"]
    assert arms(shop, window="24h") == {}

    shop.set_policy()
    shop.click(0, 7, revenue=99)
    shop.wait(1)
    assert arms(shop, window="7d")[""]["revenue"] == 90
    assert arms(shop, exact=False, window="7d") == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("refunds", "charged"),
    [
        ([{"order_id": "old", "revenue": 900}], 0),
        ([{"order_id": "old", "revenue": 5}], 0),
        ([{"order_id": "never sent", "revenue": 900}], 0),
        ([{"revenue": 900}], 0),
        ([{"revenue": 5, "item": 6}], 0),
        ([{"revenue": 5, "minutes_ago": 30}], 0),
        ([{"order_id": "new", "revenue": 12, "item": 6}], 12),
        ([{"order_id": "credit note", "revenue": 4}], 4),
        ([{"revenue": 10, "event_id": "first"}, {"revenue": 10, "event_id": "second"}], 10),
    ],
)
def test_only_refunds_of_the_experiments_own_purchases_are_charged_to_it(shop, refunds, charged):
    shop.click(0, 5, 6, revenue=900, order_id="old", event_type="purchase")
    shop.set_policy(arms=BOLD)
    for user in range(10):
        shop.serve(user, [0, 1])
    shop.wait(3600)
    shop.click(0, 5, revenue=10, order_id="new", event_type="purchase")
    for refund in map(dict, refunds):
        when = datetime.fromtimestamp(shop.clock() - 60 * refund.pop("minutes_ago", 0), UTC)
        shop.click(0, refund.pop("item", 5), event_type="return", timestamp=when, **refund)
    assert arms(shop)[""]["revenue"] == 10 - charged


@pytest.mark.slow
@pytest.mark.parametrize("step_by_step", [True, False])
def test_a_seller_has_the_revenue_of_the_items_that_lists_held_less_refunds(shop, step_by_step):
    served = [shop.serve(user, [0, 2, 3]) for user in range(12)]
    for user, item, fields in (
        (0, 0, {"revenue": 10, "request_id": served[0]}),
        (0, 0, {"revenue": 10, "request_id": served[0]}),
        (0, 0, {"revenue": 5, "request_id": served[0], "event_id": "second"}),
        (1, 2, {"revenue": 8}),
        (2, 3, {"revenue": 70}),
        (3, 1, {"revenue": 99, "request_id": served[3]}),
        (4, 0, {"revenue": 99, "event_type": "view"}),
        (5, 0, {"revenue": 99, "event_type": "return"}),
        (None, None, None),
        (6, 0, {"revenue": 99}),
        (0, 0, {"revenue": 3, "event_type": "return"}),
        (2, 3, {"revenue": 70, "event_type": "return"}),
    ):
        shop.wait(DAY / 4) if user is None else shop.click(user, item, **fields)
        if step_by_step:
            shop.catch_up()

    def report(seller, exact=True):
        return shop.ask(partial(group_report, attribute="seller", label=seller, query=Paged()), Paged(), exact)

    assert {row["item_id"]: row["revenue"] for row in report("ann")["items"]} == {"i0": 12, "i1": 0, "i2": 4}
    assert [report(seller)["figures"]["revenue"] for seller in ("ann", "bo")] == [16, 4]
    assert report("ann", exact=False)["figures"]["revenue"] is None
    shop.erase("u0")
    assert report("ann")["figures"]["revenue"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_daily_looks_at_a_small_arm_seldom_mislead_where_they_would_with_a_z_test(order):
    rng = np.random.default_rng(0)
    ours, usual = np.mean([ever_decided(Trial(order, share=0.1), rng) for _ in range(60)], axis=0)
    assert ours <= 0.05 and usual > 0.3


def test_a_real_difference_is_found():
    rng, trial = np.random.default_rng(0), Trial(ORDERS["log-normal, σ = 1"], 1000, lift=0.5)
    assert all(ever_decided(trial, rng)[0] for _ in range(10))


@given(st.integers(10, 10**5), st.integers(10, 10**5), st.floats(0.5, 2), st.floats(1, 1000))
def test_the_users_that_an_open_verdict_needs_are_just_enough(in_arm, in_main, mean, variance):
    def with_more(users):
        growth = 1 + users / (in_arm + in_main)
        return difference(Moments(in_arm * growth, mean, variance), Moments(in_main * growth, 1, variance))

    if (now := with_more(0)).verdict == "open":
        assert with_more(now.users_needed * 0.99 - 1).verdict == "open" != with_more(now.users_needed + 1).verdict
    else:
        assert now.users_needed is None and now.interval[0] < mean - 1 < now.interval[1]


@pytest.mark.slow
def test_revenue_reaches_the_arms_through_the_api(start_api, trained_home):
    api = start_api(copy_of=trained_home)
    api.call("PUT", "/policy", {"arms": BOLD})
    shown = api.post("/recommend", {"user_ids": list(HISTORIES), "record": True})["results"]
    price = {None: 10, "bold": 20}
    api.send(
        interactions=[
            {"user_id": each["user_id"], "item_id": each["items"][0]["item_id"], "revenue": price[each["arm"]]}
            for each in shown
        ]
    )
    main, bold = api.get("/audit/arms")["arms"]
    assert (main["revenue_per_user"], bold["revenue_per_user"], bold["revenue_test"]["verdict"]) == (10, 20, "higher")
    sellers = [api.get(f"/audit/groups/provider/{name}")["figures"]["revenue"] for name in ("indie", "chain")]
    assert sum(sellers) == main["revenue"] + bold["revenue"]
    assert "results.revenue_test" in api.http.get("/audit/arms?format=csv").text
