"""Reading the query's result, `mapped`, into the table `parsed`, whose fields have the store's types."""

import json
import re
from collections.abc import Callable
from functools import partial

from pydantic import TypeAdapter, ValidationError

from multifr.data.event_types import stored_type
from multifr.errors import InvalidInput
from multifr.importing.columns import SIDES, check_attributes, groups_prefix
from multifr.importing.functions import Functions, none_of, scan
from multifr.importing.options import Kind, Options
from multifr.importing.query import LayoutQuery
from multifr.importing.source import Source
from multifr.importing.sql import LINE, quoted
from multifr.importing.times import TimeReader
from multifr.importing.values import CellReader, storable
from multifr.store.items.contents import packed
from multifr.store.rows import (
    MAX_DESCRIPTION_LENGTH,
    MAX_EVENT_TYPE_LENGTH,
    MAX_ID_LENGTH,
    MAX_MAGNITUDE,
    MAX_REVENUE,
    Vector,
    metadata_text,
)

_IDS = ("user_id", "session_id", "item_id", "order_id", "request_id", "event_id")
_FLAGS = ("positive", "returned", "cancelled", "available", "offered", "in_stock", "personalise")
_TYPES = dict.fromkeys(_FLAGS, "BOOLEAN") | dict.fromkeys(
    ("timestamp", "created_at", "value", "revenue", "order_total"), "DOUBLE"
)
FIELDS = {
    "interactions": (
        *_IDS,
        "timestamp",
        "time_zone",
        "event_type",
        "value",
        "revenue",
        "order_total",
        *_FLAGS[:4],
        "title",
    ),
    "users": ("user_id", "timestamp", "time_zone", "personalise"),
    "items": ("item_id", "title", "description", "created_at", "vector", "metadata", *_FLAGS[3:6]),
}
_VECTOR = TypeAdapter(Vector)
_PLAIN_ID = r"""
    strlen({0}) <= {1} AND NOT ends_with({0}, '.0')
    AND (regexp_full_match({0}, '[\w@#:/.-]+') OR regexp_full_match({0}, '[\w\pL]([\w\pL -]*[\w\pL])?'))"""
_USUAL_TIME = r"""CASE
    WHEN regexp_full_match(@, '(19|2[01])\d\d-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,6})?(Z|\+00|\+00:00)?)?')
        THEN epoch_us(try_cast(@ AS TIMESTAMP)) / 1e6
    WHEN regexp_full_match(@, '[1-6]\d{9}|[1-9]\d{8}') THEN try_cast(@ AS BIGINT)
    WHEN regexp_full_match(@, '[1-6]\d{12}') THEN try_cast(@ AS BIGINT) / 1e3 END"""


