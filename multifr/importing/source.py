"""What every format comes down to: the table `file` in the workspace, and its columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from multifr.importing.names import bare
from multifr.importing.report import Skipped
from multifr.importing.sql import LINE, quoted
from multifr.store.imports.workspace import Workspace

FieldPath = tuple[str, ...]


@dataclass(frozen=True)
class Column:
    """A column, or a field within one. `array` is the path of the list whose records hold it."""

    path: FieldPath
    is_list: bool = False
    array: FieldPath = ()
    known_as: str = field(default="", compare=False)

    @cached_property
    def name(self) -> str:
        return ".".join(self.path)

    @cached_property
    def key(self) -> str:
        """What the usual names are compared with."""
        return self.known_as or bare(".".join(self.path[len(self.array) :]))

    @property
    def sql(self) -> str:
        """Once its array has been unnested under its own last name."""
        return quoted(*self.path[max(len(self.array) - 1, 0) :])

    @property
    def first_sql(self) -> str:
        """In its array's first record."""
        return f"{quoted(*self.array)}[1].{quoted(*self.path[len(self.array) :])}" if self.array else self.sql


@dataclass
class Source:
    """`unit` is what messages call a row."""

    workspace: Workspace
    name: str
    format: str
    unit: str
    skipped: dict[str, Skipped] = field(default_factory=dict)
    has_own_header: bool = True
    """Whether the names are sure, and not just a text file's first row."""

    @cached_property
    def columns(self) -> list[Column]:
        table = self.workspace.connection.sql(f"SELECT * EXCLUDE ({LINE}) FROM file")
        return [leaf for name, kind in zip(table.columns, table.types, strict=True) for leaf in _leaves((name,), kind)]

    @cached_property
    def rows(self) -> int:
        return self.workspace.number("SELECT count(*) FROM file")

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def table(self, array: FieldPath = (), rows: int | None = None) -> str:
        """The file or its first rows, with a row for each element of the array."""
        table = "file" if rows is None else f"(FROM file LIMIT {rows})"
        return unnested(array, quoted(*array), table) if array else table

    def cells(self, column: Column, rows: int | None = None) -> str:
        """A subquery of each `text` in the column, or in its first rows, and its line."""
        return f"(SELECT {LINE}, as_text({column.sql}) AS text FROM {self.table(column.array, rows)})"

    def distinct(self, column: Column, rows: int | None = None, most: int = 5000) -> list[str]:
        """In the order in which they first come."""
        found = f"SELECT text FROM {self.cells(column, rows)} WHERE text != '' GROUP BY text ORDER BY min({LINE}), text"
        return [text for (text,) in self.workspace.run(f"{found} LIMIT {most}")]


def unnested(array: FieldPath, elements: str, table: str) -> str:
    """A subquery in which the array's last name stands for each of the elements."""
    each = f"unnest({elements}) as {quoted(array[-1])}"
    return f"(select * replace ({each}) from {table})" if len(array) == 1 else f"(select *, {each} from {table})"


def _leaves(path: FieldPath, kind: Any, array: FieldPath = ()) -> Iterator[Column]:
    if kind.id == "struct":
        for name, child in kind.children:
            yield from _leaves((*path, name), child, array)
    elif kind.id == "list" and not array and kind.children[0][1].id == "struct":
        yield from _leaves(path, kind.children[0][1], path)
    else:
        yield Column(path, kind.id in ("list", "array"), array)


def unique_names(names: Iterable[str]) -> list[str]:
    """SQL tells no two names apart that differ only in case."""
    found = {LINE: LINE}
    for place, given in enumerate(names, 1):
        name = base = given.replace("\0", "").strip() or f"column {place}"
        for copy in range(2, len(found) + 2):
            name = f"{base} ({copy})" if name.lower() in found else name
        found[name.lower()] = name
    return list(found.values())[1:]
