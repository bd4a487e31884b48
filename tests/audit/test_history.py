"""Lists are judged by the labels, catalogue, versions and targets of their time."""

import time
from collections import Counter
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import delete, select

from multifr.audit import stretches
from multifr.audit.groups import group_report
from multifr.audit.queries import Paged, SeriesQuery
from multifr.audit.series import series
from multifr.importing.frames import Frames, import_frames
from multifr.settings import Settings
from multifr.store.audit.audit_tables import version_summaries
from multifr.store.entities import profiles
from multifr.store.entities.history import former_labels
from multifr.store.schema import versions
from multifr.store.store import Store
from tests.audit import outside
from tests.audit.desk import MIDNIGHT, Clock, Desk, groups
from tests.clocks import believe_clock

FLOOR = {"attribute": "seller", "group": "indie", "min_share": 0.4}
EVERY_SELLER = {"attribute": "seller", "justification": "compensation", "min_ratio": 0.5}


def market(desk):
    return desk.stock(
        60, 20, lambda user: {"age": "yo"[user % 2]}, lambda item: {"seller": ["chain", "indie"][item % 2]}
    )


def serve_all(desk, items):
    served = [desk.serve(user, items) for user in range(60)]
    desk.send([(user, items[user % 2], {"request_id": request}) for user, request in enumerate(served)])


def verdicts(audit):
    return [(each["group"], each["status"], each["lists"], each["in_force"]) for each in audit["targets"]]


@pytest.mark.slow
def test_nothing_that_is_written_later_changes_a_closed_window(desk):
    market(desk).set_policy(targets=[FLOOR, EVERY_SELLER])
    desk.set_available([18], False)
    serve_all(desk, [0, 1, 3, 2])
    window = {"from": MIDNIGHT, "to": desk.clock()}

    def replies():
        steps, page = SeriesQuery(**window), Paged(**window)
        return (
            desk.audit(**window, protected="seller:indie"),
            desk.ask(partial(series, query=steps), steps),
            desk.ask(partial(group_report, attribute="seller", label="indie", query=page), page),
        )

    before = replies()
    assert verdicts(before[0]) == [("chain", "met", 60, True), ("indie", "met", 60, True)]
    files = Frames(
        items=pd.DataFrame({"item_id": ["i5", "i0", "i90"], "seller": ["chain", "moved", "filed"]}),
        users=pd.DataFrame({"user_id": ["u7", "u99"], "age": ["y", "new"]}),
    )
    for change in (
        lambda: desk.label_items([1, 3], seller="chain"),
        lambda: desk.label_items([2], seller=None, colour="red"),
        lambda: desk.label_items([30, 31], seller="newcomer"),
        lambda: desk.set_available([4, 7], False),
        lambda: desk.set_available([4, 18], True),
        lambda: profiles.delete_item(desk.store.records, "i3"),
        lambda: import_frames(desk.store.records, files),
        lambda: desk.label_items(range(20), seller="INDIE"),
        lambda: desk.label_users(range(0, 40, 2), age="o", region="north"),
        lambda: desk.label_users(range(100, 120), age="new"),
        lambda: desk.set_policy(blocked=[{"attribute": "seller", "group": "indie"}]),
        lambda: serve_all(desk, [6, 8]),
    ):
        change()
        assert replies() == before


