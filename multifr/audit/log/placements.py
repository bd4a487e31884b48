"""The names of the places where lists are shown. Each has sums of its own, so their number is bounded."""

import time

from sqlalchemy import Connection, select

from multifr.errors import InvalidInput
from multifr.store.database import upsert
from multifr.store.list_tables import placements

MOST_PLACEMENTS = 200

_NOTE_EVERY_SECONDS = 3600


class Placements:
    """A name is in use for as long as its lists are kept. Processes hear of each other's names when they write."""

    def __init__(self, kept_seconds: float) -> None:
        self._kept_seconds = kept_seconds
        self._noted: dict[str, float] = {}
        self._in_use: set[str] = set()
        self._used_here: dict[str, float] = {}

    def admit(self, name: str) -> None:
        if not name:
            return
        if name not in self._in_use:
            if len(self._in_use) >= MOST_PLACEMENTS:
                raise InvalidInput(
                    f"placement: {MOST_PLACEMENTS} names are in use, which is the limit, and {name!r} is not one of "
                    "them. Name a kind of place, such as product-page, and not each single page."
                )
            self._in_use.add(name)
        self._used_here[name] = time.time()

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

    def _oldest_kept(self) -> float:
        return time.time() - self._kept_seconds
