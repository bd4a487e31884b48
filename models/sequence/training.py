"""Fits the sequence model by softmax over the next item, keeping a running average of the weights."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from multifr.errors import TrainingFailed
from multifr.models.runtime import TorchRuntime
from multifr.models.sequence.network import Weights, queries
from multifr.models.sequence.optimisers import AdamW, Muon
from multifr.models.sequence.plan import REFIT_SHARE, SequencePlan
from multifr.models.sequence.softmax import Negatives, NegativeSampler, losses
from multifr.models.sequence.stream import Sequences, Stream
from multifr.scoring.signals.transformer import Transformer

HELD_OUT_USERS = 2048
HELD_OUT_SHARE = 0.2
WARM_UP = 20
# The average reaches back over about this share of the steps so far.
AVERAGING = 0.1
PATIENCE = 4
LEAST_GAIN = 0.001
# How many events before a window are still left out of the softmax, where the plan hides what was seen.
SEEN_REACH = 1024


@dataclass(frozen=True)
class SequenceFit:
    model: Transformer
    plan: SequencePlan
    steps: int
    """Those that led to the model."""


def fit(sequences: Sequences, plan: SequencePlan, runtime: TorchRuntime) -> SequenceFit:
    """Holds out the last moment of some users, and stops when their likelihood no longer rises."""
    users = len(np.unique(sequences.owners[sequences.usable]))
    held_out = min(math.ceil(HELD_OUT_SHARE * users), runtime.ranks.quota(users, HELD_OUT_USERS))
    stream = Stream(sequences, held_out, runtime.local)
    learner = _Learner(sequences, stream, Weights.initial(sequences.n_items, plan.shape, runtime), plan, runtime)
    best, best_loss, best_step = learner.average, math.inf, 0
    for step in range(1, plan.steps + 1):
        learner.step(min(step / WARM_UP, 1), 1 / (1 + AVERAGING * (step - 1)))
        runtime.tick(step / plan.steps)
        if step % plan.steps_per_check and step < plan.steps:
            continue
        loss = learner.held_out_loss()
        if loss < best_loss - LEAST_GAIN:
            best, best_loss, best_step = learner.average.copy(), loss, step
        if step - best_step >= PATIENCE * plan.steps_per_check:
            break
    return SequenceFit(learner.export(best), plan, best_step)


def refit(earlier: SequenceFit, sequences: Sequences, runtime: TorchRuntime) -> Transformer:
    """Goes on for a little on more data, which may have more items, with nothing held out and a falling rate."""
    plan, steps = earlier.plan, math.ceil(REFIT_SHARE * earlier.steps)
    weights = Weights(*(runtime.tensor(getattr(earlier.model, name)) for name in Weights._fields))
    items = Weights.initial(sequences.n_items, plan.shape, runtime).items
    known = items[: len(weights.items)]
    known.copy_(weights.items.where(weights.items.any(1, keepdim=True), known))
    learner = _Learner(sequences, Stream(sequences, 0, runtime.local), weights._replace(items=items), plan, runtime)
    for step in range(1, steps + 1):
        learner.step(min(step / WARM_UP, 1, 2 * (steps + 1 - step) / steps), min(3 / steps, 1))
        runtime.tick(step / steps)
    return learner.export(learner.average)


class _Learner:
    def __init__(
        self, sequences: Sequences, stream: Stream, weights: Weights, plan: SequencePlan, runtime: TorchRuntime
    ) -> None:
        self._stream, self._plan, self._runtime = stream, plan, runtime
        self._weights = Weights._make(weight.requires_grad_() for weight in weights)
        self.average = weights.copy()
        rate, decay = plan.learning_rate, plan.weight_decay
        self._optimisers: tuple[AdamW | Muon, ...] = (
            AdamW(weights.items, rate, decay),
            Muon(weights.attention, rate, decay),
            AdamW(weights.recency, rate, 0),
            Muon(weights.feed_forward, rate, decay),
            AdamW(weights.head, rate, 0),
        )
        counts = sequences.counts
        # A rank takes its share of each step's windows from its own users, and the gradients are summed.
        self._rows = math.ceil(plan.rows * len(stream) / counts.sum())
        self._n_targets = runtime.ranks.total(self._rows) * plan.shape.targets
        self._is_known = runtime.tensor(counts > 0)
        self._reach = min(int(np.diff(sequences.offsets).max(initial=0)), SEEN_REACH)
        self._sampler = NegativeSampler(counts, plan.negatives, runtime.local)
        self._held_out_negatives = self._sampler.draw()
        halved = runtime.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self._precision = torch.autocast(runtime.device.type, torch.bfloat16, enabled=halved)

    def step(self, pace: float, averaging: float) -> None:
        """Nothing is read back from the device."""
        gradients = self._gradients() if self._rows else map(torch.zeros_like, self._weights)
        for optimiser, gradient in zip(self._optimisers, gradients, strict=True):
            optimiser.step(self._runtime.sum_in_place(gradient.contiguous()), pace)
        for average, weight in zip(self.average, self._weights, strict=True):
            average.lerp_(weight.detach(), averaging)

    def held_out_loss(self) -> float:
        """In parts that take no more memory than a step."""
        held_out, ranks, loss = self._stream.held_out, self._runtime.ranks, 0.0
        for ends in held_out.split(self._plan.rows) if len(held_out) else ():
            loss += float(self._losses(self.average, ends, 1, self._held_out_negatives, lambda kept: kept)[0].sum())
        return ranks.total(loss) / ranks.total(len(held_out))

    def export(self, weights: Weights) -> Transformer:
        if not all(weight.isfinite().all() for weight in weights):
            raise TrainingFailed("The sequence model diverged. Train again with another seed, or without it.")
        return weights._replace(items=weights.items * self._is_known[:, None]).export(self._plan.shape.window)

    def _gradients(self) -> Iterable[Tensor]:
        ends, targets = self._runtime.local.integers(len(self._stream), self._rows), self._plan.shape.targets
        with self._precision:
            each, counted = self._losses(self._weights, ends, targets, self._sampler.draw(), self._drop)
        return torch.autograd.grad((each * counted).sum() / self._n_targets, self._weights)

    def _drop(self, vectors: Tensor) -> Tensor:
        if not (dropped := round(128 * self._plan.dropout)):
            return vectors
        # Random numbers are dear on a CPU, so each gives eight draws of seven bits.
        numbers = self._runtime.local.integers(2**63 - 1, *vectors.shape[:2], vectors.shape[2] // 8)
        draws = numbers.view(torch.uint8) & 127
        return vectors * draws.to(vectors.dtype).sub_(dropped - 1).clamp_(0, 1).mul_(128 / (128 - dropped))

    def _losses(
        self, weights: Weights, ends: Tensor, targets: int, negatives: Negatives, drop: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Each target's loss, and whether it counts in training."""
        window = self._plan.shape.window
        windows = self._stream.windows(ends, window, targets)
        seen = self._stream.seen(ends, window, targets, self._reach) if self._plan.hide_seen else None
        return losses(queries(weights, windows, drop), weights.items, windows, negatives, seen), windows.counted
