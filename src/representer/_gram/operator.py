"""`Gram`, the interface between kernel arithmetic and the solvers, and the views that it returns."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from representer._data.chunks import Data, make_batch_slices
from representer._gram.arrays import HOST_ARRAYS, ArraySpace, DeviceArray
from representer._gram.low_rank import LowRank, accumulate_weighted_gram
from representer._runtime.thread_pool import raise_if_cancelled

FLOAT32: np.dtype = np.dtype(np.float32)
FLOAT64: np.dtype = np.dtype(np.float64)
# The precision selects a code path, so the three must differ. Where longdouble is float64 (Windows, Apple silicon),
# byte-swapped float64 is a dtype that holds the same values and is not equal to FLOAT64.
EXTENDED = np.dtype(np.longdouble) if np.dtype(np.longdouble) != FLOAT64 else FLOAT64.newbyteorder()
UNIT_ROUNDOFF = {dtype: float(np.finfo(dtype.type).eps) / 2 for dtype in (FLOAT32, FLOAT64, EXTENDED)}

MAX_USEFUL_ENTRY_ERROR = 0.2  # the bound is for the worst pair of rows, and most entries err far less


class Blocks(NamedTuple):
    """Block b of K has rows[row_starts[b] : row_starts[b + 1]], and its columns are selected likewise."""

    rows: np.ndarray
    row_starts: np.ndarray
    columns: np.ndarray
    column_starts: np.ndarray


class Gram(ABC):
    """K(row i, column j) for two sets of points. In a training operator they are the same set.

    `rows` and `columns` are int64 index arrays. `dtype` is the precision of the arithmetic: `FLOAT32` to optimize,
    `FLOAT64` to certify and predict, and `EXTENDED` for the few rows that float64 cannot certify. Passing one array as
    both `rows` and `columns` lets a back end use symmetry.
    """

    n_rows: int
    flops_per_entry: float = 50.0
    """The approximate flops of one entry."""
    latency: float = 0.0
    """The fixed cost of a call, in flops."""
    block_side: int = 512
    """The side of the blocks that the default `matmat` computes."""
    is_local: bool = True
    """Whether the arithmetic runs on this process's cores."""
    arrays: ArraySpace = HOST_ARRAYS
    """Where solvers keep their large arrays."""
    has_quadratic_products: bool = True
    """Whether a product computes every entry. One through explicit weights does not, and gains nothing from a cache."""
    has_block_products: bool = False
    """Whether it implements `multiply_blocks`."""
    _cached_diagonal: np.ndarray | None = None

    @property
    def diagonal(self) -> np.ndarray:
        """K(x, x) for every row, in float64."""
        if self._cached_diagonal is None:
            self._cached_diagonal = self._compute_diagonal()
        return self._cached_diagonal

    @abstractmethod
    def _compute_diagonal(self) -> np.ndarray: ...

    def compute_column_diagonal(self, columns: np.ndarray) -> np.ndarray:
        """Return K(z, z) for some columns. A cross operator overrides it."""
        return self.diagonal[columns]

    @abstractmethod
    def compute_block(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype = FLOAT64, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Return K[rows][:, columns]. A C-contiguous `out`, whose rows may be longer, is filled and returned."""

    def compute_device_block(self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype) -> DeviceArray:
        """Return `compute_block` in `arrays`, which the caller has acquired."""
        return self.arrays.upload(self.compute_block(rows, columns, dtype))

    def matmat(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype = FLOAT64
    ) -> np.ndarray:
        """Return out[c, i] = Σⱼ coefficients[c, j] K(rows[i], columns[j]), as float64."""
        sum_dtype = FLOAT64 if dtype == FLOAT32 else dtype
        out = np.zeros((len(coefficients), len(rows)), sum_dtype)
        for row_batch in make_batch_slices(len(rows), self.block_side):
            for column_batch in make_batch_slices(len(columns), self.block_side):
                raise_if_cancelled()
                block = self.compute_block(rows[row_batch], columns[column_batch], sum_dtype)
                out[:, row_batch] += coefficients[:, column_batch].astype(sum_dtype) @ block.T
        return out.astype(np.float64, copy=False)

    def matmat_and_transpose(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        column_coefficients: np.ndarray,
        row_coefficients: np.ndarray,
        dtype: np.dtype = FLOAT64,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a training operator's products with K[rows][:, columns] and its transpose, which share entries."""
        return self.matmat(rows, columns, column_coefficients, dtype), self.matmat(
            columns, rows, row_coefficients, dtype
        )

    def bound_entry_error(self, dtype: np.dtype) -> float:
        """Return a bound on the rounding error of an entry, relative to sqrt(K(x, x) K(z, z))."""
        return UNIT_ROUNDOFF[dtype]

    def supports_float32(self) -> bool:
        """Return whether float32 entries are accurate enough to be useful."""
        return self.bound_entry_error(FLOAT32) < MAX_USEFUL_ENTRY_ERROR

    def bound_summation_error(self, term_count: int, dtype: np.dtype) -> float:
        """Return a bound on the rounding error of a sum in `matmat`, relative to the sum of its absolute terms."""
        return UNIT_ROUNDOFF[dtype] * (min(term_count, self.block_side) + term_count / self.block_side + 2)

    def sum_column_values(self, values: np.ndarray) -> np.ndarray:
        """Return the largest output's sum over each row's columns, in a shape that broadcasts to the rows."""
        return values.sum(axis=1).max()

    def bound_absolute_sums(self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Return, for each row, the maximum over the outputs of Σⱼ |coefficients[c, j]| sqrt(K(x, x) K(zⱼ, zⱼ))."""
        terms = np.abs(coefficients) * np.sqrt(np.abs(self.compute_column_diagonal(columns)))
        return self.sum_column_values(terms) * np.sqrt(np.abs(self.diagonal[rows]))

    def matmat_with_error_bound(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `matmat`, and for each row a worst-case bound on the rounding error of all its outputs."""
        return self.compute_bounded_matmat(self, rows, columns, coefficients, dtype)

    def compute_bounded_matmat(
        self, evaluator: Gram, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `matmat_with_error_bound`, with the sums computed by an operator that has the same entries."""
        relative_error = evaluator.bound_entry_error(dtype) + evaluator.bound_summation_error(len(columns), dtype)
        errors = relative_error * evaluator.bound_absolute_sums(rows, columns, coefficients)
        return evaluator.matmat(rows, columns, coefficients, dtype), errors

    def multiply_blocks(
        self, blocks: Blocks, coefficients: np.ndarray, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `matmat_with_error_bound` of each block, concatenated. No block may be empty."""
        raise NotImplementedError(f"{type(self).__name__} has no block products.")

    def compute_weighted_gram(self, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return Bᵀ diag(weights) B in float64, for B = K[rows][:, columns] and weights >= 0."""
        return accumulate_weighted_gram(lambda batch: self.compute_block(rows[batch], columns), weights, len(columns))

    def get_features(self) -> LowRank | None:
        """Return Φ with K = Φ Φᵀ, if the kernel has a feature map of low dimension."""
        return None

    def center_features(self) -> Gram:
        """Return an operator with less cancellation, whose products differ by a constant if coefficients sum to 0."""
        return self

    def with_row_cache(self, max_bytes: float, column_indices: np.ndarray | None = None) -> Gram:
        """Return an equivalent operator that may cache `max_bytes` of K[:, column_indices]. It is not thread-safe."""
        return self

    def load_resident_block(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Cache these rows, and return all cached rows with a float32 view of their block, whose rows are longer.

        The view is valid until the next call of any method. None means that there is no such cache, or that it is full.
        """
        return None

    def make_cross_gram(self, X: Data) -> Gram:
        """Return the operator of a built-in kernel with the same columns, and the points of X as its rows."""
        raise NotImplementedError(f"{type(self).__name__} cannot be evaluated on new rows.")

    def subset(self, rows: np.ndarray) -> Gram:
        """Return the training operator of some rows, such as a pair of classes or a fold."""
        return SubsetGram(self, rows)


def copy_to_output(block: np.ndarray, dtype: np.dtype, out: np.ndarray | None) -> np.ndarray:
    """Return a computed block as `Gram.compute_block` specifies."""
    if out is None:
        return np.asarray(block, dtype)
    out[:, : block.shape[1]] = block
    return out


class GramView(Gram):
    """An operator with the same entries as `base_gram`. Subclasses override what they change."""

    def __init__(self, base_gram: Gram) -> None:
        self.base_gram = base_gram
        self.n_rows = base_gram.n_rows
        self.flops_per_entry = base_gram.flops_per_entry
        self.latency = base_gram.latency
        self.is_local = base_gram.is_local
        self.arrays = base_gram.arrays

    def _compute_diagonal(self) -> np.ndarray:
        return self.base_gram.diagonal

    def compute_column_diagonal(self, columns: np.ndarray) -> np.ndarray:
        return self.base_gram.compute_column_diagonal(columns)

    def compute_block(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype = FLOAT64, out: np.ndarray | None = None
    ) -> np.ndarray:
        return self.base_gram.compute_block(rows, columns, dtype, out)

    def matmat(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype = FLOAT64
    ) -> np.ndarray:
        return self.base_gram.matmat(rows, columns, coefficients, dtype)

    def bound_entry_error(self, dtype: np.dtype) -> float:
        return self.base_gram.bound_entry_error(dtype)

    def bound_summation_error(self, term_count: int, dtype: np.dtype) -> float:
        return self.base_gram.bound_summation_error(term_count, dtype)

    def compute_bounded_matmat(
        self, evaluator: Gram, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.base_gram.compute_bounded_matmat(evaluator, rows, columns, coefficients, dtype)

    def get_features(self) -> LowRank | None:
        return self.base_gram.get_features()


class SubsetGram(Gram):
    """A view of some rows of a training operator, and the same columns."""

    def __init__(self, parent: Gram, rows: np.ndarray) -> None:
        self.parent = parent
        self.rows = rows
        self.n_rows = len(rows)
        self.flops_per_entry = parent.flops_per_entry
        self.latency = parent.latency
        self.is_local = parent.is_local
        self.arrays = parent.arrays
        self.has_quadratic_products = parent.has_quadratic_products
        self.has_block_products = parent.has_block_products

    def _map_indices(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parent_rows = self.rows[rows]
        return parent_rows, parent_rows if rows is columns else self.rows[columns]

    def _compute_diagonal(self) -> np.ndarray:
        return self.parent.diagonal[self.rows]

    def compute_block(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype = FLOAT64, out: np.ndarray | None = None
    ) -> np.ndarray:
        return self.parent.compute_block(*self._map_indices(rows, columns), dtype, out)

    def compute_device_block(self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype) -> DeviceArray:
        return self.parent.compute_device_block(*self._map_indices(rows, columns), dtype)

    def matmat(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype = FLOAT64
    ) -> np.ndarray:
        return self.parent.matmat(*self._map_indices(rows, columns), coefficients, dtype)

    def matmat_with_error_bound(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.parent.matmat_with_error_bound(*self._map_indices(rows, columns), coefficients, dtype)

    def multiply_blocks(
        self, blocks: Blocks, coefficients: np.ndarray, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        parent_blocks = blocks._replace(rows=self.rows[blocks.rows], columns=self.rows[blocks.columns])
        return self.parent.multiply_blocks(parent_blocks, coefficients, dtype)

    def compute_weighted_gram(self, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.parent.compute_weighted_gram(*self._map_indices(rows, columns), weights)

    def bound_entry_error(self, dtype: np.dtype) -> float:
        return self.parent.bound_entry_error(dtype)

    def bound_summation_error(self, term_count: int, dtype: np.dtype) -> float:
        return self.parent.bound_summation_error(term_count, dtype)

    def get_features(self) -> LowRank | None:
        features = self.parent.get_features()
        return features and features.subset(self.rows)

    def center_features(self) -> Gram:
        return self._with_parent(self.parent.center_features())

    def with_row_cache(self, max_bytes: float, column_indices: np.ndarray | None = None) -> Gram:
        parent_indices = self.rows if column_indices is None else self.rows[column_indices]
        return self._with_parent(self.parent.with_row_cache(max_bytes, parent_indices))

    def load_resident_block(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if (resident := self.parent.load_resident_block(self.rows[rows])) is None:
            return None
        own_rows = np.full(self.parent.n_rows, -1)
        own_rows[self.rows] = np.arange(self.n_rows)
        own_rows = own_rows[resident[0]]
        return (own_rows, resident[1]) if own_rows.min(initial=0) >= 0 else None

    def _with_parent(self, parent: Gram) -> Gram:
        return self if parent is self.parent else SubsetGram(parent, self.rows)

    def subset(self, rows: np.ndarray) -> Gram:
        return SubsetGram(self.parent, self.rows[rows])
