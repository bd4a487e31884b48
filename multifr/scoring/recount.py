"""Counting the events since a version afresh, so that late ones, and those taken back, leave no trace."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.events import BROWSED, UNDATED, VOID, Events
from multifr.data.robots import keen_limit, within_limit
from multifr.data.strangers import Bursts, as_events, standing_of
from multifr.data.timelines import Timelines
from multifr.scoring.live import LiveHistories
from multifr.scoring.model import ScoringModel
from multifr.scoring.signals import Signal
from multifr.scoring.signals.base import Tally

# So that a robot's next event costs no more than a keen user's.
LOOKED_BACK = 3000
# It bounds the time that a recount takes. Older events wait in the histories for the next training.
MOST_COUNTED = 2_000_000
_EVENTS_AT_ONCE = 1_000_000
# Trends need their events in time order, and those of a whole recount take less.
_TALLIED_BYTES = 32 * MOST_COUNTED


@dataclass(frozen=True)
class Recount:
    """`followers` have absorbed the events. `robots` are the users who had too many, and `now` is the newest's time."""

    followers: Sequence[Signal]
    robots: Ints
    now: float
    bursts: Bursts


def recount(
    model: ScoringModel,
    histories: LiveHistories,
    followers: Sequence[Signal],
    tally: Callable[[Timelines, Mask], list[Tally]],
) -> Recount:
    """`followers` are as the version has them, and `tally` gives what some timelines tell each."""
    histories.compact()
    log, fresh = histories.log, histories.uncounted(model.newest)
    rows = np.flatnonzero(fresh)
    times = np.where(log.dated, log.times, UNDATED)
    users, counts = np.unique(log.users[rows], return_counts=True)
    limit = max(model.keen_limit, keen_limit(counts, max(len(model.timelines), len(users))))
    robots = users[counts > limit]
    theirs = rows[np.isin(log.users[rows], robots)]
    fresh[theirs] = within_limit(log.users[theirs], log.items[theirs], times[theirs], limit)
    _keep_newest(fresh, times, log.users)
    excess, bursts = _excess(model, histories, fresh)
    pending: list[list[Tally]] = [[] for _ in followers]
    for some in _in_parts(np.unique(log.users[fresh]), histories):
        timelines, places = histories.timelines(some, 0, LOOKED_BACK)
        for follower, tallies, told in zip(
            followers, pending, tally(without(timelines, excess[places]), fresh[places]), strict=True
        ):
            tallies.append(told)
            if sum(column.nbytes for each in tallies for column in each) > _TALLIED_BYTES:
                absorb_all(follower, tallies)
                tallies.clear()
    for follower, tallies in zip(followers, pending, strict=True):
        absorb_all(follower, tallies)
    return Recount(followers, robots, max(model.newest, float(times.max())), bursts)


def _excess(model: ScoringModel, histories: LiveHistories, fresh: Mask) -> tuple[Mask, Bursts]:
    """By row of the log: strangers' events beyond their limit."""
    log = histories.log
    standing, excess = np.ones(len(fresh), np.float32), np.zeros(len(fresh), np.bool_)
    browsing = np.setdiff1d(log.users[fresh & (log.effects == BROWSED)], log.users[log.effects > BROWSED])
    for some in _in_parts(browsing, histories):
        timelines, places = histories.timelines(some, 0, LOOKED_BACK)
        standing[places] = standing_of(as_events(timelines))
    events = Events.of(log.users, log.items, log.times, log.effects, dated=log.dated)[fresh]
    excess[fresh], bursts = model.strangers.excess(events, standing[fresh])
    return excess, bursts


def without(timelines: Timelines, events: Mask) -> Timelines:
    """They keep their places, and pair with no other event."""
    return replace(timelines, effects=np.where(events, np.int8(VOID), timelines.effects)) if events.any() else timelines


def absorb_all(follower: Signal, tallies: Sequence[Tally]) -> None:
    if tallies:
        follower.absorb(tallies[0] if len(tallies) == 1 else list(map(np.concatenate, zip(*tallies, strict=True))))


def _keep_newest(fresh: Mask, times: Floats, users: Ints) -> None:
    """Among the events of one time, such as an undated import's, the later users' stay."""
    if len(rows := np.flatnonzero(fresh)) > MOST_COUNTED:
        # Complex numbers are ordered by their real parts first.
        order = times[rows] + 1j * users[rows]
        fresh[rows] = order >= np.partition(order, -MOST_COUNTED)[-MOST_COUNTED]


def _in_parts(users: Ints, histories: LiveHistories) -> Iterator[Ints]:
    logged = np.sort(histories.log.users)
    lengths = logged.searchsorted(users, "right") - logged.searchsorted(users)
    parts = (lengths + np.minimum(histories.stored_lengths(users), LOOKED_BACK)).cumsum() // _EVENTS_AT_ONCE
    return filter(len, np.split(users, np.flatnonzero(np.diff(parts)) + 1))
