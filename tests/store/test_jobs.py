from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from multifr.errors import Conflict, InvalidInput, Unavailable
from multifr.settings import Settings
from multifr.store.serving.policies import set_policy
from multifr.store.training import jobs, publishing, versions
from multifr.trainer.schedule import queue_if_due

MODEL = SimpleNamespace(scoring=SimpleNamespace(signals={}), to_arrays=lambda: {"factors": np.arange(4)})
CARD = {"metrics": {}, "recipe": {"seed": 7, "activate": False}}
EXPIRED = -1


def job(store, job_id):
    with store.records.read() as connection:
        return jobs.get_job(connection, job_id)


def kept(store):
    with store.records.read() as connection:
        names = {version.version for version in versions.list_versions(connection)}
    assert names == store.artifacts.local_versions()
    return names


def publish(store, objection=None):
    jobs.enqueue(store.records, {})
    lease = jobs.claim(store.records, 60)
    publishing.publish(store, lease, 0, MODEL, CARD, objection)
    return job(store, lease.job_id).model_version


def test_idle_workers_fill_one_job_of_several_machines_before_they_claim_the_next(store):
    for _ in range(3):
        jobs.enqueue(store.records, {})

    def take_place(worker):
        for _ in range(20):
            if joined := jobs.join(store.records, 3):
                return joined.id, joined.joined - 1
            if lease := jobs.claim(store.records, 60, 3, f"machine-{worker}:1"):
                return lease.job_id, 0

    with ThreadPoolExecutor(6) as pool:
        places = set(pool.map(take_place, range(6)))
    assert len(places) == 6 and len({job_id for job_id, _ in places}) == 2 and {node for _, node in places} == {0, 1, 2}
    assert jobs.claim(store.records, 60, 2, "a:1") and not jobs.join(store.records, 3)


def test_each_job_goes_to_one_worker(store):
    queued = {jobs.enqueue(store.records, {}).id for _ in range(6)}
    with ThreadPoolExecutor(4) as pool:
        leases = [lease for lease in pool.map(lambda _: jobs.claim(store.records, 60), range(12)) if lease]
    assert sorted(lease.job_id for lease in leases) == sorted(queued)


def test_a_worker_whose_lease_has_passed_on_can_change_nothing(store):
    queued = jobs.enqueue(store.records, {})
    stale, current = jobs.claim(store.records, EXPIRED), jobs.claim(store.records, 60)
    assert not jobs.renew(store.records, stale, 60)
    jobs.fail(store.records, stale, "late")
    publishing.publish(store, stale, 0, MODEL, CARD, None)
    assert (job(store, queued.id).status, kept(store)) == ("running", set())
    publishing.publish(store, current, 0, MODEL, CARD, None)
    assert kept(store) == {job(store, queued.id).model_version}


def test_a_job_counts_as_queued_once_its_lease_has_ended(store):
    queued = jobs.enqueue(store.records, {})
    lease = jobs.claim(store.records, EXPIRED)
    with store.records.read() as connection:
        assert [(each.status, each.stage) for each in jobs.list_jobs(connection, 1)] == [("queued", None)]
        assert jobs.count_by_status(connection) == {"queued": 1}
    assert jobs.renew(store.records, lease, 60)
    assert job(store, queued.id).status == "running"


def test_a_job_that_keeps_killing_its_trainer_fails(store):
    queued = jobs.enqueue(store.records, {})
    assert [bool(jobs.claim(store.records, EXPIRED)) for _ in range(4)] == [True, True, True, False]
    assert "died 3 times" in job(store, queued.id).error


def test_a_job_that_is_cancelled_while_its_files_are_written_publishes_nothing(store):
    queued = jobs.enqueue(store.records, {})

    def cancel_meanwhile():
        jobs.cancel(store.records, queued.id)
        return MODEL.to_arrays()

    model = SimpleNamespace(scoring=SimpleNamespace(signals={}), to_arrays=cancel_meanwhile)
    publishing.publish(store, jobs.claim(store.records, 60), 0, model, CARD, None)
    assert (job(store, queued.id).status, kept(store)) == ("cancelled", set())


def test_a_finished_job_cannot_be_cancelled(store):
    queued = jobs.enqueue(store.records, {})
    jobs.fail(store.records, jobs.claim(store.records, 60), "no data")
    with pytest.raises(Conflict, match="already failed"):
        jobs.cancel(store.records, queued.id)


@pytest.mark.parametrize(
    ("setting", "newest_stays"), [({"keep_versions": 1}, True), ({"keep_versions_days": 1e-9}, False)]
)
def test_pruning_spares_what_serves_and_the_version_to_roll_back_to(store, setting, newest_stays):
    pinned, _old, previous, active = (publish(store) for _ in range(4))
    _held_back, newest = (publish(store, "worse") for _ in range(2))
    set_policy(store.records, {"arms": [{"name": "b", "share": 0.5, "model_version": pinned}]})
    publishing.prune(replace(store, settings=store.settings.model_copy(update=setting)))
    assert kept(store) == {pinned, previous, active} | ({newest} if newest_stays else set())


def test_files_that_an_outage_kept_from_being_pruned_go_the_next_time(store):
    def unreachable(_version):
        raise Unavailable("The artifact store is down.")

    _old, previous, active = (publish(store) for _ in range(3))
    store = replace(store, settings=store.settings.model_copy(update={"keep_versions": 1}))
    with pytest.raises(Unavailable):
        publishing.prune(replace(store, artifacts=SimpleNamespace(remove=unreachable)))
    publishing.prune(store)
    assert kept(store) == {previous, active}


def test_the_schedule_queues_the_active_recipe_once_per_slot(store):
    def queued_after(days):
        for _ in range(2):
            queue_if_due(store, "0 3 * * *", datetime.now(UTC) + timedelta(days=days))
            while lease := jobs.claim(store.records, 60):
                jobs.fail(store.records, lease, "no data")
        with store.records.read() as connection:
            return [each.recipe for each in jobs.list_jobs(connection, 10) if each.scheduled_for]

    assert queued_after(1) == []
    publish(store)
    assert queued_after(0) == []
    assert queued_after(1) == [{"seed": 7, "activate": True}]
    assert len(queued_after(5)) == 2


def test_a_bad_schedule_is_refused_by_name():
    with pytest.raises(InvalidInput, match=r"MULTIFR_TRAIN_SCHEDULE.*cron"):
        Settings.load(train_schedule="nightly")
