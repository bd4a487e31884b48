"""From a model's scores to chances, which prices need. Each user's order stays as it is."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from multifr.data.arrays import Floats, Ints, Mask
from multifr.scoring.scored import INELIGIBLE

_RISING_TERMS = 4
_SAMPLED_BEST = 100
_RIDGE = 1e-3
_LEAST_SLOPE = 1e-3


@dataclass(frozen=True)
class Link:
    """A logistic regression on an item's rank and score for a user, and on the length of the user's history."""

    weights: Floats

    @classmethod
    def fit(cls, scores: Floats, lengths: Ints, relevant: Mask, rng: np.random.Generator) -> Self:
        """`scores` is (users, items), and -inf for an item that may not be listed."""
        terms = _terms(scores, lengths)
        # Most pairs are far down and not relevant, so a few of them stand for the rest.
        drawn = np.where(relevant, 1, np.minimum(_SAMPLED_BEST * np.exp(terms[0]), 1))
        rows = np.isfinite(scores) & (rng.random(scores.shape, np.float32) < drawn)
        features, counts = np.column_stack([term[rows] for term in terms]).astype(float), 1 / drawn[rows]
        signs = np.where(relevant[rows], 1.0, -1.0)

        def loss(weights: Floats) -> tuple[float, Floats]:
            margins = signs * (features @ weights)
            gradient = 2 * _RIDGE * weights - (counts * signs * expit(-margins)) @ features
            return _RIDGE * weights @ weights - counts @ log_expit(margins), gradient

        bounds = [(_LEAST_SLOPE, None)] * _RISING_TERMS + [(None, None)] * (len(terms) - _RISING_TERMS)
        return cls(minimize(loss, np.zeros(len(terms)), jac=True, bounds=bounds).x.astype(np.float32))

    def chances(self, scores: Floats, lengths: Ints) -> Floats:
        logits = sum(weight * term for weight, term in zip(self.weights, _terms(scores, lengths), strict=True))
        return np.where(np.isfinite(scores), expit(logits), INELIGIBLE).astype(np.float32)


def _terms(scores: Floats, lengths: Ints) -> list[Floats]:
    """Each is (users, items). The first `_RISING_TERMS` rise with the score, and the others are the user's own."""
    order, ranks = np.argsort(-scores, axis=1), np.empty(scores.shape, np.float32)
    np.put_along_axis(ranks, order, np.arange(scores.shape[1], dtype=np.float32)[None], axis=1)
    finite = np.isfinite(scores)
    known, sizes = np.where(finite, scores, 0), np.maximum(finite.sum(axis=1, keepdims=True), 1).astype(np.float32)
    centred = (known - known.sum(axis=1, keepdims=True) / sizes) * finite
    standard = centred / np.sqrt(np.square(centred).sum(axis=1, keepdims=True) / sizes + np.float32(1e-30))
    length = np.log1p(lengths, dtype=np.float32)[:, None] - 3
    # A long history makes the chances fall more slowly down the order.
    rising = [
        -np.log1p(ranks),
        -np.log1p(ranks / (4 + lengths[:, None].astype(np.float32))),
        standard,
        np.arcsinh(standard),
    ]
    return [*rising, *(np.broadcast_to(own, scores.shape) for own in (length, length**2, np.float32(1)))]
