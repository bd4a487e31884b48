"""What scoring hands to the fair sampler."""

from typing import NamedTuple

from multifr.data.arrays import Floats, Ints

INELIGIBLE = -1.0


class Scored(NamedTuple):
    """One query's candidates: distinct int32 item keys, and the float32 chance that the user chooses each.

    A candidate that may not be listed has the chance `INELIGIBLE`. `keys` may be shared, and must not be changed.
    """

    keys: Ints
    chances: Floats
