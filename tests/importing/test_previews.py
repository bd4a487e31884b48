"""What an import says before it stores anything, and a catalogue that replaces the stored one."""

import pytest
from sqlalchemy import select

from multifr.errors import Conflict, InvalidInput
from multifr.store import schema
from multifr.store.entities import members
from multifr.store.entities.profiles import upsert_items
from multifr.store.imports import limits
from multifr.store.imports.storing import silently
from multifr.store.rows import Item
from multifr.store.undo.undoing import undo_import
from multifr.store.users.erasure import erase_user


def every_row(store):
    with store.records.read() as connection:
        return [connection.execute(select(table)).all() for table in schema.RECORDS.sorted_tables]


def on_sale(catalogue):
    return "".join(name for name, item in catalogue().items() if item["available"])


def test_a_dry_run_writes_nothing_and_gives_every_row_its_reason(store, load):
    load("user,item,event_id\nann,a,1\nbo,a,2\ncy,a,3\n")
    erase_user(store.records, "cy")
    rows, before = "user,item,event_id\nann,a,1\ndi,b,2\ncy,a,3\ndi,c,4\ndi,c,4\ndi,c,\n", every_row(store)
    expected = load(rows, dry_run=True)
    assert every_row(store) == before
    assert vars(expected).items() <= vars(load(rows)).items()
    assert list(expected.in_words("interactions", is_done=False)) == [
        "This will store 2 new interactions, 1 new user, 2 new items.",
        "2 rows were stored already, and will not count twice.",
        "1 row will be left out: an earlier row of the file has the same event id.",
        "1 row will be left out: the user was erased.",
    ]


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ("id,vector\nb,1 2 3\n", {}, "keep 2 numbers, and the file's have 3"),
        ("id,brand\nb,Elk\n", {"item_groups": ["brand"]}, "more than 1 groups"),
        ("id,town\nb,Bath\n", {"item_groups": ["town"]}, "with 'town' there would be more than 1 names"),
        ("id,kg\nb,2\n", {"numbers": ["kg"]}, "numbers: with 'kg'"),
    ],
)
def test_a_dry_run_fails_where_the_import_does(store, load, monkeypatch, rows, options, cause):
    upsert_items(store.records, [Item(item_id="a", vector=[1, 2], groups={"brand": "Fox"}, numbers={"price": 1})])
    for module, name in ((members, "MAX_GROUPS_PER_ATTRIBUTE"), (members, "MAX_ATTRIBUTES"), (limits, "MAX_NUMBERS")):
        monkeypatch.setattr(module, name, 1)
    for dry_run in (True, False):
        with pytest.raises(InvalidInput, match=cause):
            load(rows, "items", dry_run=dry_run, **options)


def test_a_nightly_catalogue_retires_what_it_lacks_and_offers_what_it_has_again(store, load, catalogue):
    load("id\na\nb\nc\nd\n", "items")
    upsert_items(store.records, [Item(item_id="d", available=False)])
    first = load("id\na\nb\nd\ne\n", "items", replace=True)
    assert (first.retired_items, first.new_items, first.unchanged_items, on_sale(catalogue)) == (1, 1, 3, "abe")
    second = load("id\na\nb\ne\n", "items", replace=True)
    undo_import(store.records, first.import_id, silently)
    assert on_sale(catalogue) == "abe"
    undo_import(store.records, second.import_id, silently)
    assert on_sale(catalogue) == "abc"
    load("id\na\nb\n", "items", replace=True)
    assert (load("id\na\nb\nc\n", "items", replace=True).items_back_on_sale, on_sale(catalogue)) == (1, "abc")


def test_a_file_that_would_retire_most_items_needs_a_confirmation(store, load, catalogue):
    load("id\na\nb\nc\n", "items")
    rows = "id,available\na,yes\nb,no\nz,yes\n"
    assert load(rows, "items", replace=True, dry_run=True).needs_confirmation
    with pytest.raises(Conflict, match=r"2 of the 3 items off sale.*--yes"):
        load(rows, "items", replace=True)
    assert on_sale(catalogue) == "abc"
    load(rows, "items", replace=True, confirmed=True)
    assert on_sale(catalogue) == "az"
