"""Routes for load balancers and supervisors."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from multifr.errors import Unavailable
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep

router = APIRouter(tags=["probes"])


class Health(BaseModel):
    status: Literal["ok"] = Field(examples=["ok"])


@router.get("/healthz", openapi_extra=needs(None))
async def health() -> Health:
    """The process is alive."""
    return Health(status="ok")


@router.get("/readyz", openapi_extra=needs(None))
async def readiness(runtime: RuntimeDep) -> Health:
    """The process can take traffic: it serves a model, or none has been trained and it is ready for data."""
    live = runtime.live
    if live.serving is None and (live.store_fault or live.records.activations):
        raise Unavailable("No version is loaded. GET /models and the log have the cause.")
    return Health(status="ok")
