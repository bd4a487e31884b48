import resource
import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest

from benchmarks.harness.processes import descendants
from multifr.settings import Settings
from multifr.store.artifacts import SNAPSHOT
from multifr.store.store import Store
from multifr.store.training.partitioning import update_snapshot
from tests.scale.cluster import logged_lists, metric, move, stored_events, traffic
from tests.servers import FAST_RECIPE, Server, Worker, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A small file system where one may be mounted, and otherwise a plain folder."""
    # Under a limit on file sizes, Python would leave cut-off bytecode for every later process to load.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    folder = tmp_path / "disk"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder], capture_output=True)
    yield folder
    if folder.is_mount():
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk, process, room=0):
    """Without a file system of its own, the process and its children may write no file past `room` bytes instead."""

    def limit(size):
        for pid in (process.pid, *descendants(process)):
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    if disk.is_mount():
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - room))
    else:
        limit(room)
    try:
        yield
    finally:
        (disk / "filler").unlink(missing_ok=True)
        limit(resource.RLIM_INFINITY)


def test_lists_go_on_and_nothing_is_lost_while_the_databases_disk_is_full(disk, trained_home, tmp_path):
    server = Server(shutil.copytree(trained_home, disk / "home"), "--no-trainer")
    server.log_path = tmp_path / "server.log"
    server.start()
    try:
        with traffic(server, trickle=1) as flowing, filled(disk, server.process):
            refused = wait_for(lambda: [each for each in flowing.writes if each.status == 503], "a refused write")
            assert "disk" in refused[0].reply.json()["detail"]
            wait_for(lambda: metric(server, "list_log_pending") > 20, "lists to wait in memory")
        assert {answer.status for answer in flowing.lists} == {200}
        assert {answer.status for answer in flowing.writes} == {200, 503} and flowing.writes[-1].status == 200
        with Store.open(Settings(home=server.home)) as store:
            assert stored_events(store) - {None} == flowing.acknowledged()
            wait_for(lambda: sorted(logged_lists(store)) == sorted(flowing.served("request_id")), "the lists' rows")
    finally:
        server.stop()


def test_a_version_that_finds_no_room_fails_its_job_and_leaves_no_files(disk, trained_home, start_server, database_url):
    versions = disk / "versions"
    settings = {"database_url": database_url, "artifact_url": versions.as_uri()}
    with Store.open(Settings(home=disk.parent / "home", **settings)) as store:
        move(trained_home, store)
        (good,) = versions.iterdir()
        update_snapshot(store)
    server = start_server("--no-trainer", **settings)
    worker = Worker(server.home, **settings).start()
    try:
        with traffic(server) as flowing, filled(disk, worker.process, room=16 << 10):
            job = server.finished(server.post("/train", FAST_RECIPE)["job_id"])
            wait_for(lambda: set(versions.iterdir()) == {good, versions / SNAPSHOT}, "the partial version to go")
    finally:
        worker.stop()
    assert job["status"] == "failed" and "could not be written" in job["error"] and "Check the disk" in job["error"]
    assert (flowing.statuses(), set(flowing.served("model_version"))) == ({200}, {good.name})
    wait_for(lambda: metric(server, "last_job_failed") == 1)
