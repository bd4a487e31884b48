"""What every format comes down to: numbered rows of cells, which can be read more than once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

Cell = Any
"""Text, None, a number, a bool, a date or time, or a tuple of these. It can be hashed."""

Row = Sequence[Cell]
Rows = Iterator[tuple[int, Row]]
Block = tuple[Sequence[int], "Sequence[Row] | Columns"]
"""Some rows' numbers, and those rows."""

HEADER_WITHIN_ROWS = 100
# Few enough to stay in the processor's cache.
BLOCK_ROWS = 500


class Record(tuple[tuple[str, Cell], ...]):
    """An object within an array, as its names and values."""


@dataclass(frozen=True)
class Columns:
    """Rows of one width, kept as tables read them."""

    cells: Sequence[Sequence[Cell]]

    def __iter__(self) -> Iterator[Row]:
        return zip(*self.cells, strict=True)


@dataclass(frozen=True)
class Grid:
    """`unit` is what messages call a row. `header` is given by formats that keep it apart from the rows."""

    name: str
    format: str
    unit: str
    blocks: Callable[[], Iterator[Block]]
    about_rows: int
    header: Sequence[str] = ()

    def rows(self) -> Rows:
        return rows_of(self.blocks())

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


def rows_of(blocks: Iterator[Block]) -> Rows:
    return (entry for numbers, rows in blocks for entry in zip(numbers, rows, strict=True))


def blocks_of(rows: Rows) -> Iterator[Block]:
    while entries := list(islice(rows, BLOCK_ROWS)):
        yield [number for number, _ in entries], [row for _, row in entries]


def is_blank(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def shown(cell: Cell) -> str:
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:60] + "...")
