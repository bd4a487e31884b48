"""Workers of several machines meet an outage of the database. Their children are stand-ins."""

from contextlib import nullcontext
from types import SimpleNamespace

from multifr.store.database import Database, DatabaseUnavailable
from multifr.store.training import jobs
from multifr.trainer import worker as working
from multifr.trainer.distributed import JobLayout
from multifr.trainer.worker import Worker

LAYOUT = JobLayout(nodes=2)


def test_a_worker_that_waits_for_machines_does_not_start_without_them(embedded_store, monkeypatch):
    jobs.enqueue(embedded_store.records, {})
    worker = Worker(embedded_store, LAYOUT)
    place, started = worker._take_place(), []

    def outage(_database):
        monkeypatch.setattr(Database, "read", read)
        monkeypatch.setattr(
            working.time, "sleep", lambda _: started.append(jobs.join(embedded_store.records, 2).joined)
        )
        raise DatabaseUnavailable("down")

    def running(*_):
        started.append("child")
        return nullcontext(SimpleNamespace(poll=lambda: 0))

    read = Database.read
    monkeypatch.setattr(Database, "read", outage)
    monkeypatch.setattr(working, "running", running)
    worker._attend(place)
    assert started == [2, "child"]


def test_a_machine_stays_in_an_attempt_whose_lease_has_ended_until_another_claims_the_job(store):
    jobs.enqueue(store.records, {})
    lease, second = jobs.claim(store.records, 60, 2, "first:1"), Worker(store, LAYOUT)
    place = second._take_place()
    jobs.renew(store.records, lease, -1)
    assert second._machines_lacking(place) == 0
    jobs.claim(store.records, 60, 2, "spare:1")
    assert second._machines_lacking(place) is None
