"""Serves what an old release stored, and compares the replies with those that it gave."""

import shutil
from contextlib import contextmanager

import pytest
from sqlalchemy import func, select

from multifr.settings import Settings
from multifr.store import schema
from multifr.store.store import Store
from tests.inprocess import Api
from tests.servers import run_multifr
from tests.upgrade.build import ADMIN_KEY

SOURCES = ["home", "backup", "backup on postgresql"]
# The files only grow older, and what is tested here is that nothing is lost before its time.
FOR_GOOD = {"list_retention_days": 36_500, "keep_versions_days": 36_500, "guest_retention_days": 36_500}


@contextmanager
def opened(files, request, home):
    """`request.param` is one of `SOURCES`."""
    settings = dict(FOR_GOOD)
    if "postgresql" in request.param:
        settings["database_url"] = request.getfixturevalue("postgresql").new_database()
    if request.param == "home":
        shutil.unpack_archive(files / "home.tar.xz", home, filter="data")
    else:
        restored = run_multifr(home, "restore", files / "backup.zip", **settings)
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
    tables = ("users", "items", "interactions")
    with server.store.records.read() as records:
        return {name: records.scalar(select(func.count()).select_from(getattr(schema, name))) for name in tables}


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
