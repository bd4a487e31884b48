"""Below `admin`, exposure, clicks and revenue are exact, and move only in steps of at least 50 lists and 10 users."""

import json
import random
from collections import defaultdict
from datetime import datetime
from functools import partial
from itertools import combinations

import pytest
from sqlalchemy import func, select

from multifr.audit.arms import compare_arms, compare_placements
from multifr.audit.groups import group_report
from multifr.audit.item import ItemQuery, item_series
from multifr.audit.privacy.steps import keep_up
from multifr.audit.queries import Filters, Paged, SeriesQuery
from multifr.audit.sealing import seal
from multifr.audit.series import series
from multifr.fairness.targets import Bound
from multifr.service.metrics.exposure import exposure_samples
from multifr.store.audit.audit_tables import steps
from multifr.store.audit.reports import read_report
from multifr.store.log.tables import uncounted
from tests.audit.desk import MIDNIGHT, groups
from tests.clocks import believe_clock

HOUR, DAY, USERS, LISTS = 3600, 86_400, 40, 900
EVER = {"from": MIDNIGHT}


def seller(desk, label="all", exact=False, pool=True, **parameters):
    query = Paged(limit=10_000, **parameters)
    return desk.ask(partial(group_report, attribute="seller", label=label, query=query), query, exact, for_seller=pool)


def shop(desk, n_items=6):
    return desk.stock(USERS, n_items, item_groups=lambda item: {"seller": "all"})


def crowd(desk, n_lists=60, items=(0, 1), **fields):
    return [desk.serve(number % USERS, items, **fields) for number in range(n_lists)]


def listed(report):
    return {row["item_id"]: (row["impressions"], row["clicks"], row["revenue"]) for row in report["items"]}


