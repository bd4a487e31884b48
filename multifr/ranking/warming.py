"""Loading the compiled code before a version serves, so that no request waits for it."""

import numpy as np

from multifr.data.catalogue import Catalogue
from multifr.data.events import Events
from multifr.data.groups import Grouping
from multifr.fairness.lists import ListQuery
from multifr.fairness.policy import Policy
from multifr.ranking.model import ServingModel
from multifr.ranking.ranker import Ranker
from multifr.scoring.fatigue import SeenTiles
from multifr.scoring.scorer import Scorer

_warm: set[str] = set()


def warm_up(model: ServingModel) -> None:
    blends = model.scoring.discovery, model.scoring.everything
    parts = {*model.scoring.signals, *("network" for blend in blends if blend.network)}
    if _warm >= parts:
        return
    # The first item shares a label with one that the version has not met, since cold items have code of their own.
    labels = np.full(model.n_items + 1, -1, np.int32)
    labels[[0, -1]] = 0
    catalogue = Catalogue(np.ones(len(labels), np.bool_), {"kind": Grouping.from_codes(("any",), labels)})
    scorer = Scorer(model.scoring)
    ranker = Ranker(scorer, model.fairness, catalogue, Policy.model_validate({}))
    scorer.observe(Events.of(0, np.arange(min(model.n_items, 2)), 0.0))
    history = scorer.histories.of(0)
    scorer.propose(ListQuery(history), ranker.pool)
    with ranker.pool.among(np.flatnonzero(labels == 0)) as candidates:
        scorer.features(history, candidates)
    seen = SeenTiles(np.zeros((1, 2)), 0.0)
    ranker.rank([ListQuery(history, repeats=repeats, seen=seen) for repeats in (False, True)])
    _warm.update(parts)
