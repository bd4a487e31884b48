"""Keeps this process's memory of seen tiles in step with reports, logins and erasures, and fills it at a start."""

import asyncio
import time
from collections.abc import Iterable, Mapping

import numpy as np
import structlog

from multifr.audit.auditor import Auditor
from multifr.audit.seen_tiles import TILE, SeenTilesQuestion
from multifr.data.arrays import Floats, Ints
from multifr.errors import MultifrError
from multifr.scoring.fatigue import OLDEST_TILE
from multifr.scoring.seen import MOST_HEIRS, SeenByVisitor
from multifr.service.live.ids import stand_in_key
from multifr.service.live.records import Update
from multifr.store.users.pseudonyms import Pseudonyms

# Lists wait while so many are read back.
_TILES_AT_ONCE = 2000

log = structlog.get_logger()


class LiveSeen(SeenByVisitor):
    """Visitors are known by their keys, or by their stand-in keys.

    Tiles of lists from before the start come from the log alone, since the journal repeats some of them.
    """

    def __init__(self) -> None:
        super().__init__()
        self._started = time.time()

    def report(self, visitors: Ints, items: Ints, times: Floats) -> None:
        self.add(visitors, items, times, self._started)

    async def read_back(self, auditor: Auditor) -> None:
        try:
            packed = await asyncio.to_thread(auditor.ask, SeenTilesQuestion(self._started - OLDEST_TILE, self._started))
        except MultifrError as error:
            log.warning("cannot read which tiles were seen before the start", cause=str(error))
            return
        tiles = np.frombuffer(packed, TILE)
        for part in np.array_split(tiles, len(tiles) // _TILES_AT_ONCE + 1):
            users = part["user"]
            self.add(np.where(users < 0, stand_in_key(users), users), part["item"], part["served_at"])
            await asyncio.sleep(0)

    def follow_logins(self, update: Update, new_users: Mapping[str, int], pseudonyms: Pseudonyms) -> None:
        now, sessions = time.time(), ((session.id, session.key) for session in update.sessions[-MOST_HEIRS:])
        for visitor_id, key in (*new_users.items(), *sessions):
            self.hand_over(stand_in_key(pseudonyms.of(visitor_id)), key, now)
        for user, guest in update.events.joins.tolist() if update.events else ():
            self.hand_over(guest, user, now)

    def follow_erasures(self, update: Update, keys: Iterable[int]) -> None:
        now = time.time()
        for key in keys:
            self.forget(key, now)
        for pseudonym, erased_at in update.erased_ids:
            self.forget(stand_in_key(pseudonym), erased_at)
        self.expire(now)
