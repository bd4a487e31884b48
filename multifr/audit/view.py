"""One audit's view: the lists that it is about, each beside the catalogue, version and policy of its time."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from math import inf, isnan
from typing import Any, NamedTuple, Self

import numpy as np

from multifr.audit.audience import Audience
from multifr.audit.context import Context
from multifr.audit.past import Arrivals, PastLabels, PastStock
from multifr.audit.quality import ExactQuality, QualitySource
from multifr.audit.queries import Filters
from multifr.audit.replies import Privacy
from multifr.audit.stretches import Stretch, stretches
from multifr.audit.versions import VersionSummary
from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.groups import SMALLEST_NAMED_GROUP, Grouping, fold
from multifr.fairness.policy import Policy
from multifr.fairness.targets import item_groupings, listable_items
from multifr.store.changelog import numbers_taken
from multifr.store.entities.members import ITEMS, USERS
from multifr.store.log.files import LogReader
from multifr.store.log.reading import extent, last_lists, window_between
from multifr.store.log.served import Segment
from multifr.store.log.sums import REPORTED, Sums, read_sums
from multifr.store.serving.policies import PolicyRevision, revisions_between

# Stands for the version, arm, placement or kind of visitor of lists that had several. No name can hold it.
MIXED = "\0"


@dataclass(frozen=True, eq=False)
class State:
    """What some lists were drawn from. Of `policy`, only the blocked groups matter here."""

    catalogue: Catalogue
    version_name: str | None
    version: VersionSummary | None
    policy: Policy = field(repr=False)

    @cached_property
    def groupings(self) -> dict[str, Grouping]:
        return item_groupings(self.catalogue, self.version)

    @cached_property
    def listable(self) -> Mask:
        return listable_items(self.policy, self.catalogue, self.version)

    @property
    def merit(self) -> Floats:
        """An item that the version has not met is taken to be a typical one."""
        if self.version is None:
            return np.zeros(len(self.listable))
        merit = self.version.merit[: len(self.listable)]
        return np.pad(merit, (0, len(self.listable) - len(merit)), constant_values=np.median(self.version.merit))


class Part(NamedTuple):
    """One segment's lists in one stretch of time. Targets pass over them unless they can be `judged` as one."""

    segment: Segment
    state: State
    sums: Sums
    judged: bool = True


