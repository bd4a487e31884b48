"""Which column has which role: by the options, the platform and the usual names, in that order."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields

from multifr.data.groups import POPULARITY, fold
from multifr.errors import InvalidInput
from multifr.importing import names
from multifr.importing.names import BEARINGS, EVERY, Tiers, bare, is_rating, plain
from multifr.importing.options import Kind, Options
from multifr.importing.source import Column
from multifr.importing.sql import listed
from multifr.importing.table import Row
from multifr.store.rows import MAX_ATTRIBUTES, attribute_name

NAMEABLE = [option.name.removesuffix("_col") for option in fields(Options) if option.name.endswith("_col")]
NAMEABLE.remove("ignore")
SIDES: dict[Kind, tuple[str, ...]] = {"interactions": ("user", "item"), "users": ("user",), "items": ("item",)}


@dataclass
class Roles:
    """The columns by role, and by the field of groups or numbers that they give."""

    of: dict[str, list[Column]] = field(default_factory=dict)
    attributes: dict[str, Column] = field(default_factory=dict)
    free: list[Column] = field(default_factory=list)
    named: set[str] = field(default_factory=set)

    def first(self, role: str) -> Column | None:
        return next(iter(self.of.get(role, ())), None)

    def is_named(self, role: str) -> bool:
        """By an option, or as in the API."""
        return role in self.named or any(column.key == role for column in self.of.get(role, ()))

    def add(self, column: Column, role: str) -> None:
        self.of.setdefault(role, []).append(column)
        self.free = [other for other in self.free if other != column]

    def move(self, column: Column, old_role: str, role: str | None) -> None:
        self.of[old_role].remove(column)
        if not self.of[old_role]:
            del self.of[old_role]
        if role is not None:
            self.add(column, role)


def named_columns(options: Options) -> dict[str, str]:
    return {role: name for role in NAMEABLE if (name := getattr(options, f"{role}_col"))}


def header_score(kind: Kind, options: Options, row: Row) -> int:
    """A bare word such as "Book" could also be a title, or a value."""
    keys, score = set(map(bare, row)), 0
    for side in SIDES[kind]:
        tiers = [*names.essential_names(kind)[side], *(names.SESSIONS if side == "user" else ())]
        sure = set().union(
            *tiers[: names.BARE_WORD_TIER], {bare(getattr(options, f"{side}_col") or "id" * (len(SIDES[kind]) < 2))}
        )
        score += 2 if keys & sure - {""} else any(keys & tier for tier in tiers)
    if options.sql:
        words = re.findall(r"""'[^']*'|\bas\s+\w+|"([^"]+)"|(\w+)""", options.sql, re.IGNORECASE)
        score += 2 * len(
            {(quoted or word).lower() for quoted, word in words} & {cell.strip().lower() for cell in row} - {""}
        )
    return score


def ignored(columns: Sequence[Column], options: Options) -> list[Column]:
    return [column for name in options.ignore_col for column in _find_all(columns, name, "--ignore-col")]


def by_options(columns: Sequence[Column], left_out: Sequence[Column], kind: Kind, options: Options) -> Roles:
    roles = Roles(free=[column for column in columns if column not in left_out], named=set(named_columns(options)))
    for prefix in ("groups", "numbers", "metadata")[: {"interactions": 0, "users": 1, "items": 3}[kind]]:
        roles.attributes |= {column.name: column for column in roles.free if column.name.startswith(f"{prefix}.")}
    if kind == "users" and (said := [each for each in roles.free if each.key in ("personalise", "personalize")]):
        roles.attributes["personalise"] = said[0]
    roles.free = [column for column in roles.free if column not in roles.attributes.values()]
    if kind == "items" and (parts := [column for column in columns if column.path[0].lower() == "metadata"]):
        # It is taken whole, so that what is nested in it stays so.
        roles.attributes = {name: column for name, column in roles.attributes.items() if column not in parts}
        roles.attributes |= {"metadata": Column(parts[0].path[:1])} if set(parts).isdisjoint(left_out) else {}
    for target, (option, name) in attribute_fields(kind, options, [column.name for column in columns]).items():
        column = find(columns, name, option)
        roles.attributes = {
            other: each
            for other, each in roles.attributes.items()
            if fold(other) != fold(target) and (each != column or other != each.name)
        }
        roles.attributes[target] = column
        # A hotel's "stars" or a member's "status", once named as groups, say nothing of the interaction.
        if kind == "interactions" and (is_rating(column.name) or column.key in EVERY["event"] | EVERY["status"]):
            roles.free = [other for other in roles.free if other != column]
    for role, name in named_columns(options).items():
        column, free = find(columns, name, f"--{role}-col"), roles.free
        roles.add(column, role)
        # An order's number may stand for the visit too.
        roles.free = free if role == "session" else roles.free
    return roles


