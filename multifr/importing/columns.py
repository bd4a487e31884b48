"""Which column means what, by the options, the platform and the usual names, in that order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields

from multifr.data.groups import POPULARITY, fold
from multifr.errors import InvalidInput
from multifr.importing import names
from multifr.importing.grid import Cell, Row, is_blank, shown
from multifr.importing.names import BEARINGS, EVERY, Tiers, bare, is_rating, plain
from multifr.importing.options import Kind, Options
from multifr.importing.platforms import Platform, by_column
from multifr.store.rows import MAX_ATTRIBUTES, attribute_name

_NAMEABLE = [option.name.removesuffix("_col") for option in fields(Options) if option.name.endswith("_col")]
_NAMEABLE.remove("ignore")


@dataclass
class Layout:
    """Column numbers by role, and by side and attribute. The other mappings are keyed by column."""

    roles: dict[str, list[int]] = field(default_factory=dict)
    groups: dict[tuple[str, str], int] = field(default_factory=dict)
    numbers: dict[int, str] = field(default_factory=dict)
    bearings: dict[int, str] = field(default_factory=dict)
    words: dict[int, Mapping[str, bool]] = field(default_factory=dict)
    separators: dict[int, str] = field(default_factory=dict)
    ignored: set[int] = field(default_factory=set)
    named: set[int] = field(default_factory=set)
    """By an option, or by the API's name for the field."""
    event_column: int | None = None
    """The one in which --positive-events are sought."""
    notes: list[str] = field(default_factory=list)

    def used(self) -> set[int]:
        return set(self.groups.values()).union(self.numbers, self.bearings, *self.roles.values())

    def id_column(self, side: str) -> int | None:
        columns = self.roles.get(side) or (self.roles.get("session") if side == "user" else None)
        return columns[0] if columns else None

    def add(self, column: int, role: str) -> None:
        self.roles.setdefault(role, []).append(column)

    def move(self, column: int, old_role: str, role: str | None) -> None:
        self.roles[old_role].remove(column)
        if not self.roles[old_role]:
            del self.roles[old_role]
        if role is None:
            self.ignored.add(column)
        else:
            self.add(column, role)


class ColumnFinder:
    def __init__(self, kind: Kind, options: Options) -> None:
        self.kind, self.options = kind, options
        self._usual = names.essential_names(kind)
        self._named = {role: name for role in _NAMEABLE if (name := getattr(options, f"{role}_col"))}
        self.sides = [side for side in ("user", "item") if side in self._usual]
        self._known = {name for tiers in self._usual.values() for tier in tiers for name in tier}
        self._known |= {*map(plain, self._named.values()), *(BEARINGS if kind == "items" else ())}

    def known_names(self, row: Row) -> int:
        return len(self._known.intersection(map(plain, row)))

    def lacking(self, row: Row) -> list[str]:
        """The sides whose id this row does not name."""
        return [side for side in self.sides if self._tier(row, side) is None]

    def doubt(self, row: Row) -> int:
        """Of a row that names the ids. A bare word such as "Book" could also be a title, or a value."""
        return sum(min(self._tier(row, side) or 0, names.BARE_WORD_TIER) for side in self.sides)

    def _tier(self, row: Row, side: str) -> int | None:
        if side in self._named:
            return 0 if _matches(row, self._named[side]) else None
        found, tiers = set(map(bare, row)), self._usual[side]
        if side == "user" and self.kind == "interactions":
            # Without customers, all are guests.
            tiers = [*tiers, *([{bare(self._named["session"])}] if "session" in self._named else names.SESSIONS)]
        return next((place for place, tier in enumerate(tiers) if found & tier), None)

    def layout(self, header: Sequence[str], platform: Platform) -> Layout:
        layout = self._by_options(header)
        taken = layout.ignored.union(*(columns for role, columns in layout.roles.items() if role != "session"))
        # A hotel's "stars" or a member's "status", once named as groups, say nothing of the interaction.
        describing = {
            column
            for column in (layout.groups.values() if self.kind == "interactions" else ())
            if is_rating(header[column]) or bare(header[column]) in EVERY["event"] | EVERY["status"]
        }
        free = {column: bare(name) for column, name in enumerate(header) if column not in taken | describing}
        self._by_platform(header, platform, layout, free)
        signed = [column for column, name in free.items() if name in EVERY["sign"]]
        self._by_names(header, layout, free)
        if self.kind == "interactions":
            self._by_event_names(header, layout, {**free, **{column: bare(header[column]) for column in signed}})
        if self.kind == "items":
            self._by_item_names(header, layout, free)
        for column in layout.roles.pop("available", ()):
            opposite = BEARINGS.get(bare(header[column])) in ("withdrawn", "sold out")
            layout.bearings = {column: "sold out" if opposite else "available"}
        if "user" not in layout.roles and "session" in layout.roles:
            layout.notes.append("No column names a customer, so all are guests. If one does, give it with --user-col.")
        if len({layout.id_column(side) for side in self.sides} - {None}) < len(self.sides):
            options = " and ".join(f"--{side}-col" for side in self.sides)
            raise InvalidInput(f"An id has no column of its own. Give {options} one of: {listed(header)}.")
        return layout

    def _by_options(self, header: Sequence[str]) -> Layout:
        options = self.options
        layout = Layout({role: [_find(header, name, f"--{role}-col")] for role, name in self._named.items()})
        for side, specs in (("user", options.user_groups), ("item", options.item_groups)):
            for attribute, name in _attributes(f"--{side}-groups", specs, header):
                layout.groups[side, attribute] = _find(header, name, f"--{side}-groups")
        for number, name in _attributes("--numbers", options.numbers, header):
            layout.numbers[_find(header, name, "--numbers")] = number
        if options.group_separator is not None:
            layout.separators = dict.fromkeys(layout.groups.values(), options.group_separator)
        layout.ignored = {column for name in options.ignore_col for column in _find_all(header, name, "--ignore-col")}
        layout.named = set(layout.numbers).union(*layout.roles.values())
        return layout

    def _by_platform(self, header: Sequence[str], platform: Platform, layout: Layout, free: dict[int, str]) -> None:
        layout.words = by_column(header, platform.words)
        layout.separators = by_column(header, platform.lists) | layout.separators
        for column, role in by_column(header, platform.roles).items():
            if column not in free or role in self._named:
                continue
            del free[column]
            if not role:
                layout.ignored.add(column)
            elif self.kind == "items" and role in BEARINGS.values():
                layout.bearings[column] = role
            else:
                layout.add(column, role)

    def _by_names(self, header: Sequence[str], layout: Layout, free: dict[int, str]) -> None:
        for role, tiers in self._usual.items():
            if role == "value":
                # An overlooked rating would make a like of every dislike.
                tiers = (*tiers[:2], set(filter(is_rating, free.values())), *tiers[2:])
            if role not in layout.roles and (column := _likeliest(header, free, role, tiers)) is not None:
                layout.add(column, role)
                del free[column]
        for role, tiers in names.optional_names(self.kind).items():
            found = (column for tier in tiers for column, name in free.items() if name in tier)
            if role not in layout.roles and (column := next(found, None)) is not None:
                layout.add(column, role)
                if free.pop(column) in tiers[0]:
                    layout.named.add(column)

    def _by_event_names(self, header: Sequence[str], layout: Layout, free: dict[int, str]) -> None:
        named = layout.roles.get("event", [])[:1]
        for column in named:
            layout.move(column, "event", "status" if bare(header[column]) in EVERY["status"] else "event type")
        for role, its_names in EVERY.items():
            for column in (column for column, name in free.items() if name in its_names):
                if [column] != layout.roles.get("value"):
                    layout.add(column, "event type" if free[column] in names.EVENT_TYPES else role)
        found = [column for role in ("event type", "event", "status") for column in layout.roles.get(role, ())]
        layout.event_column = min(named or found, default=None)

    def _by_item_names(self, header: Sequence[str], layout: Layout, free: dict[int, str]) -> None:
        layout.bearings |= {column: BEARINGS[name] for column, name in free.items() if name in BEARINGS}
        # As JSON for the API holds them.
        nested = [f"{header[column][8:]}={header[column]}" for column in free if header[column].startswith("numbers.")]
        for number, name in _attributes("--numbers", nested, header):
            layout.numbers.setdefault(header.index(name), number)
            layout.named.add(header.index(name))
        prices = layout.roles.pop("price", [])
        if "price" not in map(fold, layout.numbers.values()):
            layout.numbers = dict.fromkeys(prices, "price") | layout.numbers


