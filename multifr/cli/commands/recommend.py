"""`multifr recommend`."""

from typing import Annotated

import typer

from multifr.errors import InvalidInput


def recommend(
    user_id: Annotated[str, typer.Argument(help="An unknown user gets popular items.")],
    k: Annotated[int, typer.Option("--k", "-k", help="The length of the list.")] = 20,
    policy: Annotated[str, typer.Option(help="fair, or top_k for the model's plain order.")] = "fair",
    record: Annotated[bool, typer.Option(help="--no-record is a preview, which the audit does not count.")] = True,
    seed: Annotated[int | None, typer.Option(help="Fixes the noise.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="An item to leave out. Repeatable.", metavar="ID")] = None,
    filters: Annotated[
        list[str] | None, typer.Option("--filter", help="Only this group. Repeatable.", metavar="ATTRIBUTE:GROUP")
    ] = None,
    cursor: Annotated[str | None, typer.Option(help="The next_cursor of the page before, from --json.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say why each item is there.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the service's reply.")] = False,
) -> None:
    """Show a user's list."""
    from multifr.cli.client import connect, segment
    from multifr.cli.terminal import print_json
    from multifr.cli.views.lists import show_list, titles_from
    from multifr.settings import Settings

    if not user_id:
        raise InvalidInput("The user's id is empty.")
    with connect(Settings.load()) as client:
        reply = client.get(
            f"/recommend/{segment(user_id)}",
            k=k,
            policy=policy,
            record=record,
            seed=seed,
            exclude=exclude,
            filter=filters,
            cursor=cursor,
            explain=explain,
        )
        if as_json:
            print_json(reply)
        else:
            show_list(reply, titles_from(client))
