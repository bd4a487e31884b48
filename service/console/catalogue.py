"""How much is stored, and how many ids are left out of lists for being in no catalogue."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from multifr.fairness.split import MAIN
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep
from multifr.store.database import Connection
from multifr.store.entities.listing import count_stored
from multifr.store.items import catalogue

_EXAMPLES = 5

router = APIRouter(tags=["data"])


class CatalogueState(BaseModel):
    catalogue_only: bool = Field(description="Whether lists hold only items from POST /items and files of items.")
    catalogued: int = Field(description="The available items that came that way.", examples=[3684])
    left_out: int = Field(description="The ids that only events name, while `catalogue_only`.", examples=[12])
    examples: list[str] = Field(description=f"The {_EXAMPLES} newest of those.", examples=[["POSTAGE", "null"]])
    provider: str | None = Field(description="The attribute that tells sellers apart in lists.", examples=["seller"])


class StoredTotals(BaseModel):
    interactions: int = Field(examples=[100_000])
    users: int = Field(examples=[943])
    guests: int = Field(examples=[120])
    items: int = Field(examples=[1682])
    available_items: int = Field(description="Those that lists may hold.", examples=[1500])


@router.get("/totals", openapi_extra=needs("admin"))
async def get_totals(runtime: RuntimeDep) -> StoredTotals:
    """How many interactions, users and items are stored."""
    return StoredTotals(**await runtime.read(count_stored))


@router.get("/catalogue", openapi_extra=needs("audit"))
async def get_catalogue(runtime: RuntimeDep) -> CatalogueState:
    """Whether ids that only events name are left out of lists, and how many those are."""
    serving = runtime.live.serving
    return await runtime.read(_state, serving.arms[MAIN].ranker.sampler.providers.attribute if serving else None)


def _state(connection: Connection, provider: str | None) -> CatalogueState:
    return CatalogueState(
        catalogue_only=catalogue.is_catalogue_only(connection),
        catalogued=catalogue.count_catalogued(connection),
        left_out=catalogue.count_left_out(connection),
        examples=catalogue.newest_left_out(connection, _EXAMPLES),
        provider=provider,
    )
