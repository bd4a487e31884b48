"""The guests' sessions that have had an event lately. The others are forgotten, so that memory stays bounded."""

import time
from collections import OrderedDict
from collections.abc import Iterable

from multifr.service.live.ids import Ids
from multifr.store.guests import Session, guest_id


class Sessions:
    """Keeps the guests among `users` for as long as they are known."""

    def __init__(self, users: Ids, kept_days: float) -> None:
        self._users, self._kept_seconds = users, kept_days * 86_400
        self._idlest_first: OrderedDict[str, Session] = OrderedDict()

    @property
    def kept_since(self) -> float:
        return time.time() - self._kept_seconds

    def user_id(self, session_id: str) -> str:
        """That of the user whom the session has joined, or else the guest's own. It is not for the caller to see."""
        self._forget_idle()
        guest = guest_id(session_id)
        session = self._idlest_first.get(guest)
        return (session and self._users.by_key[session.key]) or guest

    def add(self, sessions: Iterable[Session]) -> None:
        for session in sessions:
            self._forget(session.id)
            self._idlest_first[session.id] = session
            if not session.is_joined:
                self._users.add({session.id: session.key})
        self._forget_idle()

    def _forget_idle(self) -> None:
        since, sessions = self.kept_since, self._idlest_first
        while sessions and (idlest := next(iter(sessions.values()))).seen_at < since:
            self._forget(idlest.id)

    def _forget(self, guest: str) -> None:
        self._idlest_first.pop(guest, None)
        if (key := self._users.keys.get(guest)) is not None:
            self._users.remove(key)
