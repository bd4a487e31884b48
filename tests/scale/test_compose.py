"""docker-compose.yml, without an engine: Compose reads it, and its commands run as processes.

Containers' folders become temporary ones, and their addresses become free ports on loopback. No image is built.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from benchmarks.harness.daemons import PostgreSQL, find_program
from tests import shop
from tests.servers import FAST_RECIPE, PATIENCE_SECONDS, free_port, wait_for

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def services():
    has_plugin = shutil.which("docker") and not subprocess.run(["docker", "compose"], capture_output=True).returncode
    compose = ["docker", "compose"] if has_plugin else [find_program("docker-compose", "Docker Compose")]
    command = [*compose, "--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    variables = {name: os.environ[name] for name in ("PATH", "HOME")}
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=variables))["services"]


def test_only_the_api_is_published_and_only_on_loopback(services):
    published = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", [])]
    assert published == [("api", "127.0.0.1")]
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["secrets"]


def test_the_gpu_profile_adds_a_worker_with_cuda(services):
    assert [name for name, service in services.items() if service.get("profiles")] == ["worker-gpu"]
    gpu = services["worker-gpu"]
    assert gpu["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert gpu["build"]["args"] == {"TORCH_INDEX": "https://pypi.org/simple"}


def test_the_image_does_not_run_as_root():
    assert re.findall(r"^USER (\w+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE) == ["10001"]


class Stack:
    def __init__(self, services, folder, cleanup):
        self.services, self.folder, self.cleanup = services, folder, cleanup
        self.ports = {port: str(free_port()) for port in ("5432", "6379", "8000")}
        self.replacements = {
            "/opt/make-secrets.sh": str(ROOT / "deploy/make-secrets.sh"),
            **{path: f"{folder}/{Path(path).name}" for path in ("/secrets", "/data", "/tmp/alive")},
            **{f"{host}:": "127.0.0.1:" for host in ("postgres", "redis")},
            **self.ports,
            "0.0.0.0": "127.0.0.1",
            "$$": "$",
        }
        (folder / "secrets").mkdir()

    def local(self, text):
        return re.sub("|".join(map(re.escape, self.replacements)), lambda found: self.replacements[found[0]], text)

    def variables(self, name):
        programs = [Path(sys.executable).parent, Path(find_program("postgres", "postgresql")).parent]
        own = {variable: self.local(value) for variable, value in self.services[name].get("environment", {}).items()}
        return {"PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]), "OMP_NUM_THREADS": "1", **own}

    def command(self, name):
        return [self.local(word) for word in self.services[name]["command"]]

    def start(self, name, command=None, user=None):
        """Returns once the service's own health check passes."""
        process = subprocess.Popen(command or self.command(name), env=self.variables(name), cwd=self.folder, user=user)
        self.cleanup.callback(process.wait, PATIENCE_SECONDS)
        self.cleanup.callback(process.send_signal, signal.SIGINT if name == "postgres" else signal.SIGTERM)
        kind, *check = map(self.local, self.services[name]["healthcheck"]["test"])

        def healthy():
            assert process.poll() is None
            result = subprocess.run(check, shell=kind == "CMD-SHELL", env=self.variables(name), capture_output=True)
            return result.returncode == 0

        wait_for(healthy, f"{name} to be healthy")
        return process

    def start_postgres(self):
        """What the image's entry point makes of its variables."""
        variables, user = self.variables("postgres"), PostgreSQL.user
        role, password = variables["POSTGRES_USER"], variables["POSTGRES_PASSWORD_FILE"]
        as_owner = {"env": variables, "cwd": self.folder, "user": user, "check": True, "capture_output": True}
        subprocess.run(
            ["initdb", "pg", "-U", role, "--pwfile", password, "-A", "scram-sha-256", "-NE", "UTF8"], **as_owner
        )
        create = f"CREATE DATABASE {variables['POSTGRES_DB']}".encode()
        subprocess.run(["postgres", "--single", "-FD", "pg", "postgres"], input=create, **as_owner)
        self.start("postgres", ["postgres", "-FD", "pg", "-h", "127.0.0.1", "-k", "", "-p", self.ports["5432"]], user)


@pytest.fixture
def stack(services):
    find_program("redis-server", "redis")
    with tempfile.TemporaryDirectory(prefix="multifr-") as folder, ExitStack() as cleanup:
        if PostgreSQL.user:
            shutil.chown(folder, PostgreSQL.user)
        yield Stack(services, Path(folder), cleanup)


def test_the_stack_makes_its_secrets_once_then_trains_and_serves(stack):
    made = []
    for _ in range(2):
        subprocess.run(stack.command("secrets"), env=stack.variables("secrets"), check=True, umask=0o022)
        made.append({path.name: path.read_text() for path in (stack.folder / "secrets/multifr").iterdir()})
    key = made[0]["MULTIFR_API_KEY"]
    assert made[0] == made[1] and len(key) == 64 and key not in made[0]["MULTIFR_DATABASE_URL"]
    stack.start_postgres()
    stack.start("redis", [*stack.command("redis"), "--bind", "127.0.0.1"])
    running = [stack.start(name) for name in ("api", "worker")]

    with httpx.Client(base_url=stack.local("http://0.0.0.0:8000"), trust_env=False, timeout=PATIENCE_SECONDS) as api:
        assert api.get("/models").status_code == 401
        api.headers["Authorization"] = f"Bearer {key}"
        api.post("/interactions", json={"interactions": shop.INTERACTIONS}).raise_for_status()
        api.post("/train", json=FAST_RECIPE).raise_for_status()
        wait_for(lambda: api.get("/recommend/u1").is_success, "a list", 600)
        wait_for(lambda: 'multifr_fault{part="ledger"} 0.0' in api.get("/metrics").text, "Redis to be reached")
    assert not (stack.folder / "data/records.db").exists()
    for process in running:
        process.terminate()
        assert process.wait(PATIENCE_SECONDS) == 0
