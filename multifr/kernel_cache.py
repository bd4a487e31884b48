"""A last place for Numba's compiled code, where neither the package's folder nor the user's home can be written to."""

from pathlib import Path

from numba.core.caching import UserWideCacheLocator

from multifr.settings import Settings


class DataFolderLocator(UserWideCacheLocator):
    def get_cache_path(self) -> str:
        home = Settings.load().home
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return str(home / "kernel-cache" / Path(super().get_cache_path()).name)
