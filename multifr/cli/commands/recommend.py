"""`multifr recommend`."""

from typing import Annotated

import typer

from multifr.errors import InvalidInput


def recommend(
    user_id: Annotated[str, typer.Argument(help="An unknown user gets popular items.")],
    k: Annotated[int | None, typer.Option("--k", "-k", help="The length of the list. By default 20.")] = None,
    policy: Annotated[str | None, typer.Option(help="fair, the default, or top_k for the plain order.")] = None,
    placement: Annotated[
        str | None, typer.Option(help="Where it is shown. Takes that placement's default options.", metavar="NAME")
    ] = None,
    context: Annotated[
        list[str] | None, typer.Option(help="An item that the list should go with. Repeatable.", metavar="ID")
    ] = None,
    repeats: Annotated[str | None, typer.Option(help="Items chosen before: auto, never or only.")] = None,
    record: Annotated[bool, typer.Option(help="--no-record is a preview, which the audit does not count.")] = True,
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
            placement=placement,
            context=context,
            repeats=repeats,
            record=record,
            seed=seed,
            exclude=exclude,
            filter=filters,
            without=without,
            range=ranges,
            max_per=max_per,
            newer_than=newer_than,
            cursor=cursor,
            explain=explain or None,
        )
        if as_json:
            print_json(reply)
        else:
            show_list(reply, titles_from(client))
