"""Visits over HTTP: a list is fetched, scrolled through, and what was seen and clicked is sent back."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from multifr.cli.client import Client, Json
from multifr.cli.simulation.screens import GRID, PHONE_SHARE, interest
from multifr.cli.simulation.shoppers import Shopper
from multifr.cli.simulation.storefront import Storefront
from multifr.data.arrays import Floats, Ints
from multifr.data.event_types import IMPRESSION

POLICIES = ("fair", "top_k")

_ACTIVITY_SPREAD = 0.7
_NOTICES_A_TILE = 0.6
_VISITS_PER_REPORT = 20
_AUDIT_LAG_SECONDS = 2.5


@dataclass(frozen=True)
class Traffic:
    """`crawlers` is the number of their visits for each shopper's. They keep no session, and report nothing."""

    visits: int
    k: int = 20
    seed: int = 0
    policies: Sequence[str] = POLICIES
    per_second: float | None = None
    crawlers: float = 0.0
    impressions: bool = True


@dataclass
class Sent:
    """`crawled` counts the crawlers' lists. All else is of people."""

    lists: int
    users: int
    clicks: dict[str, int]
    tiles: int = 0
    tiles_seen: int = 0
    crawled: int = 0


def draw_visitors(shoppers: Sequence[Shopper], visits: int, rng: np.random.Generator) -> Ints:
    """People with long histories come more often, and some come far more often than their history suggests."""
    activity = np.sqrt([shopper.history_length for shopper in shoppers])
    activity *= rng.lognormal(0, _ACTIVITY_SPREAD, len(shoppers))
    return rng.choice(len(shoppers), visits, p=activity / activity.sum())


class _Visitor:
    """A shopper, with their screen and what they have taken and passed so far."""

    def __init__(self, shopper: Shopper, on_a_phone: bool) -> None:
        self.shopper, self.on_a_phone = shopper, on_a_phone
        self._wants, self._passes = set(shopper.wants), Counter[str]()

    def clicks(self, seen: Sequence[str], glances: Floats) -> list[str]:
        """`glances` has a uniform draw for each rank."""
        chances = _NOTICES_A_TILE * interest(np.array([self._passes[item_id] for item_id in seen]))
        return [item_id for item_id in compress(seen, glances[: len(seen)] < chances) if item_id in self._wants]

    def leave(self, seen: set[str], clicked: set[str]) -> None:
        self._wants -= clicked
        self._passes.update(seen & self._wants)


def send_traffic(
    client: Client,
    shoppers: Sequence[Shopper],
    traffic: Traffic,
    advance: Callable[[float, str], None],
    storefront: Storefront | None = None,
) -> Sent:
    """Each visit gets one list of every policy, with the same scrolling and glances, so that only the lists differ.

    Without a `storefront`, every visitor is a user who gets a grid with no placement, and no money is spent.
    """
    rng = np.random.default_rng(traffic.seed)
    # Crawlers have their own chances, so that the same people come with and without them.
    crawling = np.random.default_rng([traffic.seed, 1])
    arrivals, phones = draw_visitors(shoppers, traffic.visits, rng), rng.random(len(shoppers)) < PHONE_SHARE
    visitors = {place: _Visitor(shoppers[place], phones[place]) for place in np.unique(arrivals).tolist()}
    sent = Sent(traffic.visits * len(traffic.policies), len(visitors), dict.fromkeys(traffic.policies, 0))
    events: list[Json] = []
    started = time.monotonic()
    for done, place in enumerate(arrivals.tolist(), 1):
        events += _visit(client, visitors[place], traffic, storefront, rng, sent)
        for _ in range(crawling.poisson(traffic.crawlers)):
            row = storefront.row_for(shoppers[place], crawling)[0] if storefront else {"k": traffic.k}
            crawler = {"session_id": f"crawler-{crawling.integers(2**63)}"}
            sent.crawled += len(_lists(client, crawler, row, traffic.policies, crawling))
        if done % _VISITS_PER_REPORT == 0 or done == traffic.visits or traffic.per_second:
            if events:
                client.call("POST", "/interactions", {"interactions": events})
            events = []
            advance(done / traffic.visits, f"{traffic.visits:,} visits")
        if traffic.per_second:
            time.sleep(max(0, started + done / traffic.per_second - time.monotonic()))
    return sent


def _visit(
    client: Client,
    visitor: _Visitor,
    traffic: Traffic,
    storefront: Storefront | None,
    rng: np.random.Generator,
    sent: Sent,
) -> list[Json]:
    """Gives the events that the site would report."""
    who = storefront.identify(visitor.shopper) if storefront else {"user_id": visitor.shopper.user_id}
    row, layout = storefront.row_for(visitor.shopper, rng) if storefront else ({"k": traffic.k}, GRID)
    (in_view,) = layout.tiles_seen(np.array([visitor.on_a_phone]), rng)
    glances, events = rng.random(in_view), []
    all_seen, all_clicked = set[str](), set[str]()
    for policy, reply in _lists(client, who, row, traffic.policies, rng).items():
        seen = [item["item_id"] for item in reply["items"][:in_view]]
        clicked = visitor.clicks(seen, glances)
        own = [{"item_id": item_id, "event_type": IMPRESSION} for item_id in seen if traffic.impressions]
        own += [storefront.purchase(item_id) if storefront else {"item_id": item_id} for item_id in clicked]
        events += [who | {"request_id": reply["request_id"]} | event for event in own]
        all_seen.update(seen)
        all_clicked.update(clicked)
        sent.clicks[policy] += len(clicked)
        sent.tiles += len(reply["items"])
        sent.tiles_seen += len(seen)
    visitor.leave(all_seen, all_clicked)
    return events


def _lists(client: Client, who: Json, row: Json, policies: Sequence[str], rng: np.random.Generator) -> dict[str, Json]:
    noise = int(rng.integers(2**63))
    return {
        policy: client.call("POST", "/page", who | {"rows": [row | {"policy": policy, "seed": noise}]})["rows"][0]
        for policy in policies
    }


def describe(sent: Sent) -> str:
    words = f"{sent.users:,} invented shoppers got {sent.lists:,} lists, saw {sent.tiles_seen / max(sent.tiles, 1):.0%}"
    words += f" of the tiles, and clicked {sum(sent.clicks.values()):,}."
    return words + (f" Crawlers fetched {sent.crawled:,} more lists." if sent.crawled else "")


def audits_after_traffic(client: Client, policies: Sequence[str] = POLICIES) -> dict[str, Json]:
    time.sleep(_AUDIT_LAG_SECONDS)
    return {policy: client.get("/audit/fairness", policy=policy) for policy in policies}
