"""Real PostgreSQL, Redis and S3 servers on loopback, each with a folder of its own."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import obstore
import psycopg
import pytest
import redis
from obstore.exceptions import BaseError as ObjectStoreError
from obstore.store import S3Store

from benchmarks.harness.servers import PATIENCE_SECONDS, free_port, wait_for
from multifr.settings import Settings
from multifr.store.store import Store


def find_program(name, package):
    """On PATH, or where Debian keeps PostgreSQL's and PgBouncer's programs."""
    debian = [*sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))[::-1], *Path("/usr/sbin").glob(name)]
    if found := shutil.which(name) or next(iter(debian), None):
        return str(found)
    pytest.skip(f"`{name}` is not on PATH; install {package}")


class Daemon:
    """Started by `with`. It can be stopped and started again, and keeps its port."""

    stop_signal = signal.SIGTERM
    user = None

    def __enter__(self):
        # Not under pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="multifr-"))
        self.port, self.process = free_port(), None
        try:
            self.prepare()
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_error):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def start(self):
        log_path = self.folder / "server.log"
        with log_path.open("ab") as log:
            self.process = subprocess.Popen(self.command(), cwd=self.folder, stdout=log, stderr=log, user=self.user)

        def ready():
            assert self.process.poll() is None, log_path.read_text()
            return self.answers()

        wait_for(ready, f"{type(self).__name__} to start")
        return self

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait(PATIENCE_SECONDS)


class PostgreSQL(Daemon):
    stop_signal = signal.SIGINT
    # It refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None

    def prepare(self):
        self.has_template = False
        if self.user:
            shutil.chown(self.folder, self.user)
        options = ["--username=multifr", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        command = [find_program("initdb", "postgresql"), "data", *options]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)

    def command(self):
        options = ["--listen_addresses=127.0.0.1", f"--port={self.port}", "--unix_socket_directories=", "--fsync=off"]
        return [find_program("postgres", "postgresql"), "-D", "data", *options]

    def url(self, database):
        return f"postgresql://multifr@127.0.0.1:{self.port}/{database}"

    def answers(self):
        try:
            self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self, *, migrated=True):
        """Returns its URL."""
        if migrated and not self.has_template:
            self.execute("CREATE DATABASE migrated")
            Store.open(Settings(home=self.folder / "home", database_url=self.url("migrated"))).close()
            self.has_template = True
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {'migrated' if migrated else 'template0'}")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


class PgBouncer(PostgreSQL):
    """In transaction mode. It hands its few sessions out in turn, so that nothing can count on keeping one."""

    stop_signal = signal.SIGTERM

    def __init__(self, postgresql):
        self.behind = postgresql

    def prepare(self):
        if self.user:
            shutil.chown(self.folder, self.user)
        (self.folder / "users.txt").write_text('"multifr" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.behind.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users.txt\n"
            "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
        )

    def command(self):
        return [find_program("pgbouncer", "pgbouncer"), "pgbouncer.ini"]


class Redis(Daemon):
    """It saves nothing, so it always comes back empty."""

    def command(self):
        return [find_program("redis-server", "redis"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def answers(self):
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except redis.RedisError:
            return False


class S3(Daemon):
    """SeaweedFS, with one bucket. In its first 15 seconds a write may wait for a volume."""

    stop_signal = signal.SIGKILL

    def stop(self):
        super().stop()
        for port in self.inner_ports:
            for leftover in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                leftover.unlink()

    def prepare(self):
        self.inner_ports = [free_port() for _ in range(7)]
        keys = [{"accessKey": "test", "secretKey": "test"}]
        identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.variables = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
        }

    def command(self):
        ports = ["s3.port.grpc"] + [
            f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        return [
            find_program("weed", "seaweedfs"),
            "server",
            *("-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-s3", f"-s3.port={self.port}", "-s3.port.iceberg=0", "-s3.config=s3.json"),
            *(f"-{name}={port}" for name, port in zip(ports, self.inner_ports, strict=True)),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-master.peers=none"),
            *("-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"),
        ]

    def bucket(self):
        return S3Store(
            "multifr",
            endpoint=self.variables["AWS_ENDPOINT_URL"],
            access_key_id="test",
            secret_access_key="test",
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def answers(self):
        try:
            obstore.put(self.bucket(), "probe", b"probe")
        except (ObjectStoreError, OSError):
            return False
        return True

    def new_url(self):
        return f"s3://multifr/{uuid.uuid4().hex}"
