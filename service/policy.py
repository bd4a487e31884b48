"""Routes for the serving policy."""

from datetime import datetime
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field
from sqlalchemy import Connection

from multifr.data.groups import Grouping, fold
from multifr.errors import InvalidInput
from multifr.fairness.checks import check_policy
from multifr.fairness.policy import Policy
from multifr.fairness.targets import Bound
from multifr.ranking.preview import Preview, preview
from multifr.service.routing import needs
from multifr.service.runtime import Runtime, RuntimeDep
from multifr.store import policies, versions
from multifr.store.members import USERS, stored_attributes
from multifr.store.snapshot import read_grouping

router = APIRouter(tags=["policy"])

_UNREACHABLE_SHOWN = 100


class AcceptedPolicy(Policy):
    revision: int = Field(examples=[3])
    changed_at: datetime
    unreachable: list[Bound] = Field(
        description=f"Up to {_UNREACHABLE_SHOWN} targets that their groups have too few listable items to meet."
    )


class Revision(BaseModel):
    revision: int = Field(examples=[3])
    changed_at: datetime
    policy: Policy


class Revisions(BaseModel):
    revisions: list[Revision]


@router.get("/policy", openapi_extra=needs("audit"))
async def get_policy(runtime: RuntimeDep) -> Policy:
    """The policy in force, in the form that PUT takes."""
    return Policy.model_validate((await runtime.read(policies.current_policy)).policy)


@router.put("/policy", openapi_extra=needs("admin"))
async def put_policy(policy: Policy, runtime: RuntimeDep) -> AcceptedPolicy:
    """Replaces the whole policy. It applies from the next list, with no retraining, and outlives versions."""
    unreachable = await _check(policy, runtime)
    stored = await runtime.write(policies.set_policy, policy.model_dump(mode="json", exclude_defaults=True))
    await runtime.live.wait_for(runtime.live.records.pinned)
    outcome = {"revision": stored.revision, "changed_at": stored.changed_at}
    return AcceptedPolicy.model_validate(stored.policy | outcome | {"unreachable": unreachable[:_UNREACHABLE_SHOWN]})


@router.get("/policy/history", openapi_extra=needs("audit"))
async def get_policy_history(runtime: RuntimeDep, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Revisions:
    """Every change with its time, newest first."""
    stored = await runtime.read(policies.policy_history, limit)
    return Revisions(revisions=[Revision.model_validate(vars(revision)) for revision in stored])


@router.post("/policy/preview", openapi_extra=needs("audit"))
async def preview_policy(
    policy: Policy,
    runtime: RuntimeDep,
    arm: Annotated[str | None, Query(max_length=64, description="One of the body's arms to preview.")] = None,
) -> Preview:
    """Expected accuracy and shares under a policy, from the version's held-out sample. Nothing changes."""
    await _check(policy, runtime)
    serving = runtime.live.require_serving()
    model = serving.model
    if arm is not None:
        chosen = next((each for each in policy.arms if each.name == arm), None)
        if chosen is None:
            raise InvalidInput(f"arm: the body has no arm '{arm}'. Name one of its `arms`, or leave `arm` out.")
        if chosen.model_version:
            version = await runtime.read(versions.get_version, chosen.model_version)
            model = await runtime.live.loader.load(version)
    policy = policy.for_arm(arm)
    groups = await runtime.read(_consumer_groups, policy.burden_sharing) if policy.burden_sharing else None
    ids, sampled = runtime.live.users.by_key, model.calibration.sample.users
    live_users = np.zeros(len(ids), np.bool_)
    live_users[[user for user in sampled.tolist() if user < len(ids) and ids[user] is not None]] = True
    async with runtime.admission.previews.turn():
        return await run_in_threadpool(preview, model, serving.catalogue, policy, groups, live_users)


async def _check(policy: Policy, runtime: Runtime) -> list[Bound]:
    """Raises for a policy that cannot be accepted, and returns its unreachable targets."""
    live = runtime.live
    await live.catch_up()
    await runtime.read(_check_references, policy)
    model = live.serving.model if live.serving else None
    return await run_in_threadpool(check_policy, policy, live.records.catalogue, model)


def _check_references(connection: Connection, policy: Policy) -> None:
    attributes = stored_attributes(connection, USERS)
    for name in [policy.burden_sharing, *(arm.burden_sharing for arm in policy.arms)]:
        if name and fold(name) not in attributes:
            known = f"Use one of: {', '.join(attributes.values())}" if attributes else "Add groups with POST /users"
            raise InvalidInput(f"burden_sharing names the attribute '{name}', which no user has. {known}.")
    kept = {version.version for version in versions.list_versions(connection)}
    for arm in policy.arms:
        if arm.model_version and arm.model_version not in kept:
            raise InvalidInput(
                f"model_version of arm '{arm.name}': there is no version '{arm.model_version}'. See GET /models."
            )


def _consumer_groups(connection: Connection, attribute: str) -> Grouping:
    return read_grouping(
        connection, USERS, stored_attributes(connection, USERS).get(fold(attribute), attribute)
    ).pooled()
