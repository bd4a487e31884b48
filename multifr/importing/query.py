"""A layout's query: checking that it reads the table `file` and nothing else, running it, and what it reads.

DuckDB is locked as its guide to untrusted SQL says. That still leaves its own tables and the workspace's in reach, so
the query's syntax tree is checked too.
"""

import copy
import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import duckdb

from multifr.errors import InvalidInput
from multifr.importing.source import Column, Source
from multifr.importing.sql import LINE, listed
from multifr.store.imports.workspace import Workspace

Node = dict[str, Any]

LEAST_SECONDS = 30.0
_ROWS_PER_SECOND = 10_000
_LEAST_ROWS = 1_000_000
_LEAST_DISK_BYTES, _DISK_PER_BYTE = 2 << 30, 50
_QUERIES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_JOINABLE = {"BASE_TABLE", "TABLE_FUNCTION", "SUBQUERY", "JOIN", "EXPRESSION_LIST", "PIVOT", "EMPTY"}
_TABLE_FUNCTIONS = {"unnest", "range", "generate_series", "json_each", "json_tree"}
_INSPECTING = {"current_setting", "json_serialize_plan", "write_log"}
_ARITHMETIC = {"+", "-", "*", "/", "//", "%", "abs", "round", "sum", "avg"}
_LOCK = """
    SET autoload_known_extensions = false; SET python_enable_replacements = false; SET enable_external_access = false;
    SET allowed_configs = ['memory_limit', 'max_execution_time', 'max_temp_directory_size'];
    SET lock_configuration = true"""


def lock(workspace: Workspace) -> None:
    workspace.run(_LOCK)


class LayoutQuery:
    def __init__(self, text: str, source: Source) -> None:
        self.text, self._source, self._connection = text, source, source.workspace.connection
        try:
            parsed = json.loads(source.workspace.run("SELECT json_serialize_sql(?)", text)[0][0])
            if parsed["error"] and parsed["error_type"] == "parser":
                raise InvalidInput(f"--sql: {parsed['error_message']}. Mend the query.")
            if parsed["error"] or len(parsed["statements"]) != 1:
                raise InvalidInput("--sql must be one SELECT statement, such as: select sku as item_id from file.")
            self._statement: Node = parsed
            self._root: Node = parsed["statements"][0]["node"]
            _check(self._root, {"file"})
        except RecursionError:
            raise InvalidInput("--sql is nested too deeply. Write a flatter query.") from None
        self._items = {item["alias"].lower(): item for item in self._root.get("select_list", ()) if item["alias"]}

    def run(self, file_bytes: int, is_trusted: bool) -> list[str]:
        """Makes `mapped`, and returns its columns' names."""
        seconds, most_rows = LEAST_SECONDS + self._source.rows / _ROWS_PER_SECOND, max(_LEAST_ROWS, 20 * file_bytes)
        result = self._bound()
        if len({name.lower() for name in result.columns}) < len(result.columns):
            raise InvalidInput(f"The query gives a field twice, among {listed(result.columns)}. Give each once.")
        self.is_a_view = is_trusted and self._root["from_table"]["type"] == "BASE_TABLE"
        if self.is_a_view:
            result.create_view("mapped")
            return result.columns
        if not is_trusted:
            self._connection.execute(f"SET max_execution_time = {int(seconds * 1000)}")
            self._connection.execute(
                f"SET max_temp_directory_size = '{_LEAST_DISK_BYTES + _DISK_PER_BYTE * file_bytes}B'"
            )
        try:
            result.limit(most_rows + 1).create("mapped")
        except (duckdb.InterruptException, duckdb.OutOfMemoryException) as error:
            if is_trusted or (isinstance(error, duckdb.InterruptException) and "execution time" not in str(error)):
                raise
            limit = f"ran for over {seconds:.0f} seconds" if "execution time" in str(error) else "ran out of memory"
            raise _runaway(limit) from error
        self._connection.execute("RESET max_execution_time; RESET max_temp_directory_size")
        if self._source.workspace.number("SELECT count(*) FROM mapped") > most_rows:
            raise _runaway(f"made over {most_rows:,} rows")
        return result.columns

    def _bound(self) -> duckdb.DuckDBPyRelation:
        """With each row's line, where the query leaves one to be had."""
        try:
            result = self._connection.sql(self.text)
        except duckdb.BinderException:
            if not self._read_operands_as_numbers():
                raise
            result = self._relation(self._statement)
        is_grouped = self._root.get("aggregate_handling") != "STANDARD_HANDLING"
        if LINE not in result.columns and not is_grouped and "DISTINCT_MODIFIER" not in str(self._root["modifiers"]):
            statement = copy.deepcopy(self._statement)
            statement["statements"][0]["node"]["select_list"].append(self._expression(LINE))
            with suppress(duckdb.BinderException):
                return self._relation(statement)
        return result

    def _read_operands_as_numbers(self) -> bool:
        """A text file's cells are text, yet `price * quantity` and `quantity > 0` should mean what they say."""
        changed = False
        for node in list(_nodes(self._root)):
            operands = [node[side] for side in ("left", "right", "input", "lower", "upper") if side in node]
            if node.get("function_name") in _ARITHMETIC:
                operands = [argument["expression"] for argument in node["arguments"]]
            elif not any(each.get("literal", {}).get("kind") in ("INTEGER", "NUMERIC") for each in operands):
                continue
            for operand in operands:
                if operand.get("class") == "COLUMN_REF" and self._columns_of(operand):
                    call, changed = self._expression("number(x)"), True
                    call["arguments"][0]["expression"] = dict(operand)
                    operand.clear()
                    operand.update(call)
        return changed

    def _expression(self, text: str) -> Node:
        parsed = json.loads(self._source.workspace.run("SELECT json_serialize_sql(?)", f"SELECT {text}")[0][0])
        return dict(parsed["statements"][0]["node"]["select_list"][0])

    def _relation(self, statement: Node) -> duckdb.DuckDBPyRelation:
        return self._connection.sql(
            self._source.workspace.run("SELECT json_deserialize_sql(?)", json.dumps(statement))[0][0]
        )

    def names(self, field: str) -> bool:
        return field.lower() in self._items

    def columns_of(self, field: str) -> list[Column]:
        """The file's columns that a field is made of."""
        whole = self._items.get(field.lower()) or self._items.get(field.lower().partition(".")[0])
        return (
            self._columns_of(whole) if whole else self._meant([field], True) or self._meant(field.split(".", 1), True)
        )

    def copied_from(self, field: str) -> str:
        """The name of the column that a field merely renames, or else ""."""
        is_copy = self._items.get(field.lower(), {}).get("class", "COLUMN_REF") == "COLUMN_REF"
        return found[0].path[-1] if is_copy and len(found := self.columns_of(field)) == 1 else ""

    def functions(self) -> set[str]:
        """Operands may yet have to be read as numbers."""
        return {"number"} | {node.get("function_name", "").lower() for node in _nodes(self._root)}

    def columns_in(self, function: str) -> list[Column]:
        return self._columns_of([node for node in _nodes(self._root) if node.get("function_name") == function])

    def columns_elsewhere(self) -> list[Column]:
        """Those that choose or shape the rows. To unnest an array is not yet to use its fields."""
        rest = {part: tree for part, tree in self._root.items() if part != "select_list"}
        return self._columns_of(rest, whole=False)

    def _columns_of(self, tree: Any, whole: bool = True) -> list[Column]:
        references = (node["column_names"] for node in _nodes(tree) if node.get("class") == "COLUMN_REF")
        return list(dict.fromkeys(column for names in references for column in self._meant(names, whole)))

    def _meant(self, names: list[str], whole: bool) -> list[Column]:
        """A reference may begin with a table's name, or with the name under which an array was unnested."""
        paths = {column: [name.lower() for name in column.path] for column in self._source.columns}
        for start in range(len(names)):
            wanted = [name.lower() for name in names[start:]]
            found = [
                column for column, path in paths.items() if path == wanted or (whole and path[: len(wanted)] == wanted)
            ]
            found = found or [
                column for column, path in paths.items() if path[-len(wanted) :] == wanted and column.array
            ]
            if found:
                return found
        return []


