"""The guests' sessions that have had an event lately. The others are forgotten, so that memory stays bounded."""

import time
from collections import OrderedDict
from collections.abc import Iterable

from multifr.store.clock import DAY, HOUR, Clock
from multifr.store.users.guests import Session, guest_id


class Sessions:
    """`erased` has the keys of all erased users and guests."""

    def __init__(self, erased: set[int], kept_days: float) -> None:
        self._erased, self._kept_seconds = erased, kept_days * DAY
        self._idlest_first: OrderedDict[str, Session] = OrderedDict()
        # The start counts as a leap, since the clock may be wrong already.
        self._clock = Clock(0)

    @property
    def kept_since(self) -> float:
        return time.time() - self._kept_seconds

    def owner(self, session_id: str) -> tuple[str, int | None]:
        """The id and key of the user whom the session has joined, or else the guest's. Not for the caller to see."""
        guest = guest_id(session_id)
        session = self._idlest_first.get(guest)
        if session is None or session.key in self._erased or session.seen_at < self.kept_since:
            return guest, None
        return session.owner, session.key

    def clear(self) -> None:
        self._idlest_first.clear()

    def remove(self, lost: Iterable[tuple[str, int]]) -> None:
        """These users no longer have these sessions. Who took one over may have been erased before that was read."""
        for session_id, key in lost:
            if (session := self._idlest_first.get(session_id)) and session.key == key:
                del self._idlest_first[session_id]

    def add(self, sessions: Iterable[Session]) -> None:
        for session in sessions:
            self._idlest_first.pop(session.id, None)
            self._idlest_first[session.id] = session
        self._forget_idle()

    def _forget_idle(self) -> None:
        clock = self._clock = self._clock.at(time.time())
        sessions = self._idlest_first
        while sessions and (idlest := next(iter(sessions.values()))).seen_at < clock.earliest - self._kept_seconds:
            sessions.popitem(last=False)
        if sessions and not clock.leap and idlest.seen_at > clock.now + HOUR:
            # Dated by a leap, it would keep all later ones from being forgotten.
            sessions[idlest.id] = sessions.pop(idlest.id)._replace(seen_at=clock.now)
