"""Jobs of several processes, as `multifr worker` runs them."""

import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from benchmarks.harness.processes import descendants
from multifr.data.flat import flatten
from multifr.settings import Settings
from multifr.store.store import Store
from multifr.store.training import versions
from tests import shop
from tests.scale.cluster import move, wait_until_gone
from tests.servers import FAST_RECIPE, Worker, run_multifr, wait_for

pytestmark = pytest.mark.slow

ENDLESS = FAST_RECIPE | {"multi_fr": {"steps": 100_000, "checkpoints": 1}}


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_every_rank_ends_with_its_worker(start_api, trained_home):
    server = start_api(copy_of=trained_home)
    with ExitStack() as stack:
        stack.callback((worker := Worker(server.home, "--processes", "2").start()).stop)
        job_id = server.post("/train", ENDLESS)["job_id"]
        wait_for(lambda: server.get(f"/train/{job_id}")["progress"] > 0, "training to be under way", 600)
        # Another is the shell that removes their temporary folder.
        python = Path(sys.executable).resolve()
        torchrun, *ranks = (pid for pid in descendants(worker.process) if Path(f"/proc/{pid}/exe").resolve() == python)
        assert len(ranks) == 2
        for pid in (torchrun, worker.process.pid):
            os.kill(pid, signal.SIGKILL)
        wait_until_gone(ranks)
    assert server.get(f"/train/{job_id}")["status"] in ("queued", "running")


def test_two_machines_train_one_version_and_a_killed_one_costs_a_retry(
    start_api, trained_home, postgresql, artifact_url, tmp_path
):
    settings = {"database_url": postgresql.new_database(migrated=False), "artifact_url": artifact_url}
    with ExitStack() as stack:
        store = stack.enter_context(Store.open(Settings(home=tmp_path / "test", **settings)))
        move(trained_home, store)
        server = start_api(**settings)
        (alone,) = server.get("/models")["models"]

        def machine(name):
            worker = Worker(tmp_path / name, "--nodes", "2", "--address", "127.0.0.1", **settings).start()
            stack.callback(worker.stop)
            return worker

        def job():
            return server.get(f"/train/{job_id}")

        job_id = server.post("/train", FAST_RECIPE)["job_id"]
        machine("first")
        wait_for(lambda: job()["stage"] == "waiting for 2 machines", "the first machine to claim the job")
        second = machine("second")
        wait_for(lambda: job()["progress"] > 0, "training to be under way", 600)
        for pid in (second.process.pid, *descendants(second.process)):
            os.kill(pid, signal.SIGKILL)
        machine("spare")
        wait_for(lambda: job()["status"] not in ("queued", "running"), "the job to end", 600)

        assert (job()["status"], job()["attempts"], job()["note"]) == ("succeeded", 2, None)
        card = server.get(f"/models/{job()['model_version']}")
        assert card["processes"] == 2 and len(server.get("/models")["models"]) == 2
        assert card["data"]["positives"] == server.get(f"/models/{alone['version']}")["data"]["positives"]
        one, two = (
            versions.load_version(store.records, store.artifacts, each["version"]).scoring for each in (alone, card)
        )
        for name, array in flatten(one.timelines).items():
            np.testing.assert_array_equal(getattr(two.timelines, name), array, strict=True)
        scores = [each.factors.users @ each.factors.items.T for each in (one, two)]
        bought = np.zeros_like(scores[0])
        bought[np.arange(len(bought)).repeat(np.diff(one.timelines.offsets)), one.timelines.items] = 1
        alike = np.corrcoef([each.ravel() for each in (*scores, bought)])
        # Each rank holds out pairs of its own. So they agree as two seeds do, at 0.9, and fit the purchases as well.
        assert alike[0, 1] > 0.88 and alike[1, 2] == pytest.approx(alike[0, 2], rel=0.01)
        for user in list(shop.HISTORIES)[::20]:
            assert server.get(f"/recommend/{user}")["model_version"] == card["version"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--nodes=2"], "go together"), (["--nodes=2", "--address=127.0.0.1"], "must share a store")],
)
def test_machines_that_could_not_meet_are_refused(tmp_path, options, cause):
    refused = run_multifr(tmp_path / "home", "worker", *options)
    assert refused.returncode and cause in refused.stderr
