"""The commands' way to a service: the one at MULTIFR_URL, the one on this data folder, or a temporary one."""

import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import SecretStr

from multifr.cli.hosting.address import listen, running_services, url_of
from multifr.cli.hosting.child import child_service, log_path
from multifr.cli.terminal import inert, working
from multifr.errors import Conflict, InvalidInput, MultifrError, NotFound, Unavailable
from multifr.settings import Settings

Json = dict[str, Any]

_ERRORS: dict[int, type[MultifrError]] = {404: NotFound, 409: Conflict, 503: Unavailable}
_TIMEOUT = httpx.Timeout(300, connect=10)
_LOCAL_HOSTS = ("127.0.0.1", "::1", "localhost")


def segment(text: str) -> str:
    """An id as one step of a path. Dots are escaped, or the id `..` would be read as a step back."""
    return quote(text, safe="", errors="surrogateescape").replace(".", "%2E")


class Client:
    def __init__(self, url: str, key: SecretStr | None, remedy: str, *, temporary: bool = False) -> None:
        """`remedy` says what to do when nothing answers."""
        self.temporary, self._remedy = temporary, remedy
        address = _parse(url)
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self._http = httpx.Client(
            base_url=address,
            headers=_authorization(key),
            timeout=_TIMEOUT,
            # A proxy named in the environment is for other machines.
            trust_env=address.host not in _LOCAL_HOSTS,
        )

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, **parameters: Any) -> Json:
        return self.call("GET", path, **parameters)

    def call(self, method: str, path: str, body: Json | None = None, **parameters: Any) -> Json:
        reply = self.request(method, path, body, **parameters)
        if reply.headers.get("content-type") != "application/json":
            raise self._not_ours(reply)
        return dict(reply.json())

    def request(self, method: str, path: str, body: Json | None = None, **parameters: Any) -> httpx.Response:
        """Parameters that are None are left out."""
        given = {name: value for name, value in parameters.items() if value is not None}
        try:
            request = self._http.build_request(method, path, json=body, params=given)
        except (ValueError, httpx.InvalidURL) as error:
            raise InvalidInput(f"An option's value cannot be sent: {inert(str(error))}.") from error
        try:
            reply = self._http.send(request)
        except httpx.TransportError as error:
            cause = str(error) or "no reply"
            raise Unavailable(f"No service answers at {self.url} ({cause}). {self._remedy}") from error
        if reply.is_success:
            return reply
        if reply.headers.get("content-type") != "application/problem+json":
            raise self._not_ours(reply)
        if reply.status_code == 401:
            raise InvalidInput(f"The service at {self.url} needs a key. Set MULTIFR_API_KEY to one that it accepts.")
        raise _ERRORS.get(reply.status_code, InvalidInput)(inert(reply.json()["detail"]))

    def _not_ours(self, reply: httpx.Response) -> Unavailable:
        return Unavailable(f"{self.url} answered {reply.status_code}, but not as multifr does. {self._remedy}")


@contextmanager
def connect(settings: Settings, *, trainer: bool = False) -> Iterator[Client]:
    """`trainer` says whether a temporary service needs one."""
    connection: AbstractContextManager[Client]
    if settings.url:
        remedy = "Check MULTIFR_URL, or start the service with `multifr serve`."
        connection = closing(Client(settings.url, settings.api_key, remedy))
    elif running := running_services(settings):
        connection = closing(Client(running[0], settings.api_key, "It is stopping or has failed; see its log."))
    else:
        connection = _temporary(settings, trainer)
    with connection as client:
        yield client


def require_data(settings: Settings) -> None:
    if not settings.has_data:
        raise NotFound(
            f"There is no data in {settings.home}. Run `multifr import` first, set MULTIFR_HOME to your data folder, "
            "or set MULTIFR_URL to a running service."
        )


@contextmanager
def _temporary(settings: Settings, trainer: bool) -> Iterator[Client]:
    """It is this command's alone: it has a key of its own, and no other command is told of it."""
    if settings.database_url:
        raise Unavailable("No service of this database runs here. Set MULTIFR_URL to one, or start `multifr serve`.")
    require_data(settings)
    listener, key = listen("127.0.0.1", 0), SecretStr(secrets.token_urlsafe(32))
    client = Client(url_of(listener), key, f"The cause is in {log_path(settings)}.", temporary=True)
    with child_service(settings.model_copy(update={"api_key": key}), listener, trainer=trainer), closing(client):
        with working(f"Opening {settings.home}"):
            client.get("/healthz")
        yield client


def _parse(url: str) -> httpx.URL:
    fault = InvalidInput("MULTIFR_URL must be an address such as http://127.0.0.1:8000.")
    try:
        address = httpx.URL(url.strip())
    except httpx.InvalidURL:
        raise fault from None
    if address.scheme not in ("http", "https") or not address.host:
        raise fault
    return address


def _authorization(key: SecretStr | None) -> dict[bytes, bytes]:
    if key is None:
        return {}
    text = key.get_secret_value().strip()
    # httpx would quote the key in its own complaint.
    if not text or not text.isprintable():
        raise InvalidInput("MULTIFR_API_KEY is blank or holds a control character. Copy the key again.")
    return {b"Authorization": f"Bearer {text}".encode()}
