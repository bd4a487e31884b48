"""ML-1M's sequences and the protocol of the papers: each user's last film is held out, and all unseen films ranked."""

import gzip
from pathlib import Path

import numpy as np


def read_sequences(path: Path) -> list[np.ndarray]:
    """Each user's films in time order, numbered from 0."""
    with gzip.open(path, "rt") as lines:
        users = [np.array(line.split()[1:], np.int64) for line in lines]
    films = np.unique(np.concatenate(users))
    return [films.searchsorted(user) for user in users]


def accuracy(lists: np.ndarray, held_out: np.ndarray) -> dict[str, float]:
    """From each user's ten best films."""
    hits = lists == held_out[:, None]
    gains = hits @ (1 / np.log2(np.arange(2, 12)))
    return {
        "ndcg@10": round(gains.mean(), 4),
        "standard_error": round(gains.std() / np.sqrt(len(gains)), 4),
        "hit_rate@10": round(hits.any(axis=1).mean(), 4),
    }
