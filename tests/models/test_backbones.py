import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from torch.nn.functional import normalize

from multifr.data.arrays import indicator
from multifr.data.ranks import ALONE
from multifr.models.backbones import BACKBONES, softmax, wrmf
from multifr.models.backbones.bprmf import bpr_gradient
from multifr.models.backbones.ngcf import LEAK, Graph, normalised_graph, propagate
from multifr.models.factors import Embeddings, TopItems, largest
from multifr.models.runtime import TorchRuntime
from multifr.models.sparse import Sparse
from multifr.recipe import Recipe, WrmfSettings
from multifr.trainer.pipeline.backbone import fit_backbone, with_backbone
from tests.models.planted import DEVICE, small_problem, small_recipe


def random_positives(n_users, n_items, n, seed=0):
    rng = np.random.default_rng(seed)
    return indicator(rng.integers(n_users, size=n), rng.integers(n_items, size=n), (n_users, n_items))


@pytest.mark.parametrize("name", BACKBONES)
def test_finds_planted_tastes_and_keeps_its_coordinates_in_the_refit(name):
    problem = small_problem(backbone=name)
    backbone, fit = fit_backbone(problem)
    positives = problem.runtime.tensor(problem.positives[:, None], torch.float32)
    popularity = problem.judge(Embeddings(positives.new_ones(problem.train.n_users, 1), positives)).ndcg
    assert problem.judge(fit.factors).ndcg > 1.15 * popularity
    refit = backbone.refit(problem.train.liked + indicator(*_held_out_pairs(problem)), problem.runtime)
    assert problem.judge(refit).ndcg > problem.judge(fit.factors).ndcg
    assert torch.cosine_similarity(refit.items.flatten(), fit.factors.items.flatten(), 0) > 0.8


def _held_out_pairs(problem):
    rows, items = problem.held_out.nonzero()
    return problem.users[rows], items, problem.train.liked.shape


@pytest.mark.parametrize("name", BACKBONES)
def test_users_and_items_without_positives_get_zero_vectors(name):
    dense = random_positives(30, 20, 200).toarray()
    dense[[0, 7, 29]], dense[:, [0, 19]] = 0, 0
    fit = BACKBONES[name](small_recipe()).fit(csr_array(dense), lambda _: 0, TorchRuntime.create(DEVICE))
    users, items = fit.factors.to_numpy()
    assert (users.any(axis=1) == dense.any(axis=1)).all() and (items.any(axis=1) == dense.any(axis=0)).all()


def test_wrmf_converges_to_the_exact_least_squares_solution(monkeypatch):
    monkeypatch.setitem(wrmf.WORK_AT_ONCE, torch.device(DEVICE).type, 400)
    liked = random_positives(40, 25, 250)
    settings = WrmfSettings(factors=4, regularisation=3, confidence=5, iterations=100)
    users, items = wrmf.Wrmf(settings).fit(liked, lambda _: 0, TorchRuntime.create(DEVICE)).factors.to_numpy()
    truth = liked.toarray()
    extra = truth / np.sqrt(np.outer(truth.sum(1), truth.sum(0)).clip(1))
    confidence = 1 + 4 * extra / extra[truth > 0].mean()
    for solved, fixed, weights, targets in [(users, items, confidence, truth), (items, users, confidence.T, truth.T)]:
        exact = [
            np.linalg.solve(fixed.T * weight @ fixed + 3 * np.eye(4), fixed.T @ (weight * target))
            for weight, target in zip(weights, targets, strict=True)
        ]
        np.testing.assert_allclose(solved, exact, atol=5e-3)


def test_wrmf_searches_only_what_was_left_open():
    searched = fit_backbone(small_problem(wrmf={"factors": 16, "confidence": 30}))[1]
    assert searched.settings["confidence"] == 30
    given_settings = {"factors": 16, "confidence": 3, "regularisation": 0.01}
    assert fit_backbone(small_problem(wrmf=given_settings))[1].settings == given_settings


