"""Newton's method on β with the whole kernel matrix, for small problems with a smooth loss.

With scores s = Kβ + b, the optimum has β = -∇loss(s), and Σβ = 0 under a free intercept. For the loss's Hessian
H = L·Lᵀ, a Newton step needs one Cholesky factor of I + LᵀKL, whose eigenvalues are at least 1 (Rasmussen and Williams
2006, section 3.4.3). Unlike their method, this one keeps a factor for as long as the steps converge quickly.
"""

from dataclasses import dataclass
from functools import cached_property
from math import fsum, inf, log

import numpy as np
from scipy.linalg import blas, lapack

from representer._gram.operator import Gram
from representer._numerics.line_search import find_step_size
from representer._objective.problem import Problem
from representer._runtime.progress import ProgressMonitor
from representer._runtime.thread_pool import raise_if_cancelled
from representer._solvers.base import (
    MAX_FULL_PRECISION_ROWS,
    SolverOptions,
    SolverResult,
    SolverStatus,
    SolverTolerance,
    WarmStart,
    compute_intercept_scores,
)
from representer._solvers.smooth.solver import SmoothSolver
from representer.losses._summed import CertifiableLoss, LossHessian

MAX_SYSTEM_SIZE = 1000  # (classes - 1)·rows; above it, conjugate gradients are faster than a factorization
BYTES_PER_SYSTEM_ENTRY = 24
MAX_COST_TIMES_TRACE = 1e9  # beyond it, Kβ cancels too much, and the method on features is more accurate
MAX_ITERATIONS = 60
MAX_EXTRAPOLATION_RATIO = 2  # of the next step in log C to the last one

# The Newton decrement, relative to the objective, above which a step needs a line search, or the next a new factor;
# below which the solution is exact; and below which a new factor that gains nothing shows that rounding dominates.
LINE_SEARCH_DECREMENT = 1e-3
REFACTOR_DECREMENT = 0.1
CONVERGED_DECREMENT = 1e-22
ROUNDING_DECREMENT = 1e-13
# A factorization costs several steps, so a factor is kept while each step shrinks the decrement by this ratio.
MAX_DECREMENT_RATIO = 0.01
# The trace of LᵀKL bounds the condition number. Up to the maximum, a float32 factor takes half the time and makes a
# step err by less than 1%, which the next step corrects. The minimum keeps the entries far from underflow.
MIN_FLOAT32_TRACE = 1e-6
MAX_FLOAT32_TRACE = 1e5


@dataclass
class _Iterate:
    """β of shape (outputs, rows), and the free intercepts of shape (outputs, 1)."""

    beta: np.ndarray
    intercepts: np.ndarray
    step_count: int = 0


