"""How much one address may ask with browser keys."""

from array import array
from collections.abc import Callable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from time import monotonic

from starlette.types import Scope

PER_MINUTE = 1200
_SECONDS_EACH = 60 / PER_MINUTE
_SLOTS = 1 << 18
_PROXY_NETWORKS = [
    ip_network(network)
    for network in (
        *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "169.254.0.0/16"),
        *("::1", "fc00::/7", "fe80::/10"),
    )
]
_MOST_PROXIES = 8


class RateLimiter:
    """A token bucket for each address, kept as the time at which it is full again.

    Addresses are hashed into a fixed table, so no number of them takes more memory. Two rarely share a bucket.
    """

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock, self._full_at = clock, array("d", [-1e9]) * _SLOTS

    def wait(self, address: bytes) -> float:
        """The seconds until the address may ask again. It may now if they are not above 0."""
        return self._full_at[hash(address) % _SLOTS] + _SECONDS_EACH - 60 - self._clock()

    def charge(self, address: bytes, cost: int = 1) -> None:
        slot = hash(address) % _SLOTS
        self._full_at[slot] = max(self._full_at[slot], self._clock()) + cost * _SECONDS_EACH


def address_of(scope: Scope) -> bytes:
    """The nearest hop outside the private networks. What stands before it in X-Forwarded-For may be made up."""
    forwarded = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-for").decode("latin-1")
    hops = [*forwarded.split(",")[-_MOST_PROXIES:], (scope.get("client") or [""])[0]]
    nearest = b""
    for hop in reversed(hops):
        if (found := _read(hop.strip()[:64])) is None:
            break
        nearest, is_proxy = found
        if not is_proxy:
            break
    return nearest


@lru_cache(1024)
def _read(hop: str) -> tuple[bytes, bool] | None:
    """Some proxies add the port. One IPv6 subscriber has a whole /64."""
    host = hop[1:].partition("]")[0] if hop.startswith("[") else hop.partition(":")[0] if hop.count(":") == 1 else hop
    try:
        address: IPv4Address | IPv6Address = ip_address(host)
    except ValueError:
        return None
    address = getattr(address, "ipv4_mapped", None) or address
    return address.packed[:8], any(address in network for network in _PROXY_NETWORKS)
