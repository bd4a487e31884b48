import numpy as np
import pytest
from pydantic import ValidationError

from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping
from multifr.errors import InvalidInput
from multifr.fairness.checks import check_policy, idle_rules, narrow_floors
from multifr.fairness.policy import Policy
from multifr.fairness.targets import Bound, resolve_targets
from tests.fairness import market as planted

# Items 0-59 are red and the rest blue; 0-29 are also on sale; item 0 alone is the star.
ITEMS = np.arange(200)
CATALOGUE = Catalogue(
    np.ones(200, bool),
    {
        "Colour": Grouping.from_codes(("Red", "Blue"), (ITEMS >= 60).astype(int)),
        "sale": Grouping.from_codes(("yes",), np.where(ITEMS < 30, 0, -1)),
        "star": Grouping.from_codes(("yes",), np.where(ITEMS < 1, 0, -1)),
    },
)


def target(attribute, group=None, **limits):
    return {"attribute": attribute, "group": group, **limits}


def check(*targets, before=(), **policy):
    return check_policy(Policy(targets=targets, **policy), CATALOGUE, None, Policy(targets=before))


def floors(*targets, catalogue=CATALOGUE, model=None, **policy):
    bounds = resolve_targets(Policy(targets=targets, **policy), catalogue, model)
    return {bound.group: bound.min_share for bound in bounds}


def test_justifications_become_shares():
    assert floors(target(" colour", "RED", min_share=0.4)) == {"Red": 0.4}
    compensation = target("colour", justification="compensation", min_ratio=0.5)
    assert floors(compensation) == pytest.approx({"Red": 0.15, "Blue": 0.35})
    assert floors(compensation, target("colour", "red", min_share=0.2)) == pytest.approx({"Red": 0.2, "Blue": 0.35})
    reward = target("colour", justification="reward", min_ratio=0.8, weights={"red": 3, "blue": 1})
    assert floors(reward) == pytest.approx({"Red": 0.6, "Blue": 0.2})


def test_blocked_items_are_outside_the_denominator():
    rule = target("colour", "red", justification="compensation", min_ratio=1)
    assert floors(rule, blocked=[{"attribute": "sale", "group": "yes"}]) == pytest.approx({"Red": 30 / 170})


def test_fitness_is_the_share_of_predicted_relevance(market):
    chances = (market.chances * ~market.history).sum(axis=0)
    rule = target("seller", "independent", justification="fitness", min_ratio=1)
    floor = floors(rule, catalogue=planted.CATALOGUE, model=market.model)["independent"]
    assert floor == pytest.approx(chances[planted.INDEPENDENT].sum() / chances.sum(), abs=1e-4)


@pytest.mark.parametrize(
    ("targets", "cause"),
    [
        ([target("size", "big", min_share=0.1)], "attribute 'size'.*Colour"),
        ([target("colour", "Bleu", min_share=0.1)], "group 'Bleu'.*Blue"),
        ([target("colour", justification="reward", min_ratio=1, weights={"green": 1})], "group 'green'"),
        ([target("colour", "red", min_share=0.6), target("colour", "blue", min_share=0.5)], "contradict.*Red.*Blue"),
        ([target("colour", min_share=0.6)], "contradict"),
        ([target("colour", max_share=0.4)], "contradict"),
        ([target("colour", "red", min_share=0.6), target("colour", "red", max_share=0.5)], "contradict"),
        ([target("sale", "yes", min_share=0.5), target("colour", "red", max_share=0.4)], "contradict.*sale.*Red"),
        ([target("sale", "yes", min_share=0.5), target("colour", "blue", min_share=0.6)], "contradict"),
    ],
)
def test_unknown_groups_and_contradictions_are_refused_by_name(targets, cause):
    with pytest.raises(InvalidInput, match=cause):
        check(*targets)
    with pytest.raises(InvalidInput, match="In arm 'b'"):
        check(arms=[{"name": "b", "share": 0.5, "targets": targets}])


def test_a_standing_contradiction_refuses_only_a_change_that_adds_to_it():
    outgrown, unrelated = target("colour", min_share=0.6), target("star", "yes", max_share=0.1)
    for targets in ([outgrown], [outgrown, unrelated], [target("colour", min_share=0.55)]):
        found = check(*targets, before=[outgrown], arms=[{"name": "b", "share": 0.5}])
        assert {bound.group: bound.aims[0] for bound in found} == pytest.approx({"Red": 0.45, "Blue": 0.45})
    for targets in ([target("colour", min_share=0.7)], [outgrown, target("sale", "yes", min_share=0.9)]):
        with pytest.raises(InvalidInput, match="contradict"):
            check(*targets, before=[outgrown])


