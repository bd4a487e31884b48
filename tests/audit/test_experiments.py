"""An experiment has a start and an end, keeps its users apart, and keeps its result."""

import hashlib
import json
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import insert

from benchmarks.revenue import ORDERS, misled_by_ramp
from multifr.audit.arms import compare_arms, each_experiment
from multifr.audit.experiments import all_experiments, members_by_arm
from multifr.audit.queries import Filters
from multifr.audit.view import View
from multifr.errors import NotFound
from multifr.fairness.split import Split
from multifr.measurement.sequential import Moments, gap
from multifr.settings import Settings
from multifr.store.backup import back_up, restore
from multifr.store.log.sums import Tally
from multifr.store.migrate import rebuild, upgrade
from multifr.store.schema import RECORDS, policies
from multifr.store.serving.experiments import list_experiments, running_experiment
from multifr.store.store import Store
from tests.audit.desk import Desk
from tests.clocks import believe_clock

DAY = 86_400
IDS = [f"u{user}" for user in range(400)]


def arm(name, share, **settings):
    return {"name": name, "share": share, **settings}


def running(desk):
    with desk.store.records.read() as records:
        return running_experiment(records)


def serve(desk, users, **fields):
    split = running(desk).split
    arms = {user: split.arm_of(f"u{user}") for user in users}
    for user, name in arms.items():
        desk.serve(user, [0, 1], arm=name, **fields)
    return arms


def buy(desk, users, revenue=10, order="a", **fields):
    desk.send([(user, 0, {"revenue": revenue, "order_id": order, **fields}) for user in users])


def result(desk, number=None, **filters):
    desk.wait(2)
    return desk.ask(partial(compare_arms, number=number), Filters(**filters))


@pytest.mark.slow
@pytest.mark.parametrize(
    "later",
    [[[arm("up", 0.5)]], [[arm("next", 0.5)]], [[], [arm("up", 0.5)]], [[arm("up", 0.1, accuracy_budget=0.2)]]],
    ids=["a ramp", "a second split", "a reused name", "another setting"],
)
def test_users_who_came_before_a_change_give_identical_arms_no_verdict(embedded_desk, later):
    desk = embedded_desk.stock(1200, 5)
    desk.set_policy(arms=[arm("up", 0.1)])
    serve(desk, range(600))
    buy(desk, range(0, 600, 2))
    for arms in later:
        desk.set_policy(arms=arms)
    served = serve(desk, range(600, 1200))
    buy(desk, range(600, 1200, 10))
    found = result(desk)
    assert result(desk, window="7d")["arms"] == found["arms"]
    assert {row["arm"]: row["users"] for row in found["arms"]} == Counter(served.values())
    assert sum(row["revenue"] for row in found["arms"]) == 600
    assert found["arms"][1]["revenue_test"]["verdict"] == "open" and found["p_value"] > 0.05
    entry, afresh = found["experiment"], len(later) == 1
    assert (entry["experiment_id"], entry["status"], entry["follows"]) == (2, "running", 1 if afresh else None)
    assert ("afresh" in entry["summary"]) == afresh
    assert sum(row["revenue"] for row in result(desk, 1)["arms"]) == 3000
    with desk.context.engine.reader() as log:
        both = each_experiment(View(desk.context, log, Filters(), None))
    assert [(each.experiment.experiment_id, each.users) for each in both] == [(2, 600), (1, 600)]


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["fair", "top_k"])
def test_a_result_stays_as_it_ended(desk, policy):
    desk.stock(100, 5).set_policy(arms=[arm("bold", 0.5)])
    served = serve(desk, range(100), policy=policy)
    bold = [user for user in served if served[user]]
    buy(desk, bold)
    before = result(desk, policy=policy)
    assert before["arms"][1]["revenue_test"]["verdict"] == "higher" and not before["final"]

    desk.set_policy()
    buy(desk, served.keys() - bold, 500, "b", timestamp=datetime.fromtimestamp(desk.clock() - 1, UTC))
    buy(desk, bold, event_type="return")
    ended = result(desk, policy=policy)
    assert ended["final"] and ended["experiment"]["status"] == "ended"
    assert [ended[name] for name in ("arms", "gap", "p_value")] == [before[name] for name in ("arms", "gap", "p_value")]
    assert result(desk, policy=policy, window="24h") == ended
    part = result(desk, policy=policy, arm="bold")
    assert not part["final"] and [row["revenue"] for row in part["arms"]] == [10 * len(bold)]

    desk.erase(f"u{bold[0]}")
    desk.wait(500 * DAY)
    believe_clock(desk.store)
    desk.tidy_up()
    assert result(desk, policy=policy) == ended
    assert result(desk, window="24h")["experiment"] is None
    desk.set_policy(arms=[arm("bold", 0.5)])
    assert serve(desk, range(100), policy=policy) != served
    assert result(desk, 1, policy=policy) == ended
    with pytest.raises(NotFound, match="no experiment 3"):
        result(desk, 3)


