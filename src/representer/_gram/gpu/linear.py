"""The linear kernel on a GPU. As on the CPU, products go through the weight vector and take time linear in the rows."""

from functools import cached_property

import numpy as np

from representer._gram.arrays import DeviceArray
from representer._gram.cpu.dense_sparse import CpuGram
from representer._gram.features import can_solve_on_features
from representer._gram.gpu.features import GpuFeatures
from representer._gram.gpu.pairwise import GpuPairwiseGram
from representer._gram.low_rank import LowRank
from representer._gram.operator import FLOAT64, UNIT_ROUNDOFF, Gram


class GpuLinearGram(GpuPairwiseGram):
    """Products are always float64, with w = Σβx summed in about twice that precision."""

    def _select_features(self, values: DeviceArray, rows: np.ndarray) -> GpuFeatures:
        return GpuFeatures(self.device, values, self.available_bytes, rows, self.leaves[0].shift)

    def matmat(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype = FLOAT64
    ) -> np.ndarray:
        leaf = self.leaves[0]
        weights = self._select_features(leaf.column_values, columns).compensated_rmatvec(coefficients)
        return self._select_features(leaf.row_values, rows).matvec(weights)

    def compute_bounded_matmat(
        self, evaluator: Gram, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        row_features = self._select_features(self.leaves[0].row_values, rows)
        column_features = self._select_features(self.leaves[0].column_values, columns)
        unit_roundoff = UNIT_ROUNDOFF[FLOAT64]
        weights = column_features.compensated_rmatvec(coefficients)
        absolute_sums = column_features.rmatvec(np.abs(coefficients), use_absolute_values=True)
        weight_error_bound = (self.base_gram.row_store.max_row_nnz + 2) * unit_roundoff * np.abs(weights)
        weight_error_bound += 10 * (len(columns) * unit_roundoff) ** 2 * absolute_sums
        errors = row_features.matvec(weight_error_bound, use_absolute_values=True).max(axis=0)
        return row_features.matvec(weights), errors

    def get_features(self) -> LowRank | None:
        values = self.leaves[0].column_values
        if not can_solve_on_features(values.shape[1], self.base_gram.memory):
            return None
        return self._select_features(values, np.arange(self.n_rows))

    def center_features(self) -> Gram:
        return self._centered_gram

    @cached_property
    def _centered_gram(self) -> Gram:
        base_gram = self.base_gram
        store = base_gram.column_store
        centered_gram = CpuGram(base_gram.kernel, store.X, store.indices, base_gram.memory, is_centered=True)
        return GpuLinearGram(self.device, centered_gram, self.leaves[0].column_values)
