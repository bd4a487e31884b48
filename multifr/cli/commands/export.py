"""`multifr export`."""

from datetime import UTC, datetime
from math import inf
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Write stored data to a file, for your own analysis.", no_args_is_help=True)

_FORMATS = ["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S%z"]


@app.command("interactions", help="All events, under the API's field names. `multifr import` reads them back.")
@app.command("items", help="All items, with their groups and numbers.")
@app.command("users", help="All users, with their groups.")
def records(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A new file, whose name ends in .parquet, .csv or .csv.gz.")],
) -> None:
    from multifr.cli.client import require_data
    from multifr.cli.stopping import unwinding_on_sigterm
    from multifr.cli.terminal import say, working
    from multifr.settings import Settings
    from multifr.store.exporting import export
    from multifr.store.store import Store

    require_data(settings := Settings.load())
    with Store.open(settings) as store, unwinding_on_sigterm(), working("Exporting"):
        rows = export(store.records, str(context.command.name), file)
    say(f"Wrote {rows:,} rows to {file}.")


@app.command()
def lists(
    file: Annotated[Path, typer.Argument(help="A new file, such as lists.parquet.")],
    start: Annotated[
        datetime | None,
        typer.Option("--from", formats=_FORMATS, metavar="TIME", help="In UTC unless it has an offset."),
    ] = None,
    end: Annotated[datetime | None, typer.Option("--to", formats=_FORMATS, metavar="TIME", help="Exclusive.")] = None,
) -> None:
    """A row for each slot of every list that is still kept, as Parquet. The service may go on running."""
    from multifr.audit.context import Context
    from multifr.audit.upkeep import catch_up
    from multifr.cli.client import require_data
    from multifr.cli.terminal import say
    from multifr.settings import Settings
    from multifr.store.log.slots import export_slots
    from multifr.store.store import Store

    if file.suffix.lower() != ".parquet":
        raise typer.BadParameter("lists are written as Parquet, so end the name with .parquet", param_hint="FILE")
    since, until = _seconds(start, 0), _seconds(end, inf)
    if since >= until:
        raise typer.BadParameter("it must lie before --to", param_hint="--from")
    settings = Settings.load()
    require_data(settings)
    with Store.open(settings) as store:
        catch_up(context := Context(store))
        slots = context.engine.read(lambda log: export_slots(log, file, since, until))
    say(f"Wrote {slots:,} slots to {file}.")


def _seconds(moment: datetime | None, otherwise: float) -> float:
    return otherwise if moment is None else moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
