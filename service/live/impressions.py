"""Which tiles of this process's recent lists were seen, and what each placement's reports say of attention.

Prices cannot wait for reports, so a list is booked at its expected exposure when it is drawn. Once most reports are
in, it is *settled*: the booking is replaced by the tiles that were seen. Later reports are added as they come.
Only the process that served a list judges its reports. The others pass them on through the ledger's journal.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import orjson

from multifr.data.arrays import GUEST, Floats, Ints
from multifr.fairness.attention import Attention, ReportCounts
from multifr.fairness.lists import Booking, ListQuery, RankedList
from multifr.fairness.policy import Policy
from multifr.store.clock import DAY

Listener = Callable[[Ints, Ints, Floats], None]
Rebook = Callable[[str, Booking, Ints, Floats], None]

_MOST_BYTES, _BYTES_PER_LIST = 32 << 20, 400
# For each kind of news, while the journal is down.
_MOST_UNSENT = 20_000
# A list is settled after so many mean delays of a report. With most reports later than that, prices would swing.
_MEAN_DELAYS, _LEAST_WAIT_SECONDS, _LONGEST_DELAY_SECONDS = 3, 1.0, 120.0
_DELAYS_AVERAGED = 1000
_FORGOTTEN_AFTER_SECONDS = 7 * DAY
# A few reports, such as a developer's, are not worth an alert when they end.
_FEWEST_FOR_ALERT = 20


@dataclass(slots=True)
class _RecentList:
    """`items` are int32 keys. `seen` has a byte for each of them, from the first report on."""

    user: int
    served_at: float
    items: bytes
    first_rank: int
    placement: str
    newcomer: bool
    arm: str
    booking: Booking | None
    size: int
    seen: bytearray | None = None
    settled: bool = False


class Impressions:
    """For the event loop alone. `erased` has the keys of erased users, and `rebook` corrects an arm's ledger.

    In every process, the `listeners` get each newly seen tile once: its user, its item, and its list's time.
    """

    def __init__(self, erased: set[int], rebook: Rebook, clock: Callable[[], float] = time.time) -> None:
        self.listeners: list[Listener] = []
        self.attention: dict[str, Attention] = {}
        self._erased, self._rebook, self._clock = erased, rebook, clock
        self._lists: dict[str, _RecentList] = {}
        self._oldest_first: deque[str] = deque()
        self._unsettled: deque[_RecentList] = deque()
        self._bytes = self._delays = 0
        self._mean_delay = 0.0
        self._unlearnt: defaultdict[str, ReportCounts] = defaultdict(ReportCounts)
        self._unsent_counts: dict[str, Floats] = {}
        self._unsent_reports: deque[tuple[str, Sequence[int]]] = deque(maxlen=_MOST_UNSENT)
        self._unsent_seen: deque[tuple[int, float, list[int]]] = deque(maxlen=_MOST_UNSENT)
        self._assumed = Attention()

    def in_force(self, placement: str, policy: Policy) -> Attention | None:
        """The placement's attention, where its exposure is tiles seen."""
        attention, measure = self.attention.get(placement), policy.measure_of(placement)
        if measure is None:
            return attention if attention and not attention.stopped else None
        return attention or self._assumed if measure == "seen" else None

    def stopped(self, policy: Policy) -> dict[str, bool]:
        """For each placement that has been reporting, whether that has ended without the policy's saying so."""
        return {
            placement: attention.stopped and policy.measure_of(placement) != "served"
            for placement, attention in list(self.attention.items())
            if attention.reports >= _FEWEST_FOR_ALERT
        }

    def remember(self, request_id: str, arm: str, query: ListQuery, ranked: RankedList) -> None:
        """Every recorded list, since any may bring its placement's first report."""
        items, booking = ranked.items.tobytes(), ranked.booking
        size = _BYTES_PER_LIST + len(items) + (booking.size if booking else 0)
        self._lists[request_id] = recent = _RecentList(
            query.user, self._clock(), items, query.first_rank, query.placement, query.newcomer, arm, booking, size
        )
        self._oldest_first.append(request_id)
        if items and (booking or query.placement in self.attention):
            self._unsettled.append(recent)
        self._bytes += size
        while self._bytes > _MOST_BYTES:
            oldest = self._lists.pop(self._oldest_first.popleft())
            self._bytes -= oldest.size
            if self._unsettled and self._unsettled[0] is oldest:
                self._settle(self._unsettled.popleft())

    def report(self, request_id: str, items: Sequence[int]) -> None:
        """These items were seen in this list, whichever process served it."""
        if recent := self._lists.get(request_id):
            self._note(recent, items)
        else:
            self._unsent_reports.append((request_id, items))

    def settle(self, most: int) -> bool:
        """Settles up to so many lists, and says whether more are due. If none is, it learns from all that is new."""
        now, unsettled = self._clock(), self._unsettled
        wait = _LEAST_WAIT_SECONDS + _MEAN_DELAYS * self._mean_delay
        for _ in range(most):
            # A clock that was set back must not hold up the queue.
            if not unsettled or abs(now - unsettled[0].served_at) < wait:
                break
            self._settle(unsettled.popleft())
        else:
            return True
        for placement in list(self._unlearnt):
            self._learn(placement)
        for placement, attention in list(self.attention.items()):
            attention.check_silence(now)
            if now - attention.heard_at > _FORGOTTEN_AFTER_SECONDS:
                del self.attention[placement]
        return False

    def take_delta(self) -> bytes:
        """What the other processes need to hear, or nothing."""
        if not (self._unsent_counts or self._unsent_reports or self._unsent_seen):
            return b""
        seen = [entry for entry in self._unsent_seen if entry[0] not in self._erased]
        news = {"counts": self._unsent_counts, "reports": list(self._unsent_reports), "seen": seen}
        self._unsent_counts = {}
        self._unsent_reports.clear()
        self._unsent_seen.clear()
        return orjson.dumps(news, option=orjson.OPT_SERIALIZE_NUMPY)

    def merge(self, delta: bytes) -> None:
        news = orjson.loads(delta)
        for placement, counts in news["counts"].items():
            self._add(placement, np.array(counts))
        for request_id, items in news["reports"]:
            if recent := self._lists.get(request_id):
                self._note(recent, items)
        self._announce([entry for entry in news["seen"] if entry[0] not in self._erased])

    def to_bytes(self) -> bytes:
        """A checkpoint of attention. The lists themselves are not kept."""
        return orjson.dumps({placement: attention.to_list() for placement, attention in self.attention.items()})

    def restore(self, checkpoint: bytes) -> None:
        self.attention = {name: Attention.from_list(stored) for name, stored in orjson.loads(checkpoint).items()}

    def _note(self, recent: _RecentList, reported: Sequence[int]) -> None:
        items, wanted = memoryview(recent.items).cast("i").tolist(), set(reported)
        seen = recent.seen or bytearray(len(items))
        new = [place for place, item in enumerate(items) if item in wanted and not seen[place]]
        if not new or recent.user in self._erased:
            return
        for place in new:
            seen[place] = 1
        self._count(recent, new)
        recent.seen = seen
        self._delays = min(self._delays + 1, _DELAYS_AVERAGED)
        delay = min(abs(self._clock() - recent.served_at), _LONGEST_DELAY_SECONDS)
        self._mean_delay += (delay - self._mean_delay) / self._delays
        if recent.settled and recent.booking:
            added = np.zeros(len(items), np.float32)
            added[new] = 1
            self._rebook(recent.arm, recent.booking, np.frombuffer(recent.items, np.int32), added)
        if recent.user != GUEST and self.listeners:
            self._unsent_seen.append(entry := (recent.user, recent.served_at, [items[place] for place in new]))
            self._announce([entry])

    def _count(self, recent: _RecentList, places: list[int]) -> None:
        counts, first_rank = self._unlearnt[recent.placement], recent.first_rank
        counts.seen_ranks += [first_rank + place for place in places]
        if recent.seen is None:
            counts.reported[recent.newcomer] += 1
            counts.unreported[recent.newcomer] -= recent.settled
            counts.spans[first_rank, len(recent.items) // 4] += 1
        # The first reports are learnt from at once, and later ones in ever larger parts.
        attention = self.attention.get(recent.placement)
        if attention is None or attention.stopped or sum(counts.reported) > attention.reports / 8:
            self._learn(recent.placement)

    def _settle(self, recent: _RecentList) -> None:
        recent.settled = True
        if recent.seen is None:
            self._unlearnt[recent.placement].unreported[recent.newcomer] += 1
        if booking := recent.booking:
            items = np.frombuffer(recent.items, np.int32)
            surplus = -booking.exposure[: len(items)]
            if recent.seen:
                surplus += np.frombuffer(recent.seen, np.uint8)
            self._rebook(recent.arm, booking, items, surplus)

    def _learn(self, placement: str) -> None:
        counts = self._unlearnt.pop(placement).to_array()
        self._add(placement, counts)
        self._unsent_counts[placement] = counts + self._unsent_counts.get(placement, 0)

    def _add(self, placement: str, counts: Floats) -> None:
        if placement not in self.attention and counts[:2].any():
            self.attention[placement] = Attention()
        if attention := self.attention.get(placement):
            attention.add(counts, self._clock())

    def _announce(self, seen: Sequence[tuple[int, float, list[int]]]) -> None:
        if seen and self.listeners:
            users, times, items = zip(*seen, strict=True)
            lengths = list(map(len, items))
            tiles = np.array([item for each in items for item in each], np.int32)
            columns = np.array(users, np.int64).repeat(lengths), tiles, np.array(times).repeat(lengths)
            for listener in self.listeners:
                listener(*columns)
