"""A synthetic marketplace for home goods, with the imbalances of a real one.

A fifth of the items take most sales, and they are mostly the big brands'. Occasional customers have shorter histories
than regular ones, so a model knows them less well. Region has no effect, so a gap there is a false alarm.
Orders fall over the past year. Many goods sell in a season, and a few kinds are bought again and again.
"""

import time
from itertools import product

import numpy as np
import pandas as pd

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.event_types import PURCHASE
from multifr.importing.frames import Frames

_GOODS = {
    "Kitchen": ["teapot", "mug", "serving bowl", "pepper mill", "bread bin", "jug", "cake stand", "tray"],
    "Lighting": ["desk lamp", "pendant", "lantern", "wall light", "floor lamp", "candlestick", "night light", "shade"],
    "Furniture": ["stool", "bookcase", "side table", "bench", "armchair", "coat stand", "chest", "desk"],
    "Garden": ["planter", "bird feeder", "watering can", "trellis", "deckchair", "trowel", "sundial", "hammock"],
    "Office": ["pen pot", "notebook", "letter rack", "bookend", "desk mat", "paperweight", "clock", "pinboard"],
    "Decor": ["vase", "mirror", "picture frame", "basket", "cushion", "rug", "mobile", "doorstop"],
}
_STYLES = ["Nordic", "Rustic", "Coastal", "Art Deco", "Industrial"]
_COLOURS = ["white", "black", "sage", "ochre", "navy", "terracotta"]
_SELLERS = {
    "big brand": ["Atlas Home", "Meridian", "Northgate"],
    "independent": ["Birch & Wren", "Kiln Lane", "Little Heron", "Moss Studio", "Old Quay Works", "Two Magpies"],
}
_REGIONS = ["North", "East", "South", "West"]

_USERS = 3000
_OCCASIONAL_SHARE = 0.35
_TYPICAL_LIKES = {"regular": 40, "occasional": 18}
_INDEPENDENT_SHARE = 0.4
BRAND_ADVANTAGE = 0.8
_APPEAL_SPREAD = 1.0
_TASTE_STRENGTH = {"category": 1.0, "style": 1.2, "colour": 0.6}
_BOUGHT_AGAIN = ("notebook", "mug", "candlestick", "planter")
_CHANCE_OF_REORDER = 0.25
_ITEMS_PER_ORDER = 3
_SEASONAL_SHARE, _SEASON_DAYS = 0.6, 20
_DAY, _YEAR = 86_400, 365


def generate_marketplace(seed: int = 0) -> Frames:
    rng = np.random.default_rng(seed)
    items, users = goods(rng), _customers(rng)
    appeal = rng.normal(0, _APPEAL_SPREAD, len(items)) + BRAND_ADVANTAGE * (items["provider"] == "big brand").to_numpy()
    typical = users["segment"].map(_TYPICAL_LIKES).to_numpy(float)
    counts = np.clip(typical * rng.lognormal(0, 0.5, len(users)), 5, 200).astype(int)
    rows, columns = choose(appeal + tastes(items, len(users), rng), counts, rng)
    rows, columns, days = _orders(rows, columns, items["good"].isin(_BOUGHT_AGAIN).to_numpy(), rng)
    bought = {
        "user_id": users["user_id"].to_numpy()[rows],
        "item_id": items["item_id"].to_numpy()[columns],
        "timestamp": (time.time() // _DAY - _YEAR) * _DAY + np.round(days * _DAY),
        "event_type": PURCHASE,
    }
    return Frames(pd.DataFrame(bought), users, items.drop(columns=["good", "style", "colour"]))


def goods(rng: np.random.Generator) -> pd.DataFrame:
    items = pd.DataFrame(
        [
            {"title": f"{style} {good}, {colour}", "good": good, "category": category, "style": style, "colour": colour}
            for category, kinds in _GOODS.items()
            for good, style, colour in product(kinds, _STYLES, _COLOURS)
        ]
    )
    providers = np.where(rng.random(len(items)) < _INDEPENDENT_SHARE, "independent", "big brand")
    return items.assign(
        item_id=[f"P{number + 1:04}" for number in range(len(items))],
        provider=providers,
        seller=[str(rng.choice(_SELLERS[provider])) for provider in providers],
    )


def _customers(rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "user_id": [str(number + 1) for number in range(_USERS)],
            "segment": np.where(rng.random(_USERS) < _OCCASIONAL_SHARE, "occasional", "regular"),
            "region": rng.choice(_REGIONS, _USERS),
        }
    )


def tastes(items: pd.DataFrame, n_users: int, rng: np.random.Generator) -> Floats:
    """Users × items: each user leans towards or away from every category, style and colour."""
    leanings = np.zeros((n_users, len(items)))
    for trait, strength in _TASTE_STRENGTH.items():
        codes, values = pd.factorize(items[trait])
        leanings += rng.normal(0, strength, (n_users, len(values)))[:, codes]
    return leanings


def choose(utility: Floats, counts: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Each user's `counts` items, drawn with chances in proportion to exp(utility)."""
    order = np.argsort(-(utility + rng.gumbel(size=utility.shape)), axis=1)
    rows, places = np.nonzero(np.arange(utility.shape[1]) < counts[:, None])
    return rows, order[rows, places]


def _orders(users: Ints, items: Ints, used_up: Mask, rng: np.random.Generator) -> tuple[Ints, Ints, Floats]:
    """Puts each choice in its user's order nearest to the item's season, and adds reorders. Days count from 0."""
    seasonal, peaks = rng.random(len(used_up)) < _SEASONAL_SHARE, rng.uniform(0, _YEAR, len(used_up))
    wanted = np.where(seasonal[items], rng.normal(peaks[items], _SEASON_DAYS), rng.uniform(0, _YEAR, len(items)))
    found = []
    for own in np.split(np.arange(len(users)), np.flatnonzero(np.diff(users)) + 1):
        days = np.sort(rng.uniform(0, _YEAR, len(own) // _ITEMS_PER_ORDER + 1))
        first, orders = np.abs(wanted[own, None] % _YEAR - days).argmin(axis=1)[:, None], np.arange(len(days))
        reordered = (
            used_up[items[own], None] & (orders > first) & (rng.random((len(own), len(days))) < _CHANCE_OF_REORDER)
        )
        places, order = np.nonzero((orders == first) | reordered)
        found.append((users[own[places]], items[own[places]], days[order]))
    return tuple(map(np.concatenate, zip(*found, strict=True)))  # type: ignore[return-value]
