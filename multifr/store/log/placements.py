"""The names of the places where lists are shown. Each has sums of its own, so their number is bounded."""

import time
from collections.abc import Set

from sqlalchemy import Connection, select

from multifr.errors import InvalidInput
from multifr.fairness.policy import MAX_PLACEMENTS
from multifr.store.database import upsert
from multifr.store.log.tables import placements

_NOTE_EVERY_SECONDS = 3600


class Placements:
    """A name is in use for as long as its lists are kept. Processes hear of each other's names when they write."""

    def __init__(self, kept_seconds: float) -> None:
        self._kept_seconds = kept_seconds
        self._noted: dict[str, float] = {}
        self._in_use: set[str] = set()
        self._used_here: dict[str, float] = {}

    def admit(self, *names: str, reserved: Set[str] = frozenset(), most: int = MAX_PLACEMENTS) -> None:
        """All of them, or none. Those that the policy has `reserved` do not count, so no stray name keeps them out."""
        named = set(names) - {""}
        if new := named - self._in_use:
            counted, more = self._in_use - reserved, new - reserved
            if more and len(counted) + len(more) > most:
                raise InvalidInput(
                    f"placement: {len(counted)} names are in use, and {max(more)!r} would pass the limit of "
                    f"{most}. Name a kind of place, such as product-page, and not each single page. "
                    "A name in the policy's `placements` is always taken."
                )
            self._in_use |= new
        self._used_here.update(dict.fromkeys(named, time.time()))

    def note(self, connection: Connection) -> None:
        """Stores which names this process has used."""
        note = upsert(connection, placements)
        note = note.on_conflict_do_update(index_elements=["name"], set_={"used_at": note.excluded.used_at})
        # Sorted, so that two processes cannot wait for each other's rows.
        for name, used_at in sorted(self._used_here.copy().items()):
            if used_at > max(self._noted.get(name, 0) + _NOTE_EVERY_SECONDS, self._oldest_kept()):
                connection.execute(note, {"name": name, "used_at": used_at})

    def read(self, connection: Connection) -> None:
        oldest = self._oldest_kept()
        self._noted = dict(connection.execute(select(placements).where(placements.c.used_at > oldest)).all())
        self._in_use = {*self._noted, *(name for name, used_at in self._used_here.copy().items() if used_at > oldest)}

    def named(self, connection: Connection) -> set[str]:
        """Those in use now, also by processes that this one has not heard from."""
        noted = connection.scalars(select(placements.c.name).where(placements.c.used_at > self._oldest_kept()))
        return {*noted, *self._in_use.copy()}

    def _oldest_kept(self) -> float:
        return time.time() - self._kept_seconds
