"""Training's speed: beside `implicit`'s ALS where it is installed, and at ten times the size.

    python -m benchmarks.training [--data ML-1M_FOLDER] [--device cuda]
    python -m benchmarks.training --only size --interactions 100000000

Without `--data` everything runs on synthetic data.
"""

import argparse
import importlib.util
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks import synthetic
from benchmarks.public_data import load, split
from multifr.data.dataset import Dataset
from multifr.measurement import metrics
from multifr.models.backbones.wrmf import Wrmf
from multifr.models.factors import Embeddings, TopItems
from multifr.models.runtime import TorchRuntime
from multifr.recipe import Recipe, WrmfSettings
from multifr.trainer.pipeline import RunOptions, train

# The peer's best regularisation and alpha on ML-1M.
PEER_SETTINGS = (40, 4)
INTERACTIONS_PER_USER = 30
INTERACTIONS_PER_ITEM = 100
SCALING_FROM = 200_000
REPEATS = 3

Clock = Callable[[], float]


class Job(NamedTuple):
    positives: int
    seconds: float
    megabytes: float


def fastest(work: Callable[[], Any], clock: Clock, repeats: int = REPEATS) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        started = clock()
        result = work()
        seconds.append(clock() - started)
    return min(seconds), result


def beside_peer(everything: Dataset, device: str | None, clock: Clock) -> None:
    liked, test = split(everything.liked, 0)
    data, runtime = replace(everything, liked=liked, seen=liked), TorchRuntime.create(device)
    job_seconds, trained = fastest(lambda: train(data, Recipe(), RunOptions(device)), clock, 1)
    settings = WrmfSettings(**{name: trained.card["backbone"][name] for name in ("confidence", "regularisation")})

    def fit() -> Embeddings:
        factors = Wrmf(settings).fit(liked, lambda _: 0, runtime).factors
        factors.require_finite()  # Waits for the device.
        return factors

    fit_seconds, factors = fastest(fit, clock)
    lists = TopItems(np.arange(data.n_users), liked, data.available, runtime)(factors, 20).cpu().numpy()
    stages = ", ".join(f"{name} {seconds:.1f}" for name, seconds in trained.card["seconds"].items())
    print(f"{liked.nnz:,} positives on {trained.card['device']}, {torch.get_num_threads()} threads")
    print(f"  one WRMF fit   {fit_seconds:6.2f} s, NDCG@20 {metrics.ndcg(lists, test).mean():.4f}")
    print(f"  default job    {job_seconds:6.2f} s (wall seconds: {stages})")
    if importlib.util.find_spec("implicit"):
        from benchmarks.als_peer import fit_peer, peer_lists

        peer_seconds, peer = fastest(lambda: fit_peer(liked, *PEER_SETTINGS, torch.get_num_threads()), clock)
        peer_ndcg = metrics.ndcg(peer_lists(peer, liked), test).mean()
        print(f"  implicit's fit {peer_seconds:6.2f} s, NDCG@20 {peer_ndcg:.4f}")
        print(f"  fit / implicit {fit_seconds / peer_seconds:6.2f} (target: at most 1.5)")
        print(f"  job / implicit {job_seconds / peer_seconds:6.2f} (target: at most 60)", flush=True)


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _synthetic_job(interactions: int, device: str | None, clock: Clock) -> Job:
    data = synthetic.generate(
        interactions // INTERACTIONS_PER_USER, interactions // INTERACTIONS_PER_ITEM, interactions
    )
    seconds, _ = fastest(lambda: train(data, Recipe(), RunOptions(device)), clock, 1)
    return Job(data.liked.nnz, seconds, _peak_megabytes())


def synthetic_job(interactions: int, device: str | None, clock: Clock) -> Job:
    """In a fresh process, whose peak memory is the job's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as child:
        job = child.submit(_synthetic_job, interactions, device, clock).result()
    print(f"{job.positives:,} synthetic positives: {job.seconds:.1f} s, peak {job.megabytes:,.0f} MB", flush=True)
    return job


def scaling(interactions: int, device: str | None, clock: Clock) -> None:
    small, large = (synthetic_job(size, device, clock) for size in (interactions, 10 * interactions))
    print(f"  10 × the users and items, {large.positives / small.positives:.1f} × the positives")
    print(f"  time   × {large.seconds / small.seconds:.1f} (target: at most 15)")
    print(f"  memory × {large.megabytes / small.megabytes:.1f} (target: at most 10)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="a MovieLens folder, for the comparison with the peer")
    parser.add_argument("--only", choices=["peer", "scaling", "size"], help="`size` times one synthetic job")
    parser.add_argument("--interactions", type=int, default=SCALING_FROM, help="for `size`; `scaling` starts here")
    parser.add_argument("--device", help="a torch device; by default CUDA where there is one")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, for a machine that is not idle")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    if arguments.only == "size":
        synthetic_job(arguments.interactions, arguments.device, clock)
    if arguments.only in (None, "scaling"):
        scaling(arguments.interactions, arguments.device, clock)
    if arguments.only in (None, "peer"):
        print(arguments.data or "Synthetic data of ML-1M's size")
        data = load(arguments.data) if arguments.data else synthetic.generate(6000, 3600, 1_000_000)
        beside_peer(data, arguments.device, clock)


if __name__ == "__main__":
    main()
