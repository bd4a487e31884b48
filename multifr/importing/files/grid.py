"""What every format comes down to: numbered rows of cells, which can be read more than once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Cell = Any
"""Text, None, a number, a bool, a date or time, or a tuple of these. It can be hashed."""

Row = Sequence[Cell]
Rows = Iterator[tuple[int, Row]]

HEADER_WITHIN_ROWS = 100


class Record(tuple[tuple[str, Cell], ...]):
    """An object within an array, as its names and values."""


@dataclass(frozen=True)
class Grid:
    """`unit` is what messages call a row. `header` is given by formats that keep it apart from the rows."""

    name: str
    format: str
    unit: str
    rows: Callable[[], Rows]
    about_rows: int
    header: Sequence[str] = ()

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


def is_blank(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def shown(cell: Cell) -> str:
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:60] + "...")
