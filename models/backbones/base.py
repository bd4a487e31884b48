"""What a backbone does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from scipy.sparse import csr_array

from multifr.models.factors import Embeddings
from multifr.models.runtime import TorchRuntime

Score = Callable[[Embeddings], float]


@dataclass(frozen=True)
class BackboneFit:
    """A fitted backbone, and the settings that it ended with."""

    factors: Embeddings
    settings: dict[str, float]


class Backbone(Protocol):
    """A model fitted for accuracy alone. Users and items without a positive get a vector of zeros."""

    def fit(self, liked: csr_array, score: Score, runtime: TorchRuntime) -> BackboneFit:
        """Fit, choosing the settings that were left open so that `score`, a held-out figure, is highest."""

    def refit(self, liked: csr_array, runtime: TorchRuntime) -> Embeddings:
        """Go on from `fit` with more data. The coordinates keep their meaning, so Multi-FR's adjustment still holds."""
