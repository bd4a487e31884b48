"""API keys. Only their hashes are kept, and a revoked key keeps its row.

A browser's key is public. It comes with a signing secret, which must be kept whole to check users' tokens.
"""

import hashlib
import re
import secrets
import time
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator
from sqlalchemy import JSON, Column, Connection, Double, LargeBinary, Table, Text, func, insert, select, update

from multifr.errors import Conflict, NotFound
from multifr.store.database import Database
from multifr.store.rows import MAX_ATTRIBUTES, MAX_ID_LENGTH, MAX_NUMBERS, NO_NUL, Attribute, Strict
from multifr.store.schema import RECORDS

KeyScope = Literal["recommend", "write", "audit", "admin", "browser"]
MAX_KEYS = 1000
MAX_ORIGINS = 100

api_keys = Table(
    "api_keys",
    RECORDS,
    Column("key_id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("scopes", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
    Column("hash", LargeBinary, nullable=False),
    Column("group", Text),
    Column("origins", JSON(none_as_null=True)),
    Column("numbers", JSON(none_as_null=True)),
    Column("attributes", JSON(none_as_null=True)),
    Column("signing_secret", Text),
)

_VALID = api_keys.c.revoked_at.is_(None)
_ORIGIN = re.compile(r"(https?)://([a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def _as_browsers_send_it(origin: str) -> str:
    if not (found := _ORIGIN.fullmatch(origin.strip().lower())) or int(found[3] or 0) > 65_535:
        raise ValueError("write it as https://shop.example or http://localhost:3000: in ASCII, with no path and no *")
    scheme, host, port = found[1], found[2], int(found[3] or _DEFAULT_PORTS[found[1]])
    return f"{scheme}://{host}" if port == _DEFAULT_PORTS[scheme] else f"{scheme}://{host}:{port}"


Origin = Annotated[str, StringConstraints(max_length=300), AfterValidator(_as_browsers_send_it)]


class KeyRequest(Strict):
    name: Annotated[str, StringConstraints(min_length=1, max_length=100, pattern=NO_NUL)] = Field(
        description="Who holds the key.", examples=["storefront"]
    )
    scopes: list[KeyScope] = Field([], max_length=4, examples=[["recommend", "write"]])
    group: Annotated[str, StringConstraints(max_length=2 * MAX_ID_LENGTH, pattern=NO_NUL)] | None = Field(
        None, description="ATTRIBUTE:GROUP. The key then opens this seller's report, and nothing else.", examples=[None]
    )
    origins: list[Origin] | None = Field(
        None, max_length=MAX_ORIGINS, description="For the scope `browser`: the sites that use it.", examples=[None]
    )
    numbers: list[Attribute] | None = Field(
        None,
        max_length=MAX_NUMBERS,
        description="For the scope `browser`: the items' numbers that it may read and filter by. By default `price`.",
        examples=[None],
    )
    attributes: list[Attribute] | None = Field(
        None,
        max_length=MAX_ATTRIBUTES,
        description="For the scope `browser`: the items' attributes that it may filter by. By default all.",
        examples=[None],
    )

    @field_validator("group")
    @classmethod
    def _attribute_and_label(cls, group: str | None) -> str | None:
        if group is not None and not all(part.strip() for part in group.partition(":")):
            raise ValueError("give ATTRIBUTE:GROUP, such as provider:indie")
        return group

    @model_validator(mode="after")
    def _scopes_or_group(self) -> Self:
        if self.group is None and not self.scopes:
            raise ValueError("give at least one of scopes, or a group")
        if self.group is not None and set(self.scopes) - {"audit"}:
            raise ValueError("a key with a group opens only that group's report. Leave scopes out")
        return self

    @model_validator(mode="after")
    def _for_browsers_or_not(self) -> Self:
        if "browser" not in self.scopes:
            for name in ("origins", "numbers", "attributes"):
                if getattr(self, name) is not None:
                    raise ValueError(f"only a key with the scope browser has {name}")
        elif set(self.scopes) != {"browser"}:
            raise ValueError("a browser's key is public, so it can have no other scopes")
        elif not self.origins:
            raise ValueError("a browser's key needs origins, such as https://shop.example")
        elif self.numbers is None:
            self.numbers = ["price"]
        return self


@dataclass(frozen=True)
class KeyRow:
    key_id: str
    name: str
    scopes: list[KeyScope]
    created_at: float
    revoked_at: float | None
    hash: bytes
    group: str | None = None
    origins: list[str] | None = None
    numbers: list[str] | None = None
    attributes: list[str] | None = None
    signing_secret: str | None = field(default=None, repr=False)


def hashed(secret: bytes) -> bytes:
    """A key is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret).digest()


def create_key(database: Database, request: KeyRequest) -> tuple[KeyRow, str]:
    """Returns the secret too, which cannot be read again."""
    key_id = secrets.token_hex(6)
    secret = f"mfr_{key_id}_{secrets.token_urlsafe(32)}"
    # A seller's key has no scope, so whatever does not know of groups refuses it.
    scopes = [] if request.group else list(dict.fromkeys(request.scopes))
    limits = request.model_dump(exclude={"name", "scopes"})
    signing = f"mfs_{secrets.token_urlsafe(32)}" if request.origins else None
    key = KeyRow(
        key_id, request.name, scopes, time.time(), None, hashed(secret.encode()), **limits, signing_secret=signing
    )
    with database.write() as connection:
        if connection.execute(select(func.count()).where(_VALID)).scalar_one() >= MAX_KEYS:
            raise Conflict(f"There are {MAX_KEYS} valid keys already. Revoke some.")
        connection.execute(insert(api_keys), vars(key))
    return key, secret


def revoke_key(database: Database, key_id: str) -> KeyRow:
    revoke = update(api_keys).where(api_keys.c.key_id == key_id)
    revoke = revoke.values(revoked_at=func.coalesce(api_keys.c.revoked_at, time.time()), signing_secret=None)
    with database.write() as connection:
        row = connection.execute(revoke.returning(api_keys)).mappings().one_or_none()
    if row is None:
        # The id is not quoted, since it may be a whole key that was given by mistake.
        raise NotFound("There is no key with this key_id. `multifr keys list` and GET /keys show the ids.")
    return KeyRow(**row)


def list_keys(connection: Connection) -> list[KeyRow]:
    """Oldest first, revoked ones included."""
    return [KeyRow(*row) for row in connection.execute(select(api_keys).order_by(api_keys.c.created_at))]


def valid_keys(connection: Connection) -> list[KeyRow]:
    return [KeyRow(*row) for row in connection.execute(select(api_keys).where(_VALID))]


def ever_had_keys(connection: Connection) -> bool:
    return connection.scalar(select(api_keys.c.key_id).limit(1)) is not None
