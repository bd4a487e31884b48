"""What was served lately. Prices follow from it, and processes keep theirs alike by exchanging deltas."""

import json
from copy import copy
from typing import Any, Self

import numpy as np

from multifr.data.arrays import Floats, Ints
from multifr.errors import Conflict
from multifr.fairness.cap import UserCap
from multifr.measurement.metrics import CUTOFF, exposure_weights

# An attribute and a group, and a placement where the target names one.
GroupKey = tuple[str, ...]

FORMAT = 2

# Lists that cannot stand in for each other are kept in strata. Each has a ledger, and holds every target by itself.
# A stratum is a sum of these: the caller narrowed the list, its visitor has never sent an event, and its visitor is one
# of a few who are all the traffic there is. Known visitors' open lists are stratum 0.
NARROWED, NEWCOMERS, REGULARS = 1, 2, 4
# By stratum, what follows an arm's name in that of its ledger.
STRATA = [a + b + c for c in ("", "/regulars") for b in ("", "/newcomers") for a in ("", "/narrowed")]

_RESCALE_AT = 2.0**16
_IDLE_AFTER_LISTS = 200
_LISTS_PER_SENT_PRICE = 0.25
_ALWAYS_SENT_PRICES = 64


class Ledger:
    """Decayed exposure by item key, the cap per user, and the pressures behind group prices. Not thread-safe.

    Counts are not decayed one by one: each new list counts for more instead, by `unit`, so only ratios have meaning.
    `start_weight` is what a list from before the first would count, which is how a version's steady state stands in
    for missing history and fades as real lists come.

    The sampler adds exposure to `unsent`, and `unit` times as much to `counts`. It then calls `advance`.
    """

    def __init__(self) -> None:
        self.lists = 0.0
        self.total = 0.0
        self.start_weight = 1.0
        self.unit = 1.0
        self.counts: Floats = np.zeros(0, np.float32)
        self.unsent: Floats = np.zeros(0, np.float32)
        self.cap = UserCap()
        self._price_keys: tuple[GroupKey, ...] = ()
        self._pressures: Floats = np.zeros(0)
        # As in `kernel.Bounds`, for the groups that `pressures` was last asked for. It is neither shared nor stored.
        self.recent: Floats = np.zeros((3, 0))
        self._changed = False
        self._unsent_lists = self._unsent_half_lives = self._lists_since_prices_sent = 0.0
        self._others_lists = float("inf")

    def reserve(self, size: int) -> None:
        """Make room for this many counts, which may replace the arrays."""
        if size > len(self.counts):
            added = (0, size + size // 64 - len(self.counts))
            self.counts, self.unsent = np.pad(self.counts, added), np.pad(self.unsent, added)

    def advance(self, exposure: float, lists: float, half_life: float) -> None:
        """Account for lists whose `exposure` is in the counts already."""
        self.total += exposure * self.unit
        self._age(lists, lists / half_life)
        self._unsent_lists += lists
        self._unsent_half_lives += lists / half_life
        self._others_lists = 0.0
        self._changed = True

    def pressures(self, keys: tuple[GroupKey, ...]) -> Floats:
        """These groups' pressures, to be stepped in place. Those of all other groups are dropped."""
        if keys is not self._price_keys:
            if keys != self._price_keys:
                known = {key: place for place, key in enumerate(self._price_keys)}
                self._pressures = np.append(self._pressures, 0.0)[[known.get(key, -1) for key in keys]]
                self.recent = np.zeros((3, len(keys)))
            self._price_keys = keys
        return self._pressures

    def copy(self) -> Self:
        """With the same prices, and no user counted yet."""
        other = copy(self)
        other.counts, other.unsent, other.cap = self.counts.copy(), np.zeros(len(self.counts), np.float32), UserCap()
        other._pressures, other.recent = self._pressures.copy(), np.zeros_like(self.recent)
        return other

    def forget(self, user: int) -> None:
        self.cap.forget(user)

    def take_delta(self) -> bytes | None:
        """What this process added since the last call."""
        if not self._changed and not self.cap.changed:
            return None
        header = {"lists": self._unsent_lists, "half_lives": self._unsent_half_lives, "cap": self.cap.take_delta()}
        # Thousands of group prices would dwarf the rest of a small delta, so they travel only now and then.
        self._lists_since_prices_sent += self._unsent_lists
        if self._lists_since_prices_sent >= _LISTS_PER_SENT_PRICE * (len(self._pressures) - _ALWAYS_SENT_PRICES):
            header |= self._listed_prices()
            self._lists_since_prices_sent = 0.0
        items = np.flatnonzero(self.unsent != 0)
        delta = _pack(header, items, self.unsent[items])
        self.unsent[items] = 0
        self._changed, self._unsent_lists, self._unsent_half_lives = False, 0.0, 0.0
        return delta

    def merge(self, delta: bytes) -> None:
        """Add another process's delta.

        A working process keeps its own group prices: if each holds the targets on its own traffic they hold on the
        sum, whereas corrections that arrive late overshoot. Only an idle one takes over the sender's.
        """
        header, items, counts = _unpack(delta)
        # An older release's last checkpoint holds all but its last seconds.
        if header["format"] < FORMAT:
            return
        self._add(items, counts, header["lists"], header["half_lives"])
        self.cap.merge(header["cap"])
        if header.get("prices") and self._others_lists > _IDLE_AFTER_LISTS:
            self._adopt_prices(header)
        self._others_lists += header["lists"]

    def to_bytes(self) -> bytes:
        """A checkpoint of everything recorded or merged so far, whether or not it was taken as a delta."""
        items = np.flatnonzero(self.counts)
        header = {
            "lists": self.lists,
            "start_weight": self.start_weight / self.unit,
            "cap": self.cap.checkpoint(),
            **self._listed_prices(),
        }
        return _pack(header, items, self.counts[items] / self.unit)

    @classmethod
    def from_bytes(cls, checkpoint: bytes) -> Self:
        header, items, counts = _unpack(checkpoint)
        if header["format"] == 1:
            # It counted slots, and held the group prices themselves.
            counts = counts * np.float32(exposure_weights(CUTOFF).mean())
            for entry in header["prices"]:
                entry[-1] = float(np.sign(entry[-1]) * np.log1p(abs(entry[-1])))
        ledger = cls()
        ledger._add(items, counts, header["lists"], 0.0)
        ledger.start_weight = header["start_weight"]
        ledger.cap.merge(header["cap"])
        ledger._adopt_prices(header)
        return ledger

    def _add(self, items: Ints, counts: Floats, lists: float, half_lives: float) -> None:
        self.reserve(int(items.max(initial=-1)) + 1)
        self._age(lists, half_lives)
        weighted = counts * np.float32(self.unit / max(1.0, half_lives * np.log(2)))
        # A correction may come without the booking that it takes back.
        weighted = np.maximum(weighted, -self.counts[items])
        self.counts[items] += weighted
        self.total += float(weighted.sum())

    def _age(self, lists: float, half_lives: float) -> None:
        self.lists += lists
        # A delta that waited out a long outage must not overflow the weights.
        self.unit *= 2.0 ** min(half_lives, 16)
        if self.unit > _RESCALE_AT:
            self.counts /= self.unit
            self.total /= self.unit
            self.start_weight /= self.unit
            self.unit = 1.0

    def _listed_prices(self) -> dict[str, list[Any]]:
        pairs = zip(self._price_keys, self._pressures.tolist(), strict=True)
        return {"prices": [[*key, pressure] for key, pressure in pairs]}

    def _adopt_prices(self, header: dict[str, Any]) -> None:
        keys = tuple(tuple(entry[:-1]) for entry in header["prices"])
        self.pressures(keys)[:] = [entry[-1] for entry in header["prices"]]


def new_ledgers() -> list[Ledger]:
    """By stratum."""
    return [Ledger() for _ in STRATA]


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
