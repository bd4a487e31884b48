"""What the audit says of groups and targets, and what it keeps to itself."""

import csv
import io
import json
from functools import partial

import pytest

from multifr.audit.groups import group_report
from multifr.audit.queries import Paged
from multifr.errors import NotFound
from multifr.fairness.targets import Bound
from tests.audit.desk import groups

FLOOR = {"attribute": "seller", "group": "indie", "min_share": 0.4}


def serve_everybody(desk, users, place=lambda user: user % 3):
    served = {user: desk.serve(user, [0, 1, 2]) for user in users}
    desk.send([(user, place(user), {"request_id": request}) for user, request in served.items()])


def test_an_empty_store_gives_nulls_and_a_reason(desk):
    audit = desk.audit()
    assert (audit["lists"], audit["producer"]["gini"], audit["consumer"]["overall"]["ndcg"]) == (0, None, None)
    assert "Train one" in audit["reason"]


def test_without_feedback_there_is_no_verdict_but_utility_is_known(embedded_desk):
    desk = embedded_desk.stock(40, 5, lambda user: {"gender": "FM"[user % 2]})
    assert desk.audit()["consumer"]["attributes"]["gender"]["status"] == "insufficient_data"
    for user in range(40):
        desk.serve(user, [0, 1], utility_kept=[0.8, 0.9][user % 2])
    gender = desk.audit()["consumer"]["attributes"]["gender"]
    assert (gender["status"], gender["gap"], gender["p_value"]) == ("no_feedback", None, None)
    assert [(row["ndcg"], round(row["utility_kept"], 6)) for row in gender["groups"]] == [(None, 0.8), (None, 0.9)]


def test_the_under_served_group_is_named_and_unlabelled_users_stay_outside_the_gap(embedded_desk):
    desk = embedded_desk.stock(120, 5, lambda user: {"region": "NSE"[user % 3]} if user < 105 else {})
    serve_everybody(desk, range(120), lambda user: 4 if user >= 105 else 2 if user % 3 == 1 else 0)
    audit = desk.audit()
    region = audit["consumer"]["attributes"]["region"]
    assert (region["verdict"], region["worst_group"], region["unknown_users"]) == ("gap", "S", 15)
    assert region["gap_interval"][0] < region["gap"] == pytest.approx(0.5) and region["gap_interval"][0] > 0.3
    assert [row["group"] for row in region["groups"] if row["under_served"]] == ["S"]
    assert groups(audit, "consumer", "region")["(unknown)"]["ndcg"] == 0
    assert "users in S are served worse" in audit["findings"][0]


def test_nothing_is_shown_of_fewer_than_ten_users(embedded_desk):
    labels = ["big"] * 30 + ["absent"] * 12 + ["secret-a"] * 3 + ["secret-b"] * 4
    desk = embedded_desk.stock(len(labels), 5, lambda user: {"faith": labels[user]})
    serve_everybody(desk, [*range(33), *range(42, 49)])
    desk.serve(0, [1], version="v2")
    audit = desk.audit()
    assert "secret" not in json.dumps(audit)
    found = groups(audit, "consumer", "faith")
    for name, users in (("absent", None), ("(pooled)", 7)):
        assert {key: value for key, value in found[name].items() if value and key not in ("group", "reason")} == (
            {"users": users} if users else {}
        )
    assert {row["consumer_group"] for row in audit["sample"]["reach"]} == {"big"}
    alone = desk.audit(model_version="v2")
    assert [groups(alone, "consumer", "faith")[name]["users"] for name in ("big", "absent")] == [None, None]
    assert alone["consumer"]["overall"]["utility_kept"] is None


def test_an_operators_own_unknown_is_the_row_without_a_label(embedded_desk):
    labels = [{"kind": "known"}, {"kind": "(Unknown)"}, {}]
    desk = embedded_desk.stock(36, 3, lambda user: labels[user % 3], labels.__getitem__)
    serve_everybody(desk, range(36))
    audit = desk.audit()
    users, items = (audit[side]["attributes"]["kind"] for side in ("consumer", "producer"))
    assert [(row["group"], row["users"]) for row in users["groups"]] == [("known", 12), ("(unknown)", 24)]
    assert [(row["group"], row["items"]) for row in items["groups"]] == [("known", 1), ("(unknown)", 2)]
    assert (users["unknown_users"], users["gap"], items["disparity"]) == (24, None, 0)
    report = desk.ask(partial(group_report, query=Paged(), attribute="kind", label="(unknown)"), Paged())
    assert report["figures"] == items["groups"][1]


