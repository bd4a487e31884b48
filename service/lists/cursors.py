"""A cursor carries the items of the pages so far, so any replica can go on from it although lists are sampled."""

import base64
import zlib

import numpy as np

from multifr.data.arrays import Ints
from multifr.errors import InvalidInput

# At this depth a cursor still fits the 8 KiB that proxies allow a request line.
MAX_DEPTH = 1000
_REQUEST_ID_BYTES = 16


def _check(user_id: str | None, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32((user_id or "").encode())).to_bytes(4)


def write_cursor(user_id: str | None, first_page: str, shown: Ints) -> str | None:
    """`first_page` is its request id, by which the audit judges all the pages as one list."""
    if len(shown) > MAX_DEPTH:
        return None
    content = bytes.fromhex(first_page) + shown.astype("<i4", copy=False).tobytes()
    return base64.urlsafe_b64encode(_check(user_id, content) + content).rstrip(b"=").decode()


def read_cursor(user_id: str | None, cursor: str, n_items: int) -> tuple[str, Ints, int]:
    """Also how many search hits without a key were shown."""
    try:
        packed = base64.urlsafe_b64decode(cursor + "==")
        shown = np.frombuffer(packed, "<i4", offset=4 + _REQUEST_ID_BYTES)
    except ValueError:
        packed = b""
    if packed[:4] != _check(user_id, packed[4:]):
        raise InvalidInput("cursor: not one that this user's last page returned. Pass its next_cursor unchanged.")
    return packed[4 : 4 + _REQUEST_ID_BYTES].hex(), shown[(shown >= 0) & (shown < n_items)], int((shown < 0).sum())
