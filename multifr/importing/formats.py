"""Telling a file's format from its first bytes, since names mislead, and the binary formats."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import duckdb
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from multifr.data.groups import fold
from multifr.errors import InvalidInput
from multifr.importing.grid import HEADER_WITHIN_ROWS, Block, Cell, Grid, Row, Rows, blocks_of
from multifr.importing.json_records import hashable, open_json
from multifr.importing.options import Options
from multifr.importing.text import TextFile, open_delimited
from multifr.store.imports.workspace import Workspace

# A workbook is read into memory whole.
MAX_WORKBOOK_BYTES = 1 << 30
_MAX_SHEET_CELLS = 40_000_000


def open_grids(path: Path, options: Options, workspace: Workspace, known_names: Callable[[Row], int]) -> list[Grid]:
    """One grid, or one per sheet that may be the table."""
    try:
        if path.exists() and not path.is_file():
            raise InvalidInput(f"{path} is a folder or a pipe. Name a file.")
        with path.open("rb") as stream:
            magic = stream.read(4)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    if magic == b"PAR1":
        return [_open_parquet(path, workspace)]
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return _open_sheets(path, options.sheet, known_names)
    file = TextFile(path, options.encoding, gzipped=magic[:2] == b"\x1f\x8b")
    head = file.head()
    return [(not options.columns and open_json(file, head)) or open_delimited(file, head, options, known_names)]


def _open_parquet(path: Path, workspace: Workspace) -> Grid:
    # DuckDB would take *, ? and [ in a path for a pattern, and a folder named a=b for a column.
    link = workspace.folder / "source.parquet"
    link.unlink(missing_ok=True)
    link.symlink_to(path.resolve())
    source = "read_parquet(?, hive_partitioning = false)"
    with _parquet_errors(path):
        fields = [row[:2] for row in workspace.run(f"DESCRIBE FROM {source}", str(link))]
        count = workspace.number(f"SELECT count(*) FROM {source}", str(link))
    # As text, a time needs no zone database, and a 32-bit 4.1 stays 4.1.
    selected = ", ".join(
        f"#{place}::TEXT::DOUBLE" if kind == "FLOAT" else f"#{place}::TEXT" if "TIME" in kind else f"#{place}"
        for place, (_, kind) in enumerate(fields, 1)
    )
    nested = any(kind.endswith("]") or kind.startswith(("STRUCT", "MAP")) for _, kind in fields)

    def rows() -> Rows:
        with _parquet_errors(path):
            chunks = workspace.stream(f"SELECT {selected} FROM {source}", str(link), size=2048)
            yield from enumerate((hashable(row) if nested else row for chunk in chunks for row in chunk), 1)

    return Grid(path.name, "Parquet", "row", lambda: blocks_of(rows()), count, [name for name, _ in fields])


@contextmanager
def _parquet_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise InvalidInput(f"{path.name} is a damaged or unfinished Parquet file. Export it again.") from error


def _open_sheets(path: Path, wanted: str | None, known_names: Callable[[Row], int]) -> list[Grid]:
    too_large = InvalidInput(f"{path.name} is too large a workbook to read. Save the sheet as CSV.")
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_WORKBOOK_BYTES:
                    raise too_large
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            sheets = [
                workbook.get_sheet_by_name(name, load_merged_cells=True) for name in _sheet_names(workbook, wanted)
            ]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InvalidInput(
            f"{path.name} is not a readable workbook ({error}). "
            "Unzip it if it is an archive, remove its password if it has one, or save it again."
        ) from error
    if any(sheet.height * sheet.width > _MAX_SHEET_CELLS for sheet in sheets):
        raise too_large
    grids = [
        Grid(f"{path.name}, sheet {sheet.name!r}", "a workbook", "row", partial(_sheet_blocks, sheet), sheet.height)
        for sheet in sheets
        if sheet.start is not None
    ]
    if not grids:
        raise InvalidInput(f"{path.name} is empty. Export it again.")
    return sorted(grids, key=lambda grid: -max(known_names(row) for _, row in islice(grid.rows(), HEADER_WITHIN_ROWS)))


def _sheet_names(workbook: CalamineWorkbook, wanted: str | None) -> list[str]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if named := [sheet.name for sheet in sheets if fold(sheet.name) == fold(wanted)]:
        return named
    raise InvalidInput(f"There is no sheet {wanted!r}. Give --sheet one of: {', '.join(workbook.sheet_names)}.")


def _sheet_blocks(sheet: CalamineSheet) -> Iterator[Block]:
    return blocks_of(_sheet_rows(sheet))


def _sheet_rows(sheet: CalamineSheet) -> Rows:
    """A cell that is merged downwards, such as a customer's beside their orders, holds for each of its rows."""
    first_column = sheet.start[1] if sheet.start else 0
    merges: dict[int, list[tuple[int, int]]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        merges.setdefault(top, []).append((left - first_column, bottom))
    carried: dict[int, tuple[int, Cell]] = {}
    for index, row in enumerate(sheet.iter_rows()):
        for column, (bottom, cell) in carried.items():
            if index <= bottom:
                row[column] = cell
        for column, bottom in merges.get(index, ()):
            if 0 <= column < len(row):
                carried[column] = bottom, row[column]
        yield index + 1, row
