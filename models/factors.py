"""A model as two tables of vectors, and exact ranking with it."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from multifr.data.arrays import Floats, Ints, Mask
from multifr.errors import TrainingFailed
from multifr.models.runtime import TorchRuntime
from multifr.models.sparse import Sparse

# Scores held at once: within the cache on a CPU, enough to fill a GPU.
SCORES_AT_ONCE = {"cpu": 2**21, "cuda": 2**28}
FEWEST_USERS_AT_ONCE = 64
FOLD = 16


@dataclass(frozen=True)
class Embeddings:
    """A user's score for an item is the dot product of their rows."""

    users: Tensor
    items: Tensor

    def to_numpy(self) -> tuple[Floats, Floats]:
        return self.users.cpu().numpy(), self.items.cpu().numpy()

    def require_finite(self) -> None:
        if not torch.isfinite(self.users.norm() * self.items.norm()):
            raise TrainingFailed("Training diverged: the scores are no longer finite. Lower the learning rate.")


def row_scores(vectors: Tensor, table: Tensor, items: Tensor) -> Tensor:
    """Each vector's dot products with its own row of `items`, looked up in `table`."""
    looked_up = table.index_select(0, items.flatten()).unflatten(0, items.shape)
    return torch.bmm(vectors[:, None], looked_up.mT)[:, 0]


class TopItems:
    """Finds the best available, unseen items of a fixed set of users, a few users at a time.

    `users` are this rank's rows. The lists are those of all ranks, in their order.
    """

    def __init__(self, users: Ints, seen: csr_array, available: Mask, runtime: TorchRuntime) -> None:
        self._runtime = runtime
        self._users = runtime.tensor(users, torch.int64)
        self._unavailable = runtime.tensor(np.flatnonzero(~available))
        size = max(FEWEST_USERS_AT_ONCE, SCORES_AT_ONCE.get(runtime.device.type, 2**21) // len(available))
        self._first, self._n_lists = runtime.ranks.before(len(users)), runtime.ranks.total(len(users))
        self._blocks = []
        for start in range(0, len(users), size):
            history = Sparse.upload(seen[users[start : start + size]], runtime)
            self._blocks.append((slice(start, start + size), history.rows().long() * len(available) + history.columns))

    def __call__(self, factors: Embeddings, k: int) -> Tensor:
        """(users, k) item keys, best first, padded with -1."""
        keys_from_one = torch.zeros((self._n_lists, k), dtype=torch.int64, device=self._users.device)
        own = keys_from_one[self._first : self._first + len(self._users)]
        for block, seen in self._blocks:
            scores = factors.users[self._users[block]] @ factors.items.T
            scores.view(-1).index_fill_(0, seen, -torch.inf)
            scores.index_fill_(1, self._unavailable, -torch.inf)
            best, items = largest(scores, min(k, scores.shape[1]))
            own[block, : items.shape[1]] = (items + 1) * (best > -torch.inf)
            self._runtime.tick(0)
        return self._runtime.sum_in_place(keys_from_one) - 1


def largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk` by row. Wide rows are folded first: the best k lie in the k columns of the fold with the best maxima."""
    n_rows, n = scores.shape
    width = n // FOLD
    if width < 4 * k:
        return scores.topk(k)
    _, leaders = largest(scores[:, : FOLD * width].unflatten(1, (FOLD, width)).amax(1), k)
    folded = leaders[:, None] + width * torch.arange(FOLD, device=scores.device)[:, None]
    rest = torch.arange(FOLD * width, n, device=scores.device).expand(n_rows, -1)
    contenders = torch.cat([folded.flatten(1), rest], 1)
    best, places = scores.gather(1, contenders).topk(k)
    return best, contenders.gather(1, places)
