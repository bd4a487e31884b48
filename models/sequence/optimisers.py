"""One weight's optimiser each. torch's own classes import its compiler, which takes as long as a small fit."""

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class AdamW:
    def __init__(self, weight: Tensor, rate: float, decay: float) -> None:
        self._weight, self._rate, self._decay = weight.detach(), rate, decay
        self._mean, self._square, self._count = torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(())

    def step(self, gradient: Tensor, pace: float) -> None:
        adamw(
            [self._weight],
            [gradient],
            [self._mean],
            [self._square],
            [],
            [self._count],
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=0.9,
            beta2=0.98,
            eps=1e-8,
            lr=pace * self._rate,
            weight_decay=self._decay,
        )


class Muon:
    """Momentum, made nearly orthogonal (Jordan et al. 2024), for a stack of matrices that are no wider than tall."""

    def __init__(self, weight: Tensor, rate: float, decay: float) -> None:
        self._weight, self._rate, self._decay = weight.detach(), rate, decay
        self._momentum = torch.zeros_like(weight)

    def step(self, gradient: Tensor, pace: float) -> None:
        self._momentum.lerp_(gradient, 0.1)
        update = gradient.lerp(self._momentum, 0.9).flatten(0, -3)
        update /= update.norm(dim=(1, 2), keepdim=True) + 1e-12
        # Newton-Schulz steps, which take every singular value to about 1.
        for _ in range(5):
            gram = update.mT @ update
            update = update.baddbmm(update, gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), beta=3.4445)
        # As large as a usual step of AdamW, so that one rate serves both.
        rate, size = pace * self._rate, 0.2 * update.shape[1] ** 0.5
        self._weight.mul_(1 - rate * self._decay).sub_(update.view_as(gradient), alpha=rate * size)
