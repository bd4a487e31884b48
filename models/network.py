"""Trains the network that corrects the blend, by the same softmax over each moment's candidates."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from multifr.data.arrays import Floats, Mask
from multifr.models.runtime import TorchRuntime
from multifr.models.sequence.optimisers import AdamW
from multifr.scoring.network import Network

WIDTHS = 32, 16
BATCH, RATE, DECAY = 128, 0.02, 0.3
EPOCHS, FEWEST_STEPS = 10, 150
AVERAGING = 0.25
_OUTLIERS, _SAMPLED_MOMENTS = 0.0002, 2000


class Lessons(NamedTuple):
    """Moments with equally many candidates. `inputs` is (moments, candidates, inputs), the last being the linear score.

    `logits` are that score plus the log of how many items the candidate stands for. A row of `targets` adds up to 1.
    """

    traits: Floats
    inputs: Floats
    logits: Floats
    targets: Floats


@dataclass(frozen=True)
class NetworkTrainer:
    """Holds this rank's lessons on the device, with the inputs that vary brought to one scale."""

    lows: Floats
    highs: Floats
    means: Floats
    spreads: Floats
    tensors: tuple[Tensor, ...]
    runtime: TorchRuntime

    @classmethod
    def of(cls, lessons: Lessons, runtime: TorchRuntime) -> Self:
        rows = np.linspace(0, len(lessons.traits) - 1, runtime.ranks.quota(len(lessons.traits), _SAMPLED_MOMENTS))
        own = lessons.inputs[rows.astype(int)][lessons.logits[rows.astype(int)] > -1e3]
        sample = np.concatenate(runtime.ranks.gather(own)).astype(np.float32).T.copy()
        lows, highs = np.quantile(sample, [_OUTLIERS, 1 - _OUTLIERS], axis=1).astype(np.float32)
        sample, read = sample.clip(lows[:, None], highs[:, None]), highs > lows
        means, spreads = sample[read].mean(axis=1), sample[read].std(axis=1) + (highs - lows)[read] / 50
        inputs = runtime.tensor(lessons.inputs.compress(read, axis=2))
        low, high, mean, spread = map(runtime.tensor, (lows[read], highs[read], means, spreads))
        for part in inputs.split(BATCH):
            part.copy_((part.float().clamp_(low, high) - mean) / spread)
        others = map(runtime.tensor, (lessons.traits, lessons.logits, lessons.targets))
        return cls(lows, highs, means, spreads, (inputs, *others), runtime)

    def fit(self, among: Mask) -> Network:
        """On some of the lessons. The result is an average over the last steps."""
        runtime, rows = self.runtime, self.runtime.tensor(np.flatnonzero(among))
        n_lessons, (wide, narrow) = runtime.ranks.total(len(rows)), WIDTHS
        shapes = (wide, len(self.means)), (self.tensors[1].shape[1], wide), (narrow, wide), (narrow,), (narrow,)
        scales = len(self.means) ** -0.5, 0.2, wide**-0.5, 0.0, 0.0
        weights = torch.cat([scale * runtime.normal(*s).flatten() for s, scale in zip(shapes, scales, strict=True)])

        def parts(flat: Tensor) -> list[Tensor]:
            return [each.view(s) for each, s in zip(flat.split([*map(math.prod, shapes)]), shapes, strict=True)]

        optimiser, average = AdamW(weights.requires_grad_(), RATE, DECAY), weights.detach().clone()
        per_epoch = math.ceil(n_lessons / BATCH)
        steps, batches = max(EPOCHS * per_epoch, FEWEST_STEPS), list[Tensor]()
        for step in range(1, steps + 1):
            batches = batches or list(rows[runtime.local.permutation(len(rows))].tensor_split(per_epoch))
            (slopes,) = torch.autograd.grad(self._loss(batches.pop(), *parts(weights)) / BATCH, weights)
            optimiser.step(runtime.sum_in_place(slopes), min(step / 10, 1, 2 * (1.1 - step / steps)))
            average.lerp_(weights.detach(), 1 / (1 + AVERAGING * (step - 1) / 2))
            runtime.tick(0)
        return self._export(*(each.cpu().numpy() for each in parts(average)))

    def _loss(
        self, rows: Tensor, first: Tensor, by_trait: Tensor, second: Tensor, bias: Tensor, last: Tensor
    ) -> Tensor:
        inputs, traits, logits, targets = (each.index_select(0, rows) for each in self.tensors)
        hidden = (inputs.float() @ first.T).add_((traits @ by_trait)[:, None]).relu_()
        scores = logits + torch.nn.functional.linear(hidden, second, bias).relu_() @ last
        others = (scores - 1e4 * (targets > 0)).logsumexp(1, keepdim=True)
        return (targets * torch.nn.functional.softplus(others - scores)).sum()

    def _export(self, first: Floats, by_trait: Floats, second: Floats, bias: Floats, last: Floats) -> Network:
        """For the inputs as they come. The first two traits add up to 1, so they can carry the means."""
        whole = np.zeros((len(first), len(self.lows)), np.float32)
        whole[:, self.highs > self.lows] = first / self.spreads
        by_trait[:2] -= first @ (self.means / self.spreads)
        return Network(self.lows, self.highs, whole, by_trait, second, bias, last)
