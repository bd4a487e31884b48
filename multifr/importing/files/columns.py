"""Which column means what."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from multifr.data.groups import POPULARITY, fold
from multifr.errors import InvalidInput
from multifr.importing.files.grid import Cell, Row, is_blank, shown
from multifr.importing.files.options import Kind, Options
from multifr.store.rows import MAX_ATTRIBUTES, attribute_name

Tiers = Sequence[set[str]]
"""Names from the likeliest to the least likely. Two columns of the same tier are ambiguous."""

_BARE_WORD_TIER = 3


def _names(nouns: str, *suffixes: str) -> set[str]:
    return {noun + suffix for noun in nouns.split() for suffix in suffixes or ("",)}


def _id_tiers(side: str, nouns: str, codes: str, last_resort: set[str], alone: bool) -> Tiers:
    ids = _names(nouns, "id", "uuid") | {f"id{noun}" for noun in nouns.split()} | ({"id"} if alone else set())
    numbers = _names(nouns, "number", "no", "nr", "nummer", "code", "key", "ref") | _names(codes)
    # In some shops' order lines, item_id numbers the line and user_id the clerk, so neither outranks these.
    return (
        _names(f"{side} {'customer' if side == 'user' else 'product'}", "id"),
        ids,
        numbers,
        _names(nouns),
        last_resort,
    )


_USER = "user customer client member buyer shopper visitor account reader listener reviewer kunde kunden cliente"
_ITEM = "item product article movie film book track song artist place restaurant business content video game course"
_ITEM += " listing artikel produkt produit producto"
_ITEM_CODES = "sku productsku itemsku lineitemsku variantsku stockcode asin isbn ean gtin upc"
_USER_NAMES = _names(_USER, "email", "name") | {"email", "emailaddress"}
_TITLES = _names(_ITEM, "title", "name") | {"lineitemname"}
_EVENTS = "event order purchase transaction invoice rating review interaction sale"

_RATINGS = _names("rating ratings stars starrating score userrating reviewrating reviewscore overall bewertung")
_QUANTITIES = _names("quantity qty units lineitemquantity orderquantity quantityordered menge anzahl quantite cantidad")
_TIMES: Tiers = (
    {"timestamp"},
    _names(_EVENTS, "timestamp", "datetime")
    | _names("datetime ts unixtime unixreviewtime epoch timestampms timestamputc zeitstempel")
    | _names("occurred ordered purchased rated viewed clicked", "at", "on"),
    _names(_EVENTS, "date") | _names("bestelldatum kaufdatum"),
    _names("date datum fecha"),
    _names(_EVENTS, "time") | _names("createdat created createdon datecreated"),
    _names("time day when"),
)

# These roles take every column that bears one of their names.
_EVERY = {
    "event": _names("event action interaction transaction order behavior behaviour", "", "type", "name", "status")
    - {"order", "ordername", "transaction"}
    | _names("type status financialstatus paymentstatus feedbacktype"),
    "returned": _names("returned return isreturn isreturned refund refunded isrefund isrefunded cancelled canceled"),
    "sign": _QUANTITIES | _names("price unitprice amount total linetotal lineitemprice revenue preis betrag"),
}

Bearing = Literal["switch", "opposite", "status", "in stock", "backorders", "tracker", "count", "quantity"]
"""How a column bears on availability. A status and a quantity may be about something else."""

_SWITCHES = "available active enabled visible sellable saleable forsale"
_OPPOSITES = "unavailable inactive disabled hidden discontinued archived deleted soldout outofstock"
_BEARINGS: dict[Bearing, set[str]] = {
    "switch": _names(_SWITCHES)
    | _names("is", *_SWITCHES.split(), "published")
    | _names("productonline aktiv verfugbar lieferbar"),
    "opposite": _names(_OPPOSITES) | _names("is", *_OPPOSITES.split()),
    "status": _names("status productstatus itemstatus poststatus published"),
    "in stock": _names("instock isinstock stockstatus inventorystatus availability verfugbarkeit"),
    "backorders": _names("backorders backordersallowed allowbackorders inventorypolicy variantinventorypolicy"),
    "tracker": _names("inventorytracker variantinventorytracker"),
    "count": _names("stock inventory variantinventory", "", "quantity", "qty", "level", "count", "available")
    | _names("quantity qty units", "instock", "available", "onhand")
    | _names("availablequantity availableqty onhand bestand lagerbestand"),
    "quantity": _names("quantity qty"),
}
_AVAILABILITY = {name: bearing for bearing, names in _BEARINGS.items() for name in names}

OPTION_OF_ROLE = {role: f"{role}_col" for role in ("user", "item", "value", "time", "event", "title", "available")}


def _usual_names(kind: Kind) -> dict[str, Tiers]:
    user = _id_tiers("user", _USER, "uid", _USER_NAMES, alone=kind == "users")
    item = _id_tiers("item", _ITEM, _ITEM_CODES, _TITLES, alone=kind == "items")
    if kind == "users":
        return {"user": user}
    if kind == "items":
        return {
            "item": item,
            "title": ({"title"}, _TITLES, _names("name titel bezeichnung")),
        }
    return {
        "user": user,
        "item": item,
        "value": ({"rating"}, _RATINGS, {"value"}, _QUANTITIES, _names("plays playcount count")),
        "time": _TIMES,
        "time of day": (_names("time uhrzeit") | _names(_EVENTS, "time"),),
        "positive": (_names("positive liked ispositive isliked"),),
        "clicked": (_names("clicked click isclicked isclick"),),
        "event id": ({"eventid"},),
        "request id": ({"requestid"},),
    }


@lru_cache(maxsize=4096)
def plain(name: Cell) -> str:
    """A name without case, accents, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", str(name)[:200]).casefold())