def test_wrmf_search_follows_the_held_out_score():
    liked, runtime = random_positives(40, 25, 250), TorchRuntime.create(DEVICE)
    first = wrmf.Wrmf(WrmfSettings(factors=4)).fit(liked, lambda _: 1, runtime).settings
    scores = iter([1, 2, 3, 2, *[0] * 20])
    found = wrmf.Wrmf(WrmfSettings(factors=4)).fit(liked, lambda _: next(scores), runtime).settings
    assert found["regularisation"] == pytest.approx(first["regularisation"] * wrmf.SHRINKAGE_STEP**2)


def test_the_bpr_gradient_is_that_of_its_loss():
    runtime = TorchRuntime.create(DEVICE)
    vectors, weights = runtime.normal(30, 4).requires_grad_(), runtime.uniform(30)
    triples = runtime.integers(30, 3, 100, 5)
    users, positives, negatives = vectors[triples]
    margins = (users * positives).sum(2)[..., None] - torch.einsum("suf,snf->sun", users, negatives)
    loss = -(margins.sigmoid().log().mean(2) * weights[triples[0]]).sum() + 0.1 * vectors[triples].square().sum()
    found = bpr_gradient(vectors.detach(), triples, weights, 0.1)
    torch.testing.assert_close(found, torch.autograd.grad(loss, vectors)[0], atol=1e-3, rtol=1e-4)


def test_a_step_of_the_softmax_follows_the_gradient_of_its_loss():
    liked, runtime, rng = random_positives(12, 40, 100), TorchRuntime.create(DEVICE), np.random.default_rng(0)
    rows, items, shown = softmax._split(liked, np.flatnonzero(np.diff(liked.indptr) > 1), rng)
    negatives, corrections = np.arange(0, 40, 3), runtime.normal(14)
    before = normalize(runtime.normal(40, 6)).requires_grad_()
    vectors, loss = normalize(before), 0
    for row in range(rows.max() + 1):
        own, given = items[rows == row], shown[rows == row]
        logits = vectors @ normalize(vectors[own[given]].sum(0), dim=0) / softmax.TEMPERATURE
        rivals = (logits[negatives] + corrections)[runtime.tensor(~np.isin(negatives, own))]
        loss += softmax.TEMPERATURE * (rivals.logsumexp(0) - logits[own[~given]]).sum()
    (slopes,) = torch.autograd.grad(loss, before)
    backbone = softmax.Softmax(small_recipe().softmax)
    backbone._items, backbone._squares = before.detach().clone(), runtime.tensor(np.full(40, 4, np.float32))
    backbone._step(rows, items, shown, negatives, corrections, 0.5, runtime)
    squares = 4 + slopes.square().sum(1)
    torch.testing.assert_close(backbone._squares, squares, atol=1e-3, rtol=1e-3)
    expected = normalize(before.detach() - 0.5 * slopes / squares.sqrt()[:, None])
    torch.testing.assert_close(backbone._items, expected, atol=1e-3, rtol=1e-3)


def test_the_softmax_shows_and_hides_some_of_each_users_own_items():
    lengths = np.array([2, 3, 50, 100, 101, 900] * 20)
    liked = csr_array(np.random.default_rng(0).permuted(np.arange(1000) < lengths[:, None], axis=1))
    users = np.arange(len(lengths))[::-1]
    rows, items, shown = softmax._split(liked, users, np.random.default_rng(0))
    assert liked[users[rows], items].all() and np.bincount(rows).max() == softmax.WINDOW
    assert set(rows[shown]) == set(rows[~shown]) == set(range(len(users)))


