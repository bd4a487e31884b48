"""A small synthetic shop with planted tastes: user n buys mostly from aisle n % 4, and item m is in aisle m % 4."""

import numpy as np

N_USERS, N_ITEMS, N_AISLES = 240, 200, 4


def _purchases():
    rng = np.random.default_rng(0)
    items = np.arange(N_ITEMS)
    for user in range(N_USERS):
        appeal = np.where(items % N_AISLES == user % N_AISLES, 30, 1) / (items + 12)
        bought = rng.choice(N_ITEMS, rng.integers(10, 25), replace=False, p=appeal / appeal.sum())
        yield f"u{user}", [f"i{item}" for item in bought]


HISTORIES = dict(_purchases())
USERS = [
    {"user_id": f"u{user}", "groups": {"gender": "F" if user % 3 == 0 else "M", "age": ["young", "old"][user % 5 < 2]}}
    for user in range(N_USERS)
]
ITEMS = [
    {
        "item_id": f"i{item}",
        "title": f"Item {item}",
        "groups": {"aisle": f"aisle-{item % N_AISLES}", "provider": "indie" if item % 5 == 4 else "chain"},
    }
    for item in range(N_ITEMS)
]
INTERACTIONS = [{"user_id": user, "item_id": item} for user, items in HISTORIES.items() for item in items]
ROWS = {"users": USERS, "items": ITEMS, "interactions": INTERACTIONS}


def aisle(item_id):
    return int(item_id[1:]) % N_AISLES


def tiles(reply, count=None, **fields):
    """The impressions of a list's first items."""
    common = {"event_type": "impression", "request_id": reply["request_id"], **fields}
    return [{"item_id": item["item_id"], **common} for item in reply["items"][:count]]
