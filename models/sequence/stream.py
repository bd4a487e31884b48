"""Users' sequences laid end to end on the device, from which windows are cut with no padding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.ranks import ALONE, Ranks
from multifr.models.runtime import TorchRuntime


@dataclass(frozen=True)
class Sequences:
    """This rank's users' items in time order. Neighbours with equal `moments` are one basket, and have no order."""

    offsets: Ints
    items: Ints
    n_items: int
    moments: Ints | Floats | None = None
    ranks: Ranks = ALONE

    @cached_property
    def counts(self) -> Ints:
        """Each item's usable events, on all ranks."""
        return self.ranks.total(np.bincount(self.items[self.usable], minlength=self.n_items))

    @cached_property
    def owners(self) -> Ints:
        return np.arange(len(self.offsets) - 1).repeat(np.diff(self.offsets))

    @cached_property
    def steps(self) -> Ints:
        """Each event's moment, numbered through all users without gaps."""
        if self.moments is None:
            return np.arange(len(self.items))
        starts = np.diff(self.owners, prepend=-1) != 0
        starts[1:] |= self.moments[1:] != self.moments[:-1]
        return starts.cumsum() - 1

    @cached_property
    def usable(self) -> Mask:
        """The events of users with two moments or more. The others teach nothing about what comes next."""
        return self.steps[self.offsets[self.owners]] < self.steps[self.offsets[self.owners + 1] - 1]


@dataclass(frozen=True)
class Windows:
    """Rows of consecutive events, which may run over several users."""

    items: Tensor
    """(rows, window)"""
    ages: Tensor
    """(rows, targets, window): how many moments before each target an event lies; 0 for those it must not read."""
    targets: Tensor
    """(rows, targets): the items to predict, which are the last of each row."""
    counted: Tensor
    """(rows, targets): whether the target has anything to read, and is not held out from training."""


@dataclass(frozen=True)
class Seen:
    """What the first user of each row chose before the row begins."""

    items: Tensor
    """(rows, reach)"""
    real: Tensor
    """(rows, reach): false where the item is another user's."""
    applies: Tensor
    """(rows, targets): whether the target is that user's."""


class Stream:
    """`held_out` are the places of up to so many users' last events, whose moments are no targets of training."""

    def __init__(self, sequences: Sequences, held_out: int, runtime: TorchRuntime) -> None:
        usable = sequences.usable
        self._steps = runtime.tensor(sequences.steps[usable])
        self._owners = runtime.tensor(sequences.owners[usable])
        # A window's edge cuts baskets, and must not always keep the same end of them.
        shuffled = (self._steps.double() + runtime.uniform(len(self)).double() / 2).argsort()
        self.items = runtime.tensor(sequences.items[usable], torch.int64)[shuffled]
        ends = runtime.tensor(np.flatnonzero(np.diff(sequences.owners[usable], append=-1)))
        self.held_out = ends[runtime.permutation(len(ends))[:held_out]]
        hidden = torch.zeros(len(sequences.items), dtype=torch.bool, device=runtime.device)
        self._taught = ~hidden.index_fill_(0, self._steps[self.held_out], True)[self._steps]

    def __len__(self) -> int:
        return len(self._steps)

    def windows(self, ends: Tensor, window: int, targets: int) -> Windows:
        """The `window` events before each of `ends`, with the last `targets` events up to it as targets."""
        places = (ends[:, None] + torch.arange(-window, 1, device=ends.device)) % len(self)
        read, predicted = places[:, :-1], places[:, -targets:]
        ages = (self._steps[predicted][:, :, None] - self._steps[read][:, None]).float().clamp_(min=0)
        ages *= self._owners[predicted][:, :, None] == self._owners[read][:, None]
        counted = (ages.amax(2) > 0) & self._taught[predicted]
        return Windows(self.items[read], ages, self.items[predicted], counted)

    def seen(self, ends: Tensor, window: int, targets: int, reach: int) -> Seen:
        """Up to `reach` events before the rows that `windows` cuts."""
        starts = ends[:, None] - window
        before = starts + torch.arange(-reach, 0, device=ends.device)
        predicted = ends[:, None] + torch.arange(1 - targets, 1, device=ends.device)
        owner, places = self._owners[starts % len(self)], before.clamp(min=0)
        real = (self._owners[places] == owner) & (before >= 0)
        return Seen(self.items[places], real, self._owners[predicted % len(self)] == owner)
