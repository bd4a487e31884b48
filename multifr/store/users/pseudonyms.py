"""The number that stands for an id which must not be stored: an erased user's, or a stranger's in the list log."""

import hashlib
from dataclasses import dataclass, field
from typing import Self

from sqlalchemy import Connection, select

from multifr.store.schema import id_secret


@dataclass(frozen=True)
class Pseudonyms:
    """Keyed with the installation's own secret, so that they match nothing that is stored anywhere else."""

    secret: bytes = field(repr=False)

    @classmethod
    def read(cls, records: Connection) -> Self:
        return cls(records.execute(select(id_secret.c.secret)).scalar_one())

    def of(self, user_id: str) -> int:
        return self.keyed(_number(hashlib.sha256(user_id.encode()).digest()))

    def keyed(self, bare: int) -> int:
        """From the number of the id's SHA-256, which is all that older data has."""
        return _number(hashlib.blake2b((-2 - bare).to_bytes(8), key=self.secret, digest_size=8).digest())


def _number(digest: bytes) -> int:
    """It can stand where a key would, since it is below the -1 of guests."""
    return -2 - (int.from_bytes(digest[:8]) >> 2)
