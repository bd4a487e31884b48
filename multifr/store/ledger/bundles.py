"""The stored form of both deltas and checkpoints."""

import io
import json
from dataclasses import dataclass
from typing import Self

from multifr.errors import Conflict

FORMAT = 1


@dataclass(frozen=True)
class Bundle:
    """A part of the ledger for each arm and stratum, and what is known of `impressions`.

    Every process numbers its deltas, and `serials` holds the last number of each process that the bundle includes.
    So a delta that arrives twice, or that a checkpoint holds already, is counted once.
    """

    serials: dict[str, int]
    by_arm: dict[str, bytes]
    impressions: bytes = b""

    def to_bytes(self) -> bytes:
        sizes = {arm: len(part) for arm, part in self.by_arm.items()}
        header = json.dumps({"format": FORMAT, "serials": self.serials, "sizes": sizes})
        return b"".join([header.encode(), b"\n", *self.by_arm.values(), self.impressions])

    @classmethod
    def from_bytes(cls, packed: bytes) -> Self:
        stream = io.BytesIO(packed)
        header = json.loads(stream.readline())
        if header["format"] > FORMAT:
            raise Conflict("The exposure ledger was written by a newer multifr. Upgrade this one.")
        by_arm = {arm: stream.read(size) for arm, size in header["sizes"].items()}
        return cls(header["serials"], by_arm, stream.read())
