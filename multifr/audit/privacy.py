"""What a caller below `admin` learns of users: differentially private sums over fixed periods, each drawn only once.

This is the Gaussian mechanism, with a threshold for the rows that are named. A user adds a vector of bounded length to
each table, and the noise equals the length of them all, so a release is 1-GDP (Dong, Roth and Su 2022). Whatever is
computed from releases keeps that guarantee, however often and in whatever way it is asked for.
"""

import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from itertools import combinations
from math import sqrt
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel
from sqlalchemy import func, select

from multifr.audit.exposure import Exposure
from multifr.audit.figures.consumers import Audience, ratio
from multifr.audit.figures.splits import crossed_name, of_keys
from multifr.audit.figures.tallies import CLICKS, SLOTS, sum_rows
from multifr.audit.log.rollups import DAY, HOUR
from multifr.audit.log.windows import floor_to, served_between
from multifr.audit.queries import Filters
from multifr.audit.replies import Privacy
from multifr.audit.view import View, moment, total
from multifr.data.arrays import Floats, Ints
from multifr.data.groups import UNKNOWN
from multifr.measurement.statistics import LEVEL, Comparison, compare_means, normal_margin
from multifr.store.audit_tables import releases
from multifr.store.database import upsert
from multifr.store.list_tables import lists

SMALL_ATTRIBUTE, USUAL_INTERSECTIONS = 10, 3
# A month stands for any calendar month.
MONTH, WEEK = 28 * DAY, 7 * DAY

# What a user adds to their row. Each lies between 0 and 1.
_USERS, _NDCG, _SQUARE, _ANSWERED, _LOSS, _FALLBACKS = _COLUMNS = range(6)
# In units of the noise. A row of one user is named less than once in a million times.
_FEWEST_USERS, _FEWEST_CLICKS, _LEAST_FEEDBACK = 5, 4, 3
_CLICKS_PROTECTED = 3

UserTable = Literal["overall", "attribute", "intersection", "segment"]
ClickTable = Literal["item", "attribute", "segment"]
Rows = dict[str, list[float]]


class Period(NamedTuple):
    start: int
    end: int
    span: int


class Release(BaseModel):
    """Noisy sums by kind of table, its name and the row's label. One without a period has none.

    A row of `clicks` also holds its slots, which are exposure and so are exact.
    """

    start: float | None = None
    end: float | None = None
    noise: float = 0
    users: dict[UserTable, dict[str, Rows]] = {}
    clicks: dict[ClickTable, dict[str, Rows]] = {}
    why_none: str = ""

    def tables(self, kind: UserTable) -> dict[str, Rows]:
        return self.users.get(kind, {})

    def rows(self, kind: UserTable, name: str) -> Rows:
        return self.tables(kind).get(name, {})

    @property
    def has_feedback(self) -> bool:
        return any(row[_ANSWERED] >= _LEAST_FEEDBACK * self.noise for row in self.rows("overall", "").values())

    def quality(self, kind: UserTable = "overall", name: str = "", label: str = "") -> dict[str, Any]:
        """The fields of `replies.Quality` that a release has."""
        rows = self.rows(kind, name)
        if label not in rows:
            return {}
        means = (np.array(rows[label]) / rows[label][_USERS]).clip(0, 1).tolist()
        quality = {"feedback_rate": means[_ANSWERED], "utility_kept": 1 - means[_LOSS]}
        quality |= {"users": round(rows[label][_USERS]), "fallback_rate": means[_FALLBACKS]}
        if self.has_feedback:
            ndcg, margin = means[_NDCG], self._error(rows[label]) * normal_margin(LEVEL / len(rows))
            quality |= {"ndcg": ndcg, "ndcg_interval": (max(ndcg - margin, 0), min(ndcg + margin, 1))}
        return quality

    def compare(self, rows: Sequence[list[float]], share: float = 1) -> Comparison:
        sums = np.array(rows)
        errors = np.array([self._error(row) for row in rows])
        return compare_means((sums[:, _NDCG] / sums[:, _USERS]).clip(0, 1), errors, sums[:, _USERS], share)

    def _error(self, row: list[float]) -> float:
        """Of a row's NDCG, from its users' spread and from the noise. The spread is noisy too, so it is taken high."""
        users, mean = row[_USERS], min(max(row[_NDCG] / row[_USERS], 0), 1)
        variance = min(max((row[_SQUARE] + self.noise) / users - mean**2, 0), 0.25)
        return sqrt(variance / users + self.noise**2 * (1 + mean**2) / users**2)

    def clicks_of(self, kind: ClickTable, name: str, labels: Sequence[str]) -> dict[str, Floats]:
        rows = self.clicks.get(kind, {}).get(name, {})
        clicks, slots = np.array([rows.get(label, (np.nan, 0)) for label in labels]).reshape(-1, 2).T
        return {"clicks": clicks, "click_through_rate": ratio(clicks, slots)}

    def privacy(self) -> Privacy:
        if self.start is None or self.end is None:
            return Privacy(summary=self.why_none)
        start, end = moment(self.start), moment(self.end)
        summary = (
            f"Figures of users and their feedback cover {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC, and hold "
            f"random noise of about {self.noise:.0f} users, so that they single nobody out. Exposure is exact."
        )
        return Privacy(start=start, end=end, noise=self.noise, summary=summary)


