"""What 0b7648a stored opens whole. `build_0b7648a.py` made the files, and recorded what that release answered."""

import json
from datetime import UTC, datetime

import pytest

from multifr.ranking import FORMAT
from multifr.store.store import Store
from multifr.store.training.versions import list_versions
from tests.upgrade import build_0b7648a as shop
from tests.upgrade.opening import SOURCES, assert_holds, clicks, history, opened, stored_rows

pytestmark = pytest.mark.slow

OLD = json.loads((shop.FILES / "expected.json").read_text())
WINDOW, SELLER = OLD["window"], "/audit/groups/provider/indie"


@pytest.fixture(scope="module", params=SOURCES)
def upgraded(request, tmp_path_factory):
    with opened(shop.FILES, request, tmp_path_factory.mktemp("upgrade") / "home") as server:
        yield server


def table(rows, key, *names):
    return {row[key]: {name: row[name] for name in names} for row in rows}


def money(arms, seller):
    """That release counted the guest who logged in in both other arms, and left a few users' lists out of those."""
    rows = table(arms["arms"], "arm", "users", "lists", "ndcg", "revenue", "revenue_per_user", "conversion")
    return {
        "bold": rows["bold"],
        "all arms": [arms["users"], arms["lists"], sum(row["revenue"] for row in rows.values())],
        "seller": table([seller["figures"]], "group", "exposure_share", "impressions", "clicks", "revenue"),
        "items": table(seller["items"], "item_id", "impressions", "clicks", "revenue"),
    }


def assert_the_audit_is_as_it_was(server):
    old, now = OLD["audits"], {path: server.get(path, **WINDOW) for path in OLD["audits"]}
    assert_holds(history(now["/audit/fairness"]), history(old["/audit/fairness"]))
    assert_holds(money(now["/audit/arms"], now[SELLER]), money(old["/audit/arms"], old[SELLER]))
    figures = ("placement", "lists", "users", "exposure_share", "click_through_rate")
    assert_holds(*(table(audits["/audit/placements"]["results"], *figures) for audits in (now, old)))


def assert_the_report_is_as_it_was_sealed(server):
    assert shop.report_hashes(server, OLD["report"]["report_id"]) == OLD["report"]["sha256"]
    assert server.post("/reports", WINDOW)["digest"] == OLD["report"]["digest"]


def test_users_items_and_events_are_all_there(upgraded):
    assert stored_rows(upgraded) == OLD["rows"]
    for kind in ("users", "items"):
        assert_holds({name: upgraded.get(f"/{kind}/{name}") for name in OLD[kind]}, OLD[kind])
    assert upgraded.http.get("/items/i12").status_code == 404


def test_the_policy_keys_versions_and_jobs_are_as_they_were(upgraded):
    assert_holds({path: upgraded.get(path) for path in OLD["routes"]}, OLD["routes"])
    paths = ["/recommend/u1?record=false", "/audit/fairness", SELLER]
    statuses = {
        name: [upgraded.http.get(path, headers={"Authorization": f"Bearer {key}"}).status_code for path in paths]
        for name, key in OLD["keys"].items()
    }
    assert statuses == {
        "storefront": [200, 403, 403],
        "auditor": [403, 200, 200],
        "seller": [403, 403, 200],
        "revoked": [401, 401, 401],
    }


def test_versions_are_converted_once_and_their_old_files_go(upgraded):
    kept = upgraded.store.records.fetch(list_versions)
    for version in kept:
        folder = upgraded.store.artifacts.folder / version.version
        assert [path.name for path in folder.iterdir()] == [version.revision]
        assert upgraded.store.artifacts.read(version.folder, version.checksum)["format"] == FORMAT
    Store.open(upgraded.store.settings).close()
    assert upgraded.store.records.fetch(list_versions) == kept != []


def test_users_and_guests_stay_in_their_arms_and_get_the_same_items(upgraded):
    for visitor, old in OLD["top_k"].items():
        now = shop.top_k(upgraded, visitor)
        if old["arm"] == "previous":
            # That version is older than some events, which a release may follow in its own way.
            assert len(set(now["items"]) & set(old["items"])) >= 7, visitor
        else:
            # What they have just bought now waits until it is due.
            sent = [event for event in OLD["sent"] if visitor in (event.get("user_id"), event.get("session_id"))]
            bought = {event["item_id"] for event in sent if event.get("event_type") == "purchase"}
            kept = [item for item in old["items"] if item not in bought]
            assert [item for item in now["items"] if item not in bought][: len(kept)] == kept, visitor
        assert (now["arm"], now["model_version"]) == (old["arm"], old["model_version"]), visitor


