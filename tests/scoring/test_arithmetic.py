"""The compiled arithmetic, against NumPy's."""

import numpy as np
import pytest

from multifr.recipe import SoftmaxSettings
from multifr.scoring.blend import RULED_OUT, to_chances
from multifr.scoring.pool import highest
from multifr.scoring.scored import INELIGIBLE
from multifr.scoring.signals.blocks import BLOCK, Blocks


def test_the_highest_are_those_of_a_stable_sort():
    rng = np.random.default_rng(0)
    for _ in range(300):
        size, count = rng.integers(0, 200, 2)
        scores = np.float32(rng.normal(size=size) * 10.0 ** rng.integers(-3, 30)).round(rng.integers(4)) + 0
        scores[rng.random(size) < 0.1] = rng.choice([-np.inf, 0, np.inf])
        assert highest(scores, count).tolist() == sorted(np.argsort(-scores, kind="stable")[:count])


@pytest.mark.parametrize(("n_items", "width"), [(0, 4), (1, 1), (BLOCK, 13), (200, 128), (17_000, 5)])
def test_a_scan_gives_the_listable_items_products_to_within_the_rounding_to_bytes(n_items, width):
    rng = np.random.default_rng(0)
    vectors = np.float32(rng.normal(size=(n_items, width)) * rng.lognormal(0, 3, (n_items, 1)))
    vectors[3::50] = 0
    keys, listable = rng.permutation(n_items), rng.random(n_items - n_items // 10) < 0.7
    blocks = Blocks.of(keys, vectors[keys])
    some = np.arange(len(blocks.keys))[::-2].copy()
    for vector, read in zip(
        np.float32(rng.normal(size=(3, width)) * [[1e-4], [1e4], [0]]), (None, some, None), strict=True
    ):
        found, products = blocks.scan(vector, listable, read)
        held = keys if read is None else keys[np.isin(np.arange(n_items) // BLOCK, read)]
        assert sorted(found) == np.intersect1d(held, np.flatnonzero(listable)).tolist()
        # A byte is off by half a step of 127 at most.
        allowed = np.abs(vectors[found]).max(axis=1) * np.abs(vector).sum() / 200
        assert (np.abs(products - vectors[found] @ vector) <= allowed).all()


def test_a_scan_of_the_widest_vectors_does_not_overflow():
    width = next(bound.le for bound in SoftmaxSettings.model_fields["factors"].metadata if hasattr(bound, "le"))
    blocks = Blocks.of(np.arange(1), np.ones((1, width), np.float32))
    assert blocks.scan(np.ones(width, np.float32), np.ones(1, bool))[1] == pytest.approx([width], rel=1e-3)


@pytest.mark.parametrize("offset", [-500, 0, 500])
@pytest.mark.parametrize("sampled", [301, 200], ids=["all are of the sample", "some came after it"])
def test_chances_are_a_softmax_with_scaled_odds(offset, sampled):
    rng = np.random.default_rng(0)
    rows = np.float32(offset + rng.normal(size=(4, 301)) * [[0.1], [2], [3], [1]])
    rows[:, ::7], rows[3], rows[2, 1] = RULED_OUT, RULED_OUT, offset - 1000
    mass = np.float32(rng.uniform(1, 50, sampled))
    for scores, size in zip(rows, (0.0, 1.0, 2.0, 0.0), strict=True):
        shares = np.exp(np.maximum(np.float64(scores) - scores.max(), -60))
        shares /= shares[:sampled] @ mass
        odds = np.exp(size) * shares / (1 - shares * (np.arange(301) < sampled))
        expected = np.where(scores == np.float32(RULED_OUT), INELIGIBLE, odds / (1 + odds))
        to_chances(scores, size, mass)
        np.testing.assert_allclose(scores, expected, rtol=2e-5)
