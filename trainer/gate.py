"""Whether a new version may replace the active one."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from multifr.data.arrays import Floats
from multifr.data.catalogue import Catalogue
from multifr.data.events import Events
from multifr.scoring.model import ScoringModel
from multifr.scoring.query import Query
from multifr.scoring.scorer import Scorer
from multifr.trainer.pipeline import Trained
from multifr.trainer.pipeline.holdout import Holdout, Moment
from multifr.trainer.pipeline.replay import replay
from multifr.trainer.pipeline.scoring import ndcg, top_k

TOLERATED_LOSS = 0.10
STANDARD_ERRORS = 2
FEWEST_MOMENTS = 30
MOST_MOMENTS = 1500
_SAME_DATA = 0.02


def clearly_worse(new: Trained, active: ScoringModel, position: int, card: Mapping[str, Any]) -> str | None:
    """The reason, where the new version falls short by more than the tolerance and sampling noise together.

    Both are judged on the held-out events that came after `position`, the active version's snapshot. With next to no
    new events, both versions held out the same ones, and the active one's `card` can be compared. `active` has
    the same users as `new`.
    """
    holdout, metrics, ranks = new.holdout, new.card["metrics"], new.holdout.ranks
    unseen = [moment for moment in holdout.moments if (moment.positions > position).any()]
    if (n_unseen := ranks.total(len(unseen))) >= FEWEST_MOMENTS:
        holdout = replace(holdout, moments=unseen[:: n_unseen // MOST_MOMENTS + 1])
        missed = replace(holdout, later=_after(holdout.later, position))
        judging = position, new.catalogue, new.judged.repeats
        ours = _judge(new.judged, holdout, None, *judging)
        theirs = _judge(active, missed, _after(holdout.past, position), *judging)
        error = float((ours - (1 - TOLERATED_LOSS) * theirs).std()) / math.sqrt(len(ours))
        return _reason(float(ours.mean()), float(theirs.mean()), error)
    fresh = sum(ranks.count(part.positions > position) for part in (holdout.past, holdout.later))
    comparable = all(new.card[name] == card.get(name) for name in ("judged_on", "goal_events"))
    if fresh > _SAME_DATA * ranks.total(len(holdout.past)) or not comparable:
        return None
    error = math.hypot(metrics["ndcg_standard_error"], card["metrics"]["ndcg_standard_error"])
    return _reason(metrics["ndcg"], card["metrics"]["ndcg"], error)


def _after(events: Events, position: int) -> Events:
    return events[events.positions > position]


def _judge(
    model: ScoringModel, holdout: Holdout, missed: Events | None, position: int, catalogue: Catalogue, repeats: bool
) -> Floats:
    scorer = Scorer(model)
    pool = scorer.stock(catalogue, holdout.listable(catalogue))

    def judged(moment: Moment) -> float:
        # The active version has trained on the moment's older items, so they count for neither.
        new = moment.positions > position
        query = Query(scorer.histories.of(moment.user), repeats=repeats, excluded=moment.relevant[~new])
        return ndcg(top_k(scorer.score(query, pool)), moment.relevant[new])

    own = [judged(moment) for moment, _ in replay(scorer, holdout, missed=missed)]
    return np.array(holdout.ranks.joined(own))


def _reason(new: float, active: float, error: float) -> str | None:
    if new + STANDARD_ERRORS * error >= (1 - TOLERATED_LOSS) * active:
        return None
    return f"its NDCG on the same held-out events is {new:.3f}, and the active version's is {active:.3f}"
