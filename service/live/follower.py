"""Keeps a process's memory in step with the store."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import structlog

from multifr.data.arrays import Floats, Ints
from multifr.data.ids import Digests
from multifr.data.inventory import Inventory
from multifr.data.patch import Patch
from multifr.errors import Unavailable
from multifr.fairness.lists import Booking
from multifr.ranking.model import ServingModel
from multifr.ranking.warming import warm_up
from multifr.scoring.live import EventChanges
from multifr.scoring.pool import room_for_patches
from multifr.scoring.recount import Recount
from multifr.scoring.scorer import Scorer
from multifr.service.live.details import DetailsCache
from multifr.service.live.ids import ItemIds, NewIds, UserIds
from multifr.service.live.imports import UnreadImport
from multifr.service.live.impressions import Impressions
from multifr.service.live.ledgers import Ledgers
from multifr.service.live.loader import Loader
from multifr.service.live.records import Records, Update, read_update
from multifr.service.live.seen import LiveSeen
from multifr.service.live.serving import Serving
from multifr.service.live.sessions import Sessions
from multifr.store.changelog import IS_IMPORT, head
from multifr.store.database import Connection
from multifr.store.entities.members import ITEMS, USERS
from multifr.store.items.inventory import read_inventory, read_patch
from multifr.store.serving.updates import Span
from multifr.store.store import Store
from multifr.store.training.publishing import prune_cache
from multifr.store.training.versions import Version
from multifr.store.users.pseudonyms import Pseudonyms

_POLL_SECONDS = 0.25
_BEHIND_IMPORT_SECONDS = 0.15
# Lists wait while a patch is applied.
_MOST_PATCHED_AT_ONCE = 2000
# Targets that have drifted wait for a rebuild until this many times as long as the last one took has passed.
_RESTED_FOR = 50
# Patches leave terms' rarity and groups' offsets as they were, so replicas that were built at different times differ a
# little. A rebuild ends that, a second after the first patch for every so many items.
_ITEMS_A_PATCHED_SECOND = 50
# A recount waits so many times as long as the last one took. A list then finds a large catalogue's trends anew.
_RESTED_FOR_RECOUNT, _ITEMS_A_SECOND = 20, 50_000

log = structlog.get_logger()


class Live:
    """Reads and builds in threads, and applies the result in one step on the event loop.

    Writes wait on `catch_up`, so the slow work, versions and imports, has loops of its own.
    """

    # Read with the first version, since a request must not depend on the database. Until then no id is needed.
    pseudonyms: Pseudonyms
    users: UserIds
    items: ItemIds

    def __init__(self, store: Store) -> None:
        self.erased: set[int] = set()
        self.sessions = Sessions(self.erased, store.settings.guest_retention_days)
        self.records = Records()
        self.serving: Serving | None = None
        self.impressions = Impressions(self.erased, self._rebook)
        self.seen = LiveSeen()
        self.impressions.listeners.append(self.seen.report)
        self.ledgers = Ledgers(store, self.impressions)
        self.details = DetailsCache(store.records)
        self.loader = Loader(store.artifacts)
        self.store_fault: str | None = None
        self._store = store
        self._unread_imports: list[UnreadImport] = []
        self._meets_import = False
        self._reads_begun = self._last_read_applied = 0
        self._next_rebuild = self._next_recount = 0.0
        self._catching_up: set[asyncio.Task[None]] = set()
        self._log_lock, self._slow_lock = asyncio.Lock(), asyncio.Lock()
        self._loops: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        await self.ledgers.start()
        with suppress(Unavailable):
            await self.catch_up()
            await self.wait_for((*self.records.activations, *self.records.pinned))
        steps = self.catch_up, self._load_versions, self.settle
        self._loops = [asyncio.create_task(_repeat(step)) for step in steps]

    async def close(self) -> None:
        for loop in self._loops:
            loop.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)
        await self.ledgers.close()

    def require_serving(self) -> Serving:
        if self.serving is None:
            cause = self.store_fault or next(iter(self.loader.faults.values()), None)
            if self.records.activations and not cause:
                cause = "The active version is being loaded. Try again shortly."
            raise Unavailable(
                cause or "No model is active yet. Add interactions, then POST /train or run `multifr train`."
            )
        return self.serving

    async def wait_for(self, versions: Iterable[Version], *, patient: bool = False) -> None:
        """Until each serves, is not wanted or has failed to load, but no longer than the loader's patience.

        A caller who knows that the files are on this machine can be `patient`.
        """
        names = {version.version for version in versions}
        if not names or (self.serving and self._as_wanted(self.serving, names)):
            return
        deadline = None if patient else self.loader.patience and time.monotonic() + self.loader.patience
        while True:
            await self._load_versions()
            loading = [outcome for name, outcome in self.loader.under_way().items() if name in names]
            if not loading or (await asyncio.wait(loading, timeout=deadline and deadline - time.monotonic()))[1]:
                return

    async def start_afresh(self, name: str) -> None:
        """Not during a swap, after which `wait_for` would take a version that it waits for as given up."""
        async with self._slow_lock:
            self.loader.start_afresh(name)

    def _as_wanted(self, serving: Serving, names: set[str]) -> bool:
        active, pinned = self.records.activations[0].version, {version.version for version in self.records.pinned}
        return names & pinned <= serving.models.keys() and (active not in names or active == serving.version)

    async def catch_up(self) -> None:
        """Applies the writes that are committed by now. In an outage, serving goes on with what it has."""
        too_early = self._reads_begun
        async with self._log_lock:
            # Callers who wait together share one read.
            if self._last_read_applied > too_early:
                return
            self._reads_begun += 1
            try:
                update, new_ids, serving, patch = await asyncio.to_thread(self._read_update)
            except Unavailable as error:
                if self.store_fault is None:
                    log.warning("cannot follow the records", cause=str(error))
                self.store_fault = str(error)
                return
            finally:
                self._meets_import = False
            self.store_fault = None
            if update is not None:
                self._apply(update, new_ids)
            if update and serving and patch:
                serving.patch(patch, update.span.upto)
            self.serving, self._last_read_applied = serving, self._reads_begun

    async def catch_up_unless_importing(self) -> None:
        """A large import's items can take a second to read, and a write need not wait for that."""
        task = asyncio.create_task(self.catch_up())
        self._catching_up.add(task)
        task.add_done_callback(self._catching_up.discard)
        while not (await asyncio.wait([task], timeout=_BEHIND_IMPORT_SECONDS))[0]:
            if self._meets_import:
                return
        task.result()

    async def read_imports_of(self, user_ids: Iterable[str | None]) -> None:
        """Comes before these users' lists. Only just after an import has it anything to do."""
        if self._unread_imports and (named := list(filter(None, user_ids))):
            for unread in list(self._unread_imports):
                await unread.read_early(named)

    def read_items(self, connection: Connection) -> Inventory:
        """As they are now, but for their text and vectors. It takes time in step with the catalogue, in a thread."""
        serving = self.serving
        return read_inventory(connection, serving.inventory if serving else Inventory(), contents=False)

    def _read_update(self) -> tuple[Update | None, list[NewIds], Serving | None, Patch | None]:
        serving, new_ids, started = self.serving, [], time.thread_time()
        with self._store.records.read() as connection:
            span = Span.since(connection, self.records.position)
            self._meets_import = span.has_import
            update = read_update(
                connection, span, self.records, with_events=serving is not None, sessions_since=self.sessions.kept_since
            )
            update = update and replace(update, outdated_details=self.details.outdated_by(connection, span))
            if update and serving and span.has_members:
                # An import's users are left to `UnreadImport`.
                users = self.users.read_new(connection, update.span.written(USERS, ~IS_IMPORT))
                new_ids = [users, self.items.read_new(connection, span.written(ITEMS)) if span.has_items else {}]
            records = update.records if update else self.records
            due = serving and self._is_rebuild_due(serving)
            if serving is None or not (update or due):
                return update, new_ids, serving, None
            as_built = serving.reflects(records) and not due
            room = min(room_for_patches(serving.inventory.catalogue) - serving.patched, _MOST_PATCHED_AT_ONCE)
            if update and as_built and not span.has_items:
                return update, new_ids, serving, Patch({}, (), ())
            if update and as_built and (patch := read_patch(connection, update.span, serving.inventory, room)):
                return update, new_ids, serving, patch
            inventory = read_inventory(connection, serving.inventory)
        if as_built and serving.can_take(inventory):
            return update, new_ids, serving.with_numbers(inventory), None
        serving = Serving(records, inventory, serving.version, serving.models, serving.scorers, self.ledgers, serving)
        self._next_rebuild = time.monotonic() + _RESTED_FOR * (time.thread_time() - started)
        return update, new_ids, serving, None

    def _is_rebuild_due(self, serving: Serving) -> bool:
        now, patience = time.monotonic(), len(serving.inventory.catalogue.available) / _ITEMS_A_PATCHED_SECOND
        return now >= self._next_rebuild and (serving.bounds_outdated or now >= serving.first_patched_at + patience)

    def _apply(self, update: Update, new_ids: list[NewIds]) -> None:
        erased = set(update.erased_users) - self.erased
        self.erased.update(erased)
        for user in erased:
            self.ledgers.forget(user)
        if self.serving:
            self.users.remove(erased)
        if new_ids:
            self.users.add(new_ids[0])
            self.items.add(new_ids[1])
        self.details.forget(update.outdated_details)
        if update.span.has_undo:
            self.sessions.clear()
        self.sessions.remove(update.lost_sessions)
        self.sessions.add(update.sessions)
        if self.serving:
            new_users = new_ids[0] if new_ids and isinstance(new_ids[0], dict) else {}
            self.seen.follow_logins(update, new_users, self.pseudonyms)
        self.seen.follow_erasures(update, erased)
        scorers = self._scorers()
        if update.has_import:
            self._unread_imports.append(UnreadImport(self._store.records, update.span, self.users, scorers))
        if update.events is not None:
            for scorer in scorers:
                scorer.follow(update.events)
            for unread in self._unread_imports:
                unread.leave_out(update.events.rewritten)
        self.records = update.records

    async def _load_versions(self) -> None:
        async with self._slow_lock:
            while not await self._swap_versions():
                pass

    async def settle(self) -> None:
        """Takes in imports, and then makes the scores those that a new process would have."""
        taken_in = []
        while self._unread_imports:
            await self._unread_imports[0].read(self._scorers)
            taken_in.append(self._unread_imports.pop(0).span.upto)
        stale = [scorer for scorer in self._scorers() if scorer.needs_recount]
        if stale and (taken_in or time.monotonic() >= self._next_recount):
            rest = 0.0
            for scorer in stale:
                with scorer.recounting() as (count, adopt):
                    counted, seconds = await asyncio.to_thread(_timed, count)
                    adopt(counted)
                rest += _RESTED_FOR_RECOUNT * seconds + len(scorer.model.factors.items) / _ITEMS_A_SECOND
            self._next_recount = time.monotonic() + rest
        for position in taken_in:
            log.info("import is taken in", position=position)

    def _rebook(self, arm: str, booking: Booking, items: Ints, changes: Floats) -> None:
        if self.serving and arm in self.serving.arms:
            self.serving.arms[arm].ranker.sampler.rebook(booking, items, changes)

    def _scorers(self) -> list[Scorer]:
        return list(self.serving.scorers.values()) if self.serving else []

    async def _swap_versions(self) -> bool:
        """False if other versions came to be wanted meanwhile: a caller may have been told that those serve."""
        records, serving = self.records, self.serving
        models = self.loader.choose(records, serving)
        active = next(iter(models), None)
        kept = {name: serving.scorers[name] for name in models if serving and serving.models.get(name) is models[name]}
        if active is None or (serving and serving.version == active and {*serving.models} == {*models} == {*kept}):
            return True
        new = {
            v.version: v for v in (*records.activations, *records.pinned) if v.version in models.keys() - kept.keys()
        }
        scorers = {name: await asyncio.to_thread(self._scorer, models[name], new[name], records) for name in new}
        ids = await asyncio.to_thread(self._ids, models.values())
        async with self._log_lock:
            if _wanted(self.records) != _wanted(records):
                return False
            events = await asyncio.to_thread(self._read_events, Span(records.position, self.records.position))
            for scorer in scorers.values():
                await asyncio.to_thread(scorer.follow, events)
            self.serving = await asyncio.to_thread(self._serving, active, models, kept | scorers, ids, records.position)
            self.users, self.items = ids
        log.info("version is serving", model_version=active)
        await asyncio.to_thread(prune_cache, self._store)
        return True

    def _scorer(self, model: ServingModel, version: Version, records: Records) -> Scorer:
        try:
            warm_up(model)
        except Exception:
            # The service must still start, or nobody could activate another version.
            log.exception("version cannot draw a list", model_version=version.version)
        self.pseudonyms = self._store.pseudonyms
        scorer = Scorer(model.scoring)
        scorer.histories.apply(self._read_events(Span(version.position, records.position)))
        scorer.recount()
        return scorer

    def _ids(self, models: Iterable[ServingModel]) -> tuple[UserIds, ItemIds]:
        """On the latest that a served version has, so that no other version's files stay mapped."""
        stored = max(
            (model.ids for model in models if model.ids),
            key=lambda ids: ids.users.complete_to + ids.items.complete_to,
            default=None,
        )
        digests = Digests(self._store.pseudonyms.secret)
        both = UserIds(digests, stored, self.erased), ItemIds(digests, stored)
        with self._store.records.read() as connection:
            for ids in both:
                ids.add(ids.read_new(connection))
        return both

    def _serving(
        self,
        active: str,
        models: dict[str, ServingModel],
        scorers: dict[str, Scorer],
        ids: tuple[UserIds, ItemIds],
        ids_read_after: int,
    ) -> Serving:
        """On the active version's own inventory, which the workers share, where a patch brings that up to date."""
        previous, stored = self.serving, models[active].inventory
        inventory = stored.unpacked() if stored else previous.inventory if previous else Inventory()
        parts = active, models, scorers, self.ledgers, previous
        with self._store.records.read() as connection:
            # Up to the head, since a member that is written again is no longer among an earlier span's.
            position, patch = head(connection), None
            for each in ids:
                each.add(each.read_new(connection, Span(ids_read_after, position).written(each.side)))
            if stored and len(stored.available) >= max(model.n_items for model in models.values()):
                room = room_for_patches(inventory.catalogue)
                patch = read_patch(connection, Span(inventory.position, position), inventory, room)
            if patch is None:
                inventory = read_inventory(connection, inventory)
        serving = Serving(self.records, inventory, *parts)
        if patch:
            serving.patch(patch, position)
        return serving

    def _read_events(self, span: Span) -> EventChanges:
        return self._store.records.fetch(span.events)


def _timed(count: Callable[[], Recount]) -> tuple[Recount, float]:
    started = time.thread_time()
    return count(), time.thread_time() - started


def _wanted(records: Records) -> list[list[str]]:
    return [[version.version for version in versions] for versions in (records.activations, records.pinned)]


async def _repeat(step: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        try:
            await step()
        except Unavailable:
            # The loop that follows the log reports the outage.
            continue
        except Exception:
            log.exception("following the store failed")
