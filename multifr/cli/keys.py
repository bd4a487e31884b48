"""The keys of a service or of a store, both in the form that the routes answer with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from multifr.cli.client import Client, Json, connect, require_data, segment
from multifr.service.keys import Key
from multifr.settings import Settings
from multifr.store.database import Database
from multifr.store.serving import keys
from multifr.store.store import Store


@dataclass
class ServedKeys:
    client: Client

    def create(self, request: keys.KeyRequest) -> Json:
        return self.client.call("POST", "/keys", request.model_dump())

    def revoke(self, key_id: str) -> Json:
        return self.client.call("DELETE", f"/keys/{segment(key_id)}")

    def list(self) -> list[Json]:
        return list(self.client.get("/keys")["keys"])


@dataclass
class StoredKeys:
    database: Database

    def create(self, request: keys.KeyRequest) -> Json:
        key, secret = keys.create_key(self.database, request)
        return _shown(key) | {"key": secret, "signing_secret": key.signing_secret}

    def revoke(self, key_id: str) -> Json:
        return _shown(keys.revoke_key(self.database, key_id))

    def list(self) -> list[Json]:
        with self.database.read() as connection:
            return [_shown(key) for key in keys.list_keys(connection)]


@contextmanager
def open_keys(*, creating: bool = False) -> Iterator[ServedKeys | StoredKeys]:
    settings = Settings.load()
    if settings.url:
        with connect(settings) as client:
            yield ServedKeys(client)
        return
    if not creating:
        require_data(settings)
    with Store.open(settings) as store:
        yield StoredKeys(store.records)


def _shown(key: keys.KeyRow) -> Json:
    return Key.model_validate(vars(key)).model_dump(mode="json")
