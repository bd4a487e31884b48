"""Multi-FR's steps: one forward pass, each objective's gradient, and a move along their weighted sum."""

from collections.abc import Sequence

import torch
from torch import Tensor

from multifr.models.batch import TrainingSample
from multifr.models.mgda import min_norm_weights, unit_rows
from multifr.models.objectives import Objective

BATCH_USERS = 256
MOMENTUM = 0.5


class Descent:
    """One round, from zero. `weights`, where given, stand in for MGDA's."""

    def __init__(
        self, sample: TrainingSample, objectives: Sequence[Objective], floor: float, weights: Tensor | None = None
    ) -> None:
        self._sample, self._objectives, self._floor, self._weights = sample, objectives, floor, weights
        self.parameters = torch.zeros(sample.size, device=sample.users.device)
        self._velocity = torch.zeros_like(self.parameters)

    def step(self, length: float) -> Tensor:
        """Returns the objectives' weights, α. Nothing is read back from the device."""
        drawn = self._sample.problem.runtime.permutation(len(self._sample))[:BATCH_USERS]
        gradients = unit_rows(self.gradients(drawn))
        alpha = min_norm_weights(gradients @ gradients.T, self._floor) if self._weights is None else self._weights
        self._velocity.lerp_(alpha @ gradients, 1 - MOMENTUM)
        self.parameters = self.parameters - length * self._velocity
        return alpha

    def gradients(self, drawn: Tensor) -> Tensor:
        """(objectives, parameters), summed over the ranks."""
        parameters = self.parameters.detach().requires_grad_()
        batch = self._sample.batch(parameters, drawn)
        losses = [objective.loss(batch) for objective in self._objectives]
        rows = [torch.autograd.grad(loss, parameters, retain_graph=True)[0] for loss in losses]
        return self._sample.problem.runtime.sum_in_place(torch.stack(rows))
