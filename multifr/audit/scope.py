"""One audit's view: the lists that it is about, and the records that they are read against."""

import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import cached_property
from math import isnan
from typing import Any

import numpy as np
from sqlalchemy import Connection

from multifr.audit.figures.consumers import Audience
from multifr.audit.figures.producers import ItemTotals
from multifr.audit.figures.splits import Splits
from multifr.audit.figures.tallies import Sums
from multifr.audit.log.context import Context
from multifr.audit.log.reading import read_sums
from multifr.audit.log.rows import read_segments
from multifr.audit.log.windows import settle_window
from multifr.audit.queries import Filters
from multifr.data.arrays import Floats, Ints
from multifr.data.groups import fold
from multifr.fairness.targets import item_groupings


class View:
    """`version` is the active one, whose popularity groups apply. The policy is the one at the window's end."""

    def __init__(self, context: Context, traffic: Connection, filters: Filters, version: str | None) -> None:
        self.context, self.traffic, self.filters = context, traffic, filters
        self.window = settle_window(traffic, *filters.bounds(time.time()))
        self.segments = {
            number: segment
            for number, segment in read_segments(traffic).items()
            if segment.policy == filters.policy
            and filters.model_version in (None, segment.version)
            and filters.arm in (None, segment.arm)
        }
        self.by_segment = read_sums(traffic, self.window.pieces(), self.segments)
        self.sums = Sums.total(self.by_segment.values())
        # Read after the lists, so that the catalogue has every item that they hold.
        context.refresh()
        self.model = context.model(version)
        self.catalogue = context.catalogue
        self.item_groups = item_groupings(self.catalogue, self.model)
        self.revision = context.revision_at(self.window.end)
        self.blocked = context.blocked(context.policy(self.revision, filters.arm or ""), version)
        self.listable = self.catalogue.available & ~self.blocked

    def item_totals(self, sums: Sums) -> ItemTotals:
        return ItemTotals(sums, self.listable, self.blocked)

    @cached_property
    def audience(self) -> Audience:
        return Audience.of(self.sums)

    @cached_property
    def splits(self) -> Splits:
        return Splits.of(self.context.consumer_groups, self.audience.keys)

    def splits_among(self, keys: Ints) -> Splits:
        """For the users of some of the lists. The parts must not add up to more than the whole tells."""
        return Splits.of(self.context.consumer_groups, keys, self.audience.keys[~self.splits.overall.counted])

    @cached_property
    def merit(self) -> Floats:
        """An item that the model has not met is taken to be a typical one."""
        if self.model is None:
            return np.zeros(len(self.listable))
        merit = self.model.merit[: len(self.listable)]
        return np.pad(merit, (0, len(self.listable) - len(merit)), constant_values=np.median(merit))

    def scope(self) -> dict[str, Any]:
        """The fields of `replies.Scope`."""
        served = [self.segments[number] for number in self.by_segment]
        return {
            "start": moment(self.window.start),
            "end": moment(self.window.end),
            "policy": self.filters.policy,
            "model_versions": sorted({segment.version for segment in served}),
            "policy_revisions": sorted({segment.revision for segment in served}),
            "arms": sorted({segment.arm for segment in served} - {""}),
            "lists": self.sums.lists,
            "users": self.sums.users,
            "reason": None if served else self._why_empty(),
        }

    def _why_empty(self) -> str:
        if self.model is None:
            return "No model is active, so no list has been served. Train one with POST /train."
        narrowed = [
            f" with {name} {value!r}"
            for name in ("model_version", "arm")
            if (value := getattr(self.filters, name)) is not None
        ]
        return (
            f"No {self.filters.policy} list was served in this window{' and'.join(narrowed)}. "
            "Request some with GET /recommend/{user_id}, or widen the window."
        )


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def spelling(name: str, known: Iterable[str]) -> str | None:
    return next((candidate for candidate in known if fold(candidate) == fold(name)), None)


def figure(value: float) -> float | None:
    return None if isnan(value) else float(value)


def figures(values: Mapping[str, float]) -> dict[str, Any]:
    return {name: figure(value) for name, value in values.items()}


def row_of(columns: Mapping[str, Floats], row: int) -> dict[str, Any]:
    return {name: figure(column[row]) for name, column in columns.items()}
