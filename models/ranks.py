"""Ranks that talk through torch.distributed."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar, cast

import numpy as np
import torch
import torch.distributed as distributed

from multifr.data.ranks import Ranks, Summed

T = TypeVar("T")


class TorchRanks(Ranks):
    """Of the initialised process group. A rank that dies ends the others' calls with an error."""

    def __init__(self) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        # Objects go by the CPU, also where tensors go by NCCL. A silent rank is given up after gloo's half an hour.
        self._group: Any = distributed.new_group(backend="gloo")
        self._patient: Any = distributed.new_group(backend="gloo", timeout=timedelta(days=7))

    def total(self, own: Summed) -> Summed:
        array = np.array(own, order="C")
        distributed.all_reduce(torch.from_numpy(array.reshape(-1)), group=self._group)
        summed: Any = array if isinstance(own, np.ndarray) else array.item()
        return summed

    def gather(self, own: T) -> list[T]:
        gathered: list[Any] = [None] * self.size
        distributed.all_gather_object(gathered, own, self._group)
        return gathered

    def gather_at(self, rank: int, own: T) -> list[T]:
        gathered: list[Any] = [None] * self.size if rank == self.rank else []
        distributed.gather_object(own, gathered or None, rank, self._group)
        return gathered

    def of(self, rank: int, make: Callable[[], T]) -> T:
        parcel: list[Any] = [make() if rank == self.rank else None]
        distributed.broadcast_object_list(parcel, rank, self._patient)
        return cast(T, parcel[0])
