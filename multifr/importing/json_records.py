"""JSON Lines, and one JSON array of objects."""

import io
import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from multifr.errors import InvalidInput
from multifr.importing.grid import Cell, Grid, Record, Rows, blocks_of, is_blank
from multifr.importing.text import TextFile

# An array is read into memory whole.
MAX_ARRAY_CHARACTERS = 100_000_000
_MAX_FIELDS = 2000

Records = Iterator[tuple[int, dict[str, Cell]]]


def open_json(file: TextFile, head: list[str]) -> Grid | None:
    """None if neither the file's first lines nor its name are those of JSON."""
    is_array = "".join("".join(head[:5])[:200].split()).startswith("[{")
    if not is_array and any(line.lstrip().startswith(('{"', '{ "')) for line in head[:5]):
        return _grid(file, "JSON Lines", "line", partial(_line_records, file))
    if is_array or file.path.name.lower().endswith((".json", ".json.gz")):
        return _grid(file, "JSON", "record", partial(enumerate, _read_array(file), 1))
    return None


def _grid(file: TextFile, format_: str, unit: str, records: Callable[[], Records]) -> Grid:
    # A field such as "returned" may first appear in the last record.
    fields: dict[str, Cell] = {}
    for number, record in records():
        fields.update(record)
        if len(fields) > _MAX_FIELDS:
            raise InvalidInput(
                f"{file.path.name}, {unit} {number}: there are over {_MAX_FIELDS:,} fields. Export fewer."
            )
    if not fields:
        raise InvalidInput(f"{file.path.name} is empty. Export it again.")

    def rows() -> Rows:
        return ((number, list(map(record.get, fields))) for number, record in records())

    return Grid(file.path.name, f"{file.encoding} {format_}", unit, lambda: blocks_of(rows()), number, list(fields))


def _read_array(file: TextFile) -> list[dict[str, Cell]]:
    text = io.StringIO()
    for line in file.lines():
        if text.tell() + len(line) > MAX_ARRAY_CHARACTERS:
            raise InvalidInput(
                f"{file.path.name} is too large a JSON array. Write one object per line, as `jq -c '.[]'` does."
            )
        text.write(line)
    try:
        array = json.loads(text.getvalue())
        if not isinstance(array, list):
            raise ValueError("if the records are in one of its fields, take them out, as `jq .orders` does")
        for place, record in enumerate(array):
            if not isinstance(record, dict):
                raise ValueError(f"record {place + 1} is not an object")
            array[place] = flatten(record)
        return list(array)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{file.path.name} is not one whole JSON array ({error}). Export it again.") from error


def _line_records(file: TextFile) -> Records:
    for number, line in enumerate(file.lines(), 1):
        if is_blank(line):
            continue
        try:
            record = json.loads(line)
            if not isinstance(record, dict):
                raise ValueError("it has no braces")
            flat = flatten(record)
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise InvalidInput(
                f"{file.path.name}, line {number}: this is not one whole JSON object ({cause}). "
                "Mend it so that each line holds one."
            ) from error
        yield number, flat


def flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Cell]:
    """Nested objects become fields such as "groups.genre", and arrays tuples."""
    flat: dict[str, Cell] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = hashable(value) if isinstance(value, list | tuple) else value
    return flat


def hashable(value: Any) -> Cell:
    if isinstance(value, dict):
        return Record(flatten(value).items())
    return tuple(map(hashable, value)) if isinstance(value, list | tuple) else value
