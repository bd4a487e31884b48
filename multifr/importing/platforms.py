"""What is known of each platform's exports, where the usual names would mislead or say nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from multifr.importing.grid import Row
from multifr.importing.names import bare, plain
from multifr.importing.options import Kind

T = TypeVar("T")


@dataclass(frozen=True)
class Platform:
    """Columns are named as the platform writes them. "A|B" stands for either."""

    name: str = ""
    kind: Kind | None = None
    marks: Sequence[str] = ()
    """The columns by which the export is known. It has all of them."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """A role, or a bearing on availability, for each column. An empty one leaves the column out."""
    words: Mapping[str, Mapping[str, bool]] = field(default_factory=dict)
    """Cells that say whether an item is on sale, or whether an order stands."""
    lists: Mapping[str, str] = field(default_factory=dict)
    """What stands between the labels in a cell."""
    parent: str = ""
    """The column that names a product or an order, where that one's cells are given only on its first line."""
    line_columns: tuple[str, ...] = ()
    """How the names of such lines' own columns start."""


PLATFORMS = (
    Platform(
        "Shopify orders",
        "interactions",
        marks=("Name", "Lineitem sku|Lineitem name"),
        roles={"Name": "order", "Total": ""},
        parent="Name",
        line_columns=("lineitem",),
    ),
    Platform(
        "Shopify customers",
        "users",
        marks=("Email", "Accepts Email Marketing|Accepts Marketing|Total Spent"),
        # Its orders name their customer by nothing else.
        roles={"Email": "user"},
    ),
    Platform(
        "Shopify inventory",
        "items",
        marks=("Handle", "SKU", "Location", "Available"),
        roles={"Available": "count", "Unavailable|On hand": ""},
    ),
    Platform(
        "Shopify products",
        "items",
        marks=("Handle|URL handle", "Variant SKU|SKU"),
        roles={
            "Variant Price": "price",
            "Published on online store": "offered",
            "Continue selling when out of stock": "backorders",
        },
        lists={"Tags": ","},
        parent="Handle|URL handle",
        line_columns=("variant", "option", "sku", "barcode", "price", "compare", "cost", "inventory", "continue"),
    ),
    Platform(
        "WooCommerce orders",
        "interactions",
        marks=("Order Number", "Item #", "Item Cost"),
        roles={"Item Cost": "price", "Order Line Total": "revenue"},
    ),
    Platform(
        "WooCommerce products",
        "items",
        marks=("Visibility in catalog|Regular price",),
        roles={"Visibility in catalog": "status", "Regular price|Sale price": "price"},
        lists={"Categories|Tags|Brands": ","},
    ),
    Platform(
        "Magento orders",
        "interactions",
        marks=("increment_id",),
        roles={"increment_id": "order", "state": "status"},
        words={"state|status": {"closed": False, "fraud": False}},
    ),
    Platform(
        "Magento products",
        "items",
        marks=("product_online|attribute_set_code",),
        roles={"product_online": "offered"},
        words={"product_online": {"2": False}, "visibility": {"1": False}},
        lists={"categories|product_websites": ","},
    ),
    Platform("Magento stock", "items", marks=("source_code", "sku", "status"), roles={"status": "in stock"}),
    Platform(
        "BigCommerce products",
        "items",
        marks=("Product Visible?", "Allow Purchases?|Product Code/SKU"),
        roles={"Product Visible?|Allow Purchases?": "offered", "Current Stock Level": "count"},
        lists={"Category": ";"},
    ),
    Platform(
        "PrestaShop products",
        "items",
        marks=("Categories (x,y,z...)", "Price tax included|Price tax excluded"),
        roles={"Price tax included": "price"},
        words={"Visibility": {"none": False}},
        lists={"Categories|Tags": ","},
    ),
    Platform(
        "Google Analytics events",
        "interactions",
        marks=("user_pseudo_id", "event_name"),
        roles={"event_name": "event type"},
    ),
)


def is_named(column: str, names: str) -> bool:
    return any(plain(name) in (plain(column), bare(column)) for name in names.split("|") if name)


def platform_of(header: Row, kind: Kind) -> Platform:
    """For any other file, one that says nothing."""
    fitting = (
        platform
        for platform in PLATFORMS
        if platform.kind == kind and all(any(is_named(name, mark) for name in header) for mark in platform.marks)
    )
    return next(fitting, Platform())


def by_column(header: Sequence[str], known: Mapping[str, T]) -> dict[int, T]:
    return {
        column: fact for names, fact in known.items() for column, name in enumerate(header) if is_named(name, names)
    }
