"""Whatever is sent, in whatever way and order and however often, the store holds each event once, for its owner.

The model knows which deliveries are one event because it made them. It shares no rule for that with the code.
"""

import json
import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count

import pytest
from sqlalchemy import select

from multifr.errors import Conflict, NotFound
from multifr.importing.options import Options
from multifr.importing.reading import read_file
from multifr.settings import Settings
from multifr.store import schema
from multifr.store.events.interactions import add_interactions
from multifr.store.imports.storing import store_workspace
from multifr.store.imports.workspace import open_workspace
from multifr.store.rows import Interaction
from multifr.store.store import Store
from multifr.store.users.erasure import erase_guest, erase_user
from multifr.store.users.guests import guest_id
from tests.servers import wait_for

USERS, SESSIONS, ITEMS = ["ann", "bo", "cy"], ["desk", "phone"], [f"i{n}" for n in range(8)]
FIELDS = ("event_type", "order_id", "value", "revenue", "request_id", "event_id")


@dataclass(eq=False)
class Fact:
    """Something that happened. One without a `timestamp` has an id, and happens when it first arrives."""

    user: str | None
    session: str | None
    item: str
    timestamp: str | None
    moment: int | None
    fields: dict
    copies: int = 1


@dataclass
class Model:
    clock: count = field(default_factory=count)
    stored: dict = field(default_factory=dict)
    settled: dict = field(default_factory=dict)
    logins: defaultdict = field(default_factory=lambda: defaultdict(set))
    ever: defaultdict = field(default_factory=lambda: defaultdict(set))
    erased_at: defaultdict = field(default_factory=lambda: defaultdict(lambda: -1))
    last_seen: defaultdict = field(default_factory=lambda: defaultdict(lambda: -1))
    gone: set = field(default_factory=set)

    def holder(self, session, moment=float("inf")):
        logins = sorted(self.logins[session])
        earlier = [user for at, user in logins if at <= moment]
        return earlier[-1] if earlier else logins[0][1] if logins else guest_id(session)

    def owner(self, fact):
        return fact.user or self.settled.get(fact) or self.holder(fact.session, fact.moment)

    def predates(self, fact, name):
        return fact.timestamp and fact.moment < self.erased_at[name]

    def is_erased(self, fact, beside):
        """A session's event stays out unless somebody logged in between the erased users' last visit and it."""
        if fact in self.gone or fact.user or not fact.timestamp:
            return fact in self.gone or self.predates(fact, fact.user)
        logins = [each for each in beside if each.user and each.session == fact.session and each.timestamp]
        erased = [each for each in logins if self.predates(each, each.user)]
        last = max([self.last_seen[fact.session], *(each.moment for each in erased)])
        moments = [at for at, _ in self.logins[fact.session]] + [each.moment for each in logins]
        is_old = any(self.predates(fact, name) for name in (fact.session, *(each.user for each in erased)))
        return is_old and not any(last < at <= fact.moment for at in moments)

    def deliver(self, rows, is_file):
        logins = defaultdict(list)
        for fact, fields in rows:
            if self.is_erased(fact, [each for each, _ in rows]):
                continue
            fact.moment = next(self.clock) if fact.moment is None else fact.moment
            is_news = fact.timestamp or fact not in self.stored
            self.stored[fact] = self.stored.get(fact, {}) | fields
            if fact.user and fact.session and is_news and fact.moment > self.last_seen[fact.session]:
                logins[fact.session].append((fact.moment, fact.user))
        for session, each in logins.items():
            # A file's first and last login stand for those between, where it knows of one user.
            self.logins[session].update([min(each), max(each)] if is_file and len({u for _, u in each}) == 1 else each)
            self.ever[session].update(user for _, user in each)
        self.settled |= {f: self.owner(f) for f in self.stored if not f.timestamp and self.logins[f.session]}

    def erase(self, name):
        if name in SESSIONS and self.ever[name] and guest_id(name) not in map(self.owner, self.stored):
            return
        owners = {fact: self.owner(fact) for fact in self.stored}
        self.gone |= {fact for fact, owner in owners.items() if owner in (name, guest_id(name))}
        self.stored = {fact: fields for fact, fields in self.stored.items() if fact not in self.gone}
        self.erased_at[name] = self.last_seen[name] = next(self.clock)
        for session in (session for session in SESSIONS if name in self.ever[session]):
            seen = [at for at, user in self.logins[session] if user == name] or [self.erased_at[name]]
            seen += [f.moment for f, owner in owners.items() if (owner, f.session, f.user) == (name, session, None)]
            self.last_seen[session] = max(self.last_seen[session], *seen)
            if self.holder(session) == name:
                self.settled |= {f: owners[f] for f in self.stored if f.session == session}
                self.logins[session] = set()
            self.logins[session] = {login for login in self.logins[session] if login[1] != name}
            self.ever[session].remove(name)
            self.erased_at[session] = self.erased_at[name]

    def rows(self):
        return Counter(
            (self.owner(fact), fact.item, *map(fields.get, FIELDS))
            for fact, fields in self.stored.items()
            for _ in range(fact.copies)
        )


