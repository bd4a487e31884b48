"""The `multifr` command."""

import io
import sys
from typing import Annotated

import typer

from multifr.cli.commands import (
    audit,
    backup,
    demo,
    evaluate,
    export,
    imports,
    keys,
    recommend,
    reports,
    serve,
    simulate,
    train,
)
from multifr.errors import MultifrError
from multifr.kernel_cache import ensure_a_place

app = typer.Typer(
    help="A recommender with accurate lists, fair exposure, and proof of both.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(serve.serve)
app.command()(serve.worker)
app.add_typer(imports.app, name="import")
app.add_typer(export.app, name="export")
app.command()(train.train)
app.command()(recommend.recommend)
app.command()(audit.audit)
app.add_typer(reports.app, name="reports")
app.command()(evaluate.evaluate)
app.command()(simulate.simulate)
app.command()(demo.demo)
app.add_typer(keys.app, name="keys")
app.command()(backup.backup)
app.command()(backup.restore)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"multifr {version('multifr')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    ensure_a_place()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal may lack the characters of users' text.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="multifr")
    except MultifrError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
