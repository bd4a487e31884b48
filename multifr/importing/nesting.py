"""An event that holds an array of items becomes a row for each, unless it names one item itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from multifr.importing.columns import matches
from multifr.importing.names import BARE_WORD_TIER, bare, essential_names, plain
from multifr.importing.source import Column, unnested
from multifr.importing.sql import quoted

_IDS = set[str]().union(*essential_names("interactions")["item"][:BARE_WORD_TIER])
_LINES = {"lineitems", "orderitems"}
_ARRAYS = (
    _IDS | _LINES | {"item", "items", "product", "products", "lines", "itemids", "productids", "skus", "contentids"}
)
# Beside an array these describe the whole event, and would be misread on each of its lines.
_OF_THE_WHOLE = {"revenue": "ordertotal", "value": "ordervalue", "eventid": "-"}


@dataclass(frozen=True)
class Lines:
    """`rows` is what follows FROM. `stand_ins` has the event's own column for one of its lines' fields."""

    rows: str
    columns: list[Column]
    stand_ins: dict[Column, Column] = field(default_factory=dict)


def lines_of(columns: Sequence[Column], item_name: str | None) -> Lines | None:
    """A line's fields hide the event's own of the same name."""
    named = matches(columns, item_name)[:1] if item_name else None
    likely = (each for each in columns if each.key in _IDS or bare((each.array or each.path)[-1]) in _ARRAYS)
    array = next((each.array or each.path for each in named or likely if each.array or each.is_list), None)
    if array is None:
        return None
    inner = [each for each in columns if each.array == array] or [Column(array, False, array, "id")]
    outer = {each: each.key for each in columns if not each.array and each.path != array}
    own = next((each for each, key in outer.items() if key in _IDS), None)
    if _IDS.isdisjoint(each.key for each in inner):
        inner = [replace(each, known_as=own.key if own else "itemid") if each.key == "id" else each for each in inner]
    twins = {each: twin for each in inner for twin, key in outer.items() if key == each.key != "id"}
    whole = _OF_THE_WHOLE | ({"id": "orderref"} if plain(array[-1]) in _LINES else {})
    kept = [replace(each, known_as=whole.get(key, "")) for each, key in outer.items() if each not in twins.values()]
    lines = quoted(*array) if own is None else f"if({own.sql} is null, {quoted(*array)}, null)"
    return Lines(unnested(array, f"if(len({lines}) > 0, {lines}, [null])", "file"), kept + inner, twins if own else {})
