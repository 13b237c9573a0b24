"""A fit with f restricted to the span of some centers (Williams and Seeger 2001), for any loss."""

import numpy as np

from representer._gram.low_rank import LowRank
from representer._gram.nystrom import NystromBasis, NystromFeatures, count_storable_features
from representer._gram.operator import FLOAT32, FLOAT64, Gram
from representer._gram.repeated import RepeatedRowsGram
from representer._objective.problem import Problem
from representer._runtime.memory_budget import NYSTROM_FEATURES_FRACTION
from representer._runtime.progress import ProgressMonitor
from representer._runtime.thread_pool import get_thread_count, parallel_map
from representer._solvers.base import (
    MAX_FULL_PRECISION_ROWS,
    NystromSolution,
    Solver,
    SolverOptions,
    SolverResult,
    SolverStatus,
    SolverTolerance,
    WarmStart,
)
from representer._solvers.box_qp.proximal_point import solve_proximal_point
from representer._solvers.box_qp.warm_start import make_feasible
from representer._solvers.smooth.newton_cg import (
    SUBSAMPLE_COST_FACTOR,
    FeatureFit,
    NewtonTolerance,
    minimize_newton_cg,
    select_warm_start_rows,
)
from representer._solvers.smooth.newton_system import make_newton_system

RANK_TOLERANCE = 1e-11  # a center at this squared distance from the span of the others would add only rounding errors
CANDIDATES_PER_CENTER = 1.5  # more give a better spread, and cost their number cubed
MIN_SPARE_CANDIDATES = 8
# Features are stored if an entry is more expensive than reading it back, or if the rows are few.
MIN_STORED_ENTRY_FLOPS = 60
MAX_STORED_ROWS_PER_CENTER = 4
# float32 entries suffice if tol, their own error, and its amplification by the whitening are within these limits.
MIN_FLOAT32_TOL = 1e-6
MAX_FLOAT32_ENTRY_ERROR = 1e-2
MAX_FLOAT32_AMPLIFICATION = 2e4
TOL_FRACTION = 0.7
FULL_PRECISION_GAP = 1e-15
SUBSAMPLE_TOLERANCE = NewtonTolerance(1e-3, stop_on_gap=False)


def select_centers(gram: Gram, weights: np.ndarray, count: int, seed: int) -> NystromBasis:
    """Return the rows of a weighted random sample that pivoted Cholesky finds the most independent."""
    rows = gram.first_occurrences if isinstance(gram, RepeatedRowsGram) else np.arange(len(weights))
    weights = weights[rows]
    candidate_count = min(int(CANDIDATES_PER_CENTER * count) + MIN_SPARE_CANDIDATES, len(weights))
    keys = np.random.default_rng(seed).exponential(size=len(weights)) / weights
    candidates = rows[np.sort(np.argpartition(keys, candidate_count - 1)[:candidate_count])]
    return NystromBasis.select_centers(gram, candidates, RANK_TOLERANCE, count)


