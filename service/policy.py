"""Routes for the serving policy."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Body, Header, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from multifr.data.groups import Grouping, fold
from multifr.data.inventory import Inventory
from multifr.errors import InvalidInput
from multifr.fairness.changes import describe_changes
from multifr.fairness.checks import check_facts, check_policy, idle_rules, narrow_floors
from multifr.fairness.merchandising import ItemFacts
from multifr.fairness.policy import Policy
from multifr.fairness.preview import Preview, preview
from multifr.fairness.targets import Bound
from multifr.service.access import CallerDep
from multifr.service.conditions import matches
from multifr.service.lists.placements import check_defaults
from multifr.service.lists.rules import RuleBook
from multifr.service.live.follower import Live
from multifr.service.live.keyring import Holder
from multifr.service.routing import needs
from multifr.service.runtime import Runtime, RuntimeDep
from multifr.store.database import Connection
from multifr.store.entities.ids import keys_of_items
from multifr.store.entities.members import USERS, stored_attributes
from multifr.store.items.catalogue import would_be_catalogue_only
from multifr.store.rows import NO_NUL
from multifr.store.serving import policies
from multifr.store.training import versions
from multifr.store.training.snapshot import read_available, read_grouping

router = APIRouter(tags=["policy"])

_UNREACHABLE_SHOWN = 100
_DEEPEST_FIELD = 8


Reason = Annotated[str | None, Query(max_length=1000, pattern=NO_NUL, description="Why, for the history.")]
Unreachable = Annotated[
    list[Bound],
    Field(description=f"Up to {_UNREACHABLE_SHOWN} targets that cannot be met with the items that are listable now."),
]
Warnings = Annotated[
    list[str],
    Field(
        description="Rules that are accepted but have no effect today, or rest on very few items, in words.",
        examples=[["The promotion 'Spring' has no effect, since its end has passed."]],
    ),
]
# Declared for /docs. It is read from the request, where it may take several lines.
IfMatch = Annotated[
    str | None,
    Header(
        description="The `ETag` of GET /policy, or a list. If the policy has none of them now, the answer is 412.",
        examples=["*"],
    ),
]


class AcceptedPolicy(Policy):
    revision: int = Field(examples=[3])
    changed_at: datetime
    unreachable: Unreachable
    warnings: Warnings


class Revision(BaseModel):
    revision: int = Field(examples=[3])
    changed_at: datetime
    key_id: str | None = Field(examples=["3fa81c07d2be"])
    key_name: str | None = Field(description="`local` on a service without keys.", examples=["merchandising"])
    reason: str | None = Field(examples=["The new contract with independent sellers"])
    changes: list[str] = Field(examples=[["provider independent: at least 30%, was 18%"]])
    policy: Policy


class Revisions(BaseModel):
    revisions: list[Revision]


class PolicyCheck(BaseModel):
    """What follows from the policy and the catalogue alone."""

    changes: list[str] = Field(description="How the body differs from the policy in force.")
    unreachable: Unreachable
    warnings: Warnings


class PolicyPreview(Preview, PolicyCheck):
    pass


@router.get("/policy", openapi_extra=needs("audit"))
async def get_policy(runtime: RuntimeDep, response: Response) -> Policy:
    """The policy in force, in the form that PUT takes. Its `ETag` is its revision."""
    stored = await runtime.read(policies.current_policy)
    response.headers["ETag"] = f'"{stored.revision}"'
    return Policy.model_validate(stored.policy)


@router.put("/policy", openapi_extra=needs("admin"))
async def put_policy(
    policy: Policy,
    request: Request,
    runtime: RuntimeDep,
    caller: CallerDep,
    reason: Reason = None,
    if_match: IfMatch = None,
) -> AcceptedPolicy:
    """Replaces the whole policy. It applies from the next list, with no retraining, and outlives versions."""
    return await _save(lambda _current: policy, runtime, caller, reason, request)


@router.patch("/policy", openapi_extra=needs("admin"))
async def patch_policy(
    patch: Annotated[dict[str, Any], Body(examples=[{"accuracy_budget": 0.08}])],
    request: Request,
    runtime: RuntimeDep,
    caller: CallerDep,
    reason: Reason = None,
    if_match: IfMatch = None,
) -> AcceptedPolicy:
    """Changes the fields given and keeps the rest (RFC 7396). Null restores a default, and a list is replaced whole."""
    return await _save(partial(_patched, patch), runtime, caller, reason, request)


@router.get("/policy/history", openapi_extra=needs("audit"))
async def get_policy_history(
    runtime: RuntimeDep,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    before: Annotated[int | None, Query(ge=1, lt=2**31, description="Only the revisions before this one.")] = None,
) -> Revisions:
    """Every change in words, with its time, key and reason, newest first. PUT a revision's `policy` to go back."""
    return await runtime.read(_history, limit, before)


