"""From the parsed rows to users and items, their labels and their numbers."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from multifr.data.groups import fold
from multifr.errors import InvalidInput
from multifr.importing.columns import SIDES, groups_prefix
from multifr.importing.fields import Fields
from multifr.importing.options import Kind, Options
from multifr.importing.report import Reading
from multifr.importing.source import Column, Source
from multifr.importing.sql import LINE, quoted
from multifr.store.imports.workspace import Workspace
from multifr.store.rows import MAX_GROUPS_PER_ATTRIBUTE, MAX_GROUPS_PER_ITEM, MAX_METADATA_BYTES

_MAX_SUGGESTED_GROUPS = 1000
_FIRST_ROWS = 3000
# As over HTTP, a yes in `available` settles both, and a no means sold out.
_MEMBERS = {
    "users": "'user' AS side, user_id AS id, timestamp, personalise",
    "items": """'item' AS side, item_id AS id, title, description, vector, created_at, {metadata} AS metadata,
        least(offered, nullif(available, false)) AS offered, least(in_stock, available) AS in_stock""",
    "interactions": """'item' AS side, item_id AS id, title, false AS listed,
        nullif(available, false) AS offered, available AS in_stock""",
}
_TOO_MUCH_METADATA = f"SELECT id FROM members WHERE strlen(metadata) > {MAX_METADATA_BYTES} LIMIT 1"
# An order line that lacks a label says nothing. In a file of users or items it says that there is none.
_LABELS = """
    INSERT INTO labels SELECT ?, ?, id, timestamp, label, folded FROM (SELECT {0}, {1} AS cell FROM parsed) LEFT JOIN (
        SELECT cell, label, {3} AS folded
        FROM (SELECT cell, unnest({2}) AS label FROM (SELECT DISTINCT {1} AS cell FROM parsed))) USING (cell)
    WHERE label IS NOT NULL OR ?"""


def _whole_metadata(fields: Fields) -> str:
    """Each of its fields has been read as a JSON object. The one named `metadata` has the last word."""
    parts = [*(quoted(f"metadata.{name}") for name in fields.attributes("metadata")), "metadata"]
    objects = ", ".join(f"coalesce({part}, '{{}}')" for part in parts)
    return f"nullif(json_merge_patch({objects})::TEXT, '{{}}')" if len(parts) > 1 else "metadata"


def add_members(workspace: Workspace, kind: Kind, fields: Fields, options: Options, reading: Reading) -> None:
    if kind != "interactions" or fields.given.keys() & {"title", "available"}:
        members = _MEMBERS[kind].format(metadata=_whole_metadata(fields))
        workspace.run(f"INSERT INTO members BY NAME SELECT {members} FROM parsed")
    if fields.attributes("metadata") and (found := workspace.run(_TOO_MUCH_METADATA)):
        raise InvalidInput(
            f"The item {found[0][0]!r} has over {MAX_METADATA_BYTES:,} bytes of metadata. Take fewer columns for it."
        )
    for name in fields.attributes("numbers"):
        value = quoted(f"numbers.{name}")
        workspace.run(f"INSERT INTO numbers SELECT item_id, ?, {value} FROM parsed WHERE {value} IS NOT NULL", name)
    separator = "|" if options.group_separator is None else options.group_separator
    for side in SIDES[kind]:
        for attribute in fields.attributes(prefix := groups_prefix(kind, side)):
            reader, cell = fields.readers[field := f"{prefix}.{attribute}"], quoted(field)
            labels = partial(reader.item_labels, separator=separator) if side == "item" else reader.user_labels
            read = fields.functions.call(field, labels, "TEXT[]", "cell")
            folded = fields.functions.call(field, fold, "TEXT", "label")
            rows = "DISTINCT item_id AS id, NULL AS timestamp" if side == "item" else "user_id AS id, timestamp"
            workspace.run(_LABELS.format(rows, cell, read, folded), side, attribute, kind != "interactions")
            reading.groups.setdefault(side, {})[attribute] = _count_groups(workspace, side, attribute)
            if ages := list(reader.impossible_ages):
                count = workspace.number(f"SELECT count(*) FROM parsed WHERE {cell} IN (SELECT unnest(?))", ages)
                reading.notes.append(f"{count:,} rows have an impossible {attribute!r}, which is taken as unknown.")


def _count_groups(workspace: Workspace, side: str, attribute: str) -> int:
    here = "FROM labels WHERE side = ? AND attribute = ?"
    count = workspace.number(f"SELECT count(DISTINCT folded) {here}", side, attribute)
    if count > MAX_GROUPS_PER_ATTRIBUTE:
        raise InvalidInput(
            f"{attribute!r} has {count:,} groups, and the limit is {MAX_GROUPS_PER_ATTRIBUTE:,}. Use coarser ones."
        )
    crowded = f"SELECT id FROM (SELECT DISTINCT id, folded {here}) GROUP BY id HAVING count(folded) > ? LIMIT 1"
    if side == "item" and (found := workspace.run(crowded, side, attribute, MAX_GROUPS_PER_ITEM)):
        raise InvalidInput(
            f"The item {found[0][0]!r} has more than {MAX_GROUPS_PER_ITEM:,} labels in {attribute!r}. "
            "Check that this column describes items, or use coarser groups."
        )
    return count


def possible_groups(source: Source, sides: Sequence[str], unused: Sequence[Column]) -> dict[str, list[str]]:
    """Columns whose values members share. Beside another id, a member must also keep to one value, mostly."""
    columns, found = [column for column in unused if not column.array], defaultdict(list)
    texts = ", ".join(
        [*(f"parsed.{side}_id" for side in sides), *(f"left(as_text(file.{c.sql}), 300)" for c in columns)]
    )
    rows = f"(FROM parsed LIMIT {_FIRST_ROWS}) AS parsed JOIN (FROM file LIMIT {_FIRST_ROWS}) AS file"
    by_column = list(
        zip(*source.workspace.run(f"SELECT {texts} FROM {rows} ON parsed.line = file.{LINE}"), strict=True)
    )
    for side, ids in zip(sides, by_column, strict=False):
        for column, cells in zip(columns, by_column[len(sides) :], strict=True):
            pairs = {(member, cell) for member, cell in zip(ids, cells, strict=True) if cell}
            labels = {label for cell in {cell for _, cell in pairs} for label in cell.casefold().split("|")}
            shared = 2 <= len(labels) <= min(max(0.5 * len(pairs), 3), _MAX_SUGGESTED_GROUPS)
            if shared and (len(sides) == 1 or len(pairs) <= 1.1 * len(set(ids))):
                found[side].append(column.name)
    return {side: found[side] for side in sides}
