"""`multifr serve` and `multifr worker`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from multifr.errors import InvalidInput


def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="API processes. They share the model's memory.")] = 1,
    trainer: Annotated[bool, typer.Option(help="Also run a trainer, at low priority.")] = True,
) -> None:
    """Migrate the store, then run the API and a trainer."""
    import structlog

    from multifr.cli.hosting.address import announced, listen, url_of
    from multifr.cli.hosting.server import run_service
    from multifr.logs import configure_logs
    from multifr.service.access import is_loopback
    from multifr.settings import Settings
    from multifr.store.ledger.journal import open_journal
    from multifr.store.serving.keys import ever_had_keys
    from multifr.store.store import Store

    configure_logs()
    settings = Settings.load()
    with Store.open(settings) as store, store.records.read() as connection:
        if not (settings.api_key or is_loopback(host) or ever_had_keys(connection)):
            raise InvalidInput(
                f"Listening on {host} would open the data to other machines. "
                "Set MULTIFR_API_KEY, or run `multifr keys create`, first."
            )
        # Refuses a malformed MULTIFR_REDIS_URL once, rather than in every worker.
        open_journal(store).close()
    with listen(host, port) as listener, announced(settings, url := url_of(listener)):
        structlog.get_logger().info(f"Serving {settings.home} at {url}. The dashboard is at {url}/dashboard")
        run_service(listener, workers=workers, trainer=trainer)


def worker(
    gpus: Annotated[
        int | None, typer.Option(min=1, help="Run each job on this many GPUs, and refuse to start without them.")
    ] = None,
    processes: Annotated[
        int | None, typer.Option(min=1, help="Run each job in this many processes, on the CPU if there is no GPU.")
    ] = None,
    nodes: Annotated[
        int, typer.Option(min=1, help="Run each job on this many machines, whose workers all give the same number.")
    ] = 1,
    address: Annotated[
        str | None, typer.Option(help="With --nodes: where the other machines reach this one, on a private network.")
    ] = None,
    heartbeat: Annotated[
        Path | None, typer.Option(help="For health checks: a file to touch whenever the queue is reached.")
    ] = None,
) -> None:
    """Run a trainer alone, on the GPU where torch can use one."""
    from multifr.logs import configure_logs
    from multifr.settings import Settings
    from multifr.store.store import Store
    from multifr.trainer.distributed import JobLayout
    from multifr.trainer.gpus import require_gpus
    from multifr.trainer.worker import Worker

    if heartbeat and not os.access(heartbeat.parent, os.W_OK):
        raise InvalidInput(f"--heartbeat: {heartbeat.parent} is not a folder that can be written to. Choose another.")
    if gpus and processes:
        raise InvalidInput("Give --gpus or --processes, not both: each GPU gets one process.")
    layout = JobLayout.checked(gpus or processes or 1, nodes, address)
    if gpus:
        require_gpus(gpus)
    configure_logs()
    with Store.open(Settings.load()) as store:
        if nodes > 1 and (store.records.is_sqlite or not store.settings.artifact_url):
            raise InvalidInput(
                "--nodes: the machines must share a store. Set MULTIFR_DATABASE_URL and MULTIFR_ARTIFACT_URL."
            )
        Worker(store, layout, heartbeat).run()
