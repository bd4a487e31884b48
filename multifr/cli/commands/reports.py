"""`multifr reports`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from multifr.errors import InvalidInput

app = typer.Typer(help="Seal a period's audit as evidence, and verify such a report.", no_args_is_help=True)


@app.command()
def seal(
    start: Annotated[str, typer.Option("--from", help="The period's start, in ISO 8601.")],
    end: Annotated[str, typer.Option("--to", help="Its end, exclusive.")],
) -> None:
    """Seal a period that has ended, and print the report's id."""
    from multifr.cli.client import connect
    from multifr.cli.terminal import note
    from multifr.settings import Settings

    with connect(Settings.load()) as client:
        entry = client.call("POST", "/reports", {"from": start, "to": end})
    note(f"Sealed. File this digest apart from the report: {entry['digest']}")
    print(entry["report_id"])


@app.command("list")
def list_reports(offset: Annotated[int, typer.Option(help="Reports to skip.")] = 0) -> None:
    """Show the sealed reports, the latest period first."""
    from multifr.cli.client import connect
    from multifr.cli.terminal import print_table, say
    from multifr.cli.views.audit import period
    from multifr.settings import Settings

    with connect(Settings.load()) as client:
        reply = client.get("/reports", offset=offset)
    rows = [[entry["report_id"], period(entry), entry["digest"]] for entry in reply["reports"]]
    print_table(["id", "period (UTC)", "digest"], rows, left=range(3))
    if reply["next_offset"] is not None:
        say(f"Go on with --offset {reply['next_offset']}.", "dim")


@app.command()
def get(
    report_id: Annotated[str, typer.Argument(help="As `multifr reports list` shows it.")],
    html: Annotated[bool, typer.Option("--html", help="The page in place of the JSON.")] = False,
) -> None:
    """Print a report exactly as it was sealed."""
    from multifr.cli.client import connect, segment
    from multifr.settings import Settings

    with connect(Settings.load()) as client:
        reply = client.request("GET", f"/reports/{segment(report_id)}", format="html" if html else "json")
    sys.stdout.buffer.write(reply.content)


@app.command()
def verify(
    file: Annotated[Path, typer.Argument(help="A report, as JSON or as a page.", exists=True, dir_okay=False)],
    digest: Annotated[str | None, typer.Option(help="The digest that was filed when it was sealed.")] = None,
) -> None:
    """Check that a report is as it was sealed. It needs no service."""
    from multifr.audit.digests import verified
    from multifr.cli.terminal import say

    found = verified(file.read_bytes())["digest"]
    if digest is not None and digest.strip().lower() != found:
        raise InvalidInput(f"This is not the report with that digest. Its own is {found}.")
    say(f"The report matches {'that digest' if digest else 'its digest'}, {found}.")
    if digest is None:
        say("Whoever changes a report can give it a new digest, so compare this one with the one that was filed.")
