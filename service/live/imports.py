"""An import's users and events on their way into a process. That takes seconds a million, so users who ask go first."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from multifr.data.arrays import Ints
from multifr.data.events import Events
from multifr.errors import Unavailable
from multifr.scoring.scorer import Scorer
from multifr.service.live.ids import UserIds
from multifr.store.changelog import IS_IMPORT
from multifr.store.database import Connection, Database
from multifr.store.entities.members import USERS
from multifr.store.events.reading import ALL_KEYS, read_imported, read_next_imported
from multifr.store.serving.updates import Span

T = TypeVar("T")

# A list is served without the import sooner than late.
_PATIENCE_SECONDS = 0.25
_READS_AT_ONCE = 4
_NO_EVENTS = Events.of([], [])


class UnreadImport:
    """Each event enters the histories once: early with the rest of its user's, or else in its turn.

    The events of the users below `_read_to` have. Trends and neighbours get them all in the next recount.
    """

    def __init__(self, database: Database, span: Span, users: UserIds, scorers: Sequence[Scorer]) -> None:
        self._database, self.span, self._users, self._scorers = database, span, users, scorers
        self._written = span.written(USERS, IS_IMPORT)
        self._has_ids, self._read_to = False, 0
        self._early: set[int] = set()
        self._reads: set[asyncio.Task[None]] = set()

    def leave_out(self, users: Ints) -> None:
        """All that is stored of them has been read since."""
        self._early.update(users.tolist())

    async def read(self, served: Callable[[], Sequence[Scorer]]) -> None:
        """It stops once none of its scorers is `served`, since a later one has read the import itself."""
        if not self._has_ids:
            self._users.add(await self._read(lambda connection: self._users.read_new(connection, self._written)))
            self._has_ids = True
        while self._read_to < ALL_KEYS:
            self._scorers = [scorer for scorer in self._scorers if scorer in served()]
            if not self._scorers:
                break
            events, self._read_to = await self._read(
                lambda connection: read_next_imported(connection, self.span.after, self.span.upto, self._read_to)
            )
            self._add(events[~np.isin(events.users, list(self._early))])

    def _add(self, events: Events) -> None:
        for scorer in self._scorers:
            scorer.histories.add(events)

    async def read_early(self, user_ids: Sequence[str]) -> None:
        keys = list(map(self._users.key, user_ids))
        if all(self._has_ids if key is None else key in self._early for key in keys):
            return
        if len(self._reads) < _READS_AT_ONCE:
            read = asyncio.create_task(self._read_early(user_ids))
            self._reads.add(read)
            read.add_done_callback(self._reads.discard)
            await asyncio.wait([read], timeout=_PATIENCE_SECONDS)

    async def _read_early(self, user_ids: Sequence[str]) -> None:
        span = self.span
        with suppress(Unavailable):
            if not self._has_ids and (unknown := [each for each in user_ids if self._users.key(each) is None]):
                self._users.add(await self._read(lambda connection: self._users.look_up(connection, unknown)))
            users, events = self._users.known(user_ids), _NO_EVENTS
            if unread := self._not_early(users[users >= self._read_to]):
                events = await self._read(lambda connection: read_imported(connection, span.after, span.upto, unread))
            # Meanwhile some of them may have had their turn, or asked again.
            waiting = self._not_early(users)
            self._early.update(waiting)
            self._add(events[np.isin(events.users, waiting) & (events.users >= self._read_to)])

    def _not_early(self, users: Ints) -> list[int]:
        return list(set(users.tolist()) - self._early)

    async def _read(self, query: Callable[[Connection], T]) -> T:
        return await asyncio.to_thread(self._database.fetch, query)
