"""Sealed reports: what they hold, that they never change, and that a change shows."""

import hashlib
import json
import time

import pytest
from typer.testing import CliRunner

from multifr.audit.digests import verified
from multifr.audit.queries import Filters
from multifr.audit.sealing import SealedReport, seal, seal_what_is_due
from multifr.cli.app import app
from multifr.errors import InvalidInput
from multifr.settings import Settings
from multifr.store.audit.reports import list_seals, read_report
from multifr.store.backup import back_up, restore
from multifr.store.store import Store
from tests.audit.desk import MIDNIGHT
from tests.clocks import believe_clock

DAY = 86_400
HOSTILE = '</script><img src=x onerror=alert(1)><code id="digest"></code> Zoë'
FLOOR = {"attribute": "seller", "group": HOSTILE, "min_share": 0.4}


def busy_shop(desk):
    desk.stock(200, 8, lambda user: {"sex": "FM"[user % 2]}, lambda item: {"seller": HOSTILE if item % 2 else "chain"})
    for share, version in ((0.18, "v1"), (0.4, "v2")):
        desk.set_policy(targets=[FLOOR | {"min_share": share}])
        served = [desk.serve(user, [0, 1], version=version) for user in range(200)]
        desk.send([(user, 0, {"request_id": each}) for user, each in enumerate(served) if user % 2])
    for user in range(50):
        desk.serve(user, [0], policy="top_k", version="v3")
    return desk.ask(seal, Filters(**{"from": MIDNIGHT, "to": desk.clock()}))


def both_forms(store, entry):
    with store.records.read() as records:
        return [read_report(records, entry["report_id"], as_page) for as_page in (False, True)]


@pytest.mark.slow
def test_a_report_holds_its_period_and_keeps_its_bytes(desk, tmp_path):
    entry = busy_shop(desk)
    document, page = sealed = both_forms(desk.store, entry)
    report = json.loads(document)
    assert report.keys() == {field.serialization_alias or name for name, field in SealedReport.model_fields.items()}
    assert (report["lists"], report["top_k_lists"], report["users"]) == (400, 50, None)
    assert sorted((each["min_share"], each["status"], each["lists"]) for each in report["targets"]) == [
        (0.18, "met", 200),
        (0.4, "met", 200),
    ]
    assert [(each["model_version"], each["lists"]) for each in report["versions"]] == [
        ("v1", 200),
        ("v2", 200),
        ("v3", 50),
    ]
    assert report["policy_changes"][1]["changes"] == [f"seller {HOSTILE}: at least 40%, was 18%"]
    assert report["consumer"]["attributes"]["sex"]["worst_group"] == "F" and report["privacy"]["noise"] > 2
    assert b"<img" not in page and b"at least 40%, was 18%" in page
    content = json.dumps({k: v for k, v in report.items() if k != "digest"}, sort_keys=True, separators=(",", ":"))
    assert hashlib.sha256(content.encode()).hexdigest() == entry["digest"] == report["digest"]

    desk.erase("u1")
    desk.label_items([1], seller="other")
    assert desk.ask(seal, Filters(**{"from": entry["from"], "to": entry["to"]})) == entry
    desk.wait(500 * DAY)
    believe_clock(desk.store)
    desk.tidy_up()
    assert desk.audit(window="600d")["lists"] == 0 and both_forms(desk.store, entry) == sealed
    back_up(desk.store, tmp_path / "backup.zip", lambda *_: None)
    with Store.open(Settings(home=tmp_path / "restored")) as restored:
        restore(restored, tmp_path / "backup.zip", lambda *_: None)
        assert both_forms(restored, entry) == sealed


def test_any_change_to_either_form_shows(embedded_desk):
    entry = busy_shop(embedded_desk)
    document, page = both_forms(embedded_desk.store, entry)
    reformatted = json.dumps(json.loads(document), indent=2, ensure_ascii=False).encode()
    assert {verified(file)["digest"] for file in (document, page, reformatted)} == {entry["digest"]}
    for changed in (
        document.replace(b'"lists":400', b'"lists":401'),
        document.replace(b'"lists":400', b'"lists":9,"lists":400'),
        document[:-1],
        page.replace(b">met<", b">missed<", 1),
        page.replace(b'"lists":400', b'"lists":401'),
        page.replace(entry["digest"].encode(), b"", 1),
        page + b"<p>All is well.",
        b"",
        b"[]",
    ):
        with pytest.raises(InvalidInput, match=r"changed after|not a sealed report"):
            verified(changed)


