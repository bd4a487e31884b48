import fcntl
import os
import resource
import shutil
import signal
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
import structlog
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from multifr.service.live import serving
from multifr.settings import Settings
from multifr.store.store import Store
from tests import forking, shop
from tests.inprocess import Api
from tests.servers import Server

# Nothing may depend on the machine's speed. A test's own list of suppressed checks replaces this one.
_UNTIMED = [HealthCheck.too_slow, HealthCheck.function_scoped_fixture]
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=_UNTIMED
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=8)
settings.load_profile("seeded")
# Hypothesis also draws constants from the project's imported modules, which vary with the tests that a process has run.
providers.is_local_module_file = lambda _path: False
# The log of a service in this process must not mix with the output of a command in this process.
structlog.configure(logger_factory=structlog.stdlib.LoggerFactory())
# A run in the background ignores Ctrl-C, and so would the commands to which tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The overload tests hold more connections than the usual limit on open files.
_soft, _hard = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (max(_soft, min(_hard, 16_384)), _hard))

# Fixtures and parameters that start other programs, or read the public data.
_SLOW = {"s3", "browser", "start_server", "shop_process", "test_data", "postgresql", "redis_server", "s3_server"}
# These take the longest, in this order.
_FIRST = [
    "scale/test_faults.py",
    "front/test_simulation.py",
    "front/test_guide.py",
    "scale/test_torchrun.py",
    "pipeline/test_distributed.py",
    "front/test_dashboard_import.py",
    "audit/test_history.py",
    "service/test_openapi.py",
    "scale/test_full_disk.py",
]

pytest_plugins = ["tests.backends"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = _with_one_case_on_postgresql(items)
    for item in items:
        parameters = _parameters(item)
        names = [*item.fixturenames, *(each for each in parameters.values() if isinstance(each, str))]
        # For a quick check, one seed will do.
        if _SLOW.intersection(names) or parameters.get("seed"):
            item.add_marker(pytest.mark.slow)
    # Files are handed to the test processes in this order, so that none is left alone with a long one at the end.
    slow = Counter(item.path for item in items if item.get_closest_marker("slow") and "[" not in item.name)
    places = {Path(__file__).parent / name: place for place, name in enumerate(_FIRST)}
    items.sort(key=lambda item: (places.get(item.path, len(places)), -slow[item.path]))


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _with_one_case_on_postgresql(items):
    """Above the store, a test's cases differ in their data and hardly in their SQL. SQLite gets them all."""
    met = set()
    for item in items:
        if _parameters(item).get("store") == "postgresql" and item.path.parent.name != "store":
            if (item.path, item.originalname) in met and not item.get_closest_marker("every_case_on_postgresql"):
                continue
            met.add((item.path, item.originalname))
        yield item


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skip_in_ci((yield))


def _no_skip_in_ci(report):
    """CI installs everything but a GPU, so any other skip there would hide a gap."""
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if "GPU" not in reason:
            report.outcome, report.longrepr = "failed", f"With CI=true no test may be skipped. {reason}"
    return report


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("MULTIFR_TEST_DATA")
    if not folder:
        pytest.skip("MULTIFR_TEST_DATA does not name a folder with the public data sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def _no_real_installation():
    """A developer's own settings must never point a test at their data."""
    with pytest.MonkeyPatch.context() as patch:
        for field in [*Settings.model_fields, "secrets_dir"]:
            patch.delenv(f"MULTIFR_{field.upper()}", raising=False)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session", autouse=True)
def _children_start_quickly():
    """Those of this process, and of a service or a command in it. A `Server` has spares for its own."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("multifr.audit.auditor", "multifr.cli.hosting.child"):
            patch.setattr(f"{module}.start_child", forking.start_child)
        patch.setattr("subprocess.run", forking.run)
        yield


@pytest.fixture(scope="session", autouse=True)
def _lists_are_seeded():
    """A service in this process draws the same lists in every run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(serving, "Ranker", partial(serving.Ranker, seed=0))
        yield


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    """A copy takes far less time than the migrations."""
    home = tmp_path_factory.mktemp("empty") / "home"
    Store.open(Settings(home=home)).close()
    return home


def _opened(home, empty_home, database_url=None):
    if not (database_url or (home / "records.db").exists()):
        shutil.copytree(empty_home, home, dirs_exist_ok=True)
    return Store.open(Settings(home=home, database_url=database_url), migrated=True)


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, empty_home, tmp_path):
    """Every test that takes this is part of the contract that both databases keep."""
    url = request.getfixturevalue("database_url") if request.param == "postgresql" else None
    with _opened(tmp_path / "home", empty_home, url) as opened:
        yield opened


@pytest.fixture
def embedded_store(empty_home, tmp_path):
    with _opened(tmp_path / "home", empty_home) as opened:
        yield opened


@pytest.fixture(scope="session")
def trained_home(tmp_path_factory):
    """A data folder with tests/shop.py and one version, built once for all test processes. Copy it to use it."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with (shared / "trained.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / "trained").exists():
            server = Api(tmp_path_factory.mktemp("training") / "home").start()
            try:
                server.send(**shop.ROWS)
                server.train()
            finally:
                server.stop()
            server.home.rename(shared / "trained")
    return shared / "trained"


def _starter(kind, tmp_path):
    servers = []

    def start(*arguments, copy_of=None, home=tmp_path / "home", altered_by=None, **settings):
        if copy_of:
            shutil.copytree(copy_of, home)
        servers.append(kind(home, *arguments, **settings))
        return (servers[-1].altered_by(altered_by) if altered_by else servers[-1]).start()

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def start_api(tmp_path):
    """In this process: `start_api(copy_of=trained_home, api_key="…")`. Those of one test share their folder."""
    yield from _starter(Api, tmp_path)


@pytest.fixture
def start_server(tmp_path):
    """The same as a real process, with the command's arguments: `start_server("--no-trainer")`."""
    yield from _starter(Server, tmp_path)


@pytest.fixture(scope="module")
def shop_server(trained_home, tmp_path_factory):
    """The trained shop in this process, shared by one module's tests."""
    server = Api(shutil.copytree(trained_home, tmp_path_factory.mktemp("shop") / "home")).start()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def shop_process(trained_home, tmp_path_factory):
    """The same as a real process, without a trainer."""
    server = Server(shutil.copytree(trained_home, tmp_path_factory.mktemp("shop") / "home"), "--no-trainer").start()
    yield server
    server.stop()
