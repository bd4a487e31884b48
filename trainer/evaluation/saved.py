"""Finished fits and figures, kept on disk so that an interrupted or widened run does only what is missing."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = 3
RELEASE = version("multifr")

Arrays = Mapping[str, Any]


@dataclass(frozen=True)
class Saved:
    folder: Path

    def get(self, topic: str, key: object, compute: Callable[[], Arrays]) -> Arrays:
        """`key` is JSON that holds everything the result depends on. Each topic has a folder of its own."""
        name = hashlib.sha256(json.dumps([FORMAT, RELEASE, key], sort_keys=True).encode()).hexdigest()[:32]
        path = self.folder / topic / f"{name}.npz"
        if not path.exists():
            arrays = compute()
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(f".{os.getpid()}.npz")
            np.savez(unfinished, allow_pickle=False, **arrays)
            unfinished.replace(path)
        with np.load(path) as stored:
            return dict(stored)
