"""The solver of a two-class problem with a box-constrained dual."""

from dataclasses import replace
from math import inf

import numpy as np

from representer._gram.operator import FLOAT32, FLOAT64, Gram
from representer._numerics.compensated import remove_sum_residual
from representer._objective.problem import Problem
from representer._runtime.cost_model import MIN_CACHED_ENTRY_FLOPS
from representer._runtime.memory_budget import ON_DEMAND_ROW_CACHE_FRACTION, ROW_CACHE_FRACTION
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
from representer._solvers.box_qp.decomposition import Decomposition
from representer._solvers.box_qp.parameters import DEFAULT_PARAMETERS, DecompositionParameters, adapt_to_row_cache
from representer._solvers.box_qp.proximal_point import solve_proximal_point
from representer._solvers.box_qp.resident_block import has_resident_block
from representer._solvers.box_qp.state import DualState
from representer._solvers.box_qp.warm_start import fill_in_order, make_feasible, rescale_warm_start

# The first attempt leaves part of tol for the certificate's rounding terms. Long float32 sums of expensive
# entries drift further, and there one more iteration costs far less than a second certificate.
FIRST_TOL_FRACTION = 0.95
FIRST_TOL_FRACTION_IF_CACHED = 0.6
FIRST_TOL_FRACTION_IF_TARGETS = 0.4  # regression and nu have more free variables, and no margin offset
SECOND_TOL_FACTOR = 0.85
FLOAT64_TOL_FRACTIONS = (0.4, 0.25, 0.2)
MARGIN_OFFSET_TOL_FRACTION = 1 / 16
# At full precision, the smallest offset that the certificate accepts disturbs the solution least.
FULL_PRECISION_MARGIN_OFFSETS = (0.0, 1e-12, 1e-9, 1e-7)
MAX_MARGIN_OFFSET_TOL_FRACTION = 1 / 3

# Newton's method on features costs about 16·rows·rank² flops. If rank² > 50·rows the decomposition method is often
# faster, so it first gets half of that.
MIN_SQUARED_RANK_PER_ROW = 50
DECOMPOSITION_TRIAL_FLOPS = 8

# Under nu, a cold start ranks the rows by the solution of a subsample. A larger one ranks better and costs more.
MIN_SUBSAMPLED_ROWS = 2000
SUBSAMPLE_DIVISOR = 8
SUBSAMPLE_GAP = 0.03


