"""Fitting the signals and their blend, and judging the result on the held-out moments."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.data.catalogue import Catalogue
from multifr.data.events import UNDATED, Events
from multifr.data.ranks import ALONE, Ranks
from multifr.fairness.moments import Recorder
from multifr.measurement import metrics
from multifr.measurement.metrics import CUTOFF
from multifr.models.runtime import Tick, TorchRuntime, no_tick
from multifr.ranking.recording import recording
from multifr.scoring.actions import Actions
from multifr.scoring.blend import prior_blend
from multifr.scoring.context import ContextBlend
from multifr.scoring.model import ScoringModel, arrange
from multifr.scoring.pool import best, highest
from multifr.scoring.query import Query
from multifr.scoring.scored import Scored
from multifr.scoring.scorer import Scorer
from multifr.scoring.signals import SIGNALS, Factors, Signal
from multifr.scoring.signals.base import Past
from multifr.trainer.pipeline.blending import Blended, fit_blend, judge_rules
from multifr.trainer.pipeline.context import fit_context
from multifr.trainer.pipeline.holdout import Holdout
from multifr.trainer.pipeline.replay import Example, examples, replay
from multifr.trainer.pipeline.softmax import FOLDS

# In all, for the recall of the candidates.
_SCANNED_ITEMS = 3_000_000


def past_of(
    events: Events, n_users: int, catalogue: Catalogue, actions: Actions | None = None, ranks: Ranks = ALONE
) -> tuple[Past, Actions]:
    timelines, actions = arrange(events, n_users, Actions.fit(events, ranks) if actions is None else actions)
    return Past(timelines, catalogue, len(actions), ranks), actions


def fit_signals(past: Past, trained: Sequence[Signal], kinds: Collection[str] = tuple(SIGNALS)) -> dict[str, Signal]:
    """Those that torch has `trained`, and those of the other `kinds` that find something to go on."""
    signals = {signal.kind: signal for signal in trained}
    fitted = (SIGNALS[kind].fit(past) for kind in kinds if kind not in signals)
    return signals | {signal.kind: signal for signal in fitted if signal is not None}


@dataclass(frozen=True)
class Scoring:
    """A model that has seen nothing of the held-out moments but through its blends, and how those came out."""

    model: ScoringModel
    discovery: Blended
    everything: Blended

    @classmethod
    def fit(
        cls,
        past: Past,
        actions: Actions,
        signals: Mapping[str, Signal],
        holdout: Holdout,
        repeats: bool,
        seed: int,
        runtime: TorchRuntime,
    ) -> Self:
        tick = runtime.tick
        model, found = _described(past, actions, signals, holdout, repeats, seed, lambda done: tick(0.7 * done))
        discovery = fit_blend(found, signals, False, not repeats, runtime)
        everything = fit_blend(found, signals, True, True, runtime) if repeats else discovery
        model = replace(model, discovery=discovery.blend, everything=everything.blend)
        context = fit_context(model, past, holdout, seed, lambda done: tick(0.8 + 0.2 * done))
        return cls(replace(model, context=context), discovery, everything)

    @property
    def kept(self) -> set[str]:
        return self.model.signals.keys() - (self.discovery.dropped & self.everything.dropped) | {Factors.kind}

    def with_signal(self, signal: Signal) -> Self:
        return replace(self, model=replace(self.model, signals={**self.model.signals, signal.kind: signal}))

    def refitted(self, past: Past, trained: Sequence[Signal]) -> ScoringModel:
        """The kept signals, fitted on all the data, under the same blends."""
        model = self.model
        signals = {signal.kind: signal for signal in trained if signal.kind in self.kept}
        # Sorted, because a set's order differs from rank to rank.
        signals |= {kind: model.signals[kind].refit(past) for kind in sorted(self.kept - signals.keys())}
        features = np.r_[*(model.spans[kind] for kind in sorted(signals))]
        blends = model.discovery.of_features(features), model.everything.of_features(features)
        newest, context = _newest(past), model.context.refit(past)
        return ScoringModel(past.timelines, model.actions, signals, *blends, model.repeats, newest, context)

    def judge(self, holdout: Holdout, catalogue: Catalogue, tick: Tick) -> "Judged":
        """Scores each moment as serving would, by blends that were fitted without its user."""
        model, scorer = self.model, Scorer(replace(self.model, context=ContextBlend.prior()))
        pool = scorer.stock(catalogue, holdout.listable(catalogue))
        recorder, lists, relevant = Recorder(model.factors.positives, model.repeats), [], []
        ranks, first_user = holdout.ranks, holdout.ranks.before(len(model.timelines))
        record, expected, recalls = recording(scorer, pool, recorder), 0.0, []
        scan_every = max(len(holdout.moments) * len(pool.keys) // _SCANNED_ITEMS, len(holdout.moments) // 200, 2)
        for moment, _ in replay(scorer, holdout, tick):
            fold, history = moment.user % FOLDS, scorer.histories.of(moment.user)
            scorer.use(self.discovery.by_fold[fold], self.everything.by_fold[fold])
            if len(wanted := moment.wanted(history, model.repeats)):
                scored = record(first_user + moment.user, history, wanted)
                lists.append(listed := top_k(scored))
                relevant.append(wanted)
                expected += float(scored.chances[highest(scored.chances, CUTOFF)].clip(0).sum())
                if len(lists) % scan_every == 1:
                    whole = scorer.score(Query(history, repeats=model.repeats), pool, pool.keys)
                    recalls.append(np.isin(top_k(whole), listed).mean())
        recorder.join(ranks)
        figures = ranks.total(expected), float(np.mean(ranks.joined(recalls)))
        return Judged(recorder, np.array(ranks.joined(lists)).reshape(-1, CUTOFF), ranks.joined(relevant), *figures)


@dataclass(frozen=True)
class Judged:
    """Each moment's plain list, padded with -1, and its relevant items, for all ranks' moments.

    `expected_hits` is the sum of those lists' chances, and `candidate_recall` how much they hold of a full scan's.
    """

    recorder: Recorder
    lists: Ints
    relevant: Sequence[Ints]
    expected_hits: float
    candidate_recall: float


def simple_rules(past: Past, actions: Actions, factors: Factors, holdout: Holdout, repeats: bool) -> dict[str, float]:
    signals = fit_signals(past, [factors])
    holdout = replace(holdout, spare=())
    return judge_rules(_described(past, actions, signals, holdout, repeats, 0, no_tick)[1], signals, repeats)


def _described(
    past: Past, actions: Actions, signals: Mapping[str, Signal], holdout: Holdout, repeats: bool, seed: int, tick: Tick
) -> tuple[ScoringModel, list[Example]]:
    """The signals under their prior weights, and their features for the held-out moments."""
    prior = prior_blend(signals)
    model = ScoringModel(past.timelines, actions, signals, prior, prior, repeats, _newest(past))
    scorer = Scorer(model)
    pool = scorer.stock(past.catalogue, holdout.listable(past.catalogue))
    return model, examples(scorer, pool, holdout, seed, tick)


def top_k(scored: Scored) -> Ints:
    places = best(np.arange(len(scored.keys)), scored.chances, CUTOFF)
    places = places[np.argsort(-scored.chances[places])]
    listed = np.full(CUTOFF, -1, np.int32)
    listed[: len(places)] = np.where(scored.chances[places] >= 0, scored.keys[places], -1)
    return listed


def ndcg(listed: Ints, relevant: Ints) -> float:
    discounts: Floats = metrics.discounts(CUTOFF)
    return float(discounts @ (listed[:, None] == relevant).any(axis=1) / discounts[: len(relevant)].sum())


def _newest(past: Past) -> float:
    return max(past.ranks.gather(float(past.timelines.times.max(initial=UNDATED))))
