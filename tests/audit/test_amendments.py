"""A list's credit follows an event that is completed or cancelled later."""

from datetime import UTC, datetime
from functools import partial

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import func, select

from multifr.audit.groups import group_report
from multifr.audit.queries import Paged
from multifr.importing.frames import Frames, import_frames
from multifr.store.events.spending import REVENUE
from multifr.store.schema import interactions
from multifr.store.training.partitioning import forget_rewrites, update_snapshot
from multifr.store.users.guests import expire_guests, guest_id
from tests.audit.test_clocks import revenue, stocked


def figures(shop):
    return shop.ask(partial(group_report, attribute="seller", label="ann", query=Paged()), Paged())["figures"]


def import_rows(shop, rows):
    import_frames(shop.store.records, Frames(pd.DataFrame(rows)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("store", "by_file", "named", "skew"),
    [("sqlite", False, True, 0), ("postgresql", False, False, -60), ("sqlite", True, False, 3600)],
    indirect=["store"],
)
def test_revenue_that_is_added_later_reaches_the_seller_once(desk, by_file, named, skew):
    shop, orders = stocked(desk), []
    for user in range(12):
        served = shop.serve(user, [0, 1])
        moment = round(shop.clock() + skew) + 1
        shop.wait(2)
        order = {"event_type": "purchase", "order_id": f"o{user}", "timestamp": moment}
        shop.click(user, 1, **order, request_id=served if named else None)
        orders.append(order)
    before = figures(shop)
    shop.click(0, 1, event_type="return", revenue=4)
    shop.catch_up()
    shop.wait(20 * 3600)
    for _ in range(2):
        if by_file:
            import_rows(shop, [{"user_id": f"u{n}", "item_id": "i1", "revenue": 10, **orders[n]} for n in range(12)])
        else:
            shop.send([(user, 1, order | {"revenue": 10}) for user, order in enumerate(orders)])
        assert figures(shop) == before | {"revenue": 116}
    shop.click(1, 1, **orders[1], positive=False)
    update_snapshot(shop.store)
    forget_rewrites(shop.store)
    assert revenue(shop) == 106


STEP = st.tuples(st.integers(0, 2), st.integers(0, 1), st.sampled_from([None, 5.0]), st.booleans(), st.integers(0, 2))


@pytest.mark.slow
@settings(max_examples=6)
@given(st.lists(STEP, min_size=3, max_size=8))
def test_lists_are_credited_with_what_is_stored_whenever_the_log_catches_up(embedded_desk, steps):
    shop = stocked(embedded_desk)
    shop.wait(120)
    for user in range(3):
        shop.serve(user, [0, 1])
    moment = round(shop.clock()) + 1
    shop.wait(2)
    for user, item, price, paid, rows_per_turn in steps:
        order = {"event_type": "purchase", "order_id": f"{moment}", "timestamp": datetime.fromtimestamp(moment, UTC)}
        shop.send([(each, item, order | {"revenue": price, "positive": paid}) for each in range(user + 1)])
        if rows_per_turn:
            shop.catch_up(most_rows=rows_per_turn)
    with shop.store.records.read() as records:
        stored = records.scalar(select(func.sum(REVENUE)).select_from(interactions))
    assert revenue(shop) == stored


def test_a_guest_who_expires_takes_no_click_from_a_list(embedded_desk):
    shop = stocked(embedded_desk)
    for user in range(12):
        shop.serve(guest_id(f"s{user}"), [0, 1])
        shop.click(None, 1, session_id=f"s{user}")
    before = figures(shop)
    expire_guests(shop.store.records, 0)
    shop.click(0, 4)
    assert figures(shop)["click_through_rate"] == before["click_through_rate"] == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("named", [False, True])
def test_a_guests_order_is_credited_once_when_an_export_names_its_customer(embedded_desk, named):
    shop = stocked(embedded_desk)
    for user in range(12):
        request_id = shop.serve(guest_id(f"s{user}"), [0, 1])
        shop.wait(2)
        order = {"order_id": f"o{user}", "revenue": 10, "request_id": request_id if named else None}
        shop.click(None, 1, session_id=f"s{user}", event_type="purchase", **order)
    assert revenue(shop) == 120
    line = {"item_id": "i1", "event_type": "purchase", "value": 1, "revenue": 10, "timestamp": round(shop.clock())}
    shop.wait(3600)
    import_rows(shop, [line | {"user_id": f"u{user}", "order_id": f"o{user}"} for user in range(12)])
    assert revenue(shop) == 120