class Market:
    """List n holds item n alone, so a reply's rows say exactly which lists it counts. It keeps its own books."""

    def __init__(self, desk, seed):
        self.desk, self.rng = desk, random.Random(seed)
        desk.stock(USERS, LISTS, item_groups=lambda item: {"seller": "all", "own": f"i{item}", "side": "ab"[item % 2]})
        self.users, self.names, self.times, self.fields, self.spent = [], [], [], [], {}
        self.present, self.version, self.replies = list(range(USERS)), 1, []
        self.revise()

    def revise(self):
        floor = {"attribute": "side", "group": "a", "min_share": self.rng.choice([0.2, 0.3])}
        self.desk.set_policy(targets=[floor])

    def serve(self, count, users=None, **fields):
        for item in range(len(self.users), min(len(self.users) + count, LISTS)):
            self.users.append(self.rng.choice(users or self.present))
            self.fields.append({"version": f"v{self.version}", "placement": "home", "arm": ""} | fields)
            self.names.append(self.desk.serve(self.users[-1], [item], **self.fields[-1]))
            self.times.append(self.desk.clock())

    def buy(self, count):
        known = [item for item, user in enumerate(self.users) if user in self.present]
        bought = self.rng.sample(known, min(count, len(known)))
        events = [
            (self.users[item], item, {"request_id": self.names[item], "revenue": 5, "event_type": "purchase"})
            for item in bought
        ]
        self.desk.send(
            [(user, item, fields | {"event_id": f"{item}.{self.spent.get(item)}"}) for user, item, fields in events]
        )
        self.spent |= {item: self.spent.get(item, 0) + 5 for item in bought}

    def erase(self):
        if len(self.present) > 30:
            self.desk.erase(f"u{self.present.pop(self.rng.randrange(len(self.present)))}")

    def happen(self):
        rng = self.rng
        rng.choice(
            [
                lambda: self.serve(rng.choice([1, 1, 7, 30, 70])),
                lambda: self.serve(rng.choice([1, 20, 55]), placement=rng.choice(["again", "mail"])),
                lambda: self.serve(rng.choice([1, 55]), users=self.present[:3], arm="few"),
                lambda: self.serve(1, narrowed=True, choices={Bound("side", "a", 0.2, None, True): 1.0}),
                lambda: self.buy(rng.choice([1, 1, 5, 80])),
                lambda: self.desk.wait(rng.choice([1, 400, HOUR, DAY])),
                lambda: (self.desk.catch_up(), list(keep_up(self.desk.context.engine))),
                lambda: rng.choice([self.erase, self.revise, lambda: setattr(self, "version", self.version + 1)])(),
            ]
        )()

    def ask(self):
        rng, moments = self.rng, [MIDNIGHT, *self.times[-3:], *self.rng.choices(self.times or [MIDNIGHT], k=2)]
        start, end = sorted(rng.sample(moments, 2))
        asked = rng.choice([EVER, EVER, {"window": "15m"}, {"from": start}, {"from": start, "to": end + 1e-5}])
        filters = [{"placement": "home"}, {"placement": "again"}, {"arm": ""}, {"model_version": f"v{self.version}"}]
        asked = asked | rng.choice([{}, {}, *filters])
        report = seller(self.desk, **asked)
        self.note({row["item_id"]: row for row in report["items"]}, report["lists"], asked)
        rng.choice([self.ask_audit, self.ask_series, self.ask_placements, self.ask_for_metrics, self.seal])(asked)

    def note(self, rows, lists, asked=EVER):
        counted = {int(name[1:]) for name, row in rows.items() if row["impressions"]}
        assert len(counted) == lists and all(row["impressions"] in (0, 1) for row in rows.values())
        for name in asked.keys() & {"placement", "arm", "model_version"}:
            assert {self.fields[item][name.removeprefix("model_")] for item in counted} <= {asked[name]}
        answered = {(int(name[1:]), row["clicks"], row["revenue"]) for name, row in rows.items() if row["revenue"]}
        self.replies.append((counted, answered))

    def note_audit(self, audit, asked=EVER):
        self.note(groups(audit, "producer", "own"), audit["lists"], asked)
        strata = [target[name]["lists"] for target in audit["targets"] for name in ("open", "narrowed")]
        assert all(each == 0 or each >= 50 for each in (*strata, audit["lists"] - sum(strata)))
        assert audit["users"] is None and not audit["sample"]["lists"]

    def ask_audit(self, asked):
        self.note_audit(self.desk.audit(exact=False, attribute=["own"], limit=LISTS, **asked), asked)

    def seal(self, asked):
        if "to" in asked and len(asked) == 2 and asked["to"] < self.desk.clock():
            entry = self.desk.ask(seal, Filters(**asked))
            with self.desk.store.records.read() as records:
                self.note_audit(json.loads(read_report(records, entry["report_id"], False)))

    def ask_series(self, asked):
        query = SeriesQuery(step=self.rng.choice(["1s", "1h"]), **asked)
        reply = self.desk.ask(partial(series, query=query), query, exact=False)
        assert sum(point["lists"] for point in reply["points"]) == reply["lists"]
        for point in reply["points"][-2:]:
            start = max(datetime.fromisoformat(point["start"]).timestamp(), query.bounds(self.desk.clock())[0])
            end = datetime.fromisoformat(point["start"]).timestamp() + reply["step_seconds"]
            filters = {name: value for name, value in asked.items() if name not in ("window", "from", "to")}
            report = seller(self.desk, **{"from": start, "to": min(end, asked.get("to", end))}, pool=False, **filters)
            self.note({row["item_id"]: row for row in report["items"]}, report["lists"])
        assert all(point["lists"] == 0 or point["lists"] >= 50 for point in reply["points"])

    def ask_placements(self, asked):
        for row in self.desk.ask(compare_placements, Filters(**asked), exact=False)["results"]:
            report = seller(self.desk, **asked | {"placement": row["placement"]})
            self.note({each["item_id"]: each for each in report["items"]}, row["lists"])

    def ask_for_metrics(self, _):
        samples = self.desk.ask(exposure_samples, Filters(window="1h"), exact=False)["samples"]
        report = seller(self.desk, pool=False, window="1h")
        self.note({row["item_id"]: row for row in report["items"]}, report["lists"])
        shares = {value for _, labels, value in samples if labels.get("attribute") == "own" and value}
        assert shares == ({round(1 / report["lists"], 12)} if report["lists"] else set())

    def is_a_crowd(self, lists):
        return len(lists) >= 50 and len({self.users[each] for each in lists}) >= 10


