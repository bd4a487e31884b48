"""The compiled arithmetic, against NumPy's."""

import numpy as np
import pytest

from multifr.scoring.blend import RULED_OUT, to_chances
from multifr.scoring.dot_products import dot_products
from multifr.scoring.pool import highest
from multifr.scoring.scored import INELIGIBLE


def test_the_highest_are_those_of_a_stable_sort():
    rng = np.random.default_rng(0)
    for _ in range(300):
        size, count = rng.integers(0, 200, 2)
        scores = np.float32(rng.normal(size=size) * 10.0 ** rng.integers(-3, 30)).round(rng.integers(4)) + 0
        scores[rng.random(size) < 0.1] = rng.choice([-np.inf, 0, np.inf])
        assert highest(scores, count).tolist() == sorted(np.argsort(-scores, kind="stable")[:count])


def test_products_of_every_shape():
    rng = np.random.default_rng(0)
    for n_vectors in range(10):
        for n_rows, width in ((0, 4), (1, 1), (47, 13), (50, 64), (97, 129)):
            vectors, rows = (rng.standard_normal((n, width), np.float32) for n in (n_vectors, n_rows))
            np.testing.assert_allclose(dot_products(vectors, rows), vectors @ rows.T, atol=1e-4)


@pytest.mark.parametrize("offset", [-500, 0, 500])
@pytest.mark.parametrize("sampled", [False, True])
def test_chances_are_a_softmax_with_scaled_odds(offset, sampled):
    rng = np.random.default_rng(0)
    scores = np.float32(offset + rng.normal(size=(4, 301)) * [[0.1], [2], [3], [1]])
    scores[:, ::7], scores[3], scores[2, 1] = RULED_OUT, RULED_OUT, offset - 1000
    sizes, mass = np.float32([0, 1, 2, 0]), np.float32(rng.uniform(1, 50, 301 * sampled))
    shares = np.exp(np.maximum(np.float64(scores) - scores.max(axis=1, keepdims=True), -60))
    shares /= (shares @ mass if sampled else shares.sum(axis=1))[:, None]
    odds = np.exp(sizes)[:, None] * shares / (1 - shares)
    expected = np.where(scores == np.float32(RULED_OUT), INELIGIBLE, odds / (1 + odds))
    to_chances(scores, sizes, mass)
    np.testing.assert_allclose(scores, expected, rtol=2e-5)
