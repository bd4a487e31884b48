"""Text files, plain or gzipped: their lines, and the rows of delimited ones."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, cast

from charset_normalizer import from_bytes

from multifr.errors import InvalidInput
from multifr.importing.grid import BLOCK_ROWS, HEADER_WITHIN_ROWS, Block, Columns, Grid, Row
from multifr.importing.options import Options

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes", "::": "double colons"}
_ENCODING_SAMPLE_BYTES = 16 << 20
_BUFFER_BYTES = 1 << 20
# Files that were joined end to end have one each.
_BYTE_ORDER_MARK = re.compile("(?<![^\r\n])\ufeff")
# Shops' exports hold whole product pages in a cell.
csv.field_size_limit(16 << 20)


class TextFile:
    def __init__(self, path: Path, encoding: str | None, gzipped: bool) -> None:
        self.path = path
        self._gzipped = gzipped
        self.encoding = encoding or self._guess_encoding()

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        try:
            with gzip.open(self.path) if self._gzipped else self.path.open("rb", _BUFFER_BYTES) as stream:
                yield cast(IO[bytes], stream)
        except (OSError, EOFError, zlib.error) as error:
            raise InvalidInput(f"{self.path.name} is damaged or cut short ({error}). Export it again.") from error

    def _guess_encoding(self) -> str:
        with self._open() as stream:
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

    def about_lines(self, head: list[str]) -> int:
        """For the progress bar. Tables shrink to about a fifth when gzipped."""
        return self.path.stat().st_size * (5 if self._gzipped else 1) * len(head) // (sum(map(len, head)) or 1)

    def lines(self) -> Iterator[str]:
        with self.reading() as stream:
            while text := _some_lines(stream):
                yield from io.StringIO(text, newline="")

    @contextmanager
    def reading(self) -> Iterator[IO[str]]:
        try:
            with self._open() as stream:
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
        with self._open() as stream:
            try:
                for _ in io.TextIOWrapper(stream, self.encoding, newline=""):
                    line += 1
            except UnicodeError as error:
                line += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
        return line


def _some_lines(stream: IO[str]) -> str:
    """Whole ones, and at least a block's worth while there are so many."""
    parts, lines = [], 0
    while lines < BLOCK_ROWS and (part := stream.read(32 * BLOCK_ROWS) + stream.readline()):
        parts.append(part)
        lines += part.count("\n") or part.count("\r")
    return _unmarked("".join(parts))


def _unmarked(text: str) -> str:
    return _BYTE_ORDER_MARK.sub("", text) if "\ufeff" in text else text


def open_delimited(file: TextFile, head: list[str], options: Options, known_names: Callable[[Row], int]) -> Grid:
    """`known_names` counts the cells of a row that are column names with a meaning."""
    separator = {"tab": "\t", "\\t": "\t"}.get(options.separator or "", options.separator)
    separator = separator or max(_SEPARATORS, key=lambda candidate: _fit(head, candidate, options, known_names))
    if set(separator) & set('"\r\n'):
        raise InvalidInput("--separator cannot be a quote or a line break. Give one such as ';' or tab.")
    format_ = f"{file.encoding} text separated by {_SEPARATORS.get(separator, repr(separator))}"
    return Grid(
        file.path.name, format_, "line", partial(_delimited_blocks, file, separator, options), file.about_lines(head)
    )


def _reader(lines: Iterable[str], separator: str, options: Options, strict: bool) -> Any:
    if len(separator) > 1:
        narrowed = (line.replace(separator, "\x1f") for line in lines)
        return csv.reader(narrowed, delimiter="\x1f", quoting=csv.QUOTE_NONE)
    if options.no_quotes:
        return csv.reader(lines, delimiter=separator, quoting=csv.QUOTE_NONE)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _fit(head: list[str], separator: str, options: Options, known_names: Callable[[Row], int]) -> tuple[int, int]:
    """How many known names the best header has, and how many rows are as wide as it is."""
    rows: list[Row] = []
    with suppress(csv.Error):
        rows.extend(_reader(head, separator, options, strict=False))
    header = options.columns or max(rows, key=lambda row: (known_names(row), len(row)), default=())
    known = known_names(header)
    return known, sum(len(row) == len(header) for row in rows) if known or len(header) > 1 else 0


def _delimited_blocks(file: TextFile, separator: str, options: Options) -> Iterator[Block]:
    first = 1
    with file.reading() as stream:
        while text := _some_lines(stream):
            if columns := split_plain(text, separator):
                yield range(first, first := first + len(columns.cells[0])), columns
                continue
            lines, rows = io.StringIO(text, newline="").readlines(), list[Row]()
            # A row may run over several lines, and so past these.
            reader = _reader(chain(lines, map(_unmarked, stream)), separator, options, strict=True)
            try:
                rows.extend(islice(reader, len(lines)))
            except csv.Error as error:
                raise _misquoted(file, _line_numbers(file, separator, first, rows)[-1], error) from error
            if reader.line_num == len(rows):
                yield range(first, first + len(rows)), rows
            else:
                yield _line_numbers(file, separator, first, rows)[:-1], rows
            first += reader.line_num


def split_plain(text: str, separator: str) -> Columns | None:
    """What `csv` reads, far sooner, if the lines are of one width and no cell has a quote or begins with a space."""
    step = text.count(separator, 0, text.find("\n")) + 2
    if len(separator) > 1 or step < 3 or '"' in text or len(text) > csv.field_size_limit():
        return None
    text = text.replace("\r\n", "\n") if "\r" in text else text
    # Each line's end becomes a cell of its own.
    marked = text.replace("\n", f"{separator}\n{separator}")
    if "\r" in text or (" " in marked and f"{separator} " in separator + marked):
        return None
    cells, lines = marked.split(separator), (len(marked) - len(text)) // 2
    if cells.pop() or len(cells) != step * lines or cells[step - 1 :: step].count("\n") != lines:
        return None
    return Columns([cells[column::step] for column in range(step - 1)])


def _line_numbers(file: TextFile, separator: str, first: int, rows: Iterable[Row]) -> list[int]:
    """Where each row starts, and where the next would."""
    numbers = [first]
    for row in rows:
        text = " ".join(row)
        breaks = text.count("\n") + text.count("\r") - text.count("\r\n")
        # Few who write tabs quote their fields, so a title's " may pair up with the inches of a later row.
        if separator == "\t" and text.count("\t") == breaks * (len(row) - 1) > 0:
            raise _misquoted(file, numbers[-1], "it encloses whole rows")
        numbers.append(numbers[-1] + 1 + breaks)
    return numbers


def _misquoted(file: TextFile, line: int, cause: object) -> InvalidInput:
    return InvalidInput(
        f"{file.path.name}, line {line}: a quote is misplaced or never closed ({cause}). "
        "Mend the line, or pass --no-quotes if this file does not quote its fields."
    )
