"""Nested records, from JSON Lines, a JSON array, a product feed in XML, or JSON in a table's cells."""

import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any
from xml.etree import ElementTree

from multifr.errors import InvalidInput
from multifr.importing.source import Source
from multifr.importing.sql import LINE, literal, quoted, shown
from multifr.importing.text import TextFile
from multifr.store.imports.workspace import Workspace

# An array is read into memory whole.
MAX_ARRAY_CHARACTERS = 100_000_000
_MAX_FIELDS = 2000
_RECORDS_AT_ONCE = 10_000
_GOOGLE = "{http://base.google.com/ns/1.0}"
_KEPT_TYPES = ("BIGINT", "UBIGINT", "HUGEINT", "DOUBLE", "BOOLEAN")
# In a field that also holds texts, the number 7.0 would become the text "7.0".
_WHOLE_NUMBERS = r"""regexp_replace(record, '([^\\]":\s*\d+)\.0(\s*[,}])', '\1\2', 'g')"""

Records = Iterator[tuple[int, str]]


def load_records(file: TextFile, head: list[str], workspace: Workspace, tell: Callable[[int], None]) -> Source | None:
    """Makes the table `file`, with structs and lists. None if neither the first lines nor the name speak of records."""
    start = "".join("".join(head[:5])[:200].split())
    if re.match(r"<(\?xml|!|[\w:]+(>|xmlns|version))", start):
        format_, unit, records = "XML", "item", _feed_records(file)
    elif not start.startswith("[{") and any(line.lstrip().startswith(('{"', '{ "')) for line in head[:5]):
        format_, unit, records = (
            "JSON Lines",
            "line",
            (entry for entry in enumerate(file.lines(), 1) if entry[1].strip()),
        )
    elif start.startswith("[{") or file.path.name.lower().endswith((".json", ".json.gz")):
        format_, unit, records = "JSON", "record", _array_records(file)
    else:
        return None
    source = Source(workspace, file.path.name, f"{file.encoding} {format_}", unit)
    workspace.run(f"CREATE TABLE records ({LINE} BIGINT, record TEXT)")
    while entries := list(islice(records, _RECORDS_AT_ONCE)):
        workspace.append("records", dict(zip((LINE, "record"), map(list, zip(*entries, strict=True)), strict=True)))
        tell(entries[-1][0])
    broken = "FROM records WHERE NOT (json_valid(record) AND regexp_matches(record, '^\\s*{')) LIMIT 1"
    for number, record in workspace.run(broken):
        cause = "holds half a character" if re.search(r"\\ud[89a-f]", record, re.I) else "is not one whole JSON object"
        raise InvalidInput(f"{source.place(number)}: {shown(record.strip())} {cause}. Mend it.")
    if not isinstance(structure := _structure(source, "record", "records"), dict):
        raise InvalidInput(f"{source.name} is empty. Export it again.")
    text = _WHOLE_NUMBERS if "VARCHAR" in json.dumps(structure) else "record"
    workspace.run(
        f"""CREATE TABLE cells AS SELECT {LINE}, unnest(json_transform({text}, {literal(json.dumps(structure))}))
        FROM records; DROP TABLE records; CREATE VIEW file AS FROM cells"""
    )
    return source


def unpack_json_cells(source: Source) -> None:
    """Trackers write an event's properties, or its products, as JSON into one cell of a table."""
    run, unpacked = source.workspace.run, []
    (firsts,) = run("SELECT any_value(COLUMNS(*)) FROM (FROM file LIMIT 1000)")
    for name, first in zip(source.workspace.connection.table("file").columns, firsts, strict=True):
        is_nested = isinstance(first, str) and re.match(r'\[?\s*\{\s*["}]|\[\]$', first)
        if is_nested and not run(f"SELECT 1 FROM file WHERE NOT json_valid({quoted(name)}) LIMIT 1"):
            structure = json.dumps(_structure(source, quoted(name), "file"))
            if "{" in structure:
                unpacked.append(f"json_transform({quoted(name)}, {literal(structure)}) AS {quoted(name)}")
    if unpacked:
        run(f"""CREATE TABLE unpacked AS SELECT * REPLACE ({", ".join(unpacked)}) FROM file;
            CREATE OR REPLACE VIEW file AS FROM unpacked""")


def _structure(source: Source, text: str, table: str) -> Any:
    """Of all the records, since a field such as "returned" may first appear in the last."""
    ((found,),) = source.workspace.run(f"SELECT json_group_structure({text}::JSON) FROM {table}")
    if (found or "").count('":') > _MAX_FIELDS:
        raise InvalidInput(f"{source.name} has over {_MAX_FIELDS:,} fields. Export fewer.")

    def typed(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(typed, part))
        if isinstance(part, dict) and part.keys() - {""}:
            names: dict[str, str] = {}
            if twin := next((name for name in part if names.setdefault(name.lower(), name) != name), None):
                twins = f"{names[twin.lower()]!r} and {twin!r}"
                raise InvalidInput(f"{source.name} has the fields {twins}, which differ only in case. Rename one.")
            return {name: typed(child) for name, child in part.items() if name}
        return part if part in _KEPT_TYPES else "VARCHAR"

    try:
        return typed(json.loads(found or "null"))
    except RecursionError:
        raise InvalidInput(f"{source.name} is nested too deeply. Export flatter records.") from None


def _array_records(file: TextFile) -> Records:
    text = io.StringIO()
    for line in file.lines():
        if text.write(line) and text.tell() > MAX_ARRAY_CHARACTERS:
            raise InvalidInput(
                f"{file.path.name} is too large a JSON array. Write one object per line, as `jq -c '.[]'` does."
            )
    try:
        if not isinstance(array := json.loads(text.getvalue()), list):
            raise ValueError("if the records are in one of its fields, take them out, as `jq .orders` does")
        yield from enumerate(map(json.dumps, array), 1)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{file.path.name} is not one whole JSON array ({error}). Export it again.") from error


def _feed_records(file: TextFile) -> Records:
    """Google's feed is RSS or Atom. Its own tags outrank theirs, and a tag that comes again adds a label."""
    number = 0
    try:
        with file.open() as stream:
            for _, element in ElementTree.iterparse(stream):
                if element.tag.rpartition("}")[2] in ("item", "entry") and element.find(f"{_GOOGLE}id") is not None:
                    tags = sorted(dict.fromkeys(child.tag for child in element), key=lambda tag: _GOOGLE in tag)
                    texts = {tag: [child.text or "" for child in element if child.tag == tag] for tag in tags}
                    record = {tag.rpartition("}")[2]: "|".join(map(str.strip, texts[tag])) or None for tag in tags}
                    yield (number := number + 1), json.dumps(record)
                    element.clear()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InvalidInput(f"{file.path.name} is not well-formed XML ({error}). Export it again, or as CSV.") from error
    if not number:
        raise InvalidInput(f"{file.path.name} is XML or HTML, but no Google product feed. Export it as CSV or JSON.")
