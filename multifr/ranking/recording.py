"""A sample of a version's scores, on which prices are settled before it serves."""

from multifr.data.arrays import Ints
from multifr.data.catalogue import Catalogue
from multifr.data.ranks import ALONE, Ranks
from multifr.fairness.moments import Recorder
from multifr.scoring.model import ScoringModel
from multifr.scoring.query import Query
from multifr.scoring.scorer import Scorer

_USERS_AT_ONCE = 32


def record_traffic(model: ScoringModel, catalogue: Catalogue, users: Ints, ranks: Ranks = ALONE) -> Recorder:
    scorer, traffic = Scorer(model), Recorder(model.factors.positives, model.repeats)
    pool = scorer.stock(catalogue, catalogue.available)
    first = ranks.before(len(model.timelines))
    for start in range(0, len(users), _USERS_AT_ONCE):
        histories = [scorer.histories.of(user) for user in users[start : start + _USERS_AT_ONCE].tolist()]
        queries = [Query(history, repeats=model.repeats) for history in histories]
        for history, scored in zip(histories, scorer.score(queries, pool), strict=True):
            traffic.add(first + history.user, len(history.liked), scored, history.chosen)
    traffic.join(ranks)
    return traffic
