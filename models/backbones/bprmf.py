"""Matrix factorisation by Bayesian personalised ranking (Rendle 2009; Eq. 4.1 of Wu's thesis).

Departures, each of which measured better: 16 pairs share 16 negatives, which may be any chosen item, even a
positive; and the result is a running average of the last steps' vectors.
"""

import math

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from multifr.models.backbones.base import BackboneFit, Score
from multifr.models.factors import Embeddings
from multifr.models.problem import positives_per_item
from multifr.models.runtime import TorchRuntime
from multifr.models.sparse import Sparse
from multifr.recipe import BprmfSettings

# Every step updates the whole tables, so a fixed number of steps per epoch keeps an epoch's cost linear in the data.
STEPS_PER_EPOCH = 12
LARGEST_BATCH = 2**19
SHARING = 16
# Sets of pairs handled at once: within the cache on a CPU, all of them on a GPU.
SETS_AT_ONCE = {"cpu": 64, "cuda": LARGEST_BATCH}
AVERAGING = 0.04
EPOCHS_PER_CHECK = 4
REFIT_EPOCHS = 6
LEAST_GAIN = 1.005
WEAKENING = 0.7
PATIENCE = 2


def bpr_gradient(vectors: Tensor, triples: Tensor, user_weights: Tensor, regularisation: float) -> Tensor:
    """Of Σ weight·softplus(negative's score − positive's) + regularisation·Σ‖vector‖², the latter once per use.

    `triples` is (3, sets, n): the rows of users, of their positives, and of the negatives that each set shares.
    """
    rows = triples.flatten()
    uses = vectors.new_zeros(len(vectors)).index_add_(0, rows, vectors.new_ones(len(rows)))
    gradient = vectors * (2 * regularisation * uses[:, None])
    for part in triples.split(SETS_AT_ONCE.get(vectors.device.type, 64), 1):
        rows = part.flatten()
        users, positives, negatives = vectors.index_select(0, rows).view(*part.shape, vectors.shape[1])
        pulls = torch.sigmoid(users @ negatives.mT - torch.linalg.vecdot(users, positives)[..., None])
        pulls *= user_weights[part[0], None] / part.shape[2]
        totals = -pulls.sum(2, keepdim=True)
        slopes = [(pulls @ negatives).addcmul_(totals, positives), totals * users, pulls.mT @ users]
        gradient.index_add_(0, rows, torch.cat(slopes).flatten(0, 1))
    return gradient


class Bprmf:
    """An open regularisation starts strong and weakens whenever the held-out score stalls, until that stops gaining."""

    # A pair's weight is its user's number of positives to this power.
    activity_power = 0.0
    # Over the root of the mean number of positives per user or item: more evidence needs less of a prior.
    first_regularisation = 0.04

    def __init__(self, settings: BprmfSettings) -> None:
        self._settings = settings

    def fit(self, liked: csr_array, score: Score, runtime: TorchRuntime) -> BackboneFit:
        settings = self._settings
        self._load(liked, self._initial(liked.shape[0], liked.shape[1], runtime), runtime)
        regularisation = settings.regularisation
        if regularisation is None:
            rows = runtime.ranks.count(np.diff(liked.indptr)) + len(self._chosen_items)
            regularisation = self.first_regularisation * math.sqrt(rows / (2 * self._n_pairs))
        best, misses = -math.inf, 0
        for epoch in range(1, settings.epochs + 1):
            self._epoch(regularisation, runtime)
            runtime.tick(epoch / settings.epochs)
            if epoch % EPOCHS_PER_CHECK and epoch < settings.epochs:
                continue
            factors = self._factors()
            result = score(factors)
            misses = 0 if result > best * LEAST_GAIN else misses + 1
            if not misses:
                best = result
                self._fit = BackboneFit(factors, {**self._shape(), "regularisation": regularisation, "epochs": epoch})
                self._fitted = [parameter.detach().clone() for parameter in self._parameters]
            if misses > PATIENCE:
                break
            if misses == PATIENCE and settings.regularisation is None:
                regularisation *= WEAKENING
        return self._fit

    def refit(self, liked: csr_array, runtime: TorchRuntime) -> Embeddings:
        self._load(liked, [parameter.clone() for parameter in self._fitted], runtime)
        for epoch in range(REFIT_EPOCHS):
            self._optimiser.param_groups[0]["lr"] = self._settings.learning_rate * (1 - epoch / REFIT_EPOCHS) / 2
            self._epoch(self._fit.settings["regularisation"], runtime)
        return self._factors()

    def _shape(self) -> dict[str, float]:
        return {"factors": self._settings.factors}

    def _initial(self, n_users: int, n_items: int, runtime: TorchRuntime) -> list[Tensor]:
        """The first has this rank's users and then the items. All but those users' rows are the same on every rank."""
        vectors = 0.01 * runtime.local.normal(n_users + n_items, self._settings.factors)
        runtime.of_leader(vectors[n_users:])
        return [vectors]

    def _vectors(self) -> Tensor:
        """The users' vectors, then the items'."""
        return self._parameters[0]

    def _load(self, liked: csr_array, parameters: list[Tensor], runtime: TorchRuntime) -> None:
        self._n_users = liked.shape[0]
        positives = Sparse.upload(liked, runtime)
        self._pairs = torch.stack([positives.rows(), positives.columns + self._n_users])
        per_user, per_item = np.diff(liked.indptr), positives_per_item(liked, runtime.ranks)
        weights, self._n_pairs = np.maximum(per_user, 1) ** self.activity_power, int(per_item.sum())
        mean_weight = runtime.ranks.total(float(weights @ per_user)) / self._n_pairs
        self._user_weights = runtime.tensor(weights / mean_weight, torch.float32)
        self._chosen_items = runtime.tensor(np.flatnonzero(per_item) + self._n_users)
        self._has_positives = runtime.tensor(np.concatenate([per_user, per_item]) > 0)
        self._parameters = [parameter.requires_grad_() for parameter in parameters]
        self._optimiser = torch.optim.Adam(self._parameters, self._settings.learning_rate, fused=True)
        self._average = self._vectors().detach().clone()

    def _epoch(self, regularisation: float, runtime: TorchRuntime) -> None:
        n_pairs, own = self._n_pairs, self._pairs.shape[1]
        size = self._settings.batch_size or min(math.ceil(n_pairs / STEPS_PER_EPOCH), LARGEST_BATCH)
        shape = (math.ceil(size * own / n_pairs / SHARING), SHARING)
        for _ in range(math.ceil(n_pairs / size)):
            pairs = self._pairs[:, runtime.local.integers(max(own, 1), *shape)]
            negatives = self._chosen_items[runtime.local.integers(len(self._chosen_items), *shape)]
            vectors = self._vectors()
            self._average.lerp_(vectors.detach(), AVERAGING)
            triples = torch.cat([pairs, negatives[None]])
            slopes = bpr_gradient(vectors.detach(), triples, self._user_weights, regularisation)
            gradients = [each.contiguous() for each in torch.autograd.grad(vectors, self._parameters, slopes)]
            for shared in (gradients[0][self._n_users :], *gradients[1:]):
                runtime.sum_in_place(shared)
            for parameter, gradient in zip(self._parameters, gradients, strict=True):
                parameter.grad = gradient
            self._optimiser.step()
            runtime.tick(0)

    def _factors(self) -> Embeddings:
        vectors = self._average * self._has_positives[:, None]
        return Embeddings(vectors[: self._n_users], vectors[self._n_users :])