STEPS = st.one_of(
    st.tuples(st.just("serve"), st.lists(st.integers(0, 11), min_size=1, max_size=4, unique=True)),
    st.tuples(st.just("label"), st.integers(0, 11), st.lists(st.sampled_from("abc"), max_size=2, unique=True)),
    st.tuples(st.just("stock"), st.integers(0, 11), st.booleans()),
    st.tuples(st.just("wait"), st.sampled_from([1, 4000, 90_000])),
)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(STEPS, min_size=8, max_size=30), st.integers(0, 30))
def test_any_history_gives_what_a_replay_of_it_gives(steps, closed_after):
    clock, labels, on_sale = Clock(), {item: ["a"] for item in range(6)}, set(range(6))
    exposure, slots, listable, end = Counter(), Counter(), set(), None
    with (
        TemporaryDirectory() as home,
        Store.open(Settings(home=Path(home))) as store,
        patch.object(time, "time", clock),
    ):
        desk = Desk(store, clock).stock(1, 6, item_groups=lambda item: {"genre": "a"})
        keys = {item: item for item in labels}
        for place, (what, subject, *value) in enumerate([("serve", [0]), *steps]):
            if what == "wait":
                desk.wait(subject)
            elif what == "serve" and (items := [item for item in subject if item in on_sale]):
                desk.serve(0, [keys[item] for item in items])
                for rank, item in enumerate([] if end else items):
                    own = labels[item] or ["(unknown)"]
                    exposure.update({label: 0.8**rank / len(own) for label in own})
                    slots[item] += 1
                    listable |= on_sale
            elif what != "serve":
                if subject not in keys:
                    keys[subject], labels[subject] = len(keys), []
                    on_sale.add(subject)
                if what == "label":
                    desk.label_items([subject], genre=value[0])
                    labels[subject] = value[0]
                else:
                    desk.set_available([subject], value[0])
                    on_sale = on_sale | {subject} if value[0] else on_sale - {subject}
            end = end or (clock() if place == closed_after else None)
        audit = desk.audit(**{"from": MIDNIGHT, "to": end or clock()})
    found = {name: row["exposure_share"] for name, row in groups(audit, "producer", "genre").items()}
    assert {name: share for name, share in found.items() if share} == pytest.approx(
        {name: amount / exposure.total() for name, amount in exposure.items()}
    )
    assert audit["producer"]["gini"] == pytest.approx(outside.gini([slots[item] for item in listable]), abs=1e-12)


def test_a_window_shows_each_target_that_was_in_force_with_its_period(embedded_desk):
    desk, times = market(embedded_desk), []
    for targets in ([FLOOR], [FLOOR], [FLOOR | {"min_share": 0.2}], [], [FLOOR]):
        desk.wait(60)
        times.append(desk.clock.now)
        desk.set_policy(targets=targets, accuracy_budget=len(times) / 100)
        for _ in range(60 * (len(times) < 5)):
            desk.serve(0, [0, 1])
    audit = desk.audit()
    rows = sorted(audit["targets"], key=lambda target: target["from"])
    assert [(row["min_share"], row["lists"], row["in_force"]) for row in rows] == [
        (0.4, 120, False),
        (0.2, 60, False),
        (0.4, 0, True),
    ]
    bounds = [datetime.fromisoformat(row[bound]).timestamp() for row in rows for bound in ("from", "to")]
    assert bounds[:-1] == pytest.approx([times[place] for place in (0, 2, 2, 3, 4)], abs=0.01)
    assert rows[0]["summary"].startswith("Until 2027-01-16 00:13 UTC, seller indie has 44.4%")
    query = SeriesQuery(step="1m")
    points = desk.ask(partial(series, query=query), query)["points"]
    assert [[each["min_share"] for each in point["target_shares"]] for point in points] == [[0.4], [0.4], [0.2], []]


def test_a_new_seller_is_judged_from_its_first_list_and_a_ratio_by_the_catalogue_of_each(embedded_desk):
    desk = market(embedded_desk)
    desk.set_policy(targets=[EVERY_SELLER])
    for _ in range(3000):
        desk.serve(0, [0, 1])
    desk.label_items(range(20, 40), seller="new")
    assert verdicts(desk.audit())[0] == ("new", "insufficient_data", 0, True)
    for _ in range(1000):
        desk.serve(0, [20, 1])
    found = {row["group"]: row for row in desk.audit()["targets"]}
    assert (found["new"]["status"], found["new"]["lists"], found["new"]["min_share"]) == ("met", 1000, 0.25)
    assert found["indie"]["min_share"] == pytest.approx(0.75 * 0.25 + 0.25 * 0.125)


