"""What a policy would do, judged on the version's held-out sample before it goes live."""

import numpy as np
from pydantic import BaseModel, Field

from multifr.data.arrays import GUEST, NO_ITEMS, Floats, Ints, Mask
from multifr.data.groups import Grouping
from multifr.errors import Conflict
from multifr.fairness.ledger import Ledger
from multifr.fairness.policy import Policy
from multifr.fairness.prices import COUNTED_RANKS
from multifr.fairness.sampler import Sampler
from multifr.fairness.targets import Bound, bound_membership, item_groupings, listable_items, resolve_targets
from multifr.measurement import metrics
from multifr.ranking.lists import Catalogue, ListRequest
from multifr.ranking.model import ServingModel
from multifr.ranking.ranker import policy_strength
from multifr.ranking.simulation import group_label, padded, serve
from multifr.scoring.scorer import Shelf
from multifr.scoring.vectors import ItemVectors

_USERS = 4000
_LISTS = 2000
_GROUPS_SHOWN = 50
_TARGETS_SHOWN = 500


class GroupShare(BaseModel):
    group: str
    share: float = Field(description="Of all exposure, under the policy.")
    top_k_share: float


class ExpectedTarget(BaseModel):
    attribute: str
    group: str
    min_share: float | None
    max_share: float | None
    share: float
    status: str = Field(description="`met`, `missed` or `unreachable`.")


class Preview(BaseModel):
    """Expected figures for lists of 20, once prices have settled."""

    users: int = Field(description="The size of the held-out sample.")
    lists: int
    ndcg: float
    top_k_ndcg: float = Field(description="Of the model's plain order, with the same items blocked.")
    ndcg_kept: float | None = Field(description="`ndcg` over `top_k_ndcg`.")
    gini: float
    top_k_gini: float
    coverage: float
    top_k_coverage: float
    shares: dict[str, list[GroupShare]] = Field(description=f"Each attribute's {_GROUPS_SHOWN} most exposed groups.")
    targets: list[ExpectedTarget] = Field(description=f"Up to {_TARGETS_SHOWN}, those not met first.")
    targets_not_met: int


def preview(
    model: ServingModel, catalogue: Catalogue, policy: Policy, consumer_groups: Grouping | None, live_users: Mask
) -> Preview:
    """Serves the sample from a ledger of its own. `live_users` is false for erased users, who are left out."""
    sample = model.calibration.sample
    rows = np.flatnonzero(np.append(live_users, False)[np.minimum(sample.users, len(live_users))])[:_USERS]
    requests = [
        ListRequest(
            GUEST,
            sample.vectors[row],
            COUNTED_RANKS,
            NO_ITEMS if policy.allow_repeats else sample.seen.of(row),
            consumer_group=group_label(consumer_groups, int(sample.users[row])),
        )
        for row in rows.tolist()
    ]
    listable, groupings = listable_items(policy, catalogue, model), item_groupings(catalogue, model)
    bounds = resolve_targets(policy, catalogue, model)
    shelf = Shelf(ItemVectors(sample.items, catalogue), listable)
    sampler = Sampler(shelf, policy_strength(model, policy, consumer_groups), Ledger(), bounds, groupings, seed=0)
    plain = padded(
        sampler.rank([ListRequest(GUEST, r.vector, r.k, r.excluded, fair=False) for r in requests]), COUNTED_RANKS
    )
    if not (plain >= 0).any():
        raise Conflict("This version's held-out users are all erased, or have no item left to list. Train a new one.")
    rng, passes = np.random.default_rng(0), -(-_LISTS // len(requests))
    served = [padded(serve(sampler.rank, requests, rng), COUNTED_RANKS) for _ in range(2 * passes)][passes:]

    relevant = sample.relevant.to_matrix(len(listable))[rows]
    ndcg = float(np.mean([metrics.ndcg(lists, relevant) for lists in served]))
    top_k_ndcg = float(metrics.ndcg(plain, relevant).mean())
    slots, plain_slots = (metrics.slot_counts(lists, len(listable))[listable] for lists in (served[-1], plain))
    exposure, plain_exposure = (_exposure_shares(lists, len(listable)) for lists in (np.vstack(served), plain))
    targets = _judged(bounds, bound_membership(bounds, groupings, len(listable)).T @ exposure)
    return Preview(
        users=len(rows),
        lists=passes * len(rows),
        ndcg=ndcg,
        top_k_ndcg=top_k_ndcg,
        ndcg_kept=ndcg / top_k_ndcg if top_k_ndcg else None,
        gini=metrics.gini(slots),
        top_k_gini=metrics.gini(plain_slots),
        coverage=metrics.coverage(slots),
        top_k_coverage=metrics.coverage(plain_slots),
        shares={name: _largest(grouping, exposure, plain_exposure) for name, grouping in groupings.items()},
        targets=targets[:_TARGETS_SHOWN],
        targets_not_met=sum(target.status != "met" for target in targets),
    )


def _exposure_shares(lists: Ints, n_items: int) -> Floats:
    exposure = metrics.item_exposure(lists, n_items)
    return exposure / exposure.sum()


def _largest(grouping: Grouping, exposure: Floats, plain_exposure: Floats) -> list[GroupShare]:
    shares, plain = grouping.totals(exposure), grouping.totals(plain_exposure)
    return [
        GroupShare(group=grouping.labels[group], share=shares[group], top_k_share=plain[group])
        for group in np.argsort(-shares, kind="stable")[:_GROUPS_SHOWN]
    ]


def _judged(bounds: list[Bound], shares: Floats) -> list[ExpectedTarget]:
    targets = [
        ExpectedTarget(
            attribute=bound.attribute,
            group=bound.group,
            min_share=bound.min_share,
            max_share=bound.max_share,
            share=share,
            status=bound.status(share),
        )
        for bound, share in zip(bounds, shares.tolist(), strict=True)
    ]
    return sorted(targets, key=lambda target: target.status == "met")
