"""Where a fit runs: its device, its random numbers, and its share of the work among several processes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import torch
import torch.distributed as distributed
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class Runtime:
    """Every process draws the same random numbers and keeps its own share, so their number changes no result.

    `tick` gets the fraction done of the current stage, and may raise to cancel it.
    """

    device: torch.device
    generator: torch.Generator
    rank: int = 0
    processes: int = 1
    tick: Callable[[float], None] = field(default=lambda fraction: None)

    @classmethod
    def create(cls, device: str | None = None, seed: int = 0) -> Self:
        place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        generator = torch.Generator(place).manual_seed(seed)
        if distributed.is_available() and distributed.is_initialized():
            return cls(place, generator, distributed.get_rank(), distributed.get_world_size())
        return cls(place, generator)

    def tensor(self, array: NDArray[Any], dtype: torch.dtype | None = None) -> Tensor:
        return torch.tensor(array, dtype=dtype, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        return self.of_leader(torch.randn(shape, generator=self.generator, device=self.device))

    def uniform(self, *shape: int) -> Tensor:
        return self.of_leader(torch.rand(shape, generator=self.generator, device=self.device))

    def integers(self, below: int, *shape: int) -> Tensor:
        return self.of_leader(torch.randint(below, shape, generator=self.generator, device=self.device))

    def permutation(self, n: int) -> Tensor:
        return self.of_leader(torch.randperm(n, generator=self.generator, device=self.device))

    def of_leader(self, drawn: Tensor) -> Tensor:
        """One seed gives other numbers on another model of GPU. Every process must call this, with the same shape."""
        if self.processes > 1:
            distributed.broadcast(drawn, src=0)
        return drawn

    def share(self, rows: Tensor) -> Tensor:
        """This process's part of rows that every process holds."""
        return rows[self.rank :: self.processes]

    def sum_in_place(self, part: Tensor) -> Tensor:
        if self.processes > 1:
            distributed.all_reduce(part)
        return part

    def total(self, part: Tensor) -> Tensor:
        """The sum over processes. Its gradient is this process's part, so gradients must be summed in turn."""
        if self.processes == 1:
            return part
        return self.sum_in_place(part.detach().clone()) + (part - part.detach())
