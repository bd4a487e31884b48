"""What is asked of the scorer, and who may be listed."""

from dataclasses import dataclass, field

import numpy as np

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask
from multifr.scoring.fatigue import SeenTiles
from multifr.scoring.history import History
from multifr.scoring.pool import Candidates


def ruled_out(history: History, repeats: bool) -> Ints:
    """What the user's own past keeps out of a list. A view or a cart rules nothing out; a dislike always does."""
    return history.rejected if repeats else history.done


@dataclass(slots=True)
class Query:
    """An item may be listed if the pool has it, the history does not rule it out, and the caller wants it.

    `excluded` holds the caller's exclusions and earlier pages. `allowed`, by item key, and `candidates` narrow
    the choice. `context` holds the items of a product page or a basket: the list goes with them, and leaves them out.
    Of the tiles that the user has `seen`, those that they passed have less of a chance.
    """

    history: History
    k: int = 20
    repeats: bool = False
    excluded: Ints = field(default_factory=lambda: NO_ITEMS)
    allowed: Mask | None = None
    candidates: Ints | None = None
    context: Ints = field(default_factory=lambda: NO_ITEMS)
    seen: SeenTiles | None = None

    def mark_unwanted(self, candidates: Candidates, values: Floats, mark: float) -> None:
        """Marks what the caller's `excluded`, `allowed` and `candidates` leave out."""
        if len(self.excluded):
            candidates.put(values, self.excluded, mark)
        if self.allowed is not None:
            np.putmask(values, ~self.allowed.take(candidates.keys), mark)
        if self.candidates is not None:
            unwanted = np.ones(len(values), np.float32)
            candidates.put(unwanted, self.candidates, 0)
            np.putmask(values, unwanted > 0, mark)
