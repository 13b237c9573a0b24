"""Worst-case rounding errors of the reductions, to first order in the unit roundoff u.

Each kernel propagates a `ReductionError` through its own formula. The summation bounds are those of Higham, Accuracy
and Stability of Numerical Algorithms, chapters 3 and 4. Below, a and b are the shifted rows, A and B their norms, d
their distance, and m the number of nonzero terms. For every distance, A + B <= kA + 2d, with k = 3, or 4 for
chi-square. The bounds therefore need only one row's norm.

- A **sum that is not a distance** has Σ|terms| <= sqrt(AB). It errs by that times u for each addition that a term
  passes through, and for the rounding of the inputs and of the term.
- An **expanded distance** is A + B - 2 Σ cross terms. In any order of summation every partial sum is at most
  2(A + B), so with the inputs and the norms it errs by (3m + 14) u (A + B).
- The CPU tiles sum the cross terms from zero in **bands** of L terms, which errs by (L + 6) u · 2 Σ|cross terms|
  <= (L + 6) u (kA + d). Only the ceil(m / L) band sums are added to the norms, each with an error of 2u (A + B).
- Dense rows of one band **start from the norms** instead. Partial sum k is then the distance over the first k features
  plus the norms over the others, so at most d + A + B, and the result errs by (m + 5) u (A + B) + m u d. That is within
  the bound for bands, plus 2m u d.
- A **direct distance** sums terms of one sign, so it errs by (m + 6) u d. In float32 the inputs are rounded too, which
  adds 2u sqrt(d) (sqrt(A) + sqrt(B)) to a squared distance, u (A + B) to a Manhattan distance, and
  2u Σ|aₖ - bₖ| <= u (4A + 2d) to a chi-square distance.
"""

from dataclasses import dataclass, replace
from math import ceil, e, inf
from typing import Self

import numpy as np
from scipy import sparse

from representer._data.chunks import Data, to_dense
from representer._gram.operator import EXTENDED, FLOAT32, FLOAT64, MAX_USEFUL_ENTRY_ERROR, UNIT_ROUNDOFF, Gram
from representer.kernels._expression import NUMPY_OPERATIONS
from representer.kernels._pairwise import PairwiseKernel
from representer.kernels._reductions import Reduction, ReductionError

NEGLIGIBLE_ENTRY: dict[np.dtype, float] = {FLOAT32: 2.0**-32, FLOAT64: 2.0**-79}
"""The bounds allow this absolute error in any entry of a decaying kernel, so products may omit smaller entries."""

MAX_EXPANSION_ERROR = 1e-11  # a larger float64 entry error would keep tight values of `tol` from being certified
EXPANSION_ERROR_TERMS = 100  # beyond this many terms the limit grows with them, as the direct sum's error does too
MAX_FLOAT32_MAGNITUDE = 1e15  # products of two such values, and of their reciprocals, are normal float32 numbers
MAX_NORMALIZED_NORM = 1e290  # the same for a float64 norm that a kernel divides by, with the terms of its sum
# sqrt(A d) <= (A / c + c d) / 2 for any c. A large c suits kernels of sqrt(d), which amplify the absolute part.
SQUARED_DISTANCE_SPLIT = 64


def is_in_float32_range(*magnitudes: float) -> bool:
    """Return whether each magnitude is 0 or far from float32's overflow and underflow."""
    return all(value == 0 or 1 / MAX_FLOAT32_MAGNITUDE < value < MAX_FLOAT32_MAGNITUDE for value in magnitudes)


def _get_norm_factor(reduction: Reduction) -> int:
    return 4 if reduction is Reduction.CHI_SQUARE else 3


def _bound_expanded_error(
    reduction: Reduction, term_count: int, norms: float | np.ndarray, unit_roundoff: float
) -> ReductionError:
    factor = (3 * term_count + 14) * unit_roundoff
    return ReductionError(factor * _get_norm_factor(reduction) * norms, 2 * factor)


def needs_differences(kernel: PairwiseKernel, term_count: int, max_norm: float) -> bool:
    """Return whether expanding the kernel's distance into norms and cross terms could cancel visibly in float64."""
    if not kernel.reduction.is_distance:
        return False
    error = _bound_expanded_error(kernel.reduction, term_count, float(max_norm), UNIT_ROUNDOFF[FLOAT64])
    max_error = MAX_EXPANSION_ERROR * max(1, term_count / EXPANSION_ERROR_TERMS)
    return kernel.requires_differences or not kernel.bound_entry_error(error, UNIT_ROUNDOFF[FLOAT64]) < max_error


