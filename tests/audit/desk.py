"""The list log and the audit in this process, on a clock that the test moves."""

import json
from functools import partial

import numpy as np

from multifr.audit.context import Context
from multifr.audit.fairness import fairness
from multifr.audit.queries import FairnessQuery
from multifr.audit.upkeep import keeping_up, tidying_up
from multifr.audit.worker import Question
from multifr.store.entities import profiles
from multifr.store.events.interactions import add_interactions
from multifr.store.log import removal
from multifr.store.log.served import ServedList, new_request_id
from multifr.store.log.writer import ListLog
from multifr.store.rows import Interaction, Item, User
from multifr.store.serving.policies import set_policy
from multifr.store.users.erasure import erase_user

MIDNIGHT = 1_800_057_600.0


class Clock:
    def __init__(self):
        self.now = MIDNIGHT + 600

    def __call__(self):
        self.now += 0.0001
        return self.now


class Desk:
    """User `u7` has key 7, and item `i7` key 7."""

    def __init__(self, store, clock):
        self.store, self.clock = store, clock
        self.log, self.context = ListLog(store), Context(store)
        self.revision = self.n_items = 0

    def stock(self, n_users, n_items, user_groups=lambda user: {}, item_groups=lambda item: {}):
        profiles.upsert_users(
            self.store.records, [User(user_id=f"u{n}", groups=user_groups(n)) for n in range(n_users)]
        )
        profiles.upsert_items(
            self.store.records, [Item(item_id=f"i{n}", groups=item_groups(n)) for n in range(n_items)]
        )
        self.n_items = n_items
        return self

    def wait(self, seconds):
        self.clock.now += seconds

    def set_policy(self, **policy):
        self.revision = set_policy(self.store.records, policy).revision

    def serve(self, user, items, log=None, **fields):
        """`user` is a key, or the id of a stranger."""
        stranger = user if isinstance(user, str) else None
        usual = {"first_rank": 1, "version": "v1", "policy": "fair", "revision": self.revision, "arm": ""}
        usual |= {"source": "model", "utility_kept": 1.0, "weight": 1.0, "stranger": stranger}
        usual["known_items"] = self.n_items
        served = ServedList(new_request_id(), self.clock(), -1 if stranger else user, np.array(items), **usual | fields)
        (log or self.log).append(served)
        return served.request_id

    def click(self, user, *items, **fields):
        self.send([(user, item, fields) for item in items])

    def send(self, events):
        rows = [
            Interaction(user_id=user if isinstance(user, str | None) else f"u{user}", item_id=f"i{item}", **fields)
            for user, item, fields in events
        ]
        add_interactions(self.store.records, rows)

    def label_items(self, keys, **groups):
        profiles.upsert_items(self.store.records, [Item(item_id=f"i{key}", groups=groups) for key in keys])

    def label_users(self, keys, **groups):
        profiles.upsert_users(self.store.records, [User(user_id=f"u{key}", groups=groups) for key in keys])

    def set_available(self, keys, available):
        profiles.upsert_items(self.store.records, [Item(item_id=f"i{key}", available=available) for key in keys])

    def erase(self, user_id):
        removal.erase(self.store, erase_user(self.store.records, user_id), user_id)

    def catch_up(self, **options):
        self.log.flush()
        list(keeping_up(self.context, **options))

    def tidy_up(self):
        list(tidying_up(self.context))

    def lists(self, *columns):
        """Those that are kept, as they are now."""
        self.catch_up()
        return read_lists(self.context.engine, *columns)

    def ask(self, report, query, exact=True, **options):
        self.catch_up()
        body = Question(report, query, None, exact, **options).fill(self.context)
        return json.loads(body) if query.format == "json" else body

    def audit(self, exact=True, **parameters):
        query = FairnessQuery.model_validate(parameters)
        return self.ask(partial(fairness, query=query), query, exact)


def read_lists(engine, *columns):
    return engine.read(lambda log: log.rows(f"SELECT {', '.join(columns)} FROM {log.lists(log.between())} ORDER BY id"))


def groups(audit, side, attribute):
    return {row["group"]: row for row in audit[side]["attributes"][attribute]["groups"]}
