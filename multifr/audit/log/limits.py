"""How a request narrowed the catalogue. A plain request did not, and stores nothing."""

import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import orjson

from multifr.audit.log.served import ITEM_KEY, checked
from multifr.data.arrays import NO_ITEMS, Ints
from multifr.data.rules import NO_RULES, Rules

_FORMAT = 2


@dataclass(frozen=True)
class Limits:
    """`keys` are the `only` items that could be listed, or else ones that could not.

    `repeats` is None where the policy's `allow_repeats` decided.
    """

    rules: Rules
    keys: Ints
    only: bool = False
    repeats: bool | None = None

    def pack(self) -> bytes:
        """Steps between sorted keys, a byte plane at a time, shrink to one or two bytes a key."""
        steps = np.diff(np.sort(self.keys), prepend=0).astype(ITEM_KEY)
        planes = steps.view(np.uint8).reshape(-1, ITEM_KEY.itemsize).T.tobytes()
        header = orjson.dumps([self.rules.filters, self.only, self.repeats, *self.rules[1:]])
        return b"%c%b" % (_FORMAT, zlib.compress(b"%b\n%b" % (header, planes), 1))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        if not packed:
            return cls(NO_RULES, NO_ITEMS)
        header, _, planes = zlib.decompress(checked(packed, _FORMAT)).partition(b"\n")
        steps = np.frombuffer(planes, np.uint8).reshape(ITEM_KEY.itemsize, -1).T.tobytes()
        # Format 1 has no rule but filters.
        filters, only, repeats, *others = map(_tuples, orjson.loads(header))
        return cls(Rules(filters, *others), np.frombuffer(steps, ITEM_KEY).cumsum(), only, repeats)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
