"""How far the clock can be trusted. It may be set wrongly for a while, and what is deleted by it does not come back.

A leap of the clock looks just like a downtime, so either is believed only once the clock has run on for an hour.
"""

import math
import time
from dataclasses import dataclass, replace
from statistics import median
from typing import Self

from sqlalchemy import Column, Connection, Double, Integer, Table, select

from multifr.store.schema import RECORDS, changes

# A step of up to this is no leap, and a leap is on trial for as long.
HOUR, DAY = 3600, 86_400
# An installation that runs for a minute a day must come to believe its clock too.
_LEAP_COUNTS_AS_SECONDS = 600

# One row: see `Clock`.
last_reading = Table(
    "clock",
    RECORDS,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("now", Double, nullable=False),
    Column("leap", Double, nullable=False),
    Column("on_trial", Double, nullable=False),
    Column("watched", Double, nullable=False),
    Column("leapt_to", Double),
    Column("fell_by", Double, nullable=False),
)
_STORED = select(*last_reading.c[1:])


@dataclass(frozen=True)
class Clock:
    """`now` is `leap` ahead of the trusted time. The part of that which is `on_trial` has lasted for `watched` seconds.

    Dates from `leapt_to` on were given during a leap ahead that was never believed. The clock then `fell_by` so much.
    """

    now: float
    leap: float = 0
    on_trial: float = 0
    watched: float = 0
    leapt_to: float | None = None
    fell_by: float = 0

    @property
    def earliest(self) -> float:
        """The time by which things expire."""
        return self.now - max(self.leap, 0)

    @property
    def latest(self) -> float:
        """The time by which things are dated, so that nothing is born old."""
        return self.now - min(self.leap, 0)

    @property
    def misdated_after(self) -> float | None:
        return None if self.leapt_to is None or self.leap < 0 else max(self.leapt_to - HOUR, self.now + HOUR)

    def at(self, now: float) -> Self:
        step = now - self.now
        clock = self._after_leap(step) if abs(step) > HOUR else replace(self, watched=self.watched + step)
        if clock.on_trial and clock.watched >= HOUR:
            leap = clock.leap - clock.on_trial
            clock = replace(clock, leap=leap, on_trial=0, leapt_to=clock.leapt_to if leap > 0 else None)
        return replace(clock, now=now) if clock.on_trial else replace(clock, now=now, on_trial=clock.leap, watched=0)

    def _after_leap(self, step: float) -> Self:
        leap = self.leap + step if abs(self.leap + step) > HOUR else 0
        clock = replace(self, leap=leap, on_trial=median([0, self.on_trial, leap]))
        if step < 0:
            return replace(clock, fell_by=-step)
        if leap <= 0:
            return clock
        return replace(clock, watched=self.watched + _LEAP_COUNTS_AS_SECONDS, leapt_to=self.now + step, fell_by=0)


def floor_to(moment: float, span: int) -> int:
    return math.floor(moment / span) * span


def ceil_to(moment: float, span: int) -> int:
    return math.ceil(moment / span) * span


def stored_clock(records: Connection) -> Clock | None:
    row = records.execute(_STORED).first()
    return Clock(*row) if row else None


def read_clock(records: Connection) -> Clock:
    stored, now = stored_clock(records), time.time()
    if stored is None:
        # Nobody has watched it yet, so the last write stands in. Any date far past a clock that fits it is wrong.
        written = records.scalar(select(changes.c.received_at).order_by(changes.c.position.desc()).limit(1)) or now
        stored = Clock(written, leapt_to=written) if written <= now else Clock(now)
    return stored.at(now)
