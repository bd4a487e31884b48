"""Whether a blend gets a network: two are each fitted on half of the users, and judged on the others."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from multifr.data.arrays import Floats, Mask
from multifr.models.network import Lessons, NetworkTrainer
from multifr.models.runtime import TorchRuntime
from multifr.scoring.blend import N_TRAITS, Blend
from multifr.scoring.network import Network
from multifr.trainer.pipeline.softmax import ExampleBlock

FEWEST_CHOICES = 3000
# What it, or a signal, must add to NDCG for the time that it adds to every list.
LEAST_SHARE = 0.005
# Unless it takes so much off a moment's held-out log loss, it must add a standard error more.
_CLEAR_GAIN = 0.03
# A moment keeps more candidates where baskets are large. Up to a third of them are relevant ones.
_FEWEST_CANDIDATES, _MOST_CANDIDATES, _PER_RELEVANT = 48, 128, 6


def fit_networks(
    blend: Blend, judged: Sequence[ExampleBlock], spare: Iterable[ExampleBlock], read: Mask, runtime: TorchRuntime
) -> tuple[Network, list[Network], float] | None:
    """The network, those that have not seen the even and the odd folds, and their gain in NDCG, or None."""
    rng, ranks = np.random.default_rng(runtime.ranks.rank), runtime.ranks
    # A rank may have no moments, as where its users are all of long ago, and still takes part in every step.
    blocks = chain([_no_examples(len(read))], judged, spare)
    basket = sum(int(block.n_relevant.sum()) for block in judged) / max(sum(len(block.real) for block in judged), 1)
    size = int(np.clip(_PER_RELEVANT * basket, _FEWEST_CANDIDATES, _MOST_CANDIDATES))
    thinned = [(block.fold % 2, _thinned(block, blend, read, size, rng)) for block in blocks]
    choices = sum(int(np.count_nonzero(each.targets)) for _, each in thinned)
    if ranks.total(choices) < FEWEST_CHOICES:
        return None
    halves = np.concatenate([np.full(len(each.traits), half) for half, each in thinned])
    lessons = Lessons._make(map(np.concatenate, zip(*(each for _, each in thinned), strict=True)))
    thinned.clear()
    trainer, by_half, gains = NetworkTrainer.of(lessons, runtime), [], np.zeros(6)
    for half in range(2):
        by_half.append(trainer.fit(halves != half))
        own = (_gains(block, replace(blend, network=by_half[half])) for block in judged if block.fold % 2 == half)
        gains += ranks.total(sum(own, np.zeros(6)))
        loss, n_moments, gain, squares, linear_ndcg, n_real = gains.tolist()
        clear = loss >= n_moments * _CLEAR_GAIN
        if (half or not clear) and gain <= LEAST_SHARE * linear_ndcg + (squares**0.5 if half and not clear else 0):
            return None
    return trainer.fit(halves >= 0), by_half, gain / n_real


def _no_examples(n_features: int) -> ExampleBlock:
    shapes = (0, N_TRAITS), (0, n_features, 1), (0, 1), (0, 1)
    traits, features, mass, targets = (np.zeros(shape, np.float32) for shape in shapes)
    return ExampleBlock(0, traits, features, mass, targets, np.zeros(0, np.int64), np.zeros(0, np.bool_))


def _gains(block: ExampleBlock, blend: Blend) -> Floats:
    """Sums of: the log loss saved, moments, NDCG's gains, their squares, NDCG without it, and real moments."""
    assert blend.network
    linear = block.scores(blend.weights)
    scores = linear.copy()
    for row in zip(block.traits, block.features, scores, strict=True):
        blend.network.correct(*row)
    gains = block.ndcg(scores) - (without := block.ndcg(linear))
    ndcg = gains.sum(), gains @ gains, without.sum(), len(gains)
    return np.array([block.loss(linear) - block.loss(scores), len(scores), *ndcg])


def _thinned(block: ExampleBlock, blend: Blend, read: Mask, size: int, rng: np.random.Generator) -> Lessons:
    """The relevant candidates and a priority sample of the others, in which the likely ones are sure to be."""
    linear = block.scores(blend.weights)
    padding = (0, 0), (0, max(size + 1 - linear.shape[1], 0))
    weights = np.pad(np.sqrt(block.shares(linear)[0] * block.mass), padding)
    linear, mass, targets = (np.pad(each, padding) for each in (linear, block.mass, block.targets))
    luck = 1 - rng.random(weights.shape, np.float32)
    bar = np.partition(luck * (targets > 0), -(size // 3))[:, -(size // 3), None]
    relevant = (targets > 0) & (luck >= bar)
    priorities = np.where(relevant, np.inf, weights / luck * (targets == 0))
    order = np.argsort(-priorities)[:, : size + 1]
    rows, kept = np.arange(len(order))[:, None], order[:, :-1]
    chances = (weights[rows, kept] / (priorities[rows, order[:, -1:]] + 1e-30)).clip(1e-30, 1)
    linear, mass, targets = (
        linear[rows, kept],
        (mass * (priorities > 0))[rows, kept],
        relevant[rows, kept].astype(np.float32),
    )
    features = block.features[rows, :, kept.clip(max=block.features.shape[2] - 1)] * read
    inputs = np.concatenate([features, linear[:, :, None]], axis=2).astype(np.float16)
    logits = np.where(mass > 0, linear + np.log(mass.clip(1) / chances), -1e4).astype(np.float32)
    taught = targets.any(axis=1)
    targets /= targets.sum(axis=1, keepdims=True).clip(1)
    return Lessons(block.traits[taught], inputs[taught], logits[taught], targets[taught])
