"""What a serving process asks at its start, since it cannot read the log itself: which tiles were seen lately."""

from dataclasses import dataclass

import numpy as np

from multifr.audit.context import Context
from multifr.store.log.slots import read_seen_slots

TILE = np.dtype([("user", np.int64), ("item", np.int32), ("served_at", np.float64)])

_MOST_LISTS = 100_000


@dataclass(frozen=True)
class SeenTilesQuestion:
    since: float
    until: float

    def fill(self, context: Context) -> bytes:
        """An array of `TILE`, oldest first."""
        slots = context.engine.read(lambda log: read_seen_slots(log, self.since, _MOST_LISTS))
        tiles = np.rec.fromarrays([slots[name] for name in TILE.names or ()], dtype=TILE)
        order = np.argsort(times := slots["served_at"], kind="stable")
        return tiles[order[times[order] < self.until]].tobytes()
