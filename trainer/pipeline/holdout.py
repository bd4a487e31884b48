"""What training is judged on: the future where events are dated, and otherwise a random part of the past."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.catalogue import Catalogue
from multifr.data.event_types import PURCHASE, UNTYPED, stored_type
from multifr.data.events import CHOSEN, UNDATED, Events, pair_numbers, settled
from multifr.data.ranks import ALONE, Ranks
from multifr.errors import InvalidInput, TrainingFailed
from multifr.scoring.history import History
from multifr.scoring.query import ruled_out

FUTURE_SHARE = 0.1
# A shop of few, large baskets gives more, or the ranker would have too few moments to learn from.
WIDEST_SHARE, WANTED_MOMENTS, FEWEST_TO_WIDEN = 0.25, 4000, 30_000
# Every rank follows all that these events say of items, and a large shop retrains long before it has more.
MOST_LATER_EVENTS = 1_000_000
RANDOM_SHARE = 0.15
JUDGED_MOMENTS = 6000
# The ranker's network learns from so many in all.
LEARNED_MOMENTS = 20_000
# A job with few events and items would spend most of its time on so many.
EVENTS_PER_MOMENT, ENOUGH_MOMENTS = 60, 2000
EVENTS_PER_LESSON = 20
MOMENTS_PER_USER = 30
FEWEST_MOMENTS = 50
FEWEST_PURCHASES = 500
LEAST_REPEAT_SHARE = 0.02
# The same event sent again with a slightly later time is no repeat.
_LEAST_REPEAT_SECONDS = 600


@dataclass(frozen=True)
class Moment:
    """One user at one time, and the items of their goal events then. `positions` say when each was first stored."""

    user: int
    time: float
    relevant: Ints
    positions: Ints

    def wanted(self, history: History, repeats: bool) -> Ints:
        """The relevant items that the user's list could hold."""
        barred = set(ruled_out(history, repeats).tolist())
        return self.relevant[[item not in barred for item in self.relevant.tolist()]]


@dataclass(frozen=True)
class Holdout:
    """Signals are fitted on `past`. `later`, in time order, is what they follow from one moment to the next.

    `spare` are more moments, which are learned from but not judged. All four are of this rank's users.
    """

    past: Events
    later: Events
    moments: Sequence[Moment]
    future: bool
    ranks: Ranks
    spare: Sequence[Moment] = ()

    def listable(self, catalogue: Catalogue) -> Mask:
        """What the moments' lists may hold."""
        return (catalogue.restocked() if self.future else catalogue).available

    def walk(self) -> Iterator[tuple[Moment, Events]]:
        """Each moment, with the later events that came since the one before."""
        ends = self.later.times.searchsorted([moment.time for moment in self.moments]).tolist()
        for moment, start, end in zip(self.moments, [0, *ends], ends, strict=False):
            yield moment, self.later[start:end]


def goal_types(events: Events, named: Sequence[str] | None, ranks: Ranks = ALONE) -> list[str]:
    """The types that lists should predict: purchases where there are enough, and otherwise every positive one."""
    counts = ranks.total(np.bincount(events.types[events.effects > 0], minlength=len(events.type_names)))
    present = {name: count for name, count in zip(events.type_names, counts.tolist(), strict=True) if count}
    if named is None:
        enough = present.get(PURCHASE, 0) >= FEWEST_PURCHASES
        return sorted(present.keys() & {PURCHASE, UNTYPED} if enough else present)
    for name in named:
        if stored_type(name) not in present:
            known = ", ".join(sorted(present.keys() - {UNTYPED})[:20]) or "none"
            raise InvalidInput(f"goal_events: no positive event has the type {name!r}. The types are: {known}.")
    return sorted(map(stored_type, named))


def chooses_again(events: Events, ranks: Ranks = ALONE) -> bool:
    """Whether enough events repeat a user's earlier one of the same type on the same item."""
    events = events[events.dated & (events.effects == CHOSEN)]
    pairs = pair_numbers(events.users, events.items)
    order = np.lexsort((events.times, events.types, pairs))
    same = (np.diff(pairs[order]) == 0) & (np.diff(events.types[order]) == 0)
    again = order[1:][same & (np.diff(events.times[order]) >= _LEAST_REPEAT_SECONDS)]
    # Many users must do so: one robot does not make a habit.
    by_user = np.unique(events.users[again], return_counts=True)[1]
    if ranks.total(len(by_user)) < 5:
        return False
    counted = np.minimum(by_user, np.quantile(ranks.sample(by_user), 0.95, method="lower"))
    return ranks.total(int(counted.sum())) >= LEAST_REPEAT_SHARE * ranks.total(len(events))


def hold_out(
    events: Events,
    goals: Sequence[str],
    available: Mask,
    repeats: bool,
    seed: int = 0,
    ranks: Ranks = ALONE,
    products: Mask | None = None,
    widest: float = FUTURE_SHARE,
) -> Holdout:
    """Only the `products` are held out, though signals learn from every id."""
    if not available.any() and ranks.total(len(events)):
        raise TrainingFailed("No item is available, so no list could hold one. Make some available, then train.")
    positive = settled(events.users, events.items, events.times, events.effects, events.values) > 0
    if not ranks.count(positive):
        raise TrainingFailed("There are no positive interactions to train on. Send or import some first.")
    goal, rng = positive & events.of_types(goals), np.random.default_rng(seed)
    if products is not None:
        goal &= products[events.items]
    return _future(events, goal, repeats, rng, ranks, widest) or at_random(
        events, positive, goal & available[events.items], rng, ranks
    )


