"""Finding candidates beyond the shelf, with work that does not grow with the catalogue."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.fairness.prices import ItemPrices
from multifr.fairness.sampling import top_columns
from multifr.ranking.lists import ListRequest
from multifr.scoring.index import BLOCK
from multifr.scoring.scorer import Scored, Shelf

_CACHED_FILTERS = 16
_SCANNED_WHOLE = 4096
_PRICED_PROBES = 16
_REPRICED_BLOCKS_PER_LIST = 2


@dataclass(frozen=True)
class _Filter:
    """The listable items that pass. Where they are many, also the most popular ones and the number in each block.

    It holds on to `allowed`, so that no other mask can take the id under which it is cached.
    """

    allowed: Mask
    keys: Ints
    popular: Ints
    per_block: Ints | None


class Search:
    def __init__(self, shelf: Shelf, prices: ItemPrices, previous: "Search | None" = None) -> None:
        self._shelf, self._prices = shelf, prices
        self._index = index = shelf.vectors.items.index
        self._filters: dict[int, _Filter] = {}
        # Items that only a search can bring. The last entry stands for padding and for keys beyond the catalogue.
        self._findable = np.append(shelf.listable, False)
        self._findable[shelf.keys] = False
        if index is not None:
            self._stocked = np.where(self._findable[index.keys].any(axis=1), 0, -1e30).astype(np.float32)
        inherited = previous if previous is not None and previous._index is index else None
        self._block_prices: Floats | None = inherited._block_prices if inherited else None
        self._next_block: int = inherited._next_block if inherited else 0

    def widen(
        self, scored: Scored, requests: Sequence[ListRequest], users: Floats, lift: Floats, extra: Ints
    ) -> Scored:
        """Add the `extra` items and each user's best blocks to the shelf's scores. `lift` is the weight of prices."""
        index, extra = self._index, extra[self._findable[extra]]
        if index is None and not len(extra):
            return scored
        blocks = self._best_blocks(users, lift, max(request.k + len(request.excluded) for request in requests))
        shelved = len(scored.keys)
        searched = shelved + len(extra)
        keys = np.empty((len(users), searched + blocks.shape[1] * BLOCK), np.intp)
        scores = np.empty(keys.shape, np.float32)
        keys[:, :shelved], scores[:, :shelved] = scored.keys, scored.scores
        if len(extra):
            keys[:, shelved:searched], scores[:, shelved:searched] = extra, users @ self._shelf.vectors.of(extra).T
        for row, request in enumerate(requests):
            if index is not None:
                keys[row, searched:] = index.keys.take(blocks[row], axis=0).ravel()
                vectors = index.vectors.take(blocks[row], axis=0)
                np.dot(vectors.reshape(-1, users.shape[1]), users[row], scores[row, searched:])
            if request.vector is None:
                scores[row, shelved:] = self._shelf.popularity(keys[row, shelved:])
            np.putmask(scores[row, shelved:], ~self._open(extra, keys[row, searched:], request.excluded), -np.inf)
        return Scored(keys, scores, scored.baselines, scored.keys)

    def within(self, allowed: Mask, vector: Floats | None, wanted: int, by_angle: bool = False) -> Ints:
        """Listable items that pass a filter: all of them or, where they are many, at least `wanted` near `vector`."""
        passing, index = self._filter(allowed), self._index
        found = passing.keys
        if vector is None:
            found = passing.popular
        elif index is not None and passing.per_block is not None:
            promise = vector @ index.centres / (index.centre_lengths if by_angle else 1)
            order = np.argsort(-promise)
            order = order[passing.per_block[order] > 0]
            shelved = self._shelf.keys[allowed[self._shelf.keys]]
            # As many items in all as a request without a filter scores.
            needed = wanted + (index.probes + _PRICED_PROBES) * BLOCK + len(self._shelf.keys) - len(shelved)
            found = index.keys[order[: np.searchsorted(passing.per_block[order].cumsum(), needed) + 1]].ravel()
            found = found[self._findable[found]]
            found = np.concatenate([shelved, found[allowed[found]]])
        return found if len(found) >= wanted else passing.keys

    def reprice(self, lists: int) -> None:
        """Bring a few blocks' prices up to date, in turn."""
        if self._index is not None and self._block_prices is not None:
            part = slice(self._next_block, self._next_block + lists * _REPRICED_BLOCKS_PER_LIST)
            self._block_prices[part] = self._priced(self._index.keys[part])
            self._next_block = part.stop if part.stop < len(self._block_prices) else 0

    def _open(self, extra: Ints, probed: Ints, excluded: Ints) -> Mask:
        """Which extra and probed items may be listed. Marking them in place for a moment is the fastest set lookup."""
        findable = self._findable
        hidden = excluded[findable.take(excluded, mode="clip")]
        findable[hidden] = False
        open_extra = findable[extra]
        findable[extra] = False
        open_probed = findable.take(probed)
        findable[hidden] = findable[extra] = True
        return np.concatenate([open_extra, open_probed])

    def _best_blocks(self, users: Floats, lift: Floats, wanted: int) -> Ints:
        """Each user's most relevant blocks, and the best of the others once their prices are counted."""
        index = self._index
        if index is None:
            return np.zeros((len(users), 0), np.intp)
        if self._block_prices is None:
            self._block_prices = self._priced(index.keys)
        promise = users @ index.centres
        promise += self._stocked
        relevant = top_columns(promise, index.probes + wanted // BLOCK)
        if relevant.shape[1] + _PRICED_PROBES >= promise.shape[1]:
            return top_columns(promise, promise.shape[1])
        promise += lift[:, None] * self._block_prices
        promise[np.arange(len(users))[:, None], relevant] = -np.inf
        return np.concatenate([relevant, top_columns(promise, _PRICED_PROBES)], axis=1)

    def _priced(self, blocks: Ints) -> Floats:
        """A block is worth reading for its dearest item, and more so if it has many dear ones."""
        present = self._findable[blocks]
        prices = self._prices.of(blocks) * present
        return (prices.max(axis=1) + prices.sum(axis=1) / np.maximum(present.sum(axis=1, dtype=np.float32), 1)) / 2

    def _filter(self, allowed: Mask) -> _Filter:
        passing = self._filters.pop(id(allowed), None)
        if passing is None:
            popular = keys = np.flatnonzero(allowed & self._shelf.listable).astype(np.int32)
            per_block = None
            if self._index is not None and len(keys) > _SCANNED_WHOLE:
                popular = keys[top_columns(self._shelf.popularity(keys)[None], _SCANNED_WHOLE)[0]]
                per_block = (np.append(allowed, False) & self._findable)[self._index.keys].sum(axis=1)
            passing = _Filter(allowed, keys, popular, per_block)
            if len(self._filters) >= _CACHED_FILTERS:
                del self._filters[next(iter(self._filters))]
        self._filters[id(allowed)] = passing
        return passing
