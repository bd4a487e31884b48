"""Routes for training jobs."""

from datetime import datetime
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Body, Query
from pydantic import BaseModel, Field

from multifr.data.groups import POPULARITY, fold
from multifr.errors import InvalidInput
from multifr.recipe import Recipe
from multifr.service.paths import PathId
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep
from multifr.store.database import Connection
from multifr.store.entities.members import ITEMS, USERS, stored_attributes
from multifr.store.training import jobs

router = APIRouter(tags=["training"])


class Job(BaseModel):
    job_id: str = Field(examples=["9f3c2a7be41d4c0e8a55d1f06b7c9e12"])
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"] = Field(
        description="A job whose trainer has died is queued again.", examples=["running"]
    )
    progress: float = Field(description="From 0 to 1.", examples=[0.4])
    stage: str | None = Field(examples=["fitting the backbone"])
    model_version: str | None = Field(description="Set once the job has succeeded.")
    note: str | None = Field(description="Why the version was not activated, if it was not.")
    error: str | None = Field(description="Why the job failed, if it did.")
    attempts: int = Field(examples=[1])
    scheduled: bool = Field(description="Whether the schedule queued it.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, job: jobs.JobRow) -> Self:
        published = job.model_version if job.status == "succeeded" else None
        derived = {"job_id": job.id, "attempts": job.attempt, "scheduled": job.scheduled_for is not None}
        return cls.model_validate(vars(job) | derived | {"model_version": published})


class Jobs(BaseModel):
    jobs: list[Job]


def _with_stored_spellings(connection: Connection, recipe: Recipe) -> Recipe:
    """Refuses an unknown attribute now, rather than in a job that fails later."""
    attributes = {
        "consumer_groups": stored_attributes(connection, USERS),
        "producer_groups": stored_attributes(connection, ITEMS) | {POPULARITY: POPULARITY},
    }
    spelled = {}
    for field, known in attributes.items():
        if names := getattr(recipe, field):
            if unknown := [name for name in names if fold(name) not in known]:
                choices = ", ".join(known.values()) or "none"
                raise InvalidInput(f"{field}: there is no attribute {unknown[0]!r}. The stored ones are: {choices}.")
            spelled[field] = [known[fold(name)] for name in names]
    return recipe.model_copy(update=spelled)


@router.post("/train", status_code=202, openapi_extra=needs("admin"))
async def start_training(runtime: RuntimeDep, recipe: Annotated[Recipe | None, Body(examples=[{}])] = None) -> Job:
    """Queues a job, which a trainer process runs. The defaults need no tuning."""
    recipe = await runtime.read(_with_stored_spellings, recipe or Recipe())
    return Job.of(await runtime.write(jobs.enqueue, recipe.model_dump(mode="json")))


@router.get("/train", openapi_extra=needs("audit"))
async def list_jobs(runtime: RuntimeDep, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Jobs:
    """The latest jobs, newest first."""
    return Jobs(jobs=[Job.of(job) for job in await runtime.read(jobs.list_jobs, limit)])


@router.get("/train/{job_id}", openapi_extra=needs("audit"))
async def get_job(job_id: PathId, runtime: RuntimeDep) -> Job:
    """A job's progress. Once it says `succeeded`, the version is published."""
    job = await runtime.read(jobs.get_job, job_id)
    if job.status == "succeeded":
        # The caller's next request will be for a list from that version.
        live = runtime.live
        await live.catch_up()
        await live.wait_for(version for version in live.records.activations if version.version == job.model_version)
    return Job.of(job)


@router.delete("/train/{job_id}", openapi_extra=needs("admin"))
async def cancel_job(job_id: PathId, runtime: RuntimeDep) -> Job:
    """Cancels a queued or running job. It publishes nothing."""
    return Job.of(await runtime.write(jobs.cancel, job_id))