def _future(
    events: Events, goal: Mask, repeats: bool, rng: np.random.Generator, ranks: Ranks, widest: float
) -> Holdout | None:
    """None where too little is dated, or too few of the latest goal events follow an earlier one of their user's."""
    if ranks.count(events.dated & goal) <= FUTURE_SHARE * ranks.count(goal):
        return None
    n_events = ranks.total(len(events))
    share = min(FUTURE_SHARE, MOST_LATER_EVENTS / n_events)
    goal_times = ranks.sample(events.times[events.dated & goal])
    cut = np.quantile(goal_times, 1 - share, method="higher")
    latest = events[events.dated & goal & (events.times >= cut)]
    found = ranks.total(len(np.unique(latest.users + 1j * latest.times)))
    if found < WANTED_MOMENTS and share == FUTURE_SHARE and n_events >= FEWEST_TO_WIDEN:
        cut = np.quantile(goal_times, 1 - min(share * WANTED_MOMENTS / found, widest), method="higher")
    is_later = events.dated & (events.times >= cut)
    if ranks.count(~is_later & goal) < ranks.count(is_later & goal):
        return None
    order = np.flatnonzero(is_later)
    order = order[np.argsort(events.times[order], kind="stable")]
    times = np.where(events.dated, events.times, -np.inf)
    rows = order[goal[order]]
    if not repeats:
        chosen = np.flatnonzero((events.effects == CHOSEN) & np.isin(events.users, events.users[rows]))
        rows = rows[_earliest(pair_numbers(events.users, events.items), times, chosen, rows) >= times[rows]]
    affordable = max(n_events // EVENTS_PER_MOMENT, *ranks.gather(int(events.items.max(initial=0))), ENOUGH_MOMENTS)
    moments = sample_moments(events[rows], min(affordable, JUDGED_MOMENTS), rng, ranks)
    began = np.full(events.users.max(initial=0) + 1, np.inf)
    np.minimum.at(began, events.users, times)
    if ranks.count(np.array([began[moment.user] < moment.time for moment in moments])) < FEWEST_MOMENTS:
        return None
    judged = {(moment.user, moment.time) for moment in moments}
    more = sample_moments(events[rows], min(n_events // EVENTS_PER_LESSON, LEARNED_MOMENTS), rng, ranks)
    spare = [moment for moment in more if (moment.user, moment.time) not in judged]
    return Holdout(events[~is_later], events[order], moments, True, ranks, spare)


def _earliest(pairs: Ints, times: Floats, among: Ints, asked: Ints) -> Floats:
    """For each `asked` row, the time of its pair's earliest row `among` those given."""
    known, places = np.unique(pairs[np.concatenate([asked, among])], return_inverse=True)
    earliest = np.full(len(known), np.inf)
    np.minimum.at(earliest, places[len(asked) :], times[among])
    return earliest[places[: len(asked)]]


def sample_moments(events: Events, most: int, rng: np.random.Generator, ranks: Ranks) -> list[Moment]:
    """A sample, in time order, in which no user has more than a few."""
    events = events[np.lexsort((events.positions, events.times, events.users))]
    starts = np.flatnonzero((np.diff(events.users, prepend=-1) != 0) | (np.diff(events.times, prepend=np.nan) != 0))
    ends, users = np.append(starts[1:], len(events)), events.users[starts]
    shuffled = np.lexsort((rng.random(len(starts)), users))
    few = shuffled[np.arange(len(starts)) - users.searchsorted(users) < MOMENTS_PER_USER]
    kept = rng.permutation(few)[: ranks.quota(len(few), most)]
    kept = kept[np.argsort(events.times[starts[kept]], kind="stable")]
    moments = []
    for start, end in zip(starts[kept].tolist(), ends[kept].tolist(), strict=True):
        items, first = np.unique(events.items[start:end], return_index=True)
        moments.append(
            Moment(int(events.users[start]), float(events.times[start]), items, events.positions[start + first])
        )
    return moments


def at_random(events: Events, positive: Mask, wanted: Mask, rng: np.random.Generator, ranks: Ranks) -> Holdout:
    """The last `wanted` events of some pairs, of a sample of users. Each user keeps a positive on another item.

    A pair's carts and earlier purchases stay, or the blend would learn that nobody wants what they have met before.
    """
    pairs = pair_numbers(events.users, events.items)
    sizes = np.bincount(np.unique(pairs[positive]) >> 32, minlength=events.users.max(initial=0) + 1)
    options = np.unique(pairs[wanted & (sizes[events.users] > 1)])
    if not ranks.total(len(options)):
        raise TrainingFailed(
            "There is too little data: no user has two positive interactions, one of them on an available item, so "
            "none can be held out to judge a model. Add more interactions."
        )
    users = rng.permutation(np.unique(options >> 32))
    options = options[np.isin(options >> 32, users[: ranks.quota(len(users), JUDGED_MOMENTS)])]
    users = options >> 32
    options = options[np.lexsort((rng.random(len(options)), users))]
    place = np.arange(len(users)) - users.searchsorted(users)
    held = np.isin(pairs, options[place < np.maximum(np.round(RANDOM_SHARE * sizes[users]), 1)])
    times = np.where(events.dated, events.times, UNDATED)
    rows = np.flatnonzero(held & wanted)
    last = rows[times[rows] + _LEAST_REPEAT_SECONDS > -_earliest(pairs, -times, rows, rows)]
    # A dislike that the held event overruled would rule its item out.
    held &= ~positive
    held[last] = True
    judged = events[last]
    judged = Events.of(judged.users, judged.items, np.full(len(judged), 0.0), positions=judged.positions)
    return Holdout(events[~held], events[:0], sample_moments(judged, JUDGED_MOMENTS, rng, ranks), False, ranks)
