"""Making the table `file`. The format is told from the first bytes, since names mislead."""

from collections.abc import Callable
from pathlib import Path

import duckdb

from multifr.errors import InvalidInput
from multifr.importing.options import Options
from multifr.importing.records import load_records, unpack_json_cells
from multifr.importing.source import Source, unique_names
from multifr.importing.sql import LINE, quoted
from multifr.importing.table import Grid, Score, load_table
from multifr.importing.text import TextFile, linked, open_delimited
from multifr.importing.workbooks import open_sheets
from multifr.store.imports.workspace import Workspace


def load_file(path: Path, options: Options, score: Score, workspace: Workspace, tell: Callable[[int], None]) -> Source:
    """`tell` is told how many rows have been read."""
    try:
        if path.exists() and not path.is_file():
            raise InvalidInput(f"{path} is a folder or a pipe. Name a file.")
        with path.open("rb") as stream:
            magic = stream.read(4)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    if magic == b"PAR1":
        source = _load_parquet(path, workspace)
    elif magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        source = load_table(_sheet(open_sheets(path, options.sheet), options, score), options, score, workspace, tell)
    else:
        file = TextFile(path, options.encoding, gzipped=magic[:2] == b"\x1f\x8b")
        head = file.head()
        if not options.columns and (records := load_records(file, head, workspace, tell)):
            return records
        source = load_table(open_delimited(file, head, options, score, workspace), options, score, workspace, tell)
    unpack_json_cells(source)
    return source


def _sheet(grids: list[Grid], options: Options, score: Score) -> Grid:
    scores = [score(grid.header(options, score)[1]) for grid in grids]
    best, *others = (
        grid for grid, its_score in zip(grids, scores, strict=True) if its_score >= max(scores) - (its_score > 0)
    )
    if others:
        sheets = "; ".join(grid.name for grid in (best, *others))
        raise InvalidInput(f"Several sheets could be meant: {sheets}. Choose one with --sheet.")
    return best


def _load_parquet(path: Path, workspace: Workspace) -> Source:
    try:
        table = workspace.connection.read_parquet(linked(path, workspace), hive_partitioning=False)
        workspace.make_room_for(rows=len(table))
        names = (f"#{place} AS {quoted(name)}" for place, name in enumerate(unique_names(table.columns), 1))
        table.select(f"row_number() OVER () AS {LINE}, {', '.join(names)}").create("cells")
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        raise InvalidInput(f"{path.name} is a damaged or unfinished Parquet file. Export it again.") from error
    workspace.run("CREATE VIEW file AS FROM cells")
    return Source(workspace, path.name, "Parquet", "row")
