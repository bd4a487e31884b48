"""Where a fit runs: its device, its random numbers, and the ranks that it sums with."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
import torch.distributed as distributed
from numpy.typing import NDArray
from torch import Tensor

from multifr.data.ranks import ALONE, Ranks
from multifr.models.devices import default_device

Tick = Callable[[float], None]


def no_tick(fraction: float) -> None:
    pass


@dataclass(frozen=True)
class TorchRuntime:
    """Every rank draws the same random numbers, but for those of `local`.

    `tick` gets the fraction done of the current stage, and may raise to cancel it.
    """

    device: torch.device
    generator: torch.Generator
    ranks: Ranks = ALONE
    tick: Tick = no_tick

    @classmethod
    def create(cls, device: str | None = None, seed: int = 0, ranks: Ranks = ALONE) -> Self:
        place = torch.device(device or default_device().name)
        # Otherwise torch sends some CUDA operations to Triton, which needs a C compiler.
        if native := getattr(torch.backends, "python_native", None):
            native.disable_dispatch_keys("CUDA")
        return cls(place, torch.Generator(place).manual_seed(seed + ranks.rank), ranks)

    @cached_property
    def local(self) -> Self:
        """For what concerns only this rank's users."""
        return replace(self, ranks=ALONE)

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
        """In place. Every rank must call this, with the same shape."""
        if self.ranks.size > 1:
            distributed.broadcast(drawn, src=0)
        return drawn

    def sum_in_place(self, part: Tensor) -> Tensor:
        if self.ranks.size > 1:
            distributed.all_reduce(part)
        return part

    def total(self, part: Tensor) -> Tensor:
        """The sum over the ranks. Its gradient is this rank's part, so gradients must be summed in turn."""
        if self.ranks.size == 1:
            return part
        return self.sum_in_place(part.detach().clone(memory_format=torch.contiguous_format)) + (part - part.detach())
