"""Writing the query for a file that came without one."""

from collections.abc import Collection, Sequence

from multifr.data.event_types import stored_type
from multifr.data.groups import fold
from multifr.errors import InvalidInput
from multifr.importing import names
from multifr.importing.columns import SIDES, by_names, by_options, groups_prefix, ignored
from multifr.importing.evidence import Evidence, Known
from multifr.importing.kinds import CALLED, check_kind, likely_kind
from multifr.importing.nesting import Lines, lines_of
from multifr.importing.options import Kind, Options
from multifr.importing.platforms import Expression, Platform, platforms_of
from multifr.importing.source import Column, Source
from multifr.importing.sql import LINE, listed, literal, literals, quoted

FIELD_OF_ROLE = {
    "user": "user_id",
    "session": "session_id",
    "item": "item_id",
    "time": "timestamp",
    "zone": "time_zone",
    "event type": "event_type",
    "value": "value",
    "order": "order_id",
    "revenue": "revenue",
    "request id": "request_id",
    "event id": "event_id",
    "title": "title",
    "description": "description",
    "created": "created_at",
    "vector": "vector",
}
# The roles that need no column once a platform gives the field.
_SETTLED_BY = {field: {role} for role, field in FIELD_OF_ROLE.items()} | {
    "event_type": {"event type", "event"},
    "revenue": {"revenue", "price", "total", "sign"},
    "numbers.price": {"price", "sale price", "sale start", "sale end", "sale period"},
    "in_stock": {"available", "in stock", "sold out", "backorders", "tracker", "count"},
}


