"""Faults under traffic. The tests share one cluster, and each leaves it whole."""

import os
import signal
import time
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import obstore
import pytest

from benchmarks.harness.daemons import PostgreSQL, Redis
from benchmarks.harness.processes import descendants, resident_bytes
from multifr.fairness.ledger import Ledger
from multifr.settings import Settings
from multifr.store.artifacts import Artifacts
from multifr.store.ledger import checkpoints
from multifr.store.ledger.bundles import Bundle
from multifr.store.store import Store
from multifr.store.training import jobs, versions
from tests import shop
from tests.scale.cluster import (
    frozen,
    logged_lists,
    metric,
    move,
    register_copy,
    stored_events,
    traffic,
    wait_until_gone,
)
from tests.servers import FAST_RECIPE, Server, Worker, wait_for

FLOOR = 0.35
POLICY = {"targets": [{"attribute": "provider", "group": "indie", "min_share": FLOOR}]}
LEASE_SECONDS = 6


@pytest.fixture(scope="module")
def cluster(trained_home, s3_server, tmp_path_factory):
    """The trained shop, moved from its folder by backup and restore. No two processes share a folder."""
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in s3_server.variables.items():
            patch.setenv(name, value)
        postgresql, redis = stack.enter_context(PostgreSQL()), stack.enter_context(Redis())
        settings = {
            "database_url": postgresql.new_database(migrated=False),
            "redis_url": redis.url,
            "artifact_url": s3_server.new_url(),
            "api_key": "the-clusters-key",
            "job_lease_seconds": LEASE_SECONDS,
            "keep_versions": 100,
        }
        store = stack.enter_context(Store.open(Settings(home=folder / "test", **settings)))
        move(trained_home, store)
        workers = [Worker(folder / f"worker-{number}", **settings) for number in range(2)]
        replicas = [Server(folder / f"replica-{number}", "--no-trainer", **settings) for number in range(2)]
        for member in workers + replicas:
            stack.callback(member.stop)
            member.start()
        yield SimpleNamespace(
            postgresql=postgresql, redis=redis, s3=s3_server, store=store, workers=workers, replicas=replicas
        )


def registered(cluster):
    with cluster.store.records.read() as connection:
        return {version.version for version in versions.list_versions(connection)}


def active(cluster):
    with cluster.store.records.read() as connection:
        return versions.activations(connection)[0]


def wait_until_all_serve(cluster, version):
    for replica in cluster.replicas:
        wait_for(lambda r=replica: r.get("/recommend/u1", record=False)["model_version"] == version, "the version")


def start_job(cluster):
    """Returns the job's id once it needs S3 only to publish."""
    rival = active(cluster)
    for worker in cluster.workers:
        cache = Path(worker.environment["MULTIFR_HOME"], "version-cache")
        Artifacts(cache, cluster.store.artifacts.remote).files(rival.folder, rival.checksum)
    job_id = cluster.replicas[0].post("/train", FAST_RECIPE)["job_id"]
    wait_until_read(cluster, job_id)
    return job_id


def wait_until_read(cluster, job_id):
    wait_for_stage(cluster, job_id, lambda stage: stage not in (jobs.STARTING, jobs.READING))


def wait_for_stage(cluster, job_id, until):
    def reached():
        job = cluster.replicas[0].get(f"/train/{job_id}")
        assert not job["finished_at"], job
        return until(job["stage"] or "starting")

    wait_for(reached, "the job's stage", 600)


def put_policy(cluster, policy):
    """Through one replica. Changes are followed in order, so the other has it once it has a later write."""
    first, second = cluster.replicas
    marker = f"after-revision-{second.call('PUT', '/policy', policy)['revision']}"
    second.send(interactions=[{"user_id": marker, "item_id": "i1"}])
    wait_for(lambda: first.get(f"/recommend/{marker}", record=False)["source"] == "fold_in", "the policy to arrive")


def wait_until_no_fault(cluster):
    wait_for(lambda: [metric(replica, "fault") for replica in cluster.replicas] == [0, 0], "the faults to clear")


