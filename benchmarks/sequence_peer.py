"""RecTools' SASRec on ML-1M's sequences. It needs older libraries than ours, so give it an environment of its own:

python -m venv peer && peer/bin/pip install 'rectools[torch]==0.19.0'
peer/bin/python -m benchmarks.sequence_peer path/to/ml-1m/sequences.txt.gz
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from pytorch_lightning import seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

from benchmarks.sequence_data import accuracy, read_sequences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--width", type=int, default=256, help="256 is its default.")
    parser.add_argument("--workers", type=int, default=0, help="Processes that build the batches.")
    arguments = parser.parse_args()
    users = read_sequences(arguments.sequences)
    rows = [(user, item, place) for user, items in enumerate(users) for place, item in enumerate(items[:-1])]
    events = pd.DataFrame(rows, columns=[Columns.User, Columns.Item, Columns.Datetime]).assign(weight=1)
    dataset = Dataset.construct(events)
    seed_everything(0, verbose=False)
    # Its defaults (softmax, 2 blocks, 4 heads), with the papers' window for this data.
    model = SASRecModel(n_factors=arguments.width, session_max_len=200, dataloader_num_workers=arguments.workers)
    seconds = 0.0
    for epochs in range(1, arguments.epochs + 1):
        start = time.process_time()
        model.fit_partial(dataset, 1, 1)
        seconds += time.process_time() - start
        ranked = model.recommend(np.arange(len(users)), dataset, 10, filter_viewed=True)
        lists = ranked.pivot(index=Columns.User, columns=Columns.Rank, values=Columns.Item).to_numpy()
        figures = accuracy(lists, np.array([items[-1] for items in users]))
        print(json.dumps({"epochs": epochs, **figures, "cpu_seconds": round(seconds)}), flush=True)


if __name__ == "__main__":
    main()
