"""What goes into the sampler, and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import hstack

from multifr.data.arrays import GUEST, NO_ITEMS, Floats, Ints, Mask, runs
from multifr.data.groups import Grouping, fold
from multifr.data.sharing import shared
from multifr.data.splicing import replace_rows, shared_rows
from multifr.fairness import kernel
from multifr.fairness.attention import Attention
from multifr.fairness.ledger import GroupKey
from multifr.fairness.policy import Promotion
from multifr.fairness.targets import Bound
from multifr.scoring.history import History
from multifr.scoring.query import Query
from multifr.scoring.scored import Scored

_UNSCORED = Scored(NO_ITEMS, np.zeros(0, np.float32))
_UNLIMITED = kernel.NO_MEMBERSHIPS, NO_ITEMS


class MaxPer(NamedTuple):
    """At most `limits[group]` items of a group in one list. Item i is in `groups[starts[i]:starts[i + 1]]`.

    `firsts` has, for each attribute, every item's first group, or `len(limits)` for an item without a label.
    """

    starts: Ints
    groups: Ints
    limits: Ints
    firsts: tuple[Ints, ...]

    @classmethod
    def of(cls, limits: Sequence[tuple[Grouping, int]]) -> Self:
        """An item of several groups counts in each, and one without a label in none."""
        matrix = hstack([grouping.membership for grouping, _ in limits], format="csr")
        sizes = [len(grouping.labels) for grouping, _ in limits]
        most = np.repeat([limit for _, limit in limits], sizes)
        firsts = tuple(
            np.where(grouping.codes < 0, len(most), grouping.codes + sum(sizes[:place])).astype(np.int32)
            for place, (grouping, _) in enumerate(limits)
        )
        starts, groups = shared_rows(matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32))
        return cls(starts, groups, most.astype(np.int32), tuple(map(shared, firsts)))

    def replacing(self, keys: Ints, rows: "MaxPer") -> Self:
        """With these items' groups as in `rows`, which numbers them alike. This one is spent."""
        for firsts, new in zip(self.firsts, rows.firsts, strict=True):
            firsts[keys] = new
        groups = rows.groups[: rows.starts[-1]]
        return self._replace(groups=replace_rows(self.starts, [self.groups], keys, rows.starts, [groups])[0])

    def after(self, listed: Ints) -> Self:
        """The room that is left beside these items."""
        limits, starts = self.limits.copy(), self.starts[listed]
        np.subtract.at(limits, self.groups[runs(starts, self.starts[listed + 1] - starts)], np.int32(1))
        return self._replace(limits=np.maximum(limits, 0))

    def best(self, keys: Ints, chances: Floats, k: int) -> Ints:
        """The places of the k best that fit, the best first."""
        return kernel.plain_order(keys, chances, k, *limits_of(self))


def limits_of(max_per: MaxPer | None) -> tuple[kernel.Memberships, Ints]:
    """As the kernel takes them."""
    if max_per is None:
        return _UNLIMITED
    return kernel.NO_MEMBERSHIPS._replace(starts=max_per.starts, groups=max_per.groups), max_per.limits


@cache
def _no_history() -> History:
    return History.of_guest(NO_ITEMS, 0.0)


@dataclass(slots=True)
class ListQuery(Query):
    """A query, and how its list is drawn. `user` is a key, -1 for a guest, or below that for an id without a key.

    A list is `narrowed` where the caller, by a filter or otherwise, left it only a part of the catalogue. `withheld`
    holds the items that the caller or a page's other rows keep out of it. `consumer_group` is the user's folded label
    in the attribute that shares the burden, where one does. `attention` is the placement's, where its exposure is
    tiles seen. A search has `hit_ranks`, one for each of its `candidates`, which must all be eligible.

    The ranker fills in the last three fields, and a simulation that has them needs no `history`. `history_length`
    counts the distinct items that the user has chosen, and a `newcomer` has never sent an event.
    """

    history: History = field(default_factory=_no_history)
    _: KW_ONLY
    user: int = GUEST
    fair: bool = True
    record: bool = True
    first_rank: int = 1
    narrowed: bool = False
    attention: Attention | None = None
    max_per: MaxPer | None = None
    consumer_group: str | None = None
    seed: int | None = None
    explain: bool = False
    placement: str = ""
    withheld: Ints | None = None
    hit_ranks: Floats | None = None
    scored: Scored = _UNSCORED
    history_length: int = 0
    newcomer: bool = False


class Booking(NamedTuple):
    """How a list entered the ledger, for when its reports are in: its expected `exposure` by rank, and which of the
    `groups` it steered. `size` is the bytes that it shares with no other list."""

    stratum: int
    weight: float
    exposure: Floats
    groups: tuple[GroupKey, ...]
    steered: Mask
    size: int


@dataclass(slots=True)
class RankedList:
    """`scores` are the chances, without price or noise. `weight` is what the list counts after the cap per user.

    `plain_ranks`, given on request, is where each item stands in the plain order of the candidates, from 1.
    `choices` holds a fair list's share of exposure for the bounds that are exceptions: for a narrowed list those on
    which it had a choice, and for an open one those on which withheld items left it none. `unfit` says
    that a target brought in an unfit item, and `trial` is the key of the item in a trial slot. `promotions` are those
    that acted on each listed item.
    """

    items: Ints
    scores: Floats
    utility_kept: float
    weight: float
    narrowed: bool = False
    plain_ranks: Ints | None = None
    choices: dict[Bound, float] = field(default_factory=dict)
    unfit: bool = False
    trial: int = -1
    booking: Booking | None = None
    promotions: Mapping[int, Sequence[Promotion]] = field(default_factory=dict)


def padded(lists: Sequence[RankedList], k: int) -> Ints:
    items = np.full((len(lists), k), -1, np.int32)
    if lists:
        filled = np.arange(k) < np.array([len(ranked.items) for ranked in lists])[:, None]
        items[filled] = np.concatenate([ranked.items for ranked in lists])
    return items


def group_label(groups: Grouping | None, user: int) -> str | None:
    if groups is None or not 0 <= user < len(groups.codes) or groups.codes[user] < 0:
        return None
    return fold(groups.labels[groups.codes[user]])
