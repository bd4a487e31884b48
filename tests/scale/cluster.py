"""Two replicas and two workers on PostgreSQL, Redis and S3, and the traffic that they get."""

import itertools
import shutil
import signal
import threading
import time
import uuid
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace

import httpx
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import insert, select

from benchmarks.harness.processes import living_processes
from multifr.ranking.model import FORMAT
from multifr.settings import Settings
from multifr.store import schema
from multifr.store.backup import back_up, restore
from multifr.store.changelog import logged
from multifr.store.log.files import LogEngine
from multifr.store.store import Store
from multifr.store.training import versions
from tests import shop
from tests.audit.desk import read_lists
from tests.servers import wait_for


def wait_until_gone(pids):
    wait_for(lambda: time.sleep(0.2) or living_processes().keys().isdisjoint(pids), "the processes to end")


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def metric(server, name, **labels):
    """The sum of the series that have these labels, or None where there is none."""
    families = text_string_to_metric_families(server.http.get("/metrics").raise_for_status().text)
    samples = [sample for family in families for sample in family.samples if sample.name == f"multifr_{name}"]
    values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
    return sum(values) if values else None


def move(home, store):
    """Fills `store` from a copy of an embedded installation. Opening the original would change it under other tests."""
    backup, copy = store.settings.home / "backup.zip", shutil.copytree(home, store.settings.home / "original")
    with Store.open(Settings(home=copy), migrated=True) as embedded:
        back_up(embedded, backup, lambda *_: None)
    restore(store, backup, lambda *_: None)


def register_copy(store, original):
    """A further version, without the seconds that training takes. It is not activated."""
    name = versions.new_name()
    checksum = store.artifacts.write(name, store.artifacts.read(original.version, original.checksum))
    with logged(store.records) as change:
        copy = replace(original, version=name, checksum=checksum, activated=None, created_at=time.time())
        card = versions.get_card(change.connection, original.version)
        change.connection.execute(insert(schema.versions), vars(copy) | {"card": card, "format": FORMAT})
    return name


def stored_events(store):
    with store.records.read() as connection:
        return set(connection.scalars(select(schema.interactions.c.event_id)))


def logged_lists(store):
    with closing(LogEngine(store)) as engine:
        return [request_id for (request_id,) in read_lists(engine, "request_id")]


@dataclass
class Answer:
    """`reply` is None where the connection failed. `event` is the id of the interaction that was sent, if one was."""

    server: object
    reply: httpx.Response | None
    event: str | None
    asked_at: float
    at: float

    @property
    def status(self):
        return None if self.reply is None else self.reply.status_code


class Traffic:
    def __init__(self, trickle):
        self.lists, self.writes, self._trickle = [], [], trickle
        self.ending, self._awaited = threading.Event(), False

    def go_on(self, requests=30):
        """Until this many more lists, and some more writes, have been asked for."""
        lists, writes = len(self.lists) + requests, len(self.writes) + 4
        self._awaited = True
        wait_for(lambda: len(self.lists) >= lists and len(self.writes) >= writes, "more traffic")
        self._awaited = False

    def statuses(self):
        return {answer.status for answer in self.lists + self.writes}

    def acknowledged(self):
        return {answer.event for answer in self.writes if answer.status == 200}

    def served(self, field):
        return [answer.reply.json()[field] for answer in self.lists if answer.status == 200]

    def drive(self, server, writing):
        users = itertools.cycle(shop.HISTORIES)
        for beat in itertools.count():
            if self.ending.wait(0.2 if writing else 0.04):
                return
            if beat % self._trickle and not self._awaited:
                continue
            user = next(users)
            reply, event, asked_at = None, uuid.uuid4().hex if writing else None, time.monotonic()
            with suppress(httpx.TransportError):
                if writing:
                    row = {"user_id": user, "item_id": shop.HISTORIES[user][0], "event_id": event}
                    reply = server.http.post("/interactions", json={"interactions": [row]})
                else:
                    reply = server.http.get(f"/recommend/{user}")
            (self.writes if writing else self.lists).append(Answer(server, reply, event, asked_at, time.monotonic()))


@contextmanager
def traffic(*servers, trickle=10):
    """Asks each server for lists and sends it interactions, from before the block starts until after it ends.

    While the test waits for something else, only one request in `trickle` is sent, which leaves the CPU to that.
    """
    flowing = Traffic(trickle)
    threads = [threading.Thread(target=flowing.drive, args=pair) for pair in itertools.product(servers, (False, True))]
    for thread in threads:
        thread.start()
    try:
        flowing.go_on()
        yield flowing
        flowing.go_on()
    finally:
        flowing.ending.set()
        for thread in threads:
            thread.join()
