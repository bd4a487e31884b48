"""Judging each target on the lists that were served while it was set, by the catalogue of their time."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import chain
from math import isnan, sqrt
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from multifr.audit.audience import ratio
from multifr.audit.replies import RuleProgress, Status, Stratum, TargetReport
from multifr.audit.view import Part, State, View, figure, moment
from multifr.audit.words import percent
from multifr.data.arrays import Floats, Ints
from multifr.data.groups import fold
from multifr.fairness.changes import describe_demands
from multifr.fairness.policy import Policy, Scope
from multifr.fairness.targets import Bound, is_met, resolve_targets
from multifr.store.log.served import choice_key
from multifr.store.log.sums import CAPPED_EXPOSURE, EXPOSURE, TARGET_BITS, Tally, TallyKind

WORST_FIRST: tuple[Status, ...] = ("missed", "unreachable", "insufficient_data", "met")

FEWEST_FOR_A_VERDICT = 50
# A new target's price starts at nothing. Until it has risen, the group falls short by up to this many lists' exposure.
_SETTLING_LISTS, _SETTLING_SHORTFALL = 2000, 30
# The variance of a group's share of one list is about this many times p(1 − p): Σw² / (Σw)² of the ranks' weights.
_VARIANCE_PER_LIST = 0.11
_WORDS = {
    "met": "met",
    "missed": "missed",
    "unreachable": "unreachable, since too few items could meet it",
    "insufficient_data": "too few lists to tell",
}

# Lists are summed apart: open ones, open ones while too few items could meet the target, and narrowed ones.
# Newcomers' lists have the same three after these.
_OPEN, _OUT_OF_REACH, _NARROWED, _OF_NEWCOMERS = range(4)
# What may be left of a sum once all its parts are taken away.
_ROUNDING = 1e-9
# Each has its lists, all their exposure, the group's part of it, and the parts that its floor and ceiling stand for.
_SUMS = 5
_NAME = attrgetter("attribute", "group", "placement")


class Term(NamedTuple):
    """A time for which the same rules held for a group. `arm` has them, where the main policy does not."""

    rules: str
    demand: str
    every_group: bool
    arm: str | None
    start: float


class Verdict(NamedTuple):
    share: float | None
    lists: int
    status: Status


_NO_LISTS = Verdict(None, 0, "insufficient_data")


def _deciding(first: Verdict, *others: Verdict) -> Verdict:
    """The others can fail a target, and can never make up for the first."""
    with_lists = [each for each in (first, *others) if each.lists]
    return next((each for each in with_lists if each.status == "missed"), with_lists[0] if with_lists else first)


class JudgedTarget(NamedTuple):
    """`bound`'s shares are means over the lists, since a ratio's reference moves with the catalogue."""

    bound: Bound
    term: Term
    end: float
    in_force: bool
    open: Verdict
    narrowed: Verdict
    newcomers: Verdict

    @property
    def deciding(self) -> Verdict:
        return _deciding(self.open, self.narrowed, self.newcomers)

    @property
    def status(self) -> Status:
        return self.deciding.status

    def sentence(self, subject: str) -> str:
        """Led by where and until when the target held."""
        circumstances = (
            self.term.arm and f"in arm {self.term.arm}",
            self.bound.placement and f"in placement {self.bound.placement}",
            not self.in_force and f"until {moment(self.end):%Y-%m-%d %H:%M} UTC",
        )
        where = "".join(f"{words}, " for words in circumstances if words)
        return f"{where[:1].upper()}{where[1:]}{subject}"

    def report(self) -> TargetReport:
        bound, deciding = self.bound, self.deciding
        limits = (("at least", bound.min_share), ("at most", bound.max_share))
        wanted = " and ".join(f"{words} {percent(share)}" for words, share in limits if share is not None)
        among = (
            "" if deciding is self.open else " in narrowed lists" if deciding is self.narrowed else " among newcomers"
        )
        has = "" if deciding.share is None else f" has {percent(deciding.share)} of exposure{among}, and"
        subject = self.sentence(f"{bound.attribute} {bound.group}")
        return TargetReport(
            **{name: getattr(bound, name) for name in ("attribute", "group", "placement", "min_share", "max_share")},
            **deciding._asdict(),
            arm=self.term.arm,
            start=moment(self.term.start),
            end=moment(self.end),
            in_force=self.in_force,
            open=Stratum(**self.open._asdict()),
            narrowed=Stratum(**self.narrowed._asdict()),
            newcomers=Stratum(**self.newcomers._asdict()),
            summary=f"{subject}{has} should have {wanted}: {_WORDS[deciding.status]}.",
        )


class TargetSums(NamedTuple):
    """`by_row` is (targets, strata, sums), and `bounds` are those that held last."""

    by_row: Floats
    bounds: dict[int, Bound]

    def after(self, earlier: "TargetSums") -> "TargetSums":
        """With the sums of earlier lists added, which may have known fewer targets."""
        by_row = self.by_row.copy()
        by_row[: len(earlier.by_row)] += earlier.by_row
        return TargetSums(by_row, self.bounds)


class _Resolved:
    """A policy's bounds in one state, as columns. `places` has each one's row among the targets, and its group."""

    def __init__(self, bounds: list[Bound], places: Ints, state: State) -> None:
        self.bounds, (self.rows, self._groups), self._state = bounds, places.T, state
        limits = [list(map(attrgetter(name), bounds)) for name in ("min_share", "max_share")]
        self._limits = np.nan_to_num(np.array(limits, np.float64).T)
        self._strata = np.where(list(map(attrgetter("reachable"), bounds)), _OPEN, _OUT_OF_REACH)
        self._attributes = np.array(list(map(attrgetter("attribute"), bounds)), object)
        self._placements = np.array([bound.placement or "" for bound in bounds], object)

    def add(self, part: Part, sums: Floats) -> None:
        """To (targets, strata, sums)."""
        segment = part.segment
        lists, exposure, own = self._of_choices(part) if segment.narrowed else self._of_open(part)
        strata = np.full(len(self.rows), _NARROWED) if segment.narrowed else self._strata
        added = np.column_stack([lists, exposure, own, self._limits * exposure[:, None]])
        covered = (self._placements == "") | (self._placements == segment.placement)
        sums[self.rows, strata + _OF_NEWCOMERS * segment.newcomer] += added * covered[:, None]

    def _of_open(self, part: Part) -> Floats:
        items = part.sums.items.only(part.sums.items.keys < len(self._state.listable))
        # Plain lists are never weighed by the ledger, and count in full.
        given = items.values[:, CAPPED_EXPOSURE if part.segment.policy == "fair" else EXPOSURE]
        own = np.zeros(len(self.rows))
        for name, bounds in self._by_attribute.items():
            own[bounds] = (self._state.groupings[name].membership[items.keys].T @ given)[self._groups[bounds]]
        every = np.array(np.broadcast_arrays(part.sums.counted, given.sum(), own))
        lists, exposure, own = every - self._of_choices(part)
        exposure[exposure < _ROUNDING * given.sum()] = 0
        return np.array([lists, exposure, np.clip(own, 0, exposure)])

    @cached_property
    def _by_attribute(self) -> dict[str, Ints]:
        """Without the bounds whose group has vanished."""
        return {
            name: np.flatnonzero((self._attributes == name) & (self._groups >= 0)) for name in self._state.groupings
        }

    def _of_choices(self, part: Part) -> Floats:
        """By target: the narrowed lists that had a choice on it, or the open ones that had none."""
        found, choices = np.zeros((len(self.rows), TallyKind.CHOICES.width)), part.sums.choices
        if len(choices.keys):
            _, ours, theirs = np.intersect1d(self._choice_keys, choices.keys, return_indices=True)
            found[ours] = choices.values[theirs]
        if len((tiles := choices.only(choices.keys > 0)).keys):
            found[:, 2] += self._of_tiles(tiles)
        return found.T

    def _of_tiles(self, tiles: Tally) -> Floats:
        """Each target's group's part of the tiles that were seen in those lists."""
        targets, items = np.divmod(tiles.keys - 1, 1 << 32)
        own, known = np.zeros(len(self.rows)), items < len(self._state.listable)
        for name, bounds in self._by_attribute.items():
            for bound in bounds[np.isin(self._choice_keys[bounds] & TARGET_BITS, targets)]:
                its = known & (targets == self._choice_keys[bound] & TARGET_BITS)
                own[bound] = (self._state.groupings[name].membership[items[its]].T @ tiles.values[its, 2])[
                    self._groups[bound]
                ]
        return own

    @cached_property
    def _choice_keys(self) -> Ints:
        return np.fromiter(map(choice_key, self.bounds), np.int64)


class Targets:
    def __init__(self, view: View) -> None:
        self._view = view
        self._terms: dict[tuple[int, str], dict[Scope, Term]] = {}
        self._ends: dict[Term, float] = {}
        self._read_terms()
        self._rows: dict[tuple[Term, str], int] = {}
        self._places: defaultdict[tuple[Term, ...], dict[tuple[str, ...], tuple[int, int]]] = defaultdict(dict)
        self._resolved: dict[tuple[object, ...], _Resolved] = {}

    def _read_terms(self) -> None:
        """A term goes on through the revisions that leave its rules as they are."""
        view, running = self._view, dict[tuple[str, str | None], Term]()
        ends = [*(revision.changed_at or 0 for revision in view.revisions[1:]), view.window.end]
        for revision, end in zip(view.revisions, ends, strict=True):
            start, before, running = max(revision.changed_at or 0, view.window.start), running, {}
            policy = view.context.policy(revision.revision, None)
            of_main = {rules for rules, _ in _rules_by_group(policy).values()}
            for arm in ["", *(each.name for each in policy.arms)]:
                if view.filters.arm not in (None, arm):
                    continue
                terms = self._terms[revision.revision, arm] = {}
                for scope, (rules, demand) in _rules_by_group(policy.for_arm(arm)).items():
                    key = rules, None if rules in of_main and view.filters.arm is None else arm or None
                    terms[scope] = running[key] = before.get(key) or Term(
                        rules, demand, scope[1] is None, key[1], start
                    )
                    self._ends[terms[scope]] = end

    def _resolve(self, revision: int, arm: str, state: State) -> _Resolved | None:
        if not (terms := self._terms.get((revision, arm))):
            return None
        key = state, *terms.values()
        if key not in self._resolved:
            policy = self._view.context.policy(revision, arm)
            bounds = resolve_targets(policy, state.catalogue, state.version)
            # An attribute's groups have the same places in every state, so each is looked up once.
            places, names = self._places[tuple(terms.values())], list(map(_NAME, bounds))
            for name in [name for name in names if name not in places]:
                places[name] = self._place(terms, state, *name)
            found = np.fromiter(chain.from_iterable(map(places.__getitem__, names)), np.int64)
            self._resolved[key] = _Resolved(bounds, found.reshape(-1, 2), state)
        return self._resolved[key]

    def _place(
        self, terms: dict[Scope, Term], state: State, attribute: str, label: str, placement: str | None
    ) -> tuple[int, int]:
        group = state.groupings[attribute].find(label) if attribute in state.groupings else None
        term = terms.get((fold(attribute), fold(label), placement)) or terms[fold(attribute), None, placement]
        return self._rows.setdefault((term, fold(label)), len(self._rows)), -1 if group is None else group

    def judged(self) -> list[JudgedTarget]:
        """Every target that was in force in the window, the worst first."""
        view = self._view
        served = {(part.segment.revision, part.segment.arm) for part in view.parts if part.judged}
        waiting = [
            self._resolve(revision, arm, view.closing_state(view.context.policy(revision, arm)))
            for revision, arm in self._terms
            if (revision, arm) not in served or revision == view.revisions[-1].revision
        ]
        judged = self.on(self.sums(view.parts, [each for each in waiting if each]))
        return sorted(judged, key=lambda target: (WORST_FIRST.index(target.status), not target.in_force))

    def sums(self, parts: Collection[Part], waiting: Collection[_Resolved] = ()) -> TargetSums:
        """Of the targets that these lists were served under, and those that are `waiting` for lists."""
        parts = [part for part in parts if part.judged]
        served = [(self._resolve(part.segment.revision, part.segment.arm, part.state), part) for part in parts]
        sums, latest = np.zeros((len(self._rows), 2 * _OF_NEWCOMERS, _SUMS)), dict[int, Bound]()
        for resolved, part in served:
            if resolved:
                resolved.add(part, sums)
        for resolved in dict.fromkeys([*(each for each, _ in served if each), *waiting]):
            latest.update(zip(resolved.rows.tolist(), resolved.bounds, strict=True))
        asked = self._view.filters.placement
        bounds = {row: latest[row] for row in sorted(latest) if asked is None or latest[row].placement in (None, asked)}
        return TargetSums(sums, bounds)

    def on(self, sums: TargetSums, named_first: bool = False) -> Iterator[JudgedTarget]:
        terms = [term for term, _ in self._rows]
        for row in sorted(sums.bounds, key=lambda row: named_first and terms[row].every_group):
            yield self._judge(terms[row], sums.bounds[row], sums.by_row[row].tolist())

    def progress(self, sums: TargetSums) -> Iterator[RuleProgress]:
        """Of the rules for every group. As in a verdict, known visitors' open lists decide, or else all the others."""
        terms, rows = [term for term, _ in self._rows], defaultdict[Term, list[int]](list)
        for row in sums.bounds:
            if terms[row].every_group:
                rows[terms[row]].append(row)
        for term, own in rows.items():
            strata, bound = sums.by_row[own], sums.bounds[own[0]]
            opened = strata[:, :_NARROWED].sum(axis=1)
            _, exposure, given, least, most = np.where(opened[:, [1]] > 0, opened, strata.sum(axis=1)).T
            share, low, high = ratio(given, exposure), ratio(least, exposure), ratio(most, exposure)
            met = is_met(share, low, 1.0 if bound.max_share is None else high)
            if groups := int(np.count_nonzero(exposure)):
                rule = {"attribute": bound.attribute, "group": None, "arm": term.arm, "placement": bound.placement}
                yield RuleProgress.model_validate(rule | {"groups": groups, "within_limits": np.count_nonzero(met)})

    def _judge(self, term: Term, bound: Bound, sums: list[list[float]]) -> JudgedTarget:
        end, window = self._ends[term], self._view.window
        awaited = self._view.is_open and end == window.end
        known, new = (_strata(bound, awaited, *sums[first : first + _OF_NEWCOMERS]) for first in (0, _OF_NEWCOMERS))
        served = next((as_served for as_served, verdict in (*known, *new) if verdict.lists), known[0][0])
        verdicts = known[0][1], known[1][1], _deciding(new[0][1], new[1][1])
        return JudgedTarget(served, term, end, end == window.end, *verdicts)


