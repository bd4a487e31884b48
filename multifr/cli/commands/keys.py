"""`multifr keys`. It works on the store itself, so it needs no key, unless MULTIFR_URL names a service to call."""

from typing import Annotated, Any

import typer

from multifr.errors import InvalidInput

app = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who holds the key.")],
    scope: Annotated[
        list[str] | None, typer.Option(help="recommend, write, audit or admin, with commas between.")
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(help="In place of scopes: the one seller whose report it opens.", metavar="ATTRIBUTE:GROUP"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new key, which cannot be shown again. From the first one on, every caller needs a key."""
    from pydantic import ValidationError

    from multifr.cli.keys import open_keys
    from multifr.cli.terminal import note, print_json
    from multifr.store.serving.keys import KeyRequest

    scopes = sorted({each.strip().lower() for option in scope or () for each in option.split(",")})
    try:
        request = KeyRequest.model_validate({"name": name, "scopes": scopes, "group": group})
    except ValidationError as error:
        fault = error.errors()[0]
        option = {"name": "NAME", "group": "--group"}.get("".join(map(str, fault["loc"][:1])), "--scope")
        raise InvalidInput(f"{option}: {fault['msg'].removeprefix('Value error, ')}.") from None
    with open_keys(creating=True) as keys:
        key = keys.create(request)
    if as_json:
        return print_json(key)
    note(f"Key {key['key_id']} may: {_rights(key, ', ')}. Keep it now; only its hash is stored.")
    print(key["key"])


@app.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """Show every stored key, without its secret."""
    from multifr.cli.keys import open_keys
    from multifr.cli.terminal import print_json, print_table

    with open_keys() as keys:
        listed = keys.list()
    if as_json:
        return print_json({"keys": listed})
    print_table(["id", "name", "scopes", "created (UTC)", "revoked (UTC)"], map(_row, listed), left=range(5))


@app.command()
def revoke(key_id: Annotated[str, typer.Argument(help="As `multifr keys list` shows it.")]) -> None:
    """Revoke a key. Every replica refuses it within two seconds."""
    from multifr.cli.keys import open_keys
    from multifr.cli.terminal import say

    with open_keys() as keys:
        key = keys.revoke(key_id)
    say(f"Key {key['key_id']} ({key['name']}) is revoked.")


def _rights(key: dict[str, Any], between: str) -> str:
    return f"read the report of {key['group']}" if key["group"] else between.join(key["scopes"])


def _row(key: dict[str, Any]) -> list[str]:
    times = ((key[name] or "")[:16].replace("T", " ") for name in ("created_at", "revoked_at"))
    return [key["key_id"], key["name"], _rights(key, ","), *times]
