"""What must leave the store in time, whether or not anybody trains: erased users, idle guests, and what undos need."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from multifr.errors import MultifrError
from multifr.store.backup.restoring import remove_unrestored
from multifr.store.store import Store
from multifr.store.timekeeping import watch_clock
from multifr.store.training.partitioning import forget_rewrites, tidy_snapshot
from multifr.store.training.rewriting import rewrite_versions
from multifr.store.undo.expiry import expire_imports
from multifr.store.undo.undoing import resume_undo
from multifr.store.users.guests import expire_guests

_LOOK_EVERY_SECONDS = 5


@contextmanager
def forgetting(store: Store) -> Iterator[None]:
    """In the background, for as long. Any number of serving processes and workers may do so at once."""
    stopped = threading.Event()

    def keep_forgetting() -> None:
        expired_to = 0
        with suppress(MultifrError):
            watch_clock(store)
        while not stopped.wait(_LOOK_EVERY_SECONDS):
            # Whoever follows the records reports their outage.
            with suppress(MultifrError):
                watch_clock(store)
                expired_to = expire_guests(store.records, store.settings.guest_retention_days, expired_to)
                rewrite_versions(store)
                tidy_snapshot(store)
                forget_rewrites(store)
                remove_unrestored(store)
                resume_undo(store.records, stopped.is_set)
                expire_imports(store.records)

    # A daemon, so that a hanging artifact store cannot keep the process from ending.
    threading.Thread(target=keep_forgetting, name="forgetting", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