class DenseNewtonSolver(SmoothSolver):
    """Solves small problems by this module's method, and leaves the others, and any failure, to `SmoothSolver`."""

    def __init__(self, gram: Gram, problem: Problem, options: SolverOptions) -> None:
        super().__init__(gram, problem, options)
        system_size = (problem.n_classes - 1) * problem.row_count
        self._is_small = (
            problem.row_count <= MAX_FULL_PRECISION_ROWS
            and system_size <= MAX_SYSTEM_SIZE
            and BYTES_PER_SYSTEM_ENTRY * system_size**2 <= options.memory
            and self.solver_gram.get_features() is None
        )
        self._solutions: list[tuple[float, _Iterate]] = []
        """The last two solutions, each with the logarithm of its first cost."""

    @cached_property
    def _kernel_matrix(self) -> np.ndarray:
        rows = np.arange(self.gram.n_rows)
        return self.solver_gram.compute_block(rows, rows)

    def solve_problem(
        self,
        problem: Problem,
        tolerance: SolverTolerance,
        monitor: ProgressMonitor,
        warm_start: WarmStart | None = None,
    ) -> SolverResult:
        if self._is_small and problem.sample_costs @ np.abs(self.solver_gram.diagonal) < MAX_COST_TIMES_TRACE:
            K = self._kernel_matrix
            iterate = self._make_initial_iterate(problem, warm_start)
            if _run_newton_steps(K, problem.summed_loss, iterate, problem.has_free_intercept, monitor):
                self._solutions = [*self._solutions[-1:], (log(problem.sample_costs[0]), iterate)]
                beta = iterate.beta.copy()
                intercepts = iterate.intercepts[:, 0].copy()
                if problem.has_penalized_intercept:
                    intercepts = np.array([fsum(output) for output in beta])
                kernel_scores = beta @ K - compute_intercept_scores(problem, beta)
                step_counts = np.array([iterate.step_count])
                return SolverResult(beta, SolverStatus.CONVERGED, step_counts, kernel_scores, intercepts)
        return super().solve_problem(problem, tolerance, monitor, warm_start)

    def _make_initial_iterate(self, problem: Problem, warm_start: WarmStart | None) -> _Iterate:
        """Along a path, scores are nearly linear in log C. A start that is worse than zero is not used."""
        zero = _Iterate(np.zeros(problem.coefficient_shape), np.zeros((problem.coefficient_shape[0], 1)))
        if self._solutions:
            first_log_cost, first = self._solutions[0]
            last_log_cost, last = self._solutions[-1]
            ratio = 0.0
            if first_log_cost != last_log_cost:
                ratio = (log(problem.sample_costs[0]) - last_log_cost) / (last_log_cost - first_log_cost)
                ratio = min(max(ratio, -1), MAX_EXTRAPOLATION_RATIO)
            start = _Iterate(
                last.beta + ratio * (last.beta - first.beta),
                last.intercepts + ratio * (last.intercepts - first.intercepts),
            )
        elif warm_start is not None:
            start = _Iterate(warm_start.coefficients.copy(), zero.intercepts.copy())
            if problem.has_free_intercept:
                start.beta -= start.beta.mean(axis=1, keepdims=True)
        else:
            return zero
        start_value = _compute_objective(problem.summed_loss, start, start.beta @ self._kernel_matrix)
        return start if start_value < problem.summed_loss.compute_value(zero.beta) else zero


def _compute_objective(loss: CertifiableLoss, iterate: _Iterate, kernel_scores: np.ndarray) -> float:
    return loss.compute_value(kernel_scores + iterate.intercepts) + float(np.vdot(iterate.beta, kernel_scores)) / 2


def _factor_loss_hessian(hessian: LossHessian) -> np.ndarray:
    """Return L of shape (outputs, rank, rows), with L·Lᵀ the Hessian of each row."""
    roots = np.sqrt(hessian.weights)
    if hessian.rank_one_factor is None:
        return roots[:, None]
    # The Hessian is diag(roots)·(I - u·uᵀ)·diag(roots) for a unit vector u ≥ 0. All but the last column of the
    # Householder reflection that maps u to the last axis are a basis of the complement of u.
    reflector = roots / np.sqrt(hessian.weights.sum(axis=0))
    reflector[-1] += 1
    basis = np.eye(len(roots), len(roots) - 1)[:, :, None] - reflector[:, None] * (reflector[:-1] / reflector[-1])
    return roots[:, None] * basis


