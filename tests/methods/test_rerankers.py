from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, linprog, milp

from multifr.data.groups import popularity_groups
from multifr.measurement.measures import long_tail
from multifr.measurement.metrics import discounts, exposure_weights, slot_counts
from multifr.trainer.evaluation.rerankers import RERANKERS, equity_of_attention, fa_ir, foeir, p_mmf
from multifr.trainer.evaluation.rerankers.optimum import PRICE_OFFSET
from multifr.trainer.evaluation.rerankers.problem import Reranking, top_items, values_at

seeds = st.integers(0, 10_000)


def skewed(seed, n_users=60, n_items=40, k=5, hidden=0.0):
    rng = np.random.default_rng(seed)
    appeal = np.linspace(0, 2, n_items) ** 2
    scores = (appeal + rng.normal(0, 0.7, (n_users, n_items))).astype(np.float32)
    scores[rng.random(scores.shape) < hidden] = -np.inf
    popularity = popularity_groups(1 + appeal)
    return Reranking(scores, k, np.ones(n_items, bool), popularity, long_tail(popularity))


def served(name, problem, strength):
    return RERANKERS[name].rerank(problem, strength, np.random.default_rng(0))


def one_per_row_and_column(n_rows, n_columns):
    return np.kron(np.eye(n_rows), np.ones(n_columns)), np.kron(np.ones(n_rows), np.eye(n_columns))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", RERANKERS)
class TestEveryReranker:
    @pytest.mark.parametrize("k", [5, 50])
    def test_lists_are_as_full_as_allowed_with_no_repeat_or_hidden_item(self, name, k):
        problem = replace(skewed(0, k=k, hidden=0.3), available=np.arange(40) != 39)
        problem.scores[:, 39] = problem.scores[0] = problem.scores[1, 3:] = -np.inf
        problem.scores[2, :39] = 0
        lists = served(name, problem, RERANKERS[name].sweep[-1])
        assert lists.shape == (2, 60, k)
        for scores, items in zip(np.tile(problem.scores, (2, 1)), lists.reshape(-1, k), strict=True):
            n = min(k, np.isfinite(scores).sum())
            assert len(set(items[:n])) == n and (items[:n] >= 0).all() and (items[n:] == -1).all()
            assert np.isfinite(scores[items[:n]]).all()

    def test_no_strength_gives_the_plain_lists(self, name):
        problem = skewed(1, hidden=0.1)
        assert (served(name, problem, 0) == np.argsort(-problem.scores)[:, :5]).all()

    def test_full_strength_helps_the_long_tail_repeatably(self, name):
        problem = skewed(2, n_users=200)
        lists = served(name, problem, RERANKERS[name].sweep[-1])
        assert (lists == served(name, problem, RERANKERS[name].sweep[-1])).all()
        gain = problem.protected[lists[-1]].mean() - problem.protected[top_items(problem.scores, 5)].mean()
        # Exposure in proportion to utility can also take from a group.
        assert (abs(gain) if name == "foeir-treatment" else gain) > 0.01


def foeir_matrix(utility, protected, constraint):
    f = foeir.constraint_vector(utility[None], protected[None], constraint)
    mixture, identity = foeir.decompose(utility[None], f, 1), np.eye(len(utility))
    weight = mixture.weight[0]
    return weight * identity[:, mixture.fairer[0]] + (1 - weight) * identity[:, mixture.plainer[0]]


@pytest.mark.parametrize(("constraint", "dcg"), [("parity", 3.8031), ("treatment", 3.8044)])
def test_foeir_on_the_job_seekers_example(constraint, dcg):
    utility = np.linspace(0.82, 0.77, 6)
    matrix = foeir_matrix(utility, np.arange(6) >= 3, constraint)
    assert utility @ matrix @ (1 / np.log(np.arange(2, 8))) == pytest.approx(dcg, abs=1e-4)


