"""`multifr recommend`."""

from pathlib import Path
from typing import Annotated

import typer

from multifr.errors import InvalidInput


def recommend(
    user_id: Annotated[str | None, typer.Argument(help="An unknown user gets popular items.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Write every user's list to a file.")] = False,
    out: Annotated[
        Path | None,
        typer.Option("--out", "--output", "-o", help="For --all: a .csv or .jsonl file. By default lists.csv."),
    ] = None,
    k: Annotated[int | None, typer.Option("--k", "-k", help="The length of the list. By default 20.")] = None,
    policy: Annotated[str | None, typer.Option(help="fair, the default, or top_k for the plain order.")] = None,
    placement: Annotated[
        str | None, typer.Option(help="Where it is shown. Takes that placement's default options.", metavar="NAME")
    ] = None,
    context: Annotated[
        list[str] | None, typer.Option(help="An item that the list should go with. Repeatable.", metavar="ID")
    ] = None,
    repeats: Annotated[str | None, typer.Option(help="Items chosen before: auto, never or only.")] = None,
    record: Annotated[
        bool | None, typer.Option(help="Whether the audit counts it. By default it counts one list, and not --all.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the noise.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="An item to leave out. Repeatable.", metavar="ID")] = None,
    filters: Annotated[
        list[str] | None, typer.Option("--filter", help="Only this group. Repeatable.", metavar="ATTRIBUTE:GROUP")
    ] = None,
    without: Annotated[
        list[str] | None, typer.Option(help="A group to leave out. Repeatable.", metavar="ATTRIBUTE:GROUP")
    ] = None,
    ranges: Annotated[
        list[str] | None, typer.Option("--range", help="Such as price:10..19. Repeatable.", metavar="NUMBER:LOW..HIGH")
    ] = None,
    max_per: Annotated[
        list[str] | None, typer.Option(help="At most so many of one group. Repeatable.", metavar="ATTRIBUTE:N")
    ] = None,
    newer_than: Annotated[str | None, typer.Option(help="Only new items, such as 30d.", metavar="AGE")] = None,
    cursor: Annotated[str | None, typer.Option(help="The next_cursor of the page before, from --json.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say why each item is there.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the service's reply.")] = False,
) -> None:
    """Show a user's list, or write everybody's to a file."""
    from multifr.cli.client import connect, segment
    from multifr.cli.mailing import write_all_lists
    from multifr.cli.terminal import print_json, say
    from multifr.cli.views.lists import show_list, titles_from
    from multifr.settings import Settings

    if everyone == (user_id is not None):
        raise typer.BadParameter("give either a user's id, or --all and perhaps --out FILE", param_hint="USER_ID")
    if not (everyone or user_id):
        raise InvalidInput("The user's id is empty.")
    if (cursor or as_json) if everyone else out:
        raise typer.BadParameter("it takes --out, and neither --cursor nor --json", param_hint="--all")
    given = {"k": k, "policy": policy, "placement": placement, "context": context, "repeats": repeats, "seed": seed}
    given |= {"exclude": exclude, "filter": filters, "without": without, "range": ranges, "max_per": max_per}
    given |= {"newer_than": newer_than, "cursor": cursor, "record": record, "explain": explain or None}
    options = {name: value for name, value in given.items() if value is not None}
    with connect(Settings.load()) as client:
        if user_id is None:
            file = out or Path("lists.csv")
            say(f"Wrote {write_all_lists(client, options, file):,} lists to {file}.")
            return
        reply = client.get(f"/recommend/{segment(user_id)}", **options)
        if as_json:
            print_json(reply)
        else:
            show_list(reply, titles_from(client))
