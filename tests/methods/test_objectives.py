from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import norm

from benchmarks.synthetic import generate
from multifr.errors import InvalidInput
from multifr.models.objectives import beyond_parity, independence, pairwise
from multifr.models.runtime import TorchRuntime
from multifr.recipe import ExtraKind, Recipe
from multifr.trainer.pipeline.backbone import fit_backbone, hold_out_pairs, make_problem
from multifr.trainer.pipeline.multi_fr import MultiFr

seeds = st.integers(0, 10_000)


@given(seeds)
def test_independence_penalties_on_gaussians(seed):
    rng = np.random.default_rng(seed)
    shares, means, deviations = rng.dirichlet([5, 5]), rng.normal(size=2), rng.uniform(0.5, 2, 2)
    moments = [torch.tensor(values) for values in (shares, means, deviations**2)]
    overlap = quad(lambda x: np.sqrt(norm.pdf(x, means, deviations).prod()), -20, 20, epsabs=1e-6)[0]
    mixed_deviation = np.sqrt(shares @ (deviations**2 + means**2) - (shares @ means) ** 2)
    information = norm.entropy(scale=mixed_deviation) - shares @ norm.entropy(scale=deviations)
    assert independence.mean_matching(*moments) == pytest.approx(np.ptp(means) ** 2)
    assert independence.bhattacharyya(*moments) == pytest.approx(-np.log(overlap), abs=1e-5)
    assert independence.mutual_information(*moments) == pytest.approx(information)


def test_beyond_parity_by_hand():
    errors = torch.tensor([[0.5, -0.2], [-0.5, -0.6]])
    found = [float(beyond_parity.unfairness(kind, errors)) for kind in beyond_parity.PARTS]
    assert found == pytest.approx([0.7, 0.2, 0.45, 0.25])


@given(seeds)
def test_value_unfairness_is_under_plus_overestimation(seed):
    errors = torch.tensor(np.random.default_rng(seed).normal(size=(2, 9)))
    value, _, under, over = (beyond_parity.unfairness(kind, errors) for kind in beyond_parity.PARTS)
    assert value == pytest.approx(under + over)


@given(seeds)
def test_pairwise_penalty_is_the_absolute_correlation(seed):
    x, y = np.random.default_rng(seed).normal(1, 1, (2, 30))
    terms = torch.tensor(np.stack([np.ones(30), x, y]))
    assert pairwise.absolute_correlation(terms @ terms.T) == pytest.approx(abs(np.corrcoef(x, y)[0, 1]))


def problem_with(*extra):
    recipe = Recipe(
        consumer_groups=[],
        producer_groups=[],
        extra_objectives=extra,
        accuracy_budget=0.9,
        wrmf={"factors": 8, "iterations": 4, "regularisation": 3, "confidence": 5},
        multi_fr={"trains": "vectors", "accuracy_floors": [0.1], "steps": 8},
    )
    return make_problem(*hold_out_pairs(generate(200, 100, 5000, clusters=4)), recipe, TorchRuntime.create("cpu"))


@pytest.mark.parametrize(
    ("kind", "attribute"),
    [(kind, "popularity" if kind == "pairwise" else "segment") for kind in get_args(ExtraKind)]
    + [("mean_matching", "Popularity")],
)
def test_mgda_lowers_each_objective(kind, attribute):
    problem = problem_with({"kind": kind, "attribute": attribute})
    multi_fr = MultiFr(problem)
    multi_fr.train_vectors(fit_backbone(problem)[1])
    start, *later = (checkpoint.values[f"{kind}:{attribute.lower()}"] for checkpoint in multi_fr.vectors.checkpoints)
    assert min(later) < 0.9 * start


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ([{"kind": "pairwise", "attribute": "segment"}], "item attribute, not 'segment'"),
        ([{"kind": "overestimation", "attribute": "seller"}], "user attribute, not 'seller'"),
        ([{"kind": "bhattacharyya", "attribute": "segment", "group": "nobody"}], "no group 'nobody'"),
        ([{"kind": "pairwise", "attribute": "popularity", "group": "0"}], "positives in two groups"),
        ([{"kind": "pairwise", "attribute": "seller"}] * 2, "twice"),
    ],
)
def test_a_wrong_objective_is_refused_before_the_fit(extra, cause):
    with pytest.raises(InvalidInput, match=cause):
        MultiFr(problem_with(*extra))