def compute_reference_block(kernel: PairwiseKernel, A: Data, B: Data) -> np.ndarray:
    """Return K(A, B) in extended precision, from direct sums. Any length scales must be applied already."""
    if sparse.issparse(A) and sparse.issparse(B):
        used_columns = np.union1d(A.indices, B.indices)
        A = A[:, used_columns]
        B = B[:, used_columns]
    A = to_dense(A, EXTENDED)
    B = to_dense(B, EXTENDED)
    reduction = kernel.reduction
    if reduction is Reduction.DOT_PRODUCT:
        values = A @ B.T
    else:
        values = np.empty((len(A), len(B)), EXTENDED)
        for index, row in enumerate(A):
            values[index] = reduction.compute_term(NUMPY_OPERATIONS, row, B).sum(axis=1)
    row_norms, column_norms = ((np.abs(X) ** reduction.norm_power).sum(axis=1) for X in (A, B))
    return kernel.transform_pairwise(NUMPY_OPERATIONS, values, row_norms[:, None], column_norms)


def _check_norms(kernel: PairwiseKernel, norms: np.ndarray, uses_norms: bool) -> bool:
    """Return whether rows with these norms suit float32; raise `ValueError` if they do not suit float64."""
    max_norm = float(norms.max(initial=0))
    if not uses_norms:
        return is_in_float32_range(max_norm)
    min_norm = float(norms.min(initial=max_norm, where=norms > 0))
    if max_norm and not 1 / MAX_NORMALIZED_NORM < min_norm <= max_norm < MAX_NORMALIZED_NORM:
        raise ValueError(
            f"The {kernel.name} kernel needs squared row norms from {1 / MAX_NORMALIZED_NORM:g} to "
            f"{MAX_NORMALIZED_NORM:g}; those of X are from {min_norm:.3g} to {max_norm:.3g}. Rescale X."
        )
    return is_in_float32_range(min_norm, max_norm)


