"""Fitting a blend: Newton's method on the softmax's log loss, drawn towards the signals' priors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.measurement.metrics import discounts
from multifr.scoring.blend import N_TRAITS, NO_HISTORY, Blend, feature_spans, prior_blend
from multifr.scoring.signals import Factors, Popularity, Signal
from multifr.trainer.pipeline.replay import Example

K = 20
FOLDS = 5
# By trait, in units of the features' and traits' spreads. A trait needs more evidence than a feature's own weight.
_RIDGE = np.array([2.0, 2.0, 50.0, 50.0, 50.0])
_CHUNK = 128
_MOST_STEPS, _ABLATION_STEPS = 15, 3
_LEAST_STEP_GAIN = 2e-4
# What a signal must take off the held-out log loss of a moment, where there are enough moments to tell.
_LEAST_GAIN, _CLEAR_GAIN = 0.004, 0.03
_SURE = 2.0
_FEWEST_TO_DROP = 200
_STANDING_SPREAD = 2.0
_TIE_BREAK = 1e-4


@dataclass(frozen=True)
class Blended:
    """`by_fold[user % FOLDS]` was fitted without that user. All figures are NDCG@20 of such blends.

    `gains` says what is lost without each signal, and `rules` how the signals' simple rules do on the same moments.
    """

    blend: Blend
    by_fold: Sequence[Blend]
    gains: Mapping[str, float]
    rules: Mapping[str, float]
    dropped: frozenset[str]


@dataclass(frozen=True)
class _Chunk:
    """Examples of one fold, padded to one width. `features` is (examples, features, candidates)."""

    fold: int
    traits: Floats
    features: Floats
    mass: Floats
    targets: Floats
    n_relevant: Ints
    real: Mask

    @cached_property
    def lots(self) -> Ints:
        """They settle ties."""
        return np.random.default_rng(0).permutation(self.mass.shape[1])

    def scores(self, weights: Floats) -> Floats:
        return ((self.traits @ weights.astype(np.float32))[:, None] @ self.features)[:, 0]

    def shares(self, weights: Floats) -> tuple[Floats, Floats]:
        """Each candidate's share of the softmax, and its logarithm."""
        logs = np.where(self.mass > 0, self.scores(weights), np.float32(-1e9))
        logs -= logs.max(axis=1, keepdims=True)
        shares = np.exp(np.maximum(logs, -60))
        totals = np.maximum(np.vecdot(shares, self.mass), 1e-20)[:, None]
        return shares / totals, logs - np.log(totals)

    def loss(self, weights: Floats) -> float:
        return -float(np.vecdot(self.targets, self.shares(weights)[1]).sum(dtype=np.float64))

    def derivatives(self, weights: Floats) -> tuple[Floats, Floats]:
        shares = self.shares(weights)[0] * self.mass * self.targets.sum(axis=1, keepdims=True)
        means = self.features @ shares[:, :, None]
        slopes = (means - self.features @ self.targets[:, :, None])[:, :, 0]
        curvatures = (self.features * shares[:, None]) @ self.features.mT - means * means.mT
        pairs = (self.traits[:, :, None] * self.traits[:, None]).reshape(len(shares), -1)
        hessian = (pairs.T @ curvatures.reshape(len(shares), -1)).reshape(N_TRAITS, N_TRAITS, *curvatures.shape[1:])
        return (self.traits.T @ slopes).ravel(), hessian.transpose(0, 2, 1, 3).reshape(weights.size, -1)

    def ndcg(self, scores: Floats) -> Floats:
        """Of the real examples. A rank counts the items that the better candidates stand for."""
        rows, columns = np.nonzero(self.targets * self.real[:, None])
        theirs, own = scores[rows], scores[rows, columns, None]
        ahead = np.vecdot((theirs > own) | ((theirs == own) & (self.lots > self.lots[columns, None])), self.mass[rows])
        gains = (ahead < K) / np.log2(ahead + 2)
        ideal = np.cumsum(discounts(K))[np.minimum(self.n_relevant, K) - 1]
        return (np.bincount(rows, gains, len(scores)) / ideal)[self.real]


