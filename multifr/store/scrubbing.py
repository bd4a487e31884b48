"""Rewriting the kept versions without the users who were erased after they were trained.

A version keeps its name. Its new files go in a folder inside its own, and the old ones are removed after the commit.
"""

import logging
import time

from sqlalchemy import ColumnElement, Connection, select, update

from multifr.errors import NotFound
from multifr.store import schema
from multifr.store.changelog import logged
from multifr.store.erasure import erased_keys, last_erasure
from multifr.store.store import Store
from multifr.store.versions import get_version, list_versions

logger = logging.getLogger(__name__)

_VERSION = schema.versions.c


def scrub_versions(store: Store) -> None:
    """Any number of processes may call this. A version is tried at most once a day, since it can be gigabytes."""
    pause = min(1, store.settings.keep_versions_days / 2) * 86_400
    with store.records.read() as records:
        erasure, kept = last_erasure(records), list_versions(records)
        behind = (_VERSION.position < erasure) & (_VERSION.scrubbed_to < erasure)
        due = behind & (_VERSION.scrubbed_at < time.time() - pause)
        names = records.scalars(select(_VERSION.version).where(due).order_by(_VERSION.created_at.desc())).all()
    for name in names:
        try:
            _scrub(store, name, due)
        except NotFound:
            continue
        except Exception as error:
            logger.error("Version %s still holds erased users, and will be tried again. %s", name, error)
    for version in kept:
        if version.revision:
            store.artifacts.remove_local_before(version.version, version.revision)


def _scrub(store: Store, name: str, due: ColumnElement[bool]) -> None:
    started = time.time()

    def change(connection: Connection, only: ColumnElement[bool], **values: object) -> bool:
        changing = update(schema.versions).where(_VERSION.version == name, only).values(**values)
        return connection.execute(changing).rowcount > 0

    with store.records.write() as records:
        if not change(records, due, scrubbed_at=started):
            return
    still_mine = _VERSION.scrubbed_at == started
    with store.records.read() as records:
        version, erasure, keys = get_version(records, name), last_erasure(records), erased_keys(records)
    model, revision = version.load(store.artifacts), version.revision
    if (scrubbed := model.without_users(keys)) is not model:
        revision = f"{started * 1000:.0f}"
        checksum = store.artifacts.write(f"{name}/{revision}", scrubbed.to_arrays())
        with logged(store.records) as entry:
            committed = change(entry.connection, still_mine, revision=revision, checksum=checksum)
        if not committed:
            store.artifacts.remove(f"{name}/{revision}")
            return
    if revision:
        store.artifacts.remove_before(name, revision)
    with store.records.write() as records:
        change(records, still_mine, scrubbed_to=erasure)
