"""Workbooks' sheets, as rows of texts."""

import re
import zipfile
from datetime import date, datetime, time
from functools import partial
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from multifr.data.groups import fold
from multifr.errors import InvalidInput
from multifr.importing.table import Grid, Rows

# A workbook is read into memory whole.
MAX_WORKBOOK_BYTES = 1 << 30
_MAX_SHEET_CELLS = 40_000_000
_LARGEST_EXACT = 10**15


def open_sheets(path: Path, wanted: str | None) -> list[Grid]:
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
        Grid(f"{path.name}, sheet {sheet.name!r}", "a workbook", "row", partial(_sheet_rows, sheet))
        for sheet in sheets
        if sheet.start is not None
    ]
    if not grids:
        raise InvalidInput(f"{path.name} is empty. Export it again.")
    return grids


def _sheet_names(workbook: CalamineWorkbook, wanted: str | None) -> list[str]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if named := [sheet.name for sheet in sheets if fold(sheet.name) == fold(wanted)]:
        return named
    raise InvalidInput(f"There is no sheet {wanted!r}. Give --sheet one of: {', '.join(workbook.sheet_names)}.")


def _sheet_rows(sheet: CalamineSheet) -> Rows:
    """A cell that is merged downwards, such as a customer's beside their orders, holds for each of its rows."""
    first_column = sheet.start[1] if sheet.start else 0
    merges: dict[int, list[tuple[int, int]]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        merges.setdefault(top, []).append((left - first_column, bottom))
    carried: dict[int, tuple[int, object]] = {}
    for index, row in enumerate(map(list[object], sheet.iter_rows())):
        for column, (bottom, cell) in carried.items():
            if index <= bottom:
                row[column] = cell
        for column, bottom in merges.get(index, ()):
            if 0 <= column < len(row):
                carried[column] = bottom, row[column]
        yield index + 1, [cell if type(cell) is str else _as_text(cell) for cell in row]


def _as_text(cell: object) -> str:
    """So that 7.0 is the id 7, 1.234 is no thousand, and a rounded or date-like id can still be told."""
    if isinstance(cell, float):
        if abs(cell) >= _LARGEST_EXACT:
            return f"{cell:.15e}"
        return str(int(cell)) if cell.is_integer() else re.sub(r"^(-?[1-9]\d{0,2}\.\d{3})$", r"\g<1>0", str(cell))
    if type(cell) is date:
        return str(datetime.combine(cell, time()))
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
