"""`multifr evaluate --split replay` on a file of events, without importing it.

python -m benchmarks.replay EVENTS.csv [--discovery]    # user_id, item_id, timestamp
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from multifr.cli.views.training import show_replay
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.recipe import Recipe
from multifr.trainer.evaluation.replay import replay_future


def read_events(path: Path) -> Events:
    rows = pd.read_csv(path, dtype={"user_id": str, "item_id": str}).sort_values("timestamp", kind="stable")
    return Events.of(pd.factorize(rows["user_id"])[0], pd.factorize(rows["item_id"])[0], rows["timestamp"])


def dataset_of(events: Events, shape: tuple[int, int] | None = None) -> Dataset:
    shape = shape or (events.users.max() + 1, events.items.max() + 1)
    return Dataset(*events.matrices(shape), np.ones(shape[1], np.bool_))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path)
    parser.add_argument("--discovery", action="store_true", help="only items that are new to the user count")
    arguments = parser.parse_args()
    events = read_events(arguments.events)
    show_replay(replay_future(dataset_of(events), events, Recipe(), lambda *_: None, arguments.discovery))


if __name__ == "__main__":
    main()
