"""What each kind of event is worth. That lies in many weights, so it is read off the model's answers."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from multifr.data.arrays import GUEST, Ints
from multifr.data.catalogue import Catalogue
from multifr.data.events import UNDATED, Events
from multifr.data.ranks import Ranks
from multifr.data.timelines import Timelines
from multifr.scoring.actions import Actions
from multifr.scoring.history import History
from multifr.scoring.model import ScoringModel
from multifr.scoring.pool import best
from multifr.scoring.query import Query
from multifr.scoring.scorer import Scorer

_USERS = 100
_SIMILAR = 10
_EVENTS = 200_000


class _Probe(NamedTuple):
    """`rows` are a user's events up to one moment. The last is the only one on `item`."""

    rows: Ints
    item: int
    similar: Ints

    def history(self, timelines: Timelines, effect: int, action: int) -> History:
        """With the last event of another kind."""
        rows = self.rows
        times, effects, actions = timelines.times[rows], timelines.effects[rows], timelines.actions[rows]
        effects[-1], actions[-1] = effect, action
        columns = timelines.items[rows], times, times > UNDATED, effects, actions, timelines.values[rows]
        return History(GUEST, Timelines.arrange(1, np.zeros(len(rows), np.int32), *columns)[0], slice(None))


def event_worth(model: ScoringModel, events: Events, catalogue: Catalogue, ranks: Ranks) -> list[dict[str, Any]]:
    """For each kind, the mean chances after it, had it taken the place of a recent event of the usual kind."""
    if not len(model.actions):
        return []
    scorer, worth = Scorer(model), []
    pool = scorer.stock(catalogue, np.ones_like(catalogue.available))
    probes = _probes(model, ranks)
    sample = _sample(events, model.actions, ranks)
    for _, kind in sample.groupby("action"):
        # Action 0 also holds the kinds that are too rare to learn from.
        kind = kind[kind["type"] == kind["type"].mode()[0]]
        effect, action, sums = kind["effect"].mode()[0], kind["action"].iloc[0], np.zeros(2)
        for probe in probes:
            query = Query(probe.history(model.timelines, effect, action), repeats=model.repeats)
            scored = scorer.score(query, pool, np.append(probe.item, probe.similar))
            sums += [scored.chances[np.isin(scored.keys, items)].clip(0).sum() for items in (probe.item, probe.similar)]
        same_item, similar_items = ranks.total(sums) / ranks.total(len(probes))
        values = kind["value"].dropna()
        worth.append(
            {
                "type": kind["type"].iloc[0],
                "values": [float(f"{value:g}") for value in (values.min(), values.max())] if len(values) else None,
                "share": len(kind) / len(sample),
                "same_item": same_item,
                "similar_items": similar_items,
            }
        )
    return sorted(worth, key=lambda kind: (-kind["same_item"], -kind["similar_items"]))


def _sample(events: Events, actions: Actions, ranks: Ranks) -> pd.DataFrame:
    part = events[:: ranks.total(len(events)) // _EVENTS + 1]
    names = np.array(part.type_names, object)[part.types]
    columns = {"action": actions.of(part), "type": names, "effect": part.effects, "value": part.values}
    return pd.concat(ranks.gather(pd.DataFrame(columns)))


def _probes(model: ScoringModel, ranks: Ranks) -> list[_Probe]:
    """Each user's last event of the usual kind, where that is among the latest."""
    timelines, vectors = model.timelines, model.factors.items
    usual = np.flatnonzero(timelines.actions == 0)
    counts = usual.searchsorted(timelines.offsets)
    users = np.flatnonzero(np.diff(counts))
    lasts = usual[counts[users + 1] - 1]
    lengths, probes = np.linalg.norm(vectors, axis=1) + 1e-12, []
    for place in np.argsort(-timelines.times[lasts], kind="stable")[: ranks.quota(len(users), _USERS)]:
        last, rows = lasts[place], np.r_[timelines.span(users[place])]
        item = timelines.items[last]
        rows = rows[(timelines.times[rows] <= timelines.times[last]) & (timelines.items[rows] != item)]
        rows = np.append(rows, last)
        likeness = vectors @ vectors[item] / lengths
        likeness[timelines.items[rows]] = -np.inf
        probes.append(_Probe(rows, item, best(np.arange(len(likeness)), likeness, _SIMILAR)))
    return probes
