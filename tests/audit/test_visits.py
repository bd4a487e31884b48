"""Loading more pages or rows, or retrying, is not being served worse."""

from math import log2

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multifr.audit.audience import Audience
from multifr.data.rules import Rules
from multifr.errors import InvalidInput
from multifr.fairness.policy import MAX_PLACEMENTS
from multifr.settings import Settings
from multifr.store.log.served import Limits
from multifr.store.log.sums import Sums, read_sums
from multifr.store.log.writer import ListLog
from multifr.store.store import Store
from tests import shop
from tests.audit import outside
from tests.audit.desk import Clock, Desk, groups

DAY = 86_400
PAGE, NEXT_PAGE = [0, 1, 2, 3, 4], [5, 6, 7, 8, 9]


@pytest.fixture
def site(desk):
    return desk.stock(24, 30, lambda user: {"gender": "FM"[user % 2]})


def means(desk, placement=None):
    """Each user's figures."""
    desk.catch_up()
    with desk.context.engine.reader() as log:
        segments = [number for number, each in log.segments.items() if placement in (None, each.placement)]
        audience = Audience.of(Sums.total(read_sums(log, [0, 2**40], segments).values()))
    columns = audience.means | {"ndcg@20": audience.curves[:, -1]}
    return {key: {name: column[row] for name, column in columns.items()} for row, key in enumerate(audience.keys)}


def next_page(desk, user, first, **fields):
    limits = Limits(Rules(), np.array(PAGE)).pack()
    return desk.serve(user, NEXT_PAGE, first_rank=6, first_page=first, limits=limits, **fields)


def more_rows(desk, user, _first):
    desk.serve(user, [12, 13, 0, 14], placement="trending")
    desk.serve(user, [15, 16], placement="new", limits=Limits(Rules(), np.array([15, 16]), only=True).pack())


def retries(desk, user, _first):
    for items in (PAGE, [1, 0, 2, 4, 3]):
        desk.serve(user, items)


@pytest.mark.slow
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("load_more", [next_page, more_rows, retries])
def test_a_group_that_loads_more_gets_the_same_figures(embedded_desk, load_more, named):
    """In one visit of two everybody takes rank 1, and something that no list held."""
    site = embedded_desk.stock(24, 30, lambda user: {"gender": "FM"[user % 2]})
    for buys in (False, True):
        site.wait(3600)
        for user in range(24):
            first = site.serve(user, PAGE)
            if user % 2 == 0:
                load_more(site, user, first)
            for item in [0, 29][:: 1 if user % 4 < 2 else -1] if buys else ():
                site.click(user, item, request_id=first if named else None)
                if user < 4:
                    site.catch_up()
    audit = site.audit()
    for group in groups(audit, "consumer", "gender").values():
        assert (group["ndcg"], group["feedback_rate"]) == pytest.approx((outside.ndcg(PAGE, {0, 29}) / 2, 0.5))
    report = audit["consumer"]["attributes"]["gender"]
    assert (report["verdict"], report["disparity"]) == ("no_clear_gap", pytest.approx(0))


@pytest.mark.slow
@pytest.mark.parametrize("clicked", [{7}, {1, 7}, {1, 7, 20}, {0, 5, 6}])
def test_pages_are_judged_as_one_list_whichever_request_id_comes_back_and_whenever(embedded_desk, clicked):
    site = embedded_desk.stock(4, 30)
    slow = ListLog(site.store)
    for user in range(4):
        first = site.serve(user, PAGE)
        second = next_page(site, user, first, log=slow if user == 3 else None)
        for item in clicked:
            site.click(user, item, request_id=[first, second, None, first][user])
            site.catch_up()
    slow.flush()
    for user in means(site).values():
        assert [user["ndcg"], user["ndcg@20"]] == pytest.approx([outside.ndcg(PAGE + NEXT_PAGE, clicked)] * 2)
        assert user["feedback_rate"] == 1


def test_a_click_goes_to_the_latest_list_that_held_the_item_or_to_where_it_stood_highest_beside_that(site):
    for user, pause in ((0, 300), (1, 5)):
        site.serve(user, [0, 1, 2])
        site.wait(pause)
        site.serve(user, [1, 2, 0])
        site.serve(user, [7, 8, 9])
        site.click(user, 0)
    assert [user["ndcg"] for user in means(site).values()] == pytest.approx([1 / 2, 1])


