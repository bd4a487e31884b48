"""Whether each row of interactions is liked, only seen, or a return."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from multifr.data.arrays import Floats, Mask
from multifr.errors import InvalidInput
from multifr.importing.files.columns import is_quantity, is_rating, listed, plain
from multifr.importing.files.options import Options
from multifr.importing.files.table import Chunk, Table
from multifr.importing.files.values import CellReader

_RETURNS = {"return", "returned", "refund", "refunded", "wcrefunded", "chargeback", "creditnote", "retoure"}
_RETURNS |= {"cancel", "cancelled", "canceled", "cancellation", "wccancelled", "void", "voided", "storno", "storniert"}
_DISLIKES = {"dislike", "disliked", "thumbsdown", "downvote", "notinterested", "hide", "skip", "skipped"}
_DISLIKES |= {"removefromcart", "impression"}
_MAX_EVENT_NAMES = 20


class Judge:
    def __init__(self, table: Table, readers: Mapping[int, CellReader], options: Options) -> None:
        self._roles = table.layout.roles
        self._readers = readers
        self._min_value = options.min_value
        self._liked_events = {plain(name) for spec in options.positive_events for name in spec.split(",")}
        self._events: Counter[str] = Counter()
        self._unrated = 0
        self._value_name = table.header[self._roles["value"][0]] if "value" in self._roles else None
        name = self._value_name or ""
        self._is_rating = is_rating(name)
        self._is_quantity = not self._is_rating and (is_quantity(name) or options.min_value is None)
        if options.min_value is not None and (self._value_name is None or not np.isfinite(options.min_value)):
            raise InvalidInput(f"--min-value needs a number, and --value-col with one of: {listed(table.header)}.")
        if self._liked_events and "event" not in self._roles:
            raise InvalidInput(f"--positive-events needs --event-col with one of: {listed(table.header)}.")

    def judge(self, chunk: Chunk) -> tuple[Floats, Mask, Mask]:
        """Each row's value (NaN for none), whether it is positive, and whether it is a return."""
        values, positive, returned = self._by_value(chunk)
        for column in self._roles.get("sign", ()):
            returned |= np.array(chunk.read(column, self._readers[column].is_negative), np.bool_)
        for column in self._roles.get("returned", ()):
            returned |= np.array(chunk.read(column, self._readers[column].flag), np.bool_)
        for column in (*self._roles.get("positive", ()), *self._roles.get("clicked", ())):
            positive &= [flag is not False for flag in chunk.read(column, self._readers[column].flag)]
        for place, column in enumerate(self._roles.get("event", ())):
            events = chunk.read(column, lambda cell: "" if cell is None else plain(cell))
            returned |= [event in _RETURNS for event in events]
            if place == 0 and self._liked_events:
                positive &= [event in self._liked_events for event in events]
            else:
                positive &= [event not in _DISLIKES for event in events]
            if place == 0:
                self._count_events(events)
        # A return's value is the number of units that came back.
        values[returned] = np.abs(values[returned]) if self._is_quantity else np.nan
        return values, positive & ~returned, returned

    def _by_value(self, chunk: Chunk) -> tuple[Floats, Mask, Mask]:
        values = np.full(len(chunk.rows), np.nan)
        for column in self._roles.get("value", ()):
            values = np.array(chunk.read(column, self._readers[column].number), np.float64)
        returned = (values < 0) & self._is_quantity
        if self._min_value is not None:
            self._unrated += int(np.isnan(values).sum())
            return values, values >= self._min_value, returned
        if "positive" not in self._roles and self._holds_ratings(values[~np.isnan(values)]):
            raise InvalidInput(
                f"{self._value_name!r} holds ratings, from {np.nanmin(values):g} to {np.nanmax(values):g} in the first "
                "rows. Give the lowest that counts as liked with --min-value; lower ones are stored as only seen. "
                "If they are counts, pass --min-value 1; if they are not the users' own ratings, --ignore-col."
            )
        return values, (values != 0) | (not self._is_quantity), returned

    def _holds_ratings(self, values: Floats) -> bool:
        """Where the name does not tell: ratings keep to a short scale, and unlike quantities they are seldom 1."""
        if self._is_rating or is_quantity(self._value_name or ""):
            return self._is_rating and len(values) > 0
        return len(values) >= 20 and 0 <= values.min() < values.max() <= 10 and bool(np.median(values) > 1)

    def _count_events(self, events: list[str]) -> None:
        for event, count in Counter(events).items():
            if event in self._events or event in self._liked_events or len(self._events) < _MAX_EVENT_NAMES:
                self._events[event] += count

    def notes(self) -> list[str]:
        """Once every row has been judged."""
        if self._liked_events and not self._liked_events & self._events.keys():
            raise InvalidInput(
                f"No row has an event that --positive-events names. There are: {listed(self._events)}. "
                "Name one of these, or another column with --event-col."
            )
        notes = []
        if self._unrated:
            notes.append(f"{self._unrated:,} rows have no {self._value_name!r}, and count as only seen.")
        if self._value_name and self._is_quantity and not is_quantity(self._value_name):
            notes.append(f"Any {self._value_name!r} above 0 counts as liked. If it is a rating, pass --min-value.")
        liked = [event for event in self._events if event and event not in _RETURNS | _DISLIKES]
        if len(liked) > 1 and not self._liked_events:
            counts = ", ".join(f"{event} ({self._events[event]:,})" for event in liked)
            notes.append(f"These events all count as liked: {counts}. --positive-events narrows them.")
        return notes
