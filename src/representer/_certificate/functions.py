"""The function that is being certified, seen from the training rows.

Arrays over the rows have the problem's `coefficient_shape`. Results have one entry for each subproblem.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from representer._certificate.products import (
    BoundedProduct,
    multiply_by_pair,
    multiply_coefficients,
    multiply_in_one_pass,
)
from representer._certificate.result import BoundedScores
from representer._data.chunks import CHUNK_BYTES, Data, estimate_row_bytes, make_batch_slices, take_rows
from representer._gram.nystrom import NystromBasis
from representer._gram.operator import EXTENDED, FLOAT32, FLOAT64, UNIT_ROUNDOFF, Gram
from representer._numerics.linear_weights import LinearWeights, can_store_weights
from representer._objective.problem import Problem

MIN_FLOAT32_PASS_FLOPS = 3e8  # from which a trial on sample rows costs less than float32 can save
ERROR_SAMPLE_ROWS = 64


@dataclass(frozen=True)
class FunctionSpace:
    """Where the functions of a fit lie: the training operator and, under the linear kernel, its rows X[rows]."""

    gram: Gram
    X: Data | None = None
    rows: np.ndarray | None = None

    @property
    def is_linear(self) -> bool:
        """Whether functions are explicit weight vectors."""
        return self.rows is not None

    def select_rows(self, rows: np.ndarray) -> FunctionSpace:
        """Return the space of a subset of the training rows."""
        return FunctionSpace(self.gram.subset(rows), self.X, None if self.rows is None else self.rows[rows])

    def make_expansion(self, problem: Problem, coefficients: np.ndarray) -> KernelExpansion:
        """Return Σ βᵢ K(xᵢ, ·) in the form in which a model with these coefficients predicts."""
        if self.rows is not None and problem.is_one_vs_one and can_store_weights(self.X, len(problem.pairs)):
            return LinearPairExpansion(self.gram, problem, coefficients, self.X, self.rows)
        return KernelExpansion(self.gram, problem, coefficients)


class RkhsFunction(ABC):
    """A function f for each subproblem, and the dual point that came with it, if any."""

    gram: Gram
    problem: Problem
    dual: np.ndarray | None
    support_size: int
    scores_pairs_separately = False
    """Whether a row's score in one pair costs less than its scores in all pairs."""

    def update_scores(self, scores: BoundedScores, is_selected: np.ndarray, dtype: np.dtype) -> None:
        """Compute the selected entries of `scores` in this precision, and perhaps the other entries of their rows."""
        rows = np.flatnonzero(is_selected.any(axis=0))
        if len(rows):
            scores.values[:, rows], scores.errors[:, rows] = self.compute_scores(rows, dtype)
            scores.is_float32[:, rows] = dtype == FLOAT32

    @abstractmethod
    def compute_scores(self, rows: np.ndarray, dtype: np.dtype) -> BoundedProduct:
        """Return f at some rows, and a bound on each row's rounding error."""

    @abstractmethod
    def compute_squared_norms(self, scores: np.ndarray) -> np.ndarray:
        """Return ‖f‖², given f at all rows."""

    @abstractmethod
    def bound_rkhs_distance(self, dual: np.ndarray, rounding_tolerance: float = 0) -> np.ndarray:
        """Return a bound on the distance from f to the function of a dual point.

        Rounding errors may add `rounding_tolerance` to its square, if that saves time.
        """


class KernelExpansion(RkhsFunction):
    """f = Σ βᵢ K(xᵢ, ·) over the training rows."""

    def __init__(self, gram: Gram, problem: Problem, beta: np.ndarray) -> None:
        self.gram = gram
        self.problem = problem
        self.beta = self.dual = beta
        self.support_size = int(np.count_nonzero(beta.any(axis=0)))
        self.scores_pairs_separately = problem.is_one_vs_one and gram.has_block_products

    def update_scores(self, scores: BoundedScores, is_selected: np.ndarray, dtype: np.dtype) -> None:
        if not self.scores_pairs_separately or dtype == EXTENDED:
            super().update_scores(scores, is_selected, dtype)
        elif is_selected.any():
            entries, (values, errors) = multiply_by_pair(self.gram, self.problem, is_selected, self.beta, dtype)
            if len(entries) < np.count_nonzero(is_selected):
                scores.values[is_selected] = scores.errors[is_selected] = 0
            scores.values.put(entries, values)
            scores.errors.put(entries, errors)
            np.copyto(scores.is_float32, dtype == FLOAT32, where=is_selected)

    def compute_scores(self, rows: np.ndarray, dtype: np.dtype) -> BoundedProduct:
        return multiply_coefficients(self.gram, self.problem, rows, self.beta, dtype)

    def compute_squared_norms(self, scores: np.ndarray) -> np.ndarray:
        return self.problem.sum_by_subproblem(self.beta * scores)

    def bound_rkhs_distance(self, dual: np.ndarray, rounding_tolerance: float = 0) -> np.ndarray:
        if dual is self.beta:
            return np.zeros(1)
        return bound_rkhs_norms(self.gram, self.problem, [self.beta - dual], [rounding_tolerance])[0]


