"""Routes for API keys."""

from datetime import datetime

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from multifr.service.access import CallerDep
from multifr.service.paths import PathId
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep
from multifr.store.serving import keys
from multifr.store.serving.keys import KeyRequest

router = APIRouter(tags=["keys"])


class Key(BaseModel):
    key_id: str = Field(examples=["3fa81c07d2be"])
    name: str = Field(examples=["storefront"])
    scopes: list[keys.KeyScope] = Field(examples=[["recommend", "write"]])
    group: str | None = Field(description="Of a seller's key, which has no scopes.", examples=[None])
    origins: list[str] | None = Field(description="Of a browser's key.", examples=[None])
    numbers: list[str] | None = Field(description="Those that a browser's key may read.", examples=[None])
    attributes: list[str] | None = Field(description="Those that it may filter by, if not all.", examples=[None])
    created_at: datetime
    revoked_at: datetime | None


class NewKey(Key):
    key: str = Field(description="Shown only now.", examples=["mfr_3fa81c07d2be_…"])
    signing_secret: str | None = Field(
        description="Of a browser's key, and shown only now. Your server signs users' tokens with it.", examples=[None]
    )


class Keys(BaseModel):
    keys: list[Key]


class OwnKey(BaseModel):
    name: str = Field(examples=["auditor"])
    scopes: list[keys.KeyScope] = Field(description="With those that `admin` includes.", examples=[["audit"]])


@router.get("/key", openapi_extra=needs("audit"))
async def get_own_key(caller: CallerDep) -> OwnKey:
    """What the caller's own key allows."""
    included: list[keys.KeyScope] = ["recommend", "write", "audit"] if "admin" in caller.scopes else []
    return OwnKey(name=caller.name, scopes=sorted({*caller.scopes, *included}))


@router.post("/keys", status_code=201, openapi_extra=needs("admin"))
async def create_key(body: KeyRequest, runtime: RuntimeDep, response: Response) -> NewKey:
    """Makes a key. From the first one on, every caller needs a key, also after all have been revoked."""
    key, secret = await runtime.write(keys.create_key, body)
    await runtime.keyring.refresh()
    response.headers["Cache-Control"] = "no-store"
    return NewKey.model_validate(vars(key) | {"key": secret})


@router.get("/keys", openapi_extra=needs("admin"))
async def list_keys(runtime: RuntimeDep) -> Keys:
    """Every stored key, without its secret. MULTIFR_API_KEY is not among them."""
    return Keys(keys=[Key.model_validate(vars(key)) for key in await runtime.read(keys.list_keys)])


@router.delete("/keys/{key_id}", openapi_extra=needs("admin"))
async def revoke_key(key_id: PathId, runtime: RuntimeDep) -> Key:
    """Revokes a key: here at once, and on every replica within two seconds."""
    key = await runtime.write(keys.revoke_key, key_id)
    await runtime.keyring.refresh()
    return Key.model_validate(vars(key))
