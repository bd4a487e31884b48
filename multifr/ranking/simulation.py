"""Serving without a service: the same ranking code over a list of users."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from multifr.data.arrays import GUEST, NO_ITEMS, Floats, Histories, Ints
from multifr.data.dataset import Dataset
from multifr.data.groups import Grouping, fold
from multifr.fairness.budget import TEMPERATURE, Strength
from multifr.fairness.ledger import Ledger
from multifr.fairness.policy import Policy
from multifr.fairness.prices import COUNTED_RANKS
from multifr.fairness.sampler import Sampler
from multifr.fairness.sampling import SPREAD_DEPTH, best_scores, spreads
from multifr.ranking.lists import Catalogue, ListRequest, RankedList
from multifr.ranking.model import ItemModel, ServingModel
from multifr.ranking.ranker import Ranker
from multifr.scoring.index import INDEX_ABOVE, BlockIndex
from multifr.scoring.scorer import Shelf
from multifr.scoring.vectors import ItemVectors, typicality

SAMPLED_USERS = 8000
ROUGH_SETTLING = 2000

_SPREAD_USERS = 512
_SETTLING_PASSES = 4


def simulate(
    user_factors: Floats,
    item_factors: Floats,
    train: Dataset,
    users: Ints,
    k: int = 20,
    *,
    beta: float,
    passes: int = 1,
    seed: int = 0,
    temperature: float | None = None,
) -> list[Ints]:
    """Passes of the default policy at a given β, from its steady state. Each is (users, k), padded with -1."""
    rng = np.random.default_rng(seed)
    strength = Strength(beta, TEMPERATURE if temperature is None else temperature)
    catalogue = Catalogue(train.available, train.item_groups)
    seen = Histories.from_matrix(train.seen)
    requests = guest_requests(user_factors, seen, users.tolist(), k)
    sample = sample_requests(user_factors, train, rng)
    items = settle(describe_items(item_factors, train, sample, rng), catalogue, sample, strength, rng)
    sampler = Sampler(shelve(items, catalogue), strength, Ledger(), seed=seed)
    return [padded(serve(sampler.rank, requests, rng), k) for _ in range(passes)]


def serve_passes(
    model: ServingModel,
    catalogue: Catalogue,
    policy: Policy,
    users: Ints,
    k: int = 20,
    passes: int = 1,
    seed: int = 0,
    fair: bool = True,
    consumer_groups: Grouping | None = None,
) -> list[Ints]:
    """What a fresh service would answer if each user asked once per pass, in random order."""
    rng = np.random.default_rng(seed)
    ranker = Ranker(model, catalogue, policy, Ledger(), consumer_groups, seed=seed)
    requests = [
        ListRequest(
            user,
            model.user_vector(user, NO_ITEMS),
            k,
            NO_ITEMS if policy.allow_repeats else model.seen.of(user),
            fair,
            consumer_group=group_label(consumer_groups, user),
        )
        for user in users.tolist()
    ]
    return [padded(serve(ranker.rank, requests, rng), k) for _ in range(passes)]


def group_label(groups: Grouping | None, user: int) -> str | None:
    if groups is None or not 0 <= user < len(groups.codes) or groups.codes[user] < 0:
        return None
    return fold(groups.labels[groups.codes[user]])


def serve(
    rank: Callable[[Sequence[ListRequest]], list[RankedList]], requests: Sequence[ListRequest], rng: np.random.Generator
) -> list[RankedList]:
    """Serve the requests in random order, and return their lists in the given one."""
    order = rng.permutation(len(requests))
    lists = rank([requests[place] for place in order.tolist()])
    return [lists[place] for place in np.argsort(order).tolist()]


def padded(lists: Sequence[RankedList], k: int) -> Ints:
    items = np.full((len(lists), k), -1, np.int32)
    for row, ranked in zip(items, lists, strict=True):
        row[: len(ranked.items)] = ranked.items
    return items


def shelve(items: ItemModel, catalogue: Catalogue) -> Shelf:
    return Shelf(ItemVectors(items, catalogue), catalogue.available)


def guest_requests(vectors: Floats, seen: Histories, rows: Iterable[int], k: int = COUNTED_RANKS) -> list[ListRequest]:
    """Made as guests', so that the cap per user does not discount repeated passes."""
    return [ListRequest(GUEST, vectors[row], k, seen.of(row)) for row in rows]


def sample_requests(user_factors: Floats, data: Dataset, rng: np.random.Generator) -> list[ListRequest]:
    """Requests of a random sample of the users with positives."""
    seen = Histories.from_matrix(data.seen)
    users = rng.permutation(np.flatnonzero(np.diff(data.liked.indptr)))[:SAMPLED_USERS]
    return guest_requests(user_factors, seen, users.tolist())


def describe_items(
    item_factors: Floats, data: Dataset, requests: Sequence[ListRequest], rng: np.random.Generator
) -> ItemModel:
    """The item side of a model, with no steady state yet. `requests` are a random sample of the users'."""
    factors = np.ascontiguousarray(item_factors, np.float32)
    positives = np.bincount(data.liked.indices, minlength=len(factors)).astype(np.int32)
    trained = np.flatnonzero(positives)
    mean_vector = (positives > 0).astype(np.float32) @ factors / np.float32(max(len(trained), 1))
    requests = requests[:_SPREAD_USERS]
    users = np.array([request.vector for request in requests], np.float32)
    hidden = np.where(data.available & (positives > 0), 0, -np.inf).astype(np.float32)
    found = []
    for start in range(0, len(users), 16):
        scores = users[start : start + 16] @ factors.T + hidden
        for row, request in zip(scores, requests[start : start + 16], strict=True):
            row[request.excluded] = -np.inf
        found += spreads(best_scores(scores, SPREAD_DEPTH)).tolist()
    spread = float(np.median([value for value in found if value > 0] or [1.0]))
    index = BlockIndex.build(factors, trained, users, rng) if len(trained) > INDEX_ABOVE else None
    weights, no_slots = typicality(positives), np.zeros(len(factors) + 1, np.float32)
    return ItemModel(factors, positives, mean_vector, weights @ factors / weights.sum(), spread, no_slots, index)


def settle(
    items: ItemModel,
    catalogue: Catalogue,
    requests: Sequence[ListRequest],
    strength: Strength,
    rng: np.random.Generator,
    lists: int = SAMPLED_USERS,
) -> ItemModel:
    """Add the steady state: the slot counts that serving these users at this strength leads to."""
    strength = replace(strength, predicted_loss=0.0)
    lists = min(lists, _SETTLING_PASSES * len(requests))
    slots, n_items = items.steady_slots, len(items.factors)
    shelf = shelve(replace(items, steady_slots=np.zeros_like(slots)), catalogue)
    # The first lists overcorrect for having no history, so a short first round only seeds the second.
    for count in (lists // 4, lists):
        ledger = Ledger()
        ledger.slots(n_items)
        seeded = slots[:n_items] * np.float32(min(1, count * COUNTED_RANKS / 4 / max(slots.sum(), 1)))
        ledger.record(np.arange(n_items), seeded, lists=0, half_life=1)
        sampler = Sampler(shelf, strength, ledger, seed=int(rng.integers(2**63)))
        sampler.rank([requests[place] for place in np.resize(rng.permutation(len(requests)), count).tolist()])
        slots = np.append(ledger.slots(n_items)[:n_items], np.float32(0))
    return replace(items, steady_slots=slots)
