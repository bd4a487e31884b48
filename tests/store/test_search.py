from multifr.store.entities import profiles
from multifr.store.entities.search import find_items, find_visitors, newest_visitors
from multifr.store.events.interactions import add_interactions
from multifr.store.items.catalogue import obstacles_to
from multifr.store.rows import Interaction, Item
from multifr.store.users.guests import guest_id


def test_what_is_typed_finds_items_and_visitors(store):
    titles = {"A1 ": "Großer KÄSE, 100%", "b": "Käse", "c": "100 a1 sheets", "gone": "Käse"}
    titles |= {"curly": "Sid\u2019s Half\u2013Life", "straight": "Sid's Half-Life 2"}
    profiles.upsert_items(store.records, [Item(item_id=item, title=title) for item, title in titles.items()])
    profiles.upsert_items(store.records, [Item(item_id="b", available=False)])
    profiles.delete_item(store.records, "gone")
    visitors = [{"user_id": "7"}, {"session_id": "7"}, {"user_id": "8 "}, {"session_id": "order 9"}]
    add_interactions(store.records, [Interaction(item_id="b", **visitor) for visitor in visitors])
    with store.records.read() as connection:
        for text, ids in {"käse": ["b", "A1 "], "0% KÄSE": ["A1 "], "a1": ["A1 ", "c"], "_": []}.items():
            assert [item["item_id"] for item in find_items(connection, text, 5)] == ids
        for text, n in {"sid's half-life": 2, "SID\u2019S": 2, "sid-s": 0}.items():
            assert [item["item_id"] for item in find_items(connection, text, 5)] == ["curly", "straight"][:n]
        for text, ids in {"7 ": [guest_id("7"), "7"], "8": ["8 "], "9": [guest_id("order 9")], "%": []}.items():
            assert find_visitors(connection, text) == ids
        assert set(newest_visitors(connection, 5)) == {"7", "8 "}
        assert [obstacles_to(connection, item) for item in ("b", "c", "none")] == [["sold_out"], [], []]
