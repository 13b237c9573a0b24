"""The Gram operator of a pairwise kernel on dense or sparse rows, on this machine's cores."""

from copy import copy
from dataclasses import dataclass
from typing import Self, TypeGuard

import numpy as np

from representer._data.chunks import Data, take_rows, to_dense
from representer._gram.cpu.kd_tree import KDTreePruner, build_pruner
from representer._gram.cpu.operand_store import OperandFormat, OperandStore, score_sparse_rows
from representer._gram.cpu.operands import DISTANCE_SCALE, DenseExpanded, SparseExpanded
from representer._gram.cpu.reductions import DENSE_BAND_TERMS, SPARSE_BAND_TERMS
from representer._gram.cpu.row_cache import wrap_with_row_cache
from representer._gram.cpu.tile_scheduler import OperandLoader, TiledGram
from representer._gram.cpu.transforms import (
    KernelTransform,
    TransformProgram,
    estimate_transform_flops,
    make_kernel_transform,
)
from representer._gram.error_bounds import ErrorModel, compute_reference_block, needs_differences
from representer._gram.operator import FLOAT32, FLOAT64, UNIT_ROUNDOFF, Gram, copy_to_output
from representer._runtime import cost_model
from representer._runtime.memory_budget import (
    CROSS_OPERAND_FRACTION,
    OPERAND_CHUNK_FRACTION,
    OPERAND_COPY_FRACTION,
)
from representer._runtime.simd import SUBVECTOR_BYTES, VECTOR_BYTES
from representer.kernels._base import Kernel
from representer.kernels._expression import NUMPY_OPERATIONS
from representer.kernels._pairwise import PairwiseKernel
from representer.kernels._reductions import Reduction

MIN_COPIED_CHUNK_ROWS = 64  # one float32 panel
MIN_UNCOPIED_CHUNK_ROWS = 1024  # rows that need no copy cost no memory, so their chunks can amortize packing a panel


@dataclass(frozen=True)
class TilePlan:
    """The choices that determine an operator's rounding. Operators with equal plans satisfy the same error bounds."""

    operand_format: OperandFormat
    direct_dtypes: frozenset[np.dtype]
    """The precisions in which the reduction is summed term by term, and not expanded into norms and cross terms."""


