"""What kind of file this looks like. Orders that are imported as items would put all that has sold out back on sale."""

from collections.abc import Sequence

from multifr.errors import InvalidInput
from multifr.importing import names
from multifr.importing.options import Kind
from multifr.importing.platforms import platforms_of
from multifr.importing.source import Column
from multifr.importing.sql import listed

CALLED = {"interactions": "orders or other events", "users": "customers", "items": "products"}


def likely_kind(columns: Sequence[Column]) -> tuple[str | None, list[Column]]:
    """And the columns that tell. A product may have its owner's id, or a number by which to order it."""

    def named(*tiers: set[str]) -> list[Column]:
        return [column for column in columns if any(column.key in tier for tier in tiers)]

    for platform in platforms_of(columns):
        if platform.kind == "interactions":
            return platform.kind, list({each: 0 for field in platform.fields.values() for each in field.columns})
    usual, of_items = names.essential_names("interactions"), names.optional_names("items")
    user_ids, item_ids = (named(*usual[side][: names.BARE_WORD_TIER]) for side in ("user", "item"))
    people, things = named(*usual["user"], *names.SESSIONS), named(*usual["item"])
    stock = named(*(names.BEARINGS[role] - {"quantity", "qty"} for role in ("in stock", "count", "available")))
    described = stock + named(*of_items["description"], {"title"})
    wares = described + named(*of_items["price"])
    orders, acts = named(*names.optional_names("interactions")["order"]), named(*usual["value"], *usual["time"][:4])
    buyers = [column for column in people if names.BUYERS.match(column.key)]
    if orders and (people or (things and not stock and (acts or orders[0].key == "orderid"))):
        return "interactions", orders + people
    is_log = buyers or not (described or named({"name"}))
    if (
        people
        and things
        and not stock
        and is_log
        and (item_ids or acts or named({"item", "product"}) or len(columns) <= 3)
    ):
        return "interactions", people + things
    personal = named(names.PERSONAL)
    has_events = named(names.EVENT_TYPES, {"event", "eventname"})
    if not item_ids and not has_events and (not wares or len(personal) > 1) and (telling := user_ids + personal):
        return "users", telling
    # Beside columns that nothing is known of, an item's id may as well be in an order.
    telling = item_ids + stock + named(*of_items["price"])
    return (
        ("items", telling) if telling and not people and (wares or named({"name"}) or len(columns) == 1) else (None, [])
    )


def check_kind(file: str, columns: Sequence[Column], kind: Kind) -> None:
    likely, telling = likely_kind(columns)
    if likely not in (None, kind):
        raise InvalidInput(
            f"{file}: this looks like {CALLED[str(likely)]}, not {kind}: it has "
            f"{listed(column.name for column in telling[:3])}. Import it as {likely}. If it does hold {kind}, "
            "leave those columns out with --ignore-col, or say how to read it with --sql."
        )
