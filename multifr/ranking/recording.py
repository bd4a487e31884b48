"""A sample of a version's scores, on which prices are settled before it serves."""

from collections.abc import Callable

import numpy as np

from multifr.data.arrays import NO_ITEMS, Ints
from multifr.data.catalogue import Catalogue
from multifr.data.ranks import ALONE, Ranks
from multifr.fairness.moments import Recorder
from multifr.scoring.history import History
from multifr.scoring.model import ScoringModel
from multifr.scoring.pool import Pool
from multifr.scoring.query import Query
from multifr.scoring.scored import Scored
from multifr.scoring.scorer import Scorer


def recording(scorer: Scorer, pool: Pool, recorder: Recorder) -> Callable[[int, History, Ints], Scored]:
    """Scores and records a user's moment. Each draws its own random items, so that every item's merit is measured."""
    rng = np.random.default_rng(0)

    def record(user: int, history: History, relevant: Ints) -> Scored:
        query = Query(history, repeats=recorder.repeats)
        keys, mass = scorer.sample(query, pool, rng=rng)
        scored = scorer.chances(query, pool, keys, mass)
        recorder.add(user, len(history.liked), scored, history.chosen, relevant, mass)
        return scored

    return record


def record_traffic(model: ScoringModel, catalogue: Catalogue, users: Ints, ranks: Ranks = ALONE) -> Recorder:
    scorer, traffic = Scorer(model), Recorder(model.factors.positives, model.repeats)
    record = recording(scorer, scorer.stock(catalogue, catalogue.available), traffic)
    first = ranks.before(len(model.timelines))
    for history in map(scorer.histories.of, users.tolist()):
        record(first + history.user, history, NO_ITEMS)
    traffic.join(ranks)
    return traffic