def fit_blend(
    examples: Sequence[Example], signals: Mapping[str, Signal], repeats: bool, reported: bool, tick: Callable[[], None]
) -> Blended:
    """Gains and rules are judged only for a blend that is `reported`."""
    examples = [example for example in examples if example.n_relevant[repeats]]
    start, spans = prior_blend(signals), feature_spans(signals)
    if not examples:
        return Blended(start, [start] * FOLDS, {}, {}, frozenset())
    bounds = _bounds(start, np.array([example.traits for example in examples]))
    standing = np.zeros(start.weights.shape, np.bool_)
    standing[:, [spans[kind].start + feature for kind in spans for feature in signals[kind].standing]] = True
    fit = _Fit(list(_chunks(examples, bounds, repeats)), start.weights, standing[0], tick)
    # Popularity is all there is for a user without a history.
    standing[NO_HISTORY, spans[Popularity.kind]] = True
    free = np.ones(start.weights.shape, np.bool_)
    fit.solve(free)
    features = np.arange(free.shape[1])
    # Several signals that each seem to add a little may together add nothing but noise to the factors.
    free = _drop_if_useless(fit, free, (features != spans[Factors.kind].start) & ~standing, _SURE)
    for kind in sorted(spans, key=lambda kind: kind == Factors.kind):
        whole = np.isin(features, features[spans[kind]])
        free = _drop_if_useless(fit, free, whole & ~standing)
        free = _drop_if_useless(fit, free, whole & (start.weights[0] == 0) & ~standing)
    dropped = frozenset(kind for kind, span in spans.items() if not free[:, span].any())
    gains = {kind: _gain(fit, free, np.isin(features, features[spans[kind]])) for kind in spans if reported}
    sizes = _sizes(fit.chunks, fit.weights)

    def blend(weights: Floats) -> Blend:
        weights = weights.astype(np.float32)
        # It orders the items of which no other signal knows.
        weights[0, spans[Popularity.kind].start] += _TIE_BREAK
        return Blend(weights, sizes, bounds.lows, bounds.highs, bounds.usual)

    by_fold = [blend(weights) for weights in fit.by_fold(free)]
    return Blended(blend(fit.weights), by_fold, gains, _rules(fit.chunks, signals) if reported else {}, dropped)


def fit_weights(examples: Sequence[Example], start: Blend) -> Blend:
    """With nothing dropped, and nothing judged."""
    bounds = _bounds(start, np.array([example.traits for example in examples]))
    fit = _Fit(list(_chunks(examples, bounds, True)), start.weights, np.zeros(1, np.bool_), lambda: None)
    fit.solve(np.ones(start.weights.shape, np.bool_))
    return replace(bounds, weights=fit.weights.astype(np.float32), sizes=_sizes(fit.chunks, fit.weights))


def _drop_if_useless(fit: "_Fit", free: Mask, doubted: Mask, errors: float = 0) -> Mask:
    """The weights that stay free. What the `doubted` ones add to NDCG counts as none below so many `errors`."""
    without = free & ~doubted
    if (without == free).all():
        return free
    (loss, ndcg), (loss_without, ndcg_without) = fit.judge(free), fit.judge(without)
    gain, surer = ndcg - ndcg_without, (loss_without - loss) / fit.count
    # The log loss is the steadier judge, and NDCG the one that counts.
    error = gain.std() / len(gain) ** 0.5
    useless = surer < (_LEAST_GAIN if gain.mean() > errors * error else _CLEAR_GAIN) or gain.mean() < -error
    if not useless or len(gain) < _FEWEST_TO_DROP:
        return free
    fit.solve(without)
    return without


