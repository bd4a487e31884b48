"""`multifr train`."""

import json
from typing import Annotated, Any

import typer

from multifr.errors import InvalidInput


def train(
    backbone: Annotated[str | None, typer.Option(help="auto (the default), wrmf, softmax, bprmf or ngcf.")] = None,
    consumer_groups: Annotated[
        list[str] | None, typer.Option(help="User attributes to balance, with commas between.", metavar="NAMES")
    ] = None,
    producer_groups: Annotated[
        list[str] | None, typer.Option(help="Item attributes to balance, with commas between.", metavar="NAMES")
    ] = None,
    accuracy_budget: Annotated[
        float | None, typer.Option(help="The share of accuracy that fairness may cost; 0.05 unless given.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the held-out split and the start.")] = None,
    activate: Annotated[
        bool | None, typer.Option(help="Whether the new version goes live. It does, unless it is clearly worse.")
    ] = None,
    recipe: Annotated[
        str,
        typer.Option(help='Any other settings, as the body of POST /train: {"wrmf": {"factors": 64}}.', metavar="JSON"),
    ] = "{}",
    wait: Annotated[bool, typer.Option(help="--no-wait only queues the job, on a running service.")] = True,
    patience: Annotated[
        float, typer.Option(min=0, help="Seconds to wait while no trainer is at work, or the service is away.")
    ] = 60,
    as_json: Annotated[bool, typer.Option("--json", help="Print the job and the model card as JSON.")] = False,
) -> None:
    """Train a version on the stored data, and serve it. Ctrl-C cancels the job."""
    from multifr.cli.client import connect
    from multifr.cli.following import train_and_wait
    from multifr.cli.terminal import print_json, say
    from multifr.cli.views.training import show_version
    from multifr.settings import Settings

    options = {
        "backbone": backbone,
        "consumer_groups": _names(consumer_groups),
        "producer_groups": _names(producer_groups),
        "accuracy_budget": accuracy_budget,
        "seed": seed,
        "activate": activate,
    }
    body = _parse_recipe(recipe) | {name: value for name, value in options.items() if value is not None}
    with connect(Settings.load(), trainer=wait) as client:
        if wait:
            job = train_and_wait(client, body, patience)
            card = client.get(f"/models/{job['model_version']}")
        elif client.temporary:
            raise InvalidInput("No service is running to take the job. Leave --no-wait out, or start `multifr serve`.")
        else:
            job, card = client.call("POST", "/train", body), None
    if as_json:
        print_json(job | {"model": card})
    elif card:
        show_version(job, card)
    else:
        say(f"Job {job['job_id']} is queued. GET /train/{job['job_id']} and the dashboard follow it.")


def _names(options: list[str] | None) -> list[str] | None:
    return options and [name.strip() for option in options for name in option.split(",") if name.strip()]


def _parse_recipe(text: str) -> dict[str, Any]:
    try:
        recipe = json.loads(text)
    except json.JSONDecodeError as error:
        raise InvalidInput(f"--recipe is not valid JSON: {error}.") from None
    if not isinstance(recipe, dict):
        raise InvalidInput('--recipe must be a JSON object, such as {"wrmf": {"factors": 64}}.')
    return recipe
