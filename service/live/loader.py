"""Loads versions in the background, so that a slow or hanging artifact store holds up nothing else."""

import asyncio
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import structlog

from multifr.errors import MultifrError
from multifr.ranking.model import ServingModel
from multifr.service.live.records import Records
from multifr.service.live.serving import Serving
from multifr.store.artifacts import Artifacts
from multifr.store.training.versions import Version

_RETRY_SECONDS = 5
_DOWNLOAD_PATIENCE_SECONDS = 5

log = structlog.get_logger()


@dataclass
class _Attempt:
    outcome: asyncio.Future[ServingModel]
    checksum: str
    started_at: float = field(default_factory=time.monotonic)


class Loader:
    """`patience` is how long anyone should wait for a version. There is no limit unless it may need downloading."""

    def __init__(self, artifacts: Artifacts) -> None:
        self.faults: dict[str, str] = {}
        self.patience = _DOWNLOAD_PATIENCE_SECONDS if artifacts.remote else None
        self._artifacts = artifacts
        self._attempts: dict[str, _Attempt] = {}
        # By name and checksum, since a version's files change when erased users are taken out.
        self._models: WeakValueDictionary[tuple[str, str], ServingModel] = WeakValueDictionary()
        self._retry_at: dict[str, float] = {}
        # By the last `choose`, and whether each had finished.
        self._asked_for: dict[str, bool] = {}

    def load(self, version: Version) -> asyncio.Future[ServingModel]:
        """In a thread of its own: in a pool it would take a write's place, and keep the process from ending."""
        outcome: Future[ServingModel] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                outcome.set_result(version.load(self._artifacts))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="version-loader", daemon=True).start()
        return asyncio.wrap_future(outcome)

    def choose(self, records: Records, serving: Serving | None) -> dict[str, ServingModel]:
        """What can be served by now, with the default version first. Starts loading whatever should be."""
        self._asked_for.clear()
        loaded = serving.models if serving else {}
        pinned = {version.version: model for version in records.pinned if (model := self._poll(version, loaded))}
        default = self._default(records.activations, serving)
        for name in self._attempts.keys() - self._asked_for.keys():
            self.start_afresh(name)
        return default and default | pinned

    def under_way(self) -> dict[str, asyncio.Future[ServingModel]]:
        """Those that the last `choose` found unfinished."""
        return {name: self._attempts[name].outcome for name, finished in self._asked_for.items() if not finished}

    def start_afresh(self, name: str) -> None:
        """Forgets an attempt that hangs, or has failed."""
        self._retry_at.pop(name, None)
        self._asked_for.pop(name, None)
        if attempt := self._attempts.pop(name, None):
            attempt.outcome.cancel()

    def _default(self, activations: Sequence[Version], serving: Serving | None) -> dict[str, ServingModel]:
        """Where the active version cannot be loaded, the latest one before it serves."""
        awaited = None
        for version in activations:
            name = version.version
            if awaited and not self._may_stand_in(name, awaited, serving):
                continue
            if model := self._poll(version, serving.models if serving else {}):
                return {name: model}
            if name not in self.faults:
                if awaited:
                    break
                awaited = self._attempts[name]
        return {}

    def _may_stand_in(self, name: str, awaited: _Attempt, serving: Serving | None) -> bool:
        """While a later version loads: the one that serves or, if the download drags on, a copy on this machine."""
        if serving:
            return name == serving.version
        overdue = self.patience is not None and time.monotonic() - awaited.started_at > self.patience
        return overdue and name in self._artifacts.local_versions()

    def _poll(self, version: Version, loaded: Mapping[str, ServingModel]) -> ServingModel | None:
        """What is `loaded` serves on until the version's newer files are."""
        name = version.version
        is_current = name in loaded and loaded[name] is self._models.get((name, version.checksum))
        if is_current or time.monotonic() < self._retry_at.get(name, 0):
            return loaded.get(name)
        if name not in self._attempts or self._attempts[name].checksum != version.checksum:
            self.start_afresh(name)
            self._attempts[name] = _Attempt(self.load(version), version.checksum)
        outcome = self._attempts[name].outcome
        self._asked_for[name] = outcome.done()
        if not outcome.done():
            return loaded.get(name)
        if error := outcome.exception():
            del self._attempts[name]
            self._note_fault(name, error)
            return loaded.get(name)
        self.faults.pop(name, None)
        self._models[name, version.checksum] = outcome.result()
        return outcome.result()

    def _note_fault(self, name: str, error: BaseException) -> None:
        cause = str(error) if isinstance(error, MultifrError) else f"Version {name} cannot be read: {error!r}"
        if self.faults.get(name) != cause:
            log.error("version cannot be served", model_version=name, cause=cause)
        self.faults[name] = cause
        self._retry_at[name] = time.monotonic() + _RETRY_SECONDS
