"""`multifr simulate`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from multifr.errors import InvalidInput

if TYPE_CHECKING:
    from multifr.settings import Settings

_MOST_VISITS = 300_000


def simulate(
    visits: Annotated[int, typer.Option(min=1, max=10_000_000, help="Each visit gets a list of each policy.")] = 3000,
    k: Annotated[int, typer.Option("--k", "-k", min=1, max=100, help="The length of the lists.")] = 20,
    seed: Annotated[int, typer.Option(min=0, help="Fixes who comes, what they want and where they look.")] = 0,
    compare: Annotated[bool, typer.Option(help="Also show each visitor the plain top-k list.")] = True,
    rate: Annotated[float | None, typer.Option(min=0.01, help="Visits per second; else as fast as can be.")] = None,
    crawlers: Annotated[float, typer.Option(min=0, max=100, help="Crawlers' visits for each shopper's.")] = 0,
    impressions: Annotated[bool, typer.Option(help="Report the tiles that were seen, as your site should.")] = True,
    keep: Annotated[
        Path | None, typer.Option(help="Keep the copy in this folder, to serve its dashboard.", metavar="FOLDER")
    ] = None,
    write_into_real_data: Annotated[
        bool,
        typer.Option(
            "--write-into-real-data",
            help="Use no copy, as on a staging system. The invented interactions stay, and later versions learn them.",
        ),
    ] = False,
    rounds: Annotated[
        int | None,
        typer.Option(min=1, max=200, help="Instead: so many rounds of --visits and retraining, on synthetic data."),
    ] = None,
    chart: Annotated[Path, typer.Option(help="Where --rounds draws its chart.", metavar="FILE")] = Path("rounds.html"),
    as_json: Annotated[bool, typer.Option("--json", help="Print what was sent, and the audits, as JSON.")] = False,
) -> None:
    """Try the active version and policy on invented traffic, in a throwaway copy of your data.

    The visitors are your stored users, some far busier than others. Each wants some of what the users most like
    them have chosen, scrolls some way down each list, and clicks those that they notice, unless bored of them.
    A demo's folder needs no copy, and gets the traffic itself.
    """
    from multifr.cli.client import connect, require_data
    from multifr.cli.simulation.shoppers import stored_shoppers
    from multifr.cli.simulation.traffic import POLICIES, Traffic, audits_after_traffic, describe, send_traffic
    from multifr.cli.terminal import print_json, progress_bar, say, working
    from multifr.cli.views.audit import show_audit, show_beside_plain
    from multifr.settings import Settings
    from multifr.store.store import Store

    if rounds:
        if keep or write_into_real_data or rate or crawlers or not (compare and impressions):
            raise InvalidInput(
                "--rounds starts no service, so it takes only --visits, --k, --seed, --chart and --json."
            )
        return _over_rounds(rounds, visits, k, seed, chart, as_json)
    if keep and write_into_real_data:
        raise InvalidInput("--keep keeps a copy, and --write-into-real-data makes none. Choose one.")
    real = Settings.load()
    if not write_into_real_data:
        real = _without_url(real)
    require_data(real)
    traffic = Traffic(visits, k, seed, POLICIES if compare else POLICIES[:1], rate, crawlers, impressions)
    directly = write_into_real_data or (real.is_sandbox and not keep)
    with nullcontext(real) if directly else _copy_of(real, keep) as settings:
        with working("Inventing tastes"), Store.open(settings) as store:
            shoppers = stored_shoppers(store, seed)
        with connect(settings) as client, progress_bar("Simulating") as advance:
            sent = send_traffic(client, shoppers, traffic, advance)
            audits = audits_after_traffic(client, traffic.policies)
    if as_json:
        return print_json(asdict(sent) | {"copy": not directly, "audits": audits})
    if compare:
        show_beside_plain(*audits.values())
    else:
        show_audit(audits["fair"])
    say()
    say(describe(sent))
    if not directly:
        say("All of it went to a copy, so your data is unchanged.")
    if keep:
        say(f"For its dashboard, run `multifr serve` with MULTIFR_HOME={keep}.")


def _over_rounds(rounds: int, visits: int, k: int, seed: int, chart: Path, as_json: bool) -> None:
    from multifr.cli.simulation.rounds import SHOPPERS, World, simulate_rounds
    from multifr.cli.terminal import note, print_json, progress_bar
    from multifr.cli.views.rounds import draw_rounds, show_rounds

    if rounds * visits > _MOST_VISITS:
        raise InvalidInput(
            f"--rounds times --visits may be {_MOST_VISITS:,} at most, or the shoppers run out of items."
        )
    try:
        chart.open("a").close()
    except OSError as error:
        raise InvalidInput(f"--chart: {chart} cannot be written: {error.strerror}. Name another file.") from error
    world = World.generate(SHOPPERS, seed)
    with progress_bar("Simulating") as advance:
        found = simulate_rounds(world, rounds, visits, k, seed, advance)
    draw_rounds(found, int(world.buried.sum()), chart)
    print_json(found.to_dict("records")) if as_json else show_rounds(found, int(world.buried.sum()))
    note(f"The chart is in {chart}.")


def _without_url(settings: "Settings") -> "Settings":
    """Nothing tells a shop's live service from a test's, so MULTIFR_URL is never where invented traffic goes."""
    from multifr.cli.hosting.address import running_services

    if settings.url and settings.url.replace("//localhost:", "//127.0.0.1:").rstrip("/") not in running_services(
        settings
    ):
        raise InvalidInput(
            f"MULTIFR_URL names a service that is not running on {settings.home}, and invented interactions could "
            "not be taken out of it again. Unset it to simulate on a copy of that folder, or, for a staging "
            "system, pass --write-into-real-data."
        )
    return settings.model_copy(update={"url": None})


@contextmanager
def _copy_of(real: "Settings", keep: Path | None) -> Iterator["Settings"]:
    from multifr.cli.simulation.sandbox import copy_into, empty_sandbox
    from multifr.cli.stopping import unwinding_on_sigterm
    from multifr.cli.terminal import working
    from multifr.store.scratch import scratch_folder

    if real.database_url or (real.artifact_url or "").startswith("s3:"):
        raise InvalidInput(
            "Only an embedded installation can be copied. Restore a backup into a folder and set MULTIFR_HOME to it, "
            "or, for a staging system, pass --write-into-real-data."
        )
    if keep and keep.exists():
        raise InvalidInput(f"{keep} exists already. Give --keep a new folder.")
    with (
        unwinding_on_sigterm(),
        scratch_folder() as throwaway,
        empty_sandbox(keep or throwaway) as sandbox,
    ):
        with working(f"Copying {real.home}"):
            copy_into(sandbox, real)
        yield sandbox