def happen(rng, model):
    number, kind = next(model.clock), rng.choice(["view", "cart", "purchase", "purchase", "like"])
    user, session = rng.choice(USERS), rng.choice(SESSIONS)
    user, session = rng.choice([(user, None), (user, session), (None, session), (None, session)])
    fields = {"event_type": kind, "value": rng.choice([1, 2]), "request_id": f"r{number}", "event_id": f"e{number}"}
    if kind == "purchase":
        fields |= {"order_id": f"o{number}", "revenue": 10 + number}
    if rng.random() < 0.25:
        return Fact(user, session, rng.choice(ITEMS), None, None, fields)
    # Times are sent in microseconds, and an erasure is known to a millisecond.
    time.sleep(0.002)
    fact = Fact(user, session, rng.choice(ITEMS), datetime.now(UTC).isoformat(), number, fields)
    if kind == "purchase" and rng.random() < 0.4:
        fact.copies = 2
        del fields["event_id"]
    return fact


def some_fields(rng, fact, is_file):
    needed = {"event_id"} if not fact.timestamp else {"order_id"} if fact.copies > 1 else set()
    fields = {name: value for name, value in fact.fields.items() if name in needed or rng.random() < 0.6}
    # A file takes a line of an order for a purchase.
    return fields | ({"event_type": "purchase"} if is_file and "order_id" in fields else {})


def stored_rows(store):
    events, users, items = schema.interactions, schema.users, schema.items
    query = select(users.c.id, items.c.id, *events.c[FIELDS]).join_from(events, items, items.c.key == events.c.item_key)
    with store.records.read() as records:
        rows = records.execute(query.outerjoin(users, users.c.key == events.c.user_key))
        return Counter(tuple(cell or None for cell in row) for row in rows)


class Shop:
    """The store, written as the routes write it."""

    def __init__(self, store, folder):
        self.store, self._file = store, folder / "events.jsonl"
        self._before = stored_rows(store)

    def send(self, rows):
        add_interactions(self.store.records, [Interaction(**row) for row in rows])

    def load(self, rows):
        columns = dict.fromkeys(("user_id", "session_id", *(name for row in rows for name in row)))
        self._file.write_text("".join(json.dumps(columns | row) + "\n" for row in rows))
        with open_workspace() as workspace:
            read_file(self._file, "interactions", Options(), workspace)
            store_workspace(self.store.records, workspace)

    def erase(self, name):
        with suppress(NotFound, Conflict):
            erase_user(self.store.records, name) if name in USERS else erase_guest(self.store.records, guest_id(name))

    def disturb(self, _rng):
        pass

    def check(self, model):
        assert stored_rows(self.store) - self._before == model.rows()


class ServedShop(Shop):
    def __init__(self, store, folder, api):
        super().__init__(store, folder)
        self._api = api
        self._everything = self._listed("stranger")

    def send(self, rows):
        self._api.send(interactions=rows)

    def erase(self, name):
        assert self._api.http.delete(f"/{'users' if name in USERS else 'sessions'}/{name}").status_code < 500

    def disturb(self, rng):
        if rng.random() < 0.5:
            self._api.restart()
        else:
            self._api.call("PATCH", "/policy", {"accuracy_budget": rng.choice([0, 0.02, 0.1])})

    def _listed(self, name):
        asked = {"k": 500, "policy": "top_k", "repeats": "never", "record": False}
        if name not in SESSIONS:
            return set(self._api.listed(name, **asked))
        return {item["item_id"] for item in self._api.post("/recommend", asked | {"session_id": name})["items"]}

    def check(self, model):
        """What a list leaves out shows whose past the service takes for the asker's."""
        super().check(model)
        for name in USERS + SESSIONS:
            owner = model.holder(name) if name in SESSIONS else name
            had = {item for its, item, kind, *_ in model.rows() if its == owner and kind not in ("view", "cart")}
            wait_for(lambda name=name, had=had: self._everything - self._listed(name) == had, f"{name} to have {had}")


def play(shop, seed, steps, files):
    rng, model, facts = random.Random(seed), Model(), []
    for _ in range(steps):
        facts += [happen(rng, model) for _ in range(rng.randrange(4))]
        roll = rng.random()
        if roll < 0.1:
            name = rng.choice(USERS + SESSIONS)
            time.sleep(0.002)
            shop.erase(name)
            model.erase(name)
        elif roll < 0.2:
            shop.disturb(rng)
        else:
            is_file = rng.random() < files
            chosen = dict.fromkeys(rng.sample(facts[-8:], min(len(facts), 4)) + rng.sample(facts, min(len(facts), 2)))
            rows = [(fact, some_fields(rng, fact, is_file)) for fact in chosen if fact.timestamp or not is_file]
            sent = [
                {"user_id": fact.user, "session_id": fact.session, "item_id": fact.item, "timestamp": fact.timestamp}
                | fields
                for fact, fields in rows
                for _ in range(fact.copies)
            ]
            if sent:
                (shop.load if is_file else shop.send)(sent)
                model.deliver(rows, is_file)
        shop.check(model)


@pytest.mark.slow
def test_the_store_agrees_with_the_model(store, tmp_path):
    play(Shop(store, tmp_path), seed=20 + store.records.is_sqlite, steps=60, files=0.12)


@pytest.mark.slow
def test_so_do_lists_through_policy_edits_and_restarts(start_api, trained_home, tmp_path):
    api = start_api(copy_of=trained_home)
    with Store.open(Settings(home=api.home), migrated=True) as store:
        play(ServedShop(store, tmp_path, api), seed=1, steps=30, files=0.15)
