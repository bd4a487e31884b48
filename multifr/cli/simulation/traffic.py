"""Visits over HTTP: a list is fetched, looked at from the top, and its clicks are sent back."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from multifr.cli.client import Client, Json
from multifr.cli.simulation.shoppers import Shopper
from multifr.cli.simulation.storefront import Storefront
from multifr.data.arrays import Floats, Ints

POLICIES = ("fair", "top_k")

_ACTIVITY_SPREAD = 0.7
_NOTICES_THE_FIRST = 0.5
_VISITS_PER_REPORT = 50
_AUDIT_LAG_SECONDS = 2.5


@dataclass(frozen=True)
class Traffic:
    visits: int
    k: int = 20
    seed: int = 0
    policies: Sequence[str] = POLICIES
    per_second: float | None = None


@dataclass(frozen=True)
class Sent:
    lists: int
    users: int
    clicks: dict[str, int]


def chance_of_noticing(k: int) -> Floats:
    """By rank. It falls as DCG's weights do, to about a quarter at the twentieth."""
    return _NOTICES_THE_FIRST / np.log2(np.arange(k) + 2)


def draw_visitors(shoppers: Sequence[Shopper], visits: int, rng: np.random.Generator) -> Ints:
    """People with long histories come more often, and some come far more often than their history suggests."""
    activity = np.sqrt([shopper.history_length for shopper in shoppers])
    activity *= rng.lognormal(0, _ACTIVITY_SPREAD, len(shoppers))
    return rng.choice(len(shoppers), visits, p=activity / activity.sum())


def send_traffic(
    client: Client,
    shoppers: Sequence[Shopper],
    traffic: Traffic,
    advance: Callable[[float, str], None],
    storefront: Storefront | None = None,
) -> Sent:
    """Each visit sees one list of every policy, with the same glances, so that only the lists differ.

    Without a `storefront`, every visitor is a user who gets a list with no placement, and no money is spent.
    """
    rng = np.random.default_rng(traffic.seed)
    visitors = draw_visitors(shoppers, traffic.visits, rng)
    taken: dict[str, set[str]] = defaultdict(set)
    clicks = dict.fromkeys(traffic.policies, 0)
    feedback: list[Json] = []
    started = time.monotonic()
    for done, visitor in enumerate(visitors, 1):
        shopper = shoppers[visitor]
        wants = shopper.wants - taken[shopper.user_id]
        looks, noise = rng.random(traffic.k) < chance_of_noticing(traffic.k), int(rng.integers(2**63))
        who = storefront.identify(shopper) if storefront else {"user_id": shopper.user_id}
        row = storefront.row_for(shopper, rng) if storefront else {"k": traffic.k}
        for policy in traffic.policies:
            (reply,) = client.call("POST", "/page", who | {"rows": [row | {"policy": policy, "seed": noise}]})["rows"]
            clicked = [
                item["item_id"] for item in reply["items"] if looks[item["rank"] - 1] and item["item_id"] in wants
            ]
            events = [storefront.purchase(item_id) if storefront else {"item_id": item_id} for item_id in clicked]
            feedback += [who | {"request_id": reply["request_id"]} | event for event in events]
            taken[shopper.user_id].update(clicked)
            clicks[policy] += len(clicked)
        if done % _VISITS_PER_REPORT == 0 or done == traffic.visits or traffic.per_second:
            if feedback:
                client.call("POST", "/interactions", {"interactions": feedback})
            feedback = []
            advance(done / traffic.visits, f"{traffic.visits:,} visits")
        if traffic.per_second:
            time.sleep(max(0, started + done / traffic.per_second - time.monotonic()))
    return Sent(traffic.visits * len(traffic.policies), len(np.unique(visitors)), clicks)


def audits_after_traffic(client: Client, policies: Sequence[str] = POLICIES) -> dict[str, Json]:
    time.sleep(_AUDIT_LAG_SECONDS)
    return {policy: client.get("/audit/fairness", policy=policy) for policy in policies}
