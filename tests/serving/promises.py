"""What every list owes its caller."""

import numpy as np

from multifr.data.catalogue import Catalogue
from multifr.fairness.lists import ListQuery
from tests.serving.fitting import ranker_of, with_copies


def check_lists_are_full_and_eligible(trial, seed, new_items):
    rng = np.random.default_rng(seed)
    catalogue = with_copies(trial.catalogue, rng.integers(trial.data.n_items, size=new_items))
    n_items = len(catalogue.available)
    catalogue = Catalogue(rng.random(n_items) < rng.choice([0, 0.01, 0.5, 1, 1]), catalogue.groups)
    blocked = [{"attribute": "Category", "group": "C1"}][: rng.integers(2)]
    targets = [{"attribute": "seller", "group": "independent", "min_share": 0.9}][: rng.integers(2)]
    ranker = ranker_of(trial, catalogue, blocked=blocked, targets=targets)
    listable = catalogue.available & (catalogue.groups["category"].codes != (1 if blocked else -1))
    for _ in range(2):
        requests = [_request(trial, n_items, rng) for _ in range(rng.integers(1, 9))]
        for request, ranked in zip(requests, ranker.rank(requests), strict=True):
            eligible = listable & ~np.isin(np.arange(n_items), np.append(request.excluded, request.history.chosen))
            if request.allowed is not None:
                eligible &= request.allowed
            if request.candidates is not None:
                eligible &= np.isin(np.arange(n_items), request.candidates)
            assert len(set(ranked.items)) == len(ranked.items) == min(request.k, eligible.sum())
            assert eligible[ranked.items].all()
            assert np.isfinite(ranked.scores).all()
            assert 0 <= ranked.utility_kept <= 1
            assert not request.explain or len(ranked.plain_ranks) == len(ranked.items)


def _request(trial, n_items, rng):
    user, narrowed = int(rng.choice(trial.users)), rng.integers(4)
    return ListQuery(
        trial.scorer.histories.of(user if rng.random() < 0.8 else -1),
        int(rng.choice([1, 5, 20, 500])),
        excluded=rng.integers(n_items, size=rng.choice([0, 30, 6 * n_items]), dtype=np.int32),
        user=user,
        narrowed=bool(narrowed < 2),
        fair=bool(rng.random() < 0.8),
        first_rank=int(rng.choice([1, 1, 11, 41])),
        allowed=rng.random(n_items) < rng.choice([0, 0.02, 0.7]) if narrowed == 0 else None,
        candidates=np.unique(rng.integers(n_items, size=rng.choice([0, 3, 60]), dtype=np.int32))
        if narrowed == 1
        else None,
        seed=int(rng.integers(9)) if rng.random() < 0.2 else None,
        explain=bool(rng.random() < 0.5),
    )
