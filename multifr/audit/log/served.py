"""A served list, and the packed form in which a chunk of them travels."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import orjson

from multifr.data.arrays import Ints
from multifr.errors import Conflict
from multifr.store.erasure import id_hash

FORMAT = 1
ITEM_KEY = np.dtype("<i4")

_PACKED_FIELDS = attrgetter(
    "request_id", "served_at", "user", "first_rank", "version", "policy", "revision", "arm", "source"
)


@dataclass(slots=True)
class ServedList:
    """`user` is a key, or -1. `stranger` is the id of a user who has no key yet; only a hash of it is stored.

    No item with a key of `known_items` or more was in stock. `limits` is a packed `Limits`, or empty.
    """

    request_id: str
    served_at: float
    user: int
    items: Ints
    first_rank: int
    version: str
    policy: str
    revision: int
    arm: str
    source: str
    utility_kept: float
    weight: float
    known_items: int
    limits: bytes = b""
    stranger: str | None = None


def new_request_id() -> str:
    """The time, which keeps the index of ids growing at one end, and 80 random bits."""
    return ((time.time_ns() // 1_000_000).to_bytes(6) + os.urandom(10)).hex()


def stranger_number(hashed_id: bytes) -> int:
    """Stands where a key would. It is below the -1 of guests."""
    return -2 - (int.from_bytes(hashed_id[:8]) >> 2)


def pack(chunk: Sequence[ServedList]) -> bytes:
    """A format byte, a line of JSON, all the lists' items, and all their limits."""
    rows = [
        (
            *_PACKED_FIELDS(served),
            served.utility_kept,
            served.weight,
            None if served.stranger is None else stranger_number(id_hash(served.stranger)),
            served.known_items,
            len(served.items),
            len(served.limits),
        )
        for served in chunk
    ]
    items = np.concatenate([served.items for served in chunk], dtype=ITEM_KEY, casting="unsafe")
    header = orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY)
    return b"%c%b\n%b%b" % (FORMAT, header, items.tobytes(), b"".join([served.limits for served in chunk]))


def unpack(payload: bytes) -> list[list[Any]]:
    """The rows of `pack`, each ending in the bytes of its items and of its limits in place of their lengths."""
    header, _, body = checked(payload).partition(b"\n")
    rows: list[list[Any]] = orjson.loads(header)
    start = 0
    for field, width in ((-2, ITEM_KEY.itemsize), (-1, 1)):
        for row in rows:
            end = start + row[field] * width
            row[field], start = body[start:end], end
    return rows


def checked(payload: bytes) -> bytes:
    """A stored payload without its format byte."""
    if payload[0] != FORMAT:
        raise Conflict("The list log was written by a newer multifr. Upgrade this one.")
    return payload[1:]
