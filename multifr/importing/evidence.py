"""What a column's name leaves open, settled by its cells."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from statistics import median
from typing import Any

from multifr.data.event_types import MEANINGS, RATING, UNTYPED, stored_type
from multifr.errors import InvalidInput
from multifr.importing import names
from multifr.importing.columns import Roles
from multifr.importing.options import Kind, Options
from multifr.importing.source import Column, Source
from multifr.importing.sql import LINE, listed, literals
from multifr.importing.statuses import order_stands
from multifr.importing.times import TimeReader, at_time
from multifr.importing.values import PLACEHOLDER_IDS, CellReader

Known = Callable[[str, Sequence[str]], float]
"""Of some ids of a side, "user" or "item": the share that is stored, or their share of what is stored if larger."""

_FIRST_ROWS = 5000
_ENOUGH_ROWS = 20
_DATES_TRIED = 100
_WRITTEN_DATE = re.compile(r"(?=.*\D).{0,20}\b(19|20)\d\d(\b|\d{4}T)")
_TIME_WORD = re.compile(r"time|date|stamp|epoch|(\b|_)(at|ts|ms|dt|dat|day)\b", re.IGNORECASE)
_ZONE_IN_NAME = re.compile(
    r"[(\[](?!GMT[)\]])([A-Z]{1,3}T|[A-Z][a-z]+/[A-Z].+|(UTC|GMT) ?[+-].*[1-9].*|\w+ [Tt]ime)[)\]]$"
)
_NO_ORDER_STATUS = {"view", "click", "like", "dislike", "impression", RATING}


class Evidence:
    """Each method amends `roles`. Most go by the first rows."""

    def __init__(self, source: Source, roles: Roles, options: Options) -> None:
        self._source, self._roles, self._options = source, roles, options
        self._cells = cache(partial(source.distinct, rows=_FIRST_ROWS))
        self.notes: list[str] = []

    def settle(self, kind: Kind, known: Known, settled: set[str]) -> None:
        for side in {"user", "item"}.intersection(self._roles.of) - self._roles.named:
            self._choose_key(kind, side, known)
        if kind == "interactions":
            self._doubt_sessions()
            self._find_types()
            self._find_loans()
            if not {"time"} & {*self._roles.of, *settled}:
                self._find_time()
            if not {"value", "positive", "revenue"} & settled:
                self._find_ratings()
            self._place_total()
        if kind == "items":
            self._doubt_item_columns()
            self._doubt_bare_ids(known)

    def _doubt_bare_ids(self, known: Known) -> None:
        """Where no name tells customers from products, the stored ids may."""
        item = self._roles.first("item")
        if item and item.key == "id" and self._roles.of.keys() <= {"item", "title", "created"} - self._roles.named:
            ids = self._read(item, CellReader.id)
            if len(ids) >= _ENOUGH_ROWS and known("user", ids) > 0.9 and not known("item", ids):
                raise InvalidInput(
                    f"{self._source.name}: this looks like customers, not items: its ids are those of stored users. "
                    f"Import it as users. If it does hold items, pass --item-col {item.name!r}."
                )

    def _read(self, column: Column, convert: Callable[[CellReader, str], Any]) -> list[Any]:
        """The different cells that are not missing, or none if one cannot be read so."""
        reader = CellReader(column.name, self._options, lambda: iter(self._cells(column)))
        with suppress(ValueError):
            return [value for cell in self._cells(column) if (value := convert(reader, cell)) is not None]
        return []

    def _ask(self, query: str, rows: int | None = _FIRST_ROWS, **columns: Column | None) -> Any:
        """The query knows these columns by these names, in the table `cells`."""
        array = next((column.array for column in columns.values() if column and column.array), ())
        texts = ", ".join(f"as_text({column.sql if column else 'null'}) AS {name}" for name, column in columns.items())
        found = self._source.workspace.run(
            f"WITH cells AS (SELECT {LINE}, {texts} FROM {self._source.table(array, rows)}) {query}"
        )
        return found[0][0] if found else None

    def _describes_a_member(self, column: Column) -> bool:
        """Whether many users, or many items, keep to one value in it beside different partners, and none departs."""
        user, item = self._roles.first("user") or self._roles.first("session"), self._roles.first("item")
        steady = f"""
            SELECT max(kinds) = 1 AND count_if(partners > 1) >= {_ENOUGH_ROWS} FROM (
                SELECT count(DISTINCT coalesce(x, '')) AS kinds, count(DISTINCT b) AS partners
                FROM cells WHERE a IS NOT NULL GROUP BY a)"""
        return any(self._ask(steady, x=column, a=a, b=b) for a, b in ((user, item), (item, user)))

    def _choose_key(self, kind: Kind, side: str, known: Known) -> None:
        """One platform's files may have both an id and an e-mail or SKU. The stored ids show which is the key."""
        keys, (usual,) = set().union(*names.essential_names(kind)[side]), self._roles.of[side]
        others = [column for column in self._roles.free if column.key in keys]
        if not others or known(side, self._read(usual, CellReader.id)):
            return
        shares = {column: known(side, self._read(column, CellReader.id)) for column in others}
        if shares[best := max(others, key=shares.__getitem__)] >= 0.5:
            self._roles.move(usual, side, None)
            self._roles.add(best, side)
            self.notes.append(
                f"The stored {side} ids are those of {best.name!r}, not {usual.name!r}, "
                f"so that is read as the id. --{side}-col names another."
            )

    def _doubt_sessions(self) -> None:
        """A visit number that most customers share counts each one's visits, and tells no guests apart."""
        user, session = self._roles.first("user"), self._roles.first("session")
        shared = f"""
            SELECT count(DISTINCT (s, u)) > 3 * count(DISTINCT s) FROM cells
            WHERE u IS NOT NULL AND lower(s) NOT IN ({literals(PLACEHOLDER_IDS)})"""
        if user and session and "session" not in self._roles.named and self._ask(shared, u=user, s=session):
            self._roles.move(session, "session", None)

    def _types(self, column: Column) -> set[str]:
        return set(map(stored_type, self._source.distinct(column)))

    def _find_types(self) -> None:
        """A mere "type" may be a product's. A column that says "cancelled" is a status, whatever its name."""
        roles = self._roles
        for column in list(roles.of.get("status", ())):
            if self._types(column) & _NO_ORDER_STATUS or "purchased" in map(names.bare, self._cells(column)):
                roles.move(column, "status", "event type")
        for column in list(roles.of.get("event", ())):
            roles.move(column, "event", "event type" if self._types(column) & MEANINGS.keys() - {UNTYPED} else None)
        is_bare = roles.of.keys().isdisjoint(("status", "event type"))
        for column in roles.free:
            is_named = column.key.endswith(("status", "state"))
            cells = self._source.distinct(column, most=100) if is_named else self._cells(column)[:20] if is_bare else []
            verdicts = list(map(order_stands, cells))
            if False in verdicts and 2 * verdicts.count(None) <= len(verdicts):
                roles.add(column, "status")

    def _find_loans(self) -> None:
        """Where most rows have a date of return, things are lent or rented, and coming back is no refund."""
        for column in list(self._roles.of.get("undone", ())):
            if "return" in column.key and self._holds_dates(column, 0.5):
                self._roles.move(column, "undone", None)

    def _find_time(self) -> None:
        found = [column for column in self._roles.free if not names.OTHER_DATES.search(column.key)]
        found = [column for column in found if self._holds_dates(column, 0.9) and not self._describes_a_member(column)]
        if len(found) == 1:
            self._roles.add(found[0], "time")
        elif found:
            self.notes.append(f"These columns all hold dates: {listed(column.name for column in found)}.")

    def _holds_dates(self, column: Column, share: float) -> bool:
        """45322 or 1.2.24 could be anything, so their column's name must hint at a time. A few cells may be bad."""
        tried = self._cells(column)[:_DATES_TRIED]
        likely = [cell for cell in tried if _TIME_WORD.search(column.name) or _WRITTEN_DATE.match(cell)]
        orders = [self._options.time_format] if self._options.time_format else ["day-first", "month-first"]
        most = max(len(_times(likely, replace(self._options, time_format=order))) for order in orders)
        filled = "SELECT count(x) / count(*) FROM cells"
        return most > min(0.7 * len(tried), max(len(tried) - 1.5, 0)) and self._ask(filled, x=column) > share

    def _find_ratings(self) -> None:
        """An overlooked rating would make a like of every dislike."""
        roles = self._roles
        rated = any(RATING in self._types(column) for column in roles.of.get("event type", ()))
        is_plain_log = roles.of.keys().isdisjoint(("event type", "order", "price", "total", "revenue", "clicked"))
        if "value" in roles.of or "positive" in roles.of or not (rated or is_plain_log):
            return
        found = [each for each in roles.free if not each.key.endswith("id") and self._read(each, _number)]
        if rated and len(found) > 1:
            columns = listed(column.name for column in found)
            raise InvalidInput(f"The ratings could be any of the columns {columns}. Choose with --value-col.")
        if len(found := [column for column in found if rated or self._looks_rated(column)]) == 1:
            roles.add(found[0], "value")

    def _looks_rated(self, column: Column) -> bool:
        """Marks out of 5 or 10, of which the higher are the commoner."""
        marks = set(self._read(column, _number))
        if max(marks) not in (5, 10) or min(marks) < 0 or any(2 * mark % 1 for mark in marks) or len(marks) < 4:
            return False
        numbers = self._ask("SELECT list(try_cast(replace(x, ',', '.') AS DOUBLE)) FROM cells", x=column)
        given = [number for number in numbers if number is not None]
        return (
            len(numbers) >= _ENOUGH_ROWS
            and median(given or [0]) > max(marks) / 2
            and not self._describes_a_member(column)
        )

    def _place_total(self) -> None:
        """A total is each line's revenue, unless no order has two different ones, or it may include the postage."""
        roles = self._roles
        if (total := roles.first("total")) and "revenue" not in roles.of:
            order, item = roles.first("order"), roles.first("item")
            differs = "SELECT max(#1) > 1 FROM (SELECT count(DISTINCT x) FROM cells GROUP BY o, t HAVING count(*) > 1)"
            per_line = self._ask(
                differs, x=total, o=order or roles.first("user"), t=roles.first("event type" if order else "time")
            )
            if per_line is None:
                per_line = "price" not in roles.of or not any(names.CHARGES.search(each.key) for each in roles.free)
            if per_line and total.array == (item or total).array:
                roles.move(total, "total", "revenue")
        for lesser in [role for role in ("revenue", "price", "total") if role in roles.of][1:]:
            roles.of.setdefault("sign", []).extend(roles.of.pop(lesser)[: lesser == "price"])

    def _doubt_item_columns(self) -> None:
        """A price may be "low", a quantity "500 g", and "published" a year. "Unavailable" may count units."""
        roles = self._roles
        for column in roles.free if "available" not in roles.named else ():
            if column.key.startswith("currentquantity"):
                roles.add(column, "count at a place")
        for role, column in [(role, column) for role, columns in roles.of.items() for column in columns]:
            if role in roles.named or role not in {*names.BEARINGS, "price", "created"}:
                continue
            cells, largest = self._cells(column), max(self._read(column, _number), default=-1)
            if role == "available" and largest > 1:
                roles.move(column, role, "count")
            elif (
                (role == "price" and not re.search(r"\d", "".join(cells)))
                or (role == "created" and column.key != "createdat" and not self._holds_dates(column, 0))
                or (column.key in ("quantity", "qty") and not any(re.fullmatch(r"[-\d.,]+", cell) for cell in cells))
                or (column.key == "published" and all(re.search(r"\d\d", cell) for cell in cells))
            ):
                roles.move(column, role, None)
        for column in list(roles.of.get("sold out", ())):
            counted = any(each.key in names.BEARINGS["available"] for each in roles.of.get("count", ()))
            if max(self._read(column, _number), default=-1) >= (0 if counted else 2):
                roles.move(column, "sold out", None)

    def has_parent_rows(self) -> bool:
        """Whether an order gives its time or its status on one line, and leaves it out on another."""
        order, given = self._roles.first("order"), [*self._roles.of.get("time", ()), *self._roles.of.get("status", ())]
        left_out = "SELECT 1 FROM cells WHERE x IS NOT NULL AND o IN (SELECT o FROM cells WHERE x IS NULL) LIMIT 1"
        return bool(order) and any(self._ask(left_out, None, o=order, x=column) for column in given)

    def unsettled_zone(self) -> str | None:
        """Why the times cannot be taken for UTC. A zone beside them may be theirs, or the visitor's."""
        time, clock = self._roles.first("time"), self._roles.first("time of day")
        if time is None or self._options.timezone or "zone" in self._roles.of:
            return None
        zones = [each for each in self._roles.free if names.ZONES.fullmatch(each.key)]
        zones = [
            each
            for each in zones
            if set(self._read(each, CellReader.text)) - {"UTC", "Etc/UTC", "GMT", "Z", "0", "+00:00"}
        ]
        in_name = next((each for each in (time, clock) if each and _ZONE_IN_NAME.search(each.name)), None)
        if not zones and not in_name:
            return None
        cells = [at_time(cell, "12:00" if clock else None) for cell in self._cells(time)[:_DATES_TRIED]]
        options = replace(self._options, time_format=self._options.time_format or "day-first")
        if _times(cells, options) == _times(cells, replace(options, timezone="+09:00")):
            return None
        if in_name:
            return f"{in_name.name!r} names a time zone. Give it with --timezone, as in --timezone America/New_York."
        return (
            f"The times in {time.name!r} have no offset, and {zones[0].name!r} holds a time zone. If they are in that "
            f"zone, pass --zone-col {zones[0].name!r}. If they are not, pass --timezone, as in --timezone UTC."
        )

    def separator(self, column: Column) -> str:
        """A mark parts labels if what follows one also comes first elsewhere, as "Inc." in "Acme, Inc." does not."""
        cells = [re.sub(r"&#?\w+;", "", cell) for cell in self._cells(column)]
        if column.name.endswith(":token_seq"):
            return " "
        for mark in "" if column.is_list or any("|" in cell or cell.startswith("[") for cell in cells) else ";,":
            lists = [[label.strip().casefold() for label in cell.split(mark)] for cell in cells]
            firsts = {labels[0] for labels in lists}
            recurring = [not firsts.isdisjoint(labels[1:]) for labels in lists if len(labels) > 1]
            if recurring and (column.key in names.LISTS or 2 * sum(recurring) >= len(recurring)):
                return mark
        return "|"


def _number(reader: CellReader, cell: str) -> float | None:
    return None if cell in ("true", "false") else reader.number(cell)


def _times(cells: Sequence[str], options: Options) -> list[float]:
    """Of the cells that hold one."""
    reader, found = TimeReader(CellReader("", options, partial(iter, cells)), options, partial(iter, cells)), []
    for cell in cells:
        with suppress(ValueError):
            found.append(reader.seconds(cell))
    return [seconds for seconds in found if seconds is not None]
