"""One forward pass over some users, from which every objective takes what it needs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from multifr.measurement import metrics
from multifr.measurement.metrics import CUTOFF
from multifr.models.adjustment import ADJUSTMENTS, GroupShifts
from multifr.models.backbones.base import BackboneFit
from multifr.models.factors import Embeddings, row_scores
from multifr.models.problem import Problem, Rankings
from multifr.models.smooth import smooth_ndcg_curves, smooth_ranks
from multifr.models.sparse import Sparse

CANDIDATES = 64
# Of the median spread: a user whose scores are all but equal must not dominate the gradients.
LEAST_SPREAD = 0.1
LEAST_HIT_SLOPE = 0.1
USERS_AT_ONCE = 256


class TrainingSample(ABC):
    """The problem's users on the device, and the `size` parameters that move their lists.

    `candidates` is (users, candidates) item keys. Where a user has too few, the rest are not `real`. Every rank knows
    all users' candidates, and takes the gradient through its `own`, whose rows in the backbone `users` gives.

    Training may spend `budget_share` of the accuracy budget. `least_range` is that of `least_misery`.
    """

    budget_share: float
    least_range = 0.0
    size: int
    candidates: Tensor
    real: Tensor

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.users, self.own = problem.runtime.tensor(problem.rows, torch.int64), problem.runtime.tensor(problem.own)
        most_hits = np.clip(np.diff(problem.held_out.indptr)[:, None], 1, np.arange(1, CUTOFF + 1))
        self.ideal_dcg = problem.runtime.tensor(np.cumsum(metrics.discounts(CUTOFF))[most_hits - 1], torch.float32)

    def __len__(self) -> int:
        return len(self.users)

    @abstractmethod
    def batch(self, parameters: Tensor, drawn: Tensor) -> "Minibatch": ...

    @abstractmethod
    def judge(self, parameters: Tensor) -> Rankings:
        """The true lists under these parameters, from which the candidates are then renewed."""


class VectorSample(TrainingSample):
    """Users as the backbone scores them. Their candidates are their best unseen items."""

    budget_share = 0.4

    def __init__(self, problem: Problem, fit: BackboneFit) -> None:
        super().__init__(problem)
        self.fit, runtime = fit, problem.runtime
        self.liked = Sparse.upload(problem.liked, runtime)
        self.chosen_items = runtime.tensor(np.flatnonzero(problem.positives))
        self._refresh(fit.factors)
        scores = self.backbone_scores.masked_fill(~self.real, torch.nan)
        deviations = scores - scores.nanmean(1, keepdim=True)
        spreads = deviations.square().nanmean(1).sqrt().nan_to_num()
        typical = spreads.median().clamp_min(1e-12)
        self.spreads = spreads.clamp_min(LEAST_SPREAD * typical)
        # For normal scores, the likeliest slope of the log chance of a hit is the hits' mean score.
        hit_scores = (deviations / self.spreads[:, None]).nan_to_num() * self.labels
        self.hit_slope = (hit_scores.sum() / self.labels.sum().clamp_min(1)).clamp_min(LEAST_HIT_SLOPE)
        self.adjustment = ADJUSTMENTS.get(problem.recipe.multi_fr.trains, GroupShifts)(problem, fit.factors, typical)
        self.size = self.adjustment.size

    def batch(self, parameters: Tensor, drawn: Tensor) -> "VectorBatch":
        return VectorBatch(self, parameters, drawn)

    def judge(self, parameters: Tensor) -> Rankings:
        return self._refresh(self.adjustment.apply(parameters, self.fit.factors))

    def _refresh(self, adjusted: Embeddings) -> Rankings:
        runtime, rankings = self.problem.runtime, self.problem.judge(adjusted, CANDIDATES)
        items = runtime.tensor(rankings.items)
        self.candidates, self.real = items.clamp_min(0), items >= 0
        self.labels = runtime.tensor(metrics.hits(rankings.items, self.problem.held_out), torch.float32)
        factors, scores = self.fit.factors, torch.zeros_like(self.labels)
        for rows in runtime.tensor(np.flatnonzero(self.problem.own)).split(USERS_AT_ONCE):
            scores[rows] = row_scores(factors.users[self.users[rows]], factors.items, self.candidates[rows])
        self.backbone_scores = runtime.sum_in_place(scores)
        return rankings


@dataclass(frozen=True)
class Minibatch(ABC):
    """`drawn` are rows of the sample, of which this rank takes its own users', `rows`.

    A loss sums over users through `total`, to be the same on any number of ranks.
    """

    sample: TrainingSample
    parameters: Tensor
    drawn: Tensor
    # The Plackett-Luce temperature, in the units of `scaled_scores`.
    noise = 0.05

    @cached_property
    def rows(self) -> Tensor:
        # A mask makes the device wait, which a rank that is alone can spare.
        return self.drawn if self.sample.problem.runtime.ranks.size == 1 else self.drawn[self.sample.own[self.drawn]]

    @cached_property
    def candidates(self) -> Tensor:
        return self.sample.candidates[self.rows]

    @cached_property
    def real(self) -> Tensor:
        return self.sample.real[self.rows]

    @property
    @abstractmethod
    def scaled_scores(self) -> Tensor:
        """What orders the candidates, in units of each user's spread."""

    @property
    @abstractmethod
    def ndcg_curves(self) -> Tensor:
        """Each user's smooth NDCG@1 … NDCG@K."""

    @cached_property
    def ranks(self) -> Tensor:
        return smooth_ranks(self.scaled_scores, self.real)

    @cached_property
    def exposure(self) -> Tensor:
        """The candidates' smooth exposure in one Plackett-Luce draw."""
        gumbel = -torch.log(-torch.log(self.uniform(self.candidates.shape[1]).clamp_min(1e-10)))
        ranks = smooth_ranks(self.scaled_scores + self.noise * gumbel, self.real)
        return metrics.PATIENCE ** (ranks - 1) * self.real

    def uniform(self, n: int) -> Tensor:
        return self.sample.problem.runtime.local.uniform(len(self.rows), n)

    def total(self, part: Tensor) -> Tensor:
        """From a sum over this rank's users to the sum over the whole batch."""
        return self.sample.problem.runtime.total(part)


