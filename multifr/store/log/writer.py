"""The serving process's end of the list log: a buffer, and a thread that writes it out in chunks."""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import insert

from multifr.errors import Unavailable
from multifr.store.database import upsert
from multifr.store.log.placements import Placements
from multifr.store.log.served import Impressions, ServedList, pack
from multifr.store.log.tables import inbox, writers
from multifr.store.store import Store

logger = logging.getLogger(__name__)

_WRITE_EVERY_SECONDS = 0.25
# Packing holds the interpreter, so a chunk must take well under a millisecond.
_LISTS_PER_CHUNK = 250
# Packed back to back, the chunks would all delay the same few requests.
_PACKING_SPREAD_SECONDS = 0.04
_CHUNKS_PER_WRITE = 100
_MOST_UNPACKED_LISTS = 200_000
_MOST_WAITING_BYTES = 128 << 20


class ListLog:
    """While the database is down, packed lists wait in bounded memory; beyond the bound new ones are `dropped`."""

    def __init__(self, store: Store, most_waiting_bytes: int = _MOST_WAITING_BYTES) -> None:
        self._store, self._database = store, store.traffic
        self.placements = Placements(store.settings.list_retention_days * 86_400)
        self._most_waiting_bytes = most_waiting_bytes
        self._name = secrets.token_hex(8)
        self._fresh: deque[ServedList] = deque()
        self._impressions: deque[Impressions] = deque()
        self._chunks: list[tuple[int, int, bytes]] = []
        self._sequence = self._waiting_lists = self._waiting_bytes = 0
        self._refused = self._overflowed = 0
        self._writing = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="list-log", daemon=True)

    @property
    def pending(self) -> int:
        return len(self._fresh) + self._waiting_lists

    @property
    def dropped(self) -> int:
        return self._refused + self._overflowed

    def start(self) -> None:
        self._thread.start()

    def append(self, served: ServedList) -> None:
        if len(self._fresh) < _MOST_UNPACKED_LISTS:
            self._fresh.append(served)
        else:
            self._refused += 1

    def append_impressions(self, request_id: str, items: Sequence[int]) -> None:
        """These tiles of that list were seen. They may come late, twice, or before the list, from any process."""
        if len(self._impressions) < _MOST_UNPACKED_LISTS:
            self._impressions.append((request_id, items))

    def flush(self, spread_seconds: float = 0) -> None:
        """Returns when every list appended before the call is stored. Raises `Unavailable` and keeps them if not."""
        with self._writing:
            self._pack(spread_seconds)
            while self._chunks:
                self._write(self._chunks[:_CHUNKS_PER_WRITE])

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()
        try:
            self.flush()
        except Unavailable as error:
            logger.error("%d served lists were not logged. %s", self.pending, error)

    def _run(self) -> None:
        failing = False
        with suppress(Unavailable), self._database.read() as connection:
            self.placements.read(connection)
        while not self._closed.wait(_WRITE_EVERY_SECONDS):
            try:
                self.flush(_PACKING_SPREAD_SECONDS)
                failing = False
            except Exception as error:
                if not failing:
                    logger.warning("Served lists wait in memory. %s", error)
                failing = True

    def _pack(self, spread_seconds: float) -> None:
        if not self._fresh and not self._impressions:
            return
        lists, reports = len(self._fresh), len(self._impressions)
        turns = range(0, max(lists, reports), _LISTS_PER_CHUNK)
        pseudonyms = self._store.pseudonyms
        for done in turns:
            chunk = [self._fresh.popleft() for _ in range(min(lists - done, _LISTS_PER_CHUNK))]
            impressions = [self._impressions.popleft() for _ in range(min(reports - done, _LISTS_PER_CHUNK))]
            if self._waiting_bytes >= self._most_waiting_bytes:
                self._overflowed += len(chunk)
                continue
            payload = pack(chunk, impressions, pseudonyms)
            self._sequence += 1
            self._chunks.append((self._sequence, len(chunk), payload))
            self._waiting_lists += len(chunk)
            self._waiting_bytes += len(payload)
            if len(turns) > 1:
                time.sleep(spread_seconds / len(turns))

    def _write(self, chunks: list[tuple[int, int, bytes]]) -> None:
        mine = {"writer": self._name, "written_at": time.time()}
        with self._database.write() as connection:
            # The upsert waits for an earlier attempt that is still committing, and returns what that one stored.
            touch = upsert(connection, writers).values(sequence=0, **mine)
            touch = touch.on_conflict_do_update(index_elements=["writer"], set_={"written_at": mine["written_at"]})
            stored = connection.execute(touch.returning(writers.c.sequence)).scalar_one()
            rows = [
                {"sequence": sequence, "lists": count, "payload": payload, **mine}
                for sequence, count, payload in chunks
                if sequence > stored
            ]
            if rows:
                connection.execute(insert(inbox), rows)
                connection.execute(writers.update().where(writers.c.writer == self._name), {"sequence": chunks[-1][0]})
            self.placements.note(connection)
            self.placements.read(connection)
        del self._chunks[: len(chunks)]
        self._waiting_lists -= sum(count for _, count, _ in chunks)
        self._waiting_bytes -= sum(len(payload) for _, _, payload in chunks)