_FILTERED = Release(
    why_none="Figures of users and their feedback are withheld, since a filter could single somebody out. "
    "Leave the filter out, or use an admin key. Exposure is exact."
)
_TOO_FEW = Release(
    why_none="Figures of users and their feedback are withheld, since too few users were served. Exposure is exact."
)
_UNFINISHED = Release(
    why_none="Figures of users and their feedback follow once an hour with enough users has ended and its feedback is "
    "in, so that they single nobody out. An admin key reads them at once. Exposure is exact."
)
SERIES_NOTE = Privacy(
    summary="Figures of users and their feedback are given for whole hours and days that have ended, without filters, "
    "and hold random noise, so that they single nobody out. Exposure is exact."
)


class ViewWithOwnRelease(View):
    """For a sealed report: an exact view's window as a key below `admin` may see it, with a release drawn for it."""

    def __init__(self, exact: View) -> None:
        super().__init__(exact.context, exact.traffic, exact.filters, exact.active, exact=False)
        self.release = draw(exact)


def release_for(view: View) -> Release | None:
    """None for an exact view. Else that of the longest period that suits the window, and the latest such with lists."""
    if view.exact:
        return None
    if isinstance(view, ViewWithOwnRelease):
        return view.release
    if view.filters.of_segments:
        return _FILTERED
    found = (_stored(view, period) for period in _periods(view))
    return next((release for release in found if release.rows("overall", "")), _UNFINISHED)


def release_of_step(view: View, start: int, step: int) -> Release:
    """For a step that has lists."""
    period = _period_at(start, step)
    suits = step in (HOUR, DAY) and period.end <= _finished_by(view) and not view.filters.of_segments
    return _stored(view, period) if suits and _is_kept(view, period) else _UNFINISHED


def _periods(view: View) -> Iterator[Period]:
    window = view.window
    latest = select(func.max(lists.c.served_at)).where((lists.c.segment + 0).in_(list(view.segments)))
    for span in (MONTH, WEEK, DAY, HOUR) if view.parts else ():
        end = min(window.end, _period_at(_finished_by(view), span).start)
        if span > max(window.end - window.start, HOUR) or end <= window.start:
            continue
        last = view.traffic.scalar(latest.where(served_between(window.start, end)))
        if last is None and window.start < window.expired_before:
            last = min(end, window.expired_before) - 1
        if last is not None and _is_kept(view, period := _period_at(last, span)):
            yield period


def _period_at(seconds: float, span: int) -> Period:
    if span <= DAY:
        return Period(floor_to(seconds, span), floor_to(seconds, span) + span, span)
    day = moment(floor_to(seconds, DAY))
    start = day.replace(day=1) if span == MONTH else day - timedelta(day.weekday())
    end = (start + timedelta(31)).replace(day=1) if span == MONTH else start + timedelta(7)
    return Period(int(start.timestamp()), int(end.timestamp()), span)


def _finished_by(view: View) -> float:
    return time.time() - view.context.store.settings.feedback_window_minutes * 60


def _is_kept(view: View, period: Period) -> bool:
    """An hour that has expired would widen to its day, and release that day a second time."""
    return period.span > HOUR or period.start >= view.window.expired_before


def _stored(view: View, period: Period) -> Release:
    key = {"start": period.start, "span": period.span, "policy": view.filters.policy}
    query = select(releases.c.payload).filter_by(**key)
    payload = view.traffic.scalar(query)
    if payload is None:
        filters = Filters.model_validate({"from": period.start, "to": period.end, "policy": view.filters.policy})
        drawn = zlib.compress(draw(View(view.context, view.traffic, filters, None, True)).model_dump_json().encode())
        with view.context.store.traffic.write() as traffic:
            # Another process may have drawn one meanwhile. Only the first is ever shown.
            traffic.execute(upsert(traffic, releases).values(payload=drawn, **key).on_conflict_do_nothing())
            payload = traffic.execute(query).scalar_one()
    return Release.model_validate_json(zlib.decompress(payload))


