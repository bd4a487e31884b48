"""What c64cd46 stored opens whole. `build.py` made the files, and recorded what that release answered."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from multifr.audit.context import Context
from multifr.audit.upkeep import catch_up
from multifr.fairness.ledger import Ledger
from multifr.settings import Settings
from multifr.store.ledger import checkpoints
from multifr.store.ledger.bundles import Bundle
from multifr.store.store import Store
from multifr.store.training.rewriting import rewrite_versions
from tests.store.test_erasure import bare_hashes, files_with
from tests.upgrade.build import ERASED, ORDERS, STRANGER, UNDATED
from tests.upgrade.opening import FOR_GOOD, SOURCES, assert_holds, clicks, history, opened, stored_rows

pytestmark = pytest.mark.slow

FILES = Path(__file__).with_name("c64cd46")
OLD = json.loads((FILES / "expected.json").read_text())


@pytest.fixture(scope="module", params=SOURCES)
def upgraded(request, tmp_path_factory):
    with opened(FILES, request, tmp_path_factory.mktemp("upgrade") / "home") as server:
        yield server


def test_users_items_and_events_are_all_there(upgraded):
    assert stored_rows(upgraded) == OLD["rows"]
    for kind in ("users", "items"):
        assert_holds({name: upgraded.get(f"/{kind}/{name}") for name in OLD[kind]}, OLD[kind])
    assert upgraded.http.get("/items/i12").status_code == 404


def test_the_policy_keys_versions_and_jobs_are_as_they_were(upgraded):
    # `allow_repeats` was false unless given. Now the version decides, and one of that release says false.
    routes = json.loads(json.dumps(OLD["routes"]).replace('"allow_repeats": false', '"allow_repeats": null'))
    assert_holds({path: upgraded.get(path) for path in routes}, routes)
    for name, status in (("storefront", 200), ("revoked", 401)):
        key = {"Authorization": f"Bearer {OLD['keys'][name]}"}
        assert upgraded.http.get("/recommend/u1?record=false", headers=key).status_code == status


def test_the_old_version_serves_the_same_items(upgraded):
    now = {user: upgraded.listed(user, k=10, policy="top_k", record=False) for user in OLD["top_k"]}
    # The three most popular items have 65 users each, and the old release put a tie in no set order.
    before = OLD["top_k"] | {STRANGER: [*sorted(OLD["top_k"][STRANGER][:3]), *OLD["top_k"][STRANGER][3:]]}
    now[STRANGER][:3] = sorted(now[STRANGER][:3])
    assert now == before


def test_the_ledger_remembers_the_lists_of_each_arm(upgraded):
    by_arm = Bundle.from_bytes(checkpoints.load(upgraded.store.traffic)).by_arm
    ledgers = {arm: Ledger.from_bytes(part) for arm, part in by_arm.items()}
    assert set(ledgers) == {"", "bold"}
    assert sum(ledger.lists for ledger in ledgers.values()) == pytest.approx(OLD["audit"]["lists"], abs=5)
    assert all(ledger.total > 0 for ledger in ledgers.values())


def test_the_audit_has_its_history(upgraded):
    assert_holds(history(upgraded.get("/audit/fairness", **OLD["window"])), history(OLD["audit"]))
    arms = upgraded.get("/audit/arms", **OLD["window"])["results"]
    for arm, old in zip(arms, OLD["arms"]["results"], strict=True):
        assert (arm["arm"], arm["users"]) == (old["arm"], old["users"])
        # That release left some users out of a mean, and each one's NDCG lies between 0 and 1.
        assert arm["ndcg"] == pytest.approx(old["ndcg"], abs=old["users_left_out"] / old["users"] + 1e-6)


def test_lists_that_were_still_on_their_way_arrive(upgraded):
    since = {"from": OLD["window"]["to"], "to": datetime.now(UTC).isoformat()}
    audit = upgraded.get("/audit/fairness", **since)
    assert (audit["lists"], audit["users"], audit["producer"]["slots"]) == (3, 3, 15)


def test_events_that_are_sent_again_count_once_and_the_erased_stay_erased(upgraded, tmp_path):
    before = clicks(upgraded, **OLD["window"])
    # An undated event over HTTP is news, and would rightly start a new user under the erased id.
    upgraded.send(interactions=[row for row in OLD["sent"] if row["user_id"] != ERASED or "timestamp" in row])
    for name, text in (("orders.csv", ORDERS), ("undated.csv", UNDATED)):
        (tmp_path / name).write_text(text)
        imported = upgraded.run("import", "interactions", tmp_path / name)
        assert imported.returncode == 0, imported.stderr
    assert stored_rows(upgraded) == OLD["rows"]
    assert clicks(upgraded, **OLD["window"]) == before
    assert upgraded.http.get(f"/users/{ERASED}").status_code == 404


def test_old_lists_still_take_feedback_and_erasure(upgraded):
    """Last, since it changes the history that the others read."""
    before = clicks(upgraded, **OLD["window"])
    upgraded.send(
        interactions=[
            {"user_id": user, "item_id": shown["items"][0]["item_id"], "request_id": shown["request_id"]}
            for user, shown in OLD["unanswered"].items()
        ]
    )
    assert clicks(upgraded, **OLD["window"]) == before + len(OLD["unanswered"])
    # u8 has loaded two pages, and the stranger one.
    for user in ("u8", STRANGER):
        upgraded.call("DELETE", f"/users/{user}")
    audit = upgraded.get("/audit/fairness", **OLD["window"])
    assert (audit["lists"], audit["users"]) == (OLD["audit"]["lists"] - 3, OLD["audit"]["users"] - 2)
    assert clicks(upgraded, **OLD["window"]) == before + len(OLD["unanswered"]) - 2


def test_no_bare_hash_of_an_id_is_left_and_the_old_versions_lose_the_erased_user(tmp_path):
    shutil.unpack_archive(FILES / "home.tar.xz", tmp_path, filter="data")
    vectors = [np.load(path)[int(ERASED[1:])].tobytes() for path in tmp_path.rglob("user_factors.npy")]
    traces = [*vectors, *(trace for user in (ERASED, STRANGER, "late-stranger", "u1") for trace in bare_hashes(user))]
    assert {"records.db", "traffic.db", "user_factors.npy"} <= {path.name for path in files_with(tmp_path, *traces)}
    with Store.open(Settings(home=tmp_path, **FOR_GOOD)) as store:
        catch_up(Context(store))
        rewrite_versions(store)
    assert not files_with(tmp_path, *traces)
