"""Rewriting kept versions: once if an earlier release wrote them, and without the users who have been erased since.

A version keeps its name. Its new files go in a folder inside its own, and the old ones are removed after the commit.
"""

import logging
import time
from contextlib import suppress
from functools import partial
from secrets import randbelow

from sqlalchemy import ColumnElement, Connection, select, update

from multifr.errors import Conflict, NotFound, Unavailable
from multifr.ranking import FORMAT
from multifr.ranking.model import ServingModel
from multifr.store import schema
from multifr.store.changelog import logged
from multifr.store.clock import DAY
from multifr.store.store import Store
from multifr.store.training.heartbeat import heartbeat
from multifr.store.training.versions import get_version, list_versions
from multifr.store.users.erasure import erased_keys, last_erasure

logger = logging.getLogger(__name__)

_VERSION = schema.versions.c
_IS_OLD = _VERSION.format < FORMAT
_RETRY_SECONDS = 600


def rewrite_versions(store: Store) -> None:
    """Any number of processes may call this. A version is rewritten at most once a day, since it can be gigabytes."""
    with store.records.read() as records:
        erasure, kept = last_erasure(records), list_versions(records)
        behind = (_VERSION.position < erasure) & (_VERSION.scrubbed_to < erasure)
        due = (behind | _IS_OLD) & (_VERSION.scrubbed_at < time.time() - _pause(store))
        names = records.scalars(select(_VERSION.version).where(due).order_by(_VERSION.created_at.desc())).all()
    # A claim is short, so that another process soon takes over from one that is killed.
    lease = store.settings.job_lease_seconds
    for name in names:
        if not _put_off(store, name, lease, due):
            continue
        try:
            with heartbeat(partial(_put_off, store, name, lease), lease):
                done = _rewrite(store, name)
        except NotFound:
            continue
        except Exception as error:
            logger.error("Version %s could not be rewritten, and will be tried again. %s", name, error)
            _put_off(store, name, _RETRY_SECONDS)
        else:
            if done is not None:
                with store.records.write() as records:
                    _change(records, name, scrubbed_to=done, scrubbed_at=time.time())
    for version in kept:
        if version.revision:
            store.artifacts.remove_local_before(version.version, version.revision)


def convert_versions(store: Store) -> None:
    """At a start, ahead of serving. What fails here is left to `rewrite_versions`, which logs the cause."""
    with store.records.read() as records:
        names = records.scalars(select(_VERSION.version).where(_IS_OLD)).all()
    with suppress(Unavailable):
        for name in names:
            # It is a Conflict too if another process has come first, and removed the old files.
            with suppress(Conflict, NotFound):
                _rewrite(store, name)


def _pause(store: Store) -> float:
    return min(1, store.settings.keep_versions_days / 2) * DAY


def _change(records: Connection, name: str, *only: ColumnElement[bool], **values: object) -> bool:
    changing = update(schema.versions).where(_VERSION.version == name, *only).values(**values)
    return records.execute(changing).rowcount > 0


def _put_off(store: Store, name: str, seconds: float, *only: ColumnElement[bool]) -> bool:
    """Makes the version due again after so long."""
    with store.records.write() as records:
        return _change(records, name, *only, scrubbed_at=time.time() - _pause(store) + seconds)


def _rewrite(store: Store, name: str) -> int | None:
    """The position up to which its files now lack erased users, unless another process has come first."""
    with store.records.read() as records:
        version, erasure, keys = get_version(records, name), last_erasure(records), erased_keys(records)
    arrays, revision = store.artifacts.read(version.folder, version.checksum), version.revision
    if is_old := arrays["format"][0] < FORMAT:
        # It loads the compiled code, which most commands do not need.
        from multifr.store.training.old_formats import converted

    model = converted(arrays) if is_old else ServingModel.from_arrays(arrays)
    if (scrubbed := model.without_users(keys)) is not model or is_old:
        # Revisions must rise whatever the clock says, and no two processes may choose the same.
        revision = f"{max(int(time.time() * 1000), int(version.revision or 0) + 1 + randbelow(10**6)):013d}"
        checksum = store.artifacts.write(f"{name}/{revision}", scrubbed.to_arrays())
        with logged(store.records) as entry:
            unchanged = _VERSION.revision == version.revision
            committed = _change(entry.connection, name, unchanged, revision=revision, checksum=checksum)
        if not committed:
            store.artifacts.remove(f"{name}/{revision}")
            return None
    if revision:
        store.artifacts.remove_before(name, revision)
    with store.records.write() as records:
        _change(records, name, format=FORMAT)
    return erasure