def is_rating(name: str) -> bool:
    return _bare(name) in _RATINGS or bool(re.search(r"(?<!ope)rating|stars", plain(name)))


def is_quantity(name: str) -> bool:
    return _bare(name) in _QUANTITIES


def bearing_of(name: str, named: bool) -> Bearing:
    """A column that the operator has named is a plain yes or no, unless its name says the opposite."""
    bearing = _AVAILABILITY.get(_bare(name), "switch")
    return "switch" if named and bearing != "opposite" else bearing


@dataclass
class Layout:
    """Column numbers by role, and by side and attribute."""

    roles: dict[str, list[int]] = field(default_factory=dict)
    groups: dict[tuple[str, str], int] = field(default_factory=dict)

    def used(self) -> set[int]:
        return {column for columns in self.roles.values() for column in columns} | set(self.groups.values())


class ColumnFinder:
    def __init__(self, kind: Kind, options: Options) -> None:
        self._kind = kind
        self._options = options
        self._usual = _usual_names(kind)
        self._named = {role: name for role, option in OPTION_OF_ROLE.items() if (name := getattr(options, option))}
        self.sides = [side for side in ("user", "item") if side in self._usual]
        self._known = {name for tiers in self._usual.values() for tier in tiers for name in tier}
        self._known |= {*map(plain, self._named.values()), *(_AVAILABILITY if kind == "items" else ())}

    def known_names(self, row: Row) -> int:
        return len(self._known.intersection(map(plain, row)))

    def lacking(self, row: Row) -> list[str]:
        """The sides whose id this row does not name."""
        return [side for side in self.sides if self._tier(row, side) is None]

    def doubt(self, row: Row) -> int:
        """Of a row that names the ids. A bare word such as "Book" could also be a title, or a value."""
        return sum(min(self._tier(row, side) or 0, _BARE_WORD_TIER) for side in self.sides)

    def _tier(self, row: Row, side: str) -> int | None:
        if side in self._named:
            return 0 if _matches(row, self._named[side]) else None
        names = set(map(plain, row))
        return next((place for place, tier in enumerate(self._usual[side]) if names & tier), None)

    def layout(self, header: Sequence[str]) -> Layout:
        layout = Layout({role: [_find(header, name, f"--{role}-col")] for role, name in self._named.items()})
        for side, specs in (("user", self._options.user_groups), ("item", self._options.item_groups)):
            for attribute, name in _attributes(side, specs, header):
                layout.groups[side, attribute] = _find(header, name, f"--{side}-groups")
        ignored = {column for name in self._options.ignore_col for column in _find_all(header, name, "--ignore-col")}
        taken = ignored | {columns[0] for columns in layout.roles.values()}
        free = {column: _bare(name) for column, name in enumerate(header) if column not in taken}
        # A hotel's "stars" or a member's "status", once named as groups, say nothing of the interaction.
        describing = {
            column
            for column in layout.groups.values()
            if is_rating(header[column]) or free.get(column) in _EVERY["event"]
        }
        free = {column: name for column, name in free.items() if column not in describing}
        for role, tiers in self._usual.items():
            if role == "value":
                # An overlooked rating would make a like of every dislike.
                tiers = (*tiers[:2], set(filter(is_rating, free.values())), *tiers[2:])
            if role not in layout.roles and (column := _likeliest(header, free, role, tiers)) is not None:
                layout.roles[role] = [column]
                del free[column]
        if self._kind == "interactions":
            for role, names in _EVERY.items():
                if columns := [column for column, name in free.items() if name in names]:
                    layout.roles.setdefault(role, []).extend(columns)
        if self._kind == "items" and "available" not in layout.roles:
            bearing = [column for column, name in enumerate(header) if _bare(name) in _AVAILABILITY]
            if columns := [column for column in bearing if column not in taken]:
                layout.roles["available"] = columns
        if len({layout.roles[side][0] for side in self.sides if side in layout.roles}) < len(self.sides):
            options = " and ".join(f"--{side}-col" for side in self.sides)
            raise InvalidInput(f"An id has no column of its own. Give {options} one of: {listed(header)}.")
        return layout


def _bare(name: str) -> str:
    """Without a unit, as in "Date (UTC)"."""
    return plain(re.sub(r"\s*[(\[].*[)\]]$", "", name))


def _likeliest(header: Sequence[str], free: dict[int, str], role: str, tiers: Tiers) -> int | None:
    for tier in tiers:
        found = [column for column, name in free.items() if name in tier]
        if len(found) > 1:
            option = f"--{role}-col" if role in OPTION_OF_ROLE else "--ignore-col"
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


def _attributes(side: str, specs: Sequence[str], header: Sequence[str]) -> list[tuple[str, str]]:
    """Each attribute and its column's name, from "COLUMN" or "ATTRIBUTE=COLUMN", several to a comma-separated spec."""
    option = f"--{side}-groups"
    pairs: dict[str, tuple[str, str]] = {}
    parts = (part.strip() for spec in specs for part in ([spec] if spec in header else spec.split(",")))
    for part in filter(None, parts):
        attribute, _, name = part.partition("=") if part not in header else (part, "", "")
        name = name or attribute
        try:
            attribute = attribute_name(attribute)
            if side == "item" and fold(attribute) == POPULARITY:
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
