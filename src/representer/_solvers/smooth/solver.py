"""The solver of a two-class or multinomial problem with a smooth loss."""

from dataclasses import replace
from functools import cached_property
from math import fsum, sqrt

import numpy as np

from representer._gram.features import MatrixFeatures
from representer._gram.low_rank import LowRank
from representer._gram.nystrom import NystromBasis
from representer._gram.operator import FLOAT32, FLOAT64, UNIT_ROUNDOFF, Gram
from representer._gram.triangular_cache import wrap_with_triangular_cache
from representer._objective.problem import Problem
from representer._runtime.memory_budget import TRIANGULAR_CACHE_FRACTION
from representer._runtime.progress import ProgressMonitor
from representer._solvers.base import (
    MAX_FULL_PRECISION_ROWS,
    Solver,
    SolverOptions,
    SolverResult,
    SolverStatus,
    SolverTolerance,
    WarmStart,
    compute_intercept_scores,
    make_solver_gram,
)
from representer._solvers.smooth.dual_recovery import recover_coefficients
from representer._solvers.smooth.newton_cg import FeatureFit, NewtonTolerance, minimize_newton_cg
from representer._solvers.smooth.newton_system import make_newton_system
from representer._solvers.smooth.subspace_newton import SmoothState, SubspaceNewton

# The shares of tol for each attempt; the first two may use float32.
FIRST_TOL_FRACTIONS = (0.9, 0.7)
FLOAT64_TOL_FRACTIONS = (0.5, 0.3, 0.2)
FEATURE_TOL_FRACTION = 0.01  # Newton's method converges quadratically, so the margin costs at most one step
MAX_FLOAT32_NOISE_RATIO = 5  # to tol; the estimate takes every coefficient as large as its cost, and few are


