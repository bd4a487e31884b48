"""What a policy would do, judged on the version's held-out sample before it goes live."""

from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import replace
from itertools import chain

import numpy as np
from pydantic import BaseModel, Field

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping, fold
from multifr.errors import Conflict
from multifr.fairness.budget import is_over_budget
from multifr.fairness.changes import describe_demands
from multifr.fairness.kernel import FIT
from multifr.fairness.lists import ListQuery, RankedList, padded
from multifr.fairness.merchandising import NO_FACTS, ItemFacts
from multifr.fairness.model import FairnessModel
from multifr.fairness.policy import Policy, Scope
from multifr.fairness.sampler import Sampler
from multifr.fairness.simulation import serve, serve_plain, spread
from multifr.fairness.targets import Bound, bound_membership, item_groupings
from multifr.measurement import metrics
from multifr.measurement.metrics import CUTOFF
from multifr.scoring.scored import Scored

_LISTS = 2000
_STRANGERS = 24
_GROUPS_SHOWN = 50
_TARGETS_SHOWN = 500
_WORST_OF_A_RULE = 10
# A group's price has settled once it has been due so many lists' exposure.
_LISTS_DUE = 5
_WORST_FIRST = "missed", "unreachable", "no_lists", "insufficient_data", "met"


class GroupShare(BaseModel):
    group: str
    share: float = Field(description="Of all exposure, under the policy.")
    top_k_share: float


class ExpectedTarget(BaseModel):
    attribute: str
    group: str
    placement: str | None
    min_share: float | None
    max_share: float | None
    share: float
    status: str = Field(
        description="`met`, `missed`, `unreachable`, `insufficient_data` for a share too small to judge from these "
        "lists, or `no_lists` while no list names its placement."
    )


class ExpectedRule(BaseModel):
    """A target as the policy states it. One for every group is a single row here."""

    attribute: str
    group: str | None
    placement: str | None
    demand: str = Field(examples=["at least 25% of its share of the catalogue"])
    status: str = Field(description="That of its worst group.")
    counts: dict[str, int] = Field(description="Its groups, by status.")
    worst: list[ExpectedTarget] = Field(description=f"Up to {_WORST_OF_A_RULE} of its groups, the worst first.")


class Preview(BaseModel):
    """Expected figures for lists of 20, once prices have settled."""

    users: int = Field(description="The held-out moments that were served. One user may have several.")
    lists: int
    ndcg: float
    top_k_ndcg: float = Field(description="Of the model's plain order, with the same items blocked.")
    ndcg_kept: float | None = Field(description="`ndcg` over `top_k_ndcg`.")
    hits_kept: float | None = Field(description="Hits weighted by attention, over those of the plain order.")
    utility_kept: float = Field(description="Predicted DCG, over that of the plain order.")
    over_budget: bool = Field(description="Whether lists would give up more of that than the accuracy budget.")
    unfit_rate: float = Field(
        description="The share of lists into which a target brings an unfit item, in the placement with most."
    )
    under_shown_hits: float | None = Field(description="Of the under-shown items, over their hits in the plain order.")
    exposure_gini: float
    top_k_exposure_gini: float
    gini: float = Field(description="Of slots, whatever their rank.")
    top_k_gini: float
    coverage: float
    top_k_coverage: float
    shares: dict[str, list[GroupShare]] = Field(description=f"Each attribute's {_GROUPS_SHOWN} most exposed groups.")
    targets: list[ExpectedTarget] = Field(description=f"Up to {_TARGETS_SHOWN}, the worst first.")
    rules: list[ExpectedRule] = Field(description="The worst first.")
    targets_not_met: int


