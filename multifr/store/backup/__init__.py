"""One file that holds a whole installation, whichever backends it runs on."""

from multifr.store.backup.restoring import restore
from multifr.store.backup.saving import back_up

__all__ = ["back_up", "restore"]