class LinearPairExpansion(KernelExpansion):
    """A one-vs-one linear model, as the weights that it predicts with.

    A sum for each class would be huge on columns far from the origin, and only their sum for a pair is not.
    """

    def __init__(self, gram: Gram, problem: Problem, beta: np.ndarray, X: Data, rows: np.ndarray) -> None:
        super().__init__(gram, problem, beta)
        self.scores_pairs_separately = False
        self.X = X
        self.rows = rows
        self.weights, self.weight_errors = self._compute_weights(beta)

    def _compute_weights(self, coefficients: np.ndarray) -> tuple[LinearWeights, np.ndarray]:
        """Return each pair's weights, and a bound on the norm of their error before the final rounding."""
        pairs = self.problem.pairs
        support = np.flatnonzero(coefficients.any(axis=0))
        outputs = pairs.pair_table[:, pairs.labels[support]]
        weights = LinearWeights.from_expansion(
            self.X, self.rows[support], coefficients[:, support], outputs, len(pairs)
        )
        absolute_sums = pairs.sum_by_pair(np.abs(coefficients) * np.sqrt(self.gram.diagonal))
        return weights, (len(support) * UNIT_ROUNDOFF[FLOAT64]) ** 2 * absolute_sums

    def compute_scores(self, rows: np.ndarray, dtype: np.dtype) -> BoundedProduct:
        pairs = self.problem.pairs
        scores = np.empty((pairs.n_classes - 1, len(rows)))
        errors = np.empty(len(rows))
        labels = pairs.labels[rows]
        for label in range(pairs.n_classes):
            positions = (labels == label).nonzero()[0]
            class_weights = self.weights.values[pairs.pair_table[:, label]].T
            for batch in make_batch_slices(len(positions), CHUNK_BYTES // estimate_row_bytes(self.X)):
                X = self.weights.select_columns(take_rows(self.X, self.rows[rows[positions[batch]]])).astype(np.float64)
                term_counts = (X != 0).sum(axis=1).ravel() + 2
                scores[:, positions[batch]] = (X @ class_weights).T
                absolute_sums = (abs(X) @ np.abs(class_weights)).max(axis=1)
                errors[positions[batch]] = UNIT_ROUNDOFF[FLOAT64] * np.multiply(term_counts, absolute_sums)
        return scores, errors + self.weight_errors.max() * np.sqrt(self.gram.diagonal[rows])

    def compute_squared_norms(self, scores: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", self.weights.values, self.weights.values)

    def bound_rkhs_distance(self, dual: np.ndarray, rounding_tolerance: float = 0) -> np.ndarray:
        if dual is self.beta:
            return np.zeros(1)
        differences, errors = self._compute_weights(self.beta - dual)
        return np.linalg.norm(differences.values, axis=1) + errors


def bound_rkhs_norms(
    gram: Gram, problem: Problem, coefficient_arrays: Sequence[np.ndarray], rounding_tolerances: Sequence[float]
) -> list[np.ndarray]:
    """Return a bound on √(δᵀKδ) for each array δ, in float32 if sample rows show it to be within the tolerances."""
    is_large = gram.n_rows**2 * gram.flops_per_entry > MIN_FLOAT32_PASS_FLOPS + gram.latency
    use_float32 = is_large and gram.supports_float32() and min(rounding_tolerances) > 0
    for coefficients, tolerance in zip(coefficient_arrays, rounding_tolerances, strict=True):
        if use_float32:
            cumulative_sizes = np.abs(coefficients).sum(axis=0).cumsum()
            quantiles = np.arange(0.5, ERROR_SAMPLE_ROWS) / ERROR_SAMPLE_ROWS
            sample = np.searchsorted(cumulative_sizes, cumulative_sizes[-1] * quantiles)
            sample_errors = multiply_coefficients(gram, problem, sample, coefficients, FLOAT32)[1]
            use_float32 = cumulative_sizes[-1] * sample_errors.mean() < tolerance
    dtype = FLOAT32 if use_float32 else FLOAT64
    products = multiply_in_one_pass(gram, problem, np.arange(gram.n_rows), coefficient_arrays, dtype)
    return [bound_norms_from_product(problem, *pair) for pair in zip(coefficient_arrays, products, strict=True)]


def bound_norms_from_product(problem: Problem, coefficients: np.ndarray, product: BoundedProduct) -> np.ndarray:
    """Return a bound on √(δᵀKδ) for each subproblem, given δ and Kδ."""
    scores, errors = product
    return np.sqrt(np.maximum(problem.sum_by_subproblem(coefficients * scores + np.abs(coefficients) * errors), 0))


class NystromExpansion(RkhsFunction):
    """f = Σ cⱼ K(zⱼ, ·) over centers, with one row of `coefficients` for each output.

    It is measured against the best function in the span of the centers or, if `is_exact`, in the whole space.
    """

    def __init__(
        self,
        gram: Gram,
        problem: Problem,
        basis: NystromBasis,
        coefficients: np.ndarray,
        dual: np.ndarray | None,
        is_exact: bool = False,
    ) -> None:
        self.gram = gram
        self.problem = problem
        self.basis = basis
        self.coefficients = coefficients
        self.dual = dual
        self.is_exact = is_exact
        self.support_size = len(basis.rows)
        self._center_scores, self._center_errors = gram.matmat_with_error_bound(
            basis.rows, basis.rows, coefficients, FLOAT64
        )

    def _sum_by_subproblem(self, values: np.ndarray) -> np.ndarray:
        return values.sum(axis=1) if self.problem.is_one_vs_one else values.sum().reshape(1)

    def compute_scores(self, rows: np.ndarray, dtype: np.dtype) -> BoundedProduct:
        problem, centers = self.problem, self.basis.rows
        if not problem.is_one_vs_one:
            return self.gram.matmat_with_error_bound(rows, centers, self.coefficients, dtype)
        scores = np.empty((problem.n_classes - 1, len(rows)))
        errors = np.empty(len(rows))
        for label in range(problem.n_classes):
            is_member = problem.labels[rows] == label
            coefficients = self.coefficients[problem.pairs.pair_table[:, label]]
            scores[:, is_member], errors[is_member] = self.gram.matmat_with_error_bound(
                rows[is_member], centers, coefficients, dtype
            )
        return scores, errors

    def compute_squared_norms(self, scores: np.ndarray) -> np.ndarray:
        return self._sum_by_subproblem(self.coefficients * self._center_scores)

    def _evaluate_dual_at_centers(self, dual: np.ndarray) -> BoundedProduct:
        problem = self.problem
        is_support = np.asarray(dual.any(axis=0))
        if not problem.is_one_vs_one:
            support = is_support.nonzero()[0]
            return self.gram.matmat_with_error_bound(self.basis.rows, support, dual[:, support], FLOAT64)
        scores = np.zeros(self.coefficients.shape)
        errors = np.zeros(self.support_size)
        for label in range(problem.n_classes):
            support = (is_support & (problem.labels == label)).nonzero()[0]
            class_scores, class_errors = self.gram.matmat_with_error_bound(
                self.basis.rows, support, dual[:, support], FLOAT64
            )
            scores[problem.pairs.pair_table[:, label]] += class_scores
            errors += class_errors
        return scores, errors

    def bound_rkhs_distance(self, dual: np.ndarray, rounding_tolerance: float = 0) -> np.ndarray:
        dual_scores, dual_errors = self._evaluate_dual_at_centers(dual)
        if self.is_exact:  # ‖f - g‖² = ‖g‖² + ⟨f, f - 2g⟩
            terms = self.coefficients * (self._center_scores - 2 * dual_scores)
            terms += np.abs(self.coefficients) * (self._center_errors + 2 * dual_errors)
            dual_norms = bound_rkhs_norms(self.gram, self.problem, [dual], [0])[0]
            return np.sqrt(np.maximum(dual_norms**2 + self._sum_by_subproblem(terms), 0))
        whitening = self.basis.whitening
        coordinates = np.abs((self._center_scores - dual_scores) @ whitening.T)
        coordinates += np.abs(whitening) @ (dual_errors + self._center_errors)
        return np.sqrt(self._sum_by_subproblem(coordinates**2))