@pytest.mark.slow
def test_a_placement_alone_counts_its_own_visits(site):
    for clicked in (1, 7, None):
        site.wait(3600)
        for _retry in range(2):
            site.serve(0, [0, 1], placement="for-you")
            site.serve(0, [7, 8], placement="new")
            site.catch_up()
        if clicked:
            site.click(0, clicked)
    second = 1 / log2(3)
    found = [means(site, placement)[0]["ndcg"] for placement in ("for-you", "new", None)]
    assert found == pytest.approx([second / 3, 1 / 3, (second + 1) / 3])


def test_a_strangers_visit_goes_on_when_they_get_a_key(site):
    site.click("new", 0, request_id=site.serve("new", PAGE))
    site.serve(24, NEXT_PAGE)
    assert means(site)[24]["ndcg"] == 1


def test_an_impression_is_no_click_and_a_view_rules_nothing_out(site):
    site.click(0, 20, event_type="view")
    site.click(1, 20, event_type="purchase")
    for user in (0, 1):
        served = site.serve(user, PAGE)
        site.click(user, *PAGE, event_type="impression", request_id=served)
        site.click(user, 0, 20, event_type="click", request_id=served)
    assert [user["ndcg"] for user in means(site).values()] == pytest.approx([outside.ndcg(PAGE, {0, 20}), 1])


# Each step waits, serves a list in a placement, clicks a rank of one of the lists so far, and may roll up.
STEPS = st.lists(
    st.tuples(
        st.sampled_from([1, 1, 900, 2000]),
        st.sampled_from("ab"),
        st.none() | st.tuples(st.integers(0, 99), st.integers(0, 2)),
        st.booleans(),
    ),
    min_size=1,
    max_size=8,
)


@pytest.mark.slow
@settings(max_examples=15)
@given(STEPS)
def test_any_traffic_gives_the_share_of_visits_with_feedback_times_the_mean_of_their_lists(tmp_path_factory, steps):
    clock, served = Clock(), []
    with pytest.MonkeyPatch.context() as patch, Store.open(Settings(home=tmp_path_factory.mktemp("home"))) as store:
        patch.setattr("time.time", clock)
        site = Desk(store, clock).stock(1, 30)
        for number, (pause, placement, click, rolls_up) in enumerate(steps):
            site.wait(pause)
            items = [3 * number + place for place in range(3)]
            served.append((clock.now, placement, items, set(), site.serve(0, items, placement=placement)))
            if click:
                *_, items, relevant, request_id = served[click[0] % len(served)]
                relevant.add(items[click[1]])
                site.click(0, items[click[1]], request_id=request_id)
            if rolls_up:
                site.catch_up()
        for only in (None, *{placement for _, placement, *_ in served}):
            expected = outside.over_visits(
                [
                    (moment, outside.ndcg(items, relevant) if relevant else None)
                    for moment, placement, items, relevant, _ in served
                    if only in (None, placement)
                ]
            )
            assert means(site, only)[0]["ndcg"] == pytest.approx(expected)


def test_placements_are_limited_across_processes_until_their_lists_have_expired(site):
    for number in range(MAX_PLACEMENTS):
        site.log.placements.admit(f"row-{number}")
    site.serve(0, PAGE, placement="row-0")
    site.log.flush()
    other = ListLog(site.store)
    other.start()
    other.close()
    for log in (site.log, other):
        log.placements.admit("row-7")
        with pytest.raises(InvalidInput, match="placement: 200 names are in use"):
            log.placements.admit("one-more")
    site.wait(31 * DAY)
    site.serve(0, PAGE)
    site.log.flush()
    site.log.placements.admit("one-more")


@pytest.mark.slow
@pytest.mark.parametrize("named", [True, False])
def test_paging_through_the_api_invents_no_gap(start_api, trained_home, named):
    api = start_api(copy_of=trained_home)
    for number, user in enumerate(shop.USERS[:60]):
        path = f"/recommend/{user['user_id']}"
        first = page = api.get(path, k=5)
        for _ in range(2 * (user["groups"]["gender"] == "F")):
            page = api.get(path, k=5, cursor=page["next_cursor"])
        click = {"user_id": user["user_id"], "item_id": first["items"][0]["item_id"]}
        api.send(interactions=[click | ({"request_id": (first, page)[number % 2]["request_id"]} if named else {})])
    found = groups(api.get("/audit/fairness"), "consumer", "gender")
    assert [found[gender]["ndcg"] for gender in "FM"] == pytest.approx([1, 1])
