"""The operator of a problem that has several variables for one row, as regression does."""

import numpy as np

from representer._gram.operator import FLOAT64, Gram, SubsetGram

MAX_GATHERED_FRACTION = 0.75  # of distinct rows in a block; above it, gathering costs more than the repeated entries


def _find_runs(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start of each run of equal indices, and the run of each index."""
    is_first = np.ones(len(indices), bool)
    np.not_equal(indices[1:], indices[:-1], out=is_first[1:])
    return is_first.nonzero()[0], is_first.cumsum() - 1


class RepeatedRowsGram(SubsetGram):
    """A view whose `rows` ascend and may repeat. Repeats that are adjacent in a request share their kernel entries."""

    @property
    def first_occurrences(self) -> np.ndarray:
        """One of this operator's rows for each distinct row."""
        return _find_runs(self.rows)[0]

    def _merge_repeats(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the parent's rows, columns and coefficients for a product, and the position of each requested row."""
        parent_rows, parent_columns = self._map_indices(rows, columns)
        row_starts, positions = _find_runs(parent_rows)
        column_starts, _ = _find_runs(parent_columns)
        if len(column_starts) < len(columns):
            coefficients = np.add.reduceat(coefficients, column_starts, axis=1)
        parent_rows = parent_rows[row_starts]
        parent_columns = parent_columns[column_starts]
        is_symmetric = np.array_equal(parent_rows, parent_columns)
        return parent_rows, parent_rows if is_symmetric else parent_columns, coefficients, positions

    def compute_block(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype = FLOAT64, out: np.ndarray | None = None
    ) -> np.ndarray:
        starts, positions = _find_runs(self.rows[rows])
        if len(starts) >= MAX_GATHERED_FRACTION * len(rows):
            return super().compute_block(rows, columns, dtype, out)
        buffer = None if out is None else np.empty((len(starts), out.shape[1]), dtype)
        block = super().compute_block(rows[starts], columns, dtype, buffer)
        return block.take(positions, axis=0, out=out, mode="clip")  # the default mode would buffer `out`

    def matmat(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype = FLOAT64
    ) -> np.ndarray:
        rows, columns, coefficients, positions = self._merge_repeats(rows, columns, coefficients)
        return self.parent.matmat(rows, columns, coefficients, dtype).take(positions, axis=1)

    def matmat_with_error_bound(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        """The product is that of the rounded sum of each row's coefficients, which is what a model stores."""
        rows, columns, coefficients, positions = self._merge_repeats(rows, columns, coefficients)
        products, errors = self.parent.matmat_with_error_bound(rows, columns, coefficients, dtype)
        return products.take(positions, axis=1), errors[positions]

    def with_row_cache(self, max_bytes: float, column_indices: np.ndarray | None = None) -> Gram:
        parent_indices = self.rows if column_indices is None else self.rows[column_indices]
        return self._with_parent(self.parent.with_row_cache(max_bytes, parent_indices[_find_runs(parent_indices)[0]]))

    def load_resident_block(self, rows: np.ndarray) -> None:
        """The parent's block has each row only once."""

    def _with_parent(self, parent: Gram) -> Gram:
        return self if parent is self.parent else RepeatedRowsGram(parent, self.rows)

    def subset(self, rows: np.ndarray) -> Gram:
        return RepeatedRowsGram(self.parent, self.rows[rows])
