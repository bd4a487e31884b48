"""A small synthetic past in which each signal has something to find."""

import numpy as np
from scipy.sparse.linalg import svds

from multifr.data.catalogue import Catalogue
from multifr.data.contents import Contents
from multifr.data.events import Events
from multifr.scoring.blend import prior_blend
from multifr.scoring.model import ScoringModel, arrange
from multifr.scoring.query import Query
from multifr.scoring.scorer import Scorer
from multifr.scoring.signals import SIGNALS, Factors
from multifr.scoring.signals.base import Past

N_USERS, N_ITEMS, AISLES = 300, 120, 4
START, HOUR = 1.6e9, 3600.0


def shop_events(seed=0, repeats=0.2, length=14):
    """A user keeps to aisle `user % 4`, often goes on to the next item of that aisle, and may choose one again."""
    rng, rows = np.random.default_rng(seed), []
    appeal = 1 / (np.arange(N_ITEMS // AISLES) + 5)
    for user in range(N_USERS):
        chosen = []
        for time in np.sort(rng.integers(1000, size=length)) * HOUR + rng.random():
            item = rng.choice(len(appeal), p=appeal / appeal.sum()) * AISLES + user % AISLES
            if chosen and rng.random() < 0.5:
                item = (chosen[-1] + AISLES) % N_ITEMS
            if chosen and rng.random() < repeats:
                item = rng.choice(chosen)
            elif item in chosen:
                continue
            chosen.append(item)
            rows.append((user, item, START + time))
    return Events.of(*zip(*rows, strict=True))


def catalogue(n_items=N_ITEMS):
    titles = [f"aisle{item % AISLES} thing {item}" for item in range(min(n_items, 2 * N_ITEMS))]
    return Catalogue(np.ones(n_items, bool), {}, Contents.of(titles))


def model_of(events, shape=(N_USERS, N_ITEMS), repeats=True):
    """Every signal under its prior weights, with factors from a plain SVD."""
    timelines, actions = arrange(events, shape[0])
    past, liked = Past(timelines, catalogue(shape[1]), len(actions)), events.matrices(shape)[0]
    users, strengths, items = svds(liked, 6, random_state=0)
    signals = {kind: signal for kind, each in SIGNALS.items() if (signal := each.fit(past))}
    signals["factors"] = Factors.of(users * strengths, items.T, liked, len(actions))
    blend = prior_blend(signals)
    return ScoringModel(timelines, actions, signals, blend, blend, repeats, float(timelines.times.max()))


def all_features(scorer, user, pool):
    """(features, the pool's items)."""
    with pool.among(pool.keys) as candidates:
        return scorer.features(scorer.histories.of(user), candidates)


def features(scorer, kind, user, n_items=N_ITEMS):
    """(features, items) of one signal."""
    pool = scorer.stock(catalogue(n_items), np.ones(n_items, bool))
    return all_features(scorer, user, pool)[scorer.model.spans[kind]]


def chances(scorer, user, n_items=N_ITEMS, **options):
    pool = scorer.stock(catalogue(n_items), np.ones(n_items, bool))
    return scorer.score(Query(scorer.histories.of(user), **options), pool).chances


def following(model, *batches):
    scorer = Scorer(model)
    for events in batches:
        scorer.observe(events)
    return scorer
