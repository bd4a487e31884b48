"""The network: causal attention over a user's items, after SASRec (Kang and McAuley 2018).

Two departures. Every block attends to the items' own vectors, not to the block below at earlier positions, so that a
request computes one position instead of all. And attention is biased by an item's age in moments, in place of
position vectors, so that a basket has no order and several users can share a row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from multifr.models.runtime import TorchRuntime
from multifr.models.sequence.stream import Windows
from multifr.scoring.signals.transformer import NORM_FLOOR, Transformer

# Finite, so that a target with nothing to read gives no NaN.
HIDDEN_LOGIT = -1e4


@dataclass(frozen=True)
class Shape:
    width: int
    blocks: int
    heads: int
    window: int

    @property
    def hidden(self) -> int:
        return 2 * self.width

    @property
    def targets(self) -> int:
        """How many of a window's last events training predicts. The earlier ones would have little to read."""
        return min(self.window, 32)


class Weights(NamedTuple):
    """The arrays of a `Transformer`, on the device."""

    items: Tensor
    attention: Tensor
    recency: Tensor
    feed_forward: Tensor
    head: Tensor

    @classmethod
    def initial(cls, n_items: int, shape: Shape, runtime: TorchRuntime) -> Self:
        width, blocks = shape.width, shape.blocks
        # From heads that look at the last few moments to heads that look at all.
        slopes = torch.linspace(-1.5, 0, shape.heads, device=runtime.device).repeat(blocks, 1)
        ones = torch.ones(width, device=runtime.device)
        return cls(
            0.02 * runtime.normal(n_items, width),
            0.5 * width**-0.5 * runtime.normal(blocks, 4, width, width),
            torch.stack([slopes, torch.zeros_like(slopes)], 2),
            0.5 * width**-0.5 * runtime.normal(blocks, 3, shape.hidden, width),
            torch.stack([ones, 0 * ones]),
        )

    def copy(self) -> Self:
        return type(self)(*(weight.detach().clone() for weight in self))

    def export(self, window: int) -> Transformer:
        arrays = {name: weight.detach().cpu().numpy() for name, weight in self._asdict().items()}
        return Transformer(**arrays, window=window)


def _normalise(vectors: Tensor) -> Tensor:
    return vectors * (vectors.float().square().mean(-1, keepdim=True) + NORM_FLOOR).rsqrt()


def queries(weights: Weights, windows: Windows, drop: Callable[[Tensor], Tensor] = lambda vectors: vectors) -> Tensor:
    """(rows, targets, width): each target's query vector, from the moments before its own."""
    heads = weights.recency.shape[1]

    def by_head(vectors: Tensor) -> Tensor:
        return vectors.unflatten(2, (heads, -1)).transpose(1, 2)

    memory = drop(_normalise(embedding(windows.items, weights.items)))
    latest = (windows.ages == 1).float()
    state = (latest @ memory) / latest.sum(2, keepdim=True).clamp(min=1)
    ages = windows.ages.clamp(min=1)
    terms = torch.stack([ages.log(), 1 / ages, (windows.ages == 0).float()], 1).flatten(2)
    for maps, recency, (gate, expand, contract) in zip(
        weights.attention, weights.recency, weights.feed_forward, strict=True
    ):
        query = by_head(linear(_normalise(state), maps[0]))
        logits = (query * query.shape[3] ** -0.5) @ by_head(linear(memory, maps[1])).mT
        slopes = torch.cat([recency, recency.new_full((heads, 1), HIDDEN_LOGIT)], 1)
        logits = logits + (slopes.expand(len(terms), -1, -1) @ terms).view_as(logits)
        mixed = logits.softmax(3, dtype=logits.dtype) @ by_head(linear(memory, maps[2]))
        state = state + drop(linear(mixed.transpose(1, 2).flatten(2), maps[3]))
        normal = _normalise(state)
        state = state + drop((linear(normal, gate).relu() * linear(normal, expand)) @ contract)
    return _normalise(state) * weights.head[0] + weights.head[1]
