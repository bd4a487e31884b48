"""Loading the compiled code before a version serves, so that no request waits for it."""

import numpy as np

from multifr.data.catalogue import Catalogue
from multifr.data.events import Events
from multifr.fairness.policy import Policy
from multifr.ranking.model import ServingModel
from multifr.ranking.ranker import ListQuery, Ranker
from multifr.scoring.scorer import Scorer

_warm: set[str] = set()


def warm_up(model: ServingModel) -> None:
    if _warm >= model.scoring.signals.keys():
        return
    scorer, catalogue = Scorer(model.scoring), Catalogue(np.ones(model.n_items, np.bool_), {})
    ranker = Ranker(scorer, model.fairness, catalogue, Policy.model_validate({}))
    scorer.observe(Events.of(0, np.arange(min(model.n_items, 2)), 0.0))
    history = scorer.histories.of(0)
    scorer.propose(history, ranker.pool)
    ranker.rank([ListQuery(history, repeats=repeats) for repeats in (False, True)])
    _warm.update(model.scoring.signals)
