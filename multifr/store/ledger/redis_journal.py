"""The journal as a Redis stream. Its ids come from Redis's clock, so readers go on after it restarts empty."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from multifr.errors import InvalidInput, Unavailable

STREAM = "multifr:ledger"
_TIMEOUT_SECONDS = 2
# Ids never fall, so once Redis's clock has been far ahead they no longer tell a bundle's age.
_MOST_BUNDLES = 100_000


class RedisJournal:
    def __init__(self, url: str, retention_seconds: float, page: int) -> None:
        try:
            self._redis: Any = Redis.from_url(
                url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 1),
            )
            # The client passes any option of the URL on to its connections, which it makes only when it needs one.
            self._redis.connection_pool.make_connection()
        except TypeError as error:
            option = str(error).partition("argument ")[2]
            raise InvalidInput(f"MULTIFR_REDIS_URL has an unknown option ({option}). Use rediss:// for TLS.") from None
        except (ValueError, RedisError):
            raise InvalidInput(
                "MULTIFR_REDIS_URL must look like redis://:password@host:6379/0. Leave it unset to use SQL."
            ) from None
        self._retention_ms, self._page, self._last_id = int(retention_seconds * 1000), page, b"0-0"

    def append(self, bundles: Sequence[bytes]) -> None:
        with _outage_as_unavailable():
            ids = [self._redis.xadd(STREAM, {"bundle": bundle}, maxlen=_MOST_BUNDLES) for bundle in bundles]
            now_ms = int(ids[0].partition(b"-")[0])
            self._redis.xtrim(STREAM, minid=now_ms - self._retention_ms, approximate=False)

    def read(self) -> list[bytes]:
        with _outage_as_unavailable():
            entries = self._redis.xrange(STREAM, b"(" + self._last_id, count=self._page)
        if entries:
            self._last_id = entries[-1][0]
        return [fields[b"bundle"] for _, fields in entries]

    def close(self) -> None:
        self._redis.close()


@contextmanager
def _outage_as_unavailable() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise Unavailable(f"Redis is unavailable ({error}). Check MULTIFR_REDIS_URL and the server.") from error
