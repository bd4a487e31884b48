"""The valid keys, held in memory so that a request touches no database."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

import structlog

from multifr.data.groups import fold
from multifr.errors import Unavailable
from multifr.store.serving import keys
from multifr.store.serving.keys import KeyRow, KeyScope
from multifr.store.store import Store

_POLL_SECONDS = 0.5

log = structlog.get_logger()


class BrowserRights(NamedTuple):
    """The names are folded. None stands for all."""

    origins: frozenset[bytes]
    numbers: frozenset[str]
    attributes: frozenset[str] | None
    signing_secret: str


class Holder(NamedTuple):
    key_id: str
    name: str
    scopes: frozenset[KeyScope]
    group: str | None = None
    browser: BrowserRights | None = None


class Keyring:
    """It has its own loop, so that a revocation never waits behind a large import or a new version.

    In an outage the keys stay as they were last read. Until they have been read once, only MULTIFR_API_KEY is valid.
    """

    def __init__(self, store: Store) -> None:
        self._database, self._reading = store.records, asyncio.Lock()
        self._configured: dict[bytes, Holder] = {}
        if store.settings.api_key:
            secret = store.settings.api_key.get_secret_value().strip().encode()
            self._configured[keys.hashed(secret)] = Holder("MULTIFR_API_KEY", "MULTIFR_API_KEY", frozenset(["admin"]))
        self.by_hash = self._configured
        self.origins: set[bytes] = set()
        self.required, self.loaded = True, False

    async def refresh(self) -> None:
        async with self._reading:
            with suppress(Unavailable):
                stored, ever_had_keys = await asyncio.to_thread(self._read)
                self.by_hash = stored | self._configured
                self.origins = {origin for each in stored.values() if each.browser for origin in each.browser.origins}
                self.required, self.loaded = ever_had_keys or bool(self._configured), True

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self.refresh()
            except Exception:
                log.exception("reading the keys failed")

    def _read(self) -> tuple[dict[bytes, Holder], bool]:
        with self._database.read() as connection:
            holders = {
                key.hash: Holder(key.key_id, key.name, frozenset(key.scopes), key.group, _browser_rights(key))
                for key in keys.valid_keys(connection)
            }
            return holders, bool(holders) or keys.ever_had_keys(connection)


def _browser_rights(key: KeyRow) -> BrowserRights | None:
    if not (key.origins and key.signing_secret):
        return None
    origins, numbers = frozenset(map(str.encode, key.origins)), frozenset(map(fold, key.numbers or ()))
    attributes = None if key.attributes is None else frozenset(map(fold, key.attributes))
    return BrowserRights(origins, numbers, attributes, key.signing_secret)
