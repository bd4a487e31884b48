"""Newton's method on a softmax's log loss, drawn towards a prior, with cross-validation by single steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.kernels import kernel
from multifr.data.ranks import Ranks
from multifr.measurement.metrics import CUTOFF, discounts
from multifr.scoring.blend import N_TRAITS, Blend
from multifr.trainer.pipeline.replay import Example

FOLDS = 5
# By trait, in units of the features' and traits' spreads. A trait needs more evidence than a feature's own weight.
_RIDGE = np.array([2.0, 2.0, 50.0, 50.0, 50.0])
_BLOCK = 128
_LEAST_STEP_GAIN = 5e-4
_STANDING_SPREAD = 2.0
_MOST_STEPS = 15
_CALIBRATED = 2 * CUTOFF
# A user whose history was hidden still chooses as many items as their true one would suggest.
_HIDDEN_WEIGHT = np.float32(0.02)


@dataclass(frozen=True)
class ExampleBlock:
    """Examples of one fold, padded to one width. `features` is (examples, features, candidates)."""

    fold: int
    traits: Floats
    features: Floats
    mass: Floats
    targets: Floats
    n_relevant: Ints
    real: Mask

    def scores(self, weights: Floats) -> Floats:
        return ((self.traits @ weights.astype(np.float32))[:, None] @ self.features)[:, 0]

    def shares(self, scores: Floats) -> tuple[Floats, Floats]:
        """Each candidate's share of the softmax, and its logarithm."""
        logs = np.where(self.mass > 0, scores, np.float32(-1e9))
        logs -= logs.max(axis=1, keepdims=True)
        shares = np.exp(np.maximum(logs, -60))
        totals = np.maximum(np.vecdot(shares, self.mass), 1e-20)[:, None]
        return shares / totals, logs - np.log(totals)

    def loss(self, scores: Floats) -> float:
        return -float(np.vecdot(self.targets, self.shares(scores)[1]).sum(dtype=np.float64))

    def derivatives(self, weights: Floats) -> tuple[Floats, Floats]:
        shares = self.shares(self.scores(weights))[0] * self.mass * self.targets.sum(axis=1, keepdims=True)
        means = self.features @ shares[:, :, None]
        slopes = (means - self.features @ self.targets[:, :, None])[:, :, 0]
        curvatures = (self.features * shares[:, None]) @ self.features.mT - means * means.mT
        pairs = (self.traits[:, :, None] * self.traits[:, None]).reshape(len(shares), -1)
        hessian = (pairs.T @ curvatures.reshape(len(shares), -1)).reshape(N_TRAITS, N_TRAITS, *curvatures.shape[1:])
        return (self.traits.T @ slopes).ravel(), hessian.transpose(0, 2, 1, 3).reshape(weights.size, -1)

    def ndcg(self, scores: Floats) -> Floats:
        """Of the real examples. A rank counts the items that the better candidates stand for."""
        ideal = np.cumsum(discounts(CUTOFF))[np.minimum(self.n_relevant, CUTOFF) - 1]
        return (_dcg(scores, self.mass, self.targets) / ideal)[self.real]


@kernel()
def _dcg(scores: Floats, mass: Floats, targets: Floats) -> Floats:
    gains = np.zeros(len(scores))
    for row in range(len(scores)):
        for own in range(scores.shape[1]):
            if not targets[row, own] or mass[row, own] > CUTOFF:
                continue
            ahead = 0.0
            for other in range(scores.shape[1]):
                # The order of the keys, scrambled, settles ties.
                if scores[row, other] > scores[row, own] or (
                    scores[row, other] == scores[row, own] and other * 7919 % 1009 > own * 7919 % 1009
                ):
                    ahead += mass[row, other]
                    if ahead >= CUTOFF:
                        break
            else:
                gains[row] += 1 / np.log2(ahead + 2)
    return gains