class CpuGram(TiledGram):
    """K(X[indices], X[indices]), with at most `memory` bytes of copies. X is already divided by any length scales.

    Args:
        is_centered: Shift the rows although the kernel is not shift-invariant.
        plan: Another operator's plan, to compute as it does on a part of its rows.
    """

    block_side = 128

    def __init__(
        self,
        kernel: PairwiseKernel,
        X: Data,
        indices: np.ndarray,
        memory: float,
        is_centered: bool = False,
        plan: TilePlan | None = None,
    ) -> None:
        if plan is None:
            allow_shift = is_centered or kernel.reduction.is_shift_invariant
            operand_format = OperandFormat.from_rows(X, indices, kernel.reduction, allow_shift=allow_shift)
        else:
            operand_format = plan.operand_format
        self.memory = memory
        self.n_rows = len(indices)
        self.is_symmetric = True
        self.column_store = OperandStore(X, indices, operand_format, OPERAND_COPY_FRACTION * memory)
        self.row_store = self.column_store
        self._set_kernel(kernel, plan)

    def _set_kernel(self, kernel: PairwiseKernel, plan: TilePlan | None = None) -> None:
        if kernel.length_scale is not None:
            raise ValueError("CpuGram takes rows that are already divided by length_scale; use make_training_gram.")
        store = self.column_store
        self.kernel = kernel
        self.transform = make_kernel_transform(kernel)
        self.plan = plan or TilePlan(store.format, self._choose_direct_dtypes())
        term_flops = cost_model.SPARSE_VALUE_FLOPS if store.format.is_compressed else 1
        if kernel.reduction is Reduction.CHI_SQUARE:
            term_flops += cost_model.DIVISION_FLOPS
        self.flops_per_entry = estimate_transform_flops(self.transform) + store.mean_row_nnz * term_flops
        self.error_model = ErrorModel.from_norms(
            kernel,
            store.norms,
            feature_count=store.feature_count,
            max_row_nnz=store.max_row_nnz,
            direct_dtypes=self.plan.direct_dtypes,
            band_terms=SPARSE_BAND_TERMS if store.format.is_compressed else DENSE_BAND_TERMS,
            starts_from_norms=not store.format.is_compressed and store.feature_count <= DENSE_BAND_TERMS,
        )
        self._cached_diagonal = None
        self._pruner: KDTreePruner | None = None
        self._is_pruner_built = False

    def _choose_direct_dtypes(self) -> frozenset[np.dtype]:
        store = self.column_store
        if not store.format.can_expand or self.kernel.requires_differences:
            return frozenset({FLOAT32, FLOAT64})
        max_norm = float(store.norms.max(initial=0))
        return frozenset({FLOAT64} if needs_differences(self.kernel, store.max_row_nnz, max_norm) else ())

    def can_use_kernel(self, kernel: Kernel) -> TypeGuard[PairwiseKernel]:
        """Return whether `with_kernel` accepts a kernel: it must have the same reduction and no length scales."""
        if not isinstance(kernel, PairwiseKernel) or kernel.length_scale is not None:
            return False
        return kernel.reduction is self.kernel.reduction and kernel.is_linear == self.kernel.is_linear

    def with_kernel(self, kernel: Kernel) -> Self:
        """Return the training operator of another kernel, which shares this one's rows and copies."""
        if not self.can_use_kernel(kernel):
            raise ValueError(f"The operator of {self.kernel} cannot be reused for {kernel}.")
        operator_copy = copy(self)
        operator_copy._set_kernel(kernel)
        return operator_copy

    def make_cross_gram(self, X: Data) -> Self:
        cross_gram = copy(self)
        row_store = OperandStore(
            X, np.arange(X.shape[0]), self.plan.operand_format, CROSS_OPERAND_FRACTION * self.memory
        )
        cross_gram.n_rows = X.shape[0]
        cross_gram.is_symmetric = False
        cross_gram.row_store = row_store
        cross_gram.error_model = self.error_model.with_new_rows(row_store.norms, row_store.max_row_nnz)
        cross_gram._cached_diagonal = None
        return cross_gram

    def with_row_cache(self, max_bytes: float, column_indices: np.ndarray | None = None) -> Gram:
        return wrap_with_row_cache(self, max_bytes, column_indices)

    def _compute_diagonal(self) -> np.ndarray:
        return self.kernel.compute_diagonal(self.row_store.norms)

    def compute_column_diagonal(self, columns: np.ndarray) -> np.ndarray:
        if self.is_symmetric:
            return self.diagonal[columns]
        return self.kernel.compute_diagonal(self.column_store.norms[columns])

    def _make_loaders(
        self, row_count: int, column_count: int, dtype: np.dtype
    ) -> tuple[OperandLoader, OperandLoader, int]:
        is_direct = dtype in self.plan.direct_dtypes
        load_rows = self.row_store.make_loader(dtype, is_direct, row_count)
        load_columns = self.column_store.make_loader(dtype, is_direct, column_count)
        max_rows = self._count_chunk_rows(dtype)
        if self.row_store.get_full_operand(dtype, is_direct, 0) and self.column_store.get_full_operand(
            dtype, is_direct, 0
        ):
            max_rows = max(max_rows, MIN_UNCOPIED_CHUNK_ROWS)
        return load_rows, load_columns, max_rows

    def _copies_columns(self, dtype: np.dtype) -> bool:
        return self.column_store.get_full_operand(dtype, dtype in self.plan.direct_dtypes, 0) is None

    def _count_chunk_rows(self, dtype: np.dtype) -> int:
        chunk_bytes = min(cost_model.MAX_OPERAND_CHUNK_BYTES, OPERAND_CHUNK_FRACTION * self.memory)
        row_bytes = self.column_store.estimate_row_bytes(dtype, dtype in self.plan.direct_dtypes)
        return max(int(chunk_bytes / row_bytes), MIN_COPIED_CHUNK_ROWS)

    def _bind_transform(self, rows: np.ndarray, columns: np.ndarray, *, are_rows_targets: bool) -> KernelTransform:
        if not isinstance(self.transform, TransformProgram):
            return self.transform
        row_norms = self.row_store.norms[rows]
        column_norms = self.column_store.norms[columns]
        if are_rows_targets:
            return self.transform._replace(target_norms=row_norms, source_norms=column_norms)
        return self.transform._replace(target_norms=column_norms, source_norms=row_norms)

    def get_pruner(self) -> KDTreePruner | None:
        """Return the k-d tree of a training operator, built on first use, if most entries are negligible."""
        if not self._is_pruner_built:
            self._pruner = build_pruner(self, self.kernel, self.column_store.X, self.column_store.indices)
            self._is_pruner_built = True
        return self._pruner

    def _compute_single_row(self, rows: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
        """Return one new row's entries by a matrix-vector product, since a tile would use only one of its lanes."""
        has_dot_products = self.kernel.reduction in (Reduction.DOT_PRODUCT, Reduction.SQUARED_EUCLIDEAN)
        is_expanded = dtype == FLOAT64 and FLOAT64 not in self.plan.direct_dtypes
        if len(rows) != 1 or self.is_symmetric or not (has_dot_products and is_expanded):
            return None
        column_count = len(self.column_store.indices)
        sources, source_indices = self.column_store.get_full_operand(FLOAT64, False, column_count) or (None, None)
        if not isinstance(sources, DenseExpanded | SparseExpanded):
            return None
        row_norm = self.row_store.norms[rows]
        with np.errstate(over="ignore", invalid="ignore"):
            row = to_dense(take_rows(self.row_store.X, self.row_store.indices[rows]))[0] - self.row_store.format.shift
            if isinstance(sources, DenseExpanded):
                values = sources.values @ row
            else:
                values, magnitudes = np.zeros((2, column_count))
                score_sparse_rows(sources, np.arange(column_count), row, values, magnitudes)
            if self.kernel.reduction.is_distance:  # fmin replaces NaN, which only an overflowed distance produces
                values = np.fmin(row_norm + (values + sources.offsets) / DISTANCE_SCALE, np.inf)
            if source_indices is not None:
                values = values[source_indices]
            return self.kernel.transform_pairwise(NUMPY_OPERATIONS, values, row_norm, self.column_store.norms)

    def compute_block(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype = FLOAT64, out: np.ndarray | None = None
    ) -> np.ndarray:
        if (entries := self._compute_single_row(rows, dtype)) is not None:
            return copy_to_output(entries[None, columns], dtype, out)
        return super().compute_block(rows, columns, dtype, out)

    def matmat(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype = FLOAT64
    ) -> np.ndarray:
        if self.is_symmetric and len(rows) * len(columns) * self.flops_per_entry > cost_model.MIN_PRUNED_PRODUCT_FLOPS:
            pruner = self.get_pruner()
            if pruner is not None and dtype in pruner.neighbor_tables:
                return pruner.matmat(super().matmat, rows, columns, coefficients, dtype)
        is_expensive = self.flops_per_entry * VECTOR_BYTES / SUBVECTOR_BYTES > cost_model.MIN_SINGLE_ROW_ENTRY_FLOPS
        if is_expensive and (entries := self._compute_single_row(rows, dtype)) is not None:
            return coefficients @ entries[columns, None]
        return super().matmat(rows, columns, coefficients, dtype)

    def compute_extended_block(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        A = take_rows(self.row_store.X, self.row_store.indices[rows])
        B = take_rows(self.column_store.X, self.column_store.indices[columns])
        return compute_reference_block(self.kernel, A, B)

    def bound_entry_error(self, dtype: np.dtype) -> float:
        return self.error_model.bound_entry_error(dtype)

    def bound_summation_error(self, term_count: int, dtype: np.dtype) -> float:
        if not self.is_symmetric and dtype == FLOAT64:  # BLAS sums a single row's terms in any order
            return UNIT_ROUNDOFF[FLOAT64] * (term_count + 2)
        return super().bound_summation_error(term_count, dtype)

    def compute_bounded_matmat(
        self, evaluator: Gram, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.error_model.compute_bounded_matmat(
            evaluator, self.row_store.norms[rows], rows, columns, coefficients, dtype
        )
