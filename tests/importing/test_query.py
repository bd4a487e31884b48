"""Layouts that are given as a query, and what stops an import that has none."""

import json

import pytest
from typer.testing import CliRunner

from multifr.cli.app import app
from multifr.errors import InvalidInput
from multifr.importing import query

ORDERS = "who,what,n,each,state,kind\nann,007,2,1.50,ok,x\nbo,a,1,3,gone,y\n,b,1,4,ok,y\ncy,c,-1,5,ok,x\n"
IDS = "select who as user_id, what as item_id"


def test_a_query_reads_any_layout_and_the_report_accounts_for_the_rest(read):
    found = read(ORDERS, sql=f"{IDS}, n as value, n * each as revenue from file where state = 'ok' and n > -5; -- ok")
    assert (found.users, found.items, found.revenue) == (["ann", "cy"], ["007", "c"], [3, -5])
    report = found.report
    assert (report.file_rows, report.rows, report.revenue_left_out) == (4, 2, {"missing user id": 4})
    lines = {why: skipped.first_line for why, skipped in report.skipped.items()}
    assert (lines, report.unused_columns) == ({"left out by the query": 3, "missing user id": 4}, ["kind"])


def test_a_query_may_sum_rows_and_give_groups_in_three_ways(read):
    assert read(ORDERS, sql="select 'u' as user_id, kind as item_id from file group by all order by 2").items == [
        "x",
        "y",
    ]
    for groups, options in (
        ('kind as "groups.kind"', {}),
        ("{kind: [kind]} as groups", {}),
        ("kind", {"item_groups": ["kind"]}),
    ):
        found = read(ORDERS, "items", sql=f"select what as item_id, {groups} from file limit 1", **options)
        assert found.labels == {("007", "kind", "x")}


def test_nested_records_are_structs_and_lists(read):
    record = json.dumps({"visit": {"id": 5}, "seen": [{"code": "a"}, {"code": "b"}], "x": 1})
    found = read(record, sql="select visit.id as user_id, e.code as item_id from file, unnest(seen) as t(e)")
    assert (found.users, sorted(found.items), found.report.unused_columns) == (["5", "5"], ["a", "b"], ["x"])


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("from 'OTHER'", "only the table file"),
        ("from read_csv('OTHER')", r"not read_csv\(\)"),
        (f"{IDS}, (select content from read_text('OTHER')) as title from file", "read_text"),
        ("from query('from events')", r"not query\(\)"),
        ("from events", "not 'events'"),
        ("from information_schema.tables", "only the table file"),
        ("with events as (from events) from events", "not 'events'"),
        ("from (with events as (from file) from events), events", "not 'events'"),
        ("with gone as (delete from file returning *) from gone", "only the table file"),
        ("show tables", "only the table file"),
        (f"{IDS}, current_setting('temp_directory') as title from file", "current_setting"),
        (f"{IDS} from file; {IDS} from file", "one SELECT"),
        ("set enable_external_access = true", "one SELECT"),
        ("copy file to 'OTHER'", "one SELECT"),
        ("", "one SELECT"),
        ("selec 1", "syntax error"),
        (f"{IDS}, nope as title from file", "nope.*columns are 'who'"),
        (f"{IDS}, each as revenu from file", "'revenu', but the fields.*revenue"),
        (f"{IDS}, what as item_id from file", "twice"),
        ("select who as user_id from file", "no item_id"),
        (f"{IDS}, state as value from file", "line 2: 'ok' in 'state' is not a number"),
        (f"{IDS}, state::int as value from file", "query failed.*'ok'"),
    ],
)
def test_a_query_that_reaches_further_or_is_wrong_is_refused(read, saved, sql, message):
    other = saved("user_id,item_id\nu,a\n", "other.csv")
    with pytest.raises(InvalidInput, match=message):
        read(ORDERS, sql=sql.replace("OTHER", str(other)))
    assert other.read_text() == "user_id,item_id\nu,a\n"


def test_duckdb_is_locked_behind_the_check(read, saved, monkeypatch):
    monkeypatch.setattr(query, "_check", lambda *_: None)
    other = saved("user_id,item_id\nu,a\n", "other.csv")
    with pytest.raises(InvalidInput, match="disabled by configuration"):
        read(ORDERS, sql=f"from read_csv('{other}')")


def test_a_runaway_query_is_stopped(read, monkeypatch):
    monkeypatch.setattr(query, "_LEAST_ROWS", 10_000)
    with pytest.raises(InvalidInput, match="made over 10,000 rows"):
        read(ORDERS, sql=f"{IDS} from file, range(10000)")
    monkeypatch.setattr(query, "LEAST_SECONDS", 0.2)
    endless = "with recursive r as (select 1 as n union all select n + 1 from r) select max(n) as user_id from r"
    with pytest.raises(InvalidInput, match=r"ran for over .* does not end"):
        read(ORDERS, sql=endless)


