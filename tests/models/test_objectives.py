import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from multifr.errors import InvalidInput
from multifr.measurement import metrics
from multifr.models.adjustment import ADJUSTMENTS
from multifr.models.backbones.wrmf import extra_confidence
from multifr.models.batch import VectorBatch, VectorSample
from multifr.models.descent import Descent
from multifr.models.objectives import build_objectives
from multifr.models.objectives.producer import ProducerFairness
from multifr.models.runtime import TorchRuntime
from multifr.models.smooth import smooth_ndcg_curves, smooth_ranks
from multifr.trainer.pipeline.backbone import fit_backbone
from tests.models.planted import DEVICE, small_problem


@pytest.fixture(scope="module")
def fit():
    return fit_backbone(small_problem())[1]


def whole_batch(problem, fit):
    sample = VectorSample(problem, fit)
    return VectorBatch(
        sample, torch.zeros(sample.adjustment.size, device=DEVICE), torch.arange(len(sample), device=DEVICE)
    )


@given(st.integers(0, 10_000), st.integers(1, 30))
def test_cold_smooth_ranks_and_ndcg_are_the_true_ones(seed, n_real):
    runtime = TorchRuntime.create(DEVICE, seed)
    scores, real = runtime.permutation(30)[None].float(), (torch.arange(30, device=DEVICE) < n_real)[None]
    ranks = smooth_ranks(scores, real, 0.01)
    true_ranks = rankdata(-scores[0, :n_real].cpu())
    np.testing.assert_allclose(ranks[0, :n_real].cpu(), true_ranks, atol=1e-4)
    labels = (runtime.uniform(1, 30) < 0.4) & real
    found = np.zeros((1, 30), bool)
    found[0, true_ranks.astype(int) - 1] = labels[0, :n_real].cpu()
    ideal = np.cumsum(metrics.discounts(20))[np.minimum(np.arange(20), 11)]
    curves = smooth_ndcg_curves(ranks, labels.float(), runtime.tensor(ideal[None], torch.float32), 0.01)
    np.testing.assert_allclose(curves.cpu(), metrics.ndcg_curve(found[:, :20], np.array([12])), atol=1e-4)


def test_the_gradient_of_smooth_ranks_matches_finite_differences():
    scores = TorchRuntime.create(DEVICE).normal(2, 6).double().requires_grad_()
    real = (torch.arange(6, device=DEVICE) < 4).expand(2, -1)
    assert torch.autograd.gradcheck(lambda s: smooth_ranks(s, real), scores)


def test_smooth_losses_are_near_the_disparities_on_true_ranks(fit):
    problem = small_problem()
    batch = whole_batch(problem, fit)
    fairness = build_objectives(problem)[1:]
    assert [objective.name for objective in fairness] == [
        "consumer:segment",
        "producer:category",
        "producer:seller",
        "producer:popularity",
    ]
    for objective in fairness:
        measured = objective.measure(problem.judge(fit.factors), batch)
        assert float(objective.loss(batch)) == pytest.approx(measured, rel=0.1, abs=2e-3)


def test_sampled_squared_loss_estimates_the_wrmf_objective(fit):
    problem = small_problem()
    batch, accuracy = whole_batch(problem, fit), build_objectives(problem)[0]
    users, items = fit.factors.to_numpy()
    confidence = 1 + (fit.settings["confidence"] - 1) * extra_confidence(problem.train.liked).toarray()
    errors = confidence * (problem.train.liked.toarray() - users @ items.T) ** 2
    exact = errors.sum() + fit.settings["regularisation"] * ((users**2).sum() + (items**2).sum())
    estimate = np.mean([float(accuracy.loss(batch)) for _ in range(30)])
    assert estimate * len(problem.users) == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("trains", ADJUSTMENTS)
def test_the_scores_that_are_trained_are_those_that_are_served(fit, trains):
    problem = small_problem(multi_fr={"trains": trains})
    sample = VectorSample(problem, fit)
    adjustment = sample.adjustment
    for parameters in (torch.zeros(adjustment.size, device=DEVICE), 0.1 * problem.runtime.normal(adjustment.size)):
        batch = VectorBatch(sample, parameters, torch.arange(50, device=DEVICE))
        served = adjustment.apply(parameters, fit.factors, problem.train.liked)
        scores = served.users[batch.users] @ served.items.T
        torch.testing.assert_close(batch.scores(batch.candidates), scores.gather(1, batch.candidates))
        torch.testing.assert_close(adjustment.items(parameters, sample.chosen_items), served.items[sample.chosen_items])
        unchanged = torch.allclose(scores, fit.factors.users[batch.users] @ fit.factors.items.T, atol=1e-6)
        assert unchanged == (not parameters.any())


@pytest.mark.parametrize("name", ["consumer:segment", "producer:seller", "producer:popularity"])
def test_descending_one_objective_lowers_it_on_true_ranks(fit, name):
    problem = small_problem(multi_fr={"producer_targets": {"seller": "flat"}})
    batch = whole_batch(problem, fit)
    objective = next(objective for objective in build_objectives(problem) if objective.name == name)
    before = objective.measure(problem.judge(fit.factors), batch)
    descent, after = Descent(batch.sample, [objective], 0), []
    for _ in range(12):
        descent.step(0.3)
        rankings = problem.judge(batch.sample.adjustment.apply(descent.parameters, fit.factors))
        after.append(objective.measure(rankings, batch))
    assert min(after) < 0.7 * before


def test_producer_targets():
    def target(attribute, **settings):
        return ProducerFairness(attribute, small_problem(multi_fr=settings)).target

    problem = small_problem()
    independent = problem.producer_groups["seller"].codes == 1
    assert target("seller")[1] == pytest.approx(independent[problem.catalogue].mean())
    assert target("popularity", rule="thesis") == pytest.approx([0, 0.2, 0.2, 0.2, 0.2, 0.2])
    merit = problem.positives[independent].sum() / problem.positives.sum()
    assert target("seller", producer_targets={"seller": "merit"})[1] == pytest.approx(merit)
    assert target("seller", producer_targets={"Seller": {"Independent": 0.4}}) == pytest.approx([0.6, 0.4])
    for shares, message in [({"tiny": 0.4}, "no group 'tiny'"), ({"large": 0.7, "independent": 0.6}, "add up to 1.3")]:
        with pytest.raises(InvalidInput, match=message):
            target("seller", producer_targets={"seller": shares})
