"""What a version knows about relevance."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from multifr.data.arrays import Ints
from multifr.data.events import Events
from multifr.data.robots import keen_limit
from multifr.data.strangers import Bursts, StrangerLimit, as_events, standing_of
from multifr.data.timelines import Timelines, rows_of
from multifr.scoring.actions import Actions
from multifr.scoring.blend import Blend, feature_spans
from multifr.scoring.context import ContextBlend
from multifr.scoring.due import RepurchaseWait
from multifr.scoring.fatigue import Fatigue
from multifr.scoring.signals import Factors, Signal


@dataclass(frozen=True)
class ScoringModel:
    """The blends' features are the `signals`', in the order of their kinds' names.

    `discovery` blends lists without repeats, and `everything` those with them. `repeats` is whether users do choose
    things again. The factors are always there, since they also say which items are alike.

    `user_keys`, which ascend, are those of the users who have a row. Without them, a user's row is their key.
    """

    timelines: Timelines
    actions: Actions
    signals: Mapping[str, Signal]
    discovery: Blend
    everything: Blend
    repeats: bool
    newest: float
    context: ContextBlend = field(default_factory=ContextBlend.prior)
    user_keys: Ints | None = None
    learned_fatigue: Fatigue | None = None
    learned_strangers: StrangerLimit | None = None
    bursts: Bursts | None = None

    @property
    def factors(self) -> Factors:
        factors = self.signals[Factors.kind]
        assert isinstance(factors, Factors)
        return factors

    @property
    def fatigue(self) -> Fatigue:
        return self.learned_fatigue or Fatigue()

    @property
    def users(self) -> Ints:
        """The key of each row's user."""
        return np.arange(len(self.timelines), dtype=np.int32) if self.user_keys is None else self.user_keys

    @cached_property
    def history_lengths(self) -> Ints:
        """By user key: the number of items with a positive."""
        lengths = np.zeros(self.users.max(initial=-1) + 1, np.int64)
        lengths[self.users] = np.diff(np.append(0, self.timelines.firsts().cumsum())[self.timelines.offsets])
        return lengths

    @cached_property
    def keen_limit(self) -> int:
        return keen_limit(np.diff(self.timelines.offsets), len(self.timelines))

    @cached_property
    def strangers(self) -> StrangerLimit:
        if self.learned_strangers:
            return self.learned_strangers
        events = as_events(self.timelines)
        return StrangerLimit.fit(events, standing_of(events), self.timelines.n_items)

    @cached_property
    def due(self) -> RepurchaseWait:
        return RepurchaseWait.of(self.timelines, self.actions)

    @cached_property
    def spans(self) -> dict[str, slice]:
        return feature_spans(self.signals)

    def without_users(self, users: Ints) -> Self:
        """This very model if it has a row for none of them."""
        gone = np.isin(self.users, users)
        if not gone.any():
            return self
        signals = {kind: signal.forgetting(np.flatnonzero(gone)) for kind, signal in self.signals.items()}
        return replace(replace(self, signals=signals).of_users(self.users[~gone]), user_keys=self.users[~gone])

    def of_users(self, users: Ints) -> Self:
        """With a row for each of these, in which the first is user 0. It is empty where this model has none."""
        rows = rows_of(users, self.user_keys, len(self.timelines))

        def taken(by_row: NDArray[Any]) -> NDArray[Any]:
            found = np.zeros((len(rows), *by_row.shape[1:]), by_row.dtype)
            found[rows >= 0] = by_row[rows[rows >= 0]]
            return found

        signals: dict[str, Any] = dict(self.signals)
        for kind, signal in signals.items():
            signals[kind] = replace(signal, **{name: taken(getattr(signal, name)) for name in signal.by_user})
        return replace(self, timelines=self.timelines.take(rows), signals=signals, user_keys=None)


def arrange(events: Events, n_users: int, actions: Actions | None = None) -> tuple[Timelines, Actions]:
    """A timeline for each user key, by the given actions or by those that the events show."""
    actions = Actions.fit(events) if actions is None else actions
    columns = events.items, events.times, events.dated, events.effects, actions.of(events), events.values
    return Timelines.arrange(n_users, events.users, *columns)[0], actions
