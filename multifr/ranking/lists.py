"""What goes into the ranker, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.groups import Grouping


@dataclass(frozen=True)
class Catalogue:
    """The items as they are now, indexed by item key. It may hold items that are newer than the model.

    `available` is false for deleted items too. `groups` does not include popularity, which the model knows.
    """

    available: Mask
    groups: Mapping[str, Grouping]


@dataclass(slots=True)
class ListRequest:
    """One list to draw. `user` is a key, -1 for a guest, or below that for an id without a key.

    `vector` is None for the popular fallback.
    `excluded` holds the history, the caller's exclusions and earlier pages, in any order and maybe repeated.
    `allowed` (a filter) and `candidates` (the caller's own items) narrow the catalogue; at most one is given.
    `consumer_group` is the user's folded label in the attribute that shares the burden, where one does.
    """

    user: int
    vector: Floats | None
    k: int
    excluded: Ints
    fair: bool = True
    record: bool = True
    first_rank: int = 1
    allowed: Mask | None = None
    candidates: Ints | None = None
    consumer_group: str | None = None
    seed: int | None = None
    explain: bool = False


@dataclass(slots=True)
class RankedList:
    """`scores` are relevance without price or noise. `weight` is what the ledger counted, after the cap per user.

    `plain_ranks`, given on request, is where each item stands in the model's plain order, from 1.
    """

    items: Ints
    scores: Floats
    utility_kept: float
    weight: float
    plain_ranks: Ints | None = None