def _gain(fit: "_Fit", free: Mask, features: Mask) -> float:
    """The NDCG that is lost when the blend is fitted again without these features."""
    if not (free & features).any():
        return 0.0
    other = copy(fit)
    other.solve(free & ~features, _ABLATION_STEPS)
    return float(fit.judge(free)[1].mean() - other.judge(free & ~features)[1].mean())


class _Fit:
    def __init__(self, chunks: Sequence[_Chunk], prior: Floats, standing: Mask, tick: Callable[[], None]) -> None:
        self.chunks, self._prior, self._tick = chunks, prior.astype(np.float64), tick
        self.weights, self._solved = self._prior.copy(), False
        entries = max(sum(np.count_nonzero(chunk.mass) for chunk in chunks), 1)
        means = sum(chunk.features.sum(axis=(0, 2), dtype=np.float64) for chunk in chunks) / entries
        squares = (
            sum(np.vecdot(chunk.features, chunk.features).sum(axis=0, dtype=np.float64) for chunk in chunks) / entries
        )
        spreads = np.append([1, 1], np.concatenate([chunk.traits for chunk in chunks]).std(axis=0)[2:] + 1e-3)
        scales = np.maximum(np.sqrt(np.maximum(squares - means**2, 0)) + 1e-4, _STANDING_SPREAD * standing)
        self._ridge = np.outer(_RIDGE * spreads**2, scales.astype(np.float64) ** 2).ravel()
        self.count = sum(len(chunk.mass) for chunk in chunks)

    def solve(self, free: Mask, steps: int = _MOST_STEPS) -> None:
        # Where weights have just been taken away, the others' first guess is known.
        guesses = [self.weights * free, *([self._stepped(free, np.ones(FOLDS))] if self._solved else [])]
        self.weights, self._solved = min(guesses, key=self._loss), True
        loss = self._loss(self.weights)
        for _ in range(steps):
            self._differentiate()
            step = self._stepped(free, np.ones(FOLDS)) - self.weights
            for length in 0.4 ** np.arange(12):
                if (reached := self._loss(self.weights + length * step)) < loss:
                    break
            if not reached < loss - _LEAST_STEP_GAIN * self.count:
                return
            self.weights, loss = self.weights + length * step, reached
        self._differentiate()

    def by_fold(self, free: Mask) -> list[Floats]:
        """Near the optimum, one Newton step without a fold's examples is as good as a fit without them."""
        return [self._stepped(free, 1 - left_out) for left_out in np.eye(FOLDS)]

    def judge(self, free: Mask) -> tuple[float, Floats]:
        """The log loss and each moment's NDCG, by weights that were fitted without its fold."""
        weights = self.by_fold(free)
        ndcg = np.concatenate([chunk.ndcg(chunk.scores(weights[chunk.fold])) for chunk in self.chunks])
        return sum(chunk.loss(weights[chunk.fold]) for chunk in self.chunks), ndcg

    def _loss(self, weights: Floats) -> float:
        self._tick()
        penalty = float(self._ridge @ (weights - self._prior).ravel() ** 2) / 2
        return penalty + sum(chunk.loss(weights) for chunk in self.chunks)

    def _differentiate(self) -> None:
        size = self.weights.size
        self._slopes, self._hessians = np.zeros((FOLDS, size)), np.zeros((FOLDS, size, size))
        for chunk in self.chunks:
            slopes, hessian = chunk.derivatives(self.weights)
            self._slopes[chunk.fold] += slopes
            self._hessians[chunk.fold] += hessian

    def _stepped(self, free: Mask, folds: Floats) -> Floats:
        """The optimum of the loss's quadratic model on these folds, with the weights that are not `free` at 0."""
        free, weights = free.ravel(), self.weights.ravel()
        hessian = np.tensordot(folds, self._hessians, 1) + np.diag(self._ridge)
        slopes = folds @ self._slopes + self._ridge * (weights - self._prior.ravel()) - hessian @ (weights * ~free)
        stepped = weights * free
        stepped[free] -= np.linalg.solve(hessian[np.ix_(free, free)], slopes[free])
        return stepped.reshape(self.weights.shape)


