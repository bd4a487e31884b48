import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from multifr.cli.app import app
from multifr.errors import InvalidInput
from multifr.importing.frames import Frames, import_frames
from multifr.settings import Settings
from multifr.store.store import Store
from multifr.trainer.evaluation.methods import METHODS
from tests import shop

pytestmark = pytest.mark.slow

MARKUP, FORMULA = "</script><img src=x onerror=window.ran=1>", "=1+1"
QUICK = json.dumps(
    {"wrmf": {"factors": 8, "iterations": 3, "regularisation": 5, "confidence": 3}, "multi_fr": {"enabled": False}}
)
BARE = "--backbone", "wrmf"


def store_shop(home, interactions=shop.UNDATED):
    users = pd.DataFrame({"user_id": list(shop.HISTORIES), MARKUP: ["a", "b"] * (shop.N_USERS // 2)})
    items = pd.DataFrame([{"item_id": item["item_id"], FORMULA: item["groups"]["provider"]} for item in shop.ITEMS])
    with Store.open(Settings(home=home)) as store:
        import_frames(store.records, Frames(pd.DataFrame(interactions), users, items), progress=lambda *_: None)


def evaluate(folder, *options):
    arguments = ["evaluate", "--out", str(folder / "out"), "--recipe", QUICK, "--seeds", "2", *options]
    return CliRunner().invoke(app, arguments, env={"MULTIFR_HOME": str(folder / "home")}, catch_exceptions=False)


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate")
    store_shop(folder / "home")
    return folder, evaluate(folder, "--method", "FairRec, fair-star", "--protected", f"{FORMULA}:Indie")


def test_the_tables_and_csv_files_agree_and_hold_no_formula(evaluated):
    folder, result = evaluated
    equal = pd.read_csv(folder / "out" / "equal-accuracy.csv").set_index("method")
    assert equal.loc["fairrec", "gini"] < equal.loc["plain", "gini"]
    assert equal.loc["fair-star", "protected_ratio"] > equal.loc["plain", "protected_ratio"]
    assert "{gini:.3f} ±{margin_of_gini:.3f}".format(**equal.loc["fairrec"]) in result.stdout
    assert "seed 1: FairRec" in result.stderr
    for name in ("runs", "sweeps", "equal-accuracy"):
        with (folder / "out" / f"{name}.csv").open(encoding="utf-8-sig") as file:
            cells = [cell for row in csv.reader(file, quoting=csv.QUOTE_NONNUMERIC) for cell in row]
        assert f"disparity_i:{FORMULA}" in cells
        assert not [cell for cell in cells if isinstance(cell, str) and cell.startswith(tuple("=+-@"))]


def test_the_page_draws_its_frontiers_alone_and_keeps_text_as_text(evaluated):
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH, so the report is not tested in a browser")
    address, requests, errors = (evaluated[0] / "out" / "report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(address, timeout=120_000)
        expect(page.locator(".gtitle").last).to_contain_text(MARKUP, timeout=120_000)
        assert page.locator(".chart").first.locator(".scatterlayer .trace").count() == 3
        assert page.locator("th", has_text=MARKUP).count() == 2
        assert (requests, errors, page.evaluate("window.ran")) == ([address], [], None)


def test_a_second_run_does_only_what_is_missing_until_the_data_changes(tmp_path):
    def saved():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "out" / "saved").glob("*/*")}

    store_shop(tmp_path / "home", shop.UNDATED[:-1])
    first, before = evaluate(tmp_path, *BARE, "--method", "fairrec"), saved()
    assert len(before) == 2 * (2 + len(METHODS["fairrec"].sweep))
    lost = next(path for path in before if path.parent.name == "fairrec")
    lost.unlink()
    assert evaluate(tmp_path, *BARE, "--method", "fairrec").stdout == first.stdout
    assert [path for path, written in saved().items() if written != before[path]] == [lost]
    store_shop(tmp_path / "home")
    evaluate(tmp_path, *BARE, "--method", "fairrec")
    assert len(saved()) == 2 * len(before)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--method", "best"], "no 'best'. Choose all, or from: plain"),
        (["--split", "temporal"], "needs timestamps"),
        (["--split", "replay"], "needs dated events"),
        ([*BARE, "--method", "prices"], "needs the chances that are served"),
        (["--protected", f"{FORMULA}:nobody"], "There are: chain, indie"),
        (["--recipe", '{"wrmf": {"factors": 0}}'], "--recipe wrmf.factors"),
        (["--recipe", "{"], "Invalid JSON"),
        (["--out", __file__], "cannot be written"),
    ],
)
def test_a_wrong_option_is_refused_with_its_cause(evaluated, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        evaluate(evaluated[0], *options)


def test_a_replay_sets_our_lists_beside_simple_rules(tmp_path):
    times = np.random.default_rng(0).uniform(1.6e9, 1.7e9, len(shop.UNDATED))
    store_shop(tmp_path / "home", pd.DataFrame(shop.UNDATED).assign(timestamp=times))
    shown = evaluate(tmp_path, "--split", "replay", "--seeds", "1", "--no-sweep").stdout
    plain, fair = pd.read_csv(tmp_path / "out" / "runs.csv").to_dict("records")
    assert plain["ndcg"] > plain["rule_ndcg:most popular"] and fair["exposure_gini"] < plain["exposure_gini"]
    assert "later baskets or clicks" in shown and f"{plain['rule_ndcg:most popular']:.3f}" in shown


def test_an_empty_store_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="too little in the stored data"):
        evaluate(tmp_path)


def test_movielens_over_time(tmp_path, test_data):
    evaluate(tmp_path, str(test_data / "ml-100k"), "--method", "fairrec", *BARE, "--no-sweep", "--split", "temporal")
    plain, fair = pd.read_csv(tmp_path / "out" / "sweeps.csv").itertuples()
    assert 0.08 < fair.ndcg < plain.ndcg < 0.25
    assert fair.coverage > 0.95 > 0.5 > plain.coverage
