"""Item vectors of unit length, fitted so that some of a user's items predict the others.

A user's vector is the direction of their items' sum, so a user costs no parameter and a short history is no worse
trained than a long one. The loss is a sampled softmax over cosines, and all of a user's hidden items share one.
"""

import math

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import normalize

from multifr.data.arrays import Ints, Mask, distinct, runs
from multifr.data.events import pair_numbers
from multifr.models.backbones.base import BackboneFit, Score
from multifr.models.factors import Embeddings
from multifr.models.problem import positives_per_item
from multifr.models.runtime import TorchRuntime
from multifr.models.sparse import Sparse
from multifr.recipe import SoftmaxSettings

TEMPERATURE = 0.06
RATE = 0.6
# A user gives so many items at a time, of which this share is shown and the rest hidden.
WINDOW, SHOWN = 100, 0.6
NEGATIVES = 512
POSITIVES_AT_ONCE = 4096
FEWEST_STEPS = 20
# Large data needs fewer passes, since each item comes up more often in one.
FEWEST_EPOCHS, MOST_EPOCHS, POSITIVES_IN_ALL = 2, 20, 14_000_000
REFIT_SHARE = 0.15


class Softmax:
    def __init__(self, settings: SoftmaxSettings) -> None:
        self._settings = settings

    def fit(self, liked: csr_array, score: Score, runtime: TorchRuntime) -> BackboneFit:
        """It leaves no setting to be searched."""
        affordable = round(POSITIVES_IN_ALL / runtime.ranks.total(liked.nnz))
        self._epochs = self._settings.epochs or min(max(affordable, FEWEST_EPOCHS), MOST_EPOCHS)
        self._items = normalize(runtime.normal(liked.shape[1], self._settings.factors))
        self._squares = self._items.new_zeros(len(self._items))
        factors = self._run(liked, self._epochs, runtime)
        return BackboneFit(factors, {"factors": self._settings.factors, "epochs": self._epochs})

    def refit(self, liked: csr_array, runtime: TorchRuntime) -> Embeddings:
        return self._run(liked, math.ceil(REFIT_SHARE * self._epochs), runtime)

    def _run(self, liked: csr_array, epochs: int, runtime: TorchRuntime) -> Embeddings:
        ranks, lengths = runtime.ranks, np.diff(liked.indptr)
        positives, rng = positives_per_item(liked, ranks), np.random.default_rng(int(runtime.local.integers(2**62, 1)))
        chances = np.sqrt(positives) / np.sqrt(positives).sum()
        cumulative, users = chances.cumsum(), np.arange(len(lengths)).repeat(-(-lengths // WINDOW) * (lengths > 1))
        steps = max(int(positives.sum()) // POSITIVES_AT_ONCE, FEWEST_STEPS)
        for epoch in range(epochs):
            for step, batch in enumerate(np.array_split(rng.permutation(users), steps)):
                done = (epoch + step / steps) / epochs
                negatives = distinct(cumulative.searchsorted(cumulative[-1] * rng.random(NEGATIVES), "right"))
                corrections = -runtime.tensor(np.log(chances[negatives]), torch.float32)
                self._step(*_split(liked, batch, rng), negatives, corrections, RATE * min(1, 3 * (1 - done)), runtime)
                runtime.tick(done)
        items = self._items * runtime.tensor(positives[:, None] > 0)
        return Embeddings(normalize(Sparse.upload(liked, runtime).times(items)), items)

    def _step(
        self,
        rows: Ints,
        items: Ints,
        shown: Mask,
        negatives: Ints,
        corrections: Tensor,
        rate: float,
        runtime: TorchRuntime,
    ) -> None:
        """Adagrad with one rate for each item, on the sphere. Only the items that the step meets are read."""
        met = distinct(np.concatenate(runtime.ranks.gather(np.concatenate([items, negatives]))))
        places, rivals = met.searchsorted(items), runtime.tensor(met.searchsorted(negatives))
        keys, n_rows = runtime.tensor(met, torch.int64), int(rows.max(initial=0)) + 1
        vectors = self._items.index_select(0, keys)
        # Each user's shown items, and below them each user's hidden ones.
        entries = np.ones(len(rows), np.float32), (rows + n_rows * ~shown, places)
        halves = csr_array(entries, (2 * n_rows, len(met)))
        sums, hidden = Sparse.upload(halves, runtime).times(vectors).split(n_rows)
        lengths = sums.norm(dim=1, keepdim=True).clamp_min_(1e-12)
        queries, others = sums / lengths, vectors.index_select(0, rivals)
        logits = torch.addmm(corrections, queries, others.T, alpha=1 / TEMPERATURE)
        columns = negatives.searchsorted(items).clip(max=len(negatives) - 1)
        own = negatives[columns] == items
        logits[runtime.tensor(rows[own]), runtime.tensor(columns[own])] = -1e4
        shares = logits.softmax(1).mul_(runtime.tensor(np.diff(halves.indptr)[n_rows:, None], torch.float32))
        by_user = torch.cat([_tangent(shares @ others - hidden, queries) / lengths, -queries])
        slopes = Sparse.upload(halves.T.tocsr(), runtime).times(by_user).index_add_(0, rivals, shares.T @ queries)
        slopes = _tangent(runtime.sum_in_place(slopes), vectors)
        squares = self._squares.index_select(0, keys) + slopes.norm(dim=1).square_()
        vectors.addcmul_(slopes, (squares + 1e-8).rsqrt_()[:, None], value=-rate)
        self._squares.index_copy_(0, keys, squares)
        self._items.index_copy_(0, keys, vectors.div_(vectors.norm(dim=1, keepdim=True)))


def _tangent(slopes: Tensor, directions: Tensor) -> Tensor:
    """In place: without the part that would change a direction's length."""
    return slopes.addcmul_(directions, torch.linalg.vecdot(slopes, directions)[:, None], value=-1)


def _split(liked: csr_array, users: Ints, rng: np.random.Generator) -> tuple[Ints, Ints, Mask]:
    """Some items of each user: their places in `users`, the items, and which are shown. Neither part is empty."""
    starts, lengths = liked.indptr[users], liked.indptr[users + 1] - liked.indptr[users]
    sizes = np.minimum(lengths, WINDOW)
    rows = np.arange(len(users)).repeat(sizes)
    places = np.where(lengths[rows] > WINDOW, starts[rows] + rng.integers(lengths[rows]), runs(starts, sizes))
    pairs = distinct(pair_numbers(rows, liked.indices[places]))
    rows, items = pairs >> 32, pairs & 0xFFFFFFFF
    sizes, shown = np.bincount(rows, minlength=len(users)), rng.random(len(rows)) < SHOWN
    firsts, one = sizes.cumsum() - sizes, rng.integers(sizes)
    shown[firsts + one], shown[firsts + (one + rng.integers(1, sizes)) % sizes] = True, False
    return rows, items, shown