@pytest.mark.parametrize("seed", [1, 2])
def test_no_replies_isolate_fewer_than_fifty_lists_or_ten_users(embedded_desk, seed):
    market = Market(embedded_desk, seed)
    while len(market.users) < LISTS - 200:
        market.happen()
        if market.rng.random() < 0.4:
            market.ask()
    # Lists that lie in the same replies cannot be told apart by any sum or difference of those.
    alike = defaultdict(set)
    for item in range(len(market.users)):
        alike[tuple(item in counted for counted, _ in market.replies)].add(item)
    seen = [lists for places, lists in alike.items() if any(places)]
    assert len(seen) >= 4 and all(map(market.is_a_crowd, seen))
    for (counted, answered), (others, others_answered) in combinations(market.replies, 2):
        if counted == others and answered != others_answered:
            assert market.is_a_crowd({item for item, *_ in answered ^ others_answered})

    # Nothing is lost or counted twice: once more traffic has come, all is there but what erasure took first.
    market.desk.wait(DAY + HOUR)
    market.serve(LISTS)
    rows = listed(seller(market.desk, **EVER))
    for item, user in enumerate(market.users):
        if user in market.present:
            assert rows[f"i{item}"] == (1, item in market.spent, market.spent.get(item, 0))


@pytest.mark.slow
def test_no_visit_click_or_erasure_shows_until_fifty_more_lists_have_come(desk):
    names = crowd(shop(desk))
    desk.click(1, 1, request_id=names[1], revenue=20)
    before = seller(desk)
    assert listed(before)["i1"] == (60, 1, 20) and before["privacy"]["to"] == before["to"]
    for event in (
        lambda: desk.serve(3, [5]),
        lambda: desk.click(2, 0, request_id=names[2], revenue=7),
        lambda: desk.click(4, 0, request_id=names[4], revenue=100),
        lambda: desk.erase("u1"),
        lambda: desk.erase("u4"),
    ):
        event()
        assert seller(desk) == before
    for number in range(49):
        assert number < 48 or seller(desk) == before
        desk.serve(10 + number % 20, [2])
    after = listed(seller(desk))
    assert [after[f"i{item}"] for item in (0, 1, 2, 5)] == [(60, 1, 7), (60, 1, 20), (49, 0, 0), (1, 0, 0)]
    with desk.store.traffic.read() as traffic:
        assert not traffic.scalar(select(func.count()).select_from(uncounted))


@pytest.mark.slow
def test_a_reply_is_the_admins_for_the_period_that_it_states(embedded_desk):
    desk = shop(embedded_desk)
    desk.set_available([5], False)
    names = crowd(desk, USERS, [0, 1, 2])
    desk.send([(user, user % 3, {"request_id": names[user], "revenue": user}) for user in range(12)])
    crowd(desk, USERS, [3, 2])
    seller(desk)
    crowd(desk, 30, [4])
    report = seller(desk)
    period = {name: report[name] for name in ("from", "to")}
    exact = seller(desk, exact=True, **period)
    assert [report[name] for name in ("lists", "figures", "items")] == [80, exact["figures"], exact["items"]]
    assert report["summary"].endswith("UTC, 6 items were listed 200 times, drew 12 clicks and brought 66.00 in sales.")
    overall, exactly = (desk.audit(each, **period)["consumer"]["overall"] for each in (False, True))
    assert overall == pytest.approx(exactly | {"users": None, "ndcg_interval": None})
    query = ItemQuery(item_id="i3", step="1h")
    (point,) = desk.ask(partial(item_series, key=3, query=query), query, exact=False)["points"]
    assert point["impressions"] == 40


