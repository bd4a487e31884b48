"""Which users may want an item. A chance takes as long as a list, so among many users only a shortlist gets one."""

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.scoring.live import LiveHistories
from multifr.scoring.model import ScoringModel
from multifr.scoring.pool import best

_USERS_AT_ONCE = 20_000


def shortlist(model: ScoringModel, histories: LiveHistories, alike: Ints, users: Ints, count: int) -> Ints:
    """About so many of the `users`. `alike` has the item, and then those most like it. It can run in any thread.

    They are those whose taste suits it, those whose latest events do, and those who have been active since training.
    """
    if len(users) <= count:
        return users
    factors, stored, log = model.factors, model.timelines, histories.log
    trained = alike[alike < len(factors.items)]
    trained = trained[factors.positives[trained] > 0]
    # An item that nobody had chosen at training has no vector of its own.
    vector = factors.items[trained[:1] if alike[0] in trained else trained].sum(axis=0)
    rows = np.flatnonzero(np.isin(model.users, users))
    taste, near = np.zeros(len(stored), np.float32), np.zeros(len(stored), np.float32)
    for start in range(0, len(stored), _USERS_AT_ONCE):
        part, offsets = slice(start, start + _USERS_AT_ONCE), stored.offsets[start : start + _USERS_AT_ONCE + 1]
        taste[part] = factors.users[part] @ vector
        near[part] = _nearness(stored.items[offsets[0] : offsets[-1]], offsets - offsets[0], alike)
    active = log.users[::-1][np.isin(log.users[::-1], users)]
    latest = active[np.sort(np.unique(active, return_index=True)[1])]
    found = np.union1d(
        latest[: count // 4], log.users[np.isin(log.items, alike[:1]) & np.isin(log.users, users)][-count:]
    )
    found = np.union1d(found, best(model.users[rows], near[rows], count // 2))
    others = rows[~np.isin(model.users[rows], found)]
    return np.union1d(found, best(model.users[others], taste[others], max(count - len(found), count // 4)))


def _nearness(items: Ints, offsets: Ints, alike: Ints) -> Floats:
    """By user: their events on these items. The first items count most, and so do the user's latest events."""
    events, order = np.flatnonzero(np.isin(items, alike)), np.argsort(alike)
    owners, places = offsets.searchsorted(events, "right") - 1, order[alike[order].searchsorted(items[events])]
    weights = ((1 + places) * (offsets[owners + 1] - events)) ** -0.5
    return np.bincount(owners, weights, len(offsets) - 1).astype(np.float32)
