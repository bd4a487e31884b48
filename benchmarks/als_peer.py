"""The peer of training: `implicit`'s ALS with 50 factors, and otherwise its own defaults."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from threadpoolctl import threadpool_limits

from multifr.data.arrays import Ints

FACTORS = 50


def fit_peer(liked: csr_array, regularisation: float, alpha: float, threads: int = 0) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares

    # implicit runs its own threads, and asks that BLAS run none.
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(FACTORS, regularisation, alpha, num_threads=threads, random_state=0)
        peer.fit(csr_matrix(liked), show_progress=False)
    return peer


def peer_lists(peer: Any, liked: csr_array, k: int = 20) -> Ints:
    return peer.recommend(np.arange(liked.shape[0]), csr_matrix(liked), N=k)[0]
