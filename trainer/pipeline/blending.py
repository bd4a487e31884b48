"""Fitting a blend: which signals stay, what each adds, and how simple rules do beside it."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from multifr.data.arrays import Floats, Mask
from multifr.data.ranks import ALONE, Ranks
from multifr.models.runtime import TorchRuntime
from multifr.scoring.blend import NO_HISTORY, Blend, feature_spans, prior_blend
from multifr.scoring.signals import Factors, Neighbours, Popularity, Repeats, Signal
from multifr.trainer.pipeline.network import LEAST_SHARE, fit_networks
from multifr.trainer.pipeline.replay import Example
from multifr.trainer.pipeline.softmax import FOLDS, ExampleBlock, SoftmaxFit, fit_sizes, in_blocks, with_bounds

_ABLATION_STEPS = 3
# What a signal must take off the held-out log loss of a moment, where there are enough moments to tell.
_LEAST_GAIN, _CLEAR_GAIN = 0.004, 0.03
# A whole signal costs every list time, so it must do more.
_CLEAR_GAIN_OF_SIGNAL = 0.05
_SURE = 2.0
_FEWEST_TO_DROP = 200
_TIE_BREAK = 1e-4


@dataclass(frozen=True)
class Blended:
    """`by_fold[user % FOLDS]` was fitted without that user. All figures are NDCG@20 of such blends.

    `gains` says what is lost without each signal, and `rules` how the signals' simple rules do on the same moments.
    `network_gain` is what a network adds, where there is one. `alone` is how each signal does by itself.
    """

    blend: Blend
    by_fold: Sequence[Blend]
    gains: Mapping[str, float]
    rules: Mapping[str, float]
    dropped: frozenset[str]
    network_gain: float | None = None
    alone: Mapping[str, float] = field(default_factory=dict)


def fit_blend(
    examples: Sequence[Example], signals: Mapping[str, Signal], repeats: bool, reported: bool, runtime: TorchRuntime
) -> Blended:
    """Gains and rules are judged only for a blend that is `reported`."""
    ranks, tick = runtime.ranks, lambda: runtime.tick(0)
    spare = [example for example in examples if example.n_relevant[repeats] and example.spare]
    examples = [example for example in examples if example.n_relevant[repeats] and not example.spare]
    start, spans = prior_blend(signals), feature_spans(signals)
    if not ranks.total(len(examples)):
        return Blended(start, [start] * FOLDS, {}, {}, frozenset())
    bounds = with_bounds(start, examples, ranks)
    standing = np.zeros(start.weights.shape, np.bool_)
    standing[:, [spans[kind].start + feature for kind in spans for feature in signals[kind].standing]] = True
    fit = SoftmaxFit(list(in_blocks(examples, bounds, repeats)), start.weights, standing[0], ranks, tick)
    # Popularity is all there is for a user without a history.
    standing[NO_HISTORY, spans[Popularity.kind]] = True
    if repeats and Repeats.kind in spans:
        # Lists with repeats need it to order and explain them, even where neighbours stand in for it.
        standing[0, spans[Repeats.kind]] |= start.weights[0, spans[Repeats.kind]] != 0
    free = np.ones(start.weights.shape, np.bool_)
    fit.solve(free)
    features = np.arange(start.weights.shape[1])
    # Several signals that each seem to add a little may together add nothing but noise to the factors.
    free = _drop_if_useless(fit, free, (features != spans[Factors.kind].start) & ~standing, _SURE)
    # Where two can stand in for each other, the one that is doubted first goes. Even a signal that is 0 on the user's
    # own items can stand in for repeats, by a negative weight. Popularity is worked out for every list anyway.
    last = Repeats.kind, Factors.kind, Neighbours.kind, Popularity.kind
    for kind in (*(kind for kind in spans if kind not in last), *(kind for kind in last if kind in spans)):
        whole = np.isin(features, features[spans[kind]])
        # Neighbours also reach little-known and new items, which NDCG hardly shows. Popularity buries them.
        errors = _SURE if kind == Popularity.kind else 0
        free = _drop_if_useless(fit, free, whole & ~standing, errors, costly=kind != Neighbours.kind)
        free = _drop_if_useless(fit, free, whole & (start.weights[0] == 0) & ~standing)
    dropped = frozenset(kind for kind, span in spans.items() if not free[:, span].any())
    gains = {kind: _gain(fit, free, np.isin(features, features[spans[kind]])) for kind in spans if reported}
    sizes = fit_sizes(fit)

    def blend(weights: Floats) -> Blend:
        weights = weights.astype(np.float32)
        # It orders the items of which no other signal knows.
        weights[0, spans[Popularity.kind].start] += _TIE_BREAK
        return Blend(weights, sizes, bounds.lows, bounds.highs, bounds.usual)

    fitted, by_fold, network_gain = blend(fit.weights), [blend(weights) for weights in fit.by_fold(free)], None
    read = standing[0].copy()
    for span in spans.values():
        read[span] |= (free & ~standing)[:, span].any()
    if networks := fit_networks(fitted, fit.blocks, in_blocks(spare, bounds, repeats), read, runtime):
        network, by_half, network_gain = networks
        fitted = replace(fitted, network=network)
        by_fold = [replace(each, network=by_half[fold % 2]) for fold, each in enumerate(by_fold)]
    rules, alone = _rules(fit.blocks, signals, ranks) if reported else ({}, {})
    return Blended(fitted, by_fold, gains, rules, dropped, network_gain, alone)


def fit_weights(examples: Sequence[Example], start: Blend, ranks: Ranks) -> Blend:
    """With nothing dropped, and nothing judged."""
    bounds = with_bounds(start, examples, ranks)
    fit = SoftmaxFit(list(in_blocks(examples, bounds, True)), start.weights, np.zeros(1, np.bool_), ranks, lambda: None)
    fit.solve(np.ones(start.weights.shape, np.bool_))
    return replace(bounds, weights=fit.weights.astype(np.float32), sizes=fit_sizes(fit))


def _drop_if_useless(fit: SoftmaxFit, free: Mask, doubted: Mask, errors: float = 0, costly: bool = False) -> Mask:
    """The weights that stay free. What the `doubted` ones add to NDCG counts as none below so many `errors`."""
    without = free & ~doubted
    if (without == free).all():
        return free
    (loss, ndcg), (loss_without, ndcg_without) = fit.judge(free), fit.judge(without)
    gain, surer = ndcg - ndcg_without, (loss_without - loss) / fit.count
    # The log loss is the steadier judge, and NDCG the one that counts.
    error = gain.std() / len(gain) ** 0.5
    least, clear = errors * error + costly * LEAST_SHARE * ndcg.mean(), _CLEAR_GAIN_OF_SIGNAL if costly else _CLEAR_GAIN
    useless = surer < (_LEAST_GAIN if gain.mean() > least else clear) or gain.mean() < -error
    if not useless or len(gain) < _FEWEST_TO_DROP:
        return free
    fit.solve(without)
    return without


def _gain(fit: SoftmaxFit, free: Mask, features: Mask) -> float:
    """The NDCG that is lost when the blend is fitted again without these features."""
    if not (free & features).any():
        return 0.0
    other = copy(fit)
    other.solve(free & ~features, _ABLATION_STEPS)
    return float(fit.judge(free)[1].mean() - other.judge(free & ~features)[1].mean())


def judge_rules(examples: Sequence[Example], signals: Mapping[str, Signal], repeats: bool) -> dict[str, float]:
    judged = [example for example in examples if example.n_relevant[repeats] and not example.spare]
    return _rules(list(in_blocks(judged, prior_blend(signals), repeats)), signals, ALONE)[0]


def _rules(
    blocks: Sequence[ExampleBlock], signals: Mapping[str, Signal], ranks: Ranks
) -> tuple[dict[str, float], dict[str, float]]:
    """Each rule at its best setting, with ties broken by popularity, and each signal by its best rule or feature."""
    spans = feature_spans(signals)
    popular = spans[Popularity.kind].start

    def ndcg(feature: int, ties: float = 1e-5) -> float:
        found = [block.ndcg(block.features[:, feature] + ties * block.features[:, popular]) for block in blocks]
        return float(np.concatenate(ranks.joined(found)).mean())

    rules = {
        name: max(ndcg(spans[kind].start + feature) for feature in features)
        for kind, signal in signals.items()
        for name, features in signal.rules.items()
        if len(features)
    }
    return rules, {
        kind: max(
            [rules[name] for name in signals[kind].rules if name in rules]
            or [ndcg(feature, ties=0) for feature in range(span.start, span.stop)]
        )
        for kind, span in spans.items()
    }
