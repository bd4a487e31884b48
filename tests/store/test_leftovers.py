"""What is left after SIGKILL. Each process is killed from the very place where it holds the most."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from benchmarks.harness.processes import descendants
from multifr.settings import Settings
from multifr.store.backup import back_up, restore
from multifr.store.backup.restoring import remove_unrestored
from multifr.store.scratch import scratch_folder
from multifr.store.store import Store
from multifr.store.training.rewriting import rewrite_versions
from multifr.store.training.versions import list_versions
from multifr.store.users.erasure import erase_user
from tests.servers import environment, wait_for

pytestmark = pytest.mark.slow

KILLED = """
import signal, sys
from pathlib import Path
from pkgutil import resolve_name
from multifr.settings import Settings
from multifr.store.backup import back_up, restore
from multifr.store.training.rewriting import rewrite_versions
from multifr.store.store import Store

work, file, owner, name = sys.argv[1:]
setattr(resolve_name(owner), name, lambda *_: signal.raise_signal(signal.SIGKILL))
globals()[work](Store.open(Settings.load()), *([Path(file), lambda *_: None] if file else []))
"""


def killed(home, work, file, owner, name):
    command = [sys.executable, "-P", "-c", KILLED, work, file, f"multifr.store.{owner}", name]
    assert subprocess.run(command, env=environment(home)).returncode == -signal.SIGKILL


@pytest.fixture
def trained(trained_home, tmp_path):
    with Store.open(Settings(home=shutil.copytree(trained_home, tmp_path / "home"))) as store:
        yield store


def test_a_killed_service_leaves_no_upload(start_server, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    server = start_server("--no-trainer")
    with socket.create_connection(("127.0.0.1", server.port)) as upload:
        head = "POST /imports?kind=users&name=customers.csv HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n"
        upload.sendall(f"{head}Content-Type: application/octet-stream\r\n\r\nuser_id\n".encode() + b"ann\n" * 9999)
        wait_for(lambda: any(file.stat().st_size for file in temporary.glob("*/*/customers.csv")), "the upload")
        server.kill()
    wait_for(lambda: not any(temporary.iterdir()), "the files to go")


def test_a_folder_whose_whole_family_died_goes_with_the_next_and_one_in_use_stays(tmp_path):
    holding = "import pathlib, sys; from multifr.store.scratch import scratch_folder as folder\n"
    holding += "with folder(pathlib.Path(sys.argv[1])) as made: print(made, flush=True); input()"
    command = [sys.executable, "-P", "-c", holding, tmp_path]
    (users_own := tmp_path / ".multifr-data").mkdir()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        held = (tmp_path / holder.stdout.readline().strip()).parent
        with scratch_folder(tmp_path) as ours:
            assert set(tmp_path.iterdir()) == {users_own, held, ours.parent}
        for pid in [*descendants(holder), holder.pid]:
            os.kill(pid, signal.SIGKILL)
    assert held.exists()
    with scratch_folder(tmp_path) as ours:
        assert set(tmp_path.iterdir()) == {users_own, ours.parent}


def test_a_killed_backup_leaves_nothing(trained, tmp_path):
    killed(trained.settings.home, "back_up", tmp_path / "backup.zip", "backup.saving", "flush")
    wait_for(lambda: list(tmp_path.iterdir()) == [trained.settings.home], "the partial backup to go")


def test_the_versions_of_a_killed_restore_go_and_it_can_be_repeated(trained, tmp_path):
    back_up(trained, backup := tmp_path / "backup.zip", lambda *_: None)
    killed(tmp_path / "new", "restore", backup, "backup.restoring", "upgrade")
    with Store.open(Settings(home=tmp_path / "new")) as store:
        assert store.artifacts.local_versions()
        remove_unrestored(store)
        assert not store.artifacts.local_versions()
        restore(store, backup, lambda *_: None)
        remove_unrestored(store)
        assert store.artifacts.local_versions() == trained.artifacts.local_versions()


@pytest.mark.parametrize("step", ["_make_durable", "remove_before"])
def test_a_killed_rewrite_of_a_version_is_taken_up_when_its_lease_ends(trained, monkeypatch, step):
    key = erase_user(trained.records, "u1")
    killed(trained.settings.home, "rewrite_versions", "", "artifacts:Artifacts", step)
    assert len(list(trained.artifacts.folder.rglob("manifest.json"))) == 2
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + trained.settings.job_lease_seconds)
    rewrite_versions(trained)
    with trained.records.read() as records:
        (version,) = list_versions(records)
    model, folder = version.load(trained.artifacts), trained.artifacts.folder
    assert model.without_users(np.array([key])) is model
    assert {file.parent for file in folder.rglob("*.npy")} == {folder / version.folder}