class Layout:
    def __init__(
        self, source: Source, kind: Kind, options: Options, known: Known, stored: Collection[str] = ()
    ) -> None:
        """`stored` are the fields of the groups and numbers that the store has already."""
        self._stored = stored
        self._source, self._kind, self._options = source, kind, options
        left_out = ignored(source.columns, options)
        self.platform = next((each for each in platforms_of(source.columns, left_out) if each.kind == kind), Platform())
        lines = Lines(self.platform.rows, [column for column in source.columns if not column.array])
        if kind == "interactions" and lines.rows == "file":
            lines = lines_of(source.columns, options.item_col) or lines
        self._rows, self._stand_ins = lines.rows, lines.stand_ins
        self.roles = by_options(lines.columns, left_out, kind, options)
        self._given = self._take_from_platform()
        self._evidence = Evidence(source, self.roles, options)
        self.notes = self._evidence.notes
        self._known, self._considered = known, [column for column in source.columns if column not in left_out]

    def _take_from_platform(self) -> dict[str, Expression]:
        """Where its field is a mere column, that column gets the role. The options overrule it."""
        roles, given = self.roles, {}
        overruled = {FIELD_OF_ROLE.get(role) for role in roles.named} | set(map(fold, roles.attributes))
        overruled |= {"offered", "in_stock"} if "available" in roles.named else set()
        overruled |= {"event_type"} if "event" in roles.named else set()
        overruled |= {"event_id"} if self._rows != self.platform.rows else set()
        for field, expression in self.platform.fields.items():
            role = next((role for role, its_field in FIELD_OF_ROLE.items() if its_field == field), None)
            if field in overruled or field.startswith("groups."):
                continue
            if role and [expression.sql] == [column.sql for column in expression.columns] and field != "revenue":
                roles.add(expression.columns[0], role)
            else:
                given[field] = expression
                roles.free = [column for column in roles.free if column not in expression.columns]
        return given

    def _settle(self) -> None:
        settled = set().union(*(_SETTLED_BY.get(field, ()) for field in self._given))
        settled |= set(names.BEARINGS) if "available" in self.roles.named else set()
        by_names(self.roles, self._kind, settled)
        self._evidence.settle(self._kind, self._known, settled)
        # Else a nightly file's new members would lack them, and its changes be lost.
        taken, free = {*map(fold, [*self.roles.attributes, *self._given])}, self.roles.free
        for field in self._stored:
            named = [column for column in free if fold(column.name) == fold(field.partition(".")[2])]
            if named and fold(field) not in taken and not (field == "numbers.price" and "price" in self.roles.of):
                self.roles.attributes[field] = named[0]

    def query(self) -> str:
        if self._kind != "interactions":
            check_kind(self._source.name, self._considered, self._kind)
        self._settle()
        roles, sides = self.roles, SIDES[self._kind]
        fields: dict[str, str | None] = {field: self._first(role) for role, field in FIELD_OF_ROLE.items()}
        if (clock := self._first("time of day")) and fields["timestamp"]:
            fields["timestamp"] = f"at_time({fields['timestamp']}, {clock})"
        fields |= self._of_events() if self._kind == "interactions" else self._of_items()
        opposite = any(
            column.key in names.BEARINGS["withdrawn"] | names.BEARINGS["sold out"]
            for column in roles.of.get("available", ())
        )
        fields["available"] = _call("least", *self._each("available", "flag_against" if opposite else "flag"))
        for field, expression in self._given.items():
            others = [fields.get(field), expression.sql] if field in ("offered", "cancelled") else [expression.sql]
            fields[field] = _call("least" if field == "offered" else "greatest", *others)
        fields |= {field: self._attribute(field, column) for field, column in roles.attributes.items()}
        guests = self._kind == "interactions" and (fields["session_id"] or (self.platform.name and fields["order_id"]))
        if lacking := [side for side in sides if not fields[f"{side}_id"] and not (side == "user" and guests)]:
            raise InvalidInput(self._no_ids(lacking))
        if guests and not fields["user_id"]:
            self.notes.append("No column names a customer, so all are guests. If one does, give it with --user-col.")
        if self._kind == "interactions" and self._rows == "file" and self._evidence.has_parent_rows():
            self._fill_down()
        items = [f"{sql} as {quoted(field) if '.' in field else field}" for field, sql in fields.items() if sql]
        return "select\n  " + ",\n  ".join(items) + f"\nfrom {self._rows}"

    def objection(self) -> str | None:
        return self._evidence.unsettled_zone() if self._kind == "interactions" else None

    def _no_ids(self, sides: Sequence[str]) -> str:
        remedy = f"Name it with {' and '.join(f'--{side}-col' for side in sides)}"
        if "user" in sides and self._kind == "interactions":
            remedy += " (or, if all are guests, their visit or order with --session-col)"
        if not self._source.has_own_header:
            remedy += " or, if the file has no header, name all columns in order: --columns user,item"
        sought = " or ".join(f"{side} id column" for side in sides)
        if (likely := likely_kind(self._considered)[0]) not in (None, self._kind):
            remedy += f". But this looks like {CALLED[str(likely)]}: import it as {likely}"
        return f"{self._source.name} has no {sought} among {listed(c.name for c in self._source.columns)}. {remedy}."

    def _sql(self, column: Column) -> str:
        own = self._stand_ins.get(column)
        return f"coalesce(as_text({column.sql}), as_text({own.sql}))" if own else column.sql

    def _each(self, role: str, function: str = "") -> list[str]:
        texts = map(self._sql, self.roles.of.get(role, ()))
        return [f"{function}({text})" if function else text for text in texts]

    def _first(self, role: str, function: str = "") -> str | None:
        return next(iter(self._each(role, function)), None)

    def _of_events(self) -> dict[str, str | None]:
        """On an order's line, a flag for a return says what became of that order."""
        each, types, order = self._each, self._each("event type"), self._first("order")
        counts = (column for role in ("value", "sign") for column in self.roles.of.get(role, ()))
        units = next((f"coalesce(number({self._sql(c)}), 1)" for c in counts if names.is_quantity(c.key)), "1")
        flags, clicks = each("returned", "has_happened"), each("clicked", "flag")
        returned = [f"{flag} and {order} is null" if order else flag for flag in flags]
        returned += [f"event_type({other}) = 'return'" for other in types[1:]] + each("sign", "is_negative")
        cancelled = flags * bool(order) + each("undone", "has_happened") + each("reason", "is_given")
        if undone := " + ".join(f"abs(coalesce({count}, 0))" for count in each("units undone", "number")):
            cancelled.append(f"{undone} >= greatest({units}, 1)")
        chosen, liked = self._liked_events()
        for status in each("status"):
            cancelled.append(f"not ({liked} or stands({status}))" if status == chosen else f"is_cancelled({status})")
        kinds = each("event type", "as_text" if len(types + clicks) > 1 else "")
        return {
            "event_type": _call("coalesce", *kinds, *(f"if(not {click}, 'impression', null)" for click in clicks)),
            "revenue": self._revenue(units),
            "order_total": self._if_sale(self._first("total", "try_number")),
            "positive": _call("least", liked, *each("positive", "flag"), *(clicks if types else ())),
            "returned": " or ".join(returned),
            "cancelled": " or ".join(cancelled),
        }

    def _revenue(self, units: str) -> str | None:
        if self.roles.is_named("revenue"):
            return self._first("revenue")
        price = self._first("price", "try_number")
        return self._if_sale(
            self._first("revenue", "try_number") or (price and f"{price} * {units}".removesuffix(" * 1"))
        )

    def _if_sale(self, amount: str | None) -> str | None:
        """A view has a price too."""
        return f"if(is_sale({kind}), {amount}, null)" if amount and (kind := self._first("event type")) else amount

    def _liked_events(self) -> tuple[str | None, str | None]:
        """The column in which --positive-events are sought, and the condition."""
        wanted = {stored_type(names.plain(name)) for spec in self._options.positive_events for name in spec.split(",")}
        if not wanted:
            return None, None
        given = self._given.get("event_type")
        columns = [
            *self.roles.of.get("event type", ()),
            *(given.columns if given else ()),
            *self.roles.of.get("status", ()),
        ]
        named = [each for each in columns if names.plain(each.path[-1]) in names.plain(self._options.event_col or "")]
        if not columns:
            raise InvalidInput(
                f"--positive-events needs --event-col with one of: {listed(c.name for c in self._source.columns)}."
            )
        column = (named or columns)[0]
        if wanted.isdisjoint(found := {stored_type(names.plain(cell)) for cell in self._source.distinct(column)}):
            raise InvalidInput(
                f"No row has an event that --positive-events names. There are: {listed(sorted(found))}. "
                "Name one of these, or another column with --event-col."
            )
        return self._sql(column), f"coalesce(event_type({self._sql(column)}), '') in ({literals(wanted)})"

    def _of_items(self) -> dict[str, str | None]:
        """Any column's no holds, except that a count gives way where the row says that the item sells without stock."""
        each, first = self._each, self._first
        counted = _call("least", *each("count", "flag"), _call("greatest", *each("count at a place", "flag")))
        for tracker in each("tracker", "is_given") if counted else ():
            counted = f"if({tracker}, {counted}, null)"
        backorders = [f"nullif({allowed}, false)" for allowed in each("backorders", "flag")]
        stocked = _call("coalesce", _call("least", *each("in stock", "flag")), *backorders, counted)
        offers = each("offered", "flag") + each("withdrawn", "flag_against") + each("status", "is_offered")
        sale, since, until = first("sale price", "try_number"), first("sale start"), first("sale end")
        if sale and (period := first("sale period") or since or until):
            dates = f"{period}, {period}" if "sale period" in self.roles.of else f"{since or 'null'}, {until or 'null'}"
            sale = f"if(is_current({dates}), {sale}, null)"
        price = _call("least", sale and f"nullif({sale}, 0)", first("price", "try_number"))
        return {
            "description": first("description", "" if self.roles.is_named("description") else "plain_text"),
            "offered": _call("least", *offers),
            "in_stock": _call("least", stocked, *each("sold out", "flag_against"), *each("status", "is_in_stock")),
            "numbers.price": None if "numbers.price" in map(fold, self.roles.attributes) else price,
            "metadata.url": first("url", "first_address"),
            "metadata.image": first("image", "first_address"),
        }

    def _attribute(self, field: str, column: Column) -> str:
        if not field.startswith(f"{groups_prefix(self._kind, 'item')}.") or self._kind == "users":
            return self._sql(column)
        lists = [
            each.sql
            for name, each in self.platform.fields.items()
            if name.startswith("groups.") and each.columns == [column]
        ]
        if (separator := self._options.group_separator) is None and lists:
            return lists[0]
        separator = self._evidence.separator(column) if separator is None else separator
        return self._sql(column) if separator == "|" else f"labels({self._sql(column)}, {literal(separator)})"

    def _fill_down(self) -> None:
        roles, order = self.roles, self._first("order")
        shared = [
            each
            for role in ("user", "session", "time", "time of day", "zone", "status", "undone", "reason")
            for each in roles.of.get(role, ())
        ]
        shared += [column for field, column in roles.attributes.items() if field.startswith("user_")]
        filled = dict.fromkeys(
            f"last_value({each.sql} ignore nulls) over lines as {each.sql}" for each in shared if len(each.path) == 1
        )
        window = f"lines as (partition by coalesce(as_text({order}), 'line ' || {LINE}) order by {LINE})"
        if filled:
            self._rows = "(\n  select * replace (\n    " + ",\n    ".join(filled) + f")\n  from file window {window})"


def _call(function: str, *arguments: str | None) -> str | None:
    given = [argument for argument in arguments if argument]
    return f"{function}({', '.join(given)})" if len(given) > 1 else next(iter(given), None)