@pytest.mark.slow
def test_the_softmax_finds_more_small_tastes_in_sparse_data_than_it_has_factors():
    """A user chooses 4 of the 10 items of one of 250 tastes, so a list of 9 can hold all that an item goes with."""
    rng = np.random.default_rng(0)
    items = rng.integers(250, size=(3000, 1)) * 10 + rng.random((3000, 10)).argsort()[:, :4]
    liked = indicator(np.arange(3000).repeat(4), items.ravel(), (3000, 2500))
    recipe = with_backbone(Recipe(softmax={"factors": 32}), liked, ALONE)
    fit = BACKBONES[recipe.backbone](recipe).fit(liked, lambda _: 0, TorchRuntime.create(DEVICE))
    users, vectors = fit.factors.to_numpy()
    best = np.argsort(-users[:300] @ vectors.T)[:, :9]
    assert recipe.backbone == "softmax" and (best // 10 == items[:300, :1] // 10).mean() > 0.95


@pytest.mark.parametrize(
    ("n_items", "each", "settings", "expected"),
    [
        (4000, 5, {}, "softmax"),
        (4000, 20, {}, "wrmf"),
        (1500, 2, {}, "wrmf"),
        (4000, 5, {"wrmf": {"factors": 8}}, "wrmf"),
        (4000, 5, {"backbone": "bprmf"}, "bprmf"),
        (1500, 20, {"backbone": "softmax"}, "softmax"),
    ],
)
def test_auto_takes_the_softmax_for_many_items_of_which_a_user_has_few(n_items, each, settings, expected):
    liked = random_positives(3000, n_items, 3000 * each)
    # Users and items without a positive make no data sparser.
    liked.resize((30_000, 40_000))
    assert with_backbone(Recipe(**settings), liked, ALONE).backbone == expected


def test_ngcf_and_its_gradient_match_a_dense_computation():
    liked, runtime = random_positives(7, 5, 15), TorchRuntime.create(DEVICE)
    embeddings, weights = runtime.normal(12, 3).requires_grad_(), runtime.normal(2, 2, 3, 3).requires_grad_()
    adjacency = np.block([[np.zeros((7, 7)), liked.toarray()], [liked.T.toarray(), np.zeros((5, 5))]])
    degrees = adjacency.sum(1).clip(1)
    laplacian = runtime.tensor(adjacency / np.sqrt(np.outer(degrees, degrees)), torch.float32)
    layers = [embeddings]
    for w1, w2 in weights:
        e = layers[-1]
        z = (laplacian + torch.eye(12, device=DEVICE)) @ e @ w1 + ((laplacian @ e) * e) @ w2
        layers.append(torch.where(z > 0, z, LEAK * z))
    expected = torch.cat(layers, 1)
    graph = Graph(Sparse.upload(normalised_graph(liked), runtime), liked.shape[0], runtime)
    found = propagate(graph, embeddings, weights)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(result.square().sum(), [embeddings, weights]) for result in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_both_forms_of_the_sparse_product_agree():
    runtime = TorchRuntime.create(DEVICE)
    matrix, dense = Sparse.upload(random_positives(9, 6, 20), runtime), runtime.normal(6, 4)
    values = runtime.normal(len(matrix.columns))
    expected = matrix.to_torch(values).to_dense() @ dense
    torch.testing.assert_close(matrix.times(dense, values), expected)
    torch.testing.assert_close(matrix.to_torch(values) @ dense, expected)


@given(st.integers(1, 6000), st.integers(1, 20))
def test_folded_top_k_is_exact(n, k):
    scores = TorchRuntime.create(DEVICE, n).normal(3, n)
    best, places = largest(scores, min(k, n))
    assert torch.equal(best, scores.topk(min(k, n)).values) and torch.equal(scores.gather(1, places), best)


def test_top_items_are_unseen_available_and_padded():
    seen, runtime = random_positives(200, 12, 1500), TorchRuntime.create(DEVICE)
    available, users = np.arange(12) % 4 > 0, np.arange(1, 200, 2)
    factors = Embeddings(runtime.normal(200, 3), runtime.normal(12, 3))
    lists = TopItems(users, seen, available, runtime)(factors, 15).tolist()
    scores = (factors.users @ factors.items.T).cpu().numpy()
    for user, found in zip(users, lists, strict=True):
        expected = [item for item in np.argsort(-scores[user]) if available[item] and not seen[user, item]]
        assert found == expected + [-1] * (15 - len(expected))
