import json
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multifr.errors import InvalidInput
from multifr.importing.options import Options
from multifr.importing.times import TimeReader
from multifr.importing.values import CellReader

INSTANT = datetime(2024, 1, 31, 15, 4, 5, tzinfo=UTC).timestamp()
MIDNIGHT = datetime(2024, 1, 31, tzinfo=UTC).timestamp()


def column(*cells, name="column", **options):
    return CellReader(name, Options(**options), lambda: iter(cells))


def times(*cells, **options):
    return list(map(TimeReader(column(*cells, **options), Options(**options), lambda: iter(cells)).seconds, cells))


def numbers(*cells, **options):
    return list(map(column(*cells, **options).number, cells))


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31T15:04:05Z",
        "2024-01-31 15:04:05",
        "2024-01-31T17:04:05+02:00",
        "2024-01-31 10:04:05 -0500",
        "2024-01-31 15:04:05.000 UTC",
        "2024/1/31 15:04:05",
        "31/01/2024 15:04:05",
        "1/31/24 3:04:05 PM",
        "31.01.2024, 16:04:05 CET",
        "31-Jan-2024 15:04:05",
        "January 31st, 2024 at 3:04:05 p.m.",
        "Wed, 31 Jan 2024 15:04:05 GMT",
        "Wed Jan 31 15:04:05 UTC 2024",
        "Wed Jan 31 2024 16:04:05 GMT+0100 (Central European Standard Time)",
        "31. Januar 2024 15:04:05 Uhr",
        "20240131T150405Z",
        "20240131150405",
        "1706713445",
        "1706713445.0",
        "1706713445000",
        "1706713445000000",
        "1706713445000000000",
        "45322.62783564815",
    ],
)
def test_each_spelling_of_one_instant(cell):
    assert times(cell) == [INSTANT]


@pytest.mark.parametrize("cell", ["2024-01-31", "20240131", "45322", "31 janv. 2024", "1/31/2024 12:00 AM"])
def test_a_day_starts_at_midnight(cell):
    assert times(cell) == [MIDNIGHT]


def test_any_date_of_the_column_settles_the_order_of_day_and_month():
    assert times("01/02/2024", "31/01/2024") == [MIDNIGHT + 86400, MIDNIGHT]
    assert times("02/01/2024", "01/31/2024") == [MIDNIGHT + 86400, MIDNIGHT]
    assert times("01.02.2024") == times("01/02/2024", time_format="day-first") == [MIDNIGHT + 86400]


MOMENTS = st.datetimes(datetime(1890, 1, 1), datetime(2210, 1, 1))
WRITTEN = (
    MOMENTS.map(str) | MOMENTS.map(lambda moment: f"{moment:%Y-%m-%dT%H:%M:%S}Z") | st.integers(0, 10**13).map(str)
)


def read_or_refused(convert, cells):
    for cell in cells:
        with suppress(ValueError):
            yield cell, convert(cell)


@settings(max_examples=5)
@given(st.lists(WRITTEN, min_size=40, max_size=40))
def test_times_that_sql_reads_are_those_read_one_by_one(read, cells):
    cells, expected = zip(*read_or_refused(lambda cell: times(cell)[0], [*cells, "1706713445123"]), strict=True)
    assert read("user,item,timestamp\n" + "".join(f"u,a,{cell}\n" for cell in cells)).times == list(expected)


@pytest.mark.parametrize("cell", ["2024-02-30 00:00:00", "2016-12-31 23:59:60"])
def test_a_usual_spelling_of_no_time_is_refused(read, cell):
    with pytest.raises(InvalidInput, match=f"line 2: '{cell}'"):
        read(f"user,item,timestamp\nu,a,{cell}\n")


