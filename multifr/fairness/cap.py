"""The cap on one user's weight, without which a crawler would set everyone's prices."""

from typing import TypedDict

from multifr.data.arrays import GUEST

_HALVE_EVERY = 500
_FORGET_BELOW = 0.3
_PER_CAPPED_LIST = 0.05
_MAX_UNSENT_USERS = 10_000
_REGULAR_ABOVE = 8.0


class Counts(TypedDict):
    turns: int
    users: list[int]
    counts: list[float]


class UserCap:
    """A user's lists count until they have one more than twice the other recent users' mean.

    Counts halve every 500 turns, and a run of lists for one user is one turn, so nobody can refresh their own
    allowance. Lists over the cap still add a little, so a client that never pauses stays out. Where users are many,
    one counts for at most about four lists in a thousand; where they are few, all count.
    Guests cannot be told apart, so each of their lists counts as another user's.
    """

    def __init__(self) -> None:
        self._counts: dict[int, float] = {}
        self._total = 0.0
        self._turns = 0
        self._last_user = GUEST
        self._unsent: dict[int, float] = {}
        self._unsent_turns = 0

    def weigh(self, user: int) -> float:
        if user != self._last_user or user == GUEST:
            self._last_user = user
            self._unsent_turns += 1
            self._pass(1)
        counts = self._counts
        count = counts.get(user, 0.0)
        weight = added = 1.0
        if count > 2 and user != GUEST and len(counts) > 1:
            typical = self._typical(count)
            weight = min(max(2 * typical + 1 - count, 0.0), 1.0)
            added = weight or _PER_CAPPED_LIST * (count < 4 * typical + 8)
        counts[user] = count + added
        self._total += added
        if len(self._unsent) >= _MAX_UNSENT_USERS:
            self._unsent.clear()
        self._unsent[user] = self._unsent.get(user, 0.0) + weight
        return weight

    def is_regular(self, user: int) -> bool:
        """One of a few users, such as probes at night, who are all the traffic there is.

        Their lists count in full, but say little about the users who will come next.
        """
        count = self._counts.get(user, 0.0)
        if count <= _REGULAR_ABOVE or user == GUEST:
            return False
        return len(self._counts) == 1 or 2 * self._typical(count) + 1 > _REGULAR_ABOVE

    @property
    def changed(self) -> bool:
        return bool(self._unsent)

    def forget(self, user: int) -> None:
        self._total -= self._counts.pop(user, 0.0)
        self._unsent.pop(user, None)

    def take_delta(self) -> Counts:
        delta = _listed(self._unsent_turns, self._unsent)
        self._unsent, self._unsent_turns = {}, 0
        return delta

    def checkpoint(self) -> Counts:
        return _listed(self._turns, self._counts)

    def merge(self, delta: Counts) -> None:
        self._pass(delta["turns"])
        # A delta that spans many halvings would have faded meanwhile.
        kept = min(1.0, 2 * _HALVE_EVERY / max(delta["turns"], 1))
        for user, count in zip(delta["users"], delta["counts"], strict=True):
            self._counts[user] = self._counts.get(user, 0.0) + kept * count
        self._total += kept * sum(delta["counts"])

    def _typical(self, count: float) -> float:
        """The mean count of the others, beside a user who has this one."""
        others = len(self._counts) - 1 + max(self._counts.get(GUEST, 0.0) - 1, 0)
        return max((self._total - count) / others, 1.0)

    def _pass(self, turns: int) -> None:
        halvings, self._turns = divmod(self._turns + turns, _HALVE_EVERY)
        if halvings:
            kept = 0.5**halvings
            self._counts = {user: count * kept for user, count in self._counts.items() if count * kept > _FORGET_BELOW}
            self._total = sum(self._counts.values())


def _listed(turns: int, counts: dict[int, float]) -> Counts:
    return {"turns": turns, "users": [int(user) for user in counts], "counts": list(counts.values())}
