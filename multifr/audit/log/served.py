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
from multifr.store.users.pseudonyms import Pseudonyms

ITEM_KEY = np.dtype("<i4")

_FORMAT = 2
# What a chunk's line of JSON holds of each list, by format. The lengths are those of what follows the line.
_COMMON = "request_id served_at user first_rank version policy revision arm source utility_kept weight"
_FIELDS = {
    1: f"{_COMMON} stranger known_items items limits".split(),
    2: f"{_COMMON} known_items placement first_page narrowed stranger items limits choices".split(),
}
_AS_THEY_ARE = attrgetter(*_FIELDS[_FORMAT][:-4])
_ADDED_SINCE_1: dict[str, Any] = {"placement": "", "first_page": None, "narrowed": False, "choices": 0}


@dataclass(slots=True)
class ServedList:
    """`user` is a key, or -1. `stranger` is the id of a user who has no key yet; only its pseudonym is stored.

    No item with a key of `known_items` or more was in stock. `limits` is a packed `Limits`, or empty.
    `first_page` is the request id of the list that a later page continues.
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
    placement: str = ""
    first_page: str | None = None
    narrowed: bool = False
    choices: bytes = b""
    measure: str = "served"
    newcomer: bool = False


def new_request_id() -> str:
    """The time, which keeps the index of ids growing at one end, and 80 random bits."""
    return ((time.time_ns() // 1_000_000).to_bytes(6) + os.urandom(10)).hex()


def pack(chunk: Sequence[ServedList], pseudonyms: Pseudonyms) -> bytes:
    """A format byte, a line of JSON, then all the lists' items, their limits and their choices."""
    rows = [
        (
            *_AS_THEY_ARE(served),
            None if served.stranger is None else pseudonyms.of(served.stranger),
            len(served.items),
            len(served.limits),
            len(served.choices),
        )
        for served in chunk
    ]
    items = np.concatenate([served.items for served in chunk], dtype=ITEM_KEY, casting="unsafe")
    header = orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY)
    rest = b"".join([served.limits for served in chunk] + [served.choices for served in chunk])
    return b"%c%b\n%b%b" % (_FORMAT, header, items.tobytes(), rest)


def unpack(payload: bytes, pseudonyms: Pseudonyms) -> list[dict[str, Any]]:
    """Each list's fields, with its items as bytes and the stranger as a pseudonym."""
    header, _, body = checked(payload, _FORMAT).partition(b"\n")
    rows = [_ADDED_SINCE_1 | dict(zip(_FIELDS[payload[0]], row, strict=True)) for row in orjson.loads(header)]
    for row in rows if payload[0] == 1 else ():
        row["stranger"] = row["stranger"] and pseudonyms.keyed(row["stranger"])
    start = 0
    for field, width in (("items", ITEM_KEY.itemsize), ("limits", 1), ("choices", 1)):
        for row in rows:
            end = start + row[field] * width
            row[field], start = body[start:end], end
    return rows


def checked(payload: bytes, newest_format: int) -> bytes:
    """A stored payload without its format byte."""
    if payload[0] > newest_format:
        raise Conflict("The list log was written by a newer multifr. Upgrade this one.")
    return payload[1:]
