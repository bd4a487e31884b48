"""`multifr serve --workers 2` on the embedded default: one ledger, one set of metrics, and an orderly end."""

import asyncio
import json
import os
import re
import signal
import socket
import time
from pathlib import Path
from unittest.mock import Mock

import httpx
import pytest
import yaml

from benchmarks.harness.processes import descendants
from multifr.audit.context import Context
from multifr.audit.upkeep import catch_up
from multifr.service.live.impressions import Impressions
from multifr.service.live.ledgers import Ledgers
from multifr.service.metrics.routes import FAMILIES
from multifr.settings import Settings
from multifr.store.store import Store
from tests import shop
from tests.scale.cluster import logged_lists, metric, wait_until_gone
from tests.servers import PATIENCE_SECONDS, wait_for

LIST_ROUTE = "GET /recommend/{user_id}"
POLICY = {
    "targets": [{"attribute": "aisle", "min_share": 0.1}, {"attribute": "provider", "group": "indie", "min_share": 0.4}]
}
ENDLESS_HEALTH_CHECK = """
import uvicorn
Config = uvicorn.Config
uvicorn.Config = lambda *given, **options: Config(*given, **options | {"timeout_worker_healthcheck": 3600})
"""


def one_client_per_worker(server):
    """A request's id starts with its process's name, and a client keeps its connection."""
    clients = {}

    def found_both():
        client = server.new_client(limits=httpx.Limits(keepalive_expiry=None))
        if clients.setdefault(client.get("/healthz").headers["x-request-id"].partition("-")[0], client) is not client:
            client.close()
        return len(clients) == 2

    wait_for(found_both, "both workers to answer")
    return list(clients.values())


def test_two_workers_count_as_one_service_and_lose_nothing_when_stopped(start_server, trained_home):
    server = start_server("--no-trainer", "--workers", "2", copy_of=trained_home)
    server.call("PUT", "/policy", POLICY)
    clients = one_client_per_worker(server)
    for client in clients:
        for user in shop.HISTORIES:
            client.get(f"/recommend/{user}").raise_for_status()
    served = 2 * shop.N_USERS
    for server.http in clients:
        wait_for(lambda: metric(server, "requests_total", route=LIST_ROUTE, status="200") == served)
        assert metric(server, "request_seconds_bucket", route=LIST_ROUTE, le="+Inf") == served
        assert metric(server, "lists_total", source="model") == served
        wait_for(lambda: metric(server, "processes") == 2)
        wait_for(lambda: server.get("/audit/fairness")["lists"] == served)
    # The two workers, one audit process for both, and for each kind a shell that removes its folder after a kill.
    assert len(descendants(server.process)) == 5
    audited = next(target for target in server.get("/audit/fairness")["targets"] if target["group"] == "indie")
    wait_for(lambda: metric(server, "target_share", group="indie") == pytest.approx(audited["share"], abs=0.02))
    assert metric(server, "exposure_share", attribute="aisle") == pytest.approx(1, abs=1e-4)
    assert (metric(server, "target_min_share", group="indie"), metric(server, "targets")) == (0.4, shop.N_AISLES + 1)

    with socket.create_connection(("127.0.0.1", server.port)) as slow:
        body = json.dumps({"user_ids": ["u1"], "record": True}).encode()
        slow.sendall(b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n")
        slow.sendall(b"Content-Length: %d\r\n\r\n" % len(body))
        assert b"100 Continue" in slow.recv(100)
        idle = [client.get("/healthz").extensions["network_stream"].get_extra_info("socket") for client in clients]
        server.process.terminate()
        # A worker closes its idle connections as it begins to stop.
        for each in idle:
            each.settimeout(PATIENCE_SECONDS)
            assert each.recv(1) == b""
        slow.sendall(body)
        assert slow.recv(12) == b"HTTP/1.1 200"
    assert server.process.wait(PATIENCE_SECONDS) == 0
    with Store.open(Settings(home=server.home)) as store:
        catch_up(Context(store))
        assert len(logged_lists(store)) == served + 1
        ledgers = Ledgers(store, Impressions(set(), Mock()))
        asyncio.run(ledgers.sync())
        assert ledgers.of("").lists == pytest.approx(served + 1)


def test_killed_workers_are_replaced_at_once_and_all_end_with_a_killed_supervisor(start_server):
    server = start_server("--no-trainer", "--workers", "2", altered_by=ENDLESS_HEALTH_CHECK)
    killed = set(descendants(server.process))
    # Stopped first, so that they die with a health check unanswered, as busy ones do.
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in killed:
            os.kill(pid, number)
        time.sleep(0.7)
    wait_for(lambda: len(set(descendants(server.process)) - killed) >= 2, "new workers")
    with server.new_client() as client:
        assert client.get("/readyz").is_success
    children = descendants(server.process)
    server.kill()
    wait_until_gone(children)


def test_an_unreachable_target_shows_in_the_metrics(shop_server):
    shop_server.send(items=[{"item_id": "i4", "groups": {"provider": 'a "lone"\nseller'}}])
    target = {"attribute": "provider", "group": 'a "lone"\nseller'}
    shop_server.call("PUT", "/policy", {"targets": [target | {"min_share": 0.9}]})
    shop_server.post("/recommend", {"user_ids": list(shop.HISTORIES), "record": True})
    wait_for(lambda: metric(shop_server, "target_missed", **target) == 1)


def test_the_alert_rules_and_the_manual_name_only_metrics_that_exist():
    root = Path(__file__).parents[2]
    groups = yaml.safe_load((root / "deploy/alerts.yml").read_text())["groups"]
    expressions = " ".join(rule["expr"] for group in groups for rule in group["rules"])
    named = re.compile(r"\bmultifr_(\w+?)(?:_total|_bucket)?\b")
    assert set() < set(named.findall(expressions)) <= FAMILIES.keys()
    assert set(named.findall((root / "docs/reference/monitoring.md").read_text())) == FAMILIES.keys()


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()
    assert [name for name in Settings.model_fields if f"`MULTIFR_{name.upper()}`" not in manual] == []