def test_options_for_times():
    assert times("2024-01-31 16:04:05", "2024-01-31 15:04:05Z", timezone="Europe/Berlin") == [INSTANT] * 2
    assert times("24-01-31", time_format="%y-%m-%d") == [MIDNIGHT]
    assert times("45322", time_format="seconds") == [45322]
    assert times("", "NULL", "n/a", "0000-00-00 00:00:00") == [None] * 4


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "--time-format day-first"),
        (["31/01/2024", "01/31/2024"], "not day-first"),
        (["24-01-15"], "year first or last"),
        (["12"], "ambiguous unit"),
        (["50000000000"], "ambiguous unit"),
        (["2024-02-30"], "not a day"),
        (["2024-01-31 25:00"], "not a date"),
        (["2024-01-31 10:00 IST"], "time zone"),
        (["0001-01-01"], "1900 to 2200"),
        (["15:04"], "not a date"),
        (["yesterday"], "not a date"),
    ],
)
def test_unclear_times_are_refused(cells, message):
    with pytest.raises(ValueError, match=message):
        times(*cells)


def test_dates_and_times_in_two_columns_are_joined(read):
    assert read("user,item,date,time\n1,a,31/01/2024,15:04:05\n1,b,31/01/2024,\n").times == [INSTANT, MIDNIGHT]
    assert read("user,item,date,time\n1,a,20240131,15:04:05\n1,b,20240131,\n").times == [INSTANT, MIDNIGHT]


def test_an_ambiguous_cell_is_named_with_its_line_and_option(read):
    with pytest.raises(InvalidInput, match=r"line 3: '01/02/2024' in 'date' .*--time-format"):
        read("user,item,date\n1,a,01/01/2024\n1,b,01/02/2024\n")
    with pytest.raises(InvalidInput, match=r"line 2: '1.234' in 'quantity' .*--decimal"):
        read("user,item,quantity\n1,a,1.234\n1,b,2\n")


@pytest.mark.parametrize(
    "cell", ["1234.5", "1234,5", "1,234.5", "1.234,50", "1\xa0234,5", "1'234.5", "1.2345e3", "$1234.5"]
)
def test_each_spelling_of_one_number(cell):
    assert numbers(cell) == [1234.5]


def test_the_column_or_an_option_settles_the_decimal_mark():
    assert numbers("1.234", "2,5") == [1234, 2.5]
    assert numbers("1.234", "2.5") == [1.234, 2.5]
    assert numbers("1,234", decimal=".") == [1234]
    assert numbers("1.2340", "0,125", "-1", "1-", "(1)", "−1", "?") == [1.234, 0.125, -1, -1, -1, -1, None]


@pytest.mark.parametrize("cell", ["inf", "1e999", "4/5", "1,2,3", "e5"])
def test_what_is_no_number_is_refused(cell):
    with pytest.raises(ValueError, match="not a"):
        numbers(cell)


def test_ids_are_exact_text():
    cells = ["007", "7", "7.0", "NA", "None", "a/b", "Zoë", "1e5", "0"]
    assert list(map(column(*cells).id, cells)) == cells
    assert list(map(column().id, [str(2**70), " 7 "])) == [str(2**70), "7"]


def test_ids_that_pandas_wrote_as_floats():
    cells = ["17850.0", "", "13047.0"]
    assert list(map(column(*cells).id, cells)) == ["17850", None, "13047"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("9.78014E+12", "rounded"),
        ("4E+12", "rounded"),
        ("1e+05", "rounded"),
        ("1.2345678901234568e+17", "rounded"),
        ("x" * 257, "256"),
        ("a\0", "NUL"),
        ("2024-01-02 00:00:00", "date"),
    ],
)
def test_ids_that_cannot_be_stored_or_were_mangled_are_refused(cell, message):
    with pytest.raises(ValueError, match=message):
        column().id(cell)


def test_guests_are_skipped_and_counted(read):
    orders = "customer_id,sku\n1,a\n,a\nNULL,a\n0,a\n1,\n"
    found = read(orders)
    assert (found.users, found.skipped) == (["1", "0"], {"missing user id": 2, "missing item id": 1})
    assert "--missing='0'" in found.report.notes[-1]
    assert read(orders, missing=["0"], not_missing=["NULL"]).users == ["1", "NULL"]


