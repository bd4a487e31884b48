"""FOEIR: Singh and Joachims, "Fairness of Exposure in Rankings", KDD 2018.

For a user's best 100 items, maximise uᵀPv over doubly stochastic P subject to one constraint fᵀPv = 0 between the
protected group and the rest; then sample a ranking from P's Birkhoff-von Neumann decomposition.

With the constraint priced at λ, the best P sorts the items by u - λf. So the optimum is a mixture of the two rankings
on either side of one λ, and bisection finds the decomposition itself, for all users at once, with no LP solver.

Departures: the strength is the share of the plain ranking's violation to remove (1 is the paper's rule), and a
constraint that cannot be met is met as nearly as possible.
"""

from typing import Literal, NamedTuple

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.measurement.metrics import discounts
from multifr.trainer.evaluation.rerankers.problem import Reranking, top_items, values_at

CANDIDATES = 100
BISECTIONS = 32

Constraint = Literal["parity", "treatment", "impact"]


class Decomposition(NamedTuple):
    """Per user, P = weight · `fairer` + (1 - weight) · `plainer`, each a ranking of the candidates."""

    plainer: Ints
    fairer: Ints
    weight: Floats


def constraint_vector(utility: Floats, protected: Mask, constraint: Constraint) -> Floats:
    """f, which is zero for a user whose candidates are all of one group."""
    real = np.isfinite(utility)
    gain = np.where(real, utility, 0)
    numerator = gain if constraint == "impact" else np.ones_like(gain)
    merit = np.ones_like(gain) if constraint == "parity" else gain
    groups = np.stack([real & ~protected, real & protected])
    totals = (merit * groups).sum(axis=2, keepdims=True)
    other, favoured = numerator * groups / np.where(totals > 0, totals, 1)
    return (other - favoured) * (totals > 0).all(axis=0)


def decompose(utility: Floats, constraint: Floats, strength: float) -> Decomposition:
    """Both arguments are (users, candidates), with the candidates in falling order of utility."""
    attention = discounts(utility.shape[1])
    violation = constraint @ attention
    excess = constraint * np.sign(violation)[:, None]
    allowed = (1 - strength) * np.abs(violation)

    def ranking(angle: Floats) -> tuple[Ints, Floats]:
        order = np.argsort(np.tan(angle)[:, None] * excess - utility, axis=1, kind="stable")
        return order, np.take_along_axis(excess, order, axis=1) @ attention

    # λ is the tangent of an angle, which gives the bisection a bounded range.
    low, high = np.zeros(len(utility)), np.full(len(utility), np.pi / 2 - 1e-9)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        too_plain = ranking(middle)[1] > allowed
        low, high = np.where(too_plain, middle, low), np.where(too_plain, high, middle)
    (plainer, above), (fairer, below) = ranking(low), ranking(high)
    weight = np.divide(above - allowed, above - below, out=np.zeros(len(utility)), where=above > below)
    return Decomposition(plainer, fairer, np.clip(weight, 0, 1))


def rerank(problem: Reranking, strength: float, rng: np.random.Generator, constraint: Constraint = "parity") -> Ints:
    candidates = top_items(problem.scores, max(CANDIDATES, problem.k))
    utility = values_at(problem.relevance, candidates).astype(np.float64)
    mixture = decompose(utility, constraint_vector(utility, problem.protected[candidates], constraint), strength)
    fairer = rng.random((problem.passes, problem.n_users)) < mixture.weight
    order = np.where(fairer[..., None], mixture.fairer[:, : problem.k], mixture.plainer[:, : problem.k])
    return np.take_along_axis(candidates[None], order, axis=2)