def preview(
    fairness: FairnessModel,
    catalogue: Catalogue,
    policy: Policy,
    consumer_groups: Grouping | None,
    live_users: Mask,
    facts: ItemFacts = NO_FACTS,
    placements: Container[str] = (),
) -> Preview:
    """Serves the sample from a ledger of its own.

    `live_users` is false for erased users, who are left out. `placements` are those that real lists have named.
    """
    users, rng = fairness.users, np.random.default_rng(0)
    live = (users < 0) | np.append(live_users, False)[np.clip(users, 0, len(live_users))]
    moments = fairness.held_out.moments.take(np.flatnonzero(live))
    model = replace(fairness, steady=fairness.held_out.steady)
    sampler = Sampler(model, catalogue, policy, consumer_groups=consumer_groups, seed=0, facts=facts)
    listable, groupings = sampler.listable, item_groupings(catalogue, fairness)
    queries = moments.queries(listable, fairness.allows_repeats(policy), consumer_groups)
    # Without promotions and value, so that the figures tell what those cost too.
    by_chance = Sampler(model, catalogue, policy.model_copy(update={"promotions": [], "value": None}))
    plain = padded(serve_plain(by_chance, queries), CUTOFF)
    if not (plain >= 0).any():
        raise Conflict("This version's held-out users are all erased, or have no item left to list. Train a new one.")
    membership = bound_membership(sampler.bounds, groupings, len(listable))
    floors = np.array([bool(bound.min_share) for bound in sampler.bounds], np.float32)
    # Each floor gets an equal part, so that a large group does not crowd out a rare one.
    owed = membership @ (floors / np.maximum(membership.T @ listable.astype(np.float32), 1e-9)) * listable
    _add_strangers(queries, owed, rng, fairness.merit)
    unscored = np.bincount(moments.candidates.items, minlength=len(listable)) == 0
    for wanted in (unscored, *(each.members for each in sampler.merchandising.promoted)):
        _add_strangers(queries, listable & wanted, rng)
    passes = -(-_LISTS // len(queries))

    def settled(under: Policy, placement: str = "") -> list[list[RankedList]]:
        fresh = Sampler(model, catalogue, under, consumer_groups=consumer_groups, seed=0, facts=facts)
        placed = [replace(query, placement=placement) for query in queries]
        return [serve(fresh, placed, rng) for _ in range(2 * passes)][passes:]

    drawn = settled(policy)
    served, every = [padded(lists, CUTOFF) for lists in drawn], list(chain(*drawn))
    relevant, attention = moments.relevance(len(listable)), metrics.exposure_weights(CUTOFF)
    ndcg, top_k_ndcg = (float(np.mean([metrics.ndcg(each, relevant) for each in lists])) for lists in (served, [plain]))
    found, top_k_found = np.vstack([metrics.hits(each, relevant) for each in served]), metrics.hits(plain, relevant)
    hits, top_k_hits = (float(np.mean(each @ attention)) for each in (found, top_k_found))
    exposure, plain_exposure = (_exposure_shares(lists, len(listable)) for lists in (np.vstack(served), plain))
    head, kept = metrics.well_shown(plain_exposure), float(np.mean([ranked.utility_kept for ranked in every]))
    under_shown = metrics.under_shown_hits(np.vstack(served), found, head)
    top_k_under_shown = metrics.under_shown_hits(plain, top_k_found, head)
    shares, unfit_rate = membership.T @ exposure, np.mean([ranked.unfit for ranked in every])
    # The mix of placements is not known, so each is previewed under its own targets alone.
    for placement in dict.fromkeys(bound.placement for bound in sampler.bounds if bound.placement):
        own = np.array([bound.placement == placement for bound in sampler.bounds])
        alone = policy.model_copy(update={"targets": [t for t in policy.targets if t.placement == placement]})
        placed = list(chain(*settled(alone, placement)))
        shares[own] = (membership.T @ _exposure_shares(padded(placed, CUTOFF), len(listable)))[own]
        unfit_rate = max(unfit_rate, np.mean([ranked.unfit for ranked in placed]))
    targets = _judged(sampler.bounds, shares, len(every), placements)
    return Preview(
        users=len(moments),
        lists=passes * len(moments),
        ndcg=ndcg,
        top_k_ndcg=top_k_ndcg,
        ndcg_kept=ndcg / top_k_ndcg if top_k_ndcg else None,
        hits_kept=hits / top_k_hits if top_k_hits else None,
        utility_kept=kept,
        over_budget=is_over_budget(1 - kept, fairness.budget(policy), len(every)),
        unfit_rate=float(unfit_rate),
        under_shown_hits=under_shown / top_k_under_shown if top_k_under_shown else None,
        **spread(served[-1], listable),
        **{f"top_k_{name}": figure for name, figure in spread(plain, listable).items()},
        shares={name: _largest(grouping, exposure, plain_exposure) for name, grouping in groupings.items()},
        targets=targets[:_TARGETS_SHOWN],
        rules=_rules(policy, targets),
        targets_not_met=sum(target.status != "met" for target in targets),
    )


def _add_strangers(
    queries: list[ListQuery], weights: Floats | Mask, rng: np.random.Generator, merit: Floats | None = None
) -> None:
    """Give each moment a few items, drawn by weight. Its own candidates were trimmed, and hold no new item.

    They have no chance, or their `merit` as far as that leaves them unfit: a moment has kept all of its fit items.
    """
    items = np.flatnonzero(weights)
    if not len(items):
        return
    drawn = rng.choice(items, (len(queries), _STRANGERS), p=weights[items] / weights[items].sum(dtype=np.float64))
    usual = np.zeros(len(weights), np.float32)
    if merit is not None:
        usual[: len(merit)] = merit[: len(usual)]
    for query, strangers in zip(queries, drawn.tolist(), strict=True):
        keys, chances = query.scored
        added = np.fromiter(set(strangers) - set(keys.tolist()), np.int32)
        bar = FIT * float(np.sort(chances)[-CUTOFF:].min(initial=1))
        query.scored = Scored(np.append(keys, added), np.append(chances, np.minimum(usual[added], max(bar / 2, 0))))


def _exposure_shares(lists: Ints, n_items: int) -> Floats:
    exposure = metrics.item_exposure(lists, n_items)
    return exposure / exposure.sum()


def _largest(grouping: Grouping, exposure: Floats, plain_exposure: Floats) -> list[GroupShare]:
    shares, plain = grouping.totals(exposure), grouping.totals(plain_exposure)
    return [
        GroupShare(group=grouping.labels[group], share=shares[group], top_k_share=plain[group])
        for group in np.argsort(-shares, kind="stable")[:_GROUPS_SHOWN]
    ]


def _judged(bounds: list[Bound], shares: Floats, lists: int, placements: Container[str]) -> list[ExpectedTarget]:
    def status(bound: Bound, share: float) -> str:
        if bound.reachable and bound.placement and bound.placement not in placements:
            return "no_lists"
        found = bound.status(share)
        unsettled = found == "missed" and max(share, bound.min_share or 0) * lists < _LISTS_DUE
        return "insufficient_data" if unsettled else found

    pairs = sorted(zip(bounds, shares.tolist(), strict=True), key=lambda pair: -pair[0].shortfall(pair[1]))
    targets = [
        ExpectedTarget(
            attribute=bound.attribute,
            group=bound.group,
            placement=bound.placement,
            min_share=bound.min_share,
            max_share=bound.max_share,
            share=share,
            status=status(bound, share),
        )
        for bound, share in pairs
    ]
    return sorted(targets, key=lambda target: _WORST_FIRST.index(target.status))


def _rules(policy: Policy, targets: list[ExpectedTarget]) -> list[ExpectedRule]:
    stated, groups = policy.targets_by_scope(), defaultdict[Scope, list[ExpectedTarget]](list)
    for target in targets:
        own = fold(target.attribute), fold(target.group), target.placement
        groups[own if own in stated else (own[0], None, own[2])].append(target)
    return [
        ExpectedRule(
            attribute=found[0].attribute,
            group=scope[1] and found[0].group,
            placement=scope[2],
            demand=describe_demands(stated[scope]),
            status=found[0].status,
            counts=Counter(target.status for target in found),
            worst=found[:_WORST_OF_A_RULE],
        )
        for scope, found in groups.items()
    ]
