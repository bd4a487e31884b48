"""How a request narrowed the catalogue. A plain request did not, and stores nothing."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import orjson

from multifr.audit.log.served import ITEM_KEY, checked
from multifr.data.arrays import NO_ITEMS, Ints
from multifr.data.groups import fold

_FORMAT = 1


@dataclass(frozen=True)
class Limits:
    """`keys` are the `only` items that could be listed, or else ones that could not.

    `repeats` is None where the policy's `allow_repeats` decided.
    """

    filters: Sequence[str]
    keys: Ints
    only: bool = False
    repeats: bool | None = None

    def pack(self) -> bytes:
        """Steps between sorted keys, a byte plane at a time, shrink to one or two bytes a key."""
        steps = np.diff(np.sort(self.keys), prepend=0).astype(ITEM_KEY)
        planes = steps.view(np.uint8).reshape(-1, ITEM_KEY.itemsize).T.tobytes()
        header = orjson.dumps([self.filters, self.only, self.repeats])
        return b"%c%b" % (_FORMAT, zlib.compress(b"%b\n%b" % (header, planes), 1))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        if not packed:
            return cls((), NO_ITEMS)
        header, _, planes = zlib.decompress(checked(packed, _FORMAT)).partition(b"\n")
        steps = np.frombuffer(planes, np.uint8).reshape(ITEM_KEY.itemsize, -1).T.tobytes()
        filters, *others = orjson.loads(header)
        return cls(filters, np.frombuffer(steps, ITEM_KEY).cumsum(), *others)

    def admit(self, item: int, labels: Mapping[str, Collection[str]]) -> bool:
        """`labels` are the item's by attribute, all folded."""
        passed: dict[str, bool] = {}
        for attribute, _, label in (each.partition(":") for each in self.filters):
            name = fold(attribute)
            passed[name] = passed.get(name) or fold(label) in labels.get(name, ())
        return (item in self.keys) == self.only and all(passed.values())
