"""The solve-certify-refine loop, for every loss and solver."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched

from representer._certificate.box_qp import bound_box_gap
from representer._certificate.box_scores import bound_block_sums, share_box_scores, update_box_scores
from representer._certificate.functions import FunctionSpace, KernelExpansion, NystromExpansion, RkhsFunction
from representer._certificate.result import BoundedScores, DualityGapBound
from representer._certificate.smooth import bound_smooth_gap, bound_smooth_gap_in_one_pass, bound_smooth_gaps
from representer._gram.operator import FLOAT64
from representer._objective.forms import Objective
from representer._objective.problem import Problem
from representer._runtime.progress import ProgressMonitor
from representer._solvers.base import Solver, SolverOptions, SolverResult, SolverStatus, WarmStart
from representer._solvers.selection import select_solver

MIN_GAP_REDUCTION = 0.8  # a float64 attempt that reduces the gap by less has reached the limit of the precision
# Sums that are shared among functions, or taken over whole blocks, have a coarser error bound than separate ones.
MIN_SHARED_SUM_TOL = 1e-7
MAX_BLOCK_ENTRY_ERROR = 1e-11
# The certificates of a path share passes over K. More outputs than this cost more than the entries that they save.
MAX_SHARED_CERTIFICATES = 10
BYTES_PER_PENDING_COEFFICIENT = 1000
# A smooth loss's certificate can take one pass in place of two, with twice the outputs and a less exact dual point.
MIN_ONE_PASS_FLOPS = 1e8
ONE_PASS_OUTPUT_FLOPS = 4


@dataclass(frozen=True)
class Solution:
    """A solver's result with its certificate."""

    result: SolverResult
    gap_bound: DualityGapBound
    status: SolverStatus
    """CONVERGED if the certificate meets `tol`, and otherwise the reason why it does not."""

    @property
    def max_relative_gap(self) -> float:
        """The largest relative gap of a subproblem."""
        return float(self.gap_bound.relative_gaps.max())

    def has_zero_optimum(self, objective: Objective) -> bool:
        """Return whether a ν-SVC or one-class solver has stalled where it cannot tell the optimum from f = 0."""
        has_stalled = self.status in (SolverStatus.PRECISION_LIMIT, SolverStatus.STALLED)
        return has_stalled and objective.can_be_negative and self.max_relative_gap == 1

    def to_warm_start(self, cost_ratio: float = 1.0) -> WarmStart:
        """Return a start for a problem on the same rows, whose kernel may differ."""
        return WarmStart(self.result.coefficients, cost_ratio)


def make_function(space: FunctionSpace, problem: Problem, result: SolverResult) -> RkhsFunction:
    """Return the function that a result's coefficients define."""
    if result.nystrom is None:
        return space.make_expansion(problem, result.coefficients)
    return NystromExpansion(space.gram, problem, result.nystrom.basis, result.nystrom.coefficients, result.coefficients)


def _can_share_sums(space: FunctionSpace, problem: Problem, tol: float) -> bool:
    return not problem.is_one_vs_one and not space.is_linear and tol >= MIN_SHARED_SUM_TOL


def _is_one_pass_faster(space: FunctionSpace, problem: Problem, tol: float) -> bool:
    is_large = problem.row_count**2 * space.gram.flops_per_entry > MIN_ONE_PASS_FLOPS
    has_few_outputs = ONE_PASS_OUTPUT_FLOPS * problem.coefficient_shape[0] < space.gram.flops_per_entry
    return is_large and has_few_outputs and _can_share_sums(space, problem, tol)


def _reuse_box_scores(
    space: FunctionSpace, function: RkhsFunction, result: SolverResult, tol: float, previous: Solution | None
) -> BoundedScores | None:
    """Return scores from the solver's sums or from an earlier certificate, if their error bounds suit `tol`."""
    if not isinstance(function, KernelExpansion) or space.is_linear or tol < MIN_SHARED_SUM_TOL:
        return None
    if result.score_dtype is not None and result.kernel_scores is not None:
        is_accurate = result.score_dtype != FLOAT64 or space.gram.bound_entry_error(FLOAT64) < MAX_BLOCK_ENTRY_ERROR
        return bound_block_sums(function, result.kernel_scores, result.score_dtype) if is_accurate else None
    if previous is not None and previous.gap_bound.bounded_scores is not None:
        return update_box_scores(function, previous.result.coefficients, previous.gap_bound.bounded_scores)
    return None


def certify_result(
    space: FunctionSpace,
    problem: Problem,
    result: SolverResult,
    tol: float,
    is_quick: bool = False,
    previous: Solution | None = None,
) -> DualityGapBound:
    """Return a bound on the gap of a result, with its best free intercepts. If `is_quick`, it may be a weak one.

    `previous` is a solution on the same rows and kernel, from whose scores those of the result may follow.
    """
    function = make_function(space, problem, result)
    if problem.has_box_dual:
        scores = _reuse_box_scores(space, function, result, tol, previous)
        return bound_box_gap(function, tol, None if problem.has_free_intercept else result.intercepts, is_quick, scores)
    assert result.intercepts is not None
    is_one_pass = not is_quick and _is_one_pass_faster(space, problem, tol)
    if is_one_pass and isinstance(function, KernelExpansion) and result.kernel_scores is not None:
        return bound_smooth_gap_in_one_pass(function, tol, result.intercepts, result.kernel_scores)
    return bound_smooth_gap(function, tol, result.intercepts, problem.has_free_intercept, is_quick)