@given(seeds, st.sampled_from(["parity", "treatment", "impact"]))
def test_foeir_solves_the_linear_program(seed, constraint):
    rng = np.random.default_rng(seed)
    utility, protected, v = -np.sort(-(rng.random(9) ** 2)), rng.permutation(9) < rng.integers(1, 9), discounts(9)
    f = np.zeros(9)
    for group, sign in ((protected, 1), (~protected, -1)):
        by_merit = sign / utility[group].sum()
        f[group] = {"parity": sign / group.sum(), "treatment": by_merit, "impact": by_merit * utility[group]}[
            constraint
        ]
    equalities = np.vstack([*one_per_row_and_column(9, 9), np.outer(f, v).ravel()])
    best = linprog(-np.outer(utility, v).ravel(), A_eq=equalities, b_eq=[1] * 18 + [0])
    exposure = foeir_matrix(utility, protected, constraint) @ v
    if best.success:
        assert (f @ exposure, utility @ exposure) == pytest.approx((0, -best.fun), abs=1e-6)
    else:
        assert abs(f @ exposure) == pytest.approx(min(abs(np.sort(f) @ v), abs(np.sort(f)[::-1] @ v)))


def test_foeir_samples_have_equal_mean_exposure():
    problem = replace(skewed(3, n_users=3, n_items=10, k=10), passes=4000)
    lists = served("foeir", problem, 1)
    exposure = discounts(10)[np.argsort(lists, axis=2)].mean(axis=0)
    assert exposure[:, :8].mean(axis=1) == pytest.approx(exposure[:, 8:].mean(axis=1), abs=0.005)


@given(seeds, st.floats(0, 1))
def test_fair_bandit_finds_the_best_set(seed, beta):
    problem = skewed(seed, n_users=1, n_items=10, k=4)

    def value(items):
        counts = np.bincount(problem.popularity.codes[list(items)])
        return (1 - beta) * problem.relevance[0, list(items)].mean() + beta * np.sqrt(counts).sum() / 4

    best = max(map(value, combinations(range(10), 4)))
    assert value(served("fairbandit", problem, beta)[0, 0]) == pytest.approx(best, abs=1e-6)


@given(seeds, st.floats(0.1, 1))
def test_fair_rec_is_envy_free_up_to_one_item_and_keeps_its_guarantee(seed, alpha):
    problem = skewed(seed, n_users=30, n_items=20)
    lists = served("fairrec", problem, alpha)[0]
    worth = problem.relevance[:, lists]
    assert (worth.sum(axis=2).diagonal()[:, None] >= worth.sum(axis=2) - worth.max(axis=2) - 1e-5).all()
    copies = int(alpha * 30 * 5 / 20)
    assert (slot_counts(lists, 20) >= copies).mean() >= 1 - copies / 31


def test_fa_ir_table_and_its_failure_probability():
    minimums = fa_ir.adjusted_minimums(20, 0.25)
    assert list(np.flatnonzero(np.diff(minimums)) + 2) == [9, 16]
    assert fa_ir.failure_probability(minimums, 0.25) == pytest.approx(0.105152, abs=1e-6)


@given(seeds, st.floats(0.3, 0.9))
def test_fa_ir_gives_the_best_list_that_passes(seed, share):
    problem = replace(skewed(seed, n_users=1, n_items=12, k=6), protected=np.arange(12) < 6)
    scores, minimums = problem.scores[0], fa_ir.adjusted_minimums(6, share)

    def dcg(pattern):
        queues = [iter(np.sort(scores[6:])[::-1]), iter(np.sort(scores[:6])[::-1])]
        return discounts(6) @ [next(queues[group]) for group in pattern]

    best = max(dcg(pattern) for pattern in product((0, 1), repeat=6) if (np.cumsum(pattern) >= minimums).all())
    items = served("fair-star", problem, share)[0, 0]
    assert (problem.protected[items].cumsum() >= minimums).all()
    assert discounts(6) @ scores[items] == pytest.approx(best)


