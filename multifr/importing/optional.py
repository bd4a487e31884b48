"""The fields that an import can do without: orders and revenue, and items' descriptions, dates, vectors and numbers."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from html.parser import HTMLParser
from typing import Any

import numpy as np
import numpy.typing as npt
from pydantic import TypeAdapter, ValidationError

from multifr.data.arrays import Floats
from multifr.data.event_types import MEANINGS, PURCHASE, RETURN, UNTYPED
from multifr.importing.grid import Cell, shown
from multifr.importing.judging import Verdicts
from multifr.importing.names import is_quantity
from multifr.importing.options import Options
from multifr.importing.table import Chunk, Table
from multifr.importing.times import TimeReader
from multifr.importing.values import CellReader, storable
from multifr.store.items.contents import packed
from multifr.store.rows import MAX_DESCRIPTION_LENGTH, MAX_MAGNITUDE, MAX_REVENUE, Vector

_UNPAID = [name for name in MEANINGS if name not in (UNTYPED, PURCHASE, RETURN)]
_VECTOR = TypeAdapter(Vector)


class OptionalFields:
    """A cell that cannot be read stops the import only if its column was named, by an option or as in the API."""

    def __init__(self, table: Table, readers: Mapping[int, CellReader], options: Options) -> None:
        self._table, self._readers, self._options = table, readers, options
        self._column = {role: columns[0] for role, columns in table.layout.roles.items()}
        self._faults: dict[int, str] = {}
        self._dimensions: int | None = None
        self._times = {
            column: TimeReader(readers[column], options, partial(table.cells, column))
            for column in table.layout.roles.get("created", ())
        }

    def _read(
        self, chunk: Chunk, column: int, convert: Callable[[Cell], Any], dtype: Any = object, instead: Any = None
    ) -> npt.NDArray[Any]:
        def leniently(cell: Cell) -> Any:
            try:
                return convert(cell)
            except ValueError as error:
                self._faults.setdefault(column, f"{shown(cell)} {error}")
                return instead

        return chunk.read(column, convert if column in self._table.layout.named else leniently, dtype)

    def _amounts(self, chunk: Chunk, column: int, limit: float) -> Floats:
        def amount(cell: Cell) -> float | None:
            if abs((number := self._readers[column].number(cell)) or 0) > limit:
                raise ValueError(f"is larger than {limit:g}. Mend it, or check that this is the right column.")
            return number

        return self._read(chunk, column, amount, np.float64)

    def ids(self, chunk: Chunk, role: str) -> npt.NDArray[Any]:
        """Of the order or the session, and "" for none."""
        if (column := self._column.get(role)) is None:
            return np.full(len(chunk), "", object)
        reader = self._readers[column]
        return chunk.ids(
            column, reader, lambda: self._read(chunk, column, lambda cell: reader.id(cell) or "", instead="")
        )

    def revenue(self, chunk: Chunk, rows: Verdicts) -> Floats:
        """An order's total is given whole here, and shared among its lines once all have been read."""
        role = next((role for role in ("revenue", "price", "total") if role in self._column), None)
        if role is None:
            return np.full(len(chunk), np.nan)
        amounts = np.abs(self._amounts(chunk, self._column[role], MAX_REVENUE))
        if role == "price":
            amounts = np.round(amounts * self._quantities(chunk), 9)
            amounts[amounts > MAX_REVENUE] = np.nan
        if self._column[role] not in self._table.layout.named and "event type" in self._column:
            # A view has a price too.
            amounts[np.isin(rows.event_type, _UNPAID)] = np.nan
        return np.where(rows.returned, -amounts, amounts) + 0.0

    def _quantities(self, chunk: Chunk) -> Floats:
        roles = self._table.layout.roles
        for column in (*roles.get("value", ()), *roles.get("sign", ())):
            if is_quantity(self._table.header[column]):
                return np.abs(np.nan_to_num(self._amounts(chunk, column, MAX_REVENUE), nan=1))
        return np.ones(len(chunk))

    def of_items(self, chunk: Chunk) -> dict[str, npt.NDArray[Any]]:
        fields = {}
        if (column := self._column.get("description")) is not None:
            fields["description"] = self._read(chunk, column, partial(_description, self._readers[column]))
        if (column := self._column.get("created")) is not None:
            fields["created_at"] = self._read(chunk, column, self._times[column].seconds, np.float64)
        if (column := self._column.get("vector")) is not None:
            fields["vector"] = self._read(chunk, column, partial(self._vector, self._readers[column]))
        return fields

    def numbers(self, chunk: Chunk) -> list[tuple[str, Floats]]:
        numbers = self._table.layout.numbers
        return [(name, self._amounts(chunk, column, MAX_MAGNITUDE)) for column, name in numbers.items()]

    def _vector(self, reader: CellReader, cell: Cell) -> str | None:
        """An array, or its numbers as text with any brackets around them."""
        parts = cell if isinstance(cell, tuple) else re.findall(r"[^\s,;|()\[\]{}]+", reader.text(cell) or "")
        if not parts:
            return None
        try:
            vector = _VECTOR.validate_python(list(map(float, parts)))
        except (ValueError, TypeError, OverflowError) as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else "not a list of numbers"
            raise ValueError(f"is no vector ({cause}). Mend it, or leave it empty.") from None
        self._dimensions = self._dimensions or len(vector)
        if len(vector) != self._dimensions:
            raise ValueError(f"has {len(vector):,} numbers, and the first vector {self._dimensions:,}. Mend either.")
        return packed(vector).hex()

    def notes(self) -> list[str]:
        return [
            f"Cells of {self._table.header[column]!r} that cannot be read were left out: {fault}"
            for column, fault in self._faults.items()
        ]


class _Text(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.parts.append("" if tag in ("a", "b", "em", "i", "span", "strong", "sub", "sup", "u") else " ")

    def handle_endtag(self, tag: str) -> None:
        self.handle_starttag(tag, None)

    def handle_data(self, data: str) -> None:
        if self.cdata_elem is None:
            self.parts.append(data)


def _description(reader: CellReader, cell: Cell) -> str | None:
    """Shops export it as HTML."""
    text = reader.text(" ".join(map(str, cell)) if isinstance(cell, tuple) else cell)
    if text and re.search(r"</\w+>|<br\b|<p>", text, re.IGNORECASE):
        page = _Text()
        page.feed(text)
        page.close()
        text = " ".join("".join(page.parts).split())
    return storable(text, MAX_DESCRIPTION_LENGTH) if text else None
