"""Text files, plain or gzipped: their lines, and the rows of delimited ones."""

import codecs
import csv
import gzip
import io
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

import duckdb
from charset_normalizer import from_bytes

from multifr.errors import InvalidInput
from multifr.importing.options import Options
from multifr.importing.sql import LINE
from multifr.importing.table import HEADER_WITHIN_ROWS, Grid, Row, Rows, Score
from multifr.store.imports.workspace import Workspace

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes", "::": "double colons"}
_ENCODING_SAMPLE_BYTES = 16 << 20
_BUFFER_BYTES = 1 << 20
# Shops' exports hold whole product pages in a cell.
csv.field_size_limit(16 << 20)


class TextFile:
    def __init__(self, path: Path, encoding: str | None, gzipped: bool) -> None:
        self.path = path
        self.gzipped = gzipped
        self.encoding = encoding or self._guess_encoding()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with gzip.open(self.path) if self.gzipped else self.path.open("rb", _BUFFER_BYTES) as stream:
                yield cast(IO[bytes], stream)
        except (OSError, EOFError, zlib.error) as error:
            raise InvalidInput(f"{self.path.name} is damaged or cut short ({error}). Export it again.") from error

    def _guess_encoding(self) -> str:
        with self.open() as stream:
            sample = stream.read(_ENCODING_SAMPLE_BYTES)
        if len(sample) == _ENCODING_SAMPLE_BYTES:
            # An even offset beside a line break splits no character.
            sample = sample[: (sample.rfind(b"\n") + 1) & ~1]
        # Tables are not prose: left to judge how the text looks, it takes some valid UTF-8 for Windows-1252.
        # Nor does a cell that mentions a charset speak for the file.
        match = from_bytes(
            sample, cp_isolation=["utf_8", "utf_16", "cp1252"], steps=1, chunk_size=1, preemptive_behaviour=False
        ).best()
        if match is None:
            raise InvalidInput(
                f"{self.path.name} is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with --encoding, "
                "or save it as CSV, xlsx, Parquet or JSON Lines."
            )
        return match.encoding

    def head(self) -> list[str]:
        head = list(islice(self.lines(), 2 * HEADER_WITHIN_ROWS))
        if not any(line.strip() for line in head):
            raise InvalidInput(f"{self.path.name} is empty. Export it again.")
        return head

    def lines(self) -> Iterator[str]:
        """Files that were joined end to end have a byte order mark each."""
        with self.text() as stream:
            yield from (line.removeprefix("\ufeff") for line in stream)

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        try:
            with self.open() as stream:
                yield io.TextIOWrapper(stream, self.encoding, newline="")
        except LookupError as error:
            raise InvalidInput(f"--encoding {self.encoding} is unknown. Give one such as utf-8 or cp1250.") from error
        except UnicodeError as error:
            raise InvalidInput(
                f"{self.path.name}, line {self._undecodable_line()}: this is not {self.encoding} text. "
                "Mend the line, or name the whole file's encoding with --encoding, such as cp1252."
            ) from error

    def _undecodable_line(self) -> int:
        line = 1
        with self.open() as stream:
            try:
                for _ in io.TextIOWrapper(stream, self.encoding, newline=""):
                    line += 1
            except UnicodeError as error:
                line += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
        return line


def open_delimited(file: TextFile, head: list[str], options: Options, score: Score, workspace: Workspace) -> Grid:
    separator = {"tab": "\t", "\\t": "\t"}.get(options.separator or "", options.separator)
    separator = separator or max(_SEPARATORS, key=lambda candidate: _fit(head, candidate, options, score))
    if set(separator) & set('"\r\n'):
        raise InvalidInput("--separator cannot be a quote or a line break. Give one such as ';' or tab.")
    format_ = f"{file.encoding} text separated by {_SEPARATORS.get(separator, repr(separator))}"
    at_once = partial(_load_at_once, file, separator, options, workspace)
    return Grid(file.path.name, format_, "line", partial(_rows, file, separator, options), at_once)