def _strata(
    bound: Bound, awaited: bool, opened: list[float], stuck: list[float], narrowed: list[float]
) -> list[tuple[Bound, Verdict]]:
    """Open lists, then narrowed ones. Those served while the target was out of reach count only if few others do."""
    reachable = opened[0] >= FEWEST_FOR_A_VERDICT or not stuck[0]
    if not reachable:
        opened = [a + b for a, b in zip(opened, stuck, strict=True)]
    elif not opened[0] and awaited:
        reachable = bound.reachable
    main, apart = _as_served(bound, opened, reachable), _as_served(bound, narrowed, True)
    return [(main, _verdict(main, opened)), (apart, _verdict(apart, narrowed) if narrowed[0] else _NO_LISTS)]


def _rules_by_group(policy: Policy) -> dict[Scope, tuple[str, str]]:
    """As text to compare, and in words. A group that a rule names also has the rules for every group."""
    stated = policy.targets_by_scope()
    texts = {scope: "".join(sorted(each.model_dump_json() for each in rules)) for scope, rules in stated.items()}
    return {
        (attribute, group, placement): (
            text + (texts.get((attribute, None, placement), "") if group else ""),
            describe_demands(stated[attribute, group, placement]),
        )
        for (attribute, group, placement), text in texts.items()
    }


