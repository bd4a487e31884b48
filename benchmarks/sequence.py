"""The sequence model on ML-1M's sequences, as a job trains it when the recipe forces it. `sequence_peer` is its peer.

python -m benchmarks.sequence path/to/ml-1m/sequences.txt.gz
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from benchmarks.sequence_data import accuracy, read_sequences
from multifr.models.runtime import TorchRuntime
from multifr.models.sequence.plan import SequencePlan
from multifr.models.sequence.stream import Sequences
from multifr.models.sequence.training import fit, refit
from multifr.recipe import Recipe
from multifr.trainer.pipeline.sequence import SequenceModel


def measure(users: list[np.ndarray], work: float | None, seed: int) -> dict[str, float]:
    """Trains on all but each user's last film, and scores as the service does, without torch."""
    pasts = [items[:-1] for items in users]
    n_items = int(np.concatenate(users).max()) + 1
    sequences = Sequences(np.cumsum([0, *map(len, pasts)]), np.concatenate(pasts), n_items)
    runtime = TorchRuntime.create(seed=seed)
    work = work or SequenceModel(Recipe(sequence="always"), runtime).work(len(sequences.items), n_items)
    start, cpu_start = time.perf_counter(), time.process_time()
    fitted = fit(sequences, SequencePlan.choose(sequences, work), runtime)
    model = refit(fitted, sequences, runtime)
    seconds = {"seconds": round(time.perf_counter() - start), "cpu_seconds": round(time.process_time() - cpu_start)}
    model.encode(pasts[0])
    start = time.process_time()
    vectors = [model.encode(past) for past in pasts]
    microseconds = (time.process_time() - start) / len(pasts) * 1e6
    scores = np.array(vectors) @ model.items.T
    scores[sequences.owners, sequences.items] = -np.inf
    figures = accuracy(np.argsort(-scores, axis=1)[:, :10], np.array([items[-1] for items in users]))
    return {**figures, "steps": fitted.steps, **seconds, "encode_microseconds": round(microseconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path)
    parser.add_argument("--validation", action="store_true", help="Judge on the second-to-last film, to tune.")
    parser.add_argument("--work", type=float, help="A CPU core does about 4e10 in a second.")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    users = [items[:-1] if arguments.validation else items for items in read_sequences(arguments.sequences)]
    for seed in range(arguments.seeds):
        print(json.dumps({"seed": seed, **measure(users, arguments.work, seed)}), flush=True)


if __name__ == "__main__":
    main()
