"""Accuracy: the fair lists' predicted hits, or the backbone's own loss, estimated from a few items per user.

It reads no held-out label, so the held-out NDCG by which a checkpoint is judged stays honest.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from multifr.models.backbones.wrmf import raw_confidence
from multifr.models.batch import Minibatch, VectorBatch
from multifr.models.objectives.base import Objective
from multifr.models.problem import Problem, Rankings
from multifr.models.served import PriceBatch

POSITIVES = 8
SHARED_ITEMS = 256


class Accuracy(Objective):
    def __init__(self) -> None:
        super().__init__("accuracy")

    def measure(self, rankings: Rankings, batch: Minibatch) -> float:
        return 1 - rankings.ndcg


class ServedAccuracy(Accuracy):
    """Hits at an equal Gini of exposure, of which the items' prices are the gradient."""

    def loss(self, batch: PriceBatch) -> Tensor:
        return -batch.welfare / len(batch.drawn)


class BprAccuracy(Accuracy):
    """BPR, Eq. 4.1."""

    def loss(self, batch: VectorBatch) -> Tensor:
        margins = batch.scores(batch.positives(POSITIVES)) - batch.scores(batch.random_items(POSITIVES))
        return batch.total(softplus(-margins).mean(1).sum()) / len(batch.drawn)


class WrmfAccuracy(Accuracy):
    """WRMF's weighted squared error and penalty, per user."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self._per_item = problem.runtime.tensor(problem.positives, torch.float32)
        liked, ranks = problem.train.liked, problem.runtime.ranks
        self._mean_confidence = raw_confidence(liked, problem.positives, ranks)[1]
        self._n_users = ranks.count(np.diff(liked.indptr))

    def loss(self, batch: VectorBatch) -> Tensor:
        sample, settings = batch.sample, batch.sample.fit.settings
        positives = batch.positives(POSITIVES)
        scores = batch.scores(positives)
        share = (batch.n_positives[:, None] * self._per_item[positives]).rsqrt() / self._mean_confidence
        confidence = 1 + (settings["confidence"] - 1) * share
        # Every pair is first counted as a zero of weight 1, and the positives are then put right.
        corrections = (confidence * (1 - scores).square() - scores.square()).mean(1) * batch.n_positives
        n_items = len(sample.chosen_items)
        shared = sample.chosen_items[sample.problem.runtime.integers(n_items, SHARED_ITEMS)]
        items = sample.adjustment.items(batch.parameters, shared)
        zeros = (batch.vectors @ items.T).square().mean(1) * n_items
        # Columns that an adjustment adds carry no penalty of their own.
        users, items = (vectors[:, : sample.fit.factors.items.shape[1]] for vectors in (batch.vectors, items))
        lengths = users.square().sum(1) + items.square().sum(1).mean() * n_items / self._n_users
        return batch.total((corrections + zeros + settings["regularisation"] * lengths).sum()) / len(batch.drawn)
