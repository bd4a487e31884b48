import json
import re
import signal
import subprocess
from collections import Counter
from contextlib import closing

import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

from multifr.cli.app import app
from multifr.cli.client import Client
from multifr.cli.simulation.marketplace import generate_marketplace
from multifr.cli.simulation.sandbox import empty_sandbox
from multifr.cli.simulation.shoppers import Shopper, stored_shoppers, withhold_likes
from multifr.cli.simulation.storefront import open_storefront
from multifr.cli.simulation.traffic import Traffic, draw_visitors, send_traffic
from multifr.errors import Conflict, InvalidInput
from multifr.settings import Settings
from multifr.store.store import Store
from tests import shop
from tests.servers import MULTIFR, environment, free_port


@pytest.mark.slow
def test_the_marketplace_is_skewed_and_its_withheld_likes_are_unknown_to_the_service():
    market = generate_marketplace()
    likes = market.interactions
    sales = likes["item_id"].value_counts()
    assert sales.head(len(market.items) // 5).sum() > 0.5 * len(likes)
    lengths = likes.merge(market.users).groupby("segment").size() / market.users["segment"].value_counts()
    assert lengths["occasional"] < 0.6 * lengths["regular"]
    known, shoppers = withhold_likes(market, seed=0)
    wanted = {(shopper.user_id, item_id) for shopper in shoppers for item_id in shopper.wants}
    stored = Counter(zip(known.interactions["user_id"], known.interactions["item_id"], strict=True))
    assert wanted & stored.keys() == {pair for pair, times in stored.items() if times > 1} != set()
    assert wanted | stored.keys() == set(zip(likes["user_id"], likes["item_id"], strict=True))


def test_activity_is_uneven_and_seeded():
    shoppers = [Shopper(str(number), 10, frozenset()) for number in range(100)]
    visitors, again = (draw_visitors(shoppers, 20_000, np.random.default_rng(3)) for _ in range(2))
    assert (visitors == again).all()
    assert sum(count for _, count in Counter(visitors).most_common(20)) > 0.35 * len(visitors)


def test_invented_tastes_follow_the_planted_ones(shop_server):
    with Store.open(Settings(home=shop_server.home)) as store:
        shoppers = stored_shoppers(store, seed=0)
        assert shoppers == stored_shoppers(store, seed=0)
    assert not any(shopper.wants & set(shop.HISTORIES[shopper.user_id]) for shopper in shoppers)
    own_aisle = [shop.aisle(item) == shop.aisle(shopper.user_id) for shopper in shoppers for item in shopper.wants]
    assert np.mean(own_aisle) > 0.7


@pytest.mark.slow
def test_simulating_leaves_a_running_shop_untouched(multifr, shop_server):
    outcome = multifr("simulate", "--visits", 150, "--json", home=shop_server.home, url=shop_server.url)
    report = json.loads(outcome.out)
    for policy, audit in report["audits"].items():
        assert audit["lists"] == 150
        clicks = sum(group["clicks"] for group in audit["producer"]["attributes"]["provider"]["groups"])
        assert clicks == report["clicks"][policy] > 0
    assert shop_server.get("/audit/fairness")["lists"] == 0
    assert all(
        shop_server.get(f"/users/{user}")["interactions"] == len(items) for user, items in shop.HISTORIES.items()
    )


@pytest.mark.slow
def test_the_storefront_has_placements_screens_guests_crawlers_and_revenue(start_api, trained_home):
    api = start_api(copy_of=trained_home)
    with Store.open(Settings(home=api.home)) as store, closing(Client(api.url, None, "")) as client:
        storefront = open_storefront(client, [item["item_id"] for item in shop.ITEMS])
        sent = send_traffic(client, stored_shoppers(store, 0), Traffic(120, crawlers=0.5), lambda *_: None, storefront)
    audit = api.get("/audit/fairness")
    assert 60 < sent.crawled < 180 and 0.2 < sent.tiles_seen / sent.tiles < 0.7
    assert (audit["lists"], audit["placements"]) == (120 + sent.crawled // 2, ["basket", "home", "product"])
    curves = {each["placement"]: each["attention"] for each in api.get("/attention")["placements"]}
    assert curves["home"][3] > 0.9 > 0.5 > curves["home"][-1] and curves["product"][1] > 0.9 > curves["product"][4]
    assert "(unknown)" in {row["group"] for row in audit["consumer"]["attributes"]["gender"]["groups"]}
    assert api.get("/audit/groups/provider/chain")["figures"]["revenue"] > 0


def test_simulate_refuses_a_service_of_another_folder(multifr, shop_server, tmp_path):
    with empty_sandbox(tmp_path / "sandbox") as sandbox:
        outcome = multifr("simulate", home=sandbox.home, url=shop_server.url)
    assert outcome.code == 1
    assert "--write-into-real-data" in outcome.err


def test_the_demo_never_empties_a_folder_that_is_not_its_own(multifr, tmp_path):
    (tmp_path / "multifr-demo").mkdir()
    (tmp_path / "multifr-demo/orders.csv").write_text("mine")
    outcome = multifr("demo", "--no-serve")
    assert outcome.code == 1
    assert [path.name for path in (tmp_path / "multifr-demo").iterdir()] == ["orders.csv"]


def test_a_sandbox_is_emptied_for_the_next_run_but_not_while_in_use(tmp_path):
    with empty_sandbox(tmp_path) as first:
        (first.home / "records.db").touch()
        with pytest.raises(Conflict), empty_sandbox(tmp_path):
            pass
        assert (first.home / "records.db").exists()
    with empty_sandbox(tmp_path) as second:
        assert not (second.home / "records.db").exists()


@pytest.mark.slow
def test_the_demo_shows_the_point_and_keeps_serving(tmp_path):
    port, real = free_port(), tmp_path / "real"
    command = [*MULTIFR, "demo", "--port", str(port), "--visits", "700"]
    variables = environment(real, api_key="real-key", database_url=f"sqlite:///{real}.db") | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, text=True) as demo:
        try:
            printed = "".join(iter(lambda: demo.stdout.readline().removeprefix("Ctrl-C stops the demo.\n"), ""))
            assert f"http://127.0.0.1:{port}/dashboard" in printed
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as http:
                fair, plain = (http.get(f"/audit/fairness?policy={policy}").json() for policy in ("fair", "top_k"))
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["multifr-demo"]
    assert "synthetic" in printed
    assert re.search(rf"Gini.* {fair['producer']['gini']:.3f} +{plain['producer']['gini']:.3f}", printed)
    assert fair["placements"] == ["basket", "home", "product"]
    assert fair["targets"][0]["status"] == "met" and "Crawlers fetched" in printed
    assert [budget["status"] for budget in fair["budgets"]] == ["met"]
    assert fair["producer"]["gini"] < plain["producer"]["gini"] - 0.04
    assert fair["producer"]["under_shown"]["click_share"] > plain["producer"]["under_shown"]["click_share"]
    assert fair["consumer"]["overall"]["ndcg"] > 0.85 * plain["consumer"]["overall"]["ndcg"]


@pytest.mark.slow
def test_rounds_draw_one_chart_in_which_fair_lists_spread_exposure(tmp_path, monkeypatch):
    monkeypatch.setattr("multifr.cli.simulation.rounds.SHOPPERS", 150)
    options = ["simulate", "--rounds", "2", "--visits", "300", "--chart", str(tmp_path / "chart.html"), "--json"]
    rows = json.loads(CliRunner().invoke(app, options, catch_exceptions=False).stdout)
    assert [(row["policy"], row["round"]) for row in rows] == [("fair", 1), ("fair", 2), ("top_k", 1), ("top_k", 2)]
    assert rows[0]["exposure_gini"] < rows[2]["exposure_gini"]
    assert rows[0]["purchases_per_list"] == pytest.approx(rows[2]["purchases_per_list"], rel=0.15)
    assert "A simulation: fair against top_k" in (tmp_path / "chart.html").read_text("utf-8")
    for wrong, cause in ((["--rate", "5"], "starts no service"), (["--chart", str(tmp_path)], "cannot be written")):
        with pytest.raises(InvalidInput, match=cause):
            CliRunner().invoke(app, options + wrong, catch_exceptions=False)
