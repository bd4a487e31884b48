"""The table within a grid: its header, and its rows without the titles, notes and totals around them."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, count, islice
from typing import Any

import numpy as np
import numpy.typing as npt

from multifr.data.arrays import Ints, Mask
from multifr.errors import InvalidInput
from multifr.importing.columns import ColumnFinder, listed
from multifr.importing.grid import (
    BLOCK_ROWS,
    HEADER_WITHIN_ROWS,
    Block,
    Cell,
    Columns,
    Grid,
    Row,
    blocks_of,
    is_blank,
    rows_of,
    shown,
)
from multifr.importing.lines import filled_in
from multifr.importing.names import plain
from multifr.importing.options import Options
from multifr.importing.platforms import platform_of
from multifr.importing.values import CellReader

Skip = Callable[[str, int], None]
"""Called with a reason and a row's number."""

EMPTY_ROW = "empty row"
_CHUNK_CELLS = 400_000
_CHUNK_ITEMS = 2000
_SAMPLE_ROWS = 5000
_FOOTER_WITHIN_ROWS = 20
_TOTALS = {"total", "totals", "grandtotal", "subtotal", "sum", "summe", "gesamt", "gesamtergebnis", "totalgeneral"}
_RULE = re.compile(r"\s*-{2,}[-+\s]*")


class Chunk:
    """Some rows of a table, by column."""

    def __init__(self, table: "Table", numbers: Ints, columns: Sequence[list[Cell]]) -> None:
        self.table, self.numbers, self.columns = table, numbers, columns
        self._distinct: dict[int, tuple[list[Cell], Ints]] = {}
        self.with_plain_ids: set[int] = set()

    def __len__(self) -> int:
        return len(self.numbers)

    def only(self, keep: Mask) -> "Chunk":
        kept = keep.tolist()
        return Chunk(self.table, self.numbers[keep], [list(compress(cells, kept)) for cells in self.columns])

    def rows(self) -> list[Row]:
        return list(zip(*self.columns, strict=True))

    def distinct(self, column: int) -> tuple[list[Cell], Ints]:
        """The column's different cells, and each row's place among them."""
        if column not in self._distinct:
            places: dict[Cell, int] = defaultdict(count().__next__)
            codes = np.fromiter(map(places.__getitem__, self.columns[column]), np.intp, len(self))
            self._distinct[column] = list(places), codes
        return self._distinct[column]

    def read(self, column: int, convert: Callable[[Cell], Any], dtype: Any = object) -> npt.NDArray[Any]:
        """Converts each distinct cell once. `convert` raises ValueError with the rest of a sentence about the cell."""
        cells, codes = self.distinct(column)
        converted: list[Any] = []
        try:
            for cell in cells:
                converted.append(convert(cell))
        except ValueError as error:
            place = self.table.grid.place(int(self.numbers[np.argmax(codes == len(converted))]))
            raise InvalidInput(f"{place}: {shown(cell)} in {self.table.header[column]!r} {error}") from error
        return np.fromiter(converted, dtype, len(converted))[codes]

    def ids(self, column: int, reader: CellReader, slowly: Callable[[], npt.NDArray[Any]]) -> npt.NDArray[Any]:
        cells = self.columns[column]
        if not reader.are_plain_ids(cells):
            return slowly()
        self.with_plain_ids.add(column)
        return np.fromiter(cells, object, len(cells))


