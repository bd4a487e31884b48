"""What c64cd46 stored opens whole. `build.py` made the files, and recorded what that release answered."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import func, select

from multifr.audit.log.context import Context
from multifr.audit.log.upkeep import catch_up
from multifr.fairness.ledger import Ledger
from multifr.settings import Settings
from multifr.store import schema
from multifr.store.ledger import checkpoints
from multifr.store.ledger.bundles import Bundle
from multifr.store.scrubbing import scrub_versions
from multifr.store.store import Store
from tests.inprocess import Api
from tests.servers import run_multifr
from tests.store.test_erasure import bare_hashes, files_with
from tests.upgrade.build import ADMIN_KEY, ERASED, ORDERS, STRANGER, UNDATED

pytestmark = pytest.mark.slow

FILES = Path(__file__).with_name("c64cd46")
OLD = json.loads((FILES / "expected.json").read_text())
# The files only grow older, and what is tested here is that nothing is lost before its time.
FOR_GOOD = {"list_retention_days": 36_500, "keep_versions_days": 36_500}


@pytest.fixture(scope="module", params=["home", "backup", "backup on postgresql"])
def upgraded(request, tmp_path_factory):
    home, settings = tmp_path_factory.mktemp("upgrade") / "home", dict(FOR_GOOD)
    if "postgresql" in request.param:
        settings["database_url"] = request.getfixturevalue("postgresql").new_database()
    if request.param == "home":
        shutil.unpack_archive(FILES / "home.tar.xz", home, filter="data")
    else:
        restored = run_multifr(home, "restore", FILES / "backup.zip", **settings)
        assert restored.returncode == 0, restored.stderr
    server = Api(home, api_key=ADMIN_KEY, **settings).start()
    with Store.open(Settings(home=home, **settings), migrated=True) as store:
        server.store = store
        yield server
    server.stop()


def assert_holds(new, old, path="reply"):
    """A reply may have gained fields."""
    if isinstance(old, dict):
        for name, value in old.items():
            assert name in new, f"{path}.{name} is gone"
            assert_holds(new[name], value, f"{path}.{name}")
    elif isinstance(old, list):
        assert len(new) == len(old), path
        for place, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, f"{path}[{place}]")
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old), path


def stored_rows(server):
    with server.store.records.read() as records:
        return {name: records.scalar(select(func.count()).select_from(getattr(schema, name))) for name in OLD["rows"]}


def history(audit):
    """The figures that follow from the logged lists and their feedback alone."""
    producer, consumer = audit["producer"], audit["consumer"]

    def by_group(side, *names):
        return {
            attribute: {row["group"]: [row[name] for name in names] for row in report["groups"]}
            for attribute, report in side["attributes"].items()
        }

    return {
        "scope": [audit[name] for name in ("lists", "users", "model_versions", "policy_revisions", "arms")],
        "items": [producer[name] for name in ("slots", "gini", "exposure_gini", "coverage")],
        "producers": by_group(producer, "exposure_share", "impressions", "clicks"),
        "consumers": by_group(consumer, "users", "ndcg", "feedback_rate", "utility_kept"),
        "targets": [[target[name] for name in ("group", "min_share", "share", "lists")] for target in audit["targets"]],
    }


def clicks(server, **window):
    groups = server.get("/audit/fairness", **window)["producer"]["attributes"]["provider"]["groups"]
    return round(sum(group["clicks"] or 0 for group in groups))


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
    assert_holds(arms, [{name: arm[name] for name in ("arm", "users", "ndcg")} for arm in OLD["arms"]["results"]])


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
        scrub_versions(store)
    assert not files_with(tmp_path, *traces)
