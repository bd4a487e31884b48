"""`multifr demo`."""

import socket
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from multifr.errors import Conflict, Unavailable

_USUAL_PORT = 8000


def demo(
    data: Annotated[
        str | None,
        typer.Option(help="A MovieLens folder, zip or name, in place of synthetic data.", metavar="MOVIELENS"),
    ] = None,
    folder: Annotated[Path, typer.Option(help="The demo's own data folder, emptied at each run.")] = Path(
        "multifr-demo"
    ),
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="8000 unless it is taken.")] = None,
    visits: Annotated[int, typer.Option(min=1, max=1_000_000, help="How much traffic to simulate.")] = 2500,
    serve: Annotated[bool, typer.Option(help="Keep serving the API and the dashboard afterwards.")] = True,
) -> None:
    """The whole tour: load, train, set a target, simulate traffic, audit. It never touches your own data."""
    from multifr.cli.client import Client
    from multifr.cli.hosting.address import announced, listen, url_of
    from multifr.cli.hosting.child import child_service, log_path
    from multifr.cli.simulation import tour
    from multifr.cli.simulation.pictures import send_pictures
    from multifr.cli.simulation.sandbox import empty_sandbox
    from multifr.cli.stopping import holding_signals
    from multifr.cli.terminal import heading, say

    frames = tour.read_data(data)
    with empty_sandbox(folder) as settings:
        listener = listen("127.0.0.1", port or 0) if port or not serve else _usual_or_free_port()
        url, remedy = url_of(listener), f"The cause is in {log_path(settings)}."
        with announced(settings, url), child_service(settings, listener, trainer=True) as service:
            shoppers = tour.load(settings, frames, "MovieLens" if data else "a synthetic marketplace")
            with closing(Client(url, None, remedy)) as client:
                group = ("genre", "Comedy") if data else ("provider", "independent")
                tour.run_tour(client, shoppers, frames.items["item_id"].tolist(), group, visits)
                if not data:
                    send_pictures(client, frames.items)
            if not serve:
                heading(f"For the dashboard, run `multifr serve` with MULTIFR_HOME={folder}")
                return
            heading(f"The dashboard is at {url}/dashboard")
            say(f"A storefront:  {url}/storefront")
            say(f"A list:        curl {url}/recommend/{shoppers[0].user_id}")
            say(f"The API:       {url}/docs")
            say(f"More traffic:  `multifr simulate` with MULTIFR_HOME={folder}")
            with holding_signals() as stop:
                say("Ctrl-C stops the demo.")
                while not stop.asked_by:
                    if service.poll() is not None:
                        raise Unavailable(f"The demo's service has ended. {remedy}")
                    time.sleep(0.2)


def _usual_or_free_port() -> socket.socket:
    from multifr.cli.hosting.address import listen

    try:
        return listen("127.0.0.1", _USUAL_PORT)
    except Conflict:
        return listen("127.0.0.1", 0)
