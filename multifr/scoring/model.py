"""What a version knows about relevance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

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
        def emptied(rows: NDArray[Any]) -> NDArray[Any]:
            rows = rows.copy()
            rows[users[users < len(rows)]] = 0
            return rows

        return self._with_users(self.timelines.without(users), emptied)

    def of_users(self, users: range) -> Self:
        """A view in which the first of these is user 0."""
        offsets = self.timelines.offsets[min(users.start, len(self.timelines)) : users.stop + 1]
        return self._with_users(replace(self.timelines, offsets=offsets), lambda rows: rows[users.start : users.stop])

    def _with_users(self, timelines: Timelines, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Self:
        signals: dict[str, Any] = dict(self.signals)
        for kind, signal in signals.items():
            signals[kind] = replace(signal, **{name: change(getattr(signal, name)) for name in signal.by_user})
        return replace(self, timelines=timelines, signals=signals)


def arrange(events: Events, n_users: int, actions: Actions | None = None) -> tuple[Timelines, Actions]:
    """A timeline for each user key, by the given actions or by those that the events show."""
    actions = Actions.fit(events) if actions is None else actions
    columns = events.items, events.times, events.dated, events.effects, actions.of(events), events.values
    return Timelines.arrange(n_users, events.users, *columns)[0], actions
