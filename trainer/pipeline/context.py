"""Learning what goes with a page's items, by showing a part of each held-out basket and hiding the rest."""

from dataclasses import replace

import numpy as np

from multifr.models.runtime import Tick
from multifr.scoring.blend import traits
from multifr.scoring.context import ContextBlend
from multifr.scoring.history import History
from multifr.scoring.model import ScoringModel
from multifr.scoring.query import Query, ruled_out
from multifr.scoring.scorer import Scorer
from multifr.scoring.signals.base import Past
from multifr.trainer.pipeline.blending import fit_weights
from multifr.trainer.pipeline.holdout import Holdout
from multifr.trainer.pipeline.replay import Example, replay

_FEWEST_BASKETS, _MOST_BASKETS = 100, 400
_GUEST_SHARE = 0.3
_PRODUCT_PAGE_SHARE = 0.4
_PROPOSED = 30


def fit_context(model: ScoringModel, past: Past, holdout: Holdout, seed: int, tick: Tick) -> ContextBlend:
    baskets = [moment for moment in holdout.moments if len(moment.relevant) > 1]
    n_baskets = holdout.ranks.total(len(baskets))
    if not holdout.future or n_baskets < _FEWEST_BASKETS:
        return ContextBlend.prior()
    rng, context, examples = np.random.default_rng(seed), ContextBlend.prior(past), []
    scorer = Scorer(replace(model, context=context))
    pool = scorer.stock(past.catalogue, holdout.listable(past.catalogue))
    for moment, known in replay(scorer, replace(holdout, moments=baskets[:: n_baskets // _MOST_BASKETS + 1]), tick):
        items = rng.permutation(moment.relevant)
        shown, hidden = np.split(items, [1 if rng.random() < _PRODUCT_PAGE_SHARE else rng.integers(1, len(items))])
        history = scorer.histories.of(-1 if rng.random() < _GUEST_SHARE else moment.user)
        query = Query(history, repeats=model.repeats, context=shown)
        keys, mass = pool.sample([scorer.propose(query, pool, _PROPOSED)], np.append(hidden, pool.draw(rng)))
        kept = known.take(keys, mode="clip") & ~np.isin(keys, np.append(shown, ruled_out(history, model.repeats)))
        with pool.among(keys[kept]) as candidates:
            features = scorer.context_features(query, candidates)
        relevant, described = np.isin(keys[kept], hidden), traits(History.of_guest(shown, scorer.now), scorer.now)
        counts = len(hidden), len(hidden)
        examples.append(Example(moment.user, described, features, mass[kept], relevant, relevant & False, counts, True))
    return replace(context, blend=fit_weights(examples, context.blend, holdout.ranks))
