"""Lists, with titles beside the ids."""

from collections.abc import Callable
from functools import cache

from multifr.cli.client import Client, Json, segment
from multifr.cli.terminal import figure, heading, print_table, say
from multifr.errors import InvalidInput, NotFound

Titles = Callable[[str], str]

_SOURCES = {
    "model": "personal",
    "fold_in": "personal, with interactions newer than the model",
    "popular": "popular items, since nothing is known of this user's taste",
}


def titles_from(client: Client) -> Titles:
    @cache
    def title(item_id: str) -> str:
        try:
            return client.get(f"/items/{segment(item_id)}")["title"] or ""
        except (NotFound, InvalidInput):
            # The item has just been deleted, or the key may only ask for lists.
            return ""

    return title


def show_list(reply: Json, title: Titles) -> None:
    heading(f"For user {reply['user_id']}: {_SOURCES[reply['source']]}")
    items = reply["items"]
    columns = ["Rank", "Item", "Title", "Score"]
    rows = [[str(item["rank"]), item["item_id"], title(item["item_id"]), figure(item["score"])] for item in items]
    if items and items[0].get("reasons"):
        columns += ["Plain rank", "Reason", "Because of"]
        for row, item in zip(rows, items, strict=True):
            because = " | ".join(title(item_id) or item_id for item_id in item["reasons"]["because_of"])
            row += [str(item["reasons"]["plain_rank"]), item["reasons"]["text"], because]
    if items:
        print_table(columns, rows, left=(1, 2, 5, 6))
    else:
        say("No item is left for this user: each is in their history, unavailable or filtered out.")
    arm = f", arm {reply['arm']}" if reply.get("arm") else ""
    say(f"Policy {reply['policy']}{arm}, version {reply['model_version']}, request {reply['request_id']}", "dim")


def show_beside_plain(fair: Json, plain: Json, title: Titles) -> None:
    heading(f"A list for user {fair['user_id']}")
    in_plain = {item["item_id"] for item in plain["items"]}
    rows = []
    for ours, theirs in zip(fair["items"], plain["items"], strict=False):
        mark = "" if ours["item_id"] in in_plain else " *"
        rows.append([str(ours["rank"]), title(ours["item_id"]) + mark, title(theirs["item_id"])])
    print_table(["Rank", "Fair", "Plain top-k"], rows, left=(1, 2))
    say("* Not in the plain list.", "dim")