def _bounds(start: Blend, traits: Floats) -> Blend:
    lows, highs, usual = start.lows.copy(), start.highs.copy(), start.usual.copy()
    for trait in range(2, N_TRAITS):
        if len(known := traits[~np.isnan(traits[:, trait]), trait]):
            (lows[trait], highs[trait]), usual[trait] = np.quantile(known, [0.01, 0.99]), known.mean()
    return Blend(start.weights, start.sizes, lows, highs, usual)


def _chunks(examples: Sequence[Example], bounds: Blend, repeats: bool) -> Iterator[_Chunk]:
    for fold in range(FOLDS):
        own = sorted((each for each in examples if each.user % FOLDS == fold), key=lambda each: len(each.mass))
        for start in range(0, len(own), _CHUNK):
            part = own[start : start + _CHUNK]
            width = max(len(part[-1].mass), 1)
            features = np.zeros((len(part), len(part[0].features), width), np.float32)
            mass, targets = np.zeros((2, len(part), width), np.float32)
            for row, example in enumerate(part):
                n, listable = len(example.mass), repeats | ~example.done
                features[row, :, :n], mass[row, :n] = example.features * listable, example.mass * listable
                targets[row, :n] = example.relevant & listable
            targets /= np.maximum(targets.sum(axis=1, keepdims=True), 1)
            n_relevant, real = np.array([(example.n_relevant[repeats], example.real) for example in part]).T
            traits = bounds.bounded([example.traits for example in part])
            yield _Chunk(fold, traits, features, mass, targets, n_relevant, real > 0)


def _sizes(chunks: Sequence[_Chunk], weights: Floats) -> Floats:
    """Logistic regression of being chosen on the traits, with the softmax's log odds as an offset."""
    sizes, shares = np.zeros(N_TRAITS), [chunk.shares(weights)[0] for chunk in chunks]
    traits = np.concatenate([chunk.traits for chunk in chunks])
    chosen = np.concatenate([np.count_nonzero(chunk.targets, axis=1) for chunk in chunks])
    sizes[:2] = np.log(max(chosen.mean(), 0.01))
    for _ in range(6):
        moments = []
        for chunk, share in zip(chunks, shares, strict=True):
            odds = share / (1.000001 - share) * np.exp(chunk.traits @ sizes.astype(np.float32))[:, None]
            chances = odds / (1 + odds)
            moments.append([np.vecdot(chances, chunk.mass), np.vecdot(chances * (1 - chances), chunk.mass)])
        expected, variances = np.concatenate(moments, axis=1)
        step = np.linalg.solve(traits.T * variances @ traits + np.eye(N_TRAITS), traits.T @ (chosen - expected))
        sizes += step.clip(-1, 1)
    return sizes.astype(np.float32)


def judge_rules(examples: Sequence[Example], signals: Mapping[str, Signal], repeats: bool) -> dict[str, float]:
    judged = [example for example in examples if example.n_relevant[repeats]]
    return _rules(list(_chunks(judged, prior_blend(signals), repeats)), signals)


def _rules(chunks: Sequence[_Chunk], signals: Mapping[str, Signal]) -> dict[str, float]:
    """Each rule at its best setting, with ties broken by popularity."""
    spans = feature_spans(signals)
    popular = spans[Popularity.kind].start

    def ndcg(feature: int) -> float:
        found = [chunk.ndcg(chunk.features[:, feature] + 1e-5 * chunk.features[:, popular]) for chunk in chunks]
        return float(np.concatenate(found).mean())

    return {
        name: max(ndcg(spans[kind].start + feature) for feature in features)
        for kind, signal in signals.items()
        for name, features in signal.rules.items()
        if len(features)
    }
