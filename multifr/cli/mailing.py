"""Every user's list, written to a file."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from multifr.audit.sheets import as_text
from multifr.cli.client import Client, Json
from multifr.cli.terminal import progress_bar
from multifr.errors import InvalidInput

_SUFFIXES = ".csv", ".jsonl"
# Prices settle within a batch, so it should be long. The service limits a batch's slots.
_MOST_USERS, _MOST_SLOTS, _MOST_EXPLAINED_SLOTS = 5000, 500_000, 20_000
_LONGEST_LIST, _DEFAULT_LIST = 500, 20


def write_all_lists(client: Client, options: Json, file: Path) -> int:
    """Returns how many. The file is replaced only once it is whole."""
    if file.suffix.lower() not in _SUFFIXES:
        raise InvalidInput(f"--out: end the name with {' or '.join(_SUFFIXES)}.")
    if options.get("explain") and file.suffix.lower() == ".csv":
        raise InvalidInput("--explain: reasons need a file that ends with .jsonl. Name one with --out.")
    partial = file.with_name(f"{file.name}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="") as text:
            write = _write_csv if file.suffix.lower() == ".csv" else _write_lines
            count = write(_all_lists(client, options), text)
        partial.replace(file)
    except OSError as error:
        raise InvalidInput(f"--out: {file} cannot be written: {error.strerror}.") from error
    finally:
        if partial.is_file():
            partial.unlink()
    return count


def _all_lists(client: Client, options: Json) -> Iterator[Json]:
    k = options.get("k") or (_LONGEST_LIST if "placement" in options else _DEFAULT_LIST)
    limit = min(max((_MOST_EXPLAINED_SLOTS if options.get("explain") else _MOST_SLOTS) // k, 1), _MOST_USERS)
    page, done = client.get("/users", limit=limit), 0
    total = page["total"]
    with progress_bar(f"Lists for {total:,} users") as advance:
        while user_ids := page["user_ids"]:
            yield from client.call("POST", "/recommend", options | {"user_ids": user_ids})["results"]
            done += len(user_ids)
            advance(done / max(total, done), f"{done:,} done")
            if page["next_cursor"] is None:
                return
            page = client.get("/users", cursor=page["next_cursor"], limit=limit)


def _write_csv(lists: Iterator[Json], text: TextIO) -> int:
    writer, count = csv.writer(text), 0
    writer.writerow(["user_id", "rank", "item_id", "score", "request_id"])
    for count, reply in enumerate(lists, 1):  # noqa: B007
        user, request_id = as_text(reply["user_id"]), reply["request_id"]
        writer.writerows(
            [user, item["rank"], as_text(item["item_id"]), f"{item['score']:.6g}", request_id]
            for item in reply["items"]
        )
    return count


def _write_lines(lists: Iterator[Json], text: TextIO) -> int:
    count = 0
    for count, reply in enumerate(lists, 1):  # noqa: B007
        text.write(json.dumps(reply, separators=(",", ":")) + "\n")
    return count