@pytest.mark.slow
def test_an_intersection_shows_a_gap_that_neither_attribute_does(embedded_desk):
    desk = embedded_desk.stock(200, 5, lambda user: {"gender": "FM"[user % 2], "age": ["young", "old"][user // 100]})
    serve_everybody(desk, range(200), lambda user: 2 * (user % 2 == user // 100))
    consumer = desk.audit()["consumer"]
    assert {found["verdict"] for found in consumer["attributes"].values()} == {"no_clear_gap"}
    crossed = consumer["intersections"]["age × gender"]
    assert [row["group"] for row in crossed["groups"] if row["under_served"]] == ["old × M", "young × F"]
    assert desk.audit(intersect=["Gender,age"])["consumer"] == consumer


@pytest.mark.slow
def test_thousands_of_groups_come_in_pages(embedded_desk):
    desk = embedded_desk.stock(1, 2500, item_groups=lambda item: {"seller": f"s{item}"})
    desk.serve(0, [77, 5])
    first = desk.audit()["producer"]["attributes"]["seller"]
    assert [row["group"] for row in first["groups"][:2]] == ["s77", "s5"] and len(first["groups"]) == 100
    names, offset = [], 0
    while offset is not None:
        page = desk.audit(attribute=["Seller"], offset=offset, limit=1000)["producer"]["attributes"]["seller"]
        names, offset = names + [row["group"] for row in page["groups"]], page["next_offset"]
    assert len(set(names)) == len(names) == first["total_groups"] == 2500
    assert desk.audit(format="csv").count(b'"producer.attributes.groups","seller"') == 2500


@pytest.fixture
def market(embedded_desk):
    return embedded_desk.stock(10, 10, item_groups=lambda item: {"seller": "indie" if item % 2 else "chain"})


def serve_many(desk, count, items, **fields):
    for _ in range(count):
        desk.serve(0, items, **fields)


def verdicts(desk, **parameters):
    return [(target["status"], target["lists"]) for target in desk.audit(**parameters)["targets"]]


def test_a_target_is_judged_only_on_lists_served_while_it_was_set(market):
    serve_many(market, 300, [0, 2])
    market.set_policy(targets=[FLOOR])
    assert verdicts(market) == [("insufficient_data", 0)]
    serve_many(market, 60, [0, 1])
    market.set_policy(targets=[FLOOR], accuracy_budget=0.1)
    serve_many(market, 40, [0, 1])
    assert verdicts(market) == [("met", 100)]
    serve_many(market, 300, [0, 2])
    assert verdicts(market) == [("missed", 400)]
    assert market.audit()["target_counts"]["missed"] == 1


def test_a_target_is_judged_on_capped_weights_and_a_share_on_everything(market):
    market.set_policy(targets=[FLOOR])
    serve_many(market, 100, [0, 1])
    serve_many(market, 100, [0, 2], weight=0.0)
    audit = market.audit()
    assert (audit["targets"][0]["status"], audit["targets"][0]["share"]) == ("met", pytest.approx(0.8 / 1.8))
    assert groups(audit, "producer", "seller")["indie"]["exposure_share"] == pytest.approx(0.4 / 1.8)


def test_an_impossible_target_is_unreachable_and_an_arms_own_is_judged_in_that_arm(market):
    arm = {"name": "bold", "share": 0.5, "targets": [FLOOR]}
    market.set_policy(targets=[FLOOR | {"min_share": 0.95}], arms=[arm])
    serve_many(market, 70, [0, 2])
    serve_many(market, 60, [0, 1], arm="bold")
    assert verdicts(market) == [("unreachable", 70), ("met", 60)]
    assert verdicts(market, arm="bold") == [("met", 60)]


def test_blocked_items_are_outside_every_denominator(market):
    market.set_policy(blocked=[{"attribute": "seller", "group": "indie"}])
    market.serve(0, [0, 2, 4, 6, 8])
    audit = market.audit()
    assert (audit["producer"]["gini"], audit["producer"]["coverage"]) == (0, 1)
    assert {name: row["exposure_share"] for name, row in groups(audit, "producer", "seller").items()} == {"chain": 1}


def test_a_sellers_report_names_no_other(market):
    market.set_policy(targets=[FLOOR, {"attribute": "seller", "group": "chain", "max_share": 0.6}])
    market.click(0, 1, request_id=market.serve(0, [0, 1, 3]))
    indie = partial(group_report, query=Paged(), attribute="SELLER", label=" Indie")
    assert market.ask(indie, Paged())["figures"]["clicks"] is None
    for user in range(1, 10):
        market.serve(user, [0])
    report = market.ask(indie, Paged())
    assert (report["figures"]["impressions"], report["figures"]["clicks"], len(report["targets"])) == (2, 1, 1)
    assert "chain" not in json.dumps(report)
    with pytest.raises(NotFound, match="nobody"):
        market.ask(partial(group_report, query=Paged(), attribute="seller", label="nobody"), Paged())


@pytest.mark.slow
def test_labels_stay_text_in_csv(embedded_desk):
    labels = ["=1+1", "+1", "-2+3", "@SUM(A1)", "<script>alert(1)</script>", 'a;=1,"b"\n=2', "Zoë"]
    desk = embedded_desk.stock(70, 7, lambda user: {"=who": labels[user % 7]}, lambda item: {"-what": labels[item]})
    desk.set_policy(targets=[{"attribute": "-what", "group": "=1+1", "min_share": 0.1}])
    serve_everybody(desk, range(70))
    text = desk.audit(format="csv").decode("utf-8-sig")
    assert not [cell for row in csv.reader(io.StringIO(text)) for cell in row if cell.startswith(tuple("=+-@"))]
    table = list(csv.DictReader(io.StringIO(text)))
    for section, attribute in (("consumer.attributes.groups", "'=who"), ("producer.attributes.groups", "'-what")):
        rows = [row for row in table if (row["section"], row["attribute"]) == (section, attribute)]
        assert {row["group"].removeprefix("'") for row in rows} == set(labels)
    assert [float(row["gini"]) for row in table if row["section"] == "producer"] == [desk.audit()["producer"]["gini"]]


def chose(share):
    return {"narrowed": True, "choices": {Bound("Seller", "INDIE", 0.4, None): share}}


def strata(desk):
    (target,) = desk.audit()["targets"]
    return [(each["status"], each["lists"]) for each in (target, target["open"], target["narrowed"])]


def test_narrowed_lists_never_make_up_for_open_ones(market):
    market.set_policy(targets=[FLOOR])
    serve_many(market, 300, [0, 2])
    serve_many(market, 300, [1, 3], narrowed=True)
    serve_many(market, 100, [1, 0], **chose(1 / 1.8))
    assert strata(market) == [("missed", 300), ("missed", 300), ("met", 100)]
    assert market.audit()["targets"][0]["share"] == 0


def test_narrowed_lists_fail_a_target_only_where_they_had_a_choice(market):
    market.set_policy(targets=[FLOOR])
    serve_many(market, 100, [0, 1])
    serve_many(market, 500, [0, 2], narrowed=True)
    assert strata(market) == [("met", 100), ("met", 100), ("insufficient_data", 0)]
    serve_many(market, 200, [0, 2], **chose(0))
    assert strata(market) == [("missed", 200), ("met", 100), ("missed", 200)]
    assert "0.0% of exposure in narrowed lists" in market.audit()["findings"][0]
    market.erase("u0")
    assert strata(market) == [("insufficient_data", 0)] * 3


def test_a_shop_that_only_ranks_candidates_gets_a_verdict(market):
    market.set_policy(targets=[FLOOR])
    serve_many(market, 60, [0, 1], **chose(0.8 / 1.8))
    assert strata(market) == [("met", 60), ("insufficient_data", 0), ("met", 60)]


def test_labels_that_hold_the_sign_of_an_intersection_keep_their_rows_apart(embedded_desk):
    pairs = [("a × b", "c"), ("a", "b × c"), ("a × b", "b × c"), ("a", "c")]
    desk = embedded_desk.stock(80, 5, lambda user: dict(zip(("x × y", "z"), pairs[user % 4], strict=True)))
    serve_everybody(desk, range(80))
    rows = desk.audit()["consumer"]["intersections"]['"x × y" × z']["groups"]
    assert {row["group"] for row in rows} == {'"a × b" × c', 'a × "b × c"', '"a × b" × "b × c"', "a × c"}


def test_a_target_that_names_a_placement_is_judged_on_that_placement_alone(market):
    market.set_policy(targets=[FLOOR | {"placement": "home"}, FLOOR | {"min_share": 0.1}])
    serve_many(market, 100, [0, 1], placement="home")
    serve_many(market, 200, [0, 2], placement="basket")
    on_home = {Bound("seller", "indie", 0.4, None, placement="home"): 0.5}
    serve_many(market, 60, [0, 1], placement="home", narrowed=True, choices=on_home)

    def judged(**parameters):
        found = market.audit(**parameters)["targets"]
        return {each["placement"]: (each["status"], each["lists"], each["narrowed"]["lists"]) for each in found}

    assert judged() == {"home": ("met", 100, 60), None: ("met", 300, 0)}
    assert judged(placement="basket") == {None: ("insufficient_data", 200, 0)}
    assert market.audit()["findings"][0].startswith("In placement home, seller indie has 44.4%")
