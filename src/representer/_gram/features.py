"""Explicit features: a `LowRank` whose entries are the rows of a matrix."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from representer._data.chunks import Data, make_batch_slices, take_rows, to_dense
from representer._gram.low_rank import LowRank, accumulate_weighted_gram
from representer._gram.operator import FLOAT64
from representer._runtime.cost_model import CHUNK_ENTRIES
from representer._runtime.thread_pool import get_thread_count, parallel_map

MAX_FEATURES = 2048  # a Newton step factorizes a matrix of this side
NEWTON_MATRIX_COPIES = 6  # square float64 matrices that a Newton step holds at once
MIN_CHUNK_ROWS = 64  # keeps BLAS efficient on very wide rows
MAX_COPIED_SUBSET_ENTRIES = 8 * CHUNK_ENTRIES  # a smaller subset is gathered once, and not in every product


def can_solve_on_features(feature_count: int, memory: float) -> bool:
    """Return whether Newton's method on this many features is practical within `memory` bytes."""
    return feature_count <= MAX_FEATURES and NEWTON_MATRIX_COPIES * 8 * feature_count**2 <= memory


class MatrixFeatures(LowRank):
    """Φ = X[indices] - shift, read one chunk at a time. Without `indices`, all of X is read in place."""

    def __init__(self, X: Data, indices: np.ndarray | None = None, shift: np.ndarray | None = None) -> None:
        self.X = X
        self.indices = indices
        self.shift = shift if shift is not None and shift.any() else None
        self.n_rows = X.shape[0] if indices is None else len(indices)
        self.rank = X.shape[1]
        self.dtype = X.dtype if indices is None else FLOAT64

    def _read_rows(self, rows: np.ndarray | slice) -> Data:
        chunk = take_rows(self.X, rows if self.indices is None else self.indices[rows])
        if self.shift is not None:
            return to_dense(chunk) - self.shift
        return chunk.astype(self.dtype, copy=False)

    def _map_partitions[Result](self, process_batches: Callable[[list[slice]], Result]) -> list[Result]:
        """Return `process_batches` of each thread's batches of rows."""
        batches = make_batch_slices(self.n_rows, CHUNK_ENTRIES // max(self.rank, 1) + MIN_CHUNK_ROWS)
        partitions = make_batch_slices(len(batches), -(-len(batches) // get_thread_count()))
        return parallel_map(process_batches, [batches[partition] for partition in partitions])

    def materialize(self) -> MatrixFeatures:
        """Return a copy that is read in place."""
        return MatrixFeatures(self._read_rows(slice(None)))

    def matvec(self, weights: np.ndarray) -> np.ndarray:
        out = np.empty((len(weights), self.n_rows))
        weights = weights.astype(self.dtype)

        def process_batches(batches: list[slice]) -> None:
            for batch in batches:
                out[:, batch] = weights @ self._read_rows(batch).T

        self._map_partitions(process_batches)
        return out

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        zeros = np.zeros((len(values), self.rank))
        values = values.astype(self.dtype, copy=False)

        def sum_batches(batches: list[slice]) -> np.ndarray:
            return sum((values[:, batch] @ self._read_rows(batch) for batch in batches), zeros)

        return sum(self._map_partitions(sum_batches), zeros)

    def compute_weighted_gram(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return accumulate_weighted_gram(
            lambda batch: to_dense(self._read_rows(rows[batch]), self.dtype), weights, self.rank
        )

    def subset(self, rows: np.ndarray) -> LowRank:
        features = MatrixFeatures(self.X, rows if self.indices is None else self.indices[rows], self.shift)
        features.dtype = self.dtype
        is_small = len(rows) * self.rank <= MAX_COPIED_SUBSET_ENTRIES
        return features.materialize() if is_small and not sparse.issparse(self.X) else features
