"""The default job's seconds by stage, on each of some devices.

python -m benchmarks.stages dense|sparse|EVENTS.csv cuda cpu    # user_id, item_id, timestamp
"""

import argparse
from pathlib import Path

import torch

from benchmarks import synthetic
from benchmarks.replay import dataset_of, read_events
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.recipe import Recipe
from multifr.trainer.pipeline import RunOptions, train
from multifr.trainer.precompile import precompile

# Users, items and positives. A default job gives each its own backbone.
SYNTHETIC = {"dense": (4000, 3000, 300_000), "sparse": (25_000, 20_000, 250_000)}


def load(name: str) -> tuple[Dataset, Events]:
    if name not in SYNTHETIC:
        return dataset_of(events := read_events(Path(name))), events
    data = synthetic.generate(*SYNTHETIC[name])
    return data, synthetic.with_times(data)


def time_job(data: Dataset, events: Events, device: str) -> None:
    # The device's start belongs to no stage.
    ones = torch.ones(2, 2, device=device)
    (ones @ ones).sum().item()
    card = train(data, Recipe(), RunOptions(device), events).card
    seconds = card["seconds"] | {"all": sum(card["seconds"].values())}
    print(f"{device:>8}", *(f"{stage:>9}" for stage in seconds))
    print(f"{'seconds':>8}", *(f"{each:9.1f}" for each in seconds.values()))
    backbone, ranker = card["backbone"]["name"], card["ranker"]["name"]
    print(f"{'':8} NDCG {card['metrics']['ndcg']:.4f}, backbone {backbone}, ranker {ranker}")
    print(f"{'':8} Sequence model {card['sequence']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("events", help=f"a file, or a synthetic set: {' or '.join(SYNTHETIC)}")
    parser.add_argument("devices", nargs="+", help="torch devices")
    arguments = parser.parse_args()
    data, events = load(arguments.events)
    print(f"{len(events):,} events, {data.n_users:,} users, {data.n_items:,} items; {torch.get_num_threads()} threads")
    precompile()
    for device in arguments.devices:
        time_job(data, events, device)


if __name__ == "__main__":
    main()