class SoftmaxFit:
    """Each rank has its own users' `blocks`, and they sum the loss and its derivatives."""

    def __init__(
        self, blocks: Sequence[ExampleBlock], prior: Floats, standing: Mask, ranks: Ranks, tick: Callable[[], None]
    ) -> None:
        self.blocks, self.ranks, self._prior, self._tick = blocks, ranks, prior.astype(np.float64), tick
        self.weights: Floats = self._prior.copy()
        self._solved = False
        sums = np.zeros((2, prior.shape[1]))
        for block in blocks:
            sums[0] += block.features.sum(axis=(0, 2), dtype=np.float64)
            sums[1] += np.vecdot(block.features, block.features).sum(axis=0, dtype=np.float64)
        means, squares = ranks.total(sums) / max(ranks.total(sum(int(np.count_nonzero(c.mass)) for c in blocks)), 1)
        traits = np.concatenate(ranks.joined([block.traits for block in blocks]))
        spreads = np.append([1, 1], traits.std(axis=0)[2:] + 1e-3)
        scales = np.maximum(np.sqrt(np.maximum(squares - means**2, 0)) + 1e-4, _STANDING_SPREAD * standing)
        self._ridge = np.outer(_RIDGE * spreads**2, scales.astype(np.float64) ** 2).ravel()
        self.count = len(traits)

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
        if (key := free.tobytes()) not in self._judged:
            weights = self.by_fold(free)
            scored = [(block, block.scores(weights[block.fold])) for block in self.blocks]
            ndcg = self.ranks.joined([block.ndcg(scores) for block, scores in scored])
            loss = self.ranks.total(sum((block.loss(scores) for block, scores in scored), 0.0))
            self._judged[key] = loss, np.concatenate(ndcg)
        return self._judged[key]

    def _loss(self, weights: Floats) -> float:
        self._tick()
        penalty = float(self._ridge @ (weights - self._prior).ravel() ** 2) / 2
        loss = sum(block.loss(block.scores(weights)) for block in self.blocks)
        return self.ranks.total(penalty / self.ranks.size + loss)

    def _differentiate(self) -> None:
        size = self.weights.size
        self._judged: dict[bytes, tuple[float, Floats]] = {}
        self._slopes, self._hessians = np.zeros((FOLDS, size)), np.zeros((FOLDS, size, size))
        for block in self.blocks:
            slopes, hessian = block.derivatives(self.weights)
            self._slopes[block.fold] += slopes
            self._hessians[block.fold] += hessian
        self._slopes, self._hessians = self.ranks.total(self._slopes), self.ranks.total(self._hessians)

    def _stepped(self, free: Mask, folds: Floats) -> Floats:
        """The optimum of the loss's quadratic model on these folds, with the weights that are not `free` at 0."""
        free, weights = free.ravel(), self.weights.ravel()
        hessian = np.tensordot(folds, self._hessians, 1) + np.diag(self._ridge)
        slopes = folds @ self._slopes + self._ridge * (weights - self._prior.ravel()) - hessian @ (weights * ~free)
        stepped = weights * free
        stepped[free] -= np.linalg.solve(hessian[np.ix_(free, free)], slopes[free])
        return stepped.reshape(self.weights.shape)


def with_bounds(start: Blend, examples: Sequence[Example], ranks: Ranks) -> Blend:
    traits = np.array(ranks.joined([example.traits for example in examples]))
    lows, highs, usual = start.lows.copy(), start.highs.copy(), start.usual.copy()
    for trait in range(2, N_TRAITS):
        if len(known := traits[~np.isnan(traits[:, trait]), trait]):
            (lows[trait], highs[trait]), usual[trait] = np.quantile(known, [0.01, 0.99]), known.mean()
    return Blend(start.weights, start.sizes, lows, highs, usual)


def in_blocks(examples: Sequence[Example], bounds: Blend, repeats: bool) -> Iterator[ExampleBlock]:
    for fold in range(FOLDS):
        own = sorted((each for each in examples if each.user % FOLDS == fold), key=lambda each: len(each.mass))
        for start in range(0, len(own), _BLOCK):
            part = own[start : start + _BLOCK]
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
            yield ExampleBlock(fold, traits, features, mass, targets, n_relevant, real > 0)


def fit_sizes(fit: SoftmaxFit) -> Floats:
    """Logistic regression of being chosen on the traits, with the softmax's log odds as an offset.

    It looks at each moment's best proposals, since theirs are the chances that lists show.
    """
    blocks, total, sizes = fit.blocks, fit.ranks.total, np.zeros(N_TRAITS)
    shares, best = [], []
    for block in blocks:
        shares.append(share := _as_served(block).shares(block.scores(fit.weights))[0])
        counted = (share >= np.sort(share)[:, -_CALIBRATED:][:, :1]) & (block.mass == 1)
        best.append(counted * np.where(block.real, np.float32(1), _HIDDEN_WEIGHT)[:, None])
    sizes[:2] = np.log(max(total(sum(int(np.count_nonzero(block.targets)) for block in blocks)) / fit.count, 0.01))
    for _ in range(6):
        slopes, hessian = np.zeros(N_TRAITS), np.zeros((N_TRAITS, N_TRAITS))
        for block, share, counted in zip(blocks, shares, best, strict=True):
            odds = share / (1.000001 - share) * np.exp(block.traits @ sizes.astype(np.float32))[:, None]
            chances = odds / (1 + odds)
            slopes += block.traits.T @ (counted * ((block.targets > 0) - chances)).sum(axis=1)
            hessian += block.traits.T * (counted * chances * (1 - chances)).sum(axis=1) @ block.traits
        sizes += np.linalg.solve(total(hessian) + np.eye(N_TRAITS), total(slopes)).clip(-1, 1)
    return sizes.astype(np.float32)


def _as_served(block: ExampleBlock) -> ExampleBlock:
    """A relevant item that nothing proposed was not drawn at random, so here it stands for no other."""
    drawn = (block.mass > 1) & (block.targets == 0)
    mass = np.minimum(block.mass, 1)
    others = (block.mass - mass).sum(axis=1) / np.maximum(drawn.sum(axis=1, dtype=np.float32), 1)
    return replace(block, mass=mass + drawn * others[:, None])
