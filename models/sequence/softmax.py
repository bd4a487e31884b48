"""The loss: a softmax over each target and a sample of the other items, corrected for how they were drawn."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from multifr.data.arrays import Ints
from multifr.models.runtime import TorchRuntime
from multifr.models.sequence.network import HIDDEN_LOGIT
from multifr.models.sequence.stream import Seen, Windows


class Negatives(NamedTuple):
    """Distinct items. Column 0 is a spare: it takes each target's own logit."""

    items: Tensor
    log_chances: Tensor
    """Of each to be drawn."""
    columns: Tensor
    """Each catalogue item's place among `items`, or 0."""


class NegativeSampler:
    """Priority sampling (Duffield, Lund and Thorup 2007), half by popularity and half evenly."""

    def __init__(self, counts: Ints, size: int, runtime: TorchRuntime) -> None:
        known = np.flatnonzero(counts)
        self._known, self._n_items, self._size, self._runtime = runtime.tensor(known), len(counts), size, runtime
        self._weights = runtime.tensor(counts[known] / counts[known].mean() + 1, torch.float32)

    def draw(self) -> Negatives:
        if len(self._known) <= self._size:
            items = torch.cat([self._known[:1], self._known])
            log_chances = self._weights.new_zeros(len(items))
        else:
            priorities, drawn = (self._weights / (1 - self._runtime.uniform(len(self._known)))).topk(self._size + 1)
            # The first that missed the sample sets the others' chances, and becomes the spare.
            drawn = drawn.roll(1)
            items, log_chances = self._known[drawn], (self._weights[drawn] / priorities[-1]).clamp(max=1).log()
        places = torch.arange(1, len(items), device=items.device)
        return Negatives(items, log_chances, items.new_zeros(self._n_items).index_copy_(0, items[1:], places))


def losses(vectors: Tensor, items: Tensor, windows: Windows, negatives: Negatives, seen: Seen | None) -> Tensor:
    """(rows, targets): minus the log of each target's chance, from its query vector and all items' vectors."""
    own = (vectors * embedding(windows.targets, items)).sum(2)
    logits = linear(vectors, embedding(negatives.items, items), -negatives.log_chances)
    with torch.no_grad():
        logits.scatter_(2, negatives.columns[windows.targets][:, :, None], HIDDEN_LOGIT)
        if seen is not None:
            read = negatives.columns[windows.items][:, None].expand_as(windows.ages)
            logits.scatter_add_(2, read, windows.ages.clamp(max=1).to(logits.dtype) * HIDDEN_LOGIT)
            earlier = logits.new_zeros(len(logits), len(negatives.items))
            earlier.scatter_(1, negatives.columns[seen.items] * seen.real, HIDDEN_LOGIT)
            logits.addcmul_(seen.applies[:, :, None].to(logits.dtype), earlier[:, None])
        logits[:, :, 0] = own
    return _FirstColumnLoss.apply(own, logits)


class _FirstColumnLoss(torch.autograd.Function):
    """Cross-entropy where the right answer is column 0, a copy of `own`. It takes a third of torch's passes."""

    @staticmethod
    def forward(context: Any, own: Tensor, logits: Tensor) -> Tensor:
        context.chances = logits.softmax(2)
        return -context.chances[:, :, 0].clamp(min=1e-30).log()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        others = context.chances.mul_(gradient[:, :, None])
        own = others[:, :, 0] - gradient
        others[:, :, 0] = 0
        return own, others