def _likeliest(header: Sequence[str], free: dict[int, str], role: str, tiers: Tiers) -> int | None:
    for tier in tiers:
        found = [column for column, name in free.items() if name in tier]
        if len(found) > 1:
            option = f"--{role}-col" if role in _NAMEABLE else "--ignore-col"
            raise InvalidInput(
                f"The {role} could be any of the columns {listed(header[column] for column in found)}. "
                f"Choose with {option}, after renaming any that share a name."
            )
        if found:
            return found[0]
    return None


def _matches(header: Row, name: str) -> list[int]:
    """Exact names come first, and the last part of a nested field's name, as in "groups.genre", last."""
    wanted = plain(name) or name
    return (
        [column for column, cell in enumerate(header) if cell == name]
        or [column for column, cell in enumerate(header) if plain(cell) == wanted]
        or [column for column, cell in enumerate(header) if plain(str(cell).rpartition(".")[2]) == wanted]
    )


def _find_all(header: Sequence[str], name: str, option: str) -> list[int]:
    if found := _matches(header, name):
        return found
    raise InvalidInput(f"There is no column {name!r}. Give {option} one of: {listed(header)}.")


def _find(header: Sequence[str], name: str, option: str) -> int:
    first, *others = _find_all(header, name, option)
    if others:
        raise InvalidInput(f"{option} {name!r} fits {len(others) + 1} columns. Rename all but one.")
    return first


def _attributes(option: str, specs: Sequence[str], header: Sequence[str]) -> list[tuple[str, str]]:
    """Each attribute and its column's name, from "COLUMN" or "ATTRIBUTE=COLUMN", several to a comma-separated spec."""
    pairs: dict[str, tuple[str, str]] = {}
    parts = (part.strip() for spec in specs for part in ([spec] if spec in header else spec.split(",")))
    for part in filter(None, parts):
        attribute, _, name = part.partition("=") if part not in header else (part, "", "")
        name = name or attribute
        try:
            attribute = attribute_name(attribute)
            if option == "--item-groups" and fold(attribute) == POPULARITY:
                raise ValueError(f"{POPULARITY} is computed from the interactions")
            if pairs.setdefault(fold(attribute), (attribute, name))[1] != name:
                raise ValueError("two columns would share this attribute")
        except ValueError as error:
            raise InvalidInput(f"{option} {part!r}: {error}. Rename it, as in {option} 'NEW={name}'.") from error
    if len(pairs) > MAX_ATTRIBUTES:
        raise InvalidInput(f"{option} names more than {MAX_ATTRIBUTES} columns. Name fewer.")
    return list(pairs.values())


def listed(cells: Iterable[Cell]) -> str:
    names = [shown(cell) for cell in cells if not is_blank(cell)]
    return ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