class View:
    """The source of every reply's figures. This one is for `admin`, and `privacy.view` has the one for others.

    `active` is the version that is active now. It matters only to a window that has no lists yet.
    """

    exact = True

    def __init__(self, context: Context, log: LogReader, filters: Filters, active: str | None) -> None:
        self.context, self.log, self.filters, self.active = context, log, filters, active
        self.window = window_between(log, *filters.bounds(time.time()))
        self.is_open = self.window.end > time.time()
        self.segments = {number: each for number, each in log.segments.items() if filters.admits(each)}
        # Read after the lists' transaction has begun, so that the catalogue has every item that they hold.
        context.refresh()
        self._starts, self._catalogues = self._read_catalogues()
        self._states: dict[tuple[object, ...], State] = {}
        (self.parts,) = self.parts_between([-inf, inf])
        self.sums = total(self.parts)

    def _read_catalogues(self) -> tuple[list[float], list[Catalogue]]:
        """When each stretch starts, and its catalogue. One more catalogue is that of the window's end."""
        today, window = self.context.catalogue, self.window
        with self.context.store.records.read() as records:
            arrived = Arrivals(records, ITEMS, window.start)
            absent = _trimmed(arrived.absent(len(today.available), window.end))
            stock = PastStock(records, today.available[: len(absent)], arrived, window.start)
            labels = PastLabels(records, ITEMS, today.groups, absent, window.start)
        # Stock may change all day. Cut apart from it, the rarer changes of labels stay exact.
        by_stock, by_labels = (self._stretches(past.changes, len(absent)) for past in (stock, labels))
        masks = [stock.at(stretch.moment) for stretch in by_stock]
        *groups, last_groups = labels.at([*(float(stretch.moment) for stretch in by_labels), float(window.end)])
        cuts = [[stretch.start for stretch in each] for each in (by_stock, by_labels)]
        starts = sorted({*cuts[0], *cuts[1]})
        catalogues = [
            Catalogue(masks[bisect_right(cuts[0], start) - 1], groups[bisect_right(cuts[1], start) - 1])
            for start in starts
        ]
        last = catalogues[-1]
        unchanged = np.array_equal(last_mask := stock.at(window.end), last.available) and all(
            last_groups[name] is last.groups[name] for name in last_groups
        )
        return starts, [*catalogues, last if unchanged else Catalogue(last_mask, last_groups)]

    def _stretches(self, changes: Floats, n_items: int) -> list[Stretch]:
        return stretches(self.log, self.window, changes, n_items)

    def with_filters(self, **changes: object) -> Self:
        return type(self)(self.context, self.log, self.filters.model_copy(update=changes), self.active)

    def extent(self) -> tuple[float, float]:
        return extent(self.log, self.window)

    def parts_between(self, moments: Sequence[float]) -> list[list[Part]]:
        """From each moment to the next, the oldest first."""
        start, end = max(moments[0], self.window.start), min(moments[-1], self.window.end)
        cuts = sorted({start, end, *(each for each in (*moments, *self._starts) if start < each < end)})
        parts: list[list[Part]] = [[] for _ in moments[1:]]
        for (cut, number), sums in read_sums(self.log, cuts, self.segments).items() if start < end else ():
            segment = self.segments[number]
            parts[bisect_right(moments, cuts[cut]) - 1].append(Part(segment, self.state_at(cuts[cut], segment), sums))
        return parts

    def of_revisions(self, wanted: Callable[[int], bool]) -> Self:
        """With only the lists that were served under these revisions of the policy."""
        view = copy(self)
        vars(view).pop("audience", None)
        view.segments = {number: each for number, each in self.segments.items() if wanted(each.revision)}
        view.parts = [part for part in self.parts if wanted(part.segment.revision)]
        view.sums = total(view.parts)
        return view

    def state_at(self, moment: float, segment: Segment) -> State:
        catalogue = self._catalogues[bisect_right(self._starts, moment) - 1]
        return self._state(catalogue, segment.version, self.context.policy(segment.revision, segment.arm))

    def closing_state(self, policy: Policy | None = None) -> State:
        """At the window's end, under this policy or else the one of that time."""
        version = self.parts[-1].state.version_name if self.parts else self.active if self.is_open else None
        policy = policy or self.context.policy(self.revisions[-1].revision, self.filters.arm or "")
        return self._state(self._catalogues[-1], version, policy)

    def _state(self, catalogue: Catalogue, version: str | None, policy: Policy) -> State:
        key = id(catalogue), version, *policy.blocked
        if key not in self._states:
            self._states[key] = State(catalogue, version, self.context.summary(version) if version else None, policy)
        return self._states[key]

    @cached_property
    def revisions(self) -> list[PolicyRevision]:
        """Those in force in the window, oldest first."""
        with self.context.store.records.read() as records:
            return revisions_between(records, self.window.start, self.window.end)

    @cached_property
    def user_groups(self) -> dict[str, Grouping]:
        """A user counts once, under their labels at their last list. One that came later in the window fills a gap."""
        today, window = self.context.user_groups, self.window
        with self.context.store.records.read() as records:
            arrived = Arrivals(records, USERS, window.end)
            absent = _trimmed(arrived.absent(numbers_taken(records, USERS.name), window.end))
            labels = PastLabels(records, USERS, today, absent, window.start)
        last_listed = np.full(len(absent), float(window.end))
        changed = np.intersect1d(labels.changed_members(window.end), self.sums.visitors.keys)
        for user, served_at in last_lists(self.log, window, self.segments, changed):
            last_listed[user] = served_at
        then, later = labels.at([last_listed, float(window.end)])
        return {name: _filled(grouping, later[name]) for name, grouping in then.items()}

    @cached_property
    def pooled_groups(self) -> dict[str, Grouping]:
        return {name: grouping.pooled() for name, grouping in self.user_groups.items()}

    @cached_property
    def audience(self) -> Audience:
        return Audience.of(self.sums)

    def shows_feedback(self, sums: Sums) -> bool:
        """Clicks and revenue would tell what a few users did."""
        return sums.users >= SMALLEST_NAMED_GROUP

    def quality(self, sums: Sums) -> dict[str, Any]:
        """The fields of `replies.Quality`, for some of the lists."""
        return (self.audience if sums is self.sums else Audience.of(sums)).overall()

    def quality_of_groups(self) -> QualitySource:
        return ExactQuality(self.audience, self.pooled_groups, self._history_lengths)

    def quality_of_groups_in(self, start: int, step: int, sums: Sums) -> QualitySource:
        """For one point of a series."""
        return ExactQuality(Audience.of(sums), self.pooled_groups, self._history_lengths)

    def _history_lengths(self) -> Ints:
        version = self.closing_state().version
        return version.history_lengths if version else NO_ITEMS

    def parts_by(self, field: str) -> dict[Any, list[Part]]:
        """By a field of their segments."""
        found = defaultdict(list)
        for part in self.parts:
            found[getattr(part.segment, field)].append(part)
        return {name: found[name] for name in sorted(found.keys() - {MIXED})}

    def withheld(self, field: str) -> list[str]:
        """The arms or placements that served lists, and have no parts."""
        return []

    def scope(self, privacy: Privacy | None = None) -> dict[str, Any]:
        """The fields of `replies.Scope`."""
        served = {part.segment for part in self.parts}
        return {
            "start": moment(self.window.start),
            "end": moment(self.window.end),
            "policy": self.filters.policy,
            "model_versions": sorted({segment.version for segment in served} - {MIXED}),
            "policy_revisions": sorted({segment.revision for segment in served}),
            "arms": sorted({segment.arm for segment in served} - {"", MIXED}),
            "placements": sorted({segment.placement for segment in served} - {"", MIXED}),
            "lists": self.sums.lists,
            "users": self.sums.users,
            **measured(self.sums),
            "privacy": privacy,
            "reason": None if served else self._why_empty(),
        }

    def _why_empty(self) -> str:
        if self.active is None:
            return "No model is active, so no list has been served. Train one first."
        narrowed = " with these filters" if self.filters.of_segments else ""
        kind = "fair" if self.filters.policy == "fair" else "plain"
        return f"No {kind} list was served in this window{narrowed}. Try a longer window."