def _runaway(what: str) -> InvalidInput:
    return InvalidInput(f"The query {what}, and was stopped. Look for a join or a recursion that does not end.")


def _nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    for part in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(part)


def _check(tree: Any, tables: Collection[str]) -> None:
    """`tables` are the names that stand for the file, or for a part of the query, at this place."""
    if isinstance(tree, list):
        for part in tree:
            _check(part, tables)
    if not isinstance(tree, dict):
        return
    for entry in tree.get("cte_map", {}).get("map", ()):
        _check(entry["value"], tables)
        tables = {*tables, entry["key"].lower()}
    if other := _foreign(tree, tables):
        raise InvalidInput(f"The query can read only the table file, and not {other}. Write: select ... from file.")
    for name, part in tree.items():
        if name != "cte_map":
            recurs = name == "right" and tree.get("type") == "RECURSIVE_CTE_NODE"
            _check(part, {*tables, tree["cte_name"].lower()} if recurs else tables)


def _foreign(node: Node, tables: Collection[str]) -> str | None:
    kind = node.get("type")
    if not isinstance(kind, str):
        return None
    if kind == "BASE_TABLE" and (name := ".".join(node["qualified_name"]["path"])):
        return None if name.lower() in tables and name == node["table_name"] else repr(name)
    if kind == "TABLE_FUNCTION" and (name := node["function"].get("function_name")) not in _TABLE_FUNCTIONS:
        return f"{name}()"
    if node.get("function_name", "").lower() in _INSPECTING:
        return f"{node['function_name']}()"
    is_table = "sample" in node and "alias" in node
    if (kind.endswith("_NODE") and kind not in _QUERIES) or (is_table and kind not in _JOINABLE):
        return f"through {kind.partition('_')[0]}"
    return None