def _certify_results(
    space: FunctionSpace, problems: Sequence[Problem], results: Sequence[SolverResult], tol: float
) -> list[DualityGapBound]:
    """Return the bounds of several exact results that are not one-vs-one, from shared passes over K."""
    functions = [
        space.make_expansion(problem, result.coefficients) for problem, result in zip(problems, results, strict=True)
    ]
    if problems[0].has_box_dual:
        all_scores = share_box_scores(functions)
        return [
            bound_box_gap(function, tol, scores=scores) for function, scores in zip(functions, all_scores, strict=True)
        ]
    intercepts = [result.intercepts for result in results if result.intercepts is not None]
    return bound_smooth_gaps(functions, tol, intercepts)


def _count_shared_certificates(space: FunctionSpace, problem: Problem, options: SolverOptions) -> int:
    if options.n_centers is not None or not _can_share_sums(space, problem, options.tol):
        return 1
    pending_bytes = BYTES_PER_PENDING_COEFFICIENT * problem.row_count * (problem.n_classes - 1)
    return int(max(1, min(MAX_SHARED_CERTIFICATES, options.memory / pending_bytes)))


def _is_out_of_time(result: SolverResult, monitor: ProgressMonitor) -> bool:
    return result.status == SolverStatus.TIMEOUT and monitor.is_timed_out(result.coefficients.shape[1] ** 2)


def refine_until_certified(
    solver: Solver,
    space: FunctionSpace,
    problem: Problem,
    result: SolverResult,
    gap_bound: DualityGapBound,
    tol: float,
    monitor: ProgressMonitor,
) -> Solution:
    """Solve again with tighter tolerances until the relative gap is at most `tol`.

    Return the iterate with the smallest gap if the deadline passes or the gap stops falling in float64.
    """
    best = solution = Solution(result, gap_bound, SolverStatus.CONVERGED)
    if best.max_relative_gap <= tol:
        return best
    for tolerance in solver.make_tolerance_schedule(problem)[1:]:
        if _is_out_of_time(result, monitor) or result.status == SolverStatus.MAX_ITERATIONS:
            break
        pending = (gap_bound.relative_gaps > tol).nonzero()[0]
        start = replace(result, kernel_scores=gap_bound.kernel_scores, intercepts=gap_bound.intercepts)
        result = solver.refine_result(problem, tolerance, monitor.make_silent_child(), start, pending)
        result = replace(result, iteration_counts=start.iteration_counts + result.iteration_counts)
        # Errors add up from one certificate to the next, so the attempts in float64 are scored anew.
        previous = None if tolerance.dtype == FLOAT64 else solution
        gap_bound = certify_result(space, problem, result, tol, _is_out_of_time(result, monitor), previous)
        solution = Solution(result, gap_bound, SolverStatus.CONVERGED)
        if solution.max_relative_gap <= tol:
            return solution
        has_stalled = solution.max_relative_gap > MIN_GAP_REDUCTION * best.max_relative_gap
        best = min(best, solution, key=lambda candidate: (candidate.max_relative_gap, candidate.gap_bound.primal.sum()))
        if has_stalled and tolerance.relative_gap > 0 and tolerance.dtype == FLOAT64:
            break
    # A solver that has converged by its own, rounded, estimate has met the limit of the precision.
    return replace(best, status=max(result.status, SolverStatus.PRECISION_LIMIT))


def solve_certified_path(
    space: FunctionSpace,
    problems: Sequence[Problem],
    options: SolverOptions,
    monitor: ProgressMonitor,
    warm_start: WarmStart | None = None,
    solver_time_fraction: float = 1.0,
) -> Iterator[Solution]:
    """Yield a solution for each of some problems that differ only in C. Each starts from the one before.

    First attempts stop after `solver_time_fraction` of the remaining time.
    """
    solver = select_solver(space.gram, problems[0], options, len(problems))
    space = replace(space, gram=solver.gram)
    solver_monitor = monitor if solver_time_fraction == 1 else monitor.make_child(1.0, solver_time_fraction)
    attempts = zip(problems, solver.solve_path(problems, solver_monitor, warm_start), strict=True)
    for batch in batched(attempts, _count_shared_certificates(space, problems[0], options), strict=False):
        own_problems, results = zip(*batch, strict=True)
        if len(batch) > 1 and results[-1].status != SolverStatus.TIMEOUT:
            gap_bounds = _certify_results(space, own_problems, results, options.tol)
        else:
            gap_bounds = [
                certify_result(space, problem, result, options.tol, _is_out_of_time(result, monitor))
                for problem, result in batch
            ]
        for (problem, result), gap_bound in zip(batch, gap_bounds, strict=True):
            yield refine_until_certified(solver, space, problem, result, gap_bound, options.tol, monitor)