class _NewtonFactor:
    """Solves δ + H·(Kδ + δb) = residual, and Σδ = a given value under a free intercept, for a fixed H."""

    def __init__(self, K: np.ndarray, hessian: LossHessian, has_free_intercept: bool) -> None:
        self.has_free_intercept = has_free_intercept
        self.root = _factor_loss_hessian(hessian)
        output_count, rank, row_count = self.root.shape
        trace = hessian.diagonal.sum(axis=0) @ K.diagonal()
        dtype = np.float32 if MIN_FLOAT32_TRACE < trace < MAX_FLOAT32_TRACE else np.float64
        columns = self.root.reshape(output_count, rank * row_count).astype(dtype)
        matrix = blas.get_blas_funcs("gemm", dtype=dtype)(1, columns, columns, trans_a=True).T
        matrix.reshape(rank, row_count, rank, row_count)[...] *= K.astype(dtype, copy=False)[:, None]
        matrix.ravel()[:: len(matrix) + 1] += 1
        factorize = lapack.get_lapack_funcs("potrf", dtype=dtype)
        self.factor, error_code = factorize(matrix.T, lower=True, overwrite_a=True, clean=False)
        if error_code:
            raise np.linalg.LinAlgError("I + LᵀKL is not positive definite.")
        self.solve_triangular = blas.get_blas_funcs("trsv", dtype=dtype)
        if has_free_intercept:
            solutions = [self.solve_triangular(self.factor, column, lower=True) for column in columns]
            self.intercept_columns = np.array(solutions, np.float64)
            schur_complement = self.intercept_columns @ self.intercept_columns.T
            # Softmax ignores a constant in all outputs. Penalizing it makes the matrix definite, and changes no step.
            if output_count > 1:
                schur_complement += schur_complement.trace() / output_count**2
            self.inverse_schur_complement = np.linalg.inv(schur_complement)

    def solve(
        self, residual: np.ndarray, kernel_residual: np.ndarray, sum_change: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return δ and δb. `kernel_residual` is K times `residual`, and `sum_change` the required Σδ."""
        right_side = np.einsum("kri,ki->ri", self.root, kernel_residual)
        solution = self.solve_triangular(self.factor, right_side.ravel(), lower=True)
        intercept_step = np.zeros(len(residual))
        if self.has_free_intercept:
            excess = residual.sum(axis=1) - sum_change - self.intercept_columns @ solution
            intercept_step = self.inverse_schur_complement @ excess
            solution = solution + intercept_step @ self.intercept_columns
        solution = self.solve_triangular(self.factor, solution, lower=True, trans=1)
        step = residual - np.einsum("kri,ri->ki", self.root, solution.reshape(right_side.shape))
        return step, intercept_step[:, None]


def _run_newton_steps(
    K: np.ndarray, loss: CertifiableLoss, iterate: _Iterate, has_free_intercept: bool, monitor: ProgressMonitor
) -> bool:
    """Improve `iterate` in place, and return whether it is as near the optimum as float64 allows."""
    kernel_scores = iterate.beta @ K
    factor = None
    objective = previous_decrement = inf
    for _ in range(MAX_ITERATIONS):
        raise_if_cancelled()
        if monitor.is_timed_out():
            return False
        scores = kernel_scores + iterate.intercepts
        residual = loss.compute_negative_gradient(scores) - iterate.beta
        is_new_factor = factor is None
        if factor is None:
            objective = _compute_objective(loss, iterate, kernel_scores)
            hessian = loss.compute_hessian(scores)
            if not hessian.weights.any():  # the loss is linear at every row, as DWD is at zero
                hessian = LossHessian(loss.typical_curvature * loss.sample_costs[None])
            try:
                factor = _NewtonFactor(K, hessian, has_free_intercept)
            except np.linalg.LinAlgError:  # K is indefinite
                return False
        step, intercept_step = factor.solve(residual, residual @ K, -iterate.beta.sum(axis=1))
        kernel_step = step @ K
        score_step = kernel_step + intercept_step
        decrement = float(np.vdot(residual, score_step))
        if not -ROUNDING_DECREMENT * objective < decrement < inf:
            return False
        step_size = 1.0
        if decrement > LINE_SEARCH_DECREMENT * objective:
            linear = float(np.vdot(iterate.beta, kernel_step))
            step_size = find_step_size(loss, scores, score_step, linear, float(np.vdot(step, kernel_step)), decrement)
        iterate.beta += step_size * step
        iterate.intercepts += step_size * intercept_step
        iterate.step_count += 1
        kernel_scores += step_size * kernel_step

        decrement = abs(decrement)
        is_at_rounding_level = is_new_factor and previous_decrement / 4 < decrement < ROUNDING_DECREMENT * objective
        # The error after this step is the next decrement, which falls by about the same ratio.
        next_decrement = decrement * min(decrement / previous_decrement, 1) if previous_decrement < inf else decrement
        if next_decrement <= CONVERGED_DECREMENT * objective or is_at_rounding_level:
            return True
        is_slow = not is_new_factor and decrement > MAX_DECREMENT_RATIO * previous_decrement
        if is_slow or decrement > REFACTOR_DECREMENT * objective:
            factor = None
        previous_decrement = decrement
    return False
