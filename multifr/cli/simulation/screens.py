"""What a shopper sees of a list, and how they tire of it. The numbers are invented, and none comes from the service."""

from dataclasses import dataclass

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask

PHONE_SHARE = 0.6
# Each time that a shopper has passed an item, they are so much as likely to stop at it.
INTEREST_KEPT = 0.7


@dataclass(frozen=True)
class Layout:
    """`reached` is the share of visits in which the row comes into view. Then a screenful of tiles shows at a time,
    and the shopper scrolls or swipes on to the next with the chance `goes_on`.
    """

    reached: float
    on_a_phone: int
    on_a_laptop: int
    goes_on: float

    def tiles_seen(self, phones: Mask, rng: np.random.Generator) -> Ints:
        """For each visit, how many tiles from the first would come into view, if the list were long enough."""
        screenfuls = rng.geometric(1 - self.goes_on, len(phones)) * (rng.random(len(phones)) < self.reached)
        return screenfuls * np.where(phones, self.on_a_phone, self.on_a_laptop)


GRID = Layout(reached=1.0, on_a_phone=4, on_a_laptop=8, goes_on=0.5)
CAROUSEL = Layout(reached=0.8, on_a_phone=2, on_a_laptop=4, goes_on=0.25)
FOOTER = Layout(reached=0.3, on_a_phone=2, on_a_laptop=5, goes_on=0.0)


def interest(passes: Floats) -> Floats:
    return INTEREST_KEPT**passes
