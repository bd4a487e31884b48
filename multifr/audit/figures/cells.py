"""Which cells of a table may be shown beside the totals of its rows and columns.

Take rows and columns as the nodes of a graph, and each hidden cell as an edge that weighs its users. Whatever adding
and subtracting shown figures yields is a sum over the edges of some cut. So no cut may weigh 1 to 9, unless the
totals alone give those same cells.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, maximum_flow

from multifr.data.arrays import Ints, Mask
from multifr.data.groups import SMALLEST_NAMED_GROUP


def safe_cells(rows: Ints, columns: Ints, sizes: Ints, wanted: Mask) -> Mask:
    """Those of the `wanted` cells that can be shown. Small ones are given up first."""
    shown = wanted & (sizes >= SMALLEST_NAMED_GROUP)
    by_size = np.argsort(sizes, kind="stable")
    # Nodes that no light cut can part are merged as they are found.
    ends = np.array([2 * rows, 2 * columns + 1])
    while len(leaving := by_size[(shown & (ends[0] != ends[1]))[by_size]]):
        graph = _graph(ends, sizes * ~shown)
        heavy = graph >= SMALLEST_NAMED_GROUP
        if heavy.nnz:
            ends = connected_components(heavy, directed=False)[1][ends]
            continue
        hidden = graph.sum(axis=1)
        # Hiding a cell of a row or column that has none hidden would call for yet another.
        leaving = leaving[np.argsort((hidden[ends[:, leaving]] == 0).any(axis=0), kind="stable")]
        nodes, first = np.unique(ends[:, leaving].T, return_index=True)
        smallest, weights = leaving[first // 2], hidden[nodes]
        if (light := (weights > 0) & (weights < SMALLEST_NAMED_GROUP)).any():
            shown[smallest[light]] = False
        elif (pair := _two_alike(connected_components(graph, directed=False)[1][nodes])) is None:
            break
        elif maximum_flow(graph, *nodes[pair].tolist()).flow_value < SMALLEST_NAMED_GROUP:
            shown[min(smallest[pair], key=sizes.__getitem__)] = False
        else:
            ends[ends == nodes[pair[0]]] = nodes[pair[1]]
    return shown


def _graph(ends: Ints, weights: Ints) -> csr_array:
    edges, size = (weights > 0) & (ends[0] != ends[1]), ends.max() + 1
    one_way = csr_array((weights[edges].astype(np.int32), tuple(ends[:, edges].astype(np.int32))), shape=(size, size))
    return one_way + one_way.T


def _two_alike(values: Ints) -> Ints | None:
    order = np.argsort(values, kind="stable")
    repeats = np.flatnonzero(np.diff(values[order]) == 0)
    return order[repeats[0] : repeats[0] + 2] if len(repeats) else None
