"""`multifr evaluate --split replay` on a file of events, without importing it.

python -m benchmarks.replay EVENTS.csv [--discovery]    # user_id, item_id, timestamp
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from multifr.cli.views.training import show_evaluation
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.trainer.evaluation.plan import EvaluationPlan
from multifr.trainer.evaluation.report import Report
from multifr.trainer.evaluation.run import run
from multifr.trainer.evaluation.saved import Saved
from multifr.trainer.evaluation.sources import Source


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
    source = Source(arguments.events.name, dataset_of(events), events)
    plan = EvaluationPlan(
        ("plain", "default"), seeds=1, split="replay", sweep=False, passes=1, discovery=arguments.discovery
    )
    with tempfile.TemporaryDirectory() as folder:
        show_evaluation(Report(source, plan, run(source, plan, Saved(Path(folder)), lambda *_: None)))


if __name__ == "__main__":
    main()
