"""Real `multifr` processes on loopback."""

import fcntl
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx

MULTIFR = [sys.executable, "-P", "-m", "multifr"]
FAST_RECIPE = {"wrmf": {"factors": 16, "iterations": 5, "regularisation": 5, "confidence": 3}, "multi_fr": {"steps": 4}}
# Only something that hangs should meet a time limit.
PATIENCE_SECONDS = 300

# Below those that the system gives to any program's connections, and to whoever asks for port 0.
_PORTS = iter(range(21_000, 32_000))
_PORT_CLAIMS = os.open(Path(tempfile.gettempdir(), f"multifr-ports-{os.getuid()}"), os.O_WRONLY | os.O_CREAT, 0o600)


def free_port():
    """No other test process gets it while this one lives, so it is still free when a server starts, or starts again."""
    for port in _PORTS:
        with suppress(OSError), socket.socket() as probe:
            fcntl.lockf(_PORT_CLAIMS, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("No port is free.")


def wait_for(condition, what="the condition", seconds=PATIENCE_SECONDS):
    """Returns the condition's first true value. It asks ever less often, to leave the CPU to what it waits for."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, f"gave up waiting for {what}"
        time.sleep(min(0.01 + waited / 10, 0.3))
    return value


def environment(home, **settings):
    """This process's environment, with no MULTIFR_* variable but the given ones."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MULTIFR_")}
    ours = {f"MULTIFR_{name.upper()}": str(value) for name, value in {"home": home, **settings}.items()}
    return inherited | ours | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def run_multifr(home, *arguments, **settings):
    command, variables = [*MULTIFR, *map(str, arguments)], environment(home, **settings)
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS)


class Worker:
    """`multifr worker`."""

    launch = subprocess.Popen

    def __init__(self, home, *arguments, **settings):
        self.command, self.environment = [*MULTIFR, "worker", *arguments], environment(home, **settings)
        self.log_path = home.with_suffix(".log")

    def start(self):
        with self.log_path.open("ab") as log:
            self.process = self.launch(self.command, env=self.environment, stdout=log, stderr=log)
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE_SECONDS)


class Server:
    """`multifr serve`. Keyword arguments are settings: `api_key="…"` sets MULTIFR_API_KEY."""

    program, launch = MULTIFR, subprocess.Popen

    def __init__(self, home, *arguments, **settings):
        self.home, self.arguments, self.settings = Path(home), arguments, settings
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log_path = self.home.parent / f"server-{self.port}.log"
        self.process, self._of_thread = None, threading.local()

    @property
    def http(self):
        """This thread's client. In a shared one, a thread can take another's answered connection for a dead one."""
        if not hasattr(self._of_thread, "client"):
            self._of_thread.client = self.new_client()
        return self._of_thread.client

    @http.setter
    def http(self, client):
        self._of_thread.client = client

    def new_client(self, **options):
        key = {"Authorization": f"Bearer {self.settings['api_key']}"} if "api_key" in self.settings else {}
        # There is no TLS here, and loading the certificates takes longer than most tests.
        return httpx.Client(
            base_url=self.url, headers=key, timeout=PATIENCE_SECONDS, trust_env=False, verify=False, **options
        )

    def start(self):
        command = [*self.program, "serve", "--port", str(self.port), *self.arguments]
        with self.log_path.open("ab") as log:
            self.process = self.launch(command, env=environment(self.home, **self.settings), stdout=log, stderr=log)
        wait_for(self._answers, "the server to start")
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log_path.read_text()
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE_SECONDS)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        return self.start()

    def run(self, *arguments):
        """A command with this server's settings."""
        return run_multifr(self.home, *arguments, url=self.url, **self.settings)

    def call(self, method, path, body=None, **params):
        reply = self.http.request(method, path, json=body, params=params or None)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json()

    def get(self, path, **params):
        return self.call("GET", path, **params)

    def post(self, path, body=None):
        return self.call("POST", path, body)

    def send(self, **rows_by_kind):
        """`send(users=[…], interactions=[…])`, in as many batches as it takes."""
        for kind, rows in rows_by_kind.items():
            for start in range(0, len(rows), 10_000):
                self.post(f"/{kind}", {kind: rows[start : start + 10_000]})

    def finished(self, job_id, seconds=600):
        def ended():
            job = self.get(f"/train/{job_id}")
            return job["status"] not in ("queued", "running") and job

        return wait_for(ended, "the job to end", seconds)

    def train(self, recipe=FAST_RECIPE):
        """Returns the new version."""
        job = self.finished(self.post("/train", recipe)["job_id"])
        assert job["status"] == "succeeded", job
        return job["model_version"]

    def listed(self, user_id, **params):
        return [item["item_id"] for item in self.get(f"/recommend/{user_id}", **params)["items"]]