def _reader(lines: Iterable[str], separator: str, options: Options, strict: bool) -> Any:
    if len(separator) > 1:
        narrowed = (line.replace(separator, "\x1f") for line in lines)
        return csv.reader(narrowed, delimiter="\x1f", quoting=csv.QUOTE_NONE)
    if options.no_quotes:
        return csv.reader(lines, delimiter=separator, quoting=csv.QUOTE_NONE)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _fit(head: list[str], separator: str, options: Options, score: Score) -> tuple[int, int, int]:
    """How much the best row looks like a header, how many rows are as wide as it is, and how wide that is."""
    rows: list[Row] = []
    with suppress(csv.Error):
        rows.extend(_reader(head, separator, options, strict=False))
    widths = Counter(map(len, rows))
    header = options.columns or max(rows, key=lambda row: (score(row), len(row) > 1, widths[len(row)]), default=())
    return score(header), widths[len(header)] if score(header) or len(header) > 1 else 0, len(header)


def _rows(file: TextFile, separator: str, options: Options) -> Rows:
    reader, number = _reader(file.lines(), separator, options, strict=True), 1
    try:
        for row in reader:
            # Few who write tabs quote their fields, so a title's " may pair up with the inches of a later row.
            breaks = reader.line_num - number
            if breaks and separator == "\t" and "".join(row).count("\t") == breaks * (len(row) - 1) > 0:
                raise csv.Error("it encloses whole rows")
            yield number, row
            number += breaks + 1
    except csv.Error as error:
        raise InvalidInput(
            f"{file.path.name}, line {number}: a quote is misplaced or never closed ({error}). "
            "Mend the line, or pass --no-quotes if this file does not quote its fields."
        ) from error


def _load_at_once(file: TextFile, separator: str, options: Options, workspace: Workspace, top: int, width: int) -> bool:
    """DuckDB reads what `_rows` does, far sooner, where each line below the `top` ones is a whole row."""
    if len(separator.encode()) > 1 or separator == " ":
        return False
    copy, lines = workspace.folder / "utf-8.csv", 0
    # The two readers differ on these.
    spaced = [f'{before} "' for before in (separator, "\n", " ")] + [f'" {separator}', '" \n', '" \r']
    is_plain = codecs.lookup(file.encoding).name == "utf-8" and not file.gzipped
    with file.text() as stream, copy.open("w", encoding="utf-8", newline="") as written:
        while block := stream.read(_BUFFER_BYTES) + stream.readline():
            if (
                "\0" in block
                or "\ufeff" in block[lines == 0 :]
                or ('"' in block and any(odd in f"\n{block}" for odd in spaced))
            ):
                return False
            if "\r" in block and block.count("\r") != block.count("\r\n"):
                return False
            lines += block.count("\n") + (not block.endswith("\n"))
            written.write("" if is_plain else block)
    workspace.make_room_for(rows=lines)
    load = f"""
        INSERT INTO cells BY NAME SELECT * EXCLUDE (ordinality), ordinality + {top} AS {LINE} FROM read_csv(
            $1, columns = $2, delim = $3, quote = $4, escape = $4, skip = {top}, header = false, auto_detect = false,
            hive_partitioning = false) WITH ORDINALITY"""
    columns, quote = {f"c{place}": "TEXT" for place in range(width)}, "" if options.no_quotes else '"'
    try:
        path = linked(file.path, workspace) if is_plain else str(copy)
        return workspace.number(load, path, columns, separator, quote) == lines - top
    except (duckdb.InvalidInputException, duckdb.ConversionException, duckdb.BinderException):
        return False
    finally:
        copy.unlink()


def linked(path: Path, workspace: Workspace) -> str:
    """DuckDB would take *, ? and [ in a path for a pattern."""
    link = workspace.folder / "source"
    link.symlink_to(path.resolve())
    return str(link)