def draw(view: View) -> Release:
    """A new release of an exact view. Each one tells a little more, so the caller must keep it and draw no second."""
    rng, audience, attributes = np.random.default_rng(), view.audience, view.user_groups
    segments = {field: view.parts_by(field) for field in Filters.COMPARED}
    pairs = min(USUAL_INTERSECTIONS, len(attributes) * (len(attributes) - 1) // 2)
    noise = sqrt(len(_COLUMNS) * (1 + len(attributes) + pairs + sum(map(bool, segments.values()))))

    def table(rows: Ints, values: Floats, label: Callable[[int], str]) -> Rows:
        distinct, places = np.unique(rows, return_inverse=True)
        sums = rng.normal(sum_rows(values, places, len(distinct)), noise).round(2)
        named = np.flatnonzero(sums[:, _USERS] >= 1 + _FEWEST_USERS * noise)
        return {label(distinct[row]): sums[row].tolist() for row in named}

    values = _contributions(audience)
    release = Release(start=view.window.start, end=view.window.end, noise=noise)
    release.users["overall"] = {"": table(np.zeros(len(values), np.int64), values, lambda _: "")}
    if not release.rows("overall", ""):
        return _TOO_FEW
    labels = {name: grouping.completed.labels for name, grouping in attributes.items()}
    codes = {
        name: of_keys(grouping.completed.codes, audience.keys, len(labels[name]) - 1).astype(np.int64)
        for name, grouping in attributes.items()
    }
    tables = release.users["attribute"] = {name: table(codes[name], values, labels[name].__getitem__) for name in codes}
    crossed = release.users["intersection"] = {}
    for a, b in usual_pairs({name: len(rows.keys() - {UNKNOWN}) for name, rows in tables.items()}):
        cells = [(x, y) for x in tables[a] for y in tables[b] if UNKNOWN not in (x, y)]
        rows = np.full(len(values), -1)
        for place, (x, y) in enumerate(cells):
            rows[(codes[a] == labels[a].index(x)) & (codes[b] == labels[b].index(y))] = place
        names = [crossed_name(*cell) for cell in cells]
        crossed[crossed_name(a, b)] = table(rows[rows >= 0], values[rows >= 0], names.__getitem__)
    release.users["segment"] = {
        field: table(*_shared_out([Audience.of(total(parts)) for parts in by.values()]), list(by).__getitem__)
        for field, by in segments.items()
        if by
    }
    release.clicks = _clicks(view, rng)
    return release


def usual_pairs(groups: dict[str, int]) -> Sequence[tuple[str, str]]:
    """The attributes to cross, from how many groups each has."""
    small = [name for name, count in groups.items() if 2 <= count <= SMALL_ATTRIBUTE]
    return sorted(combinations(small, 2), key=lambda pair: groups[pair[0]] * groups[pair[1]])[:USUAL_INTERSECTIONS]


def _contributions(audience: Audience) -> Floats:
    means = audience.means
    columns = means["ndcg"], means["ndcg"] ** 2, means["feedback_rate"], 1 - means["utility_kept"]
    return np.column_stack([np.ones(len(audience)), *columns, means["fallback_rate"]]).clip(0, 1)


def _shared_out(audiences: Sequence[Audience]) -> tuple[Ints, Floats]:
    """A user who is in n of these rows adds 1/n to each."""
    _, users, counts = np.unique(
        np.concatenate([audience.keys for audience in audiences]), return_inverse=True, return_counts=True
    )
    rows = np.repeat(np.arange(len(audiences)), list(map(len, audiences)))
    return rows, np.vstack(list(map(_contributions, audiences))) / counts[users, None]


def _clicks(view: View, rng: np.random.Generator) -> dict[ClickTable, dict[str, Rows]]:
    """A click adds at most 1 to each table."""
    exposure = Exposure(view, view.parts)
    tables: dict[tuple[ClickTable, str], tuple[Sequence[object], Floats]] = {
        ("item", ""): (view.sums.items.keys.tolist(), view.sums.items.values),
        **{("attribute", name): (exposure.labels(name), exposure.by_group(name)) for name in exposure.groupings},
    }
    for field in Filters.COMPARED:
        if by := view.parts_by(field):
            tables["segment", field] = list(by), np.array([total(each).items.values.sum(0) for each in by.values()])
    noise, found = _CLICKS_PROTECTED * sqrt(len(tables)), dict[ClickTable, dict[str, Rows]]()
    for (kind, name), (labels, sums) in tables.items():
        clicks = np.minimum(rng.normal(sums[:, CLICKS], noise).round(), sums[:, SLOTS])
        named = np.flatnonzero(clicks >= _FEWEST_CLICKS * noise).tolist()
        found.setdefault(kind, {})[name] = {str(labels[row]): [clicks[row], sums[row, SLOTS]] for row in named}
    return found