def test_ages_and_birth_years_become_bands():
    year = datetime.now(UTC).year
    ages = ["17", "18.0", "34", "35,5", "90", "25-34", "0", "-1", "250", "?"]
    bands = ["0-17", "18-24", "25-34", "35-44", "65+", "25-34", None, None, None, None]
    assert list(map(column(name="Age").user_label, ages)) == bands
    born = [year - 30, f"{year - 30}-06-01", f"01/06/{year - 30}", f"1-Jun-{year - 30}", datetime(year - 30, 6, 1)]
    day = datetime(year - 30, 6, 1, tzinfo=UTC)
    serial = (day - datetime(1899, 12, 30, tzinfo=UTC)).days
    born += [serial, f"{serial}.5", day.timestamp(), int(day.timestamp()) * 1000, f"{year - 30}0601"]
    assert column(name="dob").user_label("-631152000000") == "65+"
    assert set(map(column(name="date_of_birth").user_label, map(str, born))) == {"25-34"}
    assert list(map(column(name="birth year").user_label, ["1900", str(year + 1), "89"])) == [None] * 3
    assert {column(name=name).user_label(str(year - 30)) for name in ("Year_Birth", "customer_dob")} == {"25-34"}
    assert {column(name=name).user_label("30") for name in ("member_age", "Age (yrs)")} == {"25-34"}
    assert column(name="page").user_label("30") == "30"


def test_what_is_neither_an_age_nor_a_band_is_unknown():
    ages = ["31", "44", "58", "19", "23", '31"', "teen", "20-30", "25-34"]
    assert list(map(column(*ages, name="age").user_label, ages))[5:] == [None, None, None, "25-34"]
    bands = ["under 18", "18 to 29", "30s", "56+", "adult", '31"']
    assert list(map(column(*bands, name="age").user_label, bands)) == [*bands[:5], None]


def test_a_birth_near_1970_is_a_unix_time_among_others():
    births = ["631152000", "63072000", "-31536000", "-315619200", "631152001"]
    bands = [column(name="dob").user_label(str(year)) for year in (1990, 1972, 1969, 1960, 1990)]
    assert list(map(column(*births, name="dob").user_label, births)) == bands
    assert column("19900131", "19850601", "198506011", name="dob").user_label("19900131") == bands[0]


def test_labels_and_their_missing_spellings():
    assert list(map(column().label, ["?", "n/a", "NA", "NULL", "None", " - ", "nan"])) == [None] * 7
    assert list(map(column().label, ["none", "true", "3", " Fox "])) == ["none", "true", "3", "Fox"]
    assert column("F", "NA").label("NA") is None
    with pytest.raises(ValueError, match="--not-missing NA"):
        column("EU", "NA", "APAC").label("NA")
    assert column("EU", "NA", not_missing=["NA"]).label("NA") == "NA"


def test_labels_that_pandas_wrote_as_floats():
    assert list(map(column("3.0", "", "12.0").label, ["3.0", "", "12.0"])) == ["3", None, "12"]
    assert column("2.0", "2.5").label("2.0") == "2.0"


def test_several_labels_in_a_cell():
    for cell in ("War | Sci-Fi, Fantasy|", "['War', 'Sci-Fi, Fantasy']", '["War",null,"Sci-Fi, Fantasy"]'):
        assert column().item_labels(cell) == ["War", "Sci-Fi, Fantasy"]
    assert column().item_labels("a|b, c", ",") == ["a|b", "c"]
    assert column().item_labels("a|b", "") == ["a|b"]


def test_availability_as_words_or_stock(read):
    cells = ["TRUE", "In stock", "12", 1.0, "no", "out_of_stock", "0", "-3", False, ""]
    content = "".join(json.dumps({"id": number, "available": cell}) + "\n" for number, cell in enumerate(cells))
    assert [available for *_, available in read(content, "items").members] == [True] * 4 + [False] * 5 + [None]


def test_order_lines(read):
    found = read("Order ID,Customer ID,SKU,Qty,Price\n1,ann,a,2,9.50\n1,ann,b,0,1\n2,ann,a,−1,9.50\n3,bo,a,1,-9.50 €\n")
    assert [event[3:] for event in found.events] == [
        (2, True, False),
        (0, False, False),
        (1, False, True),
        (1, False, True),
    ]


