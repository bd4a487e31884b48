"""The tiles that each recent visitor has seen, in bounded memory."""

from collections import OrderedDict
from itertools import groupby

import numpy as np

from multifr.data.arrays import GUEST, Floats, Ints
from multifr.scoring.fatigue import MOST_TILES, OLDEST_TILE, SeenTiles

MOST_BYTES = 2**25
MOST_HEIRS = 20_000

_TILE_BYTES, _VISITOR_BYTES = 16, 170
# For so long after a login, another process may still serve lists under the old number.
_LAG_SECONDS = 5.0
# Passes fade in such steps, so that equal requests get equal scores.
_STEP_SECONDS = 60


class SeenByVisitor:
    """A visitor is any number but -1. When memory is full, those who have seen nothing for longest are forgotten."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._room = most_bytes
        self._idlest_first: OrderedDict[int, bytes] = OrderedDict()
        # Reports come late. By a number that is given up: who has its lists now, and of those served until when.
        self._heirs: OrderedDict[int, tuple[int, float]] = OrderedDict()

    def of(self, visitor: int, now: float) -> SeenTiles | None:
        packed = self._idlest_first.get(visitor)
        return SeenTiles(_unpacked(packed), now - now % _STEP_SECONDS) if packed else None

    def add(self, visitors: Ints, items: Ints, times: Floats, since: float = 0.0) -> None:
        """`times` are those at which the tiles' lists were served. Lists from before `since` are left out."""
        tiles, end = np.empty((len(items), 2)), 0
        tiles[:, 0], tiles[:, 1] = items, times
        for (visitor, served_at), run in groupby(zip(visitors.tolist(), times.tolist(), strict=True)):
            start, end = end, end + len(list(run))
            while (heir := self._heirs.get(visitor)) and served_at <= heir[1]:
                visitor = heir[0]
            if served_at >= since:
                self._append(visitor, tiles[start:end].tobytes())

    def hand_over(self, visitor: int, heir: int, now: float) -> None:
        """As when a stranger gets a key, or a guest logs in."""
        if visitor == heir:
            return
        self._heirs.pop(visitor, None)
        self._heirs[visitor] = heir, now + _LAG_SECONDS
        if len(self._heirs) > MOST_HEIRS:
            self._heirs.popitem(last=False)
        if packed := self._take(visitor):
            tiles = _unpacked(self._take(heir) + packed)
            self._append(heir, tiles[np.argsort(tiles[:, 1], kind="stable")].tobytes())

    def forget(self, visitor: int, now: float) -> None:
        self.hand_over(visitor, GUEST, now)

    def expire(self, now: float) -> None:
        while self._idlest_first:
            visitor, packed = next(iter(self._idlest_first.items()))
            if _unpacked(packed)[:, 1].max() > now - OLDEST_TILE:
                return
            self._take(visitor)

    def _take(self, visitor: int) -> bytes:
        packed = self._idlest_first.pop(visitor, b"")
        self._room += len(packed) + _VISITOR_BYTES if packed else 0
        return packed

    def _append(self, visitor: int, packed: bytes) -> None:
        if visitor == GUEST:
            return
        self._idlest_first[visitor] = packed = (self._take(visitor) + packed)[-MOST_TILES * _TILE_BYTES :]
        self._room -= len(packed) + _VISITOR_BYTES
        while self._room < 0:
            self._take(next(iter(self._idlest_first)))


def _unpacked(packed: bytes) -> Floats:
    return np.frombuffer(packed).reshape(-1, 2)
