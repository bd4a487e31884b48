"""A query for each platform whose exports the usual names would misread. The fields that it leaves out go by those.

A file's first line names the platform, the kind, and the columns by which the export is known. Then comes a field a
line. "A|B" stands for whichever column the export has. One that it lacks is null, or true if the name ends in |*.
A field of groups is used only where an option asks for that column.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from multifr.importing.names import plain
from multifr.importing.source import Column

_NAME = re.compile(r'"([^"]+)"')


@dataclass(frozen=True)
class Expression:
    sql: str
    columns: Sequence[Column]


@dataclass(frozen=True)
class Platform:
    """With the file's own names for the columns. `rows` is what follows FROM."""

    name: str = ""
    kind: str = ""
    fields: dict[str, Expression] = field(default_factory=dict)
    rows: str = "file"


@cache
def _queries() -> list[str]:
    return [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.sql"))]


def platforms_of(columns: Sequence[Column], ignored: Sequence[Column] = ()) -> Iterator[Platform]:
    by_name = {
        name: column for column in reversed(columns) for name in (column.key, plain(column.name)) if not column.array
    }

    def find(names: str) -> Column | None:
        return next((by_name[name] for name in map(plain, names.split("|")) if name and name in by_name), None)

    def resolved(sql: str, without: Sequence[Column]) -> Expression:
        found = {names: column for names in _NAME.findall(sql) if (column := find(names)) and column not in without}
        absent = {True: "true", False: "null::text"}
        text = _NAME.sub(lambda name: found[name[1]].sql if name[1] in found else absent[name[1][-1] == "*"], sql)
        return Expression(text, list(found.values()))

    for query in _queries():
        title, _, select = query.partition("\nselect\n")
        name, _, rest = title.removeprefix("-- ").partition(": ")
        if all(map(find, _NAME.findall(rest))):
            items, _, rows = select.partition("\nfrom ")
            parts = (line.strip(" ,").rpartition(" as ") for line in items.splitlines())
            fields = {target.strip('"'): resolved(sql, ignored) for sql, _, target in parts}
            present = {target: each for target, each in fields.items() if each.columns or "null::text" not in each.sql}
            yield Platform(name, rest.partition(" ")[0], present, resolved(rows.strip(), ()).sql)
