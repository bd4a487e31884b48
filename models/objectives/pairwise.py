"""Pairwise fairness: Beutel et al., "Fairness in Recommendation Ranking through Pairwise Comparisons", KDD 2019.

Over pairs of a clicked and an unclicked item, the absolute correlation of their gap in score with their gap in group.

Departure: a pair is a training positive and a random item, where the paper has pairs from a randomised experiment.
"""

import torch
from torch import Tensor

from multifr.models.batch import VectorBatch
from multifr.models.objectives.base import Objective
from multifr.models.objectives.sensitive import sensitive_variable
from multifr.models.problem import Problem
from multifr.recipe import ExtraObjective

PAIRS = 16


def absolute_correlation(moments: Tensor) -> Tensor:
    """Of x and y, from the 3 × 3 sums of the products of 1, x and y."""
    means = moments / moments[0, 0].clamp_min(1)
    covariance = means[1:, 1:] - means[0, 1:].outer(means[0, 1:])
    return covariance[0, 1].abs() / covariance.diagonal().prod().clamp_min(1e-12).sqrt()


class PairwiseFairness(Objective):
    def __init__(self, wanted: ExtraObjective, problem: Problem) -> None:
        sensitive = sensitive_variable(wanted, problem, ("item",))
        super().__init__(wanted.kind, sensitive.attribute)
        self._labelled, self._protected = sensitive.groups.sum(1), sensitive.groups[:, 1]

    def loss(self, batch: VectorBatch) -> Tensor:
        clicked, passed = batch.positives(PAIRS), batch.random_items(PAIRS)
        score_gaps = batch.scores(clicked) - batch.scores(passed)
        terms = torch.stack(
            [torch.ones_like(score_gaps), score_gaps, self._protected[clicked] - self._protected[passed]]
        )
        terms = (terms * self._labelled[clicked] * self._labelled[passed]).flatten(1)
        return absolute_correlation(batch.total(terms @ terms.T))
