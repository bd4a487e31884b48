"""Weighted regularised matrix factorisation (Hu, Koren and Volinsky 2008), by conjugate gradients (Takács 2011).

Minimises Σ c_ui (p_ui − x_u·y_i)² + λ(‖X‖² + ‖Y‖²) over all pairs. One departure: a positive's extra confidence
falls as 1/√(the user's positives × the item's), which measures as both more accurate and less bound to popularity.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from multifr.data.arrays import Floats, Ints
from multifr.data.ranks import ALONE, Ranks
from multifr.models.backbones.base import BackboneFit, Score
from multifr.models.factors import Embeddings
from multifr.models.problem import positives_per_item
from multifr.models.runtime import TorchRuntime
from multifr.models.sparse import Sparse
from multifr.recipe import WrmfSettings

CG_STEPS = 2
WARM_ITERATIONS = 3
WIDENING_ITERATIONS = 4
# Entries and rows solved at once: the rows' working set should stay within a CPU's cache, and should fill a GPU.
WORK_AT_ONCE = {"cpu": 2**17, "cuda": 2**26}
ROW_WORK = 32

FIRST_CONFIDENCE = 4.0
# Of the largest singular value that pure noise would have, below which a direction is not worth keeping.
FIRST_SHRINKAGE = 0.6
CONFIDENCE_STEP = 2.0
SHRINKAGE_STEP = 1.25
MOST_TRIALS = 16
# A trial must gain more than the held-out score's noise: this share of it over √positives, and never less than 0.2%.
NOISE = 3.0
LEAST_GAIN = 0.002


def raw_confidence(liked: csr_array, per_item: Ints, ranks: Ranks) -> tuple[Floats, float]:
    """1/√(the user's positives × the item's) for each positive, and its mean."""
    per_user = np.diff(liked.indptr)
    weights = np.repeat(per_user.astype(np.float32), per_user)
    weights *= per_item.astype(np.float32)[liked.indices]
    np.reciprocal(np.sqrt(weights, out=weights), out=weights)
    return weights, ranks.total(float(weights.sum(dtype=np.float64))) / ranks.total(liked.nnz)


def extra_confidence(liked: csr_array, ranks: Ranks = ALONE) -> csr_array:
    """Each positive's share of the confidence above 1, with mean 1."""
    weights, mean = raw_confidence(liked, positives_per_item(liked, ranks), ranks)
    weights /= mean
    return csr_array((weights, liked.indices, liked.indptr), shape=liked.shape)


class _Block(NamedTuple):
    """Rows that are solved at once. `known` says which have a positive on any rank."""

    rows: slice
    positives: Sparse
    known: Tensor


class AlternatingLeastSquares:
    """The solver for one matrix of positives. A rank solves its own users, and all ranks the items together."""

    def __init__(self, liked: csr_array, runtime: TorchRuntime) -> None:
        self._runtime, self._shape, ranks = runtime, liked.shape, runtime.ranks
        weights = extra_confidence(liked, ranks)
        per_user, per_item = np.diff(liked.indptr), positives_per_item(liked, ranks)
        self._user_blocks = self._blocks(weights, per_user, 1)
        self._item_blocks = self._blocks(weights.T.tocsr(), per_item, ranks.size)
        self.n_positives = ranks.total(liked.nnz)
        sizes = ranks.count(per_user), np.count_nonzero(per_item)
        self.noise_level = sum(math.sqrt(self.n_positives / size) for size in sizes)

    def start(self, factors: int) -> Embeddings:
        n_users, n_items = self._shape
        users = torch.zeros(factors, device=self._runtime.device).expand(n_users, -1)
        return Embeddings(users, 0.1 * self._runtime.normal(n_items, factors))

    def run(self, start: Embeddings, confidence: float, regularisation: float, iterations: int) -> Embeddings:
        users, items = start.users.clone(), start.items.clone()
        for _ in range(iterations):
            self._half_step(self._user_blocks, users, items, confidence, regularisation, self._runtime.local)
            self._half_step(self._item_blocks, items, users, confidence, regularisation, self._runtime)
        return Embeddings(users, items)

    def _blocks(self, weights: csr_array, counts: Ints, sharing: int) -> list[_Block]:
        """`counts` are the rows' positives on the so many ranks that are `sharing` them."""
        runtime, work = self._runtime, np.append(0, np.cumsum(counts + ROW_WORK))
        n_blocks = math.ceil(work[-1] / sharing / WORK_AT_ONCE.get(runtime.device.type, 2**17))
        edges = np.unique(np.searchsorted(work, np.linspace(0, work[-1], n_blocks + 1))).tolist()
        return [
            _Block(rows, Sparse.upload(weights[rows], runtime), runtime.tensor(counts[rows, None] > 0))
            for rows in map(slice, edges[:-1], edges[1:])
        ]

    @staticmethod
    def _half_step(
        blocks: list[_Block], moving: Tensor, fixed: Tensor, confidence: float, ridge: float, runtime: TorchRuntime
    ) -> None:
        """The ranks of `runtime` each hold a part of `fixed`."""
        gram = runtime.sum_in_place(fixed.T @ fixed)
        gram.diagonal().add_(ridge)
        for rows, positives, known in blocks:
            extra = (confidence - 1) * positives.values
            moving[rows] = _solve(positives, extra, moving[rows] * known, fixed, gram, runtime.sum_in_place)
            runtime.tick(0)


