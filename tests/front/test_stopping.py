"""Ctrl-C and SIGTERM at the worst moments. Each signal is raised from the very place where it would do harm."""

import shutil
import signal
import subprocess
import sys

import pytest

from multifr.cli.client import Client
from multifr.cli.simulation import sandbox
from multifr.settings import Settings
from multifr.store.backup import back_up, restoring, saving
from multifr.store.store import Store
from multifr.store.training import versions
from tests.servers import PATIENCE_SECONDS, environment, free_port

either_signal = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])


@pytest.fixture
def signal_after(monkeypatch, number):
    """Raises the signal when the named function first returns. One that the command does not handle fails the test."""

    def arrange(owner, name):
        original = getattr(owner, name)

        def signalling(*arguments, **options):
            monkeypatch.setattr(owner, name, original)
            result = original(*arguments, **options)
            signal.raise_signal(number)
            return result

        monkeypatch.setattr(owner, name, signalling)

    previous = signal.signal(signal.SIGTERM, lambda *_: pytest.fail("SIGTERM would have ended the command here"))
    yield arrange
    signal.signal(signal.SIGTERM, previous)


@pytest.fixture
def home(trained_home, tmp_path):
    return shutil.copytree(trained_home, tmp_path / "home")


@pytest.fixture
def backup(home, tmp_path):
    with Store.open(Settings(home=home), migrated=True) as store:
        back_up(store, tmp_path / "backup.zip", lambda *_: None)
    return tmp_path / "backup.zip"


def versions_with_files(home):
    with Store.open(Settings(home=home), migrated=True) as store, store.records.read() as connection:
        return {version.version for version in versions.list_versions(connection)}, store.artifacts.local_versions()


@either_signal
def test_a_stopped_backup_leaves_no_file(multifr, home, tmp_path, signal_after, number):
    signal_after(saving, "current_revision")
    assert multifr("backup", "saved.zip", home=home).code == 128 + number
    assert list(tmp_path.iterdir()) == [home]


@pytest.mark.slow
@either_signal
def test_a_stopped_restore_leaves_nothing(multifr, backup, tmp_path, signal_after, number):
    signal_after(restoring, "bulk_insert")
    assert multifr("restore", backup, home=tmp_path / "new").code == 128 + number
    assert versions_with_files(tmp_path / "new") == (set(), set())


@pytest.mark.slow
@either_signal
def test_a_restore_that_has_committed_keeps_its_versions(multifr, home, backup, tmp_path, signal_after):
    signal_after(restoring, "_restore_tables")
    outcome = multifr("restore", backup, home=tmp_path / "new")
    assert versions_with_files(tmp_path / "new") == versions_with_files(home)
    assert (outcome.code, outcome.out.startswith("Restored")) == (0, True)


@either_signal
def test_a_job_that_was_only_just_queued_is_cancelled(multifr, shop_server, signal_after, number):
    signal_after(Client, "call")
    outcome = multifr("train", url=shop_server.url)
    assert (outcome.code, "is cancelled" in outcome.err) == (128 + number, True)
    assert shop_server.get("/train")["jobs"][0]["status"] == "cancelled"


@either_signal
@pytest.mark.slow
def test_a_stopped_simulation_removes_its_copy(multifr, home, tmp_path, monkeypatch, signal_after, number):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    signal_after(sandbox, "copy_into")
    assert multifr("simulate", home=home).code == 128 + number
    assert list(tmp_path.iterdir()) == [home]


# Python drops an exception that is raised in a finaliser, and every import runs some.
SERVE_SIGNALLED_IN_A_FINALISER = """
import signal, uvicorn
from multifr.cli.app import main

run = uvicorn.Server.run

class Signalling:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

uvicorn.Server.run = lambda *arguments: Signalling() and run(*arguments)
main()
"""

# Event.wait holds a lock around its sleep, for which a handler's Event.set would wait for ever.
WORKER_SIGNALLED_AS_IT_PAUSES = """
import signal, threading, time
from multifr.cli.app import main

threading.Condition.wait = time.sleep = lambda *_: signal.raise_signal(signal.SIGTERM)
main()
"""


def run_signalled(script, home, *arguments):
    command = [sys.executable, "-P", "-c", script, *map(str, arguments)]
    return subprocess.run(command, env=environment(home), timeout=PATIENCE_SECONDS).returncode


@pytest.mark.slow
def test_a_service_that_is_still_starting_stops(tmp_path):
    arguments = "serve", "--no-trainer", "--port", free_port()
    assert run_signalled(SERVE_SIGNALLED_IN_A_FINALISER, tmp_path, *arguments) == 0


@pytest.mark.slow
def test_an_idle_worker_stops(tmp_path):
    assert run_signalled(WORKER_SIGNALLED_AS_IT_PAUSES, tmp_path, "worker") == 0


BACKUP_SIGNALLED_IN_BOTH_WAYS = """
import signal
from multifr.cli.app import main
from multifr.store.backup import saving

saving.current_revision = lambda *_: [signal.raise_signal(number) for number in (signal.SIGINT, signal.SIGTERM)]
main()
"""


@pytest.mark.slow
def test_a_second_signal_of_the_other_kind_ends_a_command_at_once(home, tmp_path):
    assert run_signalled(BACKUP_SIGNALLED_IN_BOTH_WAYS, home, "backup", tmp_path / "saved.zip") == -signal.SIGTERM
