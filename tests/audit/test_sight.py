"""Tiles seen as exposure, and newcomers apart from everybody else."""

import json
import random
from functools import partial

import pytest

from multifr.audit.arms import compare_placements
from multifr.audit.groups import group_report
from multifr.audit.queries import Filters, Paged
from multifr.audit.sealing import seal
from multifr.fairness.targets import Bound
from multifr.store.audit.reports import read_report
from tests.audit import outside
from tests.audit.desk import MIDNIGHT

ITEMS, SMALL = 30, range(0, 30, 3)


def shop(desk, floor=0.3):
    desk.stock(20, ITEMS, item_groups=lambda item: {"size": "small" if item in SMALL else "large"})
    desk.set_policy(targets=[{"attribute": "size", "group": "small", "min_share": floor}])
    return desk


def browse(desk, rng, count, **fields):
    """A fifth of the reports are lost. Returns the lists with the tiles that were reported."""
    lists = []
    for number in range(count):
        items = rng.sample(range(ITEMS), 24)
        name, seen = desk.serve(number % 20, items, measure="seen", **fields), items[: rng.choice([4, 8, 24])]
        lists.append((items, seen if number % 5 else []))
        desk.log.append_impressions(name, lists[-1][1])
    return lists


def share_of_small(lists):
    exposure = outside.exposure(lists)
    return pytest.approx(sum(exposure[item] for item in SMALL) / exposure.total())


@pytest.mark.slow
@pytest.mark.parametrize("exact", [True, False])
def test_targets_and_reports_count_the_tiles_that_were_reported(embedded_desk, exact):
    desk, rng = shop(embedded_desk), random.Random(0)
    opened = browse(desk, rng, 100)
    # The share that was planned is far from what is seen.
    narrowed = browse(desk, rng, 80, narrowed=True, choices={Bound("size", "small", 0.3, None, True): 1})
    without_a_choice = browse(desk, rng, 60, narrowed=True)
    audit, everything = desk.audit(exact), opened + narrowed + without_a_choice
    (target,) = audit["targets"]
    assert (target["open"]["share"], target["open"]["lists"]) == (share_of_small(opened), 80)
    assert (target["narrowed"]["share"], target["narrowed"]["lists"]) == (share_of_small(narrowed), 64)
    exposure = outside.exposure(everything)
    assert audit["producer"]["exposure_gini"] == pytest.approx(outside.gini([exposure[each] for each in range(ITEMS)]))
    assert audit["producer"]["slots"] == exposure.total()
    assert audit["producer"]["uniform"]["exposure_gini"] == pytest.approx(audit["producer"]["exposure_gini"], abs=0.03)
    words = "Exposure counts tiles seen. 80.0% of lists were reported."
    assert (audit["measure"], audit["reported_share"]) == ("seen", 0.8) and words in audit["findings"]
    seller = desk.ask(partial(group_report, attribute="size", label="small", query=Paged()), Paged(), exact)
    assert seller["figures"]["exposure_share"] == share_of_small(everything) and words in seller["summary"]


@pytest.mark.slow
def test_a_window_keeps_its_measure_when_reports_begin_and_a_sealed_report_states_it(embedded_desk):
    desk, first_hour = shop(embedded_desk), {"from": MIDNIGHT, "to": MIDNIGHT + 3600}
    early = [desk.serve(number % 20, [0, 1], placement="mail") for number in range(60)]
    desk.wait(3600)
    before = desk.audit(**first_hour)
    desk.log.append_impressions(early[0], [1])
    browse(desk, random.Random(0), 60, placement="home")
    after = desk.audit(**first_hour)
    assert (after["measure"], after["producer"], after["targets"]) == ("served", before["producer"], before["targets"])
    rows = desk.ask(compare_placements, Filters())["results"]
    assert [(row["measure"], row["reported_share"]) for row in rows] == [
        ("seen", 0.8),
        ("served", pytest.approx(1 / 60)),
    ]
    desk.wait(3600)
    entry = desk.ask(seal, Filters(**{"from": MIDNIGHT, "to": MIDNIGHT + 7200}))
    with desk.store.records.read() as records:
        document, page = (read_report(records, entry["report_id"], as_page) for as_page in (False, True))
    assert json.loads(document)["measure"] == "mixed" and b"for the rest. Lists reported: 40.8%" in page


@pytest.mark.slow
@pytest.mark.parametrize("exact", [True, False])
def test_newcomers_can_fail_a_target_and_cannot_make_up_for_anybody_else(embedded_desk, exact):
    desk = shop(embedded_desk, floor=0.5)
    for placement, theirs, newcomers in (("crawled", [1, 2], [0, 3]), ("unkind", [0, 3], [1, 2])):
        for number in range(100):
            desk.serve(number % 20, theirs, placement=placement)
        for number in range(300):
            desk.serve(f"crawler {number}", newcomers, placement=placement, newcomer=True)
    crawled, unkind = (desk.audit(exact, placement=name) for name in ("crawled", "unkind"))
    for audit, verdicts, lists in ((crawled, ["missed", "met"], 100), (unkind, ["met", "missed"], 300)):
        (target,) = audit["targets"]
        assert [target[name]["status"] for name in ("open", "newcomers")] == verdicts
        assert (target["status"], target["share"], target["lists"]) == ("missed", 0, lists)
    assert "of exposure among newcomers" in unkind["findings"][0]
    known, alone = crawled["producer"]["known_visitors"], desk.audit(exact, placement="crawled", newcomer=False)
    gini = pytest.approx(outside.gini([1, 0.8] + [0] * (ITEMS - 2)))
    assert (known["lists"], known["exposure_gini"], known["exposure_share"]) == (100, gini, 0.25)
    assert (alone["lists"], alone["producer"]["exposure_gini"]) == (100, gini)