@pytest.mark.slow
def test_a_running_experiment_outlasts_its_lists_and_forgets_the_erased(embedded_desk):
    desk = embedded_desk.stock(200, 5)
    for share, users in ((0.2, range(100)), (0.5, range(100, 200))):
        desk.set_policy(arms=[arm("up", share)])
        assert result(desk)["arms"] == [] and "has served no" in result(desk)["reason"]
        serve(desk, users)
        buy(desk, range(200), order=str(share))
    desk.catch_up()
    desk.wait(60 * DAY)
    believe_clock(desk.store)
    desk.tidy_up()
    desk.erase("u150")
    assert np.sum([(row["users"], row["revenue"]) for row in result(desk)["arms"]], axis=0).tolist() == [99, 990]


def test_only_a_change_of_what_is_compared_starts_afresh(embedded_desk):
    desk, blocked = embedded_desk, [{"attribute": "seller", "group": name} for name in "xy"]
    a, b = arm("a", 0.2, accuracy_budget=0.1), arm("b", 0.2, blocked=blocked)
    for number, policy in (
        (1, {"arms": [a, b]}),
        (1, {"arms": [b | {"blocked": blocked[::-1]}, a]}),
        (1, {"arms": [a, b], "allow_repeats": True, "placements": {"home": {"k": 5}}}),
        (2, {"arms": [a, b], "accuracy_budget": 0.02}),
        (3, {"arms": [a], "accuracy_budget": 0.02}),
        (4, {"arms": [a | {"allow_repeats": True}], "accuracy_budget": 0.02}),
    ):
        desk.set_policy(**policy)
        assert running(desk).id == number
    with desk.store.records.read() as records:
        last, third = all_experiments(records, 2, None).experiments
    assert (last.status, third.status, third.changes) == ("running", "ended", ["arm b: ended"])
    assert [(each.arm, each.share, each.settings[:1]) for each in last.arms] == [
        ("", 0.8, []),
        ("a", 0.2, ["accuracy budget: 10% instead of 2%"]),
    ]


def test_the_first_arm_is_the_baseline_where_the_main_policy_has_no_share(embedded_desk):
    desk = embedded_desk.stock(60, 5)
    desk.set_policy(arms=[arm("y", 0.7), arm("x", 0.3)])
    serve(desk, range(60))
    buy(desk, range(60))
    x, y = result(desk)["arms"]
    assert (x["revenue_test"]["baseline"], x["revenue_test"]["verdict"], y["revenue_test"]) == ("y", "equal", None)


SHARES = st.dictionaries(st.sampled_from("abcd"), st.sampled_from([0.01, 0.1, 0.2, 0.25]))


@settings(max_examples=40, derandomize=True)
@given(st.lists(SHARES, min_size=2, max_size=6))
def test_an_edit_moves_only_the_users_whom_it_must(edits):
    split, shares, was = Split.fresh(["salt"]), {}, dict.fromkeys(IDS, "")
    for edited in edits:
        split = split.with_shares(edited)
        now = {user: split.arm_of(user) for user in IDS}
        for old, new in {(was[user], now[user]) for user in IDS if was[user] != now[user]}:
            assert not old or edited.get(old, 0) < shares[old]
            assert not new or edited[new] > shares.get(new, 0)
        sizes = {name: sum(end - start for start, end in ranges) / 2**48 for name, ranges in split.ranges.items()}
        assert sizes == pytest.approx(edited | {"": 1 - sum(edited.values())}, abs=1e-12)
        shares, was = edited, now


def test_an_arm_grows_from_the_main_policy_before_it_takes_what_another_gave_up():
    first = Split.fresh(["a", "b"]).with_shares({"a": 0.3, "b": 0.1})
    second = first.with_shares({"b": 0.1}).with_shares({"b": 0.3, "c": 0.3})
    assert {second.arm_of(user) for user in IDS if first.arm_of(user) == "a"} == {""}


def test_users_with_many_sessions_count_in_a_small_arm_as_often_as_others():
    rng, keys = np.random.default_rng(0), np.arange(20_000)
    lists = rng.binomial(5, 0.1, len(keys))
    tallies = {"small": lists, "": 5 - lists}
    members = members_by_arm({name: Tally(keys, 1.0 * each[:, None]).summed() for name, each in tallies.items()})
    assert sorted([*members["small"], *members[""]]) == keys.tolist()
    assert len(members["small"]) / len(keys) == pytest.approx(0.1, abs=0.01)


