"""The linear kernel. Its products go through the weight vector, so their cost is linear in the number of rows."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from representer._data.chunks import Data, make_batch_slices
from representer._gram.cpu.dense_sparse import CpuGram
from representer._gram.cpu.operand_store import OperandStore, score_sparse_rows
from representer._gram.cpu.operands import DenseExpanded, Operand, SparseExpanded
from representer._gram.features import MatrixFeatures, can_solve_on_features
from representer._gram.low_rank import LowRank
from representer._gram.operator import FLOAT64, UNIT_ROUNDOFF, Gram
from representer._numerics.linear_weights import accumulate_dense_rows, accumulate_sparse_rows
from representer._runtime.cost_model import MIN_CACHED_LINEAR_ENTRY_FLOPS
from representer._runtime.jit import compile_entry_point, make_read_only
from representer._runtime.memory_budget import CENTERED_OPERATOR_FRACTION, LINEAR_FEATURES_FRACTION
from representer.kernels._dot_product import Linear

MAX_CACHED_ROWS_PER_FLOP = 10  # with more rows than this for each flop of an entry, cached rows are too rarely reused


@compile_entry_point
def _score_dense_rows(
    X: DenseExpanded, rows: np.ndarray, weights: np.ndarray, out: np.ndarray, magnitudes: np.ndarray
) -> None:
    """`score_sparse_rows` for dense rows, two at a time to hide the latency of the additions."""
    values = X.values
    for i in range(0, len(rows), 2):
        j = min(i + 1, len(rows) - 1)
        first_row = np.uint64(rows[i])
        second_row = np.uint64(rows[j])
        first_score = first_magnitude = second_score = second_magnitude = 0.0
        for column in range(len(weights)):
            first_term = values[first_row, column] * weights[column]
            second_term = values[second_row, column] * weights[column]
            first_score += first_term
            first_magnitude += abs(first_term)
            second_score += second_term
            second_magnitude += abs(second_term)
        out[i] = first_score
        out[j] = second_score
        magnitudes[i] = max(magnitudes[i], first_magnitude)
        magnitudes[j] = max(magnitudes[j], second_magnitude)


class LinearGram(CpuGram):
    """Blocks come from the tiles. Products are always float64, with w = Σβx summed in twice that precision.

    On unscaled data the terms of w cancel by many digits, and a float64 sum would lose the scores.
    """

    has_quadratic_products = False
    has_block_products = False

    def __init__(self, X: Data, indices: np.ndarray, memory: float, is_centered: bool = False) -> None:
        super().__init__(Linear(), X, indices, memory, is_centered)

    def _iter_chunks(self, store: OperandStore, rows: np.ndarray) -> Iterator[tuple[slice, Operand, np.ndarray]]:
        load_rows = store.make_loader(FLOAT64, False, len(rows))
        for batch in make_batch_slices(len(rows), self._count_chunk_rows(FLOAT64)):
            yield batch, *load_rows(rows[batch])

    def _compute_weights(self, columns: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Return w for each row of coefficients, over the features of the operand format."""
        sums, errors = np.zeros((2, len(coefficients), self.column_store.feature_count))
        for batch, operand, indices in self._iter_chunks(self.column_store, columns):
            batch_coefficients = np.array(coefficients[:, batch], np.float64, order="C")
            outputs = np.repeat(np.arange(len(coefficients))[:, None], len(indices), axis=1)
            arguments = indices, batch_coefficients, outputs, sums, errors
            if isinstance(operand, SparseExpanded):
                accumulate_sparse_rows(operand.values, operand.columns, operand.row_starts, *arguments)
            else:
                accumulate_dense_rows(make_read_only(operand.values), *arguments)
        return sums + errors

    def _compute_scores(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the products, and each row's largest Σ|xₖ wₖ| over the outputs."""
        scores = np.empty((len(coefficients), len(rows)))
        magnitudes = np.zeros(len(rows))
        score_rows = score_sparse_rows if self.column_store.format.is_compressed else _score_dense_rows
        weights = self._compute_weights(columns, coefficients)
        for batch, operand, indices in self._iter_chunks(self.row_store, rows):
            for output, output_weights in enumerate(weights):
                score_rows(operand, indices, output_weights, scores[output, batch], magnitudes[batch])
        return scores, magnitudes

    def matmat(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype = FLOAT64
    ) -> np.ndarray:
        return self._compute_scores(rows, columns, coefficients)[0]

    def compute_bounded_matmat(
        self, evaluator: Gram, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        scores, magnitudes = self._compute_scores(rows, columns, coefficients)
        unit_roundoff = UNIT_ROUNDOFF[FLOAT64]
        weight_error = (len(columns) * unit_roundoff) ** 2 * self.bound_absolute_sums(rows, columns, coefficients)
        return scores, (self.row_store.max_row_nnz + 2) * unit_roundoff * magnitudes + weight_error

    def with_row_cache(self, max_bytes: float, column_indices: np.ndarray | None = None) -> Gram:
        """Products do not read cached rows, so a cache serves only the blocks, and is faster only on very wide data."""
        row_count = self.n_rows if column_indices is None else len(column_indices)
        is_wide = (
            self.flops_per_entry > MIN_CACHED_LINEAR_ENTRY_FLOPS
            and row_count < MAX_CACHED_ROWS_PER_FLOP * self.flops_per_entry
        )
        return super().with_row_cache(max_bytes, column_indices) if is_wide else self

    def get_features(self) -> LowRank | None:
        return self._features

    @cached_property
    def _features(self) -> LowRank | None:
        store = self.column_store
        if not can_solve_on_features(store.feature_count, self.memory):
            return None
        features = MatrixFeatures(store.X, store.indices, store.format.shift)
        fits_in_memory = 8 * self.n_rows * store.feature_count < LINEAR_FEATURES_FRACTION * self.memory
        return features.materialize() if fits_in_memory else features

    def center_features(self) -> Gram:
        return self._centered_gram or self

    @cached_property
    def _centered_gram(self) -> Gram | None:
        store = self.column_store
        if sparse.issparse(store.X) and store.format.is_compressed:
            return None
        store.available_bytes = 0  # only the certificate reads the uncentered rows, and the solver needs the memory
        return LinearGram(store.X, store.indices, CENTERED_OPERATOR_FRACTION * self.memory, is_centered=True)