class BoxQPSolver(Solver):
    """The decomposition method. For a kernel with few explicit features, it starts from a proximal-point solution."""

    def __init__(
        self,
        gram: Gram,
        problem: Problem,
        options: SolverOptions,
        parameters: DecompositionParameters = DEFAULT_PARAMETERS,
    ) -> None:
        self.options = options
        if problem.target_margins is not None and problem.target_margins.any():
            parameters = replace(parameters, max_cpu_working_set_size=parameters.max_regression_working_set_size)
        self._uncached_gram = gram
        is_expensive = gram.flops_per_entry > MIN_CACHED_ENTRY_FLOPS
        cache_bytes = (ROW_CACHE_FRACTION if is_expensive else ON_DEMAND_ROW_CACHE_FRACTION) * options.memory
        self.gram = gram.with_row_cache(cache_bytes)
        self._block_memory = options.memory if self.gram is gram else options.memory - cache_bytes
        self.solver_gram = make_solver_gram(self.gram, problem)
        is_resident = is_expensive and has_resident_block(self.solver_gram, problem.box_qp.diagonal)
        self.parameters = adapt_to_row_cache(parameters) if is_resident else parameters
        self.is_centered = problem.has_free_intercept and self.solver_gram is not self.gram

    def make_tolerance_schedule(self, problem: Problem) -> list[SolverTolerance]:
        tol = self.options.tol
        # The offset serves a loss with a kink, and its cost is known only for target margins of 1.
        uses_offset = problem.target_margins is None and not len(problem.box_qp.diagonal)
        offset = MARGIN_OFFSET_TOL_FRACTION * tol if uses_offset else 0.0
        if problem.row_count <= MAX_FULL_PRECISION_ROWS:
            max_offset = MAX_MARGIN_OFFSET_TOL_FRACTION * tol
            offsets = [*FULL_PRECISION_MARGIN_OFFSETS, offset, max_offset] if uses_offset else [0.0, 0.0]
            return [SolverTolerance(0.0, FLOAT64, offset) for offset in offsets if offset <= max_offset]
        is_expensive = self.solver_gram.flops_per_entry > MIN_CACHED_ENTRY_FLOPS
        first_gap = tol * (FIRST_TOL_FRACTION_IF_CACHED if is_expensive else FIRST_TOL_FRACTION)
        if problem.target_margins is not None:
            first_gap = tol * FIRST_TOL_FRACTION_IF_TARGETS
        first_dtype = FLOAT32 if self.solver_gram.supports_float32() else FLOAT64
        return [
            SolverTolerance(first_gap, first_dtype, offset),
            SolverTolerance(SECOND_TOL_FACTOR * first_gap, first_dtype, offset),
            *(SolverTolerance(fraction * tol, FLOAT64, offset) for fraction in FLOAT64_TOL_FRACTIONS),
        ]

    def solve_problem(
        self,
        problem: Problem,
        tolerance: SolverTolerance,
        monitor: ProgressMonitor,
        warm_start: WarmStart | None = None,
    ) -> SolverResult:
        row_count = problem.row_count
        if warm_start is None and problem.nu is not None and row_count > MIN_SUBSAMPLED_ROWS:
            beta, kernel_scores = self._start_from_subsample(problem, tolerance, monitor.make_silent_child())
        else:
            beta, kernel_scores = self._make_initial_point(problem, tolerance, warm_start)
        decomposition = self._start_decomposition(problem, tolerance, beta, kernel_scores)
        is_warm = warm_start is not None and bool(beta.any())
        is_far_from_solution = warm_start is None or warm_start.cost_ratio != 1
        is_large = row_count > self.parameters.max_cpu_working_set_size
        allows_newton = problem.nu is None and self.options.max_steps is None
        features = self.solver_gram.get_features() if is_large and is_far_from_solution and allows_newton else None

        max_flops = inf
        if features is not None and row_count >= 2 * features.rank:
            is_wide = features.rank**2 > MIN_SQUARED_RANK_PER_ROW * row_count
            max_flops = DECOMPOSITION_TRIAL_FLOPS * row_count * features.rank**2 if is_wide else 0
        elif not beta.any() and self._should_grow_subsets(row_count):
            decomposition.solve_growing_subsets(monitor.make_silent_child())
        status = decomposition.run_iterations(tolerance.relative_gap, monitor, max_flops, is_warm=is_warm)
        iteration_count = max(decomposition.step_count, 1)

        if features is not None and status == SolverStatus.MAX_ITERATIONS:
            # The solver's features include a penalized intercept.
            intercept = "free" if problem.has_free_intercept else "none"
            fit, proximal_beta = solve_proximal_point(
                features, problem, intercept, tolerance.relative_gap / 2, monitor, self.options.memory
            )
            decomposition = self._start_decomposition(problem, tolerance, make_feasible(proximal_beta, problem), None)
            status = decomposition.run_iterations(tolerance.relative_gap, monitor, is_warm=True)
            iteration_count += fit.step_count + decomposition.step_count

        monitor.update_progress(0.9, decomposition.relative_gap)
        beta = decomposition.state.beta
        kernel_scores = decomposition.state.get_kernel_scores()
        if self.is_centered:
            remove_sum_residual(beta, problem.box_qp.upper_bounds)
            kernel_scores = None
        if kernel_scores is not None:
            kernel_scores = (kernel_scores - compute_intercept_scores(problem, beta))[None]
        return SolverResult(beta[None], status, np.array([iteration_count]), kernel_scores)

    def _start_from_subsample(
        self, problem: Problem, tolerance: SolverTolerance, monitor: ProgressMonitor
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Under nu, return the β that is on its bounds where a subsample's solution has the lowest margins, and Kβ."""
        all_rows = np.arange(problem.row_count)
        sides = [side for side in (all_rows[problem.signs > 0], all_rows[problem.signs < 0]) if len(side)]
        rows = np.sort(np.concatenate([side[::SUBSAMPLE_DIVISOR] for side in sides]))
        subsample = problem.select_rows(rows, SUBSAMPLE_DIVISOR)
        options = replace(self.options, memory=self._block_memory)
        solver = BoxQPSolver(self._uncached_gram.subset(rows), subsample, options, self.parameters)
        result = solver.solve_problem(subsample, replace(tolerance, relative_gap=SUBSAMPLE_GAP), monitor)

        def compute_scores(gram: Gram, columns: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
            support = coefficients.nonzero()[0]
            return gram.matmat(all_rows, columns[support], coefficients[None, support], tolerance.dtype)[0]

        scores = compute_scores(make_solver_gram(self._uncached_gram, problem), rows, result.coefficients[0])
        margins = problem.signs * scores - problem.box_qp.linear
        beta = np.zeros(problem.row_count)
        for side in sides:
            order = side[margins[side].argsort()]
            beta[order] = problem.signs[order] * fill_in_order(problem.box_qp.upper_bounds[order], problem.side_sums[0])
        return beta, compute_scores(self.solver_gram, all_rows, beta)

    def _should_grow_subsets(self, row_count: int) -> bool:
        """A row cache computes whole rows, so subsets save no work where one is used."""
        is_large = row_count > self.parameters.min_subset_count * self.parameters.initial_subset_size
        return is_large and self.solver_gram.flops_per_entry < MIN_CACHED_ENTRY_FLOPS

    def _start_decomposition(
        self, problem: Problem, tolerance: SolverTolerance, beta: np.ndarray, kernel_scores: np.ndarray | None
    ) -> Decomposition:
        state = DualState(self.solver_gram, problem, tolerance, beta, kernel_scores)
        return Decomposition(state, self._block_memory, self.parameters, self.options.max_steps)

    def _make_initial_point(
        self, problem: Problem, tolerance: SolverTolerance, warm_start: WarmStart | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a feasible β and, if they are known, its scores under the solver's operator."""
        if warm_start is None:
            beta = np.zeros(problem.row_count)
            return (beta, beta.copy()) if problem.nu is None else (make_feasible(beta, problem), None)
        previous_beta = warm_start.coefficients[0]
        upper_bounds = problem.box_qp.upper_bounds
        beta = previous_beta.copy()
        factor = rescale_warm_start(beta, upper_bounds, float(warm_start.cost_ratio))
        if warm_start.kernel_scores is None or self.is_centered or (problem.nu and warm_start.cost_ratio != 1):
            return make_feasible(beta, problem), None
        kernel_scores = factor * (warm_start.kernel_scores[0] + compute_intercept_scores(problem, previous_beta))
        is_small = problem.row_count <= self.parameters.max_cpu_working_set_size
        if warm_start.extrapolation_step is None or factor == 1 or is_small:
            return beta, kernel_scores
        is_free = (previous_beta != 0) & (np.abs(beta) < upper_bounds)
        predicted_beta = make_feasible(
            np.where(is_free, previous_beta + warm_start.extrapolation_step[0], beta), problem
        )
        moved = (predicted_beta != beta).nonzero()[0]
        changes = (predicted_beta - beta)[None, moved]
        kernel_scores += self.solver_gram.matmat(np.arange(len(beta)), moved, changes, tolerance.dtype)[0]
        return predicted_beta, kernel_scores
