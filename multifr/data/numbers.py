"""The items' numbers and dates."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from multifr.data.arrays import Floats


@dataclass(frozen=True, eq=False)
class ItemNumbers:
    """By item key, with NaN for none. Names are folded. A date is `created_at`, or else `first_seen`."""

    by_name: Mapping[str, Floats] = field(default_factory=dict)
    dates: Floats = field(default_factory=lambda: np.zeros(0))
