"""Looking at one item: why it is or is not being listed, and the items like it."""

import asyncio
import time
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query
from pydantic import Field

from multifr.audit.words import percent
from multifr.data.catalogue import Catalogue
from multifr.data.groups import POPULARITY, fold
from multifr.errors import NotFound
from multifr.fairness.changes import describe_promotion
from multifr.fairness.lists import ListQuery
from multifr.fairness.split import MAIN
from multifr.fairness.targets import item_groupings
from multifr.measurement.metrics import CUTOFF
from multifr.ranking.ranker import Ranker
from multifr.service.data import StoredItem
from multifr.service.live.follower import Live
from multifr.service.live.serving import Arm, Serving
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep
from multifr.store.database import in_chunks
from multifr.store.entities import profiles
from multifr.store.items.catalogue import obstacles_to
from multifr.store.rows import Id

Titles = Annotated[
    dict[str, str],
    Field(description="Of the items named here that have one, by id.", examples=[{"50": "Teapot"}]),
]

_SIMILAR = 10
_USERS_TRIED, _USERS_PER_TURN = 200, 16
_FIFTHS = ("least popular", "second least popular", "middle", "second most popular", "most popular")
_OBSTACLES = {
    "not_offered": "It is not offered: a draft, hidden, discontinued or missing from your whole catalogue's file.",
    "sold_out": "It is sold out, or marked unavailable. It comes back with its stock.",
    "left_out": "Only events name it, and lists hold only your catalogue. To list it, add it as an item.",
}

router = APIRouter(tags=["console"])


class ItemLookup(StoredItem):
    listable: bool = Field(description="Whether the main policy may list it now.")
    findings: list[str] = Field(examples=[[_OBSTACLES["sold_out"]]])
    similar: list[str] = Field(description="Ids, the most alike first.", examples=[["51"]])
    titles: Titles


@router.get("/lookup/item", openapi_extra=needs("admin"))
async def look_up_item(item_id: Annotated[Id, Query(examples=["50"])], runtime: RuntimeDep) -> ItemLookup:
    """Why an item is or is not being listed, and its similar items. No exposure is logged."""
    if "deleted" in (obstacles := await runtime.read(obstacles_to, item_id)):
        raise NotFound(f"The item {item_id!r} has been deleted. Import it again to bring it back.")
    live, stored = runtime.live, await runtime.read(profiles.get_item, item_id)
    await live.catch_up()
    findings = [_OBSTACLES[obstacle] for obstacle in obstacles]
    listable, similar = False, []
    if (serving := live.serving) is None or (key := live.items.key(item_id)) is None:
        findings.append("No version is active, so nothing is listed yet.")
    else:
        ranker = serving.arms[MAIN].ranker
        listable = bool(ranker.sampler.listable[key])
        similar = live.items.of(ranker.similar(key, _SIMILAR)[0])
        findings += _of_policy_and_model(serving, (await runtime.read(live.read_items)).catalogue, item_id, key)
        if listable:
            async with runtime.admission.previews.turn():
                findings += await _tried(ranker, live, key)
    titles = await runtime.read(profiles.titles_of, similar)
    return ItemLookup(**stored, listable=listable, findings=findings, similar=similar, titles=titles)


def _of_policy_and_model(serving: Serving, catalogue: Catalogue, item_id: str, key: int) -> Iterator[str]:
    groupings = item_groupings(catalogue, serving.model)
    groups = {
        (fold(name), fold(grouping.labels[group]))
        for name, grouping in groupings.items()
        for group in grouping.membership[[key]].indices
    }
    main = list(_of_rules(serving.arms[MAIN], groups))
    yield from (f"The policy {words}" for words in main)
    for name, arm in serving.arms.items():
        yield from (f"Arm {name} {words}" for words in _of_rules(arm, groups) if words not in main)
    for each in serving.policy.promotions:
        names_it = item_id in (each.item_ids or ()) or (fold(each.attribute or ""), fold(each.group or "")) in groups
        if names_it and each.in_force(each.placement or "", time.time()):
            yield f"It is in the promotion “{each.name}”: {describe_promotion(each)}."
    if key >= serving.model.n_items:
        yield "It is newer than the active version, which has not trained on it."
    elif fifth := groupings[POPULARITY].codes[key]:
        yield f"When the active version was trained, it was in the {_FIFTHS[fifth - 1]} fifth of the items."
    else:
        yield "Nobody had chosen it when the active version was trained."


def _of_rules(arm: Arm, groups: set[tuple[str, str]]) -> Iterator[str]:
    for blocked in arm.policy.blocked:
        if (fold(blocked.attribute), fold(blocked.group)) in groups:
            yield f"blocks its group, {blocked.attribute} {blocked.group}."
    for bound in arm.ranker.sampler.bounds:
        if (fold(bound.attribute), fold(bound.group)) in groups:
            whose = f"its group, {bound.attribute} {bound.group}, while that has"
            where = f" in {bound.placement}" if bound.placement else ""
            if bound.min_share:
                yield f"promotes {whose} under {percent(bound.min_share)} of exposure{where}."
            if bound.max_share is not None:
                yield f"holds back {whose} over {percent(bound.max_share)} of exposure{where}."


async def _tried(ranker: Ranker, live: Live, key: int) -> list[str]:
    """What serving does with the item now, seen by drawing lists that nobody gets."""
    trained = ranker.scorer.model.users
    drawn = np.random.default_rng(0).choice(trained, min(_USERS_TRIED, len(trained)), False)
    users = [user for user in drawn.tolist() if user not in live.erased]
    ranks: dict[bool, list[int]] = {True: [], False: []}
    for some in in_chunks(users, _USERS_PER_TURN):
        queries = [
            ListQuery(history, CUTOFF, repeats=ranker.repeats, user=user, fair=fair, record=False)
            for user, history in zip(some, map(ranker.scorer.histories.of, some), strict=True)
            for fair in ranks
        ]
        for query, ranked in zip(queries, ranker.rank(queries), strict=True):
            ranks[query.fair] += (np.flatnonzero(ranked.items == key) + 1).tolist()
        await asyncio.sleep(0)
    fair, plain = (
        f"{len(found)} of the {kind} lists" + (f" (typically at rank {np.median(found):.0f})" if found else "")
        for kind, found in zip(("fair", "plain"), ranks.values(), strict=True)
    )
    findings = [f"Lists of {CUTOFF} were drawn just now for {len(users)} users. It is in {fair}, and in {plain}."]
    if not ranks[True] and not ranks[False]:
        findings.append("Other items suit these users better, even with what fairness adds to it.")
    return findings
