"""What was served lately. Prices follow from it, and processes keep theirs alike by exchanging deltas."""

import json
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.errors import Conflict
from multifr.fairness.cap import UserCap

GroupKey = tuple[str, str]

FORMAT = 1
_RESCALE_AT = 2.0**16
_MAX_UNSENT_BATCHES = 4096
_IDLE_AFTER_LISTS = 200
_LISTS_PER_SENT_PRICE = 0.25
_ALWAYS_SENT_PRICES = 64


class Ledger:
    """Decayed slot counts by item key, the cap per user, and group prices. One per arm; not thread-safe.

    Counts are not decayed one by one: each new slot counts for more instead, so only ratios of counts have meaning.
    `start_weight` is what a slot from before the first list would count, which is how a version's steady state
    stands in for missing history and fades as real lists come.
    """

    def __init__(self) -> None:
        self.lists = 0.0
        self.total = 0.0
        self.start_weight = 1.0
        self._slots = np.zeros(0, np.float32)
        self._slot_weight = 1.0
        self._cap = UserCap()
        self._price_keys: tuple[GroupKey, ...] = ()
        self._prices: Floats = np.zeros(0)
        self._unsent: list[tuple[Ints, Floats]] = []
        self._unsent_lists = self._unsent_half_lives = self._lists_since_prices_sent = 0.0
        self._others_lists = float("inf")

    def slots(self, n_items: int) -> Floats:
        """The counts of at least this many items."""
        if n_items > len(self._slots):
            self._slots = np.pad(self._slots, (0, n_items + n_items // 8 - len(self._slots)))
        return self._slots

    def weigh(self, user: int) -> float:
        """Count one list against the user's cap, and return the weight that it may have."""
        return self._cap.weigh(user)

    def record(self, items: Ints, weights: Floats, lists: float, half_life: float) -> None:
        """Add the slots of some lists, each slot with its list's weight."""
        self._add(items, weights, lists, lists / half_life)
        self._unsent.append((items, weights))
        self._unsent_lists += lists
        self._unsent_half_lives += lists / half_life
        self._others_lists = 0.0
        if len(self._unsent) > _MAX_UNSENT_BATCHES:
            self._unsent = [_summed(self._unsent)]

    def group_prices(self, keys: tuple[GroupKey, ...]) -> Floats:
        """These groups' prices, to be stepped in place. Those of all other groups are dropped."""
        if keys is not self._price_keys:
            if keys != self._price_keys:
                known = dict(zip(self._price_keys, self._prices.tolist(), strict=True))
                self._prices = np.array([known.get(key, 0.0) for key in keys])
            self._price_keys = keys
        return self._prices

    def forget(self, user: int) -> None:
        self._cap.forget(user)

    def take_delta(self) -> bytes | None:
        """What this process added since the last call."""
        if not self._unsent:
            return None
        header = {"lists": self._unsent_lists, "half_lives": self._unsent_half_lives, "cap": self._cap.take_delta()}
        # Thousands of group prices would dwarf the rest of a small delta, so they travel only now and then.
        self._lists_since_prices_sent += self._unsent_lists
        if self._lists_since_prices_sent >= _LISTS_PER_SENT_PRICE * (len(self._prices) - _ALWAYS_SENT_PRICES):
            header["prices"] = self._listed_prices()
            self._lists_since_prices_sent = 0.0
        delta = _pack(header, *_summed(self._unsent))
        self._unsent, self._unsent_lists, self._unsent_half_lives = [], 0.0, 0.0
        return delta

    def merge(self, delta: bytes) -> None:
        """Add another process's delta.

        A working process keeps its own group prices: if each holds the targets on its own traffic they hold on the
        sum, whereas corrections that arrive late overshoot. Only an idle one takes over the sender's.
        """
        header, items, counts = _unpack(delta)
        self.slots(int(items.max(initial=-1)) + 1)
        self._add(items, counts, header["lists"], header["half_lives"])
        self._cap.merge(header["cap"])
        if header.get("prices") and self._others_lists > _IDLE_AFTER_LISTS:
            self._adopt_prices(header["prices"])
        self._others_lists += header["lists"]

    def to_bytes(self) -> bytes:
        """A checkpoint of everything recorded or merged so far, whether or not it was taken as a delta."""
        items = np.flatnonzero(self._slots)
        header = {
            "lists": self.lists,
            "start_weight": self.start_weight / self._slot_weight,
            "cap": self._cap.checkpoint(),
            "prices": self._listed_prices(),
        }
        return _pack(header, items, self._slots[items] / self._slot_weight)

    @classmethod
    def from_bytes(cls, checkpoint: bytes) -> Self:
        header, items, counts = _unpack(checkpoint)
        ledger = cls()
        ledger.slots(int(items.max(initial=-1)) + 1)
        ledger._add(items, counts, header["lists"], 0.0)
        ledger.start_weight = header["start_weight"]
        ledger._cap.merge(header["cap"])
        ledger._adopt_prices(header["prices"])
        return ledger

    def _add(self, items: Ints, counts: Floats, lists: float, half_lives: float) -> None:
        # A delta that waited out a long outage must not overflow the weights.
        self._slot_weight *= 2.0 ** min(half_lives, 16)
        if self._slot_weight > _RESCALE_AT:
            self._slots /= self._slot_weight
            self.total /= self._slot_weight
            self.start_weight /= self._slot_weight
            self._slot_weight = 1.0
        weighted = counts * np.float32(self._slot_weight / max(1.0, half_lives * np.log(2)))
        np.add.at(self._slots, items, weighted)
        self.total += float(weighted.sum())
        self.lists += lists

    def _listed_prices(self) -> list[tuple[str, str, float]]:
        return [(*key, price) for key, price in zip(self._price_keys, self._prices.tolist(), strict=True)]

    def _adopt_prices(self, listed: list[tuple[str, str, float]]) -> None:
        self._price_keys = tuple((attribute, group) for attribute, group, _ in listed)
        self._prices = np.array([price for _, _, price in listed], np.float64)


def _summed(parts: Sequence[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    slots, weights = (np.concatenate(column) for column in zip(*parts, strict=True))
    # Sorting a busy half second's slots would hold up the requests, and a small catalogue needs no sort.
    if slots.max(initial=0) < len(slots):
        counts = np.bincount(slots, weights).astype(np.float32)
        return (items := np.flatnonzero(counts)), counts[items]
    items, position = np.unique(slots, return_inverse=True)
    return items, np.bincount(position, weights, len(items)).astype(np.float32)


def _pack(header: dict[str, Any], items: Ints, counts: Floats) -> bytes:
    """A line of JSON, then the item keys and their counts."""
    line = json.dumps({"format": FORMAT, **header}, separators=(",", ":")).encode()
    return b"".join([line, b"\n", items.astype("<i4").tobytes(), counts.astype("<f4").tobytes()])


def _unpack(packed: bytes) -> tuple[dict[str, Any], Ints, Floats]:
    line, _, body = packed.partition(b"\n")
    header = json.loads(line)
    if header["format"] > FORMAT:
        raise Conflict(f"The exposure ledger has format {header['format']}, from a newer release. Upgrade multifr.")
    middle = len(body) // 2
    return header, np.frombuffer(body[:middle], "<i4"), np.frombuffer(body[middle:], "<f4")
