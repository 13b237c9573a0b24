"""The operator of a problem with a penalized intercept."""

import numpy as np

from representer._gram.arrays import DeviceArray
from representer._gram.low_rank import LowRank
from representer._gram.operator import FLOAT64, UNIT_ROUNDOFF, Gram, GramView


class InterceptAugmentedGram(GramView):
    """K + constant. With the constant 1, a penalized intercept is an ordinary part of f."""

    def __init__(self, base_gram: Gram, constant: float = 1.0) -> None:
        super().__init__(base_gram)
        self.constant = constant

    def _compute_diagonal(self) -> np.ndarray:
        return self.base_gram.diagonal + self.constant

    compute_column_diagonal = Gram.compute_column_diagonal
    compute_bounded_matmat = Gram.compute_bounded_matmat

    def compute_block(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype = FLOAT64, out: np.ndarray | None = None
    ) -> np.ndarray:
        block = self.base_gram.compute_block(rows, columns, dtype, out)
        block[:, : len(columns)] += self.constant
        return block

    def compute_device_block(self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype) -> DeviceArray:
        return self.base_gram.compute_device_block(rows, columns, dtype) + self.constant

    def matmat(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype = FLOAT64
    ) -> np.ndarray:
        products = self.base_gram.matmat(rows, columns, coefficients, dtype)
        return products + self.constant * coefficients.sum(axis=1, keepdims=True)

    def bound_entry_error(self, dtype: np.dtype) -> float:
        return self.base_gram.bound_entry_error(dtype) + UNIT_ROUNDOFF[dtype]

    def bound_summation_error(self, term_count: int, dtype: np.dtype) -> float:
        return self.base_gram.bound_summation_error(term_count, dtype) + UNIT_ROUNDOFF[FLOAT64] * (term_count + 2)

    def with_row_cache(self, max_bytes: float, column_indices: np.ndarray | None = None) -> Gram:
        return InterceptAugmentedGram(self.base_gram.with_row_cache(max_bytes, column_indices), self.constant)

    def get_features(self) -> LowRank | None:
        features = self.base_gram.get_features() if self.constant == 1 else None
        return features and features.with_intercept_column()