def test_daily_looks_at_ndcg_seldom_mislead_and_find_a_real_gap():
    def ever_differs(rates):
        scores = [rng.random(3000) * (rng.random(3000) < rate) for rate in rates]
        gaps = [gap([Moments.of(each[:users]) for each in scores]) for users in range(100, 3001, 100)]
        assert all((each.p_value <= 0.05) == (each.interval[0] > 0) for each in gaps)
        return any(each.p_value <= 0.05 for each in gaps)

    rng = np.random.default_rng(0)
    assert np.mean([ever_differs([0.1, 0.1, 0.1]) for _ in range(100)]) <= 0.05
    assert all(ever_differs([0.1, 0.1, 0.18]) for _ in range(10))


def test_a_ramp_seldom_misleads_where_it_would_with_all_days_pooled():
    rng = np.random.default_rng(0)
    rates = np.mean([misled_by_ramp(ORDERS["log-normal, σ = 1"], rng) for _ in range(10)], axis=0)
    assert rates[:2].max() <= 0.1 and rates[2:].min() > 0.5


@pytest.mark.slow
def test_a_backup_holds_the_results_and_the_split(embedded_desk, tmp_path):
    desk = embedded_desk.stock(40, 5)
    desk.set_policy(arms=[arm("up", 0.4)])
    serve(desk, range(40))
    buy(desk, range(40))
    desk.set_policy(arms=[arm("up", 0.5)])
    ended = result(desk, 1)
    back_up(desk.store, tmp_path / "backup.zip", lambda *_: None)
    with closing(Store.open(Settings(home=tmp_path / "restored"))) as store:
        restore(store, tmp_path / "backup.zip", lambda *_: None)
        restored = Desk(store, desk.clock)
        assert result(restored, 1) == ended and running(restored) == running(desk)


def test_the_upgrade_finds_past_experiments_and_keeps_users_in_their_arms(desk):
    def released_arm(user, arms):
        salt = "\0".join(sorted(each["name"] for each in arms)) + "\0"
        place = int.from_bytes(hashlib.blake2b((salt + user).encode(), digest_size=6).digest()) / 2**48
        return next((each["name"] for each in arms if (place := place - each["share"]) < 0), "")

    arms = [arm("z", 0.3), arm("a", 0.2, accuracy_budget=0.1)]
    history = [{"arms": arms[:1]}, {}, {"arms": arms[::-1]}, {"arms": arms}, {"arms": arms, "allow_repeats": True}]
    with desk.store.records.write() as records:
        rebuild(records, "records", RECORDS, "records_10")
        rows = [{"revision": n, "policy": each, "changed_at": 100.0 * n} for n, each in enumerate(history, 1)]
        records.execute(insert(policies), rows)
        upgrade(records, "records@head")
        found = [(each.id, each.started_at, each.ended_at) for each in list_experiments(records, 10, None)]
    assert found == [(3, 400, None), (2, 300, 400), (1, 100, 200)]
    was = {user: released_arm(user, arms) for user in IDS}
    assert list(map(running(desk).split.arm_of, IDS)) == list(was.values())
    assert result(desk, 2)["final"]
    desk.set_policy(arms=[arms[1], arm("z", 0.6), arm("new", 0.1)])
    split = running(desk).split
    assert all(split.arm_of(user) == name for user, name in was.items() if name)


@pytest.mark.slow
def test_experiments_through_the_api(start_api, trained_home):
    api = start_api(copy_of=trained_home)

    def assigned(*arms):
        api.call("PATCH", "/policy", {"arms": arms})
        return [each["arm"] for each in api.post("/recommend", {"user_ids": IDS, "k": 1, "record": True})["results"]]

    small = assigned(arm("a", 0.1), arm("b", 0.1))
    large = assigned(arm("a", 0.2), arm("b", 0.2))
    assert all(old in (None, new) for old, new in zip(small, large, strict=True)) and small != large
    assert assigned(arm("b", 0.2), arm("a", 0.2)) == large
    listed = api.get("/audit/experiments")["experiments"]
    assert [(each["experiment_id"], each["status"]) for each in listed] == [(2, "running"), (1, "ended")]
    for query, arms in (({}, large), ({"experiment": 1}, small)):
        rows = api.get("/audit/arms", **query)["arms"]
        assert {row["arm"] or None: row["users"] for row in rows} == Counter(arms)
    assert api.get("/audit/experiments", before=2)["experiments"] == listed[1:]
    missing = api.http.get("/audit/arms?experiment=9")
    assert missing.status_code == 404 and "/audit/experiments" in json.dumps(missing.json())
