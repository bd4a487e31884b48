"""Changing the policy: patches, two editors, and the history in words."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from multifr.fairness.changes import describe_changes
from multifr.fairness.policy import Policy
from multifr.store.serving import policies
from tests.inprocess import Api

INDIE = {"attribute": "provider", "group": "indie"}


def floor(share, **more):
    return {"targets": [INDIE | {"min_share": share} | more]}


@pytest.fixture(scope="module")
def keyed(trained_home, tmp_path_factory):
    server = Api(shutil.copytree(trained_home, tmp_path_factory.mktemp("policy") / "home"), api_key="the-key").start()
    yield server
    server.stop()


@pytest.fixture
def server(keyed):
    keyed.call("PUT", "/policy", floor(0.18) | {"accuracy_budget": 0.1})
    return keyed


def test_a_patch_keeps_what_it_does_not_name_and_null_restores_a_default(server):
    before = server.get("/policy")
    server.call("PATCH", "/policy", {"burden_sharing": "gender"})
    assert server.get("/policy") == before | {"burden_sharing": "gender"}
    server.call("PATCH", "/policy", {"targets": None, "burden_sharing": None})
    assert server.get("/policy") == before | {"targets": []}


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ({"acuracy_budget": None}, "acuracy_budget: unknown field"),
        (floor(30), "targets[0].min_share: "),
        (floor(0.3, group="nobody"), "nobody"),
        ({"arms": [{"name": "a", "share": 0.6}, {"name": "b", "share": 0.6}]}, "more than all users"),
        ([], "body: "),
    ],
)
def test_a_bad_patch_names_its_fault_and_changes_nothing(server, patch, cause):
    before = server.http.get("/policy").headers["etag"]
    reply = server.http.patch("/policy", json=patch)
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text
    assert server.http.get("/policy").headers["etag"] == before


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
def test_of_editors_who_read_the_same_revision_only_one_may_save(server, method):
    seen = {"If-Match": server.http.get("/policy").headers["etag"]}
    shares = [0.21, 0.22, 0.23, 0.24]
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(
            lambda share: server.http.request(method, "/policy", json=floor(share), headers=seen), shares
        )
        statuses = [reply.status_code for reply in replies]
    assert sorted(statuses) == [200, 412, 412, 412]
    assert server.get("/policy")["targets"] == floor(shares[statuses.index(200)])["targets"]


def test_patches_at_one_time_all_take_effect(server):
    patches = [floor(0.3), {"accuracy_budget": 0.2}, {"burden_sharing": "age"}, {"allow_repeats": True}]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda patch: server.call("PATCH", "/policy", patch), patches))
    assert all(patch.items() <= server.get("/policy").items() for patch in patches)


def test_both_databases_refuse_a_change_to_an_older_revision(store):
    policies.set_policy(store.records, floor(0.1), replacing=0, reason="first")
    with pytest.raises(policies.PolicyChanged):
        policies.set_policy(store.records, {}, replacing=0)
    with store.records.read() as connection:
        assert [(each.revision, each.reason) for each in policies.policy_history(connection)] == [(1, "first")]


def test_the_history_says_what_changed_by_which_key_and_why(server):
    key = server.post("/keys", {"name": "Ana", "scopes": ["admin"]})
    as_ana = {"Authorization": f"Bearer {key['key']}"}
    server.http.patch("/policy", params={"reason": "A new contract"}, json=floor(0.3), headers=as_ana)
    [last] = server.get("/policy/history", limit=1)["revisions"]
    assert last["changes"] == ["provider indie: at least 30%, was 18%"]
    assert (last["key_id"], last["key_name"], last["reason"]) == (key["key_id"], "Ana", "A new contract")
    [earlier] = server.get("/policy/history", limit=1, before=last["revision"])["revisions"]
    assert server.post("/policy/preview", earlier["policy"])["changes"] == ["provider indie: at least 18%, was 30%"]


ARM = {"name": "b", "share": 0.1}
EVERY = {"attribute": "shop", "justification": "compensation", "min_ratio": 0.25}


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ({}, floor(0.000347), ["provider indie: at least 0.0347% (new)"]),
        (floor(0.07), {}, ["provider indie: removed, was at least 7%"]),
        (floor(0.1), floor(0.1, max_share=0.5), ["provider indie: at least 10% and at most 50%, was at least 10%"]),
        (floor(0.1), floor(0.1, group="INDIE"), []),
        (
            floor(0.1, placement="Home"),
            floor(0.1, placement="home"),
            ["provider indie in Home: removed, was at least 10%", "provider indie in home: at least 10% (new)"],
        ),
        ({}, {"targets": [EVERY]}, ["every shop: at least 25% of its share of the catalogue (new)"]),
        ({}, {"accuracy_budget": 0}, ["accuracy budget: 0%, was the version's own"]),
        ({"blocked": [INDIE]}, {}, ["provider indie: no longer blocked"]),
        ({"arms": [ARM]}, {}, ["arm b: ended"]),
        ({"arms": [ARM]}, {"arms": [ARM | {"share": 0.5}]}, ["arm b, share of users: 50%, was 10%"]),
        (
            floor(0.1),
            floor(0.1) | {"arms": [ARM | floor(0.2)]},
            ["arm b: started, with 10% of users", "arm b, provider indie: at least 20%, was 10%"],
        ),
    ],
)
def test_changes_in_words(before, after, words):
    assert describe_changes(Policy(**before), Policy(**after)) == words


SETTINGS = {
    "targets": st.sampled_from([floor(0.1)["targets"], floor(0.2)["targets"], [EVERY]]),
    "accuracy_budget": st.sampled_from([0, 0.1]),
    "burden_sharing": st.just("age"),
    "allow_repeats": st.just(True),
    "blocked": st.just([INDIE]),
}
ARMS = st.fixed_dictionaries({"name": st.sampled_from("ab"), "share": st.sampled_from([0.1, 0.2])}, optional=SETTINGS)
POLICIES = st.fixed_dictionaries({}, optional=SETTINGS | {"arms": st.lists(ARMS, unique_by=lambda arm: arm["name"])})


@given(POLICIES, st.data())
def test_no_change_that_a_user_would_get_goes_without_words(policy, data):
    field = data.draw(st.sampled_from([*SETTINGS, "arms"]))
    other = {name: value for name, value in policy.items() if name != field}
    other |= {name: value for name, value in data.draw(POLICIES).items() if name == field}
    before, after = Policy(**policy), Policy(**other)

    def served(policy):
        return [policy.for_arm(None), *((arm.name, arm.share, policy.for_arm(arm.name)) for arm in policy.arms)]

    assert describe_changes(before, before) == []
    assert describe_changes(before, after) or served(before) == served(after)
