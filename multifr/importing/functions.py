"""The readers of values, as functions that a query can call. SQL reads the usual spellings, and Python the rest."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

from multifr.data.event_types import MEANINGS, PURCHASE, RETURN, UNTYPED, stored_type
from multifr.importing import statuses
from multifr.importing.names import plain
from multifr.importing.options import Options
from multifr.importing.query import LayoutQuery
from multifr.importing.source import Source
from multifr.importing.sql import literal
from multifr.importing.times import at_time
from multifr.importing.values import CellReader
from multifr.store.imports.workspace import Workspace
from multifr.store.rows import MAX_DESCRIPTION_LENGTH

_REMEMBERED_CELLS = 1 << 17
_UNPAID = MEANINGS.keys() - {UNTYPED, PURCHASE, RETURN}
# A spreadsheet's or a database's 7.0 is "7", and a list is JSON.
MACROS = r"""
    SET GLOBAL TimeZone = 'UTC';
    CREATE MACRO as_text(x) AS CASE
        WHEN regexp_matches(typeof(x), '^(JSON|STRUCT|MAP)|]$') THEN to_json(x) ->> '$'
        WHEN regexp_matches(typeof(x), '^(DOUBLE|FLOAT|DECIMAL)')
            THEN nullif(regexp_replace(x::TEXT, '\.0+$', ''), 'nan')
        ELSE x::TEXT END;
    CREATE MACRO first_address(x) AS
        nullif(regexp_replace(as_text(x), '(?s)^\["([^"]*)".*|\s*[,;|]\s*https?://.*|^\[\]$', '\1'), '');
    CREATE MACRO is_current(since, until) AS
        coalesce(try_cast(left(since::TEXT, 10) AS DATE) <= current_date, true)
        AND coalesce(try_cast(left(split_part(until::TEXT, '/', -1), 10) AS DATE) >= current_date, true)"""
_NUMBERS = count()


@dataclass(frozen=True)
class Fault:
    """`why` finishes a sentence that begins with the cell."""

    function: str
    cell: str
    why: str


class Functions:
    """Defines those that the query calls."""

    def __init__(self, source: Source, options: Options, query: LayoutQuery) -> None:
        self._source, self._options, self._query = source, options, query
        self.fault: Fault | None = None
        self.wordy_numbers: set[str] = set()
        self._in_doubt = ""
        self._cells = cells = CellReader("", options, self._beside_the_doubtful)
        number = self.usual_number("x::TEXT", "typeof(x) != 'VARCHAR'")
        is_digits = "x::TEXT >= '0' AND x::TEXT < ':' AND NOT contains(x::TEXT, '-')"
        # By name: the reader, its type, and its result where that is plain to see.
        functions: dict[str, tuple[Callable[..., Any], str, str]] = {
            "number": (self._number, "DOUBLE", number),
            "try_number": (self._try_number, "DOUBLE", number),
            "is_negative": (cells.is_negative, "BOOLEAN", f"if({is_digits}, false, NULL)"),
            "flag": (cells.flag, "BOOLEAN", "NULL"),
            "flag_against": (self._flag_against, "BOOLEAN", "NULL"),
            "is_given": (cells.is_given, "BOOLEAN", "if(x IS NULL, false, NULL)"),
            "has_happened": (cells.has_happened, "BOOLEAN", "if(x IS NULL, false, NULL)"),
            "event_type": (lambda cell: stored_type(plain(cell)), "TEXT", "NULL"),
            "is_sale": (lambda cell: stored_type(cell) not in _UNPAID, "BOOLEAN", "if(x IS NULL, true, NULL)"),
            "stands": (lambda cell: bool(statuses.order_stands(cell)), "BOOLEAN", "NULL"),
            "is_cancelled": (self._is_cancelled, "BOOLEAN", "NULL"),
            "is_offered": (self._is_offered, "BOOLEAN", "NULL"),
            "is_in_stock": (lambda cell: statuses.STOCK.get(statuses.item_word(cell)), "BOOLEAN", "NULL"),
            "plain_text": (lambda cell: (cells.description(cell) or "")[:MAX_DESCRIPTION_LENGTH], "TEXT", "NULL"),
            "labels": (cells.parts, "TEXT[]", "NULL"),
            "at_time": (at_time, "TEXT", "NULL"),
        }
        for name in query.functions() & functions.keys():
            convert, returns, usual = functions[name]
            names = ["x", "y"] if name in ("labels", "at_time") else ["x"]
            call = self.call(name, convert, returns, *(f"as_text({each})" for each in names), usual=usual)
            source.workspace.run(f"CREATE MACRO {name}({', '.join(names)}) AS {call}")

    def call(self, name: str, convert: Callable[..., Any], returns: str, *texts: str, usual: str = "NULL") -> str:
        """The SQL that converts these texts, unless the first is null or the expression `usual` gives the result."""

        @lru_cache(maxsize=0 if name in ("plain_text", "description", "vector") else _REMEMBERED_CELLS)
        def remembering(*cells: str) -> Any:
            try:
                return convert(*cells)
            except ValueError as error:
                self.fault = self.fault or Fault(name, cells[0], str(error))
                raise

        function = remembering if len(texts) == 1 else lambda x, y: remembering(x, y)
        inner, connection = f"read_{next(_NUMBERS)}", self._source.workspace.connection
        connection.create_function(inner, function, ["TEXT"] * len(texts), returns, null_handling="special")  # type: ignore[call-overload]
        return f"coalesce({usual}, if({texts[0]} IS NULL, NULL, {inner}({', '.join(texts)})))"

    def usual_number(self, text: str, is_typed: str, limit: float = 1e300) -> str:
        """Three digits after a point could be thousands, unless the column has a type."""
        fraction = rf"([{self._options.decimal or '.,'}](\d\d?|\d{{4,}}))?"
        is_usual = rf"({is_typed} OR regexp_full_match({text}, '-?\d{{1,15}}{fraction}'))"
        number = f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
        return f"if({is_usual} AND abs({number}) <= {limit}{none_of(text, self._options.missing)}, {number}, NULL)"

    def _number(self, cell: str) -> float | None:
        self._in_doubt = cell
        return self._cells.number(cell)

    def _beside_the_doubtful(self) -> Iterator[str]:
        """The columns that hold a number such as 1.234 may show what its mark is."""
        for column in self._query.columns_in("number") + self._query.columns_in("try_number"):
            cells = self._source.cells(column)
            yield from scan(
                self._source.workspace,
                f"SELECT text FROM {cells} WHERE ? IN (SELECT text FROM {cells})",
                self._in_doubt,
            )

    def _try_number(self, cell: str) -> float | None:
        """A price may be "free" or "on request"."""
        if self._cells.text(cell) and not re.search(r"\d", cell):
            self.wordy_numbers.add(cell)
            return None
        return self._number(cell)

    def _flag_against(self, cell: str) -> bool | None:
        """Under "discontinued", both a yes and that very word take the item off sale."""
        word, flag = statuses.item_word(cell), self._cells.flag(cell)
        return flag if flag is None or word in statuses.STOCK or word in statuses.OFFER else not flag

    def _is_cancelled(self, cell: str) -> bool | None:
        if (stands := statuses.order_stands(cell)) is None and self._cells.text(cell):
            raise ValueError(
                "is a status that is not understood. Name the statuses of orders that count, with --event-col and "
                "--positive-events, or leave the column out with --ignore-col."
            )
        return None if stands is None else not stands

    def _is_offered(self, cell: str) -> bool | None:
        """To be sold out says nothing of it. A number may be any shop's code."""
        if (word := statuses.item_word(cell)) in statuses.STOCK:
            return statuses.STOCK[word] or None
        try:
            return self._cells.flag("code" if word.isdigit() else cell)
        except ValueError:
            raise ValueError(
                "is a status that is not understood. Say with --sql which are on sale, as in \"status = 'A' as "
                'available", or leave the column out with --ignore-col.'
            ) from None


def none_of(text: str, cells: Iterable[str]) -> str:
    return "".join(f" AND {text} != {literal(cell)}" for cell in sorted(cells))


def scan(workspace: Workspace, query: str, *parameters: object) -> Iterator[str]:
    """The different texts of a query's `text`, the first ones first. It may run inside another query."""
    numbered = f"SELECT text, row_number() OVER () AS place FROM ({query}) WHERE text IS NOT NULL"
    with workspace.connection.cursor() as cursor:
        rows = cursor.execute(f"SELECT text FROM ({numbered}) GROUP BY text ORDER BY min(place)", parameters).fetchall()
    return (text for (text,) in rows)
