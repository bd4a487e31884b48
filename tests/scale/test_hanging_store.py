"""An S3 store that accepts connections and never answers, which is worse than one that refuses them."""

import shutil
import socket
from types import SimpleNamespace

import pytest

from multifr.importing.options import Options
from multifr.importing.reading import read_file
from multifr.settings import Settings
from multifr.store.imports.storing import store_workspace
from multifr.store.imports.workspace import open_workspace
from multifr.store.store import Store
from multifr.store.training import versions
from tests.scale.cluster import register_copy
from tests.servers import PATIENCE_SECONDS, Server, wait_for

pytestmark = pytest.mark.slow

NEVER_GIVES_UP = "from multifr.store import artifacts; artifacts._CLIENT['read_timeout'] = '1h'"


@pytest.fixture
def stuck(trained_home, tmp_path, monkeypatch):
    """A service that has a copy of the `old` version, and none of the `new` one."""
    home = shutil.copytree(trained_home, tmp_path / "home")
    shutil.copytree(home / "versions", home / "version-cache")
    with socket.create_server(("127.0.0.1", 0)) as silent, Store.open(Settings(home=home)) as store:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
            monkeypatch.setenv(name, "test")
        with store.records.read() as connection:
            (old,) = versions.activations(connection)
        new = register_copy(store, old)
        server = Server(home, "--no-trainer", artifact_url="s3://multifr/versions").altered_by(NEVER_GIVES_UP).start()
        try:
            yield SimpleNamespace(server=server, store=store, silent=silent, old=old.version, new=new)
        finally:
            server.kill()


def test_everything_else_goes_on_while_a_download_hangs(stuck, tmp_path):
    server = stuck.server
    versions.activate(stuck.store.records, stuck.new)
    stuck.silent.settimeout(PATIENCE_SECONDS)
    with stuck.silent.accept()[0]:
        sold_out, bought, imported = server.listed("u1", policy="top_k", k=3)
        server.call("PUT", "/policy", {"blocked": [{"attribute": "aisle", "group": "aisle-0"}]})
        server.send(
            items=[{"item_id": sold_out, "available": False}], interactions=[{"user_id": "u1", "item_id": bought}]
        )
        assert not {sold_out, bought, "i0", "i4"} & set(server.listed("u1", k=500))

        (tmp_path / "orders.csv").write_text(f"user,item\nu1,{imported}\n")
        with open_workspace() as workspace:
            read_file(tmp_path / "orders.csv", "interactions", Options(), workspace)
            store_workspace(stuck.store.records, workspace)
        wait_for(lambda: imported not in server.listed("u1", k=500), "the import to be followed")

        (job,) = server.get("/train")["jobs"]
        assert server.get(f"/train/{job['job_id']}")["status"] == "succeeded"
        assert server.post(f"/models/{stuck.old}/activate")["active"]
        assert server.get(f"/models/{stuck.new}")["error"] is None

        versions.activate(stuck.store.records, stuck.new)
        server.stop()
        assert server.process.returncode == 0
    server.start()
    assert server.get("/recommend/u1")["model_version"] == stuck.old
    assert server.get(f"/models/{stuck.new}")["error"] is None


def test_the_service_stops_while_a_download_hangs_halfway(stuck):
    versions_folder, cache = (stuck.server.home / name for name in ("versions", "version-cache"))
    shutil.copytree(versions_folder / stuck.new, cache / stuck.new, ignore=shutil.ignore_patterns("*.npy"))
    versions.activate(stuck.store.records, stuck.new)
    stuck.silent.settimeout(PATIENCE_SECONDS)
    with stuck.silent.accept()[0]:
        stuck.server.stop()
    assert stuck.server.process.returncode == 0