def test_both_versions_serve_fair_lists_under_the_placements_rules(upgraded):
    """Which items a fair list holds is left to each release."""
    cheap = {item["item_id"] for item in shop.ITEMS if item["numbers"]["price"] <= 9} - {"i8", "i12"}
    for user in ("u0", "u1", "u2", "u3", "u4", "u5", "stranger"):
        listed = upgraded.listed(user, placement="basket", record=False)
        assert len(cheap.intersection(listed)) == len(listed) == 4


def test_the_audit_has_its_history_with_revenue_and_refunds(upgraded):
    assert_the_audit_is_as_it_was(upgraded)


def test_the_split_is_still_running_since_it_began(upgraded):
    """Without a window, the reply covers the whole split, which three late lists have joined."""
    now, old = upgraded.get("/audit/arms"), OLD["audits"]["/audit/arms"]
    assert_holds(*(sum(row["revenue"] for row in reply["arms"]) for reply in (now, old)))
    assert (now["experiment"]["status"], now["users"]) == ("running", sum(row["users"] for row in now["arms"]))


def test_lists_that_were_still_on_their_way_arrive(upgraded):
    audit = upgraded.get("/audit/fairness", **{"from": WINDOW["to"], "to": datetime.now(UTC).isoformat()})
    assert (audit["lists"], audit["users"], audit["producer"]["slots"]) == (3, 3, 15)


def test_the_sealed_report_has_the_same_bytes(upgraded):
    assert_the_report_is_as_it_was_sealed(upgraded)


def test_events_that_are_sent_again_count_once_and_the_erased_stay_erased(upgraded, tmp_path):
    upgraded.send(interactions=[*shop.past(), *OLD["sent"]])
    (tmp_path / "orders.csv").write_text(shop.ORDERS)
    imported = upgraded.run("import", "interactions", tmp_path / "orders.csv")
    assert imported.returncode == 0, imported.stderr
    assert stored_rows(upgraded) == OLD["rows"]
    assert_the_audit_is_as_it_was(upgraded)
    assert upgraded.http.get(f"/users/{shop.ERASED}").status_code == 404
    assert upgraded.http.delete(f"/sessions/{shop.ERASED_GUEST}").status_code == 404


def test_old_lists_still_take_feedback_refunds_and_erasure(upgraded):
    """Last, since it changes the history that the others read."""
    before, now = clicks(upgraded, **WINDOW), datetime.now(UTC).isoformat()
    upgraded.send(
        interactions=[
            {"user_id": user, "item_id": shown["items"][0]["item_id"], "request_id": shown["request_id"]}
            for user, shown in OLD["unanswered"].items()
        ]
    )
    assert clicks(upgraded, **WINDOW) == before + len(OLD["unanswered"])

    # Order web-1 was paid, and never refunded.
    paid = next(event for event in OLD["sent"] if event.get("order_id") == "web-1")
    seller = f"/audit/groups/aisle/{shop.KINDS[int(paid['item_id'][1:]) % 4]}"
    earned = upgraded.get(seller, **WINDOW)["figures"]["revenue"]
    refund = {name: paid[name] for name in ("user_id", "item_id", "order_id", "revenue")}
    upgraded.send(interactions=[refund | {"event_type": "return", "timestamp": now}])
    assert upgraded.get(seller, **WINDOW)["figures"]["revenue"] == pytest.approx(earned - paid["revenue"])

    assert upgraded.http.delete(f"/sessions/{shop.JOINED_GUEST}").status_code == 409
    upgraded.call("DELETE", "/sessions/guest-3")
    # This user had two lists of their own, and one as a guest.
    upgraded.call("DELETE", f"/users/{shop.JOINED_USER}")
    audit, old = upgraded.get("/audit/fairness", **WINDOW), OLD["audits"]["/audit/fairness"]
    assert (audit["lists"], audit["users"]) == (old["lists"] - 4, old["users"] - 2)
    assert upgraded.http.delete(f"/sessions/{shop.JOINED_GUEST}").status_code == 404
    assert_the_report_is_as_it_was_sealed(upgraded)