@given(seeds, st.floats(0.3, 1))
def test_no_list_of_as_high_a_dcg_has_more_equity_of_attention(seed, kept):
    rng = np.random.default_rng(seed)
    owed, dcg = rng.normal(0.5, 0.5, 8), np.outer(discounts(4), -np.sort(-rng.random(8)))
    unfairness = np.abs(exposure_weights(4)[:, None] - owed) - np.abs(owed)
    chosen = (np.arange(4), equity_of_attention.assign(unfairness, dcg, kept * dcg.trace()))
    assert dcg[chosen].sum() >= kept * dcg.trace()
    ranks, candidates = one_per_row_and_column(4, 8)
    floor = LinearConstraint(dcg.ravel(), dcg[chosen].sum() - 1e-9)
    rules = [LinearConstraint(ranks, 1, 1), LinearConstraint(candidates, 0, 1), floor]
    best = milp(unfairness.ravel(), constraints=rules, integrality=np.ones(32))
    assert unfairness[chosen].sum() == pytest.approx(best.fun, abs=1e-4)


@pytest.mark.parametrize(("name", "attention"), [("attention", exposure_weights(2)), ("fairco", discounts(2))])
def test_attention_becomes_proportional_to_relevance(name, attention):
    problem = replace(skewed(0, n_items=5, k=2), scores=np.tile(np.float32([1, 0.9, 0.7, 0.4, 0]), (300, 1)))
    lists = served(name, problem, 1 if name == "attention" else 500)[-1]
    received = np.bincount(lists.ravel(), np.tile(attention, 300), 5)
    assert received / received.sum() == pytest.approx(problem.scores[0] / 3, abs=0.01)


@given(seeds, st.floats(0, 5))
def test_p_mmf_projects_onto_the_nearest_feasible_prices(seed, bound):
    prices = np.random.default_rng(seed).normal(size=6)
    projected = p_mmf.project(prices, bound)
    subsets = np.array(list(product((0, 1), repeat=6)))
    assert (subsets @ projected >= -bound - 1e-9).all()
    # A projection leaves no feasible point further along the way that it came from.
    furthest = linprog(projected - prices, A_ub=-subsets, b_ub=np.full(64, bound), bounds=(None, None))
    assert -furthest.fun == pytest.approx((prices - projected) @ projected, abs=1e-7)


def test_p_mmf_nears_the_max_min_linear_program():
    problem = replace(skewed(4, n_users=200, n_items=10, k=2), passes=3)
    weight = 1.0 * problem.spread * 10
    users, items = one_per_row_and_column(200, 10)
    best = linprog(
        -np.append(problem.scores.ravel(), weight),
        A_ub=np.column_stack([-items, np.ones(10)]),
        b_ub=np.zeros(10),
        A_eq=np.column_stack([users, np.zeros(200)]),
        b_eq=np.full(200, 2),
        bounds=[(0, 1)] * 2000 + [(0, None)],
    )

    def value(lists):
        return values_at(problem.scores, lists).sum() + weight * slot_counts(lists, 10).min()

    plain = value(top_items(problem.scores, 2))
    assert value(served("p-mmf", problem, 1.0)[-1]) - plain >= 0.5 * (-best.fun - plain)


@pytest.mark.parametrize("strength", [0.5, 3])
def test_the_optimum_nears_the_linear_program(strength):
    problem = skewed(5, n_users=50, n_items=20, k=4)
    spreads = problem.scores.std(axis=1, keepdims=True)
    scores = problem.scores / np.minimum(spreads, np.median(spreads))

    def welfare(slots):
        return strength * 10 * np.log(PRICE_OFFSET + slots / 10)

    def value(lists):
        return values_at(scores, lists).sum() + (welfare(slot_counts(lists, 20)) - welfare(0)).sum()

    users, items = one_per_row_and_column(50, 20)
    equalities = np.block([[users, np.zeros((50, 1000))], [items, -items]])
    gains = np.append(scores.ravel(), np.repeat(np.diff(welfare(np.arange(51))), 20))
    best = -linprog(-gains, A_eq=equalities, b_eq=[4] * 50 + [0] * 20, bounds=(0, 1)).fun
    plain, found = value(top_items(problem.scores, 4)), value(served("optimum", problem, strength)[0])
    assert 0.96 <= (found - plain) / (best - plain) <= 1 + 1e-4