def test_lists_without_an_id_count_once_they_are_very_many(embedded_desk):
    desk = shop(embedded_desk)
    for lists in (999, 1):
        assert not seller(desk)["lists"]
        for _ in range(lists):
            desk.serve(-1, [0])
    assert seller(desk)["lists"] == 1000


@pytest.mark.slow
def test_a_quiet_placement_gets_its_own_step_or_is_pooled_after_a_day(embedded_desk):
    desk = shop(embedded_desk)
    for _ in range(5):
        crowd(desk, placement="home")
        crowd(desk, 12, placement="mail")
        seller(desk)
    desk.serve(1, [5], placement="again")
    assert [seller(desk, placement=name)["lists"] for name in ("home", "mail", "again")] == [300, 60, 0]
    desk.wait(DAY + HOUR)
    crowd(desk, 200, placement="home")
    assert [seller(desk, **EVER, **only)["lists"] for only in ({}, {"placement": "again"})] == [561, 0]
    assert seller(desk, **EVER, placement="home")["lists"] == 451


def test_a_seller_gets_the_sales_of_small_placements_that_together_fill_a_step(embedded_desk):
    desk = shop(embedded_desk)
    for number in range(6):
        desk.click(1, 1, request_id=crowd(desk, 20, placement=f"p{number}")[1], revenue=10 + number)
    crowd(desk, placement="home")
    assert desk.audit(exact=False)["lists"] == 60
    report = seller(desk)
    assert report["items"] == seller(desk, exact=True)["items"] and listed(report)["i1"] == (180, 6, 75)
    privacy = report["privacy"]
    assert (privacy["complete_from"], privacy["complete_to"]) == (report["from"], report["to"])
    assert privacy["incomplete"] is None and "singled out" not in privacy["summary"]


@pytest.mark.slow
def test_small_placements_get_figures_however_often_sellers_ask(embedded_desk):
    desk = shop(embedded_desk)
    for _ in range(12):
        for name, count in (("home", 30), ("cart", 25), ("mail", 10)):
            crowd(desk, count, placement=name)
        seller(desk)
    rows = desk.ask(compare_placements, Filters(), exact=False)["results"]
    own = {row["placement"]: row["lists"] for row in rows}
    assert own["home"] >= 180 and own["cart"] >= 150 and own["mail"] >= 50


def test_a_reply_that_lacks_lists_says_until_when_it_is_complete(embedded_desk):
    desk = shop(embedded_desk)
    crowd(desk, placement="home")
    desk.wait(2 * HOUR)
    crowd(desk, 20, placement="mail")
    crowd(desk, placement="home")
    report = seller(desk, **EVER)
    privacy = report["privacy"]
    assert report["lists"] == 120 and "are complete from 2027-01-16 00:00 to 2027-01-16 02:00 UTC" in report["summary"]
    assert seller(desk, exact=True, **{"from": privacy["complete_from"], "to": privacy["complete_to"]})["lists"] == 60
    assert seller(desk, placement="home")["privacy"]["incomplete"] is None
    # Once they are counted, it is in a step that ends after that period.
    crowd(desk, 30, placement="mail")
    assert seller(desk)["privacy"]["incomplete"] is None
    assert seller(desk, **EVER, to=report["to"])["privacy"]["incomplete"]


def test_an_arm_or_placement_without_a_step_is_said_to_be_withheld(desk):
    shop(desk).set_policy(arms=[{"name": "bold", "share": 0.1}])
    crowd(desk, 200, placement="home")
    crowd(desk, 7, placement="<mail>", arm="bold")
    for compare, name in ((compare_arms, "bold"), (compare_placements, "<mail>")):
        reply = desk.ask(compare, Filters(), exact=False)
        assert reply["withheld"] == [name] and len(reply["results"]) == 1
        assert f"{name}: there were too few lists" in reply["reason"]
        exact = desk.ask(compare, Filters())
        assert (exact["withheld"], exact["reason"]) == ([], None)
    desk.wait(HOUR)
    entry = desk.ask(seal, Filters(**EVER, to=MIDNIGHT + HOUR))
    with desk.store.records.read() as records:
        document, page = (read_report(records, entry["report_id"], as_page) for as_page in (False, True))
    report = json.loads(document)
    assert (report["by_arm"]["withheld"], report["withheld_placements"]) == (["bold"], ["<mail>"])
    assert sum("withheld for" in each for each in report["findings"][-2:]) == 2
    assert page.count(b"Withheld: too few lists") == 2 and b"&lt;mail&gt;</td>" in page


