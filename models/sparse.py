"""Sparse matrices on the device, with the few products that training needs."""

import warnings
from dataclasses import dataclass
from typing import Self

import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from multifr.models.runtime import TorchRuntime

warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks are implicitly)")


@dataclass(frozen=True)
class Sparse:
    """Compressed rows: row r holds `columns[offsets[r]:offsets[r + 1]]`."""

    offsets: Tensor
    columns: Tensor
    values: Tensor
    n_columns: int

    @classmethod
    def upload(cls, matrix: csr_array, runtime: TorchRuntime) -> Self:
        offsets, columns = (runtime.tensor(part, torch.int32) for part in (matrix.indptr, matrix.indices))
        return cls(offsets, columns, runtime.tensor(matrix.data, torch.float32), matrix.shape[1])

    @property
    def n_rows(self) -> int:
        return len(self.offsets) - 1

    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.columns))

    def times(self, dense: Tensor, values: Tensor | None = None) -> Tensor:
        """This matrix, or its pattern with other values, times `dense`."""
        weights = self.values if values is None else values
        if not dense.is_cpu:
            return self.to_torch(weights) @ dense
        # On a CPU this is two to three times as fast as the sparse product; a GPU would walk each long row serially.
        return embedding_bag(
            self.columns, dense, self.offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
        )

    def dots(self, left: Tensor, right: Tensor) -> Tensor:
        """`left @ right.T` at this matrix's entries only."""
        return torch.sparse.sampled_addmm(self.to_torch(self.values), left, right.T, beta=0).values()

    def to_torch(self, values: Tensor) -> Tensor:
        shape = (self.n_rows, self.n_columns)
        return torch.sparse_csr_tensor(
            self.offsets, self.columns, values, shape, device=values.device, check_invariants=False
        )