@dataclass(frozen=True)
class ErrorModel:
    """The error bounds of one back end's arithmetic for one kernel and set of rows."""

    kernel: PairwiseKernel
    feature_count: int
    max_row_nnz: int
    max_norm: float
    """The largest norm of a shifted column point."""
    direct_dtypes: frozenset[np.dtype]
    """The precisions in which a distance is not expanded. In float64 the rows must then be unshifted."""
    band_terms: int | None
    """The length of the float32 bands, or None for any order of summation."""
    starts_from_norms: bool
    uses_norms: bool
    is_in_float32_range: bool

    @classmethod
    def from_norms(
        cls,
        kernel: PairwiseKernel,
        norms: np.ndarray,
        *,
        feature_count: int,
        max_row_nnz: int,
        direct_dtypes: frozenset[np.dtype],
        band_terms: int | None = None,
        starts_from_norms: bool = False,
    ) -> Self:
        """Return the model of the training operator of shifted rows with these norms."""
        max_norm = float(norms.max(initial=0))
        operands = [operand for node in kernel.trace_transform().list_nodes() for operand in node.operands]
        constants = [abs(operand) for operand in operands if isinstance(operand, float)]
        max_entry = abs(kernel.compute_diagonal(np.array([max_norm]))[0])
        uses_norms = kernel.uses_norms
        is_in_range = _check_norms(kernel, norms, uses_norms) and is_in_float32_range(max_entry, *constants)
        return cls(
            kernel,
            feature_count,
            max_row_nnz,
            max_norm,
            direct_dtypes,
            band_terms,
            starts_from_norms,
            uses_norms,
            is_in_range,
        )

    def with_new_rows(self, norms: np.ndarray, max_row_nnz: int) -> Self:
        """Return the model of the cross operator whose shifted rows have these norms."""
        is_in_range = _check_norms(self.kernel, norms, self.uses_norms) and self.is_in_float32_range
        if is_in_range and not self.kernel.reduction.is_distance:
            is_in_range = is_in_float32_range(abs(self.kernel.compute_diagonal(norms.max(initial=0, keepdims=True))[0]))
        return replace(self, max_row_nnz=max(self.max_row_nnz, max_row_nnz), is_in_float32_range=is_in_range)

    def bound_reduction_error(self, dtype: np.dtype, norms: float | np.ndarray) -> ReductionError:
        """Return the error of the reduction between rows with these norms and any other row."""
        reduction = self.kernel.reduction
        u = UNIT_ROUNDOFF[dtype]
        is_direct = dtype == EXTENDED or dtype in self.direct_dtypes
        if is_direct and reduction.is_distance:
            return self._bound_direct_error(dtype, norms)
        if dtype != FLOAT32 or is_direct or self.band_terms is None:
            if reduction.is_distance:
                return _bound_expanded_error(reduction, self.max_row_nnz, norms, u)
            return ReductionError(0.0, (self.max_row_nnz + 4) * u)
        band_count = ceil(self.max_row_nnz / self.band_terms)
        band_error = (min(self.max_row_nnz, self.band_terms) + 6) * u
        norm_error = (self.max_row_nnz + 3) * UNIT_ROUNDOFF[FLOAT64]  # norms are summed in float64, then rounded
        if not reduction.is_distance:
            return ReductionError(0.0, band_error + band_count * u + norm_error)
        outer_error = (2 * band_count + 2) * u + norm_error
        absolute_error = (band_error + outer_error) * _get_norm_factor(reduction) * norms
        partial_sum_error = 2 * self.max_row_nnz * u if self.starts_from_norms else 0.0
        return ReductionError(absolute_error, band_error + 2 * outer_error + partial_sum_error)

    def _bound_direct_error(self, dtype: np.dtype, norms: float | np.ndarray) -> ReductionError:
        u = UNIT_ROUNDOFF[dtype]
        sum_error = (min(self.feature_count, 2 * self.max_row_nnz) + 6) * u  # a difference has both rows' terms
        if dtype != FLOAT32:
            return ReductionError(0.0, sum_error)
        if self.kernel.reduction is Reduction.SQUARED_EUCLIDEAN:
            # 3, not 2, covers the second-order term 4u²A and the float64 rounding of the shift.
            return ReductionError(
                3 * u * norms / SQUARED_DISTANCE_SPLIT, sum_error + (2 * SQUARED_DISTANCE_SPLIT + 3) * u
            )
        return ReductionError(4 * u * norms, sum_error + 2 * u)

    def bound_entry_error(self, dtype: np.dtype) -> float:
        """Return `Gram.bound_entry_error`, which is infinite if the rows are outside the range of the precision."""
        if dtype == FLOAT32 and not self.is_in_float32_range:
            return inf
        error = self.bound_reduction_error(dtype, self.max_norm)
        return float(self.kernel.bound_entry_error(error, UNIT_ROUNDOFF[dtype]))

    def compute_bounded_matmat(
        self,
        evaluator: Gram,
        row_norms: np.ndarray,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray,
        dtype: np.dtype,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `Gram.matmat_with_error_bound` through `evaluator.matmat`. `row_norms` are the norms of `rows`.

        If the kernel bounds its relative error, one more output computes each row's M = Σ|β|K, to which the error is
        proportional. With S = Σ|β|, Jensen's inequality bounds the mean decay: Σ|β|K (-ln K) <= M ln(S / M).
        """
        u = UNIT_ROUNDOFF[dtype]
        is_in_range = dtype != FLOAT32 or self.is_in_float32_range
        if not is_in_range or self.kernel.bound_relative_error(ReductionError(0.0, 0.0), u, 1.0) is None:
            return Gram.compute_bounded_matmat(evaluator, evaluator, rows, columns, coefficients, dtype)
        magnitudes = np.abs(coefficients).max(axis=0, keepdims=True)
        magnitude_sum = evaluator.sum_column_values(magnitudes)
        products = evaluator.matmat(rows, columns, np.concatenate([coefficients, magnitudes]), dtype)
        underflow_error = len(columns) * float(np.finfo(dtype.type).tiny) + 1e-300
        omitted_error = magnitude_sum * NEGLIGIBLE_ENTRY.get(dtype, NEGLIGIBLE_ENTRY[FLOAT64]) + underflow_error
        absolute_sums = products[-1] + omitted_error
        mean_decay = np.log(np.maximum(magnitude_sum / absolute_sums, e))
        with np.errstate(over="ignore", invalid="ignore"):
            entry_errors = self.kernel.bound_relative_error(self.bound_reduction_error(dtype, row_norms), u, mean_decay)
            relative_errors = entry_errors + evaluator.bound_summation_error(len(columns), dtype)
            # The second factor covers the error of M itself and the higher orders, while the first order is small.
            errors = absolute_sums * relative_errors * (1 + 4 * relative_errors) + omitted_error
        if not (is_small := relative_errors < MAX_USEFUL_ENTRY_ERROR).all():
            errors = np.where(is_small, errors, np.abs(products[:-1]).max(axis=0) + magnitude_sum)
        return products[:-1], errors
