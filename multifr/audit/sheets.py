"""A reply as one CSV table, with a row for each object in it."""

import csv
import io
from collections.abc import Iterator
from typing import Any

Row = dict[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_BY_ATTRIBUTE = ("attributes", "intersections")
_HANDED_DOWN = ("start", "attribute", "group", "arm")
_LEFT_OUT = ("lorenz", "findings", "rules", "next_offset")


def to_csv(reply: Row) -> bytes:
    """`section` is the object's path in the JSON reply. The byte order mark tells Excel that this is UTF-8."""
    rows = list(_rows("summary", reply, {}))
    columns = dict.fromkeys(["section", "attribute", "group", *(column for row in rows for column in row)])
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([as_text(row.get(column)) for column in columns] for row in rows)
    return text.getvalue().encode("utf-8-sig")


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _rows(section: str, fields: Row, inherited: Row) -> Iterator[Row]:
    row, children = {"section": section, **inherited}, []
    # A row below a point or a target says whose it is.
    inherited = inherited | {name: fields[name] for name in _HANDED_DOWN if name in fields and section != "summary"}
    for name, value in fields.items():
        path = f"{section}.{name}".removeprefix("summary.")
        if name in _LEFT_OUT:
            continue
        if name in _BY_ATTRIBUTE:
            children += [(path, child, {"attribute": attribute}) for attribute, child in value.items()]
        elif name == "group_ndcg":
            for attribute, groups in value.items():
                children += [(path, {"attribute": attribute, "group": g, "ndcg": v}, {}) for g, v in groups.items()]
        elif name.endswith("_interval"):
            row[f"{name}_low"], row[f"{name}_high"] = value or (None, None)
        elif isinstance(value, dict):
            children.append((path, value, {}))
        elif isinstance(value, list) and all(isinstance(child, dict) for child in value):
            children += [(path, child, {}) for child in value]
        else:
            row[name] = " ".join(map(str, value)) if isinstance(value, list) else value
    if len(row) > 1:
        yield row
    for path, child, named in children:
        yield from _rows(path, child, inherited | named)
