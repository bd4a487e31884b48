"""A small synthetic shop with planted tastes: user n buys mostly from aisle n % 4, and item m is in aisle m % 4.

Purchases come in baskets, over 120 days. The dates are fixed, so that every run trains the same version. There
are too few baskets to judge the signals by, so that version keeps them all.
"""

from datetime import UTC, datetime

import numpy as np

N_USERS, N_ITEMS, N_AISLES = 240, 200, 4
OPENING, CLOSING = (int(datetime(2025, month, 1, tzinfo=UTC).timestamp()) for month in (1, 5))


def _purchases():
    rng = np.random.default_rng(0)
    items = np.arange(N_ITEMS)
    for user in range(N_USERS):
        appeal = np.where(items % N_AISLES == user % N_AISLES, 30, 1) / (items + 12)
        bought = rng.choice(N_ITEMS, rng.integers(10, 25), replace=False, p=appeal / appeal.sum())
        yield f"u{user}", [f"i{item}" for item in bought]


def _dated(histories):
    rng = np.random.default_rng(1)
    for user, items in histories.items():
        visits = rng.integers(CLOSING - OPENING, size=len(items) // 3)
        for item, seconds in zip(items, np.sort(rng.choice(visits, len(items))).tolist(), strict=True):
            yield {"user_id": user, "item_id": item, "timestamp": OPENING + seconds}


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
INTERACTIONS = list(_dated(HISTORIES))
UNDATED = [{"user_id": user, "item_id": item} for user, items in HISTORIES.items() for item in items]
ROWS = {"users": USERS, "items": ITEMS, "interactions": INTERACTIONS}


def aisle(item_id):
    return int(item_id[1:]) % N_AISLES


def tiles(reply, count=None, **fields):
    """The impressions of a list's first items."""
    common = {"event_type": "impression", "request_id": reply["request_id"], **fields}
    return [{"item_id": item["item_id"], **common} for item in reply["items"][:count]]
