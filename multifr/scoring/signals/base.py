"""What a signal is: one source of evidence about what a user wants next."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from numpy.typing import NDArray

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.ranks import ALONE, Ranks
from multifr.data.timelines import Timelines
from multifr.scoring.history import History
from multifr.scoring.pool import Candidates, Pool

Tally = Sequence[NDArray[Any]]


@dataclass(frozen=True)
class Past:
    """What a signal is fitted on. The timelines hold this rank's users, so counts need `ranks.total`."""

    timelines: Timelines
    catalogue: Catalogue
    n_actions: int = 0
    ranks: Ranks = ALONE

    @property
    def n_items(self) -> int:
        return len(self.catalogue.available)


@dataclass(frozen=True)
class Reason:
    """Plain words. `{}` in them stands for `item`."""

    words: str
    item: int | None = None


class Signal(ABC):
    """A dataclass of arrays and numbers, which is all that a version stores of it. It must not import torch.

    It proposes candidates and gives each some features. Training drops a signal whose features earn nothing.
    Each process works on a copy of its own, so `absorb` may keep live state in attributes that are not fields.
    """

    kind: ClassVar[str]
    by_user: ClassVar[Sequence[str]] = ()
    """The fields that have a row for each user. A rank holds only its own of those, and an erasure removes one."""

    @classmethod
    def fit(cls, past: Past) -> Self | None:
        """None where the signal has nothing to go on, or where the trainer fits it with torch."""
        return None

    def refit(self, past: Past) -> Self:
        """On more data, with the same features."""
        return self.fit(past) or self

    @property
    def prior(self) -> Sequence[float]:
        """One weight for each feature, which holds where there is too little data to learn it."""
        return (0.0,)

    @property
    def standing(self) -> Sequence[int]:
        """Features that are never dropped and keep near their prior, since held-out moments seldom show their use."""
        return ()

    @property
    def rules(self) -> Mapping[str, Sequence[int]]:
        """Simple rules that amount to ranking by one of these features. The model card compares the blend with them."""
        return {}

    @abstractmethod
    def describe(self, history: History, candidates: Candidates, used: Sequence[bool], features: Floats) -> None:
        """Fills in `features`, which is (features, candidates), float32 and zeros. Those not `used` may be left out.

        Candidates and histories may hold items that are newer than the signal.
        """

    def propose(self, history: History, pool: Pool, count: int) -> Ints:
        """About `count` promising items, as candidates. Only the pool's are kept."""
        return NO_ITEMS

    def forgetting(self, rows: Ints) -> Self:
        """Without what it holds of these users outside the fields that are `by_user`."""
        return self

    def tally(self, timelines: Timelines, fresh: Mask) -> Tally:
        """What live events say of items. Gets the timelines of the users who have `fresh` ones, and changes nothing."""
        return ()

    def absorb(self, tally: Tally) -> None:  # noqa: B027
        """Follows live events. Several tallies, such as other ranks', may have been joined into this one.

        Now and then a new copy absorbs all of them again, and its attributes take the place of this one's.
        """

    def prepare(self, catalogue: Catalogue, previous: Any) -> Any:
        """Slow work on a changed catalogue, done in another thread. Pools and candidates have it in `prepared`.

        Where only a few items change, the result's own `patch(patch)` is called instead.
        """
        return None

    def reasons(self, history: History, items: Ints, pool: Pool, now: float) -> list[Reason]:
        """Why each item is listed, where this signal did most for it."""
        return [Reason(self.kind)] * len(items)