def test_narrowed_lists_are_judged_in_steps_of_their_own(embedded_desk):
    desk = embedded_desk.stock(USERS, 4, item_groups=lambda item: {"side": "ab"[item % 2]})
    desk.set_policy(targets=[{"attribute": "side", "group": "a", "min_share": 0.2}])
    crowd(desk, narrowed=True, choices={Bound("side", "a", 0.2, None, True): 0.5})
    crowd(desk, narrowed=True)
    crowd(desk, 3)
    (target,) = desk.audit(exact=False)["targets"]
    assert (target["narrowed"]["lists"], target["share"], target["status"], target["open"]["lists"]) == (
        60,
        0.5,
        "met",
        0,
    )


def test_an_arm_has_the_clicks_and_revenue_of_its_lists(embedded_desk):
    desk = shop(embedded_desk)
    desk.set_policy(arms=[{"name": "bold", "share": 0.5}])
    for arm, users in (("", range(20)), ("bold", range(20, 40))):
        names = [desk.serve(user, [0, 1], arm=arm) for user in [*users] * 3]
        desk.click(users[0], 0, request_id=names[0], revenue=users[0] + 1)
    rows = desk.ask(compare_arms, Filters(), exact=False)["results"]
    assert [(row["arm"], row["list_revenue"], row["revenue"]) for row in rows] == [("", 1, None), ("bold", 21, None)]
    assert [row["click_through_rate"] for row in rows] == pytest.approx([1 / 120] * 2)


def test_an_item_that_changes_hands_does_not_split_a_step(embedded_desk):
    desk = shop(embedded_desk)
    crowd(desk)
    desk.label_items([1], seller="new")
    desk.serve(1, [1])
    assert listed(seller(desk, "new", exact=True))["i1"][0] == 1
    assert listed(seller(desk, "new"))["i1"][0] == 61


def test_a_step_made_while_the_clock_was_far_ahead_comes_back(embedded_desk):
    desk = shop(embedded_desk)
    desk.catch_up()
    for leap in (90 * DAY, -90 * DAY):
        desk.wait(leap)
        crowd(desk)
        seller(desk)
    list(keep_up(desk.context.engine))
    assert seller(desk)["lists"] == 120


def test_lists_that_expired_before_the_first_step_count_once_by_their_day(embedded_desk):
    desk = shop(embedded_desk)
    for n_lists, then in ((55, DAY), (3, DAY), (60, 5 * HOUR), (70, 30 * DAY - 2 * HOUR)):
        crowd(desk, n_lists)
        desk.wait(then)
    desk.catch_up()
    believe_clock(desk.store)
    desk.tidy_up()
    assert [seller(desk, **EVER)["lists"] for _ in range(2)] == [55 + 60 + 70] * 2


@pytest.mark.slow
def test_older_steps_are_joined_and_no_sum_changes(desk):
    shop(desk)
    for _ in range(4):
        crowd(desk)
        desk.wait(400)
        before = listed(seller(desk))
    desk.wait(3 * HOUR)
    crowd(desk, items=[2])
    desk.wait(2 * HOUR)
    desk.catch_up()
    list(keep_up(desk.context.engine))
    with desk.store.traffic.read() as traffic:
        assert traffic.scalar(select(func.count()).select_from(steps)) == 2
    assert listed(seller(desk)) == before | {"i2": (60, 0, 0)}
