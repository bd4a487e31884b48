"""The ways to divide the data into what models may know, and the moments on which their lists are tested."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask, indicator
from multifr.data.catalogue import Catalogue
from multifr.data.dataset import Dataset
from multifr.data.events import pair_numbers
from multifr.data.ranks import ALONE
from multifr.data.robots import thinned
from multifr.errors import InvalidInput
from multifr.recipe import Recipe
from multifr.scoring.live import LiveHistories
from multifr.scoring.model import arrange
from multifr.scoring.query import ruled_out
from multifr.trainer.evaluation.sources import Source
from multifr.trainer.pipeline.backbone import with_events
from multifr.trainer.pipeline.holdout import FEWEST_MOMENTS, Holdout, Moment, chooses_again, goal_types, hold_out

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1

SplitRule = Literal["random", "temporal", "replay"]


@dataclass(frozen=True)
class DataSplit:
    """`known` sums up the `holdout`'s past. By moment, `barred` may not be listed, and `lengths` are the histories'.

    A bare backbone fits the first of its `parts` and chooses its settings on the second, where the rule has such.
    """

    known: Dataset
    holdout: Holdout
    barred: Sequence[Ints]
    lengths: Ints
    repeats: bool = False
    parts: tuple[Dataset, csr_array] | None = None

    @cached_property
    def users(self) -> Ints:
        return np.array([moment.user for moment in self.holdout.moments])

    @cached_property
    def test(self) -> csr_array:
        relevant = [moment.relevant for moment in self.holdout.moments]
        rows = np.repeat(np.arange(len(relevant)), list(map(len, relevant)))
        return indicator(rows, np.concatenate(relevant), (len(relevant), self.known.n_items))

    @cached_property
    def catalogue(self) -> Catalogue:
        return replace(self.known.catalogue, available=self.holdout.listable(self.known.catalogue))


def split_by_user(source: Source, temporal: bool, seed: int, most: int) -> DataSplit:
    """70, 10 and 20% of each user's positives: at random, or from oldest to newest with the undated ones first.

    No one time parts the past from the test, so models get the events without their dates.
    """
    data, events = source.data, source.events
    users, items = data.liked.nonzero()
    pairs, order = pair_numbers(users, items), [np.random.default_rng(seed).random(len(users)), users]
    if temporal:
        order.insert(1, _first_liked_at(source, pairs))
    later = np.empty(len(users), np.int64)
    later[np.lexsort(order)] = data.liked.indptr[1:][users] - 1 - np.arange(len(users))
    sizes = np.diff(data.liked.indptr)[users]
    tested = later < np.round(TEST_SHARE * sizes)
    validating = (later < np.round((TEST_SHARE + VALIDATION_SHARE) * sizes)) & ~tested

    def entries(kept: Mask) -> csr_array:
        return indicator(users[kept], items[kept], data.liked.shape)

    # An item that cannot be listed would count against every method alike.
    validation, test = (entries(part & data.available[items]) for part in (validating, tested))
    if not (validation.nnz and test.nnz):
        raise InvalidInput(
            f"There is too little in {source.name} to evaluate on: no user has enough positives to give some "
            "for validation and some for the test. Import more interactions, or name a MovieLens folder."
        )
    past = events[~np.isin(pair_numbers(events.users, events.items), pairs[tested])]
    past, known = replace(past, dated=np.zeros_like(past.dated)), with_events(data, past)
    train = replace(known, liked=entries(~tested & ~validating), seen=known.seen - entries(validating))
    judged = np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(np.diff(test.indptr)))[:most])
    relevant, seen = (np.split(rows.indices, rows.indptr[1:-1]) for rows in (test[judged], known.seen[judged]))
    moments = [Moment(user, 0.0, own, 0 * own) for user, own in zip(judged.tolist(), relevant, strict=True)]
    holdout = Holdout(past, past[:0], moments, False, ALONE)
    return DataSplit(known, holdout, seen, np.diff(known.liked.indptr)[judged], parts=(train, validation))


def _first_liked_at(source: Source, pairs: Ints) -> Floats:
    liked = source.events[source.events.dated & (source.events.effects > 0)]
    if not len(liked):
        raise InvalidInput(f"A temporal split needs timestamps, and {source.name} has none; use --split random.")
    theirs, times = pair_numbers(liked.users, liked.items), np.full(len(pairs), np.nan)
    still_liked = np.isin(theirs, pairs)
    np.fmin.at(times, pairs.searchsorted(theirs[still_liked]), liked.times[still_liked])
    return np.nan_to_num(times, nan=-np.inf)


def split_in_time(source: Source, recipe: Recipe, most: int, discovery: bool = False) -> DataSplit:
    """As a job does. But these moments choose no setting and no weight. `discovery` lists no repeats."""
    data, events = source.data, thinned(source.events)
    goals, repeats = goal_types(events, recipe.goal_events), chooses_again(events) and not discovery
    holdout = hold_out(events, goals, data.available, repeats, recipe.seed, products=data.products)
    if not holdout.future:
        raise InvalidInput(
            f"A replay needs dated events, with {FEWEST_MOMENTS} baskets or clicks in their last tenth by users who "
            "had an earlier one. Use --split random."
        )
    histories, found = LiveHistories(*arrange(holdout.past, data.n_users)), []
    for moment, fresh in replace(holdout, moments=holdout.moments[:: -(-len(holdout.moments) // most)]).walk():
        histories.add(fresh)
        history = histories.of(moment.user)
        if len(wanted := moment.wanted(history, repeats)):
            found.append((replace(moment, relevant=wanted), ruled_out(history, repeats), len(history.liked)))
    moments, barred, lengths = zip(*found, strict=True)
    known = with_events(data, holdout.past)
    return DataSplit(known, replace(holdout, moments=moments), barred, np.array(lengths), repeats)
