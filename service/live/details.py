"""The details of the items that were listed lately. A whole catalogue's would not fit in every process."""

import asyncio
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from multifr.errors import Unavailable
from multifr.store.database import Connection, Database
from multifr.store.entities.members import ITEMS
from multifr.store.items.details import ItemDetails, read_details
from multifr.store.serving.updates import Span

_CACHED_ITEMS = 30_000
_PATIENCE_SECONDS = 5
_NOTHING_STORED = ItemDetails(None, {}, "{}")


class DetailsCache:
    """For the event loop, but for `outdated_by`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cached: dict[str, ItemDetails] = {}
        self._in_use, self._changes = False, 0
        # Its own, so that a database that hangs cannot take up the threads that everything else needs.
        self._reader = ThreadPoolExecutor(1, "details")

    async def of(self, item_ids: Iterable[str], *, may_read: bool) -> dict[str, ItemDetails]:
        """In an outage it lacks those that are not cached."""
        self._in_use, wanted, changes = True, set(item_ids), self._changes
        found = {item_id: self._cached[item_id] for item_id in wanted if item_id in self._cached}
        if may_read and (missing := list(wanted - found.keys())):
            reading = asyncio.wrap_future(self._reader.submit(self._database.fetch, read_details, missing))
            with suppress(Unavailable, TimeoutError):
                read = dict.fromkeys(missing, _NOTHING_STORED) | await asyncio.wait_for(reading, _PATIENCE_SECONDS)
                found |= read
                # What was read may be older than a change that has been applied meanwhile.
                if changes == self._changes:
                    if len(self._cached) >= _CACHED_ITEMS:
                        self._cached.clear()
                    self._cached |= read
        return found

    def outdated_by(self, connection: Connection, span: Span) -> Collection[str]:
        """For `forget`. Past `_CACHED_ITEMS` it stops counting."""
        if not (self._in_use and span.has_members):
            return ()
        return span.ids(connection, ITEMS, _CACHED_ITEMS)

    def forget(self, item_ids: Collection[str]) -> None:
        self._changes += bool(item_ids)
        if len(item_ids) >= _CACHED_ITEMS:
            self._cached.clear()
        for item_id in item_ids:
            self._cached.pop(item_id, None)
