"""The table within a text file or a sheet: its header, and its rows without the titles, notes and totals around it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from multifr.errors import InvalidInput
from multifr.importing.names import plain
from multifr.importing.options import Options
from multifr.importing.report import Skipped, skip
from multifr.importing.source import Source, unique_names
from multifr.importing.sql import LINE, literals, quoted
from multifr.store.imports.workspace import Workspace

Row = Sequence[str]
Rows = Iterator[tuple[int, Row]]
Score = Callable[[Row], int]
"""How much a row looks like the header that is sought: 2 for each id's name, and 1 for a word that may be one."""

HEADER_WITHIN_ROWS = 100
_CHUNK_CELLS = 200_000
_FOOTER_WITHIN_ROWS = 20
_EMPTY_ROW = "empty row"
_TOTALS = {"total", "totals", "grandtotal", "subtotal", "sum", "summe", "gesamt", "gesamtergebnis", "totalgeneral"}
_RULE = re.compile(r"\s*-{2,}[-+\s]*")


@dataclass(frozen=True)
class Grid:
    """Numbered rows of texts. `load_at_once(header's number, width)` fills the table `cells`, if it can."""

    name: str
    format: str
    unit: str
    rows: Callable[[], Rows]
    load_at_once: Callable[[int, int], bool] = lambda _number, _width: False

    def header(self, options: Options, score: Score) -> tuple[int, Row]:
        """Its number, or 0, and its names. A title is narrow, or has vaguer names than the header below it."""
        if options.columns:
            return 0, options.columns
        top = list(islice(self.rows(), HEADER_WITHIN_ROWS))
        widest = max(_filled(row) for _, row in top)
        wide = [entry for entry in top if 2 * _filled(entry[1]) > widest]
        if not wide:
            raise InvalidInput(f"{self.name} is empty. Export it again.")
        for rows in (wide, top):
            named = [(number, row) for number, row in rows if score(row) >= 2 and not any(map(str.isdigit, row))]
            if named and score(best := max((row for _, row in named), key=score)) > score(wide[0][1]):
                return next(entry for entry in named if entry[1] is best)
            if score(wide[0][1]):
                break
        return wide[0]


