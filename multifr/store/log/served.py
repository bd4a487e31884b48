"""A served list, and the chunks in which lists and impressions travel to the log."""

import os
import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from hashlib import blake2b
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import orjson

from multifr.data.arrays import NO_ITEMS, Ints
from multifr.data.groups import fold
from multifr.data.rules import NO_RULES, Rules
from multifr.errors import Conflict
from multifr.fairness.targets import Bound
from multifr.store.users.pseudonyms import Pseudonyms

Measure = Literal["served", "seen"]
# A request id, and the keys of some of its items that were seen.
Impressions = tuple[str, Sequence[int]]

_FORMAT = 3
_ITEM_KEY = np.dtype("<i4")


class Segment(NamedTuple):
    """All that an audit can tell lists apart by, other than time."""

    version: str
    policy: str
    revision: int
    arm: str
    placement: str
    narrowed: bool
    measure: Measure
    newcomer: bool


@dataclass(slots=True)
class ServedList:
    """`user` is a key, or -1. `stranger` is the id of a user who has no key yet; only its pseudonym is stored.

    No item with a key of `known_items` or more was in stock. `limits` is a packed `Limits`, or empty. `first_page` is
    the request id of the list that a later page continues. `choices` are the targets on which a narrowed list had a
    choice, or an open one had none, each with its share of the list. One may have brought in an `unfit` item.
    `measure` is what counted as exposure in its placement, and a `newcomer` had never sent an event.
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
    choices: Mapping[Bound, float] | None = None
    unfit: bool = False
    measure: Measure = "served"
    newcomer: bool = False


_PLAIN = [field.name for field in fields(ServedList) if field.name not in ("user", "stranger", "choices")]
_PLAIN_OF = attrgetter(*_PLAIN)


def new_request_id() -> str:
    """The time, by which the log finds a list's file, and 80 random bits."""
    return ((time.time_ns() // 1_000_000).to_bytes(6) + os.urandom(10)).hex()


def pack(lists: Sequence[ServedList], impressions: Sequence[Impressions], pseudonyms: Pseudonyms) -> bytes:
    """A format byte, then JSON, with bytes in hexadecimal."""
    visitors = [pseudonyms.of(each.stranger) if each.stranger and each.user < 0 else each.user for each in lists]
    choices = [[(choice_key(bound), float(share)) for bound, share in (each.choices or {}).items()] for each in lists]
    chunk = _PLAIN, list(map(_PLAIN_OF, lists)), visitors, choices, impressions
    return b"%c%b" % (_FORMAT, orjson.dumps(chunk, _as_json, orjson.OPT_SERIALIZE_NUMPY))


def _as_json(value: bytes | Ints) -> Any:
    return value.hex() if isinstance(value, bytes) else value.tolist()


def unpack(payload: bytes) -> tuple[list[dict[str, Any]], list[Impressions]]:
    if payload[0] > _FORMAT:
        raise Conflict("The list log was written by a newer multifr. Upgrade this one.")
    names, *columns, impressions = orjson.loads(payload[1:])
    return [
        dict(
            zip(names, row, strict=True),
            visitor=visitor,
            choices=[{"target": t, "share": s} for t, s in choices] or None,
        )
        for row, visitor, choices in zip(*columns, strict=True)
    ], impressions


@lru_cache(4096)
def choice_key(bound: Bound) -> int:
    """Names the target whatever its limits come to."""
    name = "\0".join([fold(bound.attribute), fold(bound.group), bound.placement or ""])
    return -1 - (int.from_bytes(blake2b(name.encode(), digest_size=8).digest()) >> 1)


@dataclass(frozen=True)
class Limits:
    """How a request narrowed the catalogue. `keys` are the `only` items that could be listed, or ones that could not.

    `repeats` is None where the policy's `allow_repeats` decided.
    """

    rules: Rules
    keys: Ints
    only: bool = False
    repeats: bool | None = None

    def pack(self) -> bytes:
        """Steps between sorted keys, a byte plane at a time, shrink to one or two bytes a key."""
        steps = np.diff(np.sort(self.keys), prepend=0).astype(_ITEM_KEY)
        planes = steps.view(np.uint8).reshape(-1, _ITEM_KEY.itemsize).T.tobytes()
        header = orjson.dumps([self.rules.filters, self.only, self.repeats, *self.rules[1:]])
        return zlib.compress(b"%b\n%b" % (header, planes), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        if not packed:
            return cls(NO_RULES, NO_ITEMS)
        header, _, planes = zlib.decompress(packed).partition(b"\n")
        steps = np.frombuffer(planes, np.uint8).reshape(_ITEM_KEY.itemsize, -1).T.tobytes()
        filters, only, repeats, *others = map(_tuples, orjson.loads(header))
        return cls(Rules(filters, *others), np.frombuffer(steps, _ITEM_KEY).cumsum(), only, repeats)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