def test_lists_served_while_a_seller_was_sold_out_are_not_held_against_its_target(embedded_desk):
    desk = market(embedded_desk)
    desk.set_policy(targets=[FLOOR])
    serve_all(desk, [0, 1])
    desk.set_available(range(1, 20, 2), False)
    sold_out = desk.clock()
    for _ in range(500):
        desk.serve(0, [0, 2])
    assert verdicts(desk.audit()) == [("indie", "met", 60, True)]
    assert verdicts(desk.audit(**{"from": sold_out})) == [("indie", "unreachable", 500, True)]


def test_a_user_counts_under_the_labels_of_their_last_list_and_erasure_takes_the_former_ones(embedded_desk):
    desk = market(embedded_desk)
    serve_all(desk, [0, 1])
    desk.label_users(range(0, 20, 2), age="o", region="north")
    audit = desk.audit()
    assert {name: row["users"] for name, row in groups(audit, "consumer", "age").items()} == {"o": 30, "y": 30}
    assert groups(audit, "consumer", "region")["north"]["users"] == 10
    desk.serve(0, [0])
    assert groups(desk.audit(), "consumer", "age")["o"]["users"] == 31
    desk.erase("u2")
    with desk.store.records.read() as records:
        assert set(records.scalars(select(former_labels.c.member))) == set(range(0, 20, 2)) - {2}


def test_where_changes_are_too_many_they_count_from_the_next_step(embedded_desk, monkeypatch):
    desk = market(embedded_desk)
    for turn in range(12):
        desk.label_items([0], seller=f"s{turn}")
        desk.serve(0, [0])
        desk.wait(1200)
    monkeypatch.setattr(stretches, "_MOST_STRETCHES", 5)
    found = {name: row["impressions"] for name, row in groups(desk.audit(), "producer", "seller").items()}
    assert {name: slots for name, slots in found.items() if slots} == {"s0": 3, "s3": 3, "s6": 3, "s9": 3}


def test_expired_lists_keep_the_labels_of_their_day(embedded_desk):
    desk = market(embedded_desk)
    for label in ("first", "second", "third"):
        desk.label_items([0], seller=label)
        desk.serve(0, [0])
        desk.wait(20 * 86_400)
    desk.catch_up()
    believe_clock(desk.store)
    desk.tidy_up()
    found = groups(desk.audit(window="90d"), "producer", "seller")
    assert [found[label]["impressions"] for label in ("first", "second", "third")] == [1, 1, 1]


@pytest.mark.slow
def test_popularity_and_merit_stay_those_of_the_version_that_served_even_when_it_is_gone(start_api, trained_home):
    server = start_api(copy_of=trained_home)
    server.call("PUT", "/policy", {"targets": [{"attribute": "popularity", "group": "1", "min_share": 0.05}]})
    served = {server.get(f"/recommend/u{user}")["model_version"] for user in range(60)}
    window = {"from": 1_000_000_000, "to": time.time()}
    before = server.get("/audit/fairness", **window)
    rare = np.arange(150, 200)
    server.send(
        interactions=[{"user_id": f"u{user}", "item_id": f"i{item}"} for user in range(100, 240) for item in rare]
    )
    with Store.open(Settings(home=server.home), migrated=True) as store:
        with store.traffic.read() as traffic:
            assert set(traffic.scalars(select(version_summaries.c.version))) == served
        server.call("POST", f"/models/{server.train()}/activate")
        with store.records.write() as records:
            records.execute(delete(versions).where(versions.c.version.in_(served)))
    server.stop()
    assert server.start().get("/recommend/u0")["model_version"] not in served
    assert server.get("/audit/fairness", **window) == before


def test_an_item_that_arrives_late_by_another_clock_breaks_nothing(embedded_desk):
    desk = market(embedded_desk)
    serve_all(desk, [0, 20])
    window = {"from": MIDNIGHT, "to": desk.clock()}
    desk.label_items([21], seller="late")
    desk.serve(0, [0, 22])
    assert desk.audit(**window)["lists"] == 60 and desk.audit()["sample"]["lists"] == 61