class Table:
    def __init__(self, grid: Grid, header: Row, header_number: int, finder: ColumnFinder) -> None:
        self.grid = grid
        self._short_rows = finder.options.short_rows
        # Descriptions and vectors make an item's row large.
        self._chunk_rows = _CHUNK_ITEMS if finder.kind == "items" else _CHUNK_CELLS // len(header)
        self.header = ["" if cell is None else str(cell).strip() for cell in header]
        self.header_number = header_number
        self.platform = platform_of(self.header, finder.kind)
        self.layout = finder.layout(self.header, self.platform)
        self._id_column = self.layout.id_column(finder.sides[0]) or 0
        self._named_width = max(column for column, name in enumerate(self.header) if name) + 1
        self._plain_header = list(map(plain, self.header))
        self._header_cells = {cell for cell in header if not is_blank(cell)}

    @cached_property
    def sample(self) -> Chunk:
        """The first rows, which settle what the header leaves open."""
        return next(self.chunks(lambda _reason, _number: None, min(self._chunk_rows, _SAMPLE_ROWS)))

    def cells(self, column: int) -> Iterator[Cell]:
        """A column from its start, for a cell whose meaning depends on the others."""
        for chunk in self.chunks(lambda _reason, _number: None):
            yield from chunk.columns[column]

    def chunks(self, skip: Skip, size: int | None = None) -> Iterator[Chunk]:
        numbers: list[Sequence[int]] = []
        columns: list[list[Cell]] = [[] for _ in self.header]
        for block in self._body(skip):
            more_numbers, more_columns = self._by_column(block, skip)
            numbers.append(more_numbers)
            for cells, more in zip(columns, more_columns, strict=False):
                cells += more
            if len(columns[0]) >= (size or self._chunk_rows):
                yield Chunk(self, _joined(numbers), columns)
                numbers, columns = [], [[] for _ in self.header]
        yield Chunk(self, _joined(numbers), columns)

    def _body(self, skip: Skip) -> Iterator[Block]:
        """What stands between the header and the footer."""
        blocks = self.grid.blocks()
        top = list(rows_of(islice(blocks, HEADER_WITHIN_ROWS // BLOCK_ROWS + 1)))
        for number, row in (entry for entry in top if entry[0] < self.header_number):
            skip("above the header" if _filled(row) else EMPTY_ROW, number)
        below = blocks_of(entry for entry in top if entry[0] > self.header_number)
        held: deque[Block] = deque()
        for block in filled_in(chain(below, blocks), self.header, self.platform):
            held.append(block)
            if len(held) > _FOOTER_WITHIN_ROWS // BLOCK_ROWS + 2:
                yield held.popleft()
        last = list(rows_of(iter(held)))
        if not self.grid.header:
            self._drop_footer(last, skip)
        yield from blocks_of(iter(last))

    def _drop_footer(self, entries: list[tuple[int, Row]], skip: Skip) -> None:
        while entries:
            number, row = entries[-1]
            filled = [cell for cell in row if not is_blank(cell)]
            if not filled:
                skip(EMPTY_ROW, number)
            elif plain(filled[0]) in _TOTALS:
                skip("totals row", number)
            elif len(self.header) > 1 and _is_lone_prose(row) and self._is_set_apart(entries):
                skip("note below the table", number)
            else:
                return
            entries.pop()

    def _is_set_apart(self, entries: Sequence[tuple[int, Row]]) -> bool:
        """Whether the last row, a lone piece of prose, is no id. A spreadsheet pads its notes to the table's width."""
        row = entries[-1][1]
        if len(row) < len(self.header) or any(plain(str(cell).partition(":")[0]) in _TOTALS for cell in row):
            return True
        above = (row for _, row in reversed(entries[-_FOOTER_WITHIN_ROWS:]) if not _is_lone_prose(row))
        return next((not _filled(row) for row in above), False)

    def _by_column(self, block: Block, skip: Skip) -> tuple[Sequence[int], Sequence[Sequence[Cell]]]:
        """Without the rows that are no data."""
        width, id_column, names, first = len(self.header), self._id_column, self._header_cells, self.header_number + 1
        columns: Sequence[Sequence[Cell]] = ()
        if isinstance(block[1], Columns):
            columns = block[1].cells
        elif set(map(len, block[1])) == {width}:
            columns = list(zip(*block[1], strict=True))
        if block[0][0] > first and len(columns) == width and names.isdisjoint(columns[id_column]):
            return block[0], columns
        numbers, rows = [], []
        for number, row in zip(*block, strict=True):
            if len(row) != width or row[id_column] in names or number == first:
                if reason := self._not_data(number, row):
                    skip(reason, number)
                    continue
                row = self._fitted(number, row)
            numbers.append(number)
            rows.append(row)
        return numbers, list(zip(*rows, strict=True))

    def _not_data(self, number: int, row: Row) -> str | None:
        if all(map(is_blank, row)):
            return EMPTY_ROW
        if row[0] is not None and str(row[0]).startswith("# "):
            return "comment"
        if all(_RULE.fullmatch(str(cell)) for cell in row):
            return "line of dashes"
        names = list(map(plain, row))
        if names != self._plain_header and sorted(names) == sorted(self._plain_header):
            raise InvalidInput(
                f"{self.grid.place(number)}: this header has the columns in another order. Split the file here."
            )
        return "repeated header" if names == self._plain_header else None

    def _fitted(self, number: int, row: Row) -> Row:
        width = len(self.header)
        if len(row) < self._named_width and not self._short_rows:
            remedy = "Complete the line, or pass --short-rows if the empty cells at its end are left out."
        elif not all(map(is_blank, row[width:])):
            remedy = "Put quotes around a value that holds the separator, or check --separator."
        else:
            return [*row[:width], *[None] * (width - len(row))]
        raise InvalidInput(f"{self.grid.place(number)}: {width} fields were expected, not {len(row)}. {remedy}")


def _joined(parts: Sequence[Sequence[int]]) -> Ints:
    arrays = (np.arange(part.start, part.stop) if isinstance(part, range) else np.array(part, int) for part in parts)
    return np.concatenate([np.zeros(0, int), *arrays])


def _is_lone_prose(row: Row) -> bool:
    cell = next(cell for cell in row if not is_blank(cell)) if _filled(row) == 1 else None
    return isinstance(cell, str) and (" " in cell.strip() or not any(map(str.isalnum, cell)))


def find_table(grids: Sequence[Grid], finder: ColumnFinder, options: Options) -> Table:
    found = [(grid, *header) for grid in grids if (header := _find_header(grid, finder, options))]
    if len(found) > 1:
        sheets = "; ".join(grid.name for grid, *_ in found)
        raise InvalidInput(f"Several sheets could be meant: {sheets}. Choose one with --sheet.")
    if found:
        return Table(*found[0], finder)
    grid = grids[0]
    rows = [row for _, row in islice(grid.rows(), HEADER_WITHIN_ROWS)]
    closest = options.columns or grid.header or max(rows, key=lambda row: (finder.known_names(row), len(row)))
    lacking = finder.lacking(closest) or finder.sides
    sought = " or ".join(
        f"column {name!r}" if (name := getattr(options, f"{side}_col")) else f"{side} id column" for side in lacking
    )
    remedy = f"Name it with {' and '.join(f'--{side}-col' for side in lacking)}"
    if "user" in lacking and finder.kind == "interactions":
        remedy += " (or, if all are guests, their visit or order with --session-col)"
    if not grid.header and not options.columns:
        remedy += f" or, if the file has no header, name all columns in order: --columns {','.join(finder.sides)},..."
    raise InvalidInput(f"{grid.name} has no {sought} among {listed(closest)}. {remedy}.")


def _find_header(grid: Grid, finder: ColumnFinder, options: Options) -> tuple[Row, int] | None:
    """The names, and the number of the row that they stand in, or 0."""
    if given := options.columns or grid.header:
        return None if finder.lacking(given) else (given, 0)
    rows = list(islice(grid.rows(), HEADER_WITHIN_ROWS))
    widest = max(_filled(row) for _, row in rows)
    candidates = [(row, n) for n, row in rows if not finder.lacking(row) and not _has_numeric_ids(row, options)]
    # A title such as "Product", or a detail such as "Customer: all", is narrow or has the vaguer name.
    return min(candidates, key=lambda found: (2 * _filled(found[0]) <= widest, finder.doubt(found[0])), default=None)


def _has_numeric_ids(row: Row, options: Options) -> bool:
    """`--user-col 1` on a file without a header must not make a header of the first row that holds a 1."""
    named = [name for name in (options.user_col, options.item_col) if name]
    return bool(named) and all(plain(cell).isdigit() for cell in row if not is_blank(cell))


def _filled(row: Row) -> int:
    return sum(not is_blank(cell) for cell in row)
