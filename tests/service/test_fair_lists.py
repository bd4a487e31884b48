"""What fair lists promise, over HTTP: fit items, batches, the budget, and the audit's account of them."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from multifr.settings import Settings
from multifr.store.store import Store
from multifr.store.training.versions import load_version
from tests import shop
from tests.scale.cluster import metric
from tests.servers import wait_for

USERS = list(shop.HISTORIES)


@pytest.fixture
def api(start_api, trained_home):
    return start_api(copy_of=trained_home)


def lists(api, users=USERS, **options):
    return api.post("/recommend", {"user_ids": users, **options})["results"]


def scores(results):
    return np.array([[item["score"] for item in each["items"]] for each in results])


@pytest.mark.slow
def test_first_items_come_in_proportion_to_their_scores_at_a_temperature_of_one(api):
    (plain,) = lists(api, ["u1"], policy="top_k", k=150)
    api.call("PATCH", "/policy", {"accuracy_budget": 0})
    assert api.listed("u1") == [item["item_id"] for item in plain["items"][:20]]
    api.call("PATCH", "/policy", {"temperature": 1})
    first = Counter(each["items"][0]["item_id"] for each in lists(api, ["u1"] * 6000, k=3))
    fit = {item["item_id"]: item["score"] for item in plain["items"] if item["score"] > plain["items"][2]["score"] / 5}
    assert first.keys() <= fit.keys() and len(fit) < 150
    expected = 6000 * np.array(list(fit.values())) / sum(fit.values())
    assert chisquare([first[item] for item in fit], expected).pvalue > 1e-6


@pytest.mark.parametrize(("body", "cause"), [({"temperature": -1}, "temperature"), ({"provider": "sellr"}, "'sellr'")])
def test_a_faulty_temperature_or_provider_is_named(shop_server, body, cause):
    reply = shop_server.http.patch("/policy", json=body)
    assert reply.status_code == 422 and cause in reply.text


@pytest.mark.slow
def test_a_trial_slot_is_explained_and_is_never_the_first(api):
    api.send(items=[{"item_id": f"new-{n}", "groups": {"provider": "chain"}} for n in range(60)])
    assert api.get("/catalogue")["provider"] == "provider"
    slots = [item for k in (1, 6, 20) for each in lists(api, k=k, explain=True) for item in each["items"]]
    trials = [item for item in slots if item["reasons"]["text"].startswith("new, and being tried out")]
    assert {item["rank"] for item in trials} == {6, 11} and all(item["item_id"][:3] == "new" for item in trials)


def test_an_unrecorded_batch_holds_a_target_and_leaves_no_trace(api):
    api.call("PATCH", "/policy", {"targets": [{"attribute": "provider", "group": "indie", "min_share": 0.5}]})
    before = api.listed("u1", record=False, seed=1)
    indie = [[int(item["item_id"][1:]) % 5 == 4 for item in each["items"]] for each in lists(api, USERS * 4)[200:]]
    assert np.average(np.mean(indie, axis=0), weights=0.8 ** np.arange(20)) == pytest.approx(0.5, abs=0.015)
    assert api.listed("u1", record=False, seed=1) == before and not api.get("/audit/fairness")["lists"]


@pytest.mark.slow
def test_a_target_that_costs_more_than_the_budget_is_a_finding_until_it_goes(api):
    def served():
        fair, plain = scores(lists(api, USERS * 3, record=True)), scores(lists(api, USERS * 3, policy="top_k"))
        discounts, audit = 1 / np.log2(np.arange(2, 22)), api.get("/audit/fairness")
        (budget,) = audit["budgets"]
        assert budget["predicted_loss"] == pytest.approx(1 - np.mean(fair @ discounts / (plain @ discounts)), abs=1e-4)
        assert budget["unfit_rate"] == pytest.approx(np.mean(fair.min(axis=1) < plain[:, -1] / 5), abs=0.003)
        assert (budget["lists"], budget["accuracy_budget"]) == (720, 0.05)
        return budget, audit["findings"]

    policy = {"targets": [{"attribute": "aisle", "group": "aisle-0", "min_share": 0.7}]}
    foretold = api.post("/policy/preview", policy)
    api.call("PUT", "/policy", policy)
    budget, findings = served()
    assert budget["status"] == "missed" and budget["summary"] in findings and budget["unfit_rate"] > 0.3
    assert foretold["over_budget"] and foretold["unfit_rate"] > 0.3
    wait_for(lambda: metric(api, "over_budget", arm="") == 1)
    api.call("PUT", "/policy", {})
    budget, findings = served()
    assert (budget["status"], budget["unfit_rate"]) == ("met", 0) and budget["summary"] not in findings


@pytest.mark.slow
def test_the_audit_counts_what_under_shown_items_got(api):
    results = lists(api, record=True)
    with Store.open(Settings(home=api.home)) as store:
        head = load_version(store.records, store.artifacts, results[0]["model_version"]).fairness.head
    bought = [(each, each["items"][n % 20]["item_id"], n) for n, each in enumerate(results)]
    api.send(
        interactions=[
            {"user_id": each["user_id"], "item_id": item, "request_id": each["request_id"]}
            | {"event_type": "purchase", "revenue": revenue}
            for each, item, revenue in bought
        ]
    )
    # The shop's items were stored in the order of their numbers.
    theirs = [revenue for _, item, revenue in bought if not head[int(item[1:])]]
    shown = [[not head[int(item["item_id"][1:])] for item in each["items"]] for each in results]
    assert api.get("/audit/fairness")["producer"]["under_shown"] == pytest.approx(
        {
            "clicks": len(theirs),
            "click_share": len(theirs) / len(bought),
            "revenue": sum(theirs),
            "revenue_share": sum(theirs) / sum(range(len(bought))),
            "exposure_share": np.average(np.mean(shown, axis=0), weights=0.8 ** np.arange(20)),
        }
    )
    assert 20 < len(theirs) < 220
