"""`multifr audit`."""

import sys
from typing import Annotated, Any

import typer

from multifr.errors import InvalidInput

TARGET_MISSED, NO_LISTS = 3, 4


def audit(
    window: Annotated[str | None, typer.Option(help="Such as 15m or 7d; 24h unless given.")] = None,
    start: Annotated[str | None, typer.Option("--from", help="The window's start, in ISO 8601.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="The window's end, in ISO 8601.")] = None,
    policy: Annotated[str, typer.Option(help="fair or top_k.")] = "fair",
    model_version: Annotated[str | None, typer.Option(help="Only this version's lists.")] = None,
    arm: Annotated[str | None, typer.Option(help="Only this A/B arm's lists.")] = None,
    placement: Annotated[str | None, typer.Option(help="Only this placement's lists.")] = None,
    attribute: Annotated[list[str] | None, typer.Option(help="Only this attribute, in full. Repeatable.")] = None,
    offset: Annotated[int | None, typer.Option(help="Where a page of groups or items starts.")] = None,
    group: Annotated[
        str | None, typer.Option(help="One seller's own report, naming no other.", metavar="ATTRIBUTE:GROUP")
    ] = None,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help=f"Exit with {TARGET_MISSED} on a missed or unreachable target, and {NO_LISTS} on no lists.",
        ),
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the service's reply.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the audit as CSV.")] = False,
) -> None:
    """Show who the lists served well, which items they showed, and whether the targets hold."""
    from multifr.cli.client import connect
    from multifr.cli.terminal import print_json
    from multifr.cli.views.audit import show_audit, show_group_report
    from multifr.settings import Settings

    if as_json and as_csv:
        raise InvalidInput("Choose one of --json and --csv.")
    path = "/audit/fairness" if group is None else _group_path(group)
    query = {"window": window, "from": start, "to": end, "policy": policy, "model_version": model_version, "arm": arm}
    query["placement"] = placement
    paging = {"attribute": attribute, "offset": offset}
    with connect(Settings.load()) as client:
        reply = client.get(path, **query, **paging)
        if as_csv:
            sys.stdout.buffer.write(client.request("GET", path, None, **query, **paging, format="csv").content)
        elif as_json:
            print_json(reply)
        elif group is None:
            show_audit(reply, whole_pages=bool(attribute))
        else:
            show_group_report(reply)
    if check:
        _check_targets(reply)


def _group_path(group: str) -> str:
    from multifr.cli.client import segment

    attribute, _, label = group.partition(":")
    if not attribute or not label:
        raise InvalidInput("--group takes ATTRIBUTE:GROUP, such as provider:indie.")
    return f"/audit/groups/{segment(attribute)}/{segment(label)}"


def _check_targets(reply: dict[str, Any]) -> None:
    from collections import Counter

    from multifr.cli.terminal import note

    if not reply["lists"]:
        note(f"Nothing could be checked. {reply['reason']}")
        raise typer.Exit(NO_LISTS)
    counts = Counter(reply.get("target_counts") or (target["status"] for target in reply["targets"]))
    found = ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in counts.items() if count)
    note(f"Targets: {found or 'none to check'}.")
    if counts["missed"] or counts["unreachable"]:
        raise typer.Exit(TARGET_MISSED)
