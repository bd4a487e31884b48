"""Every file in `cases/`: what it must give, and that its query gives the same again. All their rows are synthetic."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

from multifr.store.rows import GUEST_PREFIX

CASES = Path(__file__).with_name("cases")

# For each event: user (~ for a guest), item, type, revenue, and + if it is liked.
EVENTS = {
    "segment_refund.jsonl": ({}, "u1 P1 purchase 20 +; u1 P2 purchase 6 +; u1 P2 return -6"),
    "segment_mixed.jsonl": ({}, "u1 P1 view +; u1 P1 purchase 20 +; u1 P2 purchase 6 +"),
    "amazon_order_report.tsv": (
        {"user_col": "buyer-email"},
        "a1@example.com MUG purchase 30 +; b2@example.com TOWEL purchase 12 +",
    ),
    "amazon_all_orders.tsv": (
        {},
        "~order 1-1 MUG purchase 28 +; ~order 1-2 MUG purchase; ~order 1-3 TRAY purchase 9 +",
    ),
    "olist_items.csv": ({"session_col": "order_id"}, "~aa01 p1 purchase 58.9 +; " * 3 + "~aa02 p2 purchase 20 +"),
    "ebay_orders.csv": (
        {"user_col": "Buyer Username"},
        "buyer_a 110000000001 purchase 20 +; buyer_b 110000000001 purchase 10 +; buyer_b 110000000002 purchase 6 +",
    ),
    "squarespace_orders.csv": (
        {},
        "a@example.com SQ1 purchase 20 +; a@example.com SQ2 purchase 6 +; "
        "b@example.com SQ1 purchase; b@example.com SQ3 purchase",
    ),
    "square_items.csv": (
        {},
        "C1 TEA purchase 8 +; C1 CAKE purchase 4 +; ~order T2 TEA purchase 4 +; C1 CAKE return -4",
    ),
    "french.csv": ({"item_col": "Référence"}, "K1 A1 purchase 25 +; K2 A2 purchase; K3 A1 purchase"),
    "german.csv": ({}, "K1 A1 purchase 25 +; K1 A2 purchase"),
    "klaviyo_events.csv": ({}, "a@example.com P1 view +; a@example.com P2 purchase 20 +"),
    "amplitude_no_session.jsonl": (
        {"item_col": "event_properties.product_id"},
        "user1 P1 view +; ~d8 P8 view +; user2 P2 view +; ~d9 P9 view +",
    ),
    "amplitude.jsonl": ({}, "user1 P1 view +; user1 P1 cart +; user2 P2 view +; user2 P3 view +; user3 P1 view +"),
    "mixpanel.jsonl": ({}, "u1 P1 view +; u1 P1 cart +; u1 P1 purchase 10 +; ~dev2 P2 view +"),
    "otto.jsonl": (
        {"session_col": "session", "item_col": "aid"},
        "~1 11 click +; ~1 11 cart +; ~1 11 purchase +; ~2 12 click +",
    ),
    "posthog.csv": ({"user_col": "distinct_id", "item_col": "properties.product_id"}, "u1 P1 view +"),
    "mind_behaviors.tsv": (
        {"columns": ["impression", "user", "time", "history", "item"]},
        "U1 N3 click +; U1 N4 impression; U2 N5 impression; U2 N3 click +; U2 N6 impression",
    ),
    "etsy_sold_items.csv": ({}, "Ann (ann1) 111 purchase 20 +; Ann (ann1) 112 purchase 6 +"),
    "woo_rest_orders.json": ({}, "~order 727 93 purchase 6 +; 26 94 purchase"),
    "shopify_api_orders.jsonl": ({"user_col": "customer.id"}, "207 71 purchase 20 +; 207 72 purchase 6 +"),
    "shopee.csv": (
        {"user_col": "Username (Buyer)", "item_col": "SKU Reference No.", "revenue_col": "Product Subtotal"},
        "ann MUG purchase 20 +; ann TOW purchase 6 +; bo MUG purchase; cy MUG purchase 10 +",
    ),
    "lightspeed_sales.csv": ({}, "ann MUG purchase 21.5 +; ann TOW purchase 6.5 +; bo MUG purchase"),
    "ecwid_orders.csv": (
        {},
        "a@example.com MUG purchase 20 +; a@example.com TOW purchase 6 +; b@example.com MUG purchase",
    ),
    "paypal.csv": (
        {"user_col": "From Email Address", "zone_col": "TimeZone", "revenue_col": "Gross"},
        "a@example.com MUG purchase 20 +",
    ),
}
TIMES = {
    "square_items.csv": ["2025-06-03T03:30Z"] * 2 + ["2025-06-03T16:00Z", "2025-06-04T16:00Z"],
    "squarespace_orders.csv": ["2025-03-14T14:00Z"] * 2 + ["2025-03-20T14:00Z"] * 2,
    "paypal.csv": ["2025-03-14T17:00Z"],
    "woo_rest_orders.json": ["2025-03-22T19:28:02Z", "2025-03-23T19:28:02Z"],
}
# For each item: id, title, price, labels, and + if it is on sale.
ITEMS = {
    "description.csv": ("", "P1 Blue teapot +"),
    "shopify_body.csv": ("", "MUG Tin mug 10 +"),
    "merchant_feed.xml": ("", "A1 Tin mug 10 +; A2 Apron 25"),
    "merchant_feed.tsv": (
        "",
        "A1 Tin mug 10 +; A2 Apron 19; A3 Lamp 1200 +; A4 Rug 80 +; A5 Vase 45 +; A6 Bowl 12 +; A7 Cup 900 +",
    ),
    "meta_catalog.csv": ("", "A1 Mug 10 +; A2 Apron 25; A3 Tray 9"),
    "wix.csv": (
        "collection",
        "APR-S Apron 25 Gifts/Kitchen +; APR-M Apron 27 Gifts/Kitchen; HAT-S Hidden hat 15 Gifts; "
        "MUG Tin mug 10 Gifts/Kitchen +",
    ),
    "bigcommerce_v3.csv": ("Categories", "71 Tin mug 10 18/23 +; 72 Apron 19 23 +; 73 Old tray 9 18; 74 Whisk 4 18"),
    "bigcommerce_bulk.csv": ("Category", "71 Tin mug 10 Gifts/Kitchen +; 72 Apron 19 Kitchen +; 73 Old tray 9 Gifts"),
    "prestashop.csv": ("", "1 Tin mug 10 +; 2 Apron 25; 3 Show piece 90; 4 Whisk 4 +; 5 Tray 9"),
    "amazon_listings.tsv": ("", "MUG Tin mug 10 +; TOWEL Tea towel 6 +; TRAY Old tray 9; HALF Half made 9"),
    "woo_products.csv": ("", "10 Tee +; 11 Tee - S 8 +; 12 Mug 10 +; 13 Hat; 14 Hat - S 15"),
    "square_library.csv": ("", "TEA Green tea 4 +; CAKE Plum cake; POT Old pot 9"),
    "squarespace_products.csv": ("Categories", "SQ1 Apron 25 /kitchen; SQ2 Apron 19 /kitchen; SQ3 Mug 10 /kitchen"),
}
# test_exports.py says what these must give.
OTHERS = {
    "magento_disabled.csv": ("items", {"item_groups": ["categories"]}),
    "personalize_event_value.csv": ("interactions", {"min_value": 7}),
    "recbole.inter": ("interactions", {"min_value": 4}),
    "shopify_apostrophe_products.csv": ("items", {"item_groups": ["Vendor,Tags"]}),
    "shopify_customers.csv": ("users", {"user_groups": ["country=Default Address Country Code"]}),
    "shopify_inventory.csv": ("items", {}),
    "woo_hidden.csv": ("items", {}),
}


def joined(rows):
    return "; ".join(" ".join(f"{cell:g}" if type(cell) is float else cell for cell in row if cell) for row in rows)


@pytest.mark.parametrize("name", sorted(path.name for path in CASES.iterdir()))
def test_a_file_is_read_rightly_and_its_query_gives_the_same_again(read, name):
    kind, options = OTHERS.get(name) or ("interactions", EVENTS.get(name, [{}])[0])
    if name in ITEMS:
        kind, options = "items", {"item_groups": [ITEMS[name][0]]}
    found = read(CASES / name, kind, **options)
    if name in EVENTS:
        users = (user.replace(GUEST_PREFIX, "~") for user in found.users)
        liked = ("+" * positive for positive in found.positive)
        assert joined(zip(users, found.items, found.types, found.revenue, liked, strict=True)) == EVENTS[name][1]
    if name in TIMES:
        assert found.times == [datetime.fromisoformat(time).timestamp() for time in TIMES[name]]
    if name in ITEMS:
        labels = {item: sorted(label for of, _, label in found.labels if of == item) for item, *_ in found.members}
        rows = (
            (item, title, found.prices.get(item), "/".join(labels[item]), "+" * (on_sale is not False))
            for item, title, on_sale in found.members
        )
        assert joined(rows) == ITEMS[name][1]

    kept = {option: value for option, value in options.items() if option in ("columns", "min_value")}
    again = read(CASES / name, kind, sql=found.report.query, **kept)
    assert again.tables == found.tables
    assert replace(again.report, format="", notes=[]) == replace(found.report, format="", notes=[])