@dataclass(frozen=True)
class VectorBatch(Minibatch):
    """A batch of the backbone's adjusted scores."""

    sample: VectorSample

    @cached_property
    def users(self) -> Tensor:
        """Their rows in the backbone."""
        return self.sample.users[self.rows]

    @cached_property
    def vectors(self) -> Tensor:
        return self.sample.adjustment.users(self.parameters, self.users)

    @cached_property
    def scaled_scores(self) -> Tensor:
        return self.scores(self.candidates) / self.sample.spreads[self.rows, None]

    @cached_property
    def ndcg_curves(self) -> Tensor:
        """Smooth NDCG@1 … NDCG@K, with each candidate's chance of being held out in place of its label.

        The labels themselves gave a gradient that fitted their noise, and closed less of the gap on unseen data.
        """
        sample, ideal = self.sample, self.sample.ideal_dcg[self.rows]
        logits = sample.hit_slope * sample.backbone_scores[self.rows] / sample.spreads[self.rows, None]
        chances = logits.masked_fill(~self.real, -1e30).softmax(1) * self.real
        return smooth_ndcg_curves(self.ranks, chances * ideal[:, -1:], ideal)

    @cached_property
    def n_positives(self) -> Tensor:
        return self.sample.liked.offsets[self.rows + 1] - self.sample.liked.offsets[self.rows]

    def scores(self, items: Tensor) -> Tensor:
        """Each user's scores for their own row of item keys."""
        return self.sample.adjustment.scores(self.parameters, self.vectors, items)

    def positives(self, n: int) -> Tensor:
        """n of each user's training positives, drawn with replacement."""
        liked, counts = self.sample.liked, self.n_positives[:, None]
        places = torch.minimum((self.uniform(n) * counts).long(), counts - 1)
        return liked.columns[liked.offsets[self.rows, None] + places].long()

    def random_items(self, n: int) -> Tensor:
        """n items for each user, out of those that anyone has chosen."""
        runtime, chosen = self.sample.problem.runtime, self.sample.chosen_items
        return chosen[runtime.local.integers(len(chosen), len(self.rows), n)]
