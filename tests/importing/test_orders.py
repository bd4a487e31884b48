"""An order counts once, although the checkout and the export differ on its time, its revenue or its customer."""

import pytest

from multifr.store.users.erasure import erase_user
from multifr.store.users.guests import expire_guests
from tests.importing.test_events import send, stored
from tests.importing.test_sessions import pasts

PAID_AT = "2024-01-31T22:15:07.345Z"
LINE = {"order_id": 7, "event_type": "purchase", "revenue": 10, "timestamp": PAID_AT}
GUESTS = LINE | {"user_id": None, "session_id": "s"}


def export(*rows):
    return "order_id,customer_id,sku,revenue,date\n" + "".join(f"{row}\n" for row in rows)


@pytest.mark.slow
def test_two_equal_lines_are_two_under_any_time_near_the_checkouts(store, load):
    send(store, LINE, LINE)
    for time in ("2024-01-31T22:15:07", "2024-01-31T22:19:00", "2024-01-31", "2024-02-01"):
        assert load(export(*[f"7,u,a,10,{time}"] * 2)).new_interactions == 0
    assert load(export(*["7,u,a,10,2024-01-31"] * 3)).new_interactions == 1


def test_a_subscription_that_reuses_its_order_id_counts_each_month(store, load):
    for month in (1, 2):
        send(store, LINE | {"timestamp": f"2024-0{month}-28T09:00:00.5Z"})
    assert load(export(*(f"7,u,a,10,2024-0{month}-28" for month in (3, 2, 1)))).new_interactions == 1
    assert len(stored(store, "revenue")) == 3


def test_refunds_in_parts_each_count_once(store, load):
    for time, revenue in (("01T17:00:00.5", 3), ("01T17:01:00", 2), ("02T09:00:00.5", 3)):
        send(store, LINE | {"event_type": "return", "revenue": revenue, "timestamp": f"2024-02-{time}Z"})
    for times in (("01T17:00:04", "02T09:00:00"), ("01", "02")):
        assert load(export(*(f"7,u,a,-3,2024-02-{time}" for time in times))).new_interactions == 0
    assert load(export("7,u,a,-3,2024-02-03")).new_interactions == 1
    assert stored(store, "revenue") == [(-3,)] * 3 + [(-2,)]


def test_the_first_revenue_stays_and_a_line_is_paired_with_the_one_most_like_it(store, load):
    send(store, LINE)
    assert load(export("7,u,a,9,2024-01-31")).new_interactions == 0
    assert stored(store, "revenue") == [(10,)]
    load(export("7,u,a,4,2024-01-31", "7,u,a,10,2024-01-31"))
    assert stored(store, "revenue") == [(4,), (10,)]


@pytest.mark.slow
@pytest.mark.parametrize("customer", ["", "ann"])
@pytest.mark.parametrize("time", [PAID_AT, None])
def test_a_guests_checkout_counts_once_and_logs_nobody_in(store, load, customer, time):
    checkout = GUESTS | {"timestamp": time}
    send(store, checkout, {"user_id": None, "session_id": "s", "item_id": "seen"})
    file = f"order_id,customer_id,sku,revenue,date,country\n7,{customer},a,10,2024-01-31,DE\n7,,b,5,2024-01-31,DE\n"
    for new in (1, 0):
        assert load(file, user_groups=["country"]).new_interactions == new
        send(store, checkout)
        assert pasts(store) == {"~s": "a b seen"}


def test_an_order_without_a_customer_is_that_of_a_user_or_an_expired_guest_who_sent_it(store, load):
    send(store, GUESTS, GUESTS | {"order_id": 8}, LINE | {"order_id": 9})
    expire_guests(store.records, kept_days=-1)
    assert load(export("7,,a,10,2024-01-31", "8,ann,a,10,2024-01-31", "9,,a,10,2024-01-31")).new_interactions == 0
    assert pasts(store) == {None: "a a", "u": "a"}


def test_an_order_is_not_taken_from_a_named_user_nor_by_an_erased_one_nor_by_a_reused_number(store, load):
    send(store, GUESTS, LINE | {"order_id": 8}, {"user_id": "ann"})
    erase_user(store.records, "ann")
    load(export("7,ann,a,10,2024-01-31", "8,bo,a,10,2024-01-31", "7,cy,a,10,2024-03-31"))
    assert pasts(store) == {"~s": "a", "u": "a", "bo": "a", "cy": "a"}


@pytest.mark.parametrize(("column", "amounts"), [("revenue", (5, 5, 7)), ("order_total", (12, 12, 12))])
def test_the_reports_revenue_is_what_is_stored_where_rows_share_an_event_id(store, read, load, column, amounts):
    file = "event_id,order_id,user,item,{}\ne1,7,u,a,{}\ne1,7,u,a,{}\ne2,7,u,b,{}\n".format(column, *amounts)
    report = read(file).report
    load(file)
    assert (report.revenue, report.positive) == (sum(each for (each,) in stored(store, "revenue")), 2) == (12, 2)