class NystromSolver(Solver):
    """Solves on the whitened features of one set of centers, which all pairs and all values of C share."""

    def __init__(self, gram: Gram, problem: Problem, options: SolverOptions) -> None:
        assert options.n_centers is not None
        self.gram = gram
        self.options = options
        self.basis = select_centers(gram, problem.sample_costs, options.n_centers, options.seed)
        self.features = self._make_features()

    def _make_features(self) -> LowRank:
        gram, basis = self.gram, self.basis
        rows = np.arange(gram.n_rows)
        rank = len(basis.rows)
        is_storing_faster = (
            gram.flops_per_entry > MIN_STORED_ENTRY_FLOPS or len(rows) <= MAX_STORED_ROWS_PER_CENTER * rank
        )
        with gram.arrays.acquire_device():  # no other thread may take the device's memory in between
            max_rank = count_storable_features(gram, FLOAT64, NYSTROM_FEATURES_FRACTION * self.options.memory)
            # Only stored features let the vectors of conjugate gradients stay on a device.
            if rank <= max_rank and (is_storing_faster or not gram.is_local):
                return basis.store_features(gram, FLOAT64, FLOAT64)[0]
        allows_float32 = (
            self.options.tol > MIN_FLOAT32_TOL
            and len(rows) > MAX_FULL_PRECISION_ROWS
            and gram.bound_entry_error(FLOAT32) < MAX_FLOAT32_ENTRY_ERROR
            and basis.estimate_error_amplification(gram) < MAX_FLOAT32_AMPLIFICATION
        )
        return NystromFeatures(gram, basis, rows, FLOAT32 if allows_float32 else FLOAT64)

    def make_tolerance_schedule(self, problem: Problem) -> list[SolverTolerance]:
        gap = FULL_PRECISION_GAP if problem.row_count <= MAX_FULL_PRECISION_ROWS else TOL_FRACTION * self.options.tol
        dtypes: list[np.dtype] = [FLOAT32, FLOAT64] if self.features.dtype == FLOAT32 else [FLOAT64]
        return [SolverTolerance(gap, dtype) for dtype in dtypes]

    def solve_problem(
        self,
        problem: Problem,
        tolerance: SolverTolerance,
        monitor: ProgressMonitor,
        warm_start: WarmStart | None = None,
    ) -> SolverResult:
        """`warm_start` is not used: a dual point is a worse start than a subsample's weights."""
        features = self.features if tolerance.dtype == FLOAT32 else self.features.to_float64()
        dual = np.zeros(problem.coefficient_shape)
        memory = self.options.memory / min(problem.subproblem_count, get_thread_count())
        monitors = monitor.split_by_weight(problem.pairs.pair_sizes.tolist() if problem.is_one_vs_one else [1])

        def solve_subproblem(index: int) -> tuple[np.ndarray, int, SolverStatus]:
            subproblem, indices = problem.select_pair(index) if problem.is_one_vs_one else (problem, np.s_[:, :])
            own_features = features.subset(np.asarray(indices[1])) if problem.is_one_vs_one else features
            own_monitor = monitors[index]
            if problem.has_box_dual:
                fit, beta = solve_proximal_point(
                    own_features, subproblem, problem.intercept, tolerance.relative_gap, own_monitor, memory
                )
                dual[indices] = make_feasible(beta, subproblem)
                status = SolverStatus.TIMEOUT if own_monitor.is_timed_out() else SolverStatus.CONVERGED
            else:
                newton_tolerance = NewtonTolerance(tolerance.relative_gap, stop_on_gap=True)
                fit, status = _solve_smooth_problem(own_features, subproblem, newton_tolerance, own_monitor, memory)
                dual[indices] = subproblem.summed_loss.compute_negative_gradient(fit.scores).squeeze()
            own_monitor.update_progress(0.95)
            return fit.weights, max(fit.step_count, 1), status

        all_weights, step_counts, statuses = zip(*parallel_map(solve_subproblem, range(len(monitors))), strict=True)
        weights = np.concatenate(all_weights)
        intercepts = np.zeros(len(weights)) if problem.intercept == "none" else weights[:, -1]
        nystrom = NystromSolution(self.basis, self.basis.compute_coefficients(weights[:, : features.rank]))
        return SolverResult(dual, max(statuses), np.array(step_counts), intercepts=intercepts, nystrom=nystrom)


def _solve_smooth_problem(
    features: LowRank, problem: Problem, tolerance: NewtonTolerance, monitor: ProgressMonitor, memory: float
) -> tuple[FeatureFit, SolverStatus]:
    system = make_newton_system(features, problem.intercept, memory)
    fit = FeatureFit.from_zero_weights(problem.summed_loss.output_count, system.features)
    if (rows := select_warm_start_rows(features, problem.labels)) is not None:
        subsample = problem.select_rows(rows, SUBSAMPLE_COST_FACTOR)
        fit, _ = _solve_smooth_problem(
            features.subset(rows), subsample, SUBSAMPLE_TOLERANCE, monitor.make_silent_child(), memory
        )
        fit.scores = system.features.matvec(fit.weights)
    return fit, minimize_newton_cg(system, problem.summed_loss, fit, tolerance, monitor)