def test_kinds_of_event(read):
    events = "user,item,event_type\n1,a,view\n1,b,Purchase\n1,c,refund\n1,d,dislike\n"
    found = read(events)
    assert (found.positive, found.returned) == ([True, True, False, False], [False, False, True, False])
    assert found.types == ["view", "purchase", "return", "dislike"]
    assert read(events, positive_events=["purchase"]).positive == [False, True, False, False]
    with pytest.raises(InvalidInput, match="'return', 'view'"):
        read(events, positive_events=["share"])


def test_an_impression_without_a_click_is_only_seen(read):
    assert read("user,item,clicked\n1,a,1\n1,b,0\n").positive == [True, False]
    with pytest.raises(InvalidInput, match="--min-value"):
        read("user,item,clicked,rating\n1,a,1,1\n")


def test_a_column_that_is_named_as_groups_is_neither_an_event_nor_a_rating(read):
    found = read("user,item,status,stars\n1,a,gold,3\n2,b,cancelled,5\n", user_groups=["status"], item_groups=["stars"])
    assert (found.positive, found.returned) == ([True, True], [False, False])


@pytest.mark.parametrize("name", ["rating", "Stars (1-5)", "my_rating"])
def test_ratings_need_a_threshold(read, name):
    ratings = f"user,item,{name}\n1,a,5\n1,b,-2\n1,c,\n"
    with pytest.raises(InvalidInput, match=r"from -2 to 5.*--min-value"):
        read(ratings)
    found = read(ratings, min_value=4)
    assert (found.positive, found.returned) == ([True, False, False], [False] * 3)
    assert read(ratings, ignore_col=[name]).positive == [True] * 3


def test_ratings_under_another_name_need_a_threshold_too(read):
    def rows(values):
        return "user,item,note\n" + "".join(f"1,{item},{value}\n" for item, value in enumerate(values * 5))

    with pytest.raises(InvalidInput, match="--min-value"):
        read(rows([1, 3, 4, 5]), value_col="note")
    assert all(read(rows([1, 1, 1, 5]), value_col="note").positive)


def test_an_order_number_cannot_pass_for_an_event_id(read):
    with pytest.raises(InvalidInput, match=r"line 3: .*line 2.*--ignore-col"):
        read("event_id,user,item\ne1,1,a\ne1,1,b\n")


def test_only_named_columns_become_groups_and_the_others_are_suggested(read):
    rows = "".join(
        f"u{user},i{item},{'FM'[user % 2]},b{item % 3},{user}.{item}\n" for user in range(9) for item in range(9)
    )
    found = read("user,item,Gender,brand,noise\n" + rows)
    assert (found.labels, found.report.possible_groups) == (set(), {"user": ["Gender"], "item": ["brand"]})
    found = read("user,item,Gender,brand,noise\n" + rows, user_groups=["gender"], item_groups=["maker=brand"])
    assert found.report.groups == {"user": {"gender": 2}, "item": {"maker": 3}}


@pytest.mark.parametrize(
    ("content", "kind", "options", "message"),
    [
        ("id,popularity\n1,2\n", "items", {"item_groups": ["Popularity"]}, "computed.*NEW="),
        ("id,tag\n1,2\n", "items", {"item_groups": ["tags"]}, "no column 'tags'.*'id', 'tag'"),
        ("id,tag\n1," + "|".join(map(str, range(10_001))), "items", {"item_groups": ["tag"]}, "than 10,000 labels"),
        ("id,title\n1," + "x" * 1001, "items", {}, "line 2: .*1,000 characters"),
        ("id,club\n1,(Pooled)\n", "users", {"user_groups": ["club"]}, "line 2: .*small groups"),
    ],
)
def test_the_limits_of_the_api_hold_for_files(read, content, kind, options, message):
    with pytest.raises(InvalidInput, match=message):
        read(content, kind, **options)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("active,stock", {"yes,0": False, "no,5": False, "yes,5": True, "yes,": True, ",-2": False, ",": None}),
        ("Stock,Available", {"0,true": False, "10+,true": True, ">5,false": False, "0 pcs,": False}),
        ("in_stock,enabled,qty", {"1,1,0": True, "0,1,7": False, "1,0,7": False, ",1,0": False}),
        ("Published,In stock?,Stock", {"1,backorder,-1": True, "-1,1,4": False, "1,0,": False}),
        ("Variant Inventory Policy,Variant Inventory Qty", {"deny,0": False, "continue,0": True, "deny,3": True}),
        ("Variant Inventory Tracker,Variant Inventory Qty,Status", {",-3,active": True, "shopify,0,active": False}),
        ("stock", {">0": True, "<1": False, "<5": True, "<=0": False, "1.2E+01": True, "0E+01": False}),
        ("status,stock", {"pending,2": False, "Deactivated,2": False, "sold,1": False}),
        ("discontinued,stock", {"yes,9": False, "0,9": True, ",9": True, "discontinued,9": False}),
        ("product_online,inventory.available", {"1,3": True, "2,3": False, "1,0": False}),
        ("sold_out", {"TRUE": False, "FALSE": True}),
        ("availability", {"https://schema.org/OutOfStock": False, "preorder": True, "nicht verfügbar": False}),
        ("status", {"active": True, "Draft": False, "n/a": None}),
        ("published,quantity", {"1999,500 g": None, "2020-01-31,": None}),
        ("published,quantity", {"false,": False, ",0": False}),
    ],
)
def test_every_column_that_bears_on_availability_counts(read, header, rows):
    content = f"id,{header}\n" + "".join(f"{number},{row}\n" for number, row in enumerate(rows))
    assert dict(zip(rows, (available for *_, available in read(content, "items").members), strict=True)) == rows