@router.post("/policy/preview", openapi_extra=needs("audit"))
async def preview_policy(
    policy: Policy,
    runtime: RuntimeDep,
    caller: CallerDep,
    arm: Annotated[str | None, Query(max_length=64, description="One of the body's arms to preview.")] = None,
) -> PolicyPreview | PolicyCheck:
    """Expected accuracy and shares under a policy, from the version's held-out sample. Nothing changes.

    A key below `admin` gets `changes`, `unreachable` and `warnings` only.
    """
    before = Policy.model_validate((await runtime.read(policies.current_policy)).policy)
    check = await _check(policy, before, runtime)
    chosen = next((each for each in policy.arms if each.name == arm), None)
    if arm is not None and chosen is None:
        raise InvalidInput(f"arm: the body has no arm '{arm}'. Name one of its `arms`, or leave `arm` out.")
    # Every other figure moves with one user's erasure or label, and noise would not outlast many bodies.
    if "admin" not in caller.scopes:
        return check
    serving = runtime.live.require_serving()
    model = serving.model
    for version in await runtime.read(versions.list_versions):
        if chosen and chosen.model_version == version.version:
            model = await runtime.live.loader.load(version)
    policy = policy.for_arm(arm)
    groups = await runtime.read(_consumer_groups, policy.burden_sharing) if policy.burden_sharing else None
    sampled = model.fairness.users
    live_users = np.zeros(sampled.max(initial=0) + 1, np.bool_)
    live_users[list(set(sampled.tolist()) - runtime.live.erased)] = True
    async with runtime.admission.previews.turn():
        items = await runtime.read(_items_under, policy, before, runtime.live)
        facts = ItemFacts(await runtime.read(keys_of_items, policy.item_ids), items.numbers)
        expected = await run_in_threadpool(
            preview, model.fairness, items.catalogue, policy, groups, live_users, facts, await _placements(runtime)
        )
    return PolicyPreview(**dict(expected), **dict(check))


async def _save(
    edit: Callable[[dict[str, Any]], Policy], runtime: Runtime, caller: Holder, reason: str | None, request: Request
) -> AcceptedPolicy:
    while True:
        current = await runtime.read(policies.current_policy)
        if "if-match" in request.headers and not matches(request, "if-match", f'"{current.revision}"'):
            raise HTTPException(
                412, f"The policy is at revision {current.revision} now. Read it again, and repeat your change."
            )
        policy = edit(current.policy)
        check = await _check(policy, Policy.model_validate(current.policy), runtime)
        try:
            stored = await runtime.write(
                policies.set_policy,
                policy.model_dump(mode="json", exclude_defaults=True),
                replacing=current.revision,
                key_id=caller.key_id or None,
                key_name=caller.name,
                reason=reason or None,
            )
            break
        except policies.PolicyChanged:
            # The edit is made again to the newer policy, if If-Match allows, so that neither change is lost.
            continue
    await runtime.live.wait_for(runtime.live.records.pinned)
    outcome = {"revision": stored.revision, "changed_at": stored.changed_at}
    return AcceptedPolicy.model_validate(
        stored.policy | outcome | {"unreachable": check.unreachable, "warnings": check.warnings}
    )


