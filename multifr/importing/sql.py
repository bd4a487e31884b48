"""Names and values, as a query and a message spell them."""

from collections.abc import Iterable

LINE = "_line"
"""The column of the table `file` that says where each row stood."""


def quoted(*path: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in path)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    return ", ".join(map(literal, sorted(texts)))


def shown(cell: object) -> str:
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:60] + "...")


def listed(cells: Iterable[str]) -> str:
    names = [shown(cell) for cell in cells if cell.strip()]
    return ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
