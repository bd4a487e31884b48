"""The processes of one job. Each holds a range of the users, and they add up what they know of the items."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Summed = TypeVar("Summed", int, float, NDArray[Any])


class Ranks:
    """A process that is alone; `models.ranks` has the others. All ranks must make the same calls, in the same order."""

    rank, size = 0, 1

    def total(self, own: Summed) -> Summed:
        """The same on every rank, to the last bit, so that all may decide by it."""
        return own

    def gather(self, own: T) -> list[T]:
        """By rank."""
        return [own]

    def gather_at(self, rank: int, own: T) -> list[T]:
        """Empty on the other ranks."""
        return [own]

    def of(self, rank: int, make: Callable[[], T]) -> T:
        """What one rank makes, while the others wait for as long as it takes."""
        return make()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def count(self, flags: NDArray[Any]) -> int:
        return self.total(int(np.count_nonzero(flags)))

    def joined(self, own: Sequence[T]) -> list[T]:
        return [entry for entries in self.gather(own) for entry in entries]

    def before(self, own: int) -> int:
        """The sum over the lower ranks. Of their numbers of users, that is the key of this rank's first."""
        return sum(self.gather(own)[: self.rank])

    def quota(self, own: int, wanted: int) -> int:
        """This rank's part of so many, in step with what it has."""
        counts = self.gather(own)
        start, whole = sum(counts[: self.rank]), max(sum(counts), 1)
        return wanted * (start + own) // whole - wanted * start // whole

    def sample(self, values: NDArray[Any], most: int = 1_000_000) -> NDArray[Any]:
        """About `most` of all ranks' values, for quantiles."""
        return np.concatenate(self.gather(values[:: self.total(len(values)) // most + 1]))


ALONE = Ranks()
