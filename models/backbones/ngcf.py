"""Neural graph collaborative filtering (Wang 2019), trained like BPRMF.

With L = D^−½ A D^−½, a layer is E′ = LeakyReLU((L + I)E W₁ + (LE ⊙ E)W₂), and a vector is all layers side by side.
Departures, each of which measured better: no dropout; the penalty is on those final vectors; W₁ starts near the
identity; the weights learn slowly; and a pair counts 1/√(its user's positives).
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import block_array, csr_array, diags_array
from torch import Tensor
from torch.nn.functional import leaky_relu

from multifr.data.ranks import ALONE, Ranks
from multifr.models.backbones.bprmf import Bprmf
from multifr.models.problem import positives_per_item
from multifr.models.runtime import TorchRuntime
from multifr.models.sparse import Sparse
from multifr.recipe import NgcfSettings

LEAK = 0.2
# The weights are stored divided by this, so Adam moves them that much more slowly than the embeddings.
WEIGHT_PACE = 0.1


def normalised_graph(liked: csr_array, ranks: Ranks = ALONE) -> csr_array:
    """This rank's edges of L, over its users and then the items."""
    adjacency = block_array([[None, liked], [liked.T, None]], format="csr")
    degrees = np.append(np.diff(liked.indptr), positives_per_item(liked, ranks))
    scale = diags_array(np.maximum(degrees, 1).astype(np.float32) ** -0.5)
    return csr_array(scale @ adjacency @ scale)


class Graph(NamedTuple):
    edges: Sparse
    n_users: int
    runtime: TorchRuntime

    def with_items_summed(self, rows: Tensor) -> Tensor:
        self.runtime.sum_in_place(rows[self.n_users :])
        return rows


class _SymmetricProduct(torch.autograd.Function):
    """A symmetric matrix is its own transpose, so the fast forward product serves for the gradient too."""

    @staticmethod
    def forward(ctx: Any, graph: Graph, dense: Tensor) -> Tensor:
        ctx.graph = graph
        return graph.with_items_summed(graph.edges.times(dense.detach()))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        own = gradient.clone(memory_format=torch.contiguous_format)
        return None, ctx.graph.edges.times(ctx.graph.with_items_summed(own))


def propagate(graph: Graph, embeddings: Tensor, weights: Tensor) -> Tensor:
    """`weights` is (layers, 2, factors, factors): each layer's W₁ and W₂."""
    layers = [embeddings]
    for first, second in weights:
        own = layers[-1]
        neighbours = _SymmetricProduct.apply(graph, own)
        layers.append(leaky_relu(torch.addmm((neighbours + own) @ first, neighbours * own, second), LEAK))
    return torch.cat(layers, 1)


class Ngcf(Bprmf):
    _settings: NgcfSettings
    activity_power = -0.5
    first_regularisation = 0.057

    def _shape(self) -> dict[str, float]:
        return {**super()._shape(), "layers": self._settings.layers}

    def _initial(self, n_users: int, n_items: int, runtime: TorchRuntime) -> list[Tensor]:
        size = self._settings.factors
        weights = 0.1 / size**0.5 * runtime.normal(self._settings.layers, 2, size, size)
        weights[:, 0] += torch.eye(size, device=runtime.device)
        return [*super()._initial(n_users, n_items, runtime), weights / WEIGHT_PACE]

    def _load(self, liked: csr_array, parameters: list[Tensor], runtime: TorchRuntime) -> None:
        self._graph = Graph(Sparse.upload(normalised_graph(liked, runtime.ranks), runtime), liked.shape[0], runtime)
        super()._load(liked, parameters, runtime)

    def _vectors(self) -> Tensor:
        embeddings, weights = self._parameters
        return propagate(self._graph, embeddings, WEIGHT_PACE * weights)