def _solve(
    positives: Sparse, extra: Tensor, solution: Tensor, fixed: Tensor, gram: Tensor, total: Callable[[Tensor], Tensor]
) -> Tensor:
    """A few conjugate-gradient steps on every row's normal equations at once, from a `solution` that it changes."""
    errors = 1 + extra * (1 - positives.dots(solution, fixed))
    residual = total(positives.times(fixed, errors)).addmm_(solution, gram, alpha=-1)
    direction, size = residual.clone(), _row_dots(residual, residual)
    for step in range(CG_STEPS):
        image = total(positives.times(fixed, extra * positives.dots(direction, fixed))).addmm_(direction, gram)
        length = size / _row_dots(direction, image)
        solution.addcmul_(length, direction)
        if step + 1 < CG_STEPS:
            residual.addcmul_(length, image, value=-1)
            size, previous = _row_dots(residual, residual), size
            direction = torch.addcmul(residual, size / previous, direction)
    return solution


def _row_dots(left: Tensor, right: Tensor) -> Tensor:
    return torch.linalg.vecdot(left, right)[:, None].clamp_min_(1e-20)


class Wrmf:
    """Searches confidence and regularisation one at a time, each trial starting from the best fit so far."""

    def __init__(self, settings: WrmfSettings) -> None:
        self._settings = settings
        self._point = {"confidence": settings.confidence or FIRST_CONFIDENCE, "shrinkage": FIRST_SHRINKAGE}

    def fit(self, liked: csr_array, score: Score, runtime: TorchRuntime) -> BackboneFit:
        solver = AlternatingLeastSquares(liked, runtime)
        self._noise_level = solver.noise_level
        self._least_gain = max(NOISE / math.sqrt(solver.n_positives), LEAST_GAIN)
        start = solver.start(self._settings.factors)
        self._factors = solver.run(start, *self._weights(self._point), self._settings.iterations)
        self._best, self._trials = score(self._factors), 1
        open_settings = [("shrinkage", SHRINKAGE_STEP)] if self._settings.regularisation is None else []
        if self._settings.confidence is None:
            open_settings = [*open_settings, ("confidence", CONFIDENCE_STEP)]
        for turn, (name, step) in enumerate(open_settings * 2):
            moved = self._walk(name, step, solver, score, runtime) or self._walk(name, 1 / step, solver, score, runtime)
            if turn and not moved:
                break
        return BackboneFit(self._factors, self._chosen())

    def refit(self, liked: csr_array, runtime: TorchRuntime) -> Embeddings:
        solver = AlternatingLeastSquares(liked, runtime)
        return solver.run(self._factors, *self._weights(self._point, solver.noise_level), WARM_ITERATIONS)

    def widen(self, liked: csr_array, runtime: TorchRuntime) -> BackboneFit:
        """From a fit on a sample of the users to one on all, with the settings that were found."""
        solver = AlternatingLeastSquares(liked, runtime)
        self._noise_level = solver.noise_level
        start = replace(solver.start(self._settings.factors), items=self._shaken(runtime))
        self._factors = solver.run(start, *self._weights(self._point), WIDENING_ITERATIONS)
        return BackboneFit(self._factors, self._chosen())

    def _shaken(self, runtime: TorchRuntime) -> Tensor:
        """The items' vectors, such that directions that shrank to nothing can grow back."""
        items = self._factors.items
        return items + 0.1 * items.std() * runtime.normal(*items.shape)

    def _chosen(self) -> dict[str, float]:
        confidence, regularisation = self._weights(self._point)
        return {"factors": self._settings.factors, "confidence": confidence, "regularisation": regularisation}

    def _weights(self, point: dict[str, float], noise_level: float | None = None) -> tuple[float, float]:
        """Confidence and regularisation. The latter follows the former and the data's density, unless it is given."""
        searched = point["shrinkage"] * point["confidence"] * (noise_level or self._noise_level)
        return point["confidence"], self._settings.regularisation or searched

    def _walk(
        self, name: str, step: float, solver: AlternatingLeastSquares, score: Score, runtime: TorchRuntime
    ) -> bool:
        """Multiply one setting by `step` for as long as that gains. True if it did at all."""
        origin = self._point
        while self._trials < MOST_TRIALS:
            point = {**self._point, name: self._point[name] * step}
            if point["confidence"] < 1:
                break
            start = replace(self._factors, items=self._shaken(runtime))
            factors = solver.run(start, *self._weights(point), WARM_ITERATIONS)
            result = score(factors)
            self._trials += 1
            runtime.tick(self._trials / MOST_TRIALS)
            if result <= self._best * (1 + self._least_gain):
                break
            self._point, self._factors, self._best = point, factors, result
        return self._point is not origin
