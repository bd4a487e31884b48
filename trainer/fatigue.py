"""Learning from the list log how fast visitors tire of an item, and how fast they recover.

A list is ordered by chances that were already discounted. So if the discount was right, a passed tile is clicked as
often as a fresh one at its rank, and any difference says what to correct. Only the tiles of one list are compared, so
that visitors who seldom click, and therefore pass a lot, do not look like boredom.
"""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import structlog
from numpy.typing import NDArray
from scipy.optimize import minimize

from multifr.data.arrays import Floats, Ints, Mask
from multifr.errors import MultifrError
from multifr.measurement.metrics import CUTOFF
from multifr.scoring.fatigue import DAY, MOST_TILES, OLDEST_TILE, Fatigue, SeenTiles
from multifr.scoring.live import LiveHistories
from multifr.scoring.model import ScoringModel
from multifr.store.log.files import LogEngine
from multifr.store.log.slots import read_seen_slots
from multifr.store.store import Store
from multifr.store.training.versions import Version

Slots = Mapping[str, NDArray[Any]]

FEWEST_LISTS = 200
_MOST_LISTS_READ, _MOST_LISTS = 200_000, 20_000
# Beyond these, rows would either stand still or change at every reload.
_LEAST_KEPT, _MOST_KEPT = 0.5, 0.9
_HALF_LIVES = 7 * DAY * 2.0 ** np.arange(-5, 2)
# How far the logs of the two values are expected to lie from those that served.
_KEPT_SPREAD, _HALF_LIFE_SPREAD = 0.15, 1.0
# More passes than this leave no chance anyway, and their exponentials would overflow.
_MOST_PASSES = 60

log = structlog.get_logger()


class _ClickedList(NamedTuple):
    """Of each seen tile. `passes` has a row for the half-life that served, and then one for each of `_HALF_LIVES`."""

    ranks: Ints
    clicked: Mask
    passes: Floats


def read_tiles(store: Store, users: Ints) -> Slots | None:
    """Those that some of these users saw. A job does without them if the log cannot be read."""
    try:
        with closing(LogEngine(store)) as engine:
            since, keys = time.time() - OLDEST_TILE, range(users[0], users[-1] + 1) if len(users) else range(0)
            return engine.read(lambda reader: read_seen_slots(reader, since, _MOST_LISTS_READ, keys))
    except MultifrError as error:
        log.warning("cannot learn from the list log how fast visitors tire", cause=str(error))
        return None


def learn_fatigue(
    slots: Slots | None, model: ScoringModel, active: tuple[Version, dict[str, Any]] | None
) -> tuple[Fatigue, dict[str, Any]]:
    """From the lists that the `active` version has served to the model's users. Also gives the card's entry."""
    fatigue, lists = Fatigue(), 0
    if active:
        version, card = active
        if before := card.get("fatigue"):
            fatigue = Fatigue(before["kept"], before["half_life_days"] * DAY)
        if slots:
            fatigue, lists = fit_fatigue(slots, model, fatigue, version.created_at)
    return fatigue, {"kept": fatigue.kept, "half_life_days": fatigue.half_life / DAY, "lists": lists}


def fit_fatigue(slots: Slots, model: ScoringModel, served: Fatigue, served_since: float) -> tuple[Fatigue, int]:
    """Also gives the number of lists that it learned from: those with a click, and a tile that had been passed.

    `slots` are the seen ones, ordered by user and time, and `model` has those users' events. Lists from before
    `served_since` were drawn with another discount, and only count as passes.
    """
    lists = list(islice(_clicked_lists(slots, model, served, served_since), _MOST_LISTS))
    if len(lists) < FEWEST_LISTS:
        return served, 0
    owners = np.arange(len(lists)).repeat([len(each.ranks) for each in lists])
    ranks, clicked, passes = (np.concatenate(column, axis=-1) for column in zip(*lists, strict=True))
    ranks, clicks = np.minimum(ranks, CUTOFF) - 1, np.bincount(owners, clicked)
    undone = -math.log(served.kept) * passes[0].astype(np.float64)

    def loss(weights: Floats, counts: Floats) -> tuple[float, Floats]:
        """Of a softmax over each list's tiles. The weights are the log of `kept`, and one for each rank."""
        logits = undone + weights[0] * counts + weights[1:][ranks]
        totals = np.bincount(owners, odds := np.exp(logits))
        errors = odds * (clicks / totals)[owners] - clicked
        pull = np.append((weights[0] - math.log(served.kept)) / _KEPT_SPREAD, weights[1:] / 2)
        slopes = np.append(errors @ counts + pull[0] / _KEPT_SPREAD, np.bincount(ranks, errors, CUTOFF) + pull[1:] / 2)
        return clicks @ np.log(totals) - logits[clicked].sum() + pull @ pull / 2, slopes

    fits = []
    start = np.append(math.log(served.kept), np.zeros(CUTOFF))
    bounds = [(math.log(_LEAST_KEPT), math.log(_MOST_KEPT)), *[(-10.0, 10.0)] * CUTOFF]
    for half_life, counts in zip(_HALF_LIVES.tolist(), passes[1:].astype(np.float64), strict=True):
        found = minimize(loss, start, args=(counts,), jac=True, method="L-BFGS-B", bounds=bounds)
        surprise = (math.log(half_life / served.half_life) / _HALF_LIFE_SPREAD) ** 2 / 2
        fits.append((found.fun + surprise, round(math.exp(found.x[0]), 3), half_life))
    return Fatigue(*min(fits)[1:]), len(lists)


def _clicked_lists(slots: Slots, model: ScoringModel, served: Fatigue, served_since: float) -> Iterator[_ClickedList]:
    """Passes are counted by the code that serves, from what was known when each list was served."""
    users, times, numbers, items, ranks, clicked = (
        slots[name] for name in ("user", "served_at", "list", "item", "rank", "clicked")
    )
    if not clicked.any():
        return
    tiles = np.column_stack([items, times]).astype(np.float64)
    edges = np.flatnonzero(np.diff(numbers, prepend=numbers[0] - 1, append=numbers[-1] + 1))
    wanted = np.logical_or.reduceat(clicked, edges[:-1]) & (np.diff(edges) > 1) & (times[edges[:-1]] >= served_since)
    histories, columns = (
        LiveHistories(model.timelines, model.actions, model.user_keys),
        np.full(items.max() + 1, -1, np.int32),
    )
    fatigues = [served, *(replace(served, half_life=half_life) for half_life in _HALF_LIVES.tolist())]
    for number in np.random.default_rng(0).permutation(np.flatnonzero(wanted)).tolist():
        own = slice(start := edges[number], edges[number + 1])
        earlier = tiles[max(users.searchsorted(users[start]), start - MOST_TILES) : start]
        if not np.isin(items[own], earlier[:, 0]).any():
            continue
        history = histories.of(int(users[start])).before(times[start])
        seen, staples, size = SeenTiles(earlier, float(times[start])), model.due.staples(history), own.stop - start
        columns[items[own]] = np.arange(size)
        passes = np.array([each.passes(seen, history, staples, columns, size) for each in fatigues])
        columns[items[own]] = -1
        if passes.any():
            yield _ClickedList(ranks[own], clicked[own], np.minimum(passes, _MOST_PASSES))
