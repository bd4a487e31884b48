"""The targets on which a narrowed list had a choice, or an open one had none, with each one's share of the list."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from multifr.data.groups import fold
from multifr.fairness.targets import Bound

CHOICE = np.dtype([("key", "<i8"), ("share", "<f4")])
# Beside the targets' keys, this one marks a list into which a target brought an unfit item.
UNFIT = 0


@lru_cache(4096)
def choice_key(bound: Bound) -> int:
    """Names the target whatever its limits come to. Negative keys share a few shards, and do not each get one."""
    name = "\0".join([fold(bound.attribute), fold(bound.group), bound.placement or ""])
    return -1 - (int.from_bytes(blake2b(name.encode(), digest_size=8).digest()) >> 1)


def pack_choices(shares: Mapping[Bound, float], unfit: bool = False) -> bytes:
    entries = [(choice_key(bound), share) for bound, share in shares.items()]
    return np.array(entries + [(UNFIT, 1)] * unfit, CHOICE).tobytes()