def indie_share(cluster, n_lists):
    """Worked out from the replies. One replica gets nine lists in ten, and the other only users of one aisle."""
    rng, users = np.random.default_rng(0), list(shop.HISTORIES)
    indie = {item["item_id"] for item in shop.ITEMS if item["groups"]["provider"] == "indie"}
    slots = []
    for _ in range(n_lists // 20):
        for replica, asking in zip(cluster.replicas, (rng.choice(users, 18), rng.choice(users[::4], 2)), strict=True):
            results = replica.post("/recommend", {"user_ids": asking.tolist(), "record": True})["results"]
            slots += [[item["item_id"] in indie for item in result["items"]] for result in results]
    return np.average(np.mean(slots, axis=0), weights=0.8 ** np.arange(20))


def lists_in_the_ledger(cluster):
    checkpoint = checkpoints.load(cluster.store.traffic)
    return Ledger.from_bytes(Bundle.from_bytes(checkpoint).by_arm[""]).lists if checkpoint else 0


def test_writes_and_keys_reach_the_other_replica(cluster):
    first, second = cluster.replicas
    key = first.post("/keys", {"name": "storefront", "scopes": ["recommend"]})

    def status():
        return second.http.get("/recommend/u2", headers={"Authorization": f"Bearer {key['key']}"}).status_code

    wait_for(lambda: status() == 200)
    first.call("DELETE", f"/keys/{key['key_id']}")
    wait_for(lambda: status() == 401)
    best = second.listed("u2", policy="top_k")[0]
    first.send(interactions=[{"user_id": "u2", "item_id": best}])
    wait_for(lambda: best not in second.listed("u2", policy="top_k", k=200))


def test_a_floor_holds_across_two_unevenly_loaded_replicas(cluster):
    put_policy(cluster, {})
    assert indie_share(cluster, 400) < FLOOR - 0.05
    put_policy(cluster, POLICY)
    indie_share(cluster, 1000)
    for _ in range(2):
        assert indie_share(cluster, 1000) == pytest.approx(FLOOR, abs=0.01)


def test_redis_stops_and_comes_back_empty(cluster):
    put_policy(cluster, POLICY)
    indie_share(cluster, 400)
    with traffic(*cluster.replicas) as flowing:
        cluster.redis.stop()
        for replica in cluster.replicas:
            wait_for(lambda r=replica: metric(r, "fault", part="ledger"), "the fault to be reported")
        before = lists_in_the_ledger(cluster)
        for replica in cluster.replicas:
            replica.post("/recommend", {"user_ids": list(shop.HISTORIES) * 4, "record": True})
        cluster.redis.start()
        # More than either replica served, so one of them has had the other's.
        wait_for(lambda: lists_in_the_ledger(cluster) > before + 7 * shop.N_USERS, "the ledger to be rebuilt")
    assert flowing.statuses() == {200}
    wait_until_no_fault(cluster)
    assert indie_share(cluster, 1000) == pytest.approx(FLOOR, abs=0.01)


def test_a_killed_replica_loses_no_write_and_at_most_a_second_of_lists(cluster):
    victim, survivor = cluster.replicas
    with traffic(victim, survivor) as flowing:
        flowing.go_on(100)
        wait_for(lambda: sum(answer.server is victim for answer in flowing.writes) >= 5, "five writes")
        children, killed_at = descendants(victim.process), time.monotonic()
        victim.kill()
        dead_at = time.monotonic()
        wait_until_gone(children)
        victim.start()
    assert {answer.status for answer in flowing.lists + flowing.writes if answer.server is survivor} == {200}
    assert flowing.acknowledged() <= stored_events(cluster.store)
    # Five writes take a second. On a busy machine they take longer, and so does the log's own.
    last_writes = [answer.at for answer in flowing.writes if answer.server is victim and answer.at < killed_at]
    at_risk_from = min(killed_at - 1, last_writes[-5])
    safe = {
        answer.reply.json()["request_id"]
        for answer in flowing.lists
        if answer.status == 200
        and not (answer.server is victim and at_risk_from < answer.at and answer.asked_at < dead_at)
    }
    wait_for(lambda: safe <= set(logged_lists(cluster.store)), "the lists to be logged")


def kill_trainer(cluster, job_id, victim, heir, moment):
    """Returns once the heir has the job, and the victim is back."""
    attempts = cluster.replicas[0].get(f"/train/{job_id}")["attempts"]
    with ExitStack() as held_back:
        # While S3 is frozen, no job gets past publishing.
        with frozen(cluster.s3.process):
            wait_for_stage(cluster, job_id, lambda stage: moment == "training" or stage == moment)
            held_back.enter_context(frozen(heir.process))
            children = descendants(victim.process)
            for pid in [victim.process.pid, *(children if moment == "publishing" else ())]:
                # A child ends by itself once its worker has.
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            victim.process.wait()
            wait_until_gone(children)
        wait_for(cluster.s3.answers, "S3 to recover before the next attempt")
    wait_for(lambda: cluster.replicas[0].get(f"/train/{job_id}")["attempts"] > attempts, "the heir to take the job")
    victim.start()


def test_another_worker_finishes_a_job_whose_trainers_are_killed_in_training_and_in_publishing(cluster):
    before = registered(cluster)
    with traffic(*cluster.replicas) as flowing:
        job_id = start_job(cluster)
        first, second = sorted(cluster.workers, key=lambda worker: job_id not in worker.log_path.read_text())
        kill_trainer(cluster, job_id, first, second, "training")
        wait_until_read(cluster, job_id)
        kill_trainer(cluster, job_id, second, first, "publishing")
        job = cluster.replicas[1].finished(job_id)
        assert (job["status"], job["attempts"]) == ("succeeded", 3)
        wait_until_all_serve(cluster, job["model_version"])
    assert registered(cluster) == before | {job["model_version"]}
    stored = {file["path"].partition("/")[0] for file in obstore.list(cluster.store.artifacts.remote).collect()}
    assert set(flowing.served("model_version")) <= registered(cluster) == stored - {"snapshot", "log"}
    assert flowing.statuses() == {200}


def test_postgresql_stops_for_longer_than_a_lease_during_a_job(cluster):
    first, before = cluster.replicas[0], registered(cluster)
    with traffic(*cluster.replicas) as flowing:
        job_id = start_job(cluster)
        # While S3 is frozen, the job cannot end.
        with frozen(cluster.s3.process):
            cluster.postgresql.stop()
        try:
            lease_ended = time.time() + LEASE_SECONDS
            wait_for(lambda: any("job is waiting" in each.log_path.read_text() for each in cluster.workers), "the job")
            time.sleep(max(lease_ended + 1 - time.time(), 0))
            assert first.http.get("/readyz").is_success and metric(first, "fault", part="database")
            assert metric(first, "list_log_pending") > 0
        finally:
            cluster.postgresql.start()
        job = first.finished(job_id)
    assert job["status"] == "succeeded" and datetime.fromisoformat(job["finished_at"]).timestamp() > lease_ended
    assert {answer.status for answer in flowing.lists} == {200}
    refused = [answer.reply for answer in flowing.writes if answer.status != 200]
    assert {(reply.status_code, reply.headers["retry-after"]) for reply in refused} == {(503, "2")}
    assert "database is unavailable" in refused[0].json()["detail"]
    assert flowing.writes[-1].status == 200 and flowing.acknowledged() <= stored_events(cluster.store)
    assert registered(cluster) == before | {job["model_version"]}
    wait_for(lambda: set(flowing.served("request_id")) <= set(logged_lists(cluster.store)), "the lists to be logged")
    logged = logged_lists(cluster.store)
    assert first.get("/audit/fairness")["lists"] >= len(flowing.lists) and len(logged) == len(set(logged))


def test_swaps_fail_no_request_and_keep_no_old_version(cluster):
    names = [register_copy(cluster.store, active(cluster)) for _ in range(4)]
    with traffic(*cluster.replicas, trickle=2) as flowing:
        at_first = [resident_bytes(replica.process) for replica in cluster.replicas]
        for number, name in enumerate(names):
            cluster.replicas[number % 2].post(f"/models/{name}/activate")
            wait_until_all_serve(cluster, name)
    assert flowing.statuses() == {200}
    for replica, resident in zip(cluster.replicas, at_first, strict=True):
        assert resident_bytes(replica.process) < resident + (20 << 20)
        # The shop's arrays are too small for a leak to show in that figure.
        maps = Path(f"/proc/{replica.process.pid}/maps")
        wait_for(lambda m=maps: [name for name in names if name in m.read_text()] == names[-1:], "old versions to go")


@pytest.mark.parametrize(
    ("fault", "cause"), [("corrupt", "does not match its checksum"), ("away", "could not be read")]
)
def test_the_last_good_version_serves_while_the_new_one_cannot_be_loaded(cluster, fault, cause):
    store, good = cluster.store, active(cluster)
    wait_until_all_serve(cluster, good.version)
    new = register_copy(store, good)
    array = next((store.artifacts.folder / new).glob("*.npy"))
    with ExitStack() as repair, traffic(*cluster.replicas) as flowing:
        if fault == "corrupt":
            obstore.put(store.artifacts.remote, f"{new}/{array.name}", array.read_bytes()[:-1])
            repair.callback(obstore.put, store.artifacts.remote, f"{new}/{array.name}", array)
        else:
            cluster.s3.stop()
            repair.callback(cluster.s3.start)
        assert cause in cluster.replicas[0].http.post(f"/models/{new}/activate").json()["detail"]
        versions.activate(store.records, new)
        for replica in cluster.replicas:
            wait_for(lambda r=replica: metric(r, "fault", part="version"), "the fault to be reported")
            assert cause in replica.get(f"/models/{new}")["error"] and cause in replica.log_path.read_text()
    assert (flowing.statuses(), set(flowing.served("model_version"))) == ({200}, {good.version})
    wait_until_all_serve(cluster, new)
    wait_until_no_fault(cluster)