def _trimmed(absent: Mask) -> Mask:
    """Without the keys that were given out after all who are present."""
    return absent[: np.flatnonzero(~absent).max(initial=-1) + 1]


def _filled(grouping: Grouping, later: Grouping) -> Grouping:
    if grouping is later:
        return grouping
    return Grouping.from_codes(grouping.labels, np.where(grouping.codes < 0, later.codes, grouping.codes))


def total(parts: Collection[Part]) -> Sums:
    return Sums.total([part.sums for part in parts])


def measured(sums: Sums) -> dict[str, Any]:
    """What counted as exposure, as replies state it."""
    return {"measure": sums.measure, "reported_share": sums.count(REPORTED) / sums.lists if sums.lists else None}


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def spelling(name: str, known: Iterable[str]) -> str | None:
    return next((candidate for candidate in known if fold(candidate) == fold(name)), None)


def find_group(groupings: Mapping[str, Grouping], attribute: str, label: str) -> tuple[str, int] | None:
    """The attribute's own spelling, and the group's place among its `completed` labels."""
    name = spelling(attribute, groupings)
    group = None if name is None else groupings[name].completed.find(label)
    return None if name is None or group is None else (name, group)


def figure(value: float) -> float | None:
    return None if isnan(value) else float(value)


def figures(values: Mapping[str, float]) -> dict[str, Any]:
    return {name: figure(value) for name, value in values.items()}


def row_of(columns: Mapping[str, Floats], row: int) -> dict[str, Any]:
    return {name: figure(column[row]) for name, column in columns.items()}
