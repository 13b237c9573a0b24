"""Gram operators whose entries are read from a matrix or returned by a function."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from representer._data.chunks import Data, take_rows, to_dense
from representer._gram.cpu.dense_sparse import CpuGram
from representer._gram.cpu.operands import StoredValues
from representer._gram.cpu.tile_scheduler import OperandLoader, TiledGram
from representer._gram.cpu.transforms import IDENTITY_TRANSFORM, KernelTransform
from representer._gram.error_bounds import MAX_EXPANSION_ERROR, is_in_float32_range
from representer._gram.operator import EXTENDED, FLOAT32, FLOAT64, UNIT_ROUNDOFF, Gram, copy_to_output
from representer._runtime.cost_model import CALLBACK_ENTRY_FLOPS, STORED_ENTRY_FLOPS
from representer._runtime.jit import make_read_only
from representer.kernels._base import Kernel, KernelFunction

MAX_STORED_CHUNK_ROWS = 1 << 20  # nothing is copied, so this only bounds the index arrays
# A call can cost as much as thousands of entries, so the diagonal is read from about this many square blocks.
DIAGONAL_BLOCK_COUNT = 24
MIN_DIAGONAL_BLOCK_SIDE = 32
MAX_DIAGONAL_BLOCK_SIDE = 256
BLOCKS_PER_STORED_STRIP = 8  # amortizes the call, while the transposed write stays in cache


class StoredGram(TiledGram):
    """matrix[row_indices][:, column_indices], for a contiguous float32 or float64 matrix, which is never copied.

    The entries are exact by definition, unless `entry_error` bounds their difference from the kernel's. For a training
    operator, `row_indices` and `column_indices` are the same array. A caller's matrix is not taken as
    symmetric: one that was printed and parsed need not be, and prediction reads it by rows.
    """

    flops_per_entry = STORED_ENTRY_FLOPS
    transform: KernelTransform = IDENTITY_TRANSFORM

    def __init__(
        self,
        matrix: np.ndarray,
        row_indices: np.ndarray,
        column_indices: np.ndarray,
        entry_error: float = 0.0,
        *,
        is_symmetric: bool = False,
    ) -> None:
        self.matrix = matrix
        self.row_indices = row_indices
        self.column_indices = column_indices
        self.entry_error = entry_error
        self.n_rows = len(row_indices)
        values = make_read_only(matrix.reshape(-1, order="A"))
        self.is_symmetric = is_symmetric
        row_stride, column_stride = (matrix.shape[1], 1) if matrix.flags.c_contiguous else (1, matrix.shape[0])
        self._row_operand = StoredValues(values, row_stride, row_stride)
        self._column_operand = StoredValues(values, column_stride, column_stride)
        if is_symmetric:  # the lanes of a vector can then always share cache lines
            self._row_operand = self._column_operand = StoredValues(values, 1, len(matrix))

    def _compute_diagonal(self) -> np.ndarray:
        return self.matrix[self.row_indices, self.column_indices].astype(np.float64)

    def _make_loaders(
        self, row_count: int, column_count: int, dtype: np.dtype
    ) -> tuple[OperandLoader, OperandLoader, int]:
        return (
            lambda rows: (self._row_operand, self.row_indices[rows]),
            lambda columns: (self._column_operand, self.column_indices[columns]),
            MAX_STORED_CHUNK_ROWS,
        )

    def compute_extended_block(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.matrix[np.ix_(self.row_indices[rows], self.column_indices[columns])].astype(EXTENDED)

    def bound_entry_error(self, dtype: np.dtype) -> float:
        # A cross operator has no diagonal that would show the range of its entries.
        if dtype == FLOAT32 and not (self._is_square() and is_in_float32_range(np.abs(self.diagonal).max())):
            return np.inf
        return UNIT_ROUNDOFF[dtype] + self.entry_error

    def _is_square(self) -> bool:
        return self.row_indices is self.column_indices


class CallbackGram(Gram):
    """K from a function of two index arrays, which is called for one block at a time."""

    flops_per_entry = CALLBACK_ENTRY_FLOPS
    block_side = 256  # keeps the function's temporary arrays in cache

    def __init__(self, compute_entries: Callable[[np.ndarray, np.ndarray], ArrayLike], n_rows: int) -> None:
        self.compute_entries = compute_entries
        self.n_rows = n_rows

    def _compute_diagonal(self) -> np.ndarray:
        side = min(max(self.n_rows // DIAGONAL_BLOCK_COUNT, MIN_DIAGONAL_BLOCK_SIDE), MAX_DIAGONAL_BLOCK_SIDE)
        batches = np.array_split(np.arange(self.n_rows), -(-self.n_rows // side))
        return np.concatenate([np.diagonal(self.compute_block(rows, rows)) for rows in batches])

    def compute_block(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype = FLOAT64, out: np.ndarray | None = None
    ) -> np.ndarray:
        expected_shape = len(rows), len(columns)
        if 0 in expected_shape:
            return copy_to_output(np.empty(expected_shape), dtype, out)
        entries = self.compute_entries(rows, columns)
        block = to_dense(entries) if sparse.issparse(entries) else np.array(entries, np.float64, order="C")
        if block.shape != expected_shape:
            raise ValueError(f"kernel(A, B) must have shape (len(A), len(B)) = {expected_shape}; got {block.shape}.")
        if not np.isfinite(block).all():
            raise ValueError("The kernel matrix contains NaN or infinity. Check the kernel function and its input.")
        return copy_to_output(block, dtype, out)

    def bound_entry_error(self, dtype: np.dtype) -> float:
        """The function's float64 values define the kernel, and float32 would not make them less expensive."""
        return np.inf if dtype == FLOAT32 else UNIT_ROUNDOFF[dtype]


