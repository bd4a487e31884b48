"""This process's exposure ledgers, by arm and stratum, and its impressions, kept in step with the other processes'."""

import asyncio
import secrets
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress

import structlog

from multifr.errors import Conflict, Unavailable
from multifr.fairness.ledger import STRATA, Ledger
from multifr.service.live.impressions import Impressions
from multifr.store.ledger import checkpoints
from multifr.store.ledger.bundles import Bundle
from multifr.store.ledger.journal import PAGE, open_journal
from multifr.store.store import Store

_SYNC_SECONDS = 0.5
_CHECKPOINT_SECONDS = 30.0
_MAX_UNSENT = 16
_MAX_WRITERS = 1024
_MAX_LEDGERS = 32 * len(STRATA)
# Lists wait while these are settled.
_SETTLED_AT_ONCE = 100

log = structlog.get_logger()


class Ledgers:
    """Touches the ledgers only on the event loop, and the store only in threads.

    In an outage each process goes on pricing from its own traffic, and hands that to the others afterwards.
    """

    def __init__(self, store: Store, impressions: Impressions) -> None:
        self._impressions = impressions
        self.fault: str | None = None
        self._database, self._journal = store.traffic, open_journal(store)
        self._by_arm: OrderedDict[str, Ledger] = OrderedDict()
        self._name, self._serial = secrets.token_hex(8), 0
        self._merged: OrderedDict[str, int] = OrderedDict()
        self._unsent: deque[bytes] = deque(maxlen=_MAX_UNSENT)
        self._restored = self._changed = False
        self._next_checkpoint = 0.0
        self._closing = asyncio.Event()
        self._loop: asyncio.Task[None] | None = None

    def of(self, arm: str) -> Ledger:
        """Called from the thread that builds rankers."""
        if not self._restored:
            raise Unavailable(self.fault or "The exposure ledger is being loaded. Try again shortly.")
        return self._ledger(arm)

    def forget(self, user: int) -> None:
        for ledger in list(self._by_arm.values()):
            ledger.forget(user)
        self._changed = True

    async def start(self) -> None:
        await self.sync()
        self._loop = asyncio.create_task(self._keep_in_step())

    async def close(self) -> None:
        self._closing.set()
        if self._loop:
            await self._loop
        if self._restored:
            self._queue_delta()
            with suppress(Unavailable):
                await self._exchange()
            with suppress(Unavailable):
                await self._checkpoint()
        self._journal.close()

    async def sync(self) -> None:
        while self._impressions.settle(_SETTLED_AT_ONCE):
            await asyncio.sleep(0)
        try:
            if not self._restored:
                self._restore(await asyncio.to_thread(checkpoints.load, self._database))
            await self._exchange()
            self._report(None)
        except Unavailable as error:
            self._report(str(error))
        if self._changed and time.monotonic() >= self._next_checkpoint:
            # The database's outage is reported by whoever follows the records.
            with suppress(Unavailable):
                await self._checkpoint_in_turn()

    async def _keep_in_step(self) -> None:
        while not self._closing.is_set():
            try:
                await asyncio.wait_for(self._closing.wait(), _SYNC_SECONDS)
            except TimeoutError:
                try:
                    await self.sync()
                except Exception:
                    log.exception("sharing the ledger failed")

    def _report(self, fault: str | None) -> None:
        if fault and not self.fault:
            log.warning("cannot share the ledger", cause=fault)
        elif self.fault and not fault:
            log.info("the ledger is shared again")
        if bool(fault) != bool(self.fault):
            # The journal may be gone, and a process that starts now would miss what it held.
            self._next_checkpoint = 0.0
        self.fault = fault

    def _ledger(self, arm: str) -> Ledger:
        """The ledgers of arms that no policy has named for longest are dropped."""
        ledger = self._by_arm.get(arm) or self._by_arm.setdefault(arm, Ledger())
        self._by_arm.move_to_end(arm)
        if len(self._by_arm) > _MAX_LEDGERS:
            self._by_arm.popitem(last=False)
        return ledger

    def _restore(self, checkpoint: bytes | None) -> None:
        def adopt(bundle: Bundle) -> None:
            self._by_arm.update({arm: Ledger.from_bytes(part) for arm, part in bundle.by_arm.items()})
            self._merged.update(bundle.serials)
            if bundle.impressions:
                self._impressions.restore(bundle.impressions)

        if checkpoint is not None:
            _if_readable(checkpoint, adopt)
        self._restored = True

    def _queue_delta(self) -> None:
        deltas = {arm: delta for arm, ledger in list(self._by_arm.items()) if (delta := ledger.take_delta())}
        if (news := self._impressions.take_delta()) or deltas:
            self._serial += 1
            self._note_merged(self._name, self._serial)
            self._unsent.append(Bundle({self._name: self._serial}, deltas, news).to_bytes())

    async def _exchange(self) -> None:
        # While a delta waits, the ledgers sum up the next one, so an outage takes no more memory as it lasts.
        if not self._unsent:
            self._queue_delta()
        if self._unsent:
            await asyncio.to_thread(self._journal.append, list(self._unsent))
            self._unsent.clear()
        while True:
            page = await asyncio.to_thread(self._journal.read)
            for packed in page:
                _if_readable(packed, self._merge)
            if len(page) < PAGE:
                return

    def _merge(self, bundle: Bundle) -> None:
        ((writer, serial),) = bundle.serials.items()
        if serial > self._merged.get(writer, 0):
            self._note_merged(writer, serial)
            for arm, delta in bundle.by_arm.items():
                self._ledger(arm).merge(delta)
            if bundle.impressions:
                self._impressions.merge(bundle.impressions)

    def _note_merged(self, writer: str, serial: int) -> None:
        self._changed = True
        self._merged[writer] = serial
        self._merged.move_to_end(writer)
        if len(self._merged) > _MAX_WRITERS:
            self._merged.popitem(last=False)

    async def _checkpoint_in_turn(self) -> None:
        """A checkpoint is as large as the catalogue, so one process's does for all."""
        urgent, self._next_checkpoint = not self._next_checkpoint, time.monotonic() + _CHECKPOINT_SECONDS
        if urgent or not await asyncio.to_thread(checkpoints.saved_within, self._database, _CHECKPOINT_SECONDS / 2):
            await self._checkpoint()

    async def _checkpoint(self) -> None:
        # Nothing may be served between these lines: the serials must say exactly what the checkpoint holds.
        self._queue_delta()
        if not self._changed:
            return
        used = {arm: ledger.to_bytes() for arm, ledger in list(self._by_arm.items()) if ledger.lists}
        bundle = Bundle(dict(self._merged), used, self._impressions.to_bytes())
        await asyncio.to_thread(checkpoints.save, self._database, bundle.to_bytes())
        self._changed = False


def _if_readable(packed: bytes, use: Callable[[Bundle], None]) -> None:
    """Prices rebuild themselves from traffic, so a part that is damaged, or from a newer release, stops nothing."""
    try:
        use(Bundle.from_bytes(packed))
    except (Conflict, ValueError, KeyError) as error:
        log.warning("a part of the ledger cannot be read, and is left out", cause=str(error))