def test_the_report_names_the_columns_of_availability_and_options_set_them_aside(read):
    content = "id,active,stock,state\na,yes,0,new\nb,no,0,used\n"
    report = read(content, "items").report
    assert (report.columns, report.unused_columns) == (
        {"id": "item_id", "active": "offered", "stock": "in_stock"},
        ["state"],
    )
    for option in ({"ignore_col": ["stock"]}, {"available_col": "active"}):
        assert [available for *_, available in read(content, "items", **option).members] == [True, False]
    with pytest.raises(InvalidInput, match="line 2: 'new' in 'state' is neither yes nor no"):
        read(content, "items", available_col="state")


def test_shopifys_further_lines_share_what_only_the_first_says(read, small_chunks):
    products = "Handle,Title,Vendor,Variant SKU,Variant Inventory Qty,Status\nhat,Hat,Fox,H1,3,draft\nhat,,,H2,3,\n"
    found = read(products + "cap,Cap,,C1,0,active\ncap,,,C2,,\ncap,,,,,\n", "items", item_groups=["vendor"])
    assert found.members == [("H1", "Hat", False), ("H2", "Hat", False), ("C1", "Cap", False), ("C2", "Cap", True)]
    assert {item for item, _, label in found.labels if label == "Fox"} == {"H1", "H2"}
    pictured = read(products + "cap,Cap,,C1,0,active\ncap,,,,,\n", "items", item_col="Handle")
    assert not any(available for *_, available in pictured.members)
    orders = "Name,Email,Financial Status,Lineitem sku\n#1,a@shop.test,refunded,H1\n" + "#1,a@shop.test,,H2\n" * 50
    assert read(orders + "#2,a@shop.test,,C1\n").positive == [False] * 51 + [True]


@settings(max_examples=5)
@given(st.lists(st.text("a10-_é .+E'", max_size=4), min_size=60, max_size=60))
def test_ids_that_sql_passes_are_read_as_python_reads_them(read, cells):
    cells += ["NULL", "gone", "SKU-1", "#N/A"]
    cells, expected = zip(*read_or_refused(column(*cells, missing=["gone"]).id, cells), strict=True)
    content = "".join(json.dumps({"user": "u", "item": cell}) + "\n" for cell in cells)
    assert read(content, missing=["gone"]).items == list(filter(None, expected))


def test_an_items_labels_are_gathered_from_all_its_order_lines(read, small_chunks):
    orders = "user,item,genre,tag\n" + "u,a,Jazz,Jazz\n" * 100 + "u,a,Soul,Jazz\nu,b,Jazz,\n"
    expected = {("a", "genre", "Jazz"), ("a", "genre", "Soul"), ("a", "tag", "Jazz"), ("b", "genre", "Jazz")}
    assert read(orders, item_groups=["genre", "tag"]).labels == expected