def by_names(roles: Roles, kind: Kind, settled: Collection[str]) -> None:
    """The `settled` roles get no column."""
    for role, tiers in names.essential_names(kind).items():
        if role == "value":
            # An overlooked rating would make a like of every dislike.
            tiers = (*tiers[:2], {column.key for column in roles.free if is_rating(column.name)}, *tiers[2:])
        if role not in {*roles.of, *settled} and (column := _likeliest(roles.free, role, tiers)):
            roles.add(column, role)
    for role, tiers in names.optional_names(kind).items():
        found = (column for tier in tiers for column in roles.free if column.key in tier)
        if role not in {*roles.of, *settled} and (column := next(found, None)):
            roles.add(column, role)
    if kind == "interactions":
        for column in roles.of.pop("event", ()):
            roles.add(column, "status" if column.key in EVERY["status"] else "event type")
    for role, its_names in ({"interactions": EVERY, "items": BEARINGS}.get(kind) or {}).items():
        for column in [column for column in roles.free if column.key in its_names and role not in settled]:
            roles.add(column, "event type" if column.key in names.EVENT_TYPES else role)


def _likeliest(free: Sequence[Column], role: str, tiers: Tiers) -> Column | None:
    for tier in tiers:
        found = [column for column in free if column.key in tier]
        if len(found) > 1:
            option = f"--{role}-col" if role in NAMEABLE else "--ignore-col"
            columns = listed(column.name for column in found)
            raise InvalidInput(f"The {role} could be any of the columns {columns}. Choose with {option}.")
        if found:
            return found[0]
    return None


def matches(columns: Sequence[Column], name: str) -> list[Column]:
    """Exact names come first, and the last part of a nested field's name, as in "groups.genre", last."""
    wanted = plain(name) or name
    return (
        [column for column in columns if column.name == name]
        or [column for column in columns if plain(column.name) == wanted]
        or [column for column in columns if plain(column.name.rpartition(".")[2]) == wanted]
    )


def _find_all(columns: Sequence[Column], name: str, option: str) -> list[Column]:
    if found := matches(columns, name):
        return found
    raise InvalidInput(
        f"There is no column {name!r}. Give {option} one of: {listed(c.name for c in columns)}. "
        "If that is no header, name the columns with --columns."
    )


def find(columns: Sequence[Column], name: str, option: str) -> Column:
    first, *others = found = _find_all(columns, name, option)
    if others:
        raise InvalidInput(f"{option} {name!r} fits the columns {listed(c.name for c in found)}. Name one exactly.")
    return first


def groups_prefix(kind: Kind, side: str) -> str:
    return f"{side}_groups" if kind == "interactions" else "groups"


def attribute_fields(kind: Kind, options: Options, header: Collection[str]) -> dict[str, tuple[str, str]]:
    """Each field's option and column, from "COLUMN" or "ATTRIBUTE=COLUMN", several to a comma-separated spec."""
    given = [
        (f"--{side}-groups", groups_prefix(kind, side), getattr(options, f"{side}_groups")) for side in SIDES[kind]
    ]
    given += [("--numbers", "numbers", options.numbers), ("--metadata", "metadata", options.metadata)]
    found: dict[str, tuple[str, str]] = {}
    for option, prefix, specs in given:
        parts = (part.strip() for spec in specs for part in ([spec] if spec in header else spec.split(",")))
        for part in filter(None, parts):
            attribute, _, name = part.partition("=") if part not in header else (part, "", "")
            name = name or attribute
            target = f"{prefix}.{re.sub('[/:]', ' ', attribute.removeprefix(f'{prefix}.')).strip()}"
            target = next((other for other in found if fold(other) == fold(target)), target)
            if found.setdefault(target, (option, name))[1] != name:
                raise InvalidInput(
                    f"{option} {part!r}: two columns would share this name. Write {option} 'NEW={name}'."
                )
    return found


def check_attributes(side: str, attributes: Collection[str]) -> None:
    if len(attributes) > MAX_ATTRIBUTES:
        raise InvalidInput(f"There are more than {MAX_ATTRIBUTES} columns of groups or numbers. Name fewer.")
    for attribute in attributes:
        try:
            if fold(attribute_name(attribute)) == POPULARITY and side == "item":
                raise ValueError(f"{POPULARITY} is computed from the interactions")
        except ValueError as error:
            raise InvalidInput(f"{attribute!r}: {error}. Rename it, as in 'NEW={attribute}'.") from error