def test_the_page_of_700_sellers_is_short_and_has_the_worst_served(embedded_desk):
    desk = embedded_desk.stock(100, 700, item_groups=lambda item: {"seller": f"shop {item:03}"})
    desk.set_policy(targets=[{"attribute": "seller", "min_share": 0.0005}])
    for user in range(100):
        desk.serve(user, [item for item in range(7 * user, 7 * user + 7) if item != 654])
    document, page = both_forms(desk.store, desk.ask(seal, Filters(**{"from": MIDNIGHT, "to": desk.clock()})))
    assert len(json.loads(document)["targets"]) == 700
    assert page.count(b"<tr>") < 60 and page.count(b">shop 654</td>") == 2


def test_a_report_of_a_few_users_has_no_figures(embedded_desk):
    desk = embedded_desk.stock(3, 4, lambda user: {"faith": "secret"})
    desk.click(0, 1, request_id=desk.serve(0, [0, 1]))
    document, page = both_forms(desk.store, desk.ask(seal, Filters(**{"from": MIDNIGHT, "to": desk.clock()})))
    report = json.loads(document)
    assert report["lists"] == 0 and not any(report["consumer"]["overall"].values())
    assert b"secret" not in page and b"too few users" in page


@pytest.mark.slow
def test_a_schedule_seals_each_period_once_and_makes_up_for_missed_ones(embedded_desk):
    desk = embedded_desk.stock(1, 2)
    desk.store.settings.report_schedule = "0 0 * * *"

    def sealed_days(after):
        desk.serve(0, [0])
        desk.wait(after)
        desk.catch_up()
        believe_clock(desk.store)
        seal_what_is_due(desk.context)
        with desk.store.records.read() as records:
            return [
                ((each.start_at - MIDNIGHT) / DAY, (each.end_at - MIDNIGHT) / DAY) for each in list_seals(records, 0, 9)
            ]

    assert sealed_days(after=DAY) == [], "feedback is still due"
    assert sealed_days(after=1800) == sealed_days(after=60) == [(0, 1)]
    assert sealed_days(after=3 * DAY) == [(3, 4), (2, 3), (1, 2), (0, 1)]


@pytest.mark.slow
def test_the_routes_and_the_commands(start_api, trained_home, tmp_path, monkeypatch):
    server = start_api(copy_of=trained_home, api_key="root")
    monkeypatch.setenv("MULTIFR_URL", server.url)
    monkeypatch.setenv("MULTIFR_API_KEY", "root")

    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)))

    assert run("audit", "--check").exit_code == 4
    server.listed("u0")
    assert run("audit", "--check").exit_code == 0
    report_id = run("reports", "seal", "--from", "2020-01-01", "--to", time.time()).stdout.split()[-1]
    (entry,) = server.get("/reports")["reports"]
    assert entry["report_id"] == report_id and entry["digest"] in run("reports", "list").stdout
    key = {"Authorization": "Bearer " + server.post("/keys", {"name": "auditor", "scopes": ["audit"]})["key"]}
    for form, options in (("json", []), ("html", ["--html"])):
        reply, file = server.http.get(f"/reports/{report_id}?format={form}", headers=key), tmp_path / form
        assert form in reply.headers["content-type"] and verified(reply.content)["lists"] == 0
        file.write_bytes(run("reports", "get", report_id, *options).stdout_bytes)
        assert file.read_bytes() == reply.content
        assert run("reports", "verify", file, "--digest", entry["digest"]).exit_code == 0
        assert "not the report" in str(run("reports", "verify", file, "--digest", "0" * 64).exception)
    for body, named in (
        ({"from": "2020-01-01"}, "to"),
        ({"from": "2020-01-02", "to": "2020-01-01"}, "before"),
        ({"from": "2020-01-01", "to": time.time() + 3600}, "future"),
    ):
        reply = server.http.post("/reports", json=body)
        assert reply.status_code == 422 and named in reply.json()["detail"]
    idle = server.post("/reports", {"from": entry["to"], "to": time.time()})
    (version,) = server.get(f"/reports/{idle['report_id']}")["versions"]
    assert (version["lists"], len(version["checksum"])) == (0, 64)
    assert server.http.get("/reports/none").status_code == 404 and len(server.get("/reports")["reports"]) == 2
