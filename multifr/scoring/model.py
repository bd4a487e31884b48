"""What a version knows about relevance."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from multifr.data.arrays import Ints
from multifr.data.events import Events
from multifr.data.timelines import Timelines
from multifr.scoring.actions import Actions
from multifr.scoring.blend import Blend, feature_spans
from multifr.scoring.context import Context
from multifr.scoring.signals import Factors, Signal


@dataclass(frozen=True)
class ScoringModel:
    """The blends' features are the `signals`', in the order of their kinds' names.

    `discovery` blends lists without repeats, and `everything` those with them. `repeats` is whether users do choose
    things again. The factors are always there, since they also say which items are alike.
    """

    timelines: Timelines
    actions: Actions
    signals: Mapping[str, Signal]
    discovery: Blend
    everything: Blend
    repeats: bool
    newest: float
    context: Context = field(default_factory=Context.prior)

    @property
    def factors(self) -> Factors:
        factors = self.signals[Factors.kind]
        assert isinstance(factors, Factors)
        return factors

    @cached_property
    def history_lengths(self) -> Ints:
        """By user key: the number of items with a positive."""
        return np.diff(np.append(0, self.timelines.firsts().cumsum())[self.timelines.offsets])

    @cached_property
    def spans(self) -> dict[str, slice]:
        return feature_spans(self.signals)

    def without_users(self, users: Ints) -> Self:
        signals = {kind: signal.without_users(users) for kind, signal in self.signals.items()}
        return replace(self, timelines=self.timelines.without(users), signals=signals)


def arrange(events: Events, n_users: int, actions: Actions | None = None) -> tuple[Timelines, Actions]:
    """A timeline for each user key, by the given actions or by those that the events show."""
    actions = Actions.fit(events) if actions is None else actions
    columns = events.items, events.times, events.dated, events.effects, actions.of(events), events.values
    return Timelines.arrange(n_users, events.users, *columns)[0], actions
