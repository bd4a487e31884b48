"""Accuracy and fairness as a client sees them: a real service, `POST /train {}`, and lists scored from outside.

    python -m benchmarks.over_http FOLDER [--seed 0]

A random fifth of each user's positives stays out of the service. Each pass asks for one list of 20 per user.
"""

import argparse
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from benchmarks.harness.servers import Server
from benchmarks.public_data import load, split
from benchmarks.quality import best_peer, figures
from multifr.data.arrays import Ints
from multifr.data.dataset import Dataset
from multifr.data.groups import Grouping


@dataclass(frozen=True)
class Pass:
    """Row u is user u's list."""

    lists: Ints
    request_ids: list[str]


def labels_of(member: int, groupings: Mapping[str, Grouping]) -> dict[str, list[str]]:
    labels = {}
    for attribute, grouping in groupings.items():
        start, end = grouping.membership.indptr[member : member + 2]
        if end > start:
            labels[attribute] = [grouping.labels[group] for group in grouping.membership.indices[start:end]]
    return labels


def as_rows(data: Dataset) -> dict[str, list[dict[str, Any]]]:
    """With each row or column number as the id."""
    users = [labels_of(user, data.user_groups) for user in range(data.n_users)]
    pairs = np.transpose(data.liked.nonzero()).tolist()
    return {
        "users": [
            {"user_id": n, "groups": {name: own[0] for name, own in groups.items()}} for n, groups in enumerate(users)
        ],
        "items": [{"item_id": item, "groups": labels_of(item, data.item_groups)} for item in range(data.n_items)],
        "interactions": [{"user_id": user, "item_id": item} for user, item in pairs],
    }


def one_pass(server: Server, n_users: int, policy: str) -> Pass:
    replies = [server.get(f"/recommend/{user}", policy=policy) for user in range(n_users)]
    lists = [[int(item["item_id"]) for item in reply["items"]] for reply in replies]
    return Pass(np.array(lists), [reply["request_id"] for reply in replies])


def hold_out(folder: Path, seed: int) -> tuple[Dataset, csr_array]:
    everything = load(folder)
    kept, test = split(everything.liked, seed)
    return replace(everything, liked=kept, seen=kept), test


def train_and_serve(server: Server, data: Dataset) -> dict[str, Pass]:
    server.send(**as_rows(data))
    server.train({})
    policies = {"top_k": "top_k", "fair, pass 1": "fair", "fair, pass 2": "fair", "fair, pass 3": "fair"}
    return {name: one_pass(server, data.n_users, policy) for name, policy in policies.items()}


def score(passes: Mapping[str, Pass], data: Dataset, test: csr_array) -> pd.DataFrame:
    peer = best_peer(data, test)
    rows = {"implicit": figures(peer, peer, data, test)}
    rows |= {name: figures(served.lists, passes["top_k"].lists, data, test) for name, served in passes.items()}
    table = pd.DataFrame(rows).T[["ndcg", "gini", "coverage", "light users"]]
    table.insert(1, "of the peer", table["ndcg"] / table.loc["implicit", "ndcg"])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="ML-100K, ML-1M or the Last.fm extract")
    parser.add_argument("--seed", type=int, default=0, help="of the split")
    arguments = parser.parse_args()
    data, test = hold_out(arguments.folder, arguments.seed)
    with tempfile.TemporaryDirectory() as scratch:
        server = Server(Path(scratch) / "home").start()
        try:
            passes = train_and_serve(server, data)
        finally:
            server.stop()
    print(score(passes, data, test).round(3).to_string())


if __name__ == "__main__":
    main()