class SmoothSolver(Solver):
    """Newton's method on features where K = Φ Φᵀ is small enough to factorize, and otherwise `SubspaceNewton`."""

    def __init__(self, gram: Gram, problem: Problem, options: SolverOptions) -> None:
        cache = wrap_with_triangular_cache(gram, TRIANGULAR_CACHE_FRACTION * options.memory)
        self.gram = gram if cache is None else cache
        self.options = options if cache is None else replace(options, memory=options.memory - cache.byte_count)
        self.solver_gram = make_solver_gram(self.gram, problem)
        self._problem = problem
        self._feature_fit: FeatureFit | None = None

    @cached_property
    def _features(self) -> LowRank | None:
        gram = self.solver_gram
        features = gram.get_features()
        if features is not None and features.rank <= gram.n_rows:
            return features
        if gram.n_rows > MAX_FULL_PRECISION_ROWS:
            return None
        rows = np.arange(gram.n_rows)
        rank_tolerance = 1e-15 * sqrt(gram.n_rows)  # the rounding error of a pivot
        return MatrixFeatures(NystromBasis.select_centers(gram, rows, rank_tolerance).compute_features(gram, rows))

    @cached_property
    def _subspace_newton(self) -> SubspaceNewton:
        # Centering needs Σβ = 0, which this method reaches only at the end.
        gram = self.gram if self._problem.has_free_intercept else self.solver_gram
        return SubspaceNewton(gram, self._problem.has_free_intercept, self.options)

    def _is_float32_sufficient(self, problem: Problem) -> bool:
        """Whether the gap that float32 rounding alone would cause is well below `tol`."""
        costs = problem.sample_costs
        diagonal = self.gram.diagonal + 1 if problem.has_penalized_intercept else self.gram.diagonal
        score_noise = UNIT_ROUNDOFF[FLOAT32] * np.linalg.norm(costs * diagonal)
        gap = score_noise**2 * (costs**2 @ diagonal)
        return self.gram.supports_float32() and gap < MAX_FLOAT32_NOISE_RATIO * self.options.tol * costs.sum()

    def make_tolerance_schedule(self, problem: Problem) -> list[SolverTolerance]:
        tol = self.options.tol
        if problem.row_count <= MAX_FULL_PRECISION_ROWS:
            return [SolverTolerance(0.0, FLOAT64)]
        if self._features is not None:
            return [SolverTolerance(FIRST_TOL_FRACTIONS[0] * tol, FLOAT64)]
        first_dtype = FLOAT32 if self._is_float32_sufficient(problem) else FLOAT64
        return [
            *(SolverTolerance(fraction * tol, first_dtype) for fraction in FIRST_TOL_FRACTIONS),
            *(SolverTolerance(fraction * tol, FLOAT64) for fraction in FLOAT64_TOL_FRACTIONS),
        ]

    def solve_problem(
        self,
        problem: Problem,
        tolerance: SolverTolerance,
        monitor: ProgressMonitor,
        warm_start: WarmStart | None = None,
    ) -> SolverResult:
        if self._features is not None:
            state, status = self._solve_on_features(self._features, problem, tolerance, monitor)
        else:
            state = self._make_initial_state(problem, tolerance, monitor, warm_start)
            status = self._subspace_newton.run_passes(problem.summed_loss, state, tolerance, monitor)
            if len(state.beta) > 1:  # what all classes have in common is penalized, and changes no probability
                state.beta = state.beta - state.beta.mean(axis=0)
                state.kernel_scores = state.kernel_scores - state.kernel_scores.mean(axis=0)
        kernel_scores = state.kernel_scores - compute_intercept_scores(problem, state.beta)
        intercepts = state.intercepts[:, 0]
        if problem.has_penalized_intercept:
            intercepts = np.array([fsum(beta) for beta in state.beta])
        return SolverResult(state.beta, status, np.array([max(state.iteration_count, 1)]), kernel_scores, intercepts)

    def refine_result(
        self,
        problem: Problem,
        tolerance: SolverTolerance,
        monitor: ProgressMonitor,
        result: SolverResult,
        pending: np.ndarray,
    ) -> SolverResult:
        self._subspace_newton.clear_history()
        return super().refine_result(problem, tolerance, monitor, result, pending)

    def _make_initial_state(
        self, problem: Problem, tolerance: SolverTolerance, monitor: ProgressMonitor, warm_start: WarmStart | None
    ) -> SmoothState:
        method = self._subspace_newton
        if warm_start is None or not warm_start.coefficients.any():
            return method.make_initial_state(problem.summed_loss, monitor)
        beta = warm_start.coefficients
        if warm_start.kernel_scores is None:
            kernel_scores = method.gram.matmat(method.all_rows, method.all_rows, beta, tolerance.dtype)
        else:
            kernel_scores = warm_start.kernel_scores + compute_intercept_scores(problem, beta)
        return SmoothState(beta, kernel_scores, np.zeros((len(beta), 1)))

    def _solve_on_features(
        self, features: LowRank, problem: Problem, tolerance: SolverTolerance, monitor: ProgressMonitor
    ) -> tuple[SmoothState, SolverStatus]:
        """The weights of the previous call are the start, since they need no conversion from coefficients."""
        loss = problem.summed_loss
        system = make_newton_system(features, "free" if problem.has_free_intercept else "none", self.options.memory)
        fit = FeatureFit.from_zero_weights(loss.output_count, system.features)
        if self._feature_fit is not None:
            fit = FeatureFit(self._feature_fit.weights, system.features.matvec(self._feature_fit.weights))
        gap_tolerance = FEATURE_TOL_FRACTION * tolerance.relative_gap
        status = minimize_newton_cg(system, loss, fit, NewtonTolerance(gap_tolerance, gap_tolerance == 0), monitor)
        self._feature_fit = fit
        state = recover_coefficients(self.solver_gram, system, loss, fit, tolerance.relative_gap)
        if problem.has_free_intercept and self.solver_gram is not self.gram:  # centering moved the scores by a constant
            offsets = (
                self.gram.matmat(np.arange(1), np.arange(problem.row_count), state.beta) - state.kernel_scores[:, :1]
            )
            state.kernel_scores = state.kernel_scores + offsets
            state.intercepts = state.intercepts - offsets
        is_full_precision = gap_tolerance == 0 and status == SolverStatus.PRECISION_LIMIT
        return state, SolverStatus.CONVERGED if is_full_precision else status
