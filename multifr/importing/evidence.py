"""What a column's name leaves open, settled by the first rows."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import median

from multifr.data.event_types import MEANINGS, RATING, UNTYPED, stored_type
from multifr.errors import InvalidInput
from multifr.importing.columns import Layout, listed
from multifr.importing.grid import Cell, Row, is_blank
from multifr.importing.names import LISTS, OTHER_DATES, bare, essential_names
from multifr.importing.options import Kind, Options
from multifr.importing.times import TimeReader
from multifr.importing.values import CellReader

Known = Callable[[str, Sequence[str]], float]
"""Of some ids of a side, "user" or "item": the share that is stored, or their share of what is stored if larger."""

_ENOUGH_ROWS = 20
_DATES_TRIED = 100
_WRITTEN_DATE = re.compile(r"(?=.*\D).{0,20}\b(19|20)\d\d(\b|\d{4}T)")
_TIME_WORD = re.compile(r"time|date|stamp|epoch|(\b|_)(at|ts|ms|dt|dat|day)\b", re.IGNORECASE)
_NO_ORDER_STATUS = {"view", "click", "like", "dislike", "impression", RATING}


class Evidence:
    """Each method amends `layout`."""

    def __init__(self, header: Sequence[str], rows: Sequence[Row], layout: Layout, options: Options) -> None:
        self._header, self._rows, self._layout, self._options = header, rows, layout, options

    def settle(self, kind: Kind, known: Known) -> None:
        for side in ("user", "item"):
            if side in self._layout.roles and not getattr(self._options, f"{side}_col"):
                self._choose_key(kind, side, known)
        if kind == "interactions":
            self._doubt_sessions()
            self._find_types()
            self._find_loans()
            self._find_time()
            self._find_ratings()
            self._place_total()
        self._find_counts()
        self._find_lists()

    def _cells(self, column: int) -> list[Cell]:
        return [row[column] for row in self._rows if not is_blank(row[column])]

    def _read(self, column: int, convert: Callable[[CellReader, Cell], Cell]) -> list[Cell]:
        """The distinct cells that are not missing, or none if one cannot be read so."""
        cells = dict.fromkeys(self._cells(column))
        reader = CellReader(self._header[column], self._options, lambda: iter(cells))
        with suppress(ValueError):
            return [value for cell in cells if (value := convert(reader, cell)) is not None]
        return []

    def _unused(self) -> list[int]:
        return sorted(set(range(len(self._header))) - self._layout.used() - self._layout.ignored)

    def _describes_a_member(self, column: int) -> bool:
        """Whether many users, or many items, keep to one value in it beside different partners, and none departs."""
        user, item = (self._layout.id_column(side) or 0 for side in ("user", "item"))
        for member, partner in ((user, item), (item, user)):
            values, partners = defaultdict(set), defaultdict(set)
            for row in self._rows:
                values[row[member]].add(row[column])
                partners[row[member]].add(row[partner])
            steady = all(len(found) == 1 for member_id, found in values.items() if not is_blank(member_id))
            if steady and sum(len(found) > 1 for found in partners.values()) >= _ENOUGH_ROWS:
                return True
        return False

    def _choose_key(self, kind: Kind, side: str, known: Known) -> None:
        """One platform's files may have both an id and an e-mail or SKU. The stored ids show which is the key."""
        names, (usual,) = set().union(*essential_names(kind)[side]), self._layout.roles[side]
        others = [column for column in self._unused() if bare(self._header[column]) in names]
        if not others or known(side, self._read(usual, CellReader.id)):
            return
        share, best = max((known(side, self._read(column, CellReader.id)), column) for column in others)
        if share >= 0.5:
            self._layout.roles[side] = [best]
            self._layout.notes.append(
                f"The stored {side} ids are those of {self._header[best]!r}, not {self._header[usual]!r}, "
                f"so that is read as the id. --{side}-col names another."
            )

    def _doubt_sessions(self) -> None:
        """A visit number that most customers share counts each one's visits, and tells no guests apart."""
        roles, customers = self._layout.roles, defaultdict(set)
        if "user" in roles and "session" in roles and not self._options.session_col:
            (user,), (session,) = roles["user"], roles["session"]
            for row in self._rows:
                if not is_blank(row[user]) and not is_blank(row[session]):
                    customers[row[session]].add(row[user])
            if sum(map(len, customers.values())) > 3 * len(customers):
                self._layout.move(session, "session", None)

    def _types(self, column: int) -> set[str]:
        return set(map(stored_type, self._read(column, CellReader.text)))

    def _find_types(self) -> None:
        roles = self._layout.roles
        for column in list(roles.get("status", ())):
            if self._types(column) & _NO_ORDER_STATUS or "purchased" in map(bare, self._cells(column)):
                self._layout.move(column, "status", "event type")
        for column in list(roles.get("event", ())):
            if self._types(column) & MEANINGS.keys() - {UNTYPED}:
                self._layout.move(column, "event", "event type")

    def _find_loans(self) -> None:
        """Where most rows have a date of return, things are lent or rented, and coming back is no refund."""
        for column in list(self._layout.roles.get("undone", ())):
            if "return" in bare(self._header[column]) and self._holds_dates(column, 0.5):
                self._layout.move(column, "undone", None)

    def _find_time(self) -> None:
        if "time" in self._layout.roles:
            return
        found = [column for column in self._unused() if self._holds_dates(column, 0.9)]
        found = [column for column in found if not self._describes_a_member(column)]
        if len(found) == 1:
            self._layout.roles["time"] = found
        elif found:
            self._layout.notes.append(f"These columns all hold dates: {listed(self._header[c] for c in found)}.")

    def _holds_dates(self, column: int, share: float) -> bool:
        """45322 or 1.2.24 could be anything, so their column's name must hint at a time. A few cells may be bad."""
        name, cells = self._header[column], self._cells(column)
        if len(cells) <= share * len(self._rows) or OTHER_DATES.search(bare(name)):
            return False
        tried = cells[:_DATES_TRIED]
        likely = [cell for cell in tried if _TIME_WORD.search(name) or _WRITTEN_DATE.match(str(cell).strip())]
        orders = [self._options.time_format] if self._options.time_format else ["day-first", "month-first"]
        return any(_count_times(likely, replace(self._options, time_format=o)) > 0.7 * len(tried) for o in orders)

    def _find_ratings(self) -> None:
        """An overlooked rating would make a like of every dislike."""
        roles = self._layout.roles
        if "value" in roles or "positive" in roles:
            return
        numeric = [c for c in self._unused() if not bare(self._header[c]).endswith("id") and self._read(c, _number)]
        if any(RATING in self._types(column) for column in roles.get("event type", ())):
            if len(numeric) > 1:
                columns = listed(self._header[column] for column in numeric)
                raise InvalidInput(f"The ratings could be any of the columns {columns}. Choose with --value-col.")
            found = numeric
        else:
            plain_log = roles.keys().isdisjoint(("event type", "order", "price", "total", "revenue", "clicked"))
            found = [column for column in numeric if plain_log and self._looks_rated(column)]
        if len(found) == 1:
            roles["value"] = found

    def _looks_rated(self, column: int) -> bool:
        """Marks out of 5 or 10, of which the higher are the commoner."""
        marks = set(self._read(column, _number))
        top = max(marks)
        on_a_scale = top in (5, 10) and min(marks) >= 0 and all(2 * mark % 1 == 0 for mark in marks)
        if not on_a_scale or len(marks) < 4 or len(self._rows) < _ENOUGH_ROWS:
            return False
        reader = CellReader(self._header[column], self._options, partial(iter, self._cells(column)))
        given = [mark for mark in map(reader.number, self._cells(column)) if mark is not None]
        return median(given) > top / 2 and not self._describes_a_member(column)

    def _place_total(self) -> None:
        """A total is each line's revenue, unless no order has two different ones."""
        roles = self._layout.roles
        if "total" in roles and "revenue" not in roles:
            (total,), totals = roles["total"], defaultdict(list)
            order = roles.get("order") or [self._layout.id_column("user") or 0, *roles.get("time", ())]
            for row in self._rows:
                totals[tuple(row[column] for column in order)].append(row[total])
            several = [{cell for cell in cells if not is_blank(cell)} for cells in totals.values() if len(cells) > 1]
            if not several or max(map(len, several)) > 1:
                self._layout.move(total, "total", "revenue")
        for lesser in [role for role in ("revenue", "price", "total") if role in roles][1:]:
            del roles[lesser]

    def _find_counts(self) -> None:
        """Beside a count of what is available, "unavailable" counts units too, and says nothing of the item."""
        bearings = {} if self._options.available_col else self._layout.bearings
        largest = {column: max(self._read(column, _number), default=-1) for column in bearings}
        counted = [column for column, bearing in bearings.items() if bearing == "available" and largest[column] > 1]
        bearings |= dict.fromkeys(counted, "count")
        for column, bearing in list(bearings.items()):
            if bearing == "sold out" and largest[column] >= (0 if counted else 2):
                del bearings[column]

    def _find_lists(self) -> None:
        for (side, _), column in self._layout.groups.items():
            if side == "item" and column not in self._layout.separators:
                self._layout.separators[column] = self._separator(column)

    def _separator(self, column: int) -> str:
        """Commas part labels if what follows one also comes first elsewhere, as "Inc." in "Acme, Inc." does not."""
        name, cells = self._header[column], {cell for cell in self._cells(column) if isinstance(cell, str)}
        if name.endswith(":token_seq"):
            return " "
        if any("|" in cell for cell in cells):
            return "|"
        lists = [[label.strip().casefold() for label in cell.split(",")] for cell in cells]
        firsts = {labels[0] for labels in lists}
        recurring = [not firsts.isdisjoint(labels[1:]) for labels in lists if len(labels) > 1]
        return "," if recurring and (bare(name) in LISTS or 2 * sum(recurring) >= len(recurring)) else "|"


def _number(reader: CellReader, cell: Cell) -> float | None:
    return None if isinstance(cell, bool) else reader.number(cell)


def _count_times(cells: Sequence[Cell], options: Options) -> int:
    reader, count = TimeReader(CellReader("", options, partial(iter, cells)), options, partial(iter, cells)), 0
    for cell in cells:
        with suppress(ValueError):
            count += reader.seconds(cell) is not None
    return count
