"""Fits the sequence model by softmax over the next item, keeping a running average of the weights."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding, linear
from torch.optim.adamw import adamw

from multifr.errors import TrainingFailed
from multifr.models.runtime import Runtime
from multifr.models.sequence.network import HIDDEN_LOGIT, Weights, queries
from multifr.models.sequence.plan import REFIT_SHARE, Plan
from multifr.models.sequence.stream import Sequences, Stream, Windows
from multifr.scoring.signals.transformer import Transformer

HELD_OUT_USERS = 2048
HELD_OUT_SHARE = 0.2
WARM_UP = 20
# The average reaches back over about this share of the steps so far.
AVERAGING = 0.1
PATIENCE = 4
LEAST_GAIN = 0.001


@dataclass(frozen=True)
class SequenceFit:
    model: Transformer
    plan: Plan
    steps: int
    """Those that led to the model."""


def fit(sequences: Sequences, plan: Plan, runtime: Runtime) -> SequenceFit:
    """Holds out the last moment of some users, and stops when their likelihood no longer rises."""
    users = len(np.unique(sequences.owners[sequences.usable]))
    stream = Stream(
        sequences, min(math.ceil(HELD_OUT_SHARE * users), runtime.ranks.quota(users, HELD_OUT_USERS)), runtime.local
    )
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


def refit(earlier: SequenceFit, sequences: Sequences, runtime: Runtime) -> Transformer:
    """Goes on for a little on more data, which may have more items, with nothing held out."""
    plan, steps = earlier.plan, math.ceil(REFIT_SHARE * earlier.steps)
    weights = Weights(*(runtime.tensor(getattr(earlier.model, name)) for name in Weights._fields))
    items = Weights.initial(sequences.n_items, plan.shape, runtime).items
    known = items[: len(weights.items)]
    known.copy_(weights.items.where(weights.items.any(1, keepdim=True), known))
    learner = _Learner(sequences, Stream(sequences, 0, runtime.local), weights._replace(items=items), plan, runtime)
    for step in range(1, steps + 1):
        learner.step(min(step / WARM_UP, 1), min(3 / steps, 1))
        runtime.tick(step / steps)
    return learner.export(learner.average)


@torch.no_grad()
def _descend(weight: Tensor, gradient: Tensor, state: tuple[Tensor, Tensor, Tensor], rate: float, decay: float) -> None:
    """A step of AdamW. torch's optimiser classes import its compiler, which takes as long as a small fit."""
    mean, square, count = state
    fixed = {"amsgrad": False, "maximize": False, "fused": True, "beta1": 0.9, "beta2": 0.98, "eps": 1e-8}
    adamw([weight], [gradient], [mean], [square], [], [count], lr=rate, weight_decay=decay, **fixed)  # type: ignore[arg-type]


class _Learner:
    def __init__(self, sequences: Sequences, stream: Stream, weights: Weights, plan: Plan, runtime: Runtime) -> None:
        self._stream, self._plan, self._runtime = stream, plan, runtime
        self._weights = Weights._make(weight.requires_grad_() for weight in weights)
        self.average = weights.copy()
        self._adam = [
            (torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(())) for weight in self.average
        ]
        counts = sequences.counts
        # A rank takes its share of each step's windows from its own users, and the gradients are summed.
        self._rows = math.ceil(plan.rows * len(stream) / counts.sum())
        self._n_targets = runtime.ranks.total(self._rows) * plan.shape.window
        self._known = runtime.tensor(np.flatnonzero(counts))
        self._is_known = runtime.tensor(counts > 0)
        # Half of the negatives are drawn by popularity and half evenly.
        chances = (counts / counts.sum() + 1 / len(self._known)) / 2
        self._log_draws = runtime.tensor(np.log(plan.negatives * chances), torch.float32)
        self._held_out_negatives = self._negatives() if self._rows else None
        halved = runtime.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self._precision = torch.autocast(runtime.device.type, torch.bfloat16, enabled=halved)

    def step(self, pace: float, averaging: float) -> None:
        """Nothing is read back from the device."""
        plan, runtime = self._plan, self._runtime
        gradients = self._gradients() if self._rows else map(torch.zeros_like, self._weights)
        for name, weight, gradient, state in zip(Weights._fields, self._weights, gradients, self._adam, strict=True):
            decay = 0 if name in ("recency", "head") else plan.weight_decay
            _descend(weight, runtime.sum_in_place(gradient.contiguous()), state, pace * plan.learning_rate, decay)
        for average, weight in zip(self.average, self._weights, strict=True):
            average.lerp_(weight.detach(), averaging)

    def _gradients(self) -> Iterable[Tensor]:
        window, ends = self._plan.shape.window, self._runtime.local.integers(len(self._stream), self._rows)
        windows = self._stream.windows(ends, window, window)
        with self._precision:
            vectors = queries(self._weights, windows, self._drop)
            losses = self._losses(self._weights, vectors, windows, self._negatives())
        return torch.autograd.grad((losses * windows.counted).sum() / self._n_targets, self._weights)

    def held_out_loss(self) -> float:
        """In parts that take no more memory than a step."""
        weights, held_out, ranks, loss = self.average, self._stream.held_out, self._runtime.ranks, 0.0
        for ends in held_out.split(self._plan.rows):
            if self._held_out_negatives and len(ends):
                windows = self._stream.windows(ends, self._plan.shape.window, 1)
                loss += float(self._losses(weights, queries(weights, windows), windows, self._held_out_negatives).sum())
        return ranks.total(loss) / ranks.total(len(held_out))

    def export(self, weights: Weights) -> Transformer:
        if not all(weight.isfinite().all() for weight in weights):
            raise TrainingFailed("The sequence model diverged. Train again with another seed, or without it.")
        return weights._replace(items=weights.items * self._is_known[:, None]).export(self._plan.shape.window)

    def _drop(self, vectors: Tensor) -> Tensor:
        share = self._plan.dropout
        kept = self._runtime.local.uniform(*vectors.shape) >= share
        return vectors * kept / (1 - share)

    def _negatives(self) -> tuple[Tensor, Tensor]:
        """Items, and the log of how often each is expected among them."""
        if len(self._known) <= self._plan.negatives:
            return self._known, self._log_draws.new_zeros(len(self._known))
        half, draw = self._plan.negatives // 2, self._runtime.local.integers
        popular, even = self._stream.items[draw(len(self._stream), half)], self._known[draw(len(self._known), half)]
        items = torch.cat([popular, even])
        return items, self._log_draws[items]

    def _losses(self, weights: Weights, vectors: Tensor, windows: Windows, negatives: tuple[Tensor, Tensor]) -> Tensor:
        items, log_draws = negatives
        own = (vectors * embedding(windows.targets, weights.items)).sum(2, keepdim=True)
        others = linear(vectors, embedding(items, weights.items), -log_draws)
        with torch.no_grad():
            # A target is not its own negative. Nor, where people do not choose things again, is what it has read.
            row = torch.cat([windows.items, windows.targets[:, -1:]], 1)
            barred = (row[:, None] == windows.targets[:, :, None]).to(others.dtype)
            if self._plan.hide_seen:
                barred[:, :, :-1] += windows.ages > 0
            others.baddbmm_(barred, (row[:, :, None] == items).to(others.dtype), alpha=HIDDEN_LOGIT)
        logits = torch.cat([own.to(others.dtype), others], 2).flatten(0, 1)
        first = torch.zeros_like(windows.targets).flatten()
        return cross_entropy(logits, first, reduction="none").view_as(windows.targets)