def _merged(present: Any, patch: Any, depth: int = 0) -> Any:
    if not isinstance(patch, dict) or depth > _DEEPEST_FIELD:
        return patch
    present = present if isinstance(present, dict) else {}
    merged = present | {name: _merged(present.get(name), part, depth + 1) for name, part in patch.items()}
    return {name: part for name, part in merged.items() if patch.get(name, ...) is not None}


def _patched(patch: dict[str, Any], current: dict[str, Any]) -> Policy:
    # A misspelt name is refused even where its value is null.
    unknown = {name: part for name, part in patch.items() if name not in Policy.model_fields}
    try:
        return Policy.model_validate(_merged(current, patch) | unknown)
    except ValidationError as error:
        raise RequestValidationError([fault | {"loc": ("body", *fault["loc"])} for fault in error.errors()]) from None


def _history(connection: Connection, limit: int, before: int | None) -> Revisions:
    stored = policies.policy_history(connection, limit + 1, before)
    parsed = [Policy.model_validate(policy) for policy in (*(each.policy for each in stored), {})]
    return Revisions(
        revisions=[
            Revision.model_validate(vars(each) | {"policy": after, "changes": describe_changes(earlier, after)})
            for each, (after, earlier) in zip(stored[:limit], pairwise(parsed), strict=False)
        ]
    )


async def _check(policy: Policy, before: Policy, runtime: Runtime) -> PolicyCheck:
    """Raises for a change that cannot be accepted."""
    live = runtime.live
    await live.catch_up()
    await runtime.read(_check_references, policy, before)
    model = live.serving.model if live.serving else None
    items = await runtime.read(_items_under, policy, before, live)
    if policy.catalogue_only and not before.catalogue_only and not items.catalogue.available.any():
        raise InvalidInput("catalogue_only: every list would be empty. First send or import your items.")
    check_facts(policy, ItemFacts(await runtime.read(keys_of_items, policy.item_ids), items.numbers), before)
    await run_in_threadpool(check_defaults, policy, RuleBook(items.catalogue, items.numbers, model, before))
    unreachable = await run_in_threadpool(check_policy, policy, items.catalogue, model, before)
    narrow = await run_in_threadpool(narrow_floors, policy, items.catalogue, model)
    return PolicyCheck(
        changes=describe_changes(before, policy),
        unreachable=unreachable[:_UNREACHABLE_SHOWN],
        warnings=[*idle_rules(policy, unreachable, await _placements(runtime), time.time()), *narrow],
    )


async def _placements(runtime: Runtime) -> set[str]:
    return await run_in_threadpool(runtime.store.traffic.fetch, runtime.list_log.placements.named)


def _items_under(connection: Connection, policy: Policy, before: Policy, live: Live) -> Inventory:
    inventory = live.read_items(connection)
    if policy.catalogue_only == before.catalogue_only:
        return inventory
    available = read_available(connection, would_be_catalogue_only(connection, policy.catalogue_only))
    return replace(inventory, catalogue=replace(inventory.catalogue, available=available))


def _check_references(connection: Connection, policy: Policy, before: Policy) -> None:
    attributes = stored_attributes(connection, USERS)
    for name in _sharing_burden(policy):
        if fold(name) not in {*attributes, *map(fold, _sharing_burden(before))}:
            known = f"Use one of: {', '.join(attributes.values())}" if attributes else "Add groups with POST /users"
            raise InvalidInput(f"burden_sharing names the attribute '{name}', which no user has. {known}.")
    kept = {version.version for version in versions.list_versions(connection)} | {a.model_version for a in before.arms}
    for arm in policy.arms:
        if arm.model_version and arm.model_version not in kept:
            raise InvalidInput(
                f"model_version of arm '{arm.name}': there is no version '{arm.model_version}'. Choose a kept one."
            )


def _sharing_burden(policy: Policy) -> list[str]:
    return [name for name in (policy.burden_sharing, *(arm.burden_sharing for arm in policy.arms)) if name]


def _consumer_groups(connection: Connection, attribute: str) -> Grouping:
    return read_grouping(
        connection, USERS, stored_attributes(connection, USERS).get(fold(attribute), attribute)
    ).pooled()
