"""The sequence model on planted data, and its served form against torch's forward pass."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy
from torch.utils.flop_counter import FlopCounterMode

from multifr.errors import TrainingFailed
from multifr.models.runtime import TorchRuntime
from multifr.models.sequence.network import Shape, Weights, queries
from multifr.models.sequence.optimisers import Muon
from multifr.models.sequence.plan import CORE_SECOND, MOST_STEPS, REFIT_SHARE, SequencePlan, step_work
from multifr.models.sequence.softmax import NegativeSampler, losses
from multifr.models.sequence.stream import Sequences, Stream
from multifr.models.sequence.training import fit, refit
from tests.models.test_devices import Synchronisations

ITEMS = 40
PLAN = SequencePlan(Shape(16, 1, 2, 6), 32, 120, 20, ITEMS, dropout=0.0, learning_rate=0.02, hide_seen=False)


def cpu(seed=0):
    return TorchRuntime.create("cpu", seed)


def from_rows(rows, n_items=ITEMS, moments=None):
    offsets = np.arange(len(rows) + 1) * rows.shape[1]
    return Sequences(offsets, rows.ravel(), n_items, None if moments is None else np.tile(moments, len(rows)))


def rings(n_items=ITEMS, users=300):
    """Even users go up a ring of items and odd ones down, so the next item takes the last two to predict."""
    starts = np.random.default_rng(0).integers(n_items, size=(users, 1))
    return (starts + np.arange(6) * (-1) ** np.arange(users)[:, None]) % n_items


def hit_rate(model, rows):
    return np.mean([(model.items @ model.encode(row[:3])).argmax() == row[3] for row in rows])


@pytest.fixture(scope="module")
def fitted():
    return fit(from_rows(rings(), ITEMS + 2), PLAN, cpu())


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    shape=st.builds(Shape, st.sampled_from([4, 12]), st.integers(1, 3), st.sampled_from([1, 2, 4]), st.integers(2, 9)),
    baskets=st.lists(st.lists(st.integers(0, 19), min_size=1, max_size=3), min_size=2, max_size=8),
)
def test_the_served_form_equals_the_trained_one(shape, baskets):
    runtime = cpu()
    weights = Weights._make(
        weight + 0.3 * runtime.normal(*weight.shape) for weight in Weights.initial(20, shape, runtime)
    )
    # Another user comes first, and so shares the row.
    moments = np.array([0, 1, *np.arange(len(baskets)).repeat([len(basket) for basket in baskets]) * 7 + 1])
    sequences = Sequences(np.array([0, 2, len(moments)]), np.concatenate([[3, 4], *baskets]), 20, moments)
    stream = Stream(sequences, 0, runtime)
    end = len(moments) - len(baskets[-1])
    window = min(shape.window, len(moments) - 1)
    expected = queries(weights, stream.windows(torch.tensor([end]), window, window))[0, -1]
    served = weights.export(window).encode(stream.items.numpy()[2:end], moments[2:end])
    np.testing.assert_allclose(served, expected, atol=2e-4)


def test_a_target_reads_only_earlier_moments_of_its_own_user():
    moments = np.array([5, 5, 6, 8, 8, 8, 9, 3, 3])
    stream = Stream(Sequences(np.array([0, 5, 7, 9]), np.arange(9), 9, moments), 0, cpu())
    windows = stream.windows(torch.tensor([6]), 6, 6)
    assert len(stream) == 7, "the last user has one moment, and nothing to predict"
    ages = [[0] * 6, [1, 1, 0, 0, 0, 0], [2, 2, 1, 0, 0, 0], [2, 2, 1, 0, 0, 0], [0] * 6, [0, 0, 0, 0, 0, 1]]
    assert windows.ages[0].tolist() == ages
    assert windows.counted[0].tolist() == [any(row) for row in ages]


def test_a_held_out_basket_is_no_target():
    stream = Stream(from_rows(np.arange(5)[None], moments=[0, 1, 1, 2, 2]), 1, cpu())
    assert stream.windows(stream.held_out, 4, 4).counted.tolist() == [[True, True, False, False]]


@pytest.mark.parametrize("hide_seen", [False, True])
def test_the_loss_and_its_gradients_are_those_of_a_plain_softmax(hide_seen):
    rng, runtime = np.random.default_rng(0), cpu()
    rows = np.array([rng.permutation(12)[:9] for _ in range(4)])
    stream, ends = Stream(from_rows(rows, 12), 0, runtime), torch.arange(7, 36)
    vectors, items = runtime.normal(len(ends), 3, 4).requires_grad_(), runtime.normal(12, 4).requires_grad_()
    negatives = NegativeSampler(np.ones(12, int), 12, runtime).draw()
    seen = stream.seen(ends, 4, 3, 9) if hide_seen else None
    found = losses(vectors, items, stream.windows(ends, 4, 3), negatives, seen)
    places, hidden = ends[:, None] + torch.arange(-2, 1), torch.zeros(len(ends), 3, 12)
    for (row, column), place in np.ndenumerate(places.numpy()) if hide_seen else ():
        hidden[row, column, rows[place // 9, : place % 9]] = -torch.inf
    expected = cross_entropy((vectors @ items.T + hidden).mT, stream.items[places], reduction="none")
    torch.testing.assert_close(found, expected)
    weights = runtime.uniform(*found.shape)
    torch.testing.assert_close(*(torch.autograd.grad(each, (vectors, items), weights) for each in (found, expected)))


def test_negatives_are_distinct_and_stand_for_the_known_items_without_bias():
    counts = np.array([500, 0, 90, 30, 10, 5, 2, 1, 1, 1])
    sampler, stood_for = NegativeSampler(counts, 5, cpu()), np.zeros(10)
    for _ in range(1000):
        items, log_chances, columns = sampler.draw()
        assert columns[items].tolist() == list(range(6)) and columns.count_nonzero() == 5
        stood_for[items[1:]] += np.exp(-log_chances[1:].numpy()) / 1000
    np.testing.assert_allclose(stood_for, counts > 0, atol=0.15)


def test_muon_steps_along_the_gradients_singular_vectors_at_one_size():
    gradient, weight = cpu().normal(2, 3, 16, 8) * torch.logspace(0, 1, 8), torch.zeros(2, 3, 16, 8)
    Muon(weight, 1, 0).step(gradient, 1)
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    torch.testing.assert_close(left.mT @ -weight @ right.mT / 0.8, torch.eye(8).expand(2, 3, 8, 8), atol=0.35, rtol=0)


def test_it_learns_what_takes_two_items_to_predict(fitted):
    assert hit_rate(fitted.model, rings()) > 0.95


@pytest.mark.slow
def test_a_sampled_softmax_learns_it_too():
    assert hit_rate(fit(from_rows(rings()), replace(PLAN, negatives=16, steps=160), cpu()).model, rings()) > 0.9


@pytest.mark.slow
def test_it_learns_it_in_a_gpus_half_precision(monkeypatch):
    autocast = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda device, dtype, enabled: autocast(device, dtype))
    assert hit_rate(fit(from_rows(rings()), PLAN, cpu()).model, rings()) > 0.9


def test_sampling_negatives_by_popularity_does_not_bias_the_chances():
    chances = 1 / np.arange(1, ITEMS + 1) / (1 / np.arange(1, ITEMS + 1)).sum()
    rows = np.random.default_rng(0).choice(ITEMS, (2000, 6), p=chances)
    model = fit(from_rows(rows), replace(PLAN, negatives=32), cpu()).model
    scores = np.mean([model.items @ model.encode(row) for row in rows[:100]], axis=0)
    assert np.polyfit(np.log(chances), scores, 1)[0] == pytest.approx(1, abs=0.2)


def test_the_order_within_a_basket_is_neither_learned_nor_read():
    firsts = np.random.default_rng(0).integers(ITEMS // 2, size=(400, 1)) * 2
    rows = (firsts + np.array([0, 1, 10, 11])) % ITEMS
    model = fit(from_rows(rows, moments=[0, 0, 1, 1]), PLAN, cpu()).model
    forwards, backwards = (model.encode(np.array(basket), np.zeros(2, int)) for basket in ([4, 5], [5, 4]))
    np.testing.assert_allclose(forwards, backwards, atol=1e-5)
    assert set(np.argsort(model.items @ forwards)[-2:]) == {14, 15}
    assert (model.items @ model.encode(np.array([4]))).argmax() in (14, 15)


def test_unknown_items_are_passed_over(fitted):
    model = fitted.model
    assert not model.items[ITEMS:].any()
    np.testing.assert_array_equal(model.encode(np.array([3, ITEMS, 4, 10**9, -1])), model.encode(np.array([3, 4])))
    assert not model.encode(np.array([ITEMS + 1])).any() and not model.encode(np.array([], int)).any()


def test_a_refit_goes_on_from_the_fit_and_learns_new_items(fitted):
    new = np.tile(np.arange(ITEMS, ITEMS + 4), (60, 2))[:, :6]
    before = fitted.model.items.copy()
    model = refit(replace(fitted, steps=800), from_rows(np.vstack([rings(), new]), ITEMS + 4), cpu())
    assert hit_rate(model, rings()) > 0.9 and hit_rate(model, new) == 1
    np.testing.assert_array_equal(fitted.model.items, before)


def test_it_stops_early_where_there_is_nothing_to_learn():
    ticks, noise = [], np.random.default_rng(0).integers(ITEMS, size=(100, 6))
    result = fit(from_rows(noise), replace(PLAN, steps=5000, steps_per_check=10), replace(cpu(), tick=ticks.append))
    assert result.steps < len(ticks) < 200


def test_a_seed_fixes_the_model():
    plan = replace(PLAN, steps=3, dropout=0.2, negatives=8)
    first, again, other = (fit(from_rows(rings()), plan, cpu(seed)).model.items for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_divergence_is_reported():
    with pytest.raises(TrainingFailed, match="sequence model diverged"):
        fit(from_rows(rings()), replace(PLAN, steps=30, learning_rate=1e30), cpu())


def test_steps_read_nothing_back_and_make_nothing_on_the_default_device():
    counts = []
    for steps in (1, 4):
        with torch.device("meta"), Synchronisations() as recorder:
            sequences = from_rows(rings())
            result = fit(sequences, replace(PLAN, steps=steps, negatives=8, hide_seen=True), cpu())
            refit(result, sequences, cpu())
        counts.append(len(recorder.found))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("seconds", [0.1, 10, 300, 1e5])
def test_a_plan_stays_within_its_work(seconds):
    sequences = from_rows(np.random.default_rng(0).integers(5000, size=(1000, 100)), 5000)
    plan = SequencePlan.choose(sequences, seconds * CORE_SECOND)
    step = step_work(plan.shape, plan.rows, plan.negatives, 5000)
    assert (plan.steps - 1) * step * (1 + REFIT_SHARE) <= seconds * CORE_SECOND
    assert plan.sufficient == (seconds > 1) and plan.hide_seen


def test_the_estimate_of_work_covers_the_matrix_products():
    plan = replace(PLAN, shape=Shape(128, 2, 4, 40), rows=20, steps=1)
    with FlopCounterMode(display=False) as counter:
        fit(from_rows(rings(users=10)), plan, cpu())
    assert 1 < step_work(plan.shape, plan.rows, ITEMS, ITEMS) / counter.get_total_flops() < 2


def test_batches_grow_only_where_the_steps_would_be_too_many():
    sequences = from_rows(np.random.default_rng(0).integers(5000, size=(4000, 100)), 5000)
    on_cpu, on_gpu = SequencePlan.choose(sequences, 150 * CORE_SECOND), SequencePlan.choose(sequences)
    assert on_cpu.shape == on_gpu.shape and on_cpu.rows < on_gpu.rows and MOST_STEPS / 2 < on_gpu.steps < MOST_STEPS


def test_a_plan_reads_the_data():
    assert SequencePlan.choose(from_rows(rings(), moments=[0] * 6)) is None
    assert SequencePlan.choose(Sequences(np.zeros(3, int), np.empty(0, int), 4, np.empty(0, int))) is None
    assert not SequencePlan.choose(from_rows(rings(n_items=3))).hide_seen