def load_table(grid: Grid, options: Options, score: Score, workspace: Workspace, tell: Callable[[int], None]) -> Source:
    """Makes the view `file`, whose cells are trimmed text, or null where they are empty."""
    number, header = grid.header(options, score)
    source = Source(workspace, grid.name, grid.format, grid.unit, has_own_header=bool(options.columns))
    for above, row in islice(grid.rows(), HEADER_WITHIN_ROWS):
        if above < number:
            skip(source.skipped, "above the header" if _filled(row) else _EMPTY_ROW, above)
    cells = [f"c{place}" for place in range(len(header))]
    workspace.run(f"CREATE TABLE cells ({LINE} BIGINT, width INTEGER, {', '.join(f'{cell} TEXT' for cell in cells)})")
    if not grid.load_at_once(number, len(header)):
        workspace.run("DELETE FROM cells")
        rows = (entry for entry in grid.rows() if entry[0] > number)
        while entries := list(islice(rows, _CHUNK_CELLS // len(header) + 1)):
            _append(workspace, entries, cells)
            tell(entries[-1][0])
    _Body(source, header, cells).clean(options.short_rows)
    kept = [
        f"if({cell} >= '!' AND NOT ends_with({cell}, ' '), {cell}, nullif(trim({cell}), '')) AS {quoted(name)}"
        for cell, given, name in zip(cells, header, unique_names(header), strict=True)
        if given.strip() or workspace.run(f"SELECT 1 FROM cells WHERE trim({cell}) != '' LIMIT 1")
    ]
    workspace.run(f"CREATE VIEW file AS SELECT {', '.join([LINE, *kept])} FROM cells")
    return source


def _append(workspace: Workspace, entries: Sequence[tuple[int, Row]], cells: Sequence[str]) -> None:
    """A row's `width` is given only where it is not the header's."""
    numbers, rows = map(list, zip(*entries, strict=True))
    width, widths = len(cells), list[int | None]([None] * len(rows))
    for place in [place for place, row in enumerate(rows) if len(row) != width]:
        row = rows[place]
        widths[place] = len(row) if len(row) < width or _filled(row[width:]) else None
        rows[place] = [*row[:width], *[""] * (width - len(row))]
    columns = dict(zip(cells, map(list, zip(*rows, strict=True)), strict=True))
    workspace.append("cells", {LINE: numbers, "width": widths, **columns})


class _Body:
    """Takes the rows that are no data out of the table `cells`."""

    def __init__(self, source: Source, header: Row, cells: Sequence[str]) -> None:
        self._source, self._run, self._header, self._cells = source, source.workspace.run, header, cells

    def clean(self, short_rows: bool) -> None:
        blank = f"if(c0 >= '!', false, regexp_full_match(concat({', '.join(self._cells)}), '[\\s\\pZ]*'))"
        count, first = self._run(
            f"SELECT count(*), min({LINE}) FROM cells WHERE {blank} AND coalesce(width, 0) <= ?", len(self._cells)
        )[0]
        if count:
            self._run(f"DELETE FROM cells WHERE {blank} AND coalesce(width, 0) <= ?", len(self._cells))
            self._source.skipped.setdefault(_EMPTY_ROW, Skipped(0, first)).rows += count
        named = [place for place, name in enumerate(self._header) if name.strip()]
        suspects = f"""
            WHERE starts_with(c0, '# ') OR starts_with(c0, '--') OR {LINE} = (SELECT min({LINE}) FROM cells)
                OR c{named[0]} IN ({literals(self._header[place].replace(chr(0), "") for place in named)})"""
        self._drop({number: self._not_data(number, row) for number, _, row in self._rows(suspects)})
        self._drop(dict(self._footer()))
        misfit = f"WHERE width > {len(self._header)} OR width <= {-1 if short_rows else named[-1]} ORDER BY 1 LIMIT 1"
        for number, width, _ in self._rows(misfit):
            remedy = "Complete the line, or pass --short-rows if the empty cells at its end are left out."
            if width > len(self._header):
                remedy = "Put quotes around a value that holds the separator, or check --separator."
            expected = f"{len(self._header)} fields were expected, not {width}"
            raise InvalidInput(f"{self._source.place(number)}: {expected}. {remedy}")

    def _rows(self, which: str) -> list[tuple[int, int, Row]]:
        found = self._run(f"FROM cells {which}")
        return [(number, width, [cell or "" for cell in row]) for number, width, *row in found]

    def _drop(self, reasons: dict[int, str | None]) -> None:
        if dropped := {number: reason for number, reason in reasons.items() if reason}:
            self._run(f"DELETE FROM cells WHERE {LINE} IN (SELECT unnest(?))", list(dropped))
        for number, reason in dropped.items():
            skip(self._source.skipped, reason, number)

    def _not_data(self, number: int, row: Row) -> str | None:
        if row[0].startswith("# ") and (_filled(row) < len(row) or not row[0][2:].strip().isdigit()):
            return "comment"
        if all(_RULE.fullmatch(cell) for cell in row if cell) and 2 * _filled(row) > len(row) * (_filled(row) > 1):
            return "line of dashes"
        names, header = list(map(plain, row)), list(map(plain, self._header))
        if names != header and sorted(names) == sorted(header):
            place = self._source.place(number)
            raise InvalidInput(f"{place}: this header has the columns in another order. Split the file here.")
        return "repeated header" if names == header else None

    def _footer(self) -> Iterator[tuple[int, str | None]]:
        """A spreadsheet pads its notes to the table's width, so only a gap above sets them apart from ids."""
        last = self._rows(
            f"WHERE rowid >= (SELECT max(rowid) - 5000 FROM cells) ORDER BY 1 DESC LIMIT {_FOOTER_WITHIN_ROWS}"
        )
        for place, (number, width, row) in enumerate(last):
            first = next((cell for cell in row if cell.strip()), "")
            above = next(((n, gone) for gone, (n, _, row) in enumerate(last[place:]) if not _is_lone_prose(row)), None)
            is_apart = width or plain(first.partition(":")[0]) in _TOTALS or (above and number - above[0] > above[1])
            if plain(first) in _TOTALS:
                yield number, "totals row"
            elif len(self._header) > 1 and _is_lone_prose(row) and is_apart:
                yield number, "note below the table"
            else:
                return


def _is_lone_prose(row: Row) -> bool:
    text = "".join(row).strip()
    return _filled(row) == 1 and (" " in text or not any(map(str.isalnum, text)))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)