def _as_served(bound: Bound, sums: list[float], reachable: bool) -> Bound:
    _, exposure, _, least, most = sums
    low, high = bound.min_share, bound.max_share
    if exposure > 0:
        low, high = low and least / exposure, high and most / exposure
    return Bound(bound.attribute, bound.group, low, high, reachable, bound.placement)


def _verdict(bound: Bound, sums: list[float]) -> Verdict:
    lists, share = round(sums[0]), sums[2] / sums[1] if sums[1] > 0 else np.nan
    return Verdict(figure(share), lists, _status(bound, share, lists))


def _status(bound: Bound, share: float, lists: int) -> Status:
    if lists >= FEWEST_FOR_A_VERDICT and bound.status(share) == "met":
        return "met"
    if not bound.reachable:
        return "unreachable"
    if isnan(share) or lists < FEWEST_FOR_A_VERDICT:
        return "insufficient_data"
    limit = min(max(share, bound.min_share or 0.0), 1.0 if bound.max_share is None else bound.max_share)
    shortfall = abs(share - limit)
    settling = lists < _SETTLING_LISTS and shortfall * lists < _SETTLING_SHORTFALL
    by_chance = shortfall < 2 * sqrt(_VARIANCE_PER_LIST * limit * (1 - limit) / lists)
    return "insufficient_data" if settling or by_chance else "missed"