def make_precomputed_gram(matrix: Data, row_indices: np.ndarray, column_indices: np.ndarray) -> Gram:
    """Return the operator of a caller's dense or sparse matrix."""
    if isinstance(matrix, np.ndarray) and matrix.flags.forc and matrix.dtype in (np.float64, np.float32):
        return StoredGram(matrix, row_indices, column_indices)

    def read_entries(rows: np.ndarray, columns: np.ndarray) -> Data:
        if sparse.issparse(matrix):
            return matrix[row_indices[rows]][:, column_indices[columns]]
        return matrix[np.ix_(row_indices[rows], column_indices[columns])]

    return CallbackGram(read_entries, len(row_indices))


def make_callable_gram(
    function: KernelFunction, X: Data, row_indices: np.ndarray, Z: Data, column_indices: np.ndarray
) -> Gram:
    """Return the operator of function(X[row_indices], Z[column_indices]). Objects are passed as lists."""

    def select_items(data: Data, rows: np.ndarray) -> Data:
        return list(data[rows]) if data.ndim == 1 else take_rows(data, rows)

    def compute_entries(rows: np.ndarray, columns: np.ndarray) -> ArrayLike:
        return function(select_items(X, row_indices[rows]), select_items(Z, column_indices[columns]))

    return CallbackGram(compute_entries, len(row_indices))


def materialize_gram(gram: Gram) -> StoredGram:
    """Return a training operator stored as one matrix. Each entry of the lower triangle is computed once."""
    indices = np.arange(gram.n_rows)
    matrix = np.empty((gram.n_rows, gram.n_rows))
    strip_width = BLOCKS_PER_STORED_STRIP * gram.block_side
    for row_start in range(0, gram.n_rows, gram.block_side):
        row_batch = slice(row_start, row_start + gram.block_side)
        for column_start in range(0, row_batch.stop, strip_width):
            column_batch = slice(column_start, min(column_start + strip_width, row_batch.stop))
            block = gram.compute_block(indices[row_batch], indices[column_batch])
            matrix[column_batch, row_batch] = block.T
            matrix[row_batch, column_batch] = block
    return StoredGram(matrix, indices, indices, gram.bound_entry_error(FLOAT64), is_symmetric=True)


class PairwiseValueCache:
    """The distances or dot products of all rows, stored once for every gamma and every subset."""

    def __init__(self, gram: CpuGram) -> None:
        self.source = gram
        untransformed_gram = gram.with_kernel(gram.kernel)
        untransformed_gram.transform = IDENTITY_TRANSFORM
        self.matrix = materialize_gram(untransformed_gram).matrix

    def make_gram(self, kernel: Kernel, rows: np.ndarray) -> Gram:
        """Return the training operator of these rows, for a kernel that `source.can_use_kernel` accepts."""
        computed_gram = self.source.with_kernel(kernel)
        has_same_plan = computed_gram.plan.direct_dtypes == self.source.plan.direct_dtypes
        is_accurate = computed_gram.bound_entry_error(FLOAT64) <= MAX_EXPANSION_ERROR
        if not (has_same_plan and is_accurate) or computed_gram.kernel.uses_norms:
            return computed_gram.subset(rows)
        return _TransformedStoredGram(self.matrix, rows, computed_gram)


class _TransformedStoredGram(StoredGram):
    """Entries from stored float64 pairwise values, which are at least as accurate as those of `computed_gram`."""

    def __init__(self, pairwise_values: np.ndarray, rows: np.ndarray, computed_gram: CpuGram) -> None:
        super().__init__(pairwise_values, rows, rows, is_symmetric=True)
        self.transform = computed_gram.transform
        self.computed_gram = computed_gram.subset(rows)

    def _compute_diagonal(self) -> np.ndarray:
        return self.computed_gram.diagonal

    def compute_extended_block(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.computed_gram.compute_block(rows, columns, EXTENDED)

    def bound_entry_error(self, dtype: np.dtype) -> float:
        return self.computed_gram.bound_entry_error(dtype)
