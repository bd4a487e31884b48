"""Routes for model versions."""

from datetime import datetime
from typing import Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from multifr.errors import Conflict, MultifrError, Unavailable
from multifr.fairness.split import MAIN
from multifr.service.live.follower import Live
from multifr.service.paths import PathId
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep
from multifr.store.training import versions

router = APIRouter(tags=["models"])


class Model(BaseModel):
    version: str = Field(examples=["20260105-030012-4be1a7"])
    active: bool = Field(description="Whether this is the version that serves.")
    arms: list[str] = Field(description="The A/B arms whose users it serves now.", examples=[[]])
    created_at: datetime
    metrics: dict[str, float | None] = Field(
        description="On held-out data, at k = 20.",
        examples=[{"ndcg": 0.34, "fair_ndcg": 0.33, "popularity_ndcg": 0.17}],
    )
    error: str | None = Field(description="Why it could not be loaded, if that was tried and failed.")


class Models(BaseModel):
    models: list[Model]


class ModelCard(Model):
    """A version, with how it was trained and chosen."""

    model_config = ConfigDict(extra="allow")

    recipe: dict[str, Any] = Field(description="The body of POST /train, with its defaults.")
    data: dict[str, Any] = Field(description="The snapshot's sizes.")
    backbone: dict[str, Any] = Field(description="The backbone, and the settings chosen for it.")
    judged_on: Literal["future", "random"] = Field("random", description="The newest events, or if undated a sample.")
    goal_events: list[str] = Field([""], description="The event types that it predicts; empty text for no type.")
    repeats: bool = Field(False, description="Whether users choose things again, which `repeats=auto` follows.")
    rules: list[dict[str, Any]] = Field(
        [], description="Simple rules' `name` and `ndcg` on the same events, best first."
    )
    signals: list[dict[str, Any]] = Field(
        [], description="Each signal's `name`, `ndcg_alone`, `adds_ndcg` beside the others, and whether it is `used`."
    )
    ranker: dict[str, Any] = Field(
        {"name": "linear", "adds_ndcg": None},
        description="What combines the signals: its `name` is `linear`, or `network` with the `adds_ndcg` of that.",
    )
    fatigue: dict[str, float] | None = Field(
        None,
        description="Each pass leaves an ignored item `kept` of its odds, and fades over `half_life_days`. "
        "`lists` is how many logged lists this job learned that from.",
    )
    event_worth: list[dict[str, Any]] = Field(
        [],
        description="Each kind of event's `type`, range of `values` and `share`, and the chance after one that the "
        "`same_item`, or one of ten `similar_items`, is chosen next.",
    )
    objectives: list[dict[str, Any]] = Field(description="Each one's held-out value before and after Multi-FR.")
    pareto: list[dict[str, Any]] = Field(description="Every checkpoint, with the non-dominated and the chosen marked.")
    alpha_history: list[dict[str, Any]] = Field(description="MGDA's weights over training.")
    calibration: dict[str, Any] = Field(description="The serving policy's strength, and its held-out figures.")


def _summary(version: versions.Version, live: Live) -> Model:
    serves = [name for name, arm in live.serving.arms.items() if arm.version == version.version] if live.serving else []
    state = {"active": MAIN in serves, "arms": [name for name in serves if name != MAIN]}
    return Model.model_validate(vars(version) | state | {"error": live.loader.faults.get(version.version)})


@router.get("/models", openapi_extra=needs("audit"))
async def list_models(runtime: RuntimeDep) -> Models:
    """The versions that are kept, newest first."""
    return Models(models=[_summary(version, runtime.live) for version in await runtime.read(versions.list_versions)])


@router.get("/models/{version}", openapi_extra=needs("audit"))
async def get_model_card(version: PathId, runtime: RuntimeDep) -> ModelCard:
    """The model card."""
    summary = _summary(await runtime.read(versions.get_version, version), runtime.live)
    return ModelCard.model_validate(await runtime.read(versions.get_card, version) | summary.model_dump())


@router.post("/models/{version}/activate", openapi_extra=needs("admin"))
async def activate_model(version: PathId, runtime: RuntimeDep) -> Model:
    """Serves this version from now on, if its files are intact. No request is dropped."""
    stored = await runtime.read(versions.get_version, version)
    fault: MultifrError | None = None
    try:
        await runtime.live.loader.load(stored)
        await runtime.write(versions.activate, version)
        await runtime.live.start_afresh(version)
        await runtime.live.wait_for([stored], patient=True)
    except (Conflict, Unavailable) as error:
        fault = error
    summary = _summary(stored, runtime.live)
    # An erasure has had its files rewritten meanwhile.
    if (fault or not summary.active) and (
        await runtime.read(versions.get_version, version)
    ).revision != stored.revision:
        return await activate_model(version, runtime)
    if fault:
        raise fault
    return summary