class Fields:
    """`given` says where `mapped` has each field. Groups and numbers are fields such as "groups.genre"."""

    def __init__(self, source: Source, kind: Kind, options: Options, query: LayoutQuery, functions: Functions) -> None:
        self._source, self._kind, self._options, self._query, self.functions = source, kind, options, query, functions
        self.given: dict[str, str] = {}
        self.origins: dict[str, str] = {}
        self.readers: dict[str, CellReader] = {}
        self.times: dict[str, TimeReader] = {}
        self._types: dict[str, str] = {}
        self._dimensions: int | None = None
        self._sides = {groups_prefix(kind, side): side for side in SIDES[kind]} | {"numbers": "", "metadata": ""}

    def find(self, renamed: dict[str, str]) -> None:
        """`renamed` are the fields that options make of the result's columns."""
        mapped, known = self._source.workspace.connection.table("mapped"), FIELDS[self._kind]
        prefixes = [prefix for prefix in self._sides if self._sides[prefix] or self._kind == "items"]
        of_file = {column.path[0].lower() for column in self._source.columns}
        self.has_lines, self.origins = LINE in mapped.columns, renamed
        for name, kind in zip(mapped.columns, mapped.types, strict=True):
            prefix, dot, attribute = name.partition(".")
            found: dict[str, tuple[str, object]] = {}
            found |= {field: (quoted(name), kind) for field, column in renamed.items() if column == name}
            if name.lower() in known or (dot and prefix.lower() in prefixes):
                found[prefix.lower() + dot + attribute.strip()] = quoted(name), kind
            elif name.lower() in prefixes and kind.id == "struct":
                found |= {f"{name.lower()}.{child}": (quoted(name, child), its) for child, its in kind.children}
            elif name != LINE and not found and (name.lower() not in of_file or self._query.names(name)):
                fields = ", ".join([*known, *(f'"{prefix}.NAME"' for prefix in prefixes)])
                raise InvalidInput(f"The query gives {name!r}, but the fields of {self._kind} are: {fields}.")
            for field, (cell, its_type) in found.items():
                self.given[field], self._types[field] = cell, str(its_type)
        for side in SIDES[self._kind]:
            if self.given.keys().isdisjoint([f"{side}_id", *(("session_id", "order_id") if side == "user" else ())]):
                raise InvalidInput(f"The query gives no {side}_id. Name its column, as in: id as {side}_id.")
        for prefix in prefixes:
            check_attributes(self._sides[prefix], self.attributes(prefix))

    def attributes(self, prefix: str) -> list[str]:
        return [field.partition(".")[2] for field in self.given if field.startswith(f"{prefix}.")]

    def parse(self, in_order: bool) -> None:
        """Labels stay text for now, since they are far quicker to read once the different ones have been found."""
        fields = [*FIELDS[self._kind], *(field for field in self.given if "." in field)]
        typed = ", ".join(f"{self._reading(field)} AS {quoted(field)}" for field in fields)
        texts = ", ".join(f"{self._text(field)} AS {quoted(field)}" for field in self.given)
        line = f"{LINE}::BIGINT" if self.has_lines else "rowid + 1"
        rows = f"SELECT {line} AS line, {texts} FROM mapped" + ("" if in_order else " ORDER BY line, rowid")
        self._source.workspace.run(f"CREATE TABLE parsed AS SELECT line, {typed} FROM ({rows}) AS texts")

    def _text(self, field: str) -> str:
        cell, kind = self.given[field], self._types[field]
        if field == "description" and kind.endswith("]"):
            return f"array_to_string({cell}, ' ')"
        if _is_metadata(field):
            return cell if kind == "VARCHAR" else f"to_json({cell})::TEXT"
        takes_lists = field == "vector" or self._sides.get(field.partition(".")[0]) == "item"
        if re.search(r"^(STRUCT|MAP|BLOB)|]$", kind) and not takes_lists:
            raise InvalidInput(f"{self._source.name}: {field} would hold lists or records. Give it one value a row.")
        return cell if kind == "VARCHAR" else f"as_text({cell})"

    def _reading(self, field: str) -> str:
        returns = "DOUBLE" if field.startswith("numbers.") else _TYPES.get(field, "TEXT")
        if field not in self.given:
            return f"NULL::{returns}"
        cells = partial(scan, self._source.workspace, f"SELECT {self._text(field)} AS text FROM mapped")
        # Ages are told by the name of the column that holds them.
        name = self._query.copied_from(self.origins.get(field, field)) or field.partition(".")[2]
        reader = self.readers[field] = CellReader(name, self._options, cells)
        text, call = quoted("texts", field), partial(self.functions.call, field)
        if field in _IDS:
            is_plain = _PLAIN_ID.format(text, MAX_ID_LENGTH) + none_of(
                text, reader.missing_ids & {"NULL", "#N/A", *self._options.missing}
            )
            return call(reader.id, returns, text, usual=f"if({is_plain}, {text}, NULL)")
        if field in ("timestamp", "created_at"):
            times = self.times[field] = TimeReader(reader, self._options, cells)
            if "time_zone" in self.given:
                return call(times.seconds, returns, text, "texts.time_zone")
            return call(
                times.seconds, returns, text, usual=_USUAL_TIME.replace("@", text) if times.has_defaults else "NULL"
            )
        if _is_metadata(field):
            return call(partial(_metadata, reader, field, self._types[field] != "VARCHAR"), returns, text)
        if field in _FLAGS:
            return f"{text}::BOOLEAN" if self._types[field] == "BOOLEAN" else call(reader.flag, returns, text)
        if returns == "DOUBLE":
            limit = MAX_REVENUE if field in ("revenue", "order_total") else MAX_MAGNITUDE
            usual = self.functions.usual_number(text, str(self._types[field] not in ("VARCHAR", "JSON")), limit)
            return call(partial(_amount, reader, limit), returns, text, usual=usual)
        converters: dict[str, Callable[[str], str | None]] = {
            "title": reader.title,
            "event_type": lambda cell: storable(stored_type(reader.text(cell) or ""), MAX_EVENT_TYPE_LENGTH),
            "description": lambda cell: storable(reader.description(cell) or "", MAX_DESCRIPTION_LENGTH) or None,
            "vector": partial(self._vector, reader),
        }
        return call(converters[field], returns, text) if field in converters else text

    def _vector(self, reader: CellReader, cell: str) -> str | None:
        """An array, or its numbers as text with any brackets around them."""
        if not (parts := re.findall(r"""[^\s,;|()\[\]{}"]+""", reader.text(cell) or "")):
            return None
        try:
            vector = _VECTOR.validate_python(list(map(float, parts)))
        except ValueError as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else "not a list of numbers"
            raise ValueError(f"is no vector ({cause}). Mend it, or leave it empty.") from None
        self._dimensions = self._dimensions or len(vector)
        if len(vector) != self._dimensions:
            raise ValueError(f"has {len(vector):,} numbers, and the first vector {self._dimensions:,}. Mend either.")
        return packed(vector).hex()


def _is_metadata(field: str) -> bool:
    return field.partition(".")[0] == "metadata"


def _metadata(reader: CellReader, field: str, is_json: bool, cell: str) -> str | None:
    """As a JSON object. An empty cell or a null changes nothing."""
    if (text := cell if is_json else reader.text(cell)) is None:
        return None
    name = field.partition(".")[2]
    try:
        value = json.loads(text, object_hook=_without_nulls) if is_json or not name else text
    except (ValueError, RecursionError):
        value = text
    if not isinstance(found := {name: value} if name else value or {}, dict):
        raise ValueError("is no JSON object. Mend it, or leave the column out with --ignore-col.")
    try:
        return metadata_text(found) if (found := _without_nulls(found)) else None
    except ValueError as error:
        raise ValueError(f"cannot be metadata: {error}. Mend it, or leave the column out with --ignore-col.") from None


def _without_nulls(record: dict[str, object]) -> dict[str, object]:
    """A column of records gives each the fields of all."""
    return {name: value for name, value in record.items() if value not in (None, "", {})}


def _amount(reader: CellReader, limit: float, cell: str) -> float | None:
    if abs((number := reader.number(cell)) or 0) > limit:
        raise ValueError(f"is larger than {limit:g}. Mend it, or check that this is the right column.")
    return number
