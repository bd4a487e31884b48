"""What each row of interactions was: its type, and whether it is liked, only seen, or a return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import numpy.typing as npt

from multifr.data.arrays import Floats, Mask
from multifr.data.event_types import IMPRESSION, MEANINGS, PURCHASE, RATING, RETURN, UNTYPED, meaning, stored_type
from multifr.errors import InvalidInput
from multifr.importing.columns import listed
from multifr.importing.grid import Cell
from multifr.importing.names import COUNTS, bare, is_quantity, is_rating, plain
from multifr.importing.options import Options
from multifr.importing.table import Chunk, Table
from multifr.importing.values import CellReader, storable
from multifr.store.rows import MAX_EVENT_TYPE_LENGTH

# Beside the words for a return, these statuses say that an order came to nothing.
_FAILED = {"failed", "declined", "denied", "rejected", "expired", "trash", "checkoutdraft", "fullyrefunded"}
# Seen, but no opinion, so it withdraws no like.
_UNRATED = "unrated"
_NOT_POSITIVE = [name for name, known in MEANINGS.items() if not known.positive]
_MAX_EVENT_NAMES = 20
_LARGEST_RATING = 10


@dataclass
class Verdicts:
    """A row that is `undone` is a purchase that was cancelled or refunded. NaN stands for no value."""

    event_type: npt.NDArray[np.object_]
    value: Floats
    positive: Mask
    returned: Mask
    undone: Mask


class EventJudge:
    def __init__(self, table: Table, readers: Mapping[int, CellReader], options: Options) -> None:
        self._table, self._roles, self._readers = table, table.layout.roles, readers
        self._min_value = options.min_value
        self._liked_events = {_word(name) for spec in options.positive_events for name in spec.split(",")}
        self._typed = [column for role in ("event type", "event") for column in self._roles.get(role, ())]
        self._events: set[str] = set()
        self._unrated = 0
        self._value_name = table.header[self._roles["value"][0]] if "value" in self._roles else None
        name = self._value_name or ""
        self._is_rating = is_rating(name)
        self._is_quantity = not self._is_rating and (is_quantity(name) or options.min_value is None)
        if options.min_value is not None and (self._value_name is None or not np.isfinite(options.min_value)):
            raise InvalidInput(f"--min-value needs a number, and --value-col with one of: {listed(table.header)}.")
        if self._liked_events and table.layout.event_column is None:
            raise InvalidInput(f"--positive-events needs --event-col with one of: {listed(table.header)}.")

    def judge(self, chunk: Chunk, ordered: Mask) -> Verdicts:
        """`ordered` marks the rows that have an order id."""
        nothing = np.zeros(len(chunk), np.bool_)
        row = Verdicts(np.full(len(chunk), UNTYPED, object), self._values(chunk), ~nothing, nothing, nothing.copy())
        self._by_event(chunk, row)
        untyped = row.event_type == UNTYPED
        self._by_value(chunk, row, untyped)
        self._by_flags(chunk, row, ordered)
        row.undone &= ~row.returned
        row.positive &= ~row.returned & ~row.undone
        row.event_type[untyped & row.undone] = PURCHASE
        row.event_type[untyped & ordered & row.returned] = RETURN
        row.event_type[(row.event_type == UNTYPED) & ordered] = PURCHASE
        # A return's value is the number of units that came back.
        row.value[row.returned] = np.abs(row.value[row.returned]) if self._is_quantity else np.nan
        return row

    def _values(self, chunk: Chunk) -> Floats:
        for column in self._roles.get("value", ()):
            return chunk.read(column, self._readers[column].number, np.float64)
        return np.full(len(chunk), np.nan)

    def _by_event(self, chunk: Chunk, row: Verdicts) -> None:
        chosen = self._table.layout.event_column if self._liked_events else None
        for column in reversed(self._typed):
            types = chunk.read(column, partial(self._type, column))
            row.event_type = np.where(types == UNTYPED, row.event_type, types)
            row.returned |= types == RETURN
            if column != chosen:
                row.positive &= ~np.isin(types, _NOT_POSITIVE)
        for column in self._roles.get("status", ()):
            row.undone |= chunk.read(column, partial(self._has_failed, column), np.bool_)
        if chosen is not None:
            events = chunk.read(chosen, _word)
            row.positive &= np.isin(events, list(self._liked_events))
            found = set(events)
            self._events |= (found & self._liked_events).union(
                sorted(found)[: max(_MAX_EVENT_NAMES - len(self._events), 0)]
            )

    def _type(self, column: int, cell: Cell) -> str:
        """Of a column that may be about something else, only the known types count."""
        event_type = UNTYPED if isinstance(cell, tuple) else stored_type(self._readers[column].text(cell) or "")
        if column in self._roles.get("event type", ()):
            return storable(event_type, MAX_EVENT_TYPE_LENGTH)
        return event_type if event_type in MEANINGS else UNTYPED

    def _has_failed(self, column: int, cell: Cell) -> bool:
        word = plain(cell or "").removeprefix("wc")
        stands = self._table.layout.words.get(column, {}).get(word)
        return not stands if stands is not None else word in _FAILED or not meaning(stored_type(word)).positive

    def _by_value(self, chunk: Chunk, row: Verdicts, untyped: Mask) -> None:
        given, rated = ~np.isnan(row.value), row.event_type == RATING
        if self._is_quantity:
            counted = untyped | (row.event_type == PURCHASE) | is_quantity(self._value_name or "")
            row.returned |= counted & (row.value < 0)
            row.positive &= ~(counted & (row.value == 0))
        if self._min_value is None:
            if "positive" not in self._roles:
                self._require_no_ratings(row.value[given & rated], row.value[given], bool(untyped[given].all()))
            return
        # Beside ratings, the values of other events may be prices or seconds.
        judged = untyped | rated | (given & (self._is_rating or not self._has_rating_events))
        row.positive &= ~judged | (row.value >= self._min_value)
        if self._values_are_ratings:
            row.event_type[untyped & given & ~row.returned] = RATING
        unrated = judged & ~given & ~row.returned
        row.event_type[unrated] = _UNRATED
        self._unrated += int(unrated.sum())

    def _require_no_ratings(self, of_ratings: Floats, values: Floats, untyped: bool) -> None:
        """Where neither name nor type tells: ratings keep to a short scale, and unlike quantities are seldom 1."""
        on_a_scale = len(values) >= 20 and 0 <= values.min() < values.max() <= _LARGEST_RATING and np.median(values) > 1
        if self._is_rating or (on_a_scale and untyped and not is_quantity(self._value_name or "")):
            of_ratings = values
        if len(of_ratings):
            raise InvalidInput(
                f"{self._value_name!r} holds ratings, from {of_ratings.min():g} to {of_ratings.max():g} in the first "
                "rows. Give the lowest that counts as liked with --min-value; lower ones are stored as only seen. "
                "If they are counts, pass --min-value 1; if they are not the users' own ratings, --ignore-col."
            )

    @cached_property
    def _has_rating_events(self) -> bool:
        return any(self._type(column, cell) == RATING for column in self._typed for cell in self._table.cells(column))

    @cached_property
    def _values_are_ratings(self) -> bool:
        if self._is_rating or bare(self._value_name) in COUNTS:
            return self._is_rating
        return not (self._values(self._table.sample) > _LARGEST_RATING).any()

    def _by_flags(self, chunk: Chunk, row: Verdicts, ordered: Mask) -> None:
        def each(role: str, convert: Callable[[CellReader, Cell], object]) -> Mask:
            columns = self._roles.get(role, ())
            found = [chunk.read(column, partial(convert, self._readers[column]), np.bool_) for column in columns]
            return np.logical_or.reduce([np.zeros(len(chunk), np.bool_), *found])

        row.returned |= each("sign", CellReader.is_negative)
        # On an order's line, the flag says what became of that order.
        flagged = each("returned", CellReader.has_happened)
        row.returned |= flagged & ~ordered
        row.undone |= flagged | each("undone", CellReader.has_happened)
        if self._is_quantity and (columns := self._roles.get("units undone")):
            units = sum(np.abs(np.nan_to_num(chunk.read(c, self._readers[c].number, np.float64))) for c in columns)
            row.undone |= units >= np.where(row.value > 0, row.value, 1)
        passed_over = each("clicked", _is_no)
        row.event_type[passed_over & (row.event_type == UNTYPED)] = IMPRESSION
        row.positive &= ~passed_over & ~each("positive", _is_no)

    def notes(self) -> list[str]:
        """Once every row has been judged."""
        if self._liked_events and not self._liked_events & self._events:
            raise InvalidInput(
                f"No row has an event that --positive-events names. There are: {listed(sorted(self._events))}. "
                "Name one of these, or another column with --event-col."
            )
        notes = []
        if self._unrated:
            notes.append(f"{self._unrated:,} rows have no {self._value_name!r}, and count as only seen.")
        if self._value_name and self._is_quantity and not is_quantity(self._value_name) and not self._typed:
            notes.append(f"Any {self._value_name!r} above 0 counts as liked. If it is a rating, pass --min-value.")
        return notes


def _word(cell: Cell) -> str:
    return stored_type("" if cell is None else plain(cell))


def _is_no(reader: CellReader, cell: Cell) -> bool:
    return reader.flag(cell) is False
