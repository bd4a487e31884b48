"""The demo's steps. Apart from the import, each goes through the HTTP API as an operator's would."""

from math import ceil

from multifr.cli.client import Client, segment
from multifr.cli.following import train_and_wait
from multifr.cli.simulation.marketplace import generate_marketplace
from multifr.cli.simulation.shoppers import WITHHELD_SHARE, Shopper, withhold_likes
from multifr.cli.simulation.storefront import open_storefront
from multifr.cli.simulation.traffic import Traffic, audits_after_traffic, describe, send_traffic
from multifr.cli.stopping import holding_signals
from multifr.cli.terminal import heading, progress_bar, say, working
from multifr.cli.views import audit, lists
from multifr.cli.views.training import show_version
from multifr.importing.frames import Frames, import_frames
from multifr.importing.movielens import read_movielens
from multifr.settings import Settings
from multifr.store.store import Store

_RAISE, _BUDGET = 1.25, 0.1
_SHOWN_ITEMS = 10
_CRAWLERS = 0.25


def read_data(movielens: str | None) -> Frames:
    with working("Reading the data"):
        return read_movielens(movielens) if movielens else generate_marketplace()


def load(settings: Settings, frames: Frames, name: str) -> list[Shopper]:
    heading(f"Loading {name}")
    known, shoppers = withhold_likes(frames, seed=0)
    with working("Storing it"), Store.open(settings) as store, holding_signals() as stop:
        import_frames(store.records, known, lambda *_: stop.if_asked())
    stop.if_asked()
    say(f"{len(known.users):,} users, {len(known.items):,} items and {len(known.interactions):,} interactions.")
    say(f"{WITHHELD_SHARE:.0%} of each user's likes are kept from the service. The simulated users look for those.")
    return shoppers


def run_tour(
    client: Client, shoppers: list[Shopper], item_ids: list[str], target_group: tuple[str, str], visits: int
) -> None:
    job = train_and_wait(client, {})
    show_version(job, client.get(f"/models/{job['model_version']}"))
    _set_target(client, *target_group)
    storefront = open_storefront(client, item_ids)
    with progress_bar("Simulating") as advance:
        sent = send_traffic(client, shoppers, Traffic(visits, crawlers=_CRAWLERS), advance, storefront)
        audits = audits_after_traffic(client)
    heading("Simulated traffic")
    say(describe(sent))
    say("The site reports each tile that comes into view, and only those count as exposure.")
    path = f"/recommend/{segment(shoppers[0].user_id)}"
    fair, plain = (client.get(path, k=_SHOWN_ITEMS, policy=policy, record=False) for policy in audits)
    lists.show_beside_plain(fair, plain, lists.titles_from(client))
    audit.show_beside_plain(audits["fair"], audits["top_k"])


def _set_target(client: Client, attribute: str, group: str) -> None:
    shares = client.call("POST", "/policy/preview", {})["shares"][attribute]
    expected = next(row for row in shares if row["group"] == group)
    floor = ceil(100 * _RAISE * expected["share"]) / 100
    target = {"attribute": attribute, "group": group, "min_share": floor}
    client.call("PUT", "/policy", {"targets": [target], "accuracy_budget": _BUDGET})
    heading(f"An example target: {attribute} {group} gets at least {floor:.0%} of exposure")
    say(f"Plain top-k would give it {expected['top_k_share']:.0%}; fair lists with no target, {expected['share']:.0%}.")
    say(f"Targets are paid for out of the accuracy budget, so that is raised to {_BUDGET:.0%}.")