STATUS = "order,user,item,price,status\n1,u,a,5,Doručeno\n2,u,b,7,Zrušeno\n"
ZONED = "user,item,time,timezone\nu,a,2024-01-31 01:00:00,Europe/Berlin\n"
SHARED = "user,session_id,item\nann,{0},a\n,{0},b\nbo,{0},c\n"


@pytest.mark.parametrize(
    ("content", "kind", "message", "remedy", "field", "expected"),
    [
        (
            STATUS,
            "interactions",
            "line 2: 'Doručeno' in 'status' is a status",
            {"positive_events": ["Doručeno"]},
            "revenue",
            [5, None],
        ),
        (
            "id,status\na,A\n",
            "items",
            "line 2: 'A' in 'status' is a status",
            {"ignore_col": ["status"]},
            "members",
            [("a", None, None)],
        ),
        (
            "user,item,action\nu,a,buy\nu,a,Item Refund\n",
            "interactions",
            "line 3: the type",
            {"positive_events": ["buy"]},
            "positive",
            [True, False],
        ),
        (ZONED, "interactions", "--zone-col 'timezone'", {"zone_col": "timezone"}, "times", [1706659200]),
        (ZONED, "interactions", "--timezone UTC", {"timezone": "UTC"}, "times", [1706662800]),
        (
            "user,item,Date (CET)\nu,a,2024-01-31 01:00\n",
            "interactions",
            "names a time zone",
            {"timezone": "CET"},
            "times",
            [1706659200],
        ),
        *(
            (
                SHARED.format(text),
                "interactions",
                f"strangers share.*--missing='{text}'",
                {"missing": [text]},
                "users",
                ["ann", "bo"],
            )
            for text in ("-1", "0", "undefined")
        ),
        (
            "order_id,customer_id,sku\n1,u,a\n",
            "items",
            "this looks like orders",
            {"sql": "select sku as item_id from file"},
            "members",
            [("a", None, None)],
        ),
        (
            "id,name,email\n1,Ann,a@shop.test\n",
            "items",
            "this looks like customers",
            {"ignore_col": ["email"]},
            "members",
            [("1", "Ann", None)],
        ),
        (
            "id,sku,price\n1,a,2\n",
            "users",
            "this looks like products",
            {"sql": "select id as user_id from file"},
            "members",
            [("1", None, None)],
        ),
    ],
)
def test_what_is_in_doubt_stops_the_import_and_the_remedy_works(read, content, kind, message, remedy, field, expected):
    with pytest.raises(InvalidInput, match=message):
        read(content, kind)
    assert getattr(read(content, kind, **remedy), field) == expected


def test_a_platforms_orders_and_stored_customers_are_no_items(read, load):
    with pytest.raises(InvalidInput, match="this looks like orders"):
        read("Name,Lineitem sku,Lineitem price\n#1,a,3\n", "items")
    load("user,item\n" + "".join(f"{n},a\n" for n in range(20)))
    people = "id,name\n" + "".join(f"{n},Ann\n" for n in range(20))
    with pytest.raises(InvalidInput, match="this looks like customers"):
        load(people, "items")
    assert load(people, "items", item_col="id").new_items == 20


def test_what_only_resembles_a_doubt_is_read(read):
    assert read(ZONED.replace(":00,", ":00Z,")).times == [1706662800]
    assert read("session_id,item\n0,a\n0,b\n1,a\n").report.guests == 2
    assert len(read("product_id,user_id,title,price,created_at\n1,7,Mug,9,2024-01-31\n", "items").members) == 1
    assert read("id,Country/Region\n1,DE\n", "users", user_groups=["Country/Region"]).labels == {
        ("1", "Country Region", "DE")
    }
    with pytest.raises(InvalidInput, match="is XML"):
        read("<?xml version='1.0'?>\n<shop><thing>1</thing></shop>", "items")


def test_the_printed_query_can_be_given_back_in_a_file(saved, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, ["import", *map(str, arguments)], env={"MULTIFR_HOME": str(tmp_path)}).stdout

    orders = saved("Customer;SKU;Qty;Price;Remark\nann;a;2;1,50;x\n")
    shown = run("interactions", orders, "--dry-run")
    assert "Not used: Remark." in shown
    layout = saved(shown.split("\n\n")[1], "layout.sql")
    assert run("interactions", orders, "--dry-run", "--sql", f"@{layout}") == shown
    assert "is_cancelled" in run("interactions", saved(STATUS), "--dry-run")
    preview = json.loads(run("preview", saved(STATUS), "--json"))
    assert (preview["kind"], preview["rows"][0][-1]) == ("interactions", "Doručeno")
    assert preview["meanings"] == {"user_col": "user", "item_col": "item", "event_col": "status"}
