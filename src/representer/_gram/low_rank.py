"""`LowRank`, the interface between a matrix of features and the solvers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from operator import iadd

import numpy as np

from representer._data.chunks import make_batch_slices
from representer._gram.arrays import HOST_ARRAYS, ArraySpace, DeviceArray
from representer._runtime.cost_model import CHUNK_ENTRIES, FEATURE_ENTRY_FLOPS
from representer._runtime.thread_pool import get_thread_count, parallel_map, raise_if_cancelled

MAX_WEIGHTED_GRAM_PARTITIONS = 4  # each partition holds its own square sum
MIN_PARTITION_FLOPS = 2e7  # amortizes adding a partition's sum to the total


class LowRank(ABC):
    """A tall matrix Φ with K ≈ Φ Φᵀ.

    Weights have shape (outputs, rank), and values (outputs, rows). Results are float64.
    """

    n_rows: int
    rank: int
    flops_per_entry: float = FEATURE_ENTRY_FLOPS
    """The approximate flops of one entry in `matvec`."""
    dtype: np.dtype = np.dtype(np.float64)
    """The precision of the arithmetic."""
    arrays: ArraySpace = HOST_ARRAYS
    """Where the features are."""

    @abstractmethod
    def matvec(self, weights: np.ndarray) -> np.ndarray:
        """Return weights @ Φᵀ."""

    @abstractmethod
    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        """Return values @ Φ."""

    def compute_device_scores(self, weights: np.ndarray) -> DeviceArray:
        """Return `matvec` in `arrays`, which the caller has acquired."""
        return self.matvec(weights)

    def project_device_values(self, values: DeviceArray) -> np.ndarray:
        """Return `rmatvec` of values in `arrays`, which the caller has acquired."""
        return self.rmatvec(values)

    @abstractmethod
    def compute_weighted_gram(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return Φ[rows]ᵀ diag(weights) Φ[rows], for weights >= 0."""

    @abstractmethod
    def subset(self, rows: np.ndarray) -> LowRank:
        """Return Φ[rows]."""

    def to_float64(self) -> LowRank:
        """Return the same features with float64 arithmetic, where that is available."""
        return self

    def with_intercept_column(self) -> LowRank:
        """Return [Φ, 1]."""
        return _InterceptAugmentedFeatures(self)


def accumulate_weighted_gram(
    compute_rows: Callable[[slice], np.ndarray], weights: np.ndarray, column_count: int
) -> np.ndarray:
    """Return Bᵀ diag(weights) B in float64. `compute_rows` returns a new array of rows of B, in either precision."""

    def sum_partition(partition: slice) -> np.ndarray:
        total = np.zeros((column_count, column_count))
        chunk_rows = max(CHUNK_ENTRIES // column_count, column_count)
        for batch in make_batch_slices(partition.stop - partition.start, chunk_rows):
            raise_if_cancelled()
            rows = slice(partition.start + batch.start, partition.start + batch.stop)
            chunk = compute_rows(rows)
            chunk *= np.sqrt(weights[rows, None]).astype(chunk.dtype)
            total += chunk.T @ chunk
        return total

    if not len(weights):
        return np.zeros((column_count, column_count))
    partition_rows = len(weights) / min(get_thread_count(), MAX_WEIGHTED_GRAM_PARTITIONS) + 1
    partitions = make_batch_slices(len(weights), max(partition_rows, MIN_PARTITION_FLOPS / column_count**2))
    return reduce(iadd, parallel_map(sum_partition, partitions))


class _InterceptAugmentedFeatures(LowRank):
    def __init__(self, base_features: LowRank) -> None:
        self.base_features = base_features
        self.n_rows = base_features.n_rows
        self.rank = base_features.rank + 1
        self.flops_per_entry = base_features.flops_per_entry
        self.dtype = base_features.dtype
        self.arrays = base_features.arrays

    def matvec(self, weights: np.ndarray) -> np.ndarray:
        return self.base_features.matvec(weights[:, :-1]) + weights[:, -1:]

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([self.base_features.rmatvec(values), values.sum(axis=1, keepdims=True)], axis=1)

    def compute_device_scores(self, weights: np.ndarray) -> DeviceArray:
        return self.base_features.compute_device_scores(weights[:, :-1]) + self.arrays.upload(weights[:, -1:])

    def project_device_values(self, values: DeviceArray) -> np.ndarray:
        sums = self.arrays.download(self.arrays.xp.sum(values, axis=1, keepdims=True))
        return np.concatenate([self.base_features.project_device_values(values), sums], axis=1)

    def compute_weighted_gram(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        result = np.empty((self.rank, self.rank))
        result[:-1, :-1] = self.base_features.compute_weighted_gram(rows, weights)
        result[-1] = result[:, -1] = self.subset(rows).rmatvec(weights[None])[0]
        return result

    def subset(self, rows: np.ndarray) -> LowRank:
        return self.base_features.subset(rows).with_intercept_column()

    def to_float64(self) -> LowRank:
        return self.base_features.to_float64().with_intercept_column()
