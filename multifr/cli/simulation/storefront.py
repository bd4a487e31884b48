"""The demo's site: a home page, product pages and a basket, with invented prices and some visitors as guests."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from multifr.cli.client import Client, Json
from multifr.cli.simulation.screens import CAROUSEL, FOOTER, GRID, Layout
from multifr.cli.simulation.shoppers import Shopper
from multifr.data.event_types import PURCHASE
from multifr.store.database import in_chunks
from multifr.store.rows import MAX_BATCH


class _Placement(NamedTuple):
    share_of_visits: float
    items_in_context: int
    layout: Layout
    options: Json


_PLACEMENTS = {
    "home": _Placement(0.7, 0, GRID, {"k": 20}),
    "product": _Placement(0.2, 1, CAROUSEL, {"k": 10}),
    "basket": _Placement(0.1, 3, FOOTER, {"k": 5, "range": ["price:..30"]}),
}
_ONE_GUEST_IN = 8
_TYPICAL_PRICE, _PRICE_SPREAD = 25, 0.6


@dataclass(frozen=True)
class Storefront:
    prices: dict[str, float]

    def identify(self, shopper: Shopper) -> Json:
        """Some shoppers never log in, so the service knows only what they do from now on."""
        is_guest = zlib.crc32(shopper.user_id.encode()) % _ONE_GUEST_IN == 0
        return {"session_id": f"browser-{shopper.user_id}"} if is_guest else {"user_id": shopper.user_id}

    def row_for(self, shopper: Shopper, rng: np.random.Generator) -> tuple[Json, Layout]:
        """On a product page or in the basket, the shopper is looking at things that they want."""
        name = str(rng.choice(list(_PLACEMENTS), p=[each.share_of_visits for each in _PLACEMENTS.values()]))
        context = rng.permutation(sorted(shopper.wants))[: _PLACEMENTS[name].items_in_context]
        return {"placement": name, "context": context.tolist()}, _PLACEMENTS[name].layout

    def purchase(self, item_id: str) -> Json:
        return {"item_id": item_id, "event_type": PURCHASE, "revenue": self.prices[item_id]}


def open_storefront(client: Client, item_ids: Sequence[str]) -> Storefront:
    """Gives the items their prices, and the policy its placements."""
    drawn = _TYPICAL_PRICE * np.random.default_rng(0).lognormal(0, _PRICE_SPREAD, len(item_ids))
    prices = dict(zip(item_ids, drawn.round(2).tolist(), strict=True))
    for chunk in in_chunks(item_ids, MAX_BATCH):
        items = [{"item_id": item_id, "numbers": {"price": prices[item_id]}} for item_id in chunk]
        client.call("POST", "/items", {"items": items})
    # The page at /storefront has a placement of its own, in which a person's few clicks show.
    placements = {name: each.options for name, each in _PLACEMENTS.items()} | {"storefront": {"measure": "seen"}}
    client.call("PATCH", "/policy", {"placements": placements})
    return Storefront(prices)
