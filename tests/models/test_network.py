"""The ranker's network is served without torch, and must compute what was trained."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp

from multifr.data.flat import flatten, restore
from multifr.models.network import Lessons, NetworkTrainer
from multifr.models.runtime import TorchRuntime
from multifr.scoring.blend import N_TRAITS, Blend
from multifr.scoring.network import Network
from tests.models.planted import DEVICE

TRAITS = 1.0, 0.0, 9.0, 0.25, np.nan
BOUNDED = np.array([1, 0, 1.5, -0.25, 0])


def random_blend(n_features, unread=()):
    rng = np.random.default_rng(n_features)
    shapes = (32, n_features + 1), (N_TRAITS, 32), (16, 32), 16, 16, (N_TRAITS, n_features), N_TRAITS
    *layers, weights, sizes = (rng.standard_normal(shape, np.float32) / 3 for shape in shapes)
    lows, highs = np.float32(rng.uniform(0.5, 2, (2, n_features + 1)) * [[-1], [1]])
    for array in (lows, highs, layers[0], weights):
        array[..., list(unread)] = 0
    bounds = np.float32([[0, 0, 0, 0, 0], [1, 1, 2, 2, 2], [0, 0, 0.5, 0.5, 0.5]])
    return Blend(weights, sizes, *bounds, Network(lows, highs, *layers))


def plainly(blend, features):
    network, linear = blend.network, BOUNDED @ blend.weights @ features
    inputs = np.vstack([features, linear]).T.clip(network.lows, network.highs)
    hidden = np.maximum(inputs @ network.first.T + BOUNDED @ network.by_trait, 0)
    return linear + np.maximum(hidden @ network.second.T + network.second_bias, 0) @ network.last


@pytest.mark.parametrize("n_features", [1, 3, 4, 37])
def test_a_blends_scores_are_those_of_plain_matrix_products(n_features):
    blend = restore(Blend, flatten(random_blend(n_features)))
    for n_candidates in (0, 1, 63, 64, 65, 300):
        features = np.random.default_rng(0).standard_normal((n_features, n_candidates), np.float32)
        scores, size = blend.score(TRAITS, features.copy())
        np.testing.assert_allclose(scores, plainly(blend, features), atol=1e-4)
        assert size == pytest.approx(BOUNDED @ blend.sizes, abs=1e-5)


def test_dropping_the_features_that_it_does_not_read_changes_no_score():
    blend, kept = random_blend(9, unread=[0, 4, 8]), np.array([1, 2, 3, 5, 6, 7])
    features = np.random.default_rng(0).standard_normal((9, 100), np.float32)
    for each, given in ((blend, features), (blend.of_features(kept), features[kept])):
        np.testing.assert_allclose(each.score(TRAITS, given)[0], plainly(blend, features), atol=1e-4)
    # Signals may skip the features that are not `used`, so those must hold what only the network reads.
    assert np.flatnonzero(replace(blend, weights=0 * blend.weights).used).tolist() == kept.tolist()


def test_the_served_network_has_the_loss_of_the_trained_one():
    """Training brings the inputs to one scale and leaves out a constant one. Serving gets them as they are."""
    rng, runtime = np.random.default_rng(0), TorchRuntime.create(DEVICE)
    inputs = np.float16(rng.normal(size=(40, 12, 4)) * [0.01, 0, 30, 1] + [0, 7, 100, -3])
    traits = np.float32(np.c_[np.eye(2)[np.arange(40) % 2], rng.normal(size=(40, N_TRAITS - 2))])
    linear, chosen = np.float32(inputs[:, :, -1]), rng.integers(12, size=40)
    trainer = NetworkTrainer.of(Lessons(traits, inputs, linear, np.eye(12, dtype=np.float32)[chosen]), runtime)
    weights = [runtime.normal(*shape) / 3 for shape in ((32, 3), (N_TRAITS, 32), (16, 32), (16,), (16,))]
    served, scores = trainer._export(*(each.cpu().numpy().copy() for each in weights)), linear.copy()
    for moment, own in enumerate(scores):
        served.correct(traits[moment], inputs[moment, :, :-1].T.astype(np.float32, "C"), own)
        trained = trainer._loss(runtime.tensor(np.array([moment])), *weights).item()
        assert logsumexp(own) - own[chosen[moment]] == pytest.approx(trained, abs=0.01)
    assert np.ptp(scores - linear, axis=1).mean() > 0.5
