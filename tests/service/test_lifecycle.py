import sqlite3
import threading
from collections import Counter
from contextlib import closing

import pytest

from tests import shop
from tests.servers import FAST_RECIPE, wait_for

ENDLESS = FAST_RECIPE | {"multi_fr": {"steps": 100_000, "checkpoints": 1}}


def serving(server, user_id="u1"):
    return server.get(f"/recommend/{user_id}")["model_version"]


@pytest.mark.slow
def test_from_nothing_to_lists_without_any_attribute(start_api):
    server = start_api()
    early = server.http.get("/recommend/u1")
    assert (early.status_code, "POST /train" in early.json()["detail"]) == (503, True)

    server.send(users=[{"user_id": "idle"}])
    queued = server.http.post("/train")
    assert (queued.status_code, queued.json()["status"]) == (202, "queued")
    job = server.finished(queued.json()["job_id"])
    assert (job["status"], job["model_version"]) == ("failed", None)
    assert "interactions" in job["error"]

    server.send(interactions=shop.INTERACTIONS)
    version = server.train()
    assert serving(server) == version
    assert server.get("/recommend/idle")["source"] == "popular"
    card = server.get(f"/models/{version}")
    assert [objective["name"] for objective in card["objectives"]] == ["accuracy", "producer:popularity"]
    assert card["metrics"]["ndcg"] > card["metrics"]["popularity_ndcg"]


@pytest.mark.slow
def test_a_job_that_diverges_leaves_the_old_version_serving(start_api, trained_home):
    server = start_api(copy_of=trained_home)
    old = serving(server)
    diverged = server.finished(server.post("/train", {"backbone": "bprmf", "bprmf": {"learning_rate": 1e30}})["job_id"])
    assert (diverged["status"], "diverged" in diverged["error"]) == ("failed", True)
    assert serving(server) == old


def test_a_cancelled_job_frees_the_trainer_and_leaves_no_version(start_server, trained_home):
    server = start_server(copy_of=trained_home)
    old = serving(server)
    running, waiting, last = (server.post("/train", ENDLESS)["job_id"] for _ in range(3))
    wait_for(lambda: server.get(f"/train/{running}")["progress"] > 0, "progress")
    assert [server.call("DELETE", f"/train/{job}")["status"] for job in (waiting, running)] == ["cancelled"] * 2
    wait_for(lambda: server.get(f"/train/{last}")["status"] == "running", "the trainer to take the next job")
    assert [model["version"] for model in server.get("/models")["models"]] == [serving(server)] == [old]


@pytest.mark.slow
def test_versions_swap_under_traffic_and_each_honours_later_writes(start_api, trained_home):
    server = start_api(copy_of=trained_home)
    old, answers, done = serving(server), Counter(), threading.Event()

    def keep_asking():
        while not done.wait(0.02):
            response = server.http.get("/recommend/u1")
            answers[response.status_code, response.json().get("model_version")] += 1

    bought = server.listed("u2", policy="top_k", k=2)
    server.send(interactions=[{"user_id": "u2", "item_id": bought[0]}])
    traffic = threading.Thread(target=keep_asking)
    traffic.start()
    try:
        new = server.train()
        server.send(interactions=[{"user_id": "u2", "item_id": bought[1]}])
        server.call("DELETE", "/users/u3")
        for version in (old, new) * 3:
            assert server.post(f"/models/{version}/activate")["active"]
            assert serving(server) == version
            assert not set(bought) & set(server.listed("u2", k=500))
            assert server.get("/recommend/u3")["source"] == "popular"
        wait_for(lambda: answers[200, new], "the traffic to meet the new version")
    finally:
        done.set()
        traffic.join()
    assert set(answers) == {(200, old), (200, new)}

    # The erasure has the version written anew, into a folder within its own.
    folder = server.home / "versions" / old
    wait_for(lambda: not list(folder.glob("*.npy")), "the version to be rewritten")
    (damaged,) = folder.glob("*/*factors-users.npy")
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"\xff")
    refusal = server.http.post(f"/models/{old}/activate")
    assert (refusal.status_code, "checksum" in refusal.json()["detail"]) == (409, True)
    assert serving(server) == new


@pytest.mark.slow
def test_a_clearly_worse_version_does_not_go_live(start_api, trained_home):
    server = start_api(copy_of=trained_home)
    good = serving(server)
    # No recipe spoils a blend enough, so the active version is said to have done far better on these events.
    with closing(sqlite3.connect(server.home / "records.db")) as records, records:
        records.execute("UPDATE versions SET card = json_set(card, '$.metrics.ndcg', 0.9)")
    job = server.finished(server.post("/train", FAST_RECIPE)["job_id"])
    assert (job["status"], "the active version's is 0.900" in job["note"]) == ("succeeded", True)
    assert serving(server) == good


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_restart_loses_nothing(start_server, trained_home, ending):
    server = start_server("--no-trainer", copy_of=trained_home)
    server.send(
        interactions=[{"user_id": "late", "item_id": item} for item in ("i1", "i5")],
        items=[{"item_id": "i9", "available": False}],
    )
    job_id = server.post("/train", FAST_RECIPE | {"activate": False})["job_id"]
    before = server.get("/recommend/late", policy="top_k")
    for user in range(30):
        server.get(f"/recommend/u{user}")
    if ending == "kill":
        # The audit waits for the log's writer; a clean stop needs no such help.
        server.get("/audit/fairness")
    getattr(server, ending)()

    server.start()
    assert server.get("/audit/fairness")["lists"] == 30
    assert server.get("/recommend/late", policy="top_k")["items"] == before["items"]
    assert server.get(f"/train/{job_id}")["status"] == "queued"


def test_a_second_replica_follows_writes_and_continues_cursors(start_api, trained_home):
    first, second = start_api(copy_of=trained_home), start_api()
    page = first.get("/recommend/u1", k=10)
    following = second.get("/recommend/u1", k=10, cursor=page["next_cursor"])["items"]
    assert following[0]["rank"] == 11
    assert not {item["item_id"] for item in page["items"]} & {item["item_id"] for item in following}

    first.send(interactions=[{"user_id": "late", "item_id": "i1"}])
    first.call("DELETE", "/users/u1")
    wait_for(lambda: [second.get(f"/recommend/{user}")["source"] for user in ("late", "u1")] == ["fold_in", "popular"])


def test_erasure_leaves_no_trace_of_the_id_or_attributes_on_disk(start_api, trained_home):
    server = start_api(copy_of=trained_home)
    user, town = "someone-to-forget", "Smallest Hamlet"
    server.get(f"/recommend/{user}")
    server.send(users=[{"user_id": user, "groups": {"town": town}}], interactions=[{"user_id": user, "item_id": "i1"}])
    server.get(f"/recommend/{user}")
    server.get("/recommend/u1")
    # A reader, such as a backup, keeps SQLite from emptying its log.
    with closing(sqlite3.connect(server.home / "records.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM users").fetchall()
        server.call("DELETE", f"/users/{user}")
    assert server.get("/audit/fairness")["lists"] == 1
    assert server.http.get(f"/users/{user}").status_code == 404

    def traces():
        files = [path for path in server.home.rglob("*") if path.is_file()]
        return [path.name for path in files for text in (user, town) if text.encode() in path.read_bytes()]

    wait_for(lambda: not traces(), "the write-ahead log to be emptied")
