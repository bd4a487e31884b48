"""Run by torchrun, and in one process for comparison: trains each backbone and saves the cards."""

import json
import os
import sys
from pathlib import Path

import torch.distributed as distributed

from multifr.models.backbones import BACKBONES
from multifr.models.runtime import Runtime
from multifr.trainer.pipeline import RunOptions, train
from tests.models.planted import small_data, small_recipe


def cards():
    multi_fr = {"steps": 6, "checkpoints": 2, "accuracy_floors": [0.5]}
    forms = zip(BACKBONES, ("groups", "groups_and_burden", "groups_and_burden"), strict=True)
    recipes = [
        small_recipe(backbone=name, accuracy_budget=0.5, multi_fr=multi_fr | {"trains": form}) for name, form in forms
    ]
    return [train(small_data(), recipe, RunOptions("cpu")).card for recipe in recipes]


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    distributed.init_process_group("gloo", (folder / "ranks").as_uri(), rank=rank, world_size=2)
    if rank:
        # As another model of GPU would draw other numbers.
        create = Runtime.create
        Runtime.create = lambda device, seed: create(device, seed + 1)
    (folder / f"{rank}.json").write_text(json.dumps(cards()))
    distributed.destroy_process_group()
