import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from torchjd.aggregation import MGDAWeighting

from multifr.models.mgda import min_norm_weights, unit_rows
from tests.models.planted import DEVICE


def random_gram(seed, n):
    """Of unit gradients that partly agree and partly conflict."""
    rng = np.random.default_rng(seed)
    gradients = rng.normal(size=(n, 3 * n)) + rng.normal(size=(n, 1)) * rng.normal(size=3 * n)
    unit = unit_rows(torch.tensor(gradients, device=DEVICE))
    return unit @ unit.T


@given(st.integers(0, 10_000), st.integers(2, 8), st.sampled_from([0, 0.3, 0.5, 0.95, 1]))
def test_reaches_the_minimum_that_slsqp_finds(seed, n, floor):
    gram = random_gram(seed, n)
    alpha, matrix = min_norm_weights(gram, floor).cpu().numpy(), gram.cpu().numpy()
    oracle = minimize(
        lambda a: a @ matrix @ a,
        np.eye(n)[0],
        method="SLSQP",
        bounds=[(floor, 1)] + [(0, 1)] * (n - 1),
        constraints={"type": "eq", "fun": lambda a: a.sum() - 1},
        tol=1e-12,
    )
    assert alpha.sum() == pytest.approx(1) and alpha.min() >= 0 and alpha[0] >= floor - 1e-9
    assert alpha @ matrix @ alpha == pytest.approx(oracle.fun, abs=1e-3)


@pytest.mark.parametrize("n", [2, 3, 5])
def test_agrees_with_torchjd(n):
    gram = random_gram(n, n)
    expected = MGDAWeighting(epsilon=1e-9, max_iters=3000)(gram)
    torch.testing.assert_close(min_norm_weights(gram), expected, atol=0.01, rtol=0)


@given(st.integers(0, 10_000), st.integers(2, 5))
def test_the_combined_direction_harms_no_objective(seed, n):
    gram = random_gram(seed, n)
    assert (gram @ min_norm_weights(gram)).min() > 0


def test_a_vanished_gradient_gets_no_weight():
    unit = unit_rows(torch.tensor([[3.0, 0], [0, 1e-20], [0, 1e-5]], device=DEVICE))
    assert min_norm_weights(unit @ unit.T).tolist() == pytest.approx([0.5, 0, 0.5])


def test_nothing_moves_when_every_gradient_has_vanished():
    assert min_norm_weights(torch.zeros(3, 3, device=DEVICE), 0.5).tolist() == [0, 0, 0]
