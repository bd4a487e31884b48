"""Reading a user's file into a workspace. Every fault is found here, before anything is stored."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pandas as pd

from multifr.data.arrays import Floats
from multifr.data.groups import fold
from multifr.errors import InvalidInput
from multifr.importing.availability import Availability
from multifr.importing.columns import ColumnFinder
from multifr.importing.evidence import Evidence, Known
from multifr.importing.formats import open_grids
from multifr.importing.grid import is_blank
from multifr.importing.judging import EventJudge
from multifr.importing.lines import unnested
from multifr.importing.optional import OptionalFields
from multifr.importing.options import Kind, Options
from multifr.importing.report import Reading, possible_groups
from multifr.importing.table import EMPTY_ROW, Chunk, Table, find_table
from multifr.importing.times import TimeReader, with_time_of_day
from multifr.importing.values import PLACEHOLDER_IDS, CellReader
from multifr.store.imports.guests import NOBODY, join_guests, with_guests
from multifr.store.imports.workspace import Workspace
from multifr.store.rows import MAX_GROUPS_PER_ATTRIBUTE, MAX_GROUPS_PER_ITEM

_Texts = npt.NDArray[np.object_]
_ItemLabels = tuple[str, tuple[str, ...]]

_SAMPLE_ROWS = 5
_REMEMBERED_ITEMS = 500_000
_MAX_TYPES_SHOWN = 20
_ROLE_NAMES = {
    "user": "user id",
    "item": "item id",
    "order": "order id",
    "session": "session id",
    "sign": "a return if negative",
    "total": "the order's revenue",
    "undone": "cancelled or refunded if filled",
    "units undone": "units cancelled or refunded",
    "created": "created_at",
}
_ADD_LABELS = """
    INSERT INTO labels SELECT ?, ?, id, timestamp, (?::TEXT[])[code + 1], (?::TEXT[])[code + 1] FROM given"""
# Where an order has a row of its purchase too, the row that undoes it is a return of its own.
_UNDO = """
    UPDATE events SET returned = true, event_type = 'return', revenue = -revenue
    WHERE undone AND order_id != ''
        AND (order_id, user_id, item_id) IN (SELECT order_id, user_id, item_id FROM events WHERE positive);
    UPDATE events SET revenue = NULL WHERE undone AND NOT returned"""
# Of the rows that share an event id, only the first is stored.
_SHARED_IDS = """
    CREATE TABLE shared_ids AS
    SELECT event_id, min(rowid) AS place, min(line) AS first_line, max(line) AS last_line,
        min(hash(user_id, item_id, returned)) != max(hash(user_id, item_id, returned)) AS differ
    FROM events WHERE event_id IS NOT NULL GROUP BY event_id HAVING count(*) > 1;
    INSERT INTO repeats SELECT events.rowid FROM events JOIN shared_ids USING (event_id) WHERE events.rowid > place"""
_COUNTED = "(FROM events WHERE rowid NOT IN (FROM repeats))"
_SHARE_TOTALS = """
    UPDATE events SET revenue = share FROM (
        SELECT rowid AS place, arg_min(revenue, rowid) OVER lines / count(*) OVER lines AS share
        FROM events WHERE rowid NOT IN (FROM repeats)
        WINDOW lines AS (PARTITION BY user_id, order_id, timestamp, event_type, returned))
    WHERE events.rowid = place"""


def read_file(
    path: Path,
    kind: Kind,
    options: Options,
    workspace: Workspace,
    progress: Callable[[int, int], None] = lambda _rows, _total: None,
    known: Known = lambda _side, _ids: 0,
) -> Reading:
    """`progress` is told how many rows have been read, and about how many there are."""
    if options.decimal not in (None, ".", ","):
        raise InvalidInput("--decimal must be . or ,")
    finder = ColumnFinder(kind, options)
    grids = open_grids(path, options, workspace, finder.known_names)
    table = find_table(list(map(unnested, grids)) if kind == "interactions" else grids, finder, options)
    Evidence(table.header, table.sample.rows(), table.layout, options).settle(kind, known)
    reader = _TableReader(table, kind, finder.sides, options, workspace)
    for chunk in table.chunks(reader.reading.skip):
        reader.add(chunk)
        progress(reader.reading.rows, max(table.grid.about_rows, reader.reading.rows))
    return reader.finish()


class _TableReader:
    def __init__(self, table: Table, kind: Kind, sides: Sequence[str], options: Options, workspace: Workspace) -> None:
        self._table, self._kind, self._sides, self._workspace = table, kind, sides, workspace
        self._not_missing = options.not_missing
        self._column = {role: columns[0] for role, columns in table.layout.roles.items()}
        self._cells = {
            column: CellReader(table.header[column], options, partial(table.cells, column))
            for column in table.layout.used()
        }
        self._times = {
            column: TimeReader(self._cells[column], options, partial(table.cells, column))
            for column in table.layout.roles.get("time", ())
        }
        self._judge = EventJudge(table, self._cells, options)
        self._availability = Availability(table, self._cells)
        self._optional = OptionalFields(table, self._cells, options)
        self._impossible_ages: Counter[str] = Counter()
        self._labelled: defaultdict[str, set[_ItemLabels]] = defaultdict(set)
        as_written_by = f", as {table.platform.name}" if table.platform.name else ""
        self.reading = Reading(table.grid.name, table.grid.format + as_written_by, notes=table.layout.notes)

    def add(self, chunk: Chunk) -> None:
        chunk, ids = self._identified(chunk)
        if not len(chunk):
            return
        times = self._read_times(chunk)
        if self._kind == "interactions":
            self._add_events(chunk, ids, times)
        if self._kind == "users":
            self._workspace.append("members", {"side": "user", "id": ids["user"], "timestamp": times})
        elif self._kind == "items" or "title" in self._column or self._table.layout.bearings:
            self._add_items(chunk, ids["item"])
        for (side, attribute), column in self._table.layout.groups.items():
            if side == "user":
                self._add_user_labels(chunk, attribute, column, ids[side], times)
            else:
                self._add_item_labels(chunk, attribute, column, ids[side])
        if not self.reading.rows:
            alone = len(ids) == 1
            self.reading.possible_groups = {side: possible_groups(chunk, list(ids[side]), alone) for side in ids}
        self.reading.rows += len(chunk)

    def _read_ids(self, chunk: Chunk, role: str) -> _Texts:
        if (column := self._column.get(role)) is None:
            return np.full(len(chunk), None, object)
        return chunk.ids(column, self._cells[column], partial(chunk.read, column, self._cells[column].id))

    def _identified(self, chunk: Chunk) -> tuple[Chunk, dict[str, _Texts]]:
        """The rows that have their ids, and those ids."""
        ids = {side: self._read_ids(chunk, side) for side in self._sides}
        plain = chunk.with_plain_ids.issuperset(map(self._column.get, ids))
        if plain and ("user" not in ids or NOBODY.isdisjoint(chunk.columns[self._column["user"]])):
            return chunk, ids
        if self._kind == "interactions":
            ids["user"] = with_guests(
                ids["user"], self._not_missing, *(partial(self._optional.ids, chunk, of) for of in ("session", "order"))
            )
        keep = np.logical_and.reduce([column.astype(np.bool_) for column in ids.values()])
        if keep.all():
            return chunk, ids
        for place in np.flatnonzero(~keep).tolist():
            side = next(side for side in ids if ids[side][place] is None)
            empty = all(is_blank(cells[place]) for cells in chunk.columns)
            self.reading.skip(EMPTY_ROW if empty else f"missing {side} id", int(chunk.numbers[place]))
        return chunk.only(keep), {side: column[keep] for side, column in ids.items()}

    def _read_times(self, chunk: Chunk) -> Floats:
        if (column := self._column.get("time")) is None:
            return np.full(len(chunk), np.nan)
        if (clock := self._column.get("time of day")) is not None:
            joined = list(map(with_time_of_day, chunk.columns[column], chunk.columns[clock]))
            chunk = Chunk(self._table, chunk.numbers, [*chunk.columns[:column], joined])
        usual = self._times[column].all_seconds(chunk.columns[column])
        return chunk.read(column, self._times[column].seconds, np.float64) if usual is None else usual

    def _add_events(self, chunk: Chunk, ids: dict[str, _Texts], times: Floats) -> None:
        orders = self._optional.ids(chunk, "order")
        verdicts = self._judge.judge(chunk, orders != "")
        columns = {f"{side}_id": column for side, column in ids.items()} | vars(verdicts)
        columns |= {"line": chunk.numbers, "timestamp": times, "order_id": orders}
        if "session" in self._column:
            columns["session_id"] = self._optional.ids(chunk, "session")
        for role in ("request id", "event id"):
            if role in self._column:
                columns[role.replace(" ", "_")] = self._read_ids(chunk, role)
        self._workspace.append_events(columns | {"revenue": self._optional.revenue(chunk, verdicts)})

    def _add_items(self, chunk: Chunk, ids: _Texts) -> None:
        fields = self._availability.judge(chunk) | self._optional.of_items(chunk)
        if (column := self._column.get("title")) is not None:
            fields["title"] = chunk.read(column, self._cells[column].title)
        self._workspace.append("members", {"side": "item", "id": ids, "listed": self._kind == "items", **fields})
        for name, values in self._optional.numbers(chunk):
            given = ~np.isnan(values)
            self._workspace.append("numbers", {"id": ids[given], "name": name, "value": values[given]})

    def _add_user_labels(self, chunk: Chunk, attribute: str, column: int, ids: _Texts, times: Floats) -> None:
        cells = self._cells[column]
        self._add_labels("user", attribute, ids, chunk.read(column, cells.user_label), times)
        if cells.impossible_ages:
            self._impossible_ages[attribute] += sum(map(cells.impossible_ages.__contains__, chunk.columns[column]))

    def _add_item_labels(self, chunk: Chunk, attribute: str, column: int, ids: _Texts) -> None:
        parted = partial(self._cells[column].item_labels, separator=self._table.layout.separators[column])
        pairs = self._unheard(attribute, zip(ids, chunk.read(column, parted), strict=True))
        ids = np.array([member for member, texts in pairs for _ in texts or [None]], object)
        labels = np.array([label for _, texts in pairs for label in texts or [None]], object)
        self._add_labels("item", attribute, ids, labels, np.full(len(ids), np.nan))

    def _add_labels(self, side: str, attribute: str, ids: _Texts, labels: _Texts, times: Floats) -> None:
        codes, names = pd.factorize(labels)
        # An order line that lacks a label says nothing. In a file of users or items it says that there is none.
        keep = (codes >= 0) | (self._kind != "interactions")
        if keep.any():
            self._workspace.run_on(
                {"id": ids[keep], "timestamp": times[keep], "code": codes[keep]},
                _ADD_LABELS,
                *(side, attribute, list(names), list(map(fold, names))),
            )

    def _unheard(self, attribute: str, pairs: Iterable[_ItemLabels]) -> set[_ItemLabels]:
        """Order lines repeat their items' labels many times over."""
        heard = self._labelled[attribute]
        fresh = set(pairs) - heard
        if sum(map(len, self._labelled.values())) < _REMEMBERED_ITEMS:
            heard |= fresh
        return fresh

    def finish(self) -> Reading:
        reading = self.reading
        if not reading.rows:
            reasons = "".join(f"; {skipped.rows:,} skipped: {why}" for why, skipped in reading.skipped.items())
            raise InvalidInput(f"{reading.file} has no rows to import{reasons}. Check the export and its id columns.")
        self._describe_columns()
        reading.guests, reading.guests_rows = join_guests(self._workspace)
        for side in self._sides:
            self._count_members(side)
        for side, attribute in self._table.layout.groups:
            self._count_groups(side, attribute)
        if self._kind == "interactions":
            self._check_event_ids()
            if "total" in self._column:
                self._workspace.run(_SHARE_TOTALS)
            if self._workspace.run("SELECT 1 FROM events WHERE undone LIMIT 1"):
                self._workspace.run(_UNDO)
            self._count_events()
        reading.notes += self._judge.notes() + self._availability.notes() + self._optional.notes()
        reading.notes += [
            f"{count:,} rows have an impossible {attribute!r}, which is taken as unknown."
            for attribute, count in self._impossible_ages.items()
        ]
        return reading

    def _describe_columns(self) -> None:
        layout, uses = self._table.layout, {column: list[str]() for column in sorted(self._cells)}
        for role, columns in layout.roles.items():
            for column in columns:
                order = self._times[column].order if role == "time" else None
                uses[column].append(_ROLE_NAMES.get(role, role) + (f" ({order})" if order else ""))
                if self._cells[column].dropped_point_zero:
                    self.reading.notes.append(f"Every {self._table.header[column]!r} ends in .0, which was dropped.")
        for column in layout.bearings.keys() - self._availability.silent:
            uses[column].append("available")
        for column, name in layout.numbers.items():
            uses[column].append(f"number {name!r}")
        for (side, attribute), column in layout.groups.items():
            parted = ", parted at commas" if side == "item" and layout.separators[column] == "," else ""
            banded = " (age bands)" if side == "user" and self._cells[column].holds_ages else ""
            uses[column].append(f"{side} groups {attribute!r}{banded}{parted}")
        self.reading.columns = {self._table.header[column]: ", ".join(use) for column, use in uses.items() if use}

    def _count_members(self, side: str) -> None:
        ids = f"SELECT {side}_id AS id FROM events" if self._kind == "interactions" else "SELECT id FROM members"
        counts = f"""
            SELECT count(*), list((id, uses) ORDER BY id) FILTER (list_contains(?, lower(id)))
            FROM (SELECT id, count(*) AS uses FROM ({ids}) GROUP BY id)"""
        count, placeholders = self._workspace.run(counts, sorted(PLACEHOLDER_IDS))[0]
        setattr(self.reading, f"{side}s", count - (self.reading.guests if side == "user" else 0))
        for member, rows in placeholders or ():
            self.reading.notes.append(
                f"The {side} id {member!r} is on {rows:,} rows. If it means no {side}, pass --missing={member!r}."
            )

    def _count_groups(self, side: str, attribute: str) -> None:
        here = "FROM labels WHERE side = ? AND attribute = ?"
        count = self._workspace.number(f"SELECT count(DISTINCT folded) {here}", side, attribute)
        self.reading.groups.setdefault(side, {})[attribute] = count
        if count > MAX_GROUPS_PER_ATTRIBUTE:
            raise InvalidInput(
                f"{attribute!r} has {count:,} groups, and the limit is {MAX_GROUPS_PER_ATTRIBUTE:,}. Use coarser ones."
            )
        crowded = f"SELECT id FROM (SELECT DISTINCT id, folded {here}) GROUP BY id HAVING count(folded) > ? LIMIT 1"
        if side == "item" and (found := self._workspace.run(crowded, side, attribute, MAX_GROUPS_PER_ITEM)):
            raise InvalidInput(
                f"The item {found[0][0]!r} has more than {MAX_GROUPS_PER_ITEM} labels in {attribute!r}. "
                "Check that this column describes items, or use coarser groups."
            )

    def _check_event_ids(self) -> None:
        """Rows that share an event id are one event, so a column that is really an order number would lose rows."""
        self._workspace.run("CREATE TABLE repeats (place BIGINT)")
        if (column := self._column.get("event id")) is None:
            return
        self._workspace.run(_SHARED_IDS)
        shared = "SELECT first_line, last_line, event_id FROM shared_ids WHERE differ ORDER BY 1 LIMIT 1"
        for first, last, event_id in self._workspace.run(shared):
            raise InvalidInput(
                f"{self._table.grid.place(last)}: the event id {event_id!r} already names another interaction, on "
                f"{self._table.grid.unit} {first}. If it is no event's id, pass "
                f"--ignore-col {self._table.header[column]!r}."
            )

    def _count_events(self) -> None:
        reading = self.reading
        totals = f"""
            SELECT count(*) FILTER (positive), count(*) FILTER (returned), round(sum(revenue), 6),
                min(timestamp), max(timestamp) FROM {_COUNTED}"""
        reading.positive, reading.returned, reading.revenue, *span = self._workspace.run(totals)[0]
        reading.orders = self._workspace.number("SELECT count(DISTINCT order_id) FROM events WHERE order_id != ''")
        types = f"""
            SELECT event_type, count(*) FROM {_COUNTED} WHERE event_type != '' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ?"""
        reading.event_types = dict(self._workspace.run(types, _MAX_TYPES_SHOWN))
        reading.first_time, reading.last_time = map(_iso, span)
        if "time" not in self._column:
            reading.notes.append("The rows are undated. If a column holds their time, name it with --time-col.")
        fields = ("line", "user_id", "item_id", "timestamp", "event_type", "value", "positive", "returned")
        for row in self._workspace.run(f"SELECT {', '.join(fields)} FROM events LIMIT {_SAMPLE_ROWS}"):
            reading.sample.append(dict(zip(fields, row, strict=True)) | {"timestamp": _iso(row[3])})


def _iso(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