def test_ceilings_that_no_longer_add_up_give_way_in_proportion():
    shrunk = [target("colour", "red", max_share=0.2), target("colour", "blue", max_share=0.6)]
    assert [bound.aims[1] for bound in check(*shrunk, before=shrunk)] == pytest.approx([0.275, 0.825])


def test_blocking_must_leave_items_and_spare_floors():
    with pytest.raises(InvalidInput, match="contradicts blocking"):
        check(target("sale", "yes", min_share=0.1), blocked=[{"attribute": "sale", "group": "yes"}])
    with pytest.raises(InvalidInput, match="every available item"):
        check(blocked=[{"attribute": "colour", "group": group} for group in ("red", "blue")])


def test_overlapping_and_tight_targets_are_accepted():
    assert check(target("sale", "yes", min_share=0.7), target("colour", "red", min_share=0.7)) == []
    assert check(target("colour", "red", min_share=0.3), target("colour", "blue", min_share=0.7)) == []


def test_one_item_cannot_get_more_than_the_first_rank_gives():
    assert check(target("star", "yes", min_share=0.19)) == []
    (bound,) = check(target("star", "yes", min_share=0.3))
    assert bound.status(0.2) == "unreachable"


def test_a_target_is_met_within_a_point_or_a_tenth_of_it():
    assert [Bound("a", "b", 0.3, None).status(got) for got in (0.291, 0.289)] == ["met", "missed"]
    assert [Bound("a", "b", None, 0.02).status(got) for got in (0.0219, 0.0221)] == ["met", "missed"]


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ({"targets": [target("a", "b")]}, "give a floor .`min_share`"),
        ({"targets": [target("a", "b", min_share=30)]}, "less than or equal to 1"),
        (
            {"targets": [target("a", "b", min_share=0.5, max_share=0.4)]},
            "of 50% is above the ceiling .`max_share`. of 40%",
        ),
        ({"targets": [target("a", "b", min_ratio=1)]}, "takes min_share"),
        ({"targets": [target("a", justification="reward", min_ratio=1)]}, "needs weights"),
        ({"arms": [{"name": "a", "share": 0.6}, {"name": "b", "share": 0.6}]}, "add up to 120%"),
        ({"arms": [{"name": "a", "share": 0.1}] * 2}, "same name"),
    ],
)
def test_malformed_policies_name_their_fault(policy, cause):
    with pytest.raises(ValidationError, match=cause):
        Policy(**policy)


def test_an_arm_overrides_only_what_it_names():
    arm = {"name": "b", "share": 0.5, "targets": [], "burden_sharing": False}
    policy = Policy(targets=[target("a", "b", min_share=0.1)], accuracy_budget=0.1, burden_sharing="age", arms=[arm])
    assert policy.for_arm("b") == Policy(accuracy_budget=0.1, targets=[], burden_sharing=None, arms=[])
    assert policy.for_arm("").targets == policy.targets


def test_a_floor_that_rests_on_few_items_gets_a_warning():
    star, sale = target("star", "yes", min_share=0.1), target("sale", "yes", min_share=0.6)
    assert narrow_floors(Policy(targets=[sale, star | {"min_share": 0.01}]), CATALOGUE, None) == []
    for policy in (Policy(targets=[star, sale]), Policy(arms=[{"name": "b", "share": 0.1, "targets": [star]}])):
        (words,) = narrow_floors(policy, CATALOGUE, None)
        assert "star 'yes' is 20 times its share of the catalogue, and it has 1 item." in words


def test_two_floors_for_one_group_get_a_warning():
    def warnings(second):
        return list(idle_rules(Policy(targets=[target("Colour", "Red", min_share=0.3), second]), [], ["home"], 0))

    (words,) = warnings(target("Colour", "red", min_share=0.5))
    assert "more than one floor for Colour 'Red'" in words and "Case does not count" in words
    assert warnings(target("Colour", "Red", max_share=0.5)) == []
    assert warnings(target("Colour", "Red", min_share=0.5, placement="home")) == []
