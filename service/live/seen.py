"""Keeps this process's memory of seen tiles in step with logins and erasures."""

import time
from collections.abc import Iterable, Mapping

from multifr.scoring.seen import MOST_HEIRS, SeenByVisitor
from multifr.service.live.ids import stand_in_key
from multifr.service.live.records import Update
from multifr.store.users.pseudonyms import Pseudonyms


class LiveSeen(SeenByVisitor):
    """Visitors are known by their keys, or by their stand-in keys."""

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
