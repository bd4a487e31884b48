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
        list[str] | None, typer.Option(help="recommend, write, audit or admin, with commas between; or browser.")
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(help="In place of scopes: the one seller whose report it opens.", metavar="ATTRIBUTE:GROUP"),
    ] = None,
    origins: Annotated[
        list[str] | None, typer.Option(help="For a browser: its sites, such as https://shop.example.")
    ] = None,
    numbers: Annotated[
        list[str] | None, typer.Option(help="For a browser: the numbers that it may read. By default price.")
    ] = None,
    attributes: Annotated[
        list[str] | None, typer.Option(help="For a browser: the attributes that it may filter by. By default all.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new key, which cannot be shown again. From the first one on, every caller needs a key."""
    from pydantic import ValidationError

    from multifr.cli.keys import open_keys
    from multifr.cli.terminal import note, print_json
    from multifr.store.serving.keys import KeyRequest

    scopes = sorted({each.lower() for each in _split(scope or [])})
    lists = {"origins": origins, "numbers": numbers, "attributes": attributes}
    given = {field: _split(options) for field, options in lists.items() if options}
    try:
        request = KeyRequest.model_validate({"name": name, "scopes": scopes, "group": group, **given})
    except ValidationError as error:
        fault = error.errors()[0]
        field = str(fault["loc"][0]) if fault["loc"] else "scopes"
        option = {"name": "NAME", "scopes": "--scope"}.get(field, f"--{field}")
        raise InvalidInput(f"{option}: {fault['msg'].removeprefix('Value error, ')}.") from None
    with open_keys(creating=True) as keys:
        key = keys.create(request)
    if as_json:
        return print_json(key)
    note(f"Key {key['key_id']} may: {_rights(key, ', ')}. Keep it now; only its hash is stored.")
    if key["signing_secret"]:
        note(f"The key is public. Your server signs users' tokens with this secret: {key['signing_secret']}")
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


def _split(options: list[str]) -> list[str]:
    return [each.strip() for option in options for each in option.split(",") if each.strip()]


def _rights(key: dict[str, Any], between: str) -> str:
    if key["origins"]:
        return f"serve browsers on {between.join(key['origins'])}"
    return f"read the report of {key['group']}" if key["group"] else between.join(key["scopes"])


def _row(key: dict[str, Any]) -> list[str]:
    times = ((key[name] or "")[:16].replace("T", " ") for name in ("created_at", "revoked_at"))
    return [key["key_id"], key["name"], _rights(key, ","), *times]
