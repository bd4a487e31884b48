"""Reading a user's file into a workspace. Every fault is found here, before anything is stored.

The file becomes the table `file`. The layout's query makes `mapped` of it, whose values are read into `parsed`.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import duckdb

from multifr.errors import InvalidInput
from multifr.importing import columns
from multifr.importing.columns import NAMEABLE, SIDES, header_score
from multifr.importing.events import EventJudge
from multifr.importing.evidence import Known
from multifr.importing.fields import Fields
from multifr.importing.formats import load_file
from multifr.importing.functions import MACROS, Fault, Functions
from multifr.importing.kinds import likely_kind
from multifr.importing.layout import FIELD_OF_ROLE, Layout
from multifr.importing.members import add_members, possible_groups
from multifr.importing.options import Kind, Options
from multifr.importing.platforms import platforms_of
from multifr.importing.query import LayoutQuery, lock
from multifr.importing.report import FilePreview, Reading, RefusedReading, Skipped
from multifr.importing.source import Column, Source
from multifr.importing.sql import LINE, listed, literals, shown
from multifr.importing.values import PLACEHOLDER_IDS
from multifr.store.imports.workspace import Workspace

_PREVIEW_ROWS = 5
_BYTES_PER_ROW = 80
_MAY_BE_TITLE = "(item|lineitem|product)?(title|description)|(item|lineitem|product)name"
_LIST_OF_IDS = r"([A-Za-z-]*\d[\w-]* )+[A-Za-z-]*\d[\w-]*|([\w-]+[,;|])+[\w-]+|\[.*,.*\]"


def read_file(
    path: Path,
    kind: Kind,
    options: Options,
    workspace: Workspace,
    progress: Callable[[int, int], None] = lambda _rows, _total: None,
    known: Known = lambda _side, _ids: 0,
    stored: Collection[str] = (),
) -> Reading:
    """`progress` is told how many rows have been read, and about how many there are. It leaves the workspace locked."""
    if options.decimal not in (None, ".", ","):
        raise InvalidInput("--decimal must be . or ,")
    source = _open(path, kind, options, workspace, progress)
    reading = Reading(source.name, source.format, options.sql or "", skipped=source.skipped)
    objection = None
    if options.sql is None:
        layout = Layout(source, kind, options, known, stored)
        reading.query, objection, reading.notes = layout.query(), layout.objection(), layout.notes
        reading.format += f", as {layout.platform.name}" if layout.platform.name else ""
    try:
        if objection:
            raise InvalidInput(objection)
        _Reader(source, kind, options, reading).read(path.stat().st_size)
    except InvalidInput as error:
        raise RefusedReading(str(error), reading.query) from error
    progress(reading.rows, reading.rows)
    return reading


def preview_file(path: Path, kind: Kind | None, options: Options, workspace: Workspace) -> FilePreview:
    source = _open(path, kind or "interactions", options, workspace, lambda _rows, _total: None)
    platforms, meanings = platforms_of(source.columns), {}
    suggested = next((platform.kind for platform in platforms), None) or likely_kind(source.columns)[0]
    with suppress(InvalidInput):
        layout = Layout(source, kind or cast(Kind, suggested) or "interactions", options, lambda _side, _ids: 0)
        with suppress(InvalidInput):
            layout.query()
        roles = layout.roles.of | {"event": layout.roles.of.get("event type") or layout.roles.of.get("status", [])}
        meanings = {f"{role}_col": roles[role][0].name for role in NAMEABLE if roles.get(role)}
    cells = ", ".join(f"left(as_text({column.first_sql}), 200)" for column in source.columns)
    rows = list(map(list, workspace.run(f"SELECT {cells} FROM file LIMIT {_PREVIEW_ROWS}")))
    return FilePreview(
        source.name, source.format, [column.name for column in source.columns], rows, suggested, meanings
    )


def _open(
    path: Path, kind: Kind, options: Options, workspace: Workspace, progress: Callable[[int, int], None]
) -> Source:
    def tell(rows: int) -> None:
        progress(rows, max(path.stat().st_size // _BYTES_PER_ROW, rows))

    workspace.run(MACROS)
    source = load_file(path, options, partial(header_score, kind, options), workspace, tell)
    lock(workspace)
    return source


class _Reader:
    def __init__(self, source: Source, kind: Kind, options: Options, reading: Reading) -> None:
        self._source, self._kind, self._options, self._reading = source, kind, options, reading
        self._run = source.workspace.run
        self._query = LayoutQuery(reading.query, source)
        self._functions = Functions(source, options, self._query)
        self._fields = Fields(source, kind, options, self._query, self._functions)

    def read(self, file_bytes: int) -> None:
        source, fields, reading = self._source, self._fields, self._reading
        try:
            result = self._query.run(file_bytes, is_trusted=self._options.sql is None)
            fields.find({} if self._options.sql is None else self._beside_the_query(result))
            numbered = source if fields.has_lines else replace(source, unit="the query's row")
            fields.parse(self._query.is_a_view)
            judge = EventJudge(numbered, self._query, set(fields.given), self._options, reading)
            if self._kind == "interactions":
                judge.name_guests()
            self._account_for_rows()
            add_members(source.workspace, self._kind, fields, self._options, reading)
        except duckdb.Error as error:
            if self._functions.fault:
                raise InvalidInput(self._placed(self._functions.fault)) from error
            if isinstance(error, duckdb.IOException | duckdb.OutOfMemoryException | duckdb.InterruptException):
                raise
            cause = " ".join(str(error).partition("\n\nLINE")[0].split())
            raise InvalidInput(
                f"The query failed: {cause} The file's columns are {listed(c.name for c in source.columns)}."
            ) from error
        self._describe_columns()
        self._run(
            "DROP TABLE IF EXISTS cells; DROP TABLE IF EXISTS unpacked"
            + "; DROP TABLE mapped" * (not self._query.is_a_view)
        )
        if self._kind == "interactions":
            judge.add_events()
        self._run("DROP TABLE parsed")
        for side in SIDES[self._kind]:
            self._count_members(side)

    def _beside_the_query(self, result: list[str]) -> dict[str, str]:
        """Groups and numbers may be named among the query's columns. Other options must not say what it does not."""
        fields = {"event": ("event_type", "cancelled", "positive"), "available": ("available",)}
        for role, name in columns.named_columns(self._options).items():
            given = {
                each
                for field in fields.get(role) or [FIELD_OF_ROLE[role]]
                if field in result
                for each in self._query.columns_of(field)
            }
            if given.isdisjoint(columns.matches(self._source.columns, name)):
                raise InvalidInput(f"--{role}-col {name!r} is not what the query says. Say it in the query alone.")
        if self._options.positive_events and "positive" not in result:
            raise InvalidInput("With --sql, the query says what is liked, as in: action = 'buy' as positive.")
        wanted = columns.attribute_fields(
            self._kind, self._options, result + [each.name for each in self._source.columns]
        )
        own = [Column((name,)) for name in result]
        return {
            field: columns.find(own, name, option).name
            for field, (option, name) in wanted.items()
            if field not in result
        }

    def _placed(self, fault: Fault) -> str:
        """Where the file has the cell that could not be read."""
        fields, field = self._fields, fault.function if fault.function in self._fields.readers else None
        candidates = self._query.columns_of(field) if field else self._query.columns_in(fault.function)
        for column in candidates:
            if line := self._run(f"SELECT min({LINE}) FROM {self._source.cells(column)} WHERE text = ?", fault.cell)[0][
                0
            ]:
                return f"{self._source.place(line)}: {shown(fault.cell)} in {column.name!r} {fault.why}"
        name, line = " and ".join(repr(column.name) for column in candidates) or field or fault.function, None
        if field and fields.has_lines:
            with suppress(duckdb.Error):
                line = self._run(
                    f"SELECT min({LINE}) FROM mapped WHERE as_text({fields.given[field]}) = ?", fault.cell
                )[0][0]
        return f"{self._source.place(line) if line else self._source.name}: {shown(fault.cell)} in {name} {fault.why}"

    def _account_for_rows(self) -> None:
        """Rows without their ids go. A row of the file that gave none at all was left out by the query."""
        source, reading = self._source, self._reading
        reading.file_rows = source.rows + sum(
            each.rows for why, each in source.skipped.items() if why != "above the header"
        )
        made = source.workspace.number("SELECT count(*) FROM parsed")
        if not self._fields.has_lines:
            reading.notes.append(f"The query made {made:,} rows of the file's {source.rows:,}.")
        elif not self._query.is_a_view or made != source.rows:
            ((rows, first),) = self._run(f"SELECT count(*), min({LINE}) FROM file ANTI JOIN parsed ON line = {LINE}")
            reading.skipped |= {"left out by the query": Skipped(rows, first)} if rows else {}
        revenue = "round(sum(revenue), 6)" if self._kind == "interactions" else "NULL"
        for side in SIDES[self._kind]:
            ((rows, first, amount),) = self._run(
                f"SELECT count(*), min(line), {revenue} FROM parsed WHERE {side}_id IS NULL"
            )
            if rows:
                made -= self._source.workspace.number(f"DELETE FROM parsed WHERE {side}_id IS NULL")
                reading.skipped[f"missing {side} id"] = Skipped(rows, first)
                reading.revenue_left_out |= {f"missing {side} id": amount} if amount else {}
        reading.rows = made
        if not made:
            reasons = "".join(f"; {skipped.rows:,} skipped: {why}" for why, skipped in reading.skipped.items())
            raise InvalidInput(f"{reading.file} has no rows to import{reasons}. Check the export and its id columns.")

    def _describe_columns(self) -> None:
        source, fields, reading = self._source, self._fields, self._reading
        uses: dict[Column, list[str]] = {column: [] for column in source.columns}
        for field in fields.given:
            reader, times = fields.readers.get(field), fields.times.get(field)
            detail = (
                times.order if times else "age bands" if reader and reader.holds_ages and "groups." in field else None
            )
            for column in self._query.columns_of(fields.origins.get(field, field)):
                uses[column].append(field + (f" ({detail})" if detail else ""))
                if reader and reader.dropped_point_zero:
                    reading.notes.append(f"Every {column.name!r} ends in .0, which was dropped.")
        for column in self._query.columns_elsewhere():
            uses[column] = uses[column] or ["chooses or joins rows"]
        unused = [column for column, use in uses.items() if not use]
        reading.columns = {column.name: ", ".join(use) for column, use in uses.items() if use}
        reading.unused_columns = [column.name for column in unused]
        if fields.has_lines:
            reading.possible_groups = possible_groups(source, SIDES[self._kind], unused)
        if words := self._functions.wordy_numbers:
            reading.notes.append(f"Prices or totals that are no numbers were left out: {listed(sorted(words)[:5])}.")
        for column in unused if self._kind == "interactions" else ():
            if re.search("refund|cancel", column.key) and re.search("[1-9]", "".join(source.distinct(column, most=9))):
                reading.notes.append(
                    f"{column.name!r} is not used, so those rows count in full. --sql can change that."
                )
            if "title" not in fields.given and re.fullmatch(_MAY_BE_TITLE, column.key):
                reading.notes.append(
                    f"If {column.name!r} holds the items' titles, and no file of items gives them, pass --title-col."
                )
        for column in unused if fields.given.keys() & {"revenue", "order_total", "numbers.price"} else ():
            if "currency" in column.key and len(found := source.distinct(column, most=9)) > 1:
                reading.notes.append(
                    f"{column.name!r} holds {listed(found)}. Amounts are taken as they are; --sql can convert them."
                )
        ids = (
            [text for (text,) in self._run("SELECT item_id FROM parsed LIMIT 100")] if "item_id" in fields.given else []
        )
        lists = [text for text in ids if re.fullmatch(_LIST_OF_IDS, text)]
        if lists and 2 * len(lists) >= len(ids):
            reading.notes.append(
                f"Item ids such as {shown(lists[0])} seem to be lists, but each cell is read as one item. "
                "--sql can part them, with unnest(string_split(...))."
            )

    def _count_members(self, side: str) -> None:
        ids = f"SELECT {side}_id AS id FROM events" if self._kind == "interactions" else "SELECT id FROM members"
        counts = f"""
            SELECT count(*), list((id, uses) ORDER BY id) FILTER (lower(id) IN ({literals(PLACEHOLDER_IDS)}))
            FROM (SELECT id, count(*) AS uses FROM ({ids}) GROUP BY id)"""
        count, placeholders = self._run(counts)[0]
        setattr(self._reading, f"{side}s", count - (self._reading.guests if side == "user" else 0))
        for member, rows in placeholders or ():
            self._reading.notes.append(
                f"The {side} id {member!r} is on {rows:,} rows. If it means no {side}, pass --missing={member!r}."
            )
