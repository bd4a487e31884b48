import json

import pytest

from multifr.errors import InvalidInput
from multifr.store.entities.profiles import upsert_items
from multifr.store.imports.storing import silently
from multifr.store.rows import Item
from multifr.store.undo.undoing import undo_import

A, B = "https://cdn.example/w_90,h_90/a.jpg", "https://cdn.example/b.jpg"
NESTED = {"url": "/p/1", "Size": {"cm": 4, "fits": ["a", "b"]}, "new": False}
FEED = f"""<rss xmlns:g="http://base.google.com/ns/1.0"><channel><item><g:id>1</g:id><title>Mug</title>
    <link>/p/1?a=1&amp;b=2</link><g:image_link>{A}</g:image_link></item></channel></rss>"""


@pytest.fixture
def metadata(catalogue):
    return lambda: {item_id: item["metadata"] for item_id, item in catalogue().items()}


def lines(*records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize(
    ("content", "options", "wanted"),
    [
        (f'sku,title,Link,Images\n1,Mug,/p/1,"{A}, {B}"\n2,Jug,,N/A\n', {}, {"url": "/p/1", "image": A}),
        (lines({"item_id": 1, "images": [A, B]}, {"item_id": 2, "images": []}), {}, {"image": A}),
        (lines({"item_id": 1, "url": "/", "metadata": NESTED}, {"item_id": 2}), {}, NESTED),
        ('item_id,metadata\n1,"{}"\n2,\n'.format(json.dumps(NESTED).replace('"', '""')), {}, NESTED),
        ("item_id,metadata.code,Maker\n1,007,Kiln\n2,,\n", {"metadata": ["by=Maker"]}, {"code": "007", "by": "Kiln"}),
        (
            "sku,x\n1,mug\n2,\n",
            {"sql": """select sku as item_id, '/p/' || x as "metadata.url" from file"""},
            {"url": "/p/mug"},
        ),
        ("sku,x\n1,mug\n2,\n", {"sql": "select sku as item_id, {'url': x} as metadata from file"}, {"url": "mug"}),
        (FEED, {}, {"url": "/p/1?a=1&b=2", "image": A}),
    ],
)
def test_files_give_metadata(read, content, options, wanted):
    found = read(content, "items", **options)
    assert found.metadata == [wanted] and not found.report.unused_columns


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("item_id,metadata\n1,blue\n", r"line 2: 'blue' in 'metadata' is no JSON object"),
        (f"item_id,image\n1,{'x' * 5000}\n", r"in 'image' cannot be metadata: .* 4,096"),
        (f"item_id,url,image\n1,{'x' * 3000},{'y' * 3000}\n", r"item '1' has over 4,096 bytes of metadata"),
    ],
)
def test_what_cannot_be_metadata_is_named(read, content, named):
    with pytest.raises(InvalidInput, match=named):
        read(content, "items")


def test_a_file_adds_to_what_is_stored_and_its_undo_spares_what_was_sent_since(store, load, metadata):
    upsert_items(store.records, [Item(item_id=name, metadata={"url": "/old", "brand": "Kiln"}) for name in "ab"])
    upsert_items(store.records, [Item(item_id="bare")])
    before, file = metadata(), f'item_id,url,image\na,/a,"{A}"\nb,/b,\nbare,/bare,"{A}"\nnew,/new,{B}\n'
    first = load(file, "items")
    after = metadata()
    assert after == {
        "a": {"url": "/a", "image": A, "brand": "Kiln"},
        "b": {"url": "/b", "brand": "Kiln"},
        "bare": {"url": "/bare", "image": A},
        "new": {"url": "/new", "image": B},
    }
    again = load(file, "items")
    assert (first.changed_items, again.changed_items) == (3, 0)
    undo_import(store.records, again.import_id, silently)
    assert metadata() == after
    upsert_items(store.records, [Item(item_id="b", metadata={"url": "/sent"}), Item(item_id="a", title="Mug")])
    undo_import(store.records, first.import_id, silently)
    assert metadata() == before | {"b": {"url": "/sent", "brand": "Kiln"}}


def test_a_file_can_put_an_item_in_hundreds_of_stores(load, catalogue):
    load("item_id,store\n" + "".join(f"mug,s{n}\n" for n in range(700)), "items", item_groups=["store"])
    assert len(catalogue()["mug"]["groups"]["store"]) == 700
