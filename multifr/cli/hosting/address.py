"""Where a data folder's services listen.

A service locks a file that is named after its address, once it holds the port. The system drops the lock when the
process ends, however it ends, so a locked file cannot point at another installation that has since taken the port.
"""

import fcntl
import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from multifr.errors import Conflict
from multifr.settings import Settings

_FOLDER = "addresses"
_REACHED_AT = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes a free one. Callers who come before the service is up wait in the socket's queue."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Conflict(f"Cannot listen on {host}, port {port}: {cause}. Choose another address or --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = _REACHED_AT.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def announced(settings: Settings, url: str) -> Iterator[None]:
    path = settings.home / _FOLDER / f"{_installation(settings)}@{url.removeprefix('http://')}"
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as sign:
        fcntl.flock(sign, fcntl.LOCK_EX)
        yield


def running_services(settings: Settings) -> list[str]:
    signs = sorted((settings.home / _FOLDER).glob(f"{_installation(settings)}@*"))
    return [f"http://{sign.name.partition('@')[2]}" for sign in signs if is_locked(sign)]


def is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _installation(settings: Settings) -> str:
    """Machines and containers may share a folder, and so may services on different databases."""
    database = settings.database_url.get_secret_value() if settings.database_url else ""
    return hashlib.sha256(f"{socket.gethostname()} {database}".encode()).hexdigest()[:8]
