"""Which arm of an A/B split each user is in."""

import hashlib
import json
import random
from bisect import bisect_right
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from multifr.fairness.policy import Policy

MAIN = ""
_PLACE_BYTES = 6
_PLACES = 256**_PLACE_BYTES
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Split:
    """A user's place is a hash of `salt` and their id. Each arm, and the main policy, owns some ranges of places."""

    salt: list[str]
    ranges: Mapping[str, list[list[int]]]

    @classmethod
    def fresh(cls, salt: list[str]) -> "Split":
        return cls(salt, {MAIN: [[0, _PLACES]]})

    def with_shares(self, shares: Mapping[str, float]) -> "Split":
        """An arm gives back its newest users, and takes those who have had the main policy for longest."""
        owned = {name: deque(self.ranges.get(name, ())) for name in (*self.ranges, *shares)}
        main = owned.pop(MAIN)
        surplus = {
            name: sum(end - start for start, end in ranges) - round(shares.get(name, 0) * _PLACES)
            for name, ranges in owned.items()
        }
        for name, places in surplus.items():
            while places > 0:
                start, end = owned[name].pop()
                cut = max(start, end - places)
                main.append([cut, end])
                owned[name].extend([[start, cut]] if start < cut else [])
                places -= end - cut
        for name, places in surplus.items():
            while places < 0 and main:
                start, end = main.popleft()
                cut = min(end, start - places)
                owned[name].append([start, cut])
                main.extendleft([[cut, end]] if cut < end else [])
                places += cut - start
        return Split(self.salt, {MAIN: list(main)} | {name: list(owned[name]) for name in shares})

    def arm_of(self, user_id: str | None) -> str:
        """The same in every process. For somebody without an id it is drawn."""
        if user_id is None:
            place = random.randrange(_PLACES)
        else:
            text = "\0".join([*self.salt, user_id])
            place = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=_PLACE_BYTES).digest())
        ends, owners = self._in_order
        return owners[bisect_right(ends, place)]

    @cached_property
    def _in_order(self) -> tuple[list[int], list[str]]:
        pieces = sorted((end, name) for name, ranges in self.ranges.items() for _, end in ranges)
        return [end for end, _ in pieces], [name for _, name in pieces]


def shares_of(policy: Policy) -> dict[str, float]:
    """Of all that get users during a split. The first is the baseline."""
    shares = {arm.name: arm.share for arm in policy.arms}
    rest = 1 - sum(shares.values())
    return {MAIN: rest} | shares if shares and rest > _ROUNDING else shares


def design_of(policy: Policy) -> dict[str, dict[str, Any]]:
    """What a split compares: each arm's share, and the settings that are not the same in all."""
    shares, versions = shares_of(policy), {arm.name: arm.model_version for arm in policy.arms}
    settings = {
        name: {field: _unordered(value) for field, value in policy.for_arm(name).model_dump(mode="json").items()}
        | {"model_version": versions.get(name)}
        for name in shares
    }
    return {
        name: {"share": round(shares[name], 9)}
        | {field: value for field, value in own.items() if any(each.get(field) != value for each in settings.values())}
        for name, own in settings.items()
    }


def _unordered(value: Any) -> Any:
    return sorted(json.dumps(each, sort_keys=True) for each in value) if isinstance(value, list) else value
