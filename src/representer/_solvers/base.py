"""The `Solver` interface, with its inputs and its result."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from representer._gram.intercept import InterceptAugmentedGram
from representer._gram.nystrom import NystromBasis
from representer._gram.operator import Gram
from representer._objective.problem import Problem
from representer._runtime.progress import ProgressMonitor

# Problems of up to this many distinct rows are solved as far as float64 allows, which the manual promises.
MAX_FULL_PRECISION_ROWS = 500


class SolverStatus(IntEnum):
    """Why a solver stopped. A problem of several parts has the largest status of its parts."""

    CONVERGED = 0
    """The solver's own estimate of the gap met its tolerance."""
    PRECISION_LIMIT = 1
    """Rounding errors are as large as the remaining violations."""
    STALLED = 2
    """Iterations no longer reduce the gap at a useful rate."""
    MAX_ITERATIONS = 3
    TIMEOUT = 4


@dataclass(frozen=True)
class SolverOptions:
    """The settings of one fit that a solver reads."""

    tol: float
    memory: float
    """In bytes."""
    seed: int = 0
    n_centers: int | None = None
    max_steps: int | None = None
    """A limit on the SMO steps of one attempt at a two-class problem."""


@dataclass(frozen=True)
class SolverTolerance:
    """How far one attempt solves."""

    relative_gap: float
    """0 means as far as float64 allows."""
    dtype: np.dtype
    """The precision of kernel entries."""
    margin_offset: float = 0.0
    """A hinge solver targets margins of 1 + offset. That adds at most 2·offset to the relative gap, and keeps the
    rows on the margin from a loss that a large C would magnify."""


@dataclass(frozen=True)
class WarmStart:
    """The coefficients of an earlier solution on the same rows. They need not be feasible."""

    coefficients: np.ndarray
    cost_ratio: float = 1.0
    """The new C over the earlier C."""
    kernel_scores: np.ndarray | None = None
    """K times the coefficients, if it is known. The coefficients must then be feasible for the earlier C."""
    extrapolation_step: np.ndarray | None = None
    """The change of the coefficients that the last two solutions of a path predict."""


@dataclass(frozen=True)
class NystromSolution:
    """A function in the span of some centers, with one row of `coefficients` for each output."""

    basis: NystromBasis
    coefficients: np.ndarray


@dataclass(frozen=True)
class SolverResult:
    """An uncertified solution. Arrays over the rows have the problem's `coefficient_shape`."""

    coefficients: np.ndarray
    """The dual point. Unless `nystrom` is set, it also holds the coefficients of f."""
    status: SolverStatus
    iteration_counts: np.ndarray
    """One for each subproblem."""
    kernel_scores: np.ndarray | None = None
    """f on the rows as the solver tracked it, with the rounding errors of all its updates."""
    intercepts: np.ndarray | None = None
    """One for each output. None leaves it to the certificate to derive them."""
    score_dtype: np.dtype | None = None
    """If `kernel_scores` were summed once from the final coefficients: the precision of the entries of K."""
    nystrom: NystromSolution | None = None


class Solver(ABC):
    """Solves problems that share their rows and labels and differ in C. It may reuse work from call to call."""

    gram: Gram
    """The operator for the certificate. It may share a row cache with the solver."""

    @abstractmethod
    def make_tolerance_schedule(self, problem: Problem) -> list[SolverTolerance]:
        """Return the tolerance of the first attempt, and of each further one should the certificate reject it."""

    @abstractmethod
    def solve_problem(
        self,
        problem: Problem,
        tolerance: SolverTolerance,
        monitor: ProgressMonitor,
        warm_start: WarmStart | None = None,
    ) -> SolverResult:
        """Iterate until the tolerance is met, the deadline passes, or no progress is possible."""

    def refine_result(
        self,
        problem: Problem,
        tolerance: SolverTolerance,
        monitor: ProgressMonitor,
        result: SolverResult,
        pending: np.ndarray,
    ) -> SolverResult:
        """Continue from a result whose `kernel_scores` are accurate. Only the subproblems in `pending` need work."""
        return self.solve_problem(
            problem, tolerance, monitor, WarmStart(result.coefficients, 1.0, result.kernel_scores)
        )

    def solve_path(
        self, problems: Sequence[Problem], monitor: ProgressMonitor, warm_start: WarmStart | None = None
    ) -> Iterator[SolverResult]:
        """Yield the first attempt at each problem. `warm_start` is for the first, and each starts the next."""
        results: list[SolverResult] = []
        for index, problem in enumerate(problems):
            if results:
                warm_start = extrapolate_path(problems[index - len(results) : index + 1], results)
            result = self.solve_problem(problem, self.make_tolerance_schedule(problem)[0], monitor, warm_start)
            results = [*results[-1:], result]
            yield result


# Variables that leave their bounds bend the path, so the full linear step overshoots.
EXTRAPOLATION_FRACTION = 0.8
MAX_EXTRAPOLATED_COST_RATIO = 2


def extrapolate_path(problems: Sequence[Problem], results: Sequence[SolverResult]) -> WarmStart:
    """Return a start for the last of `problems`, from the results of the one or two before it.

    While the same variables stay free, a box-constrained solution is linear in C (Hastie et al. 2004).
    """
    costs = [problem.sample_costs[0] for problem in problems]
    cost_ratio = costs[-1] / costs[-2]
    step = None
    is_increasing = len(results) == 2 and costs[0] < costs[1] < costs[2]
    if problems[0].has_box_dual and is_increasing and cost_ratio < MAX_EXTRAPOLATED_COST_RATIO:
        step_ratio = (costs[2] - costs[1]) / (costs[1] - costs[0])
        step = (results[1].coefficients - results[0].coefficients) * (EXTRAPOLATION_FRACTION * step_ratio)
    return WarmStart(results[-1].coefficients, cost_ratio, results[-1].kernel_scores, step)


def make_solver_gram(gram: Gram, problem: Problem) -> Gram:
    """Return the operator under which a solver sees no intercept but a free one: K centered, or K + 1."""
    if problem.has_penalized_intercept:
        return InterceptAugmentedGram(gram)
    # Centering changes the scores by a constant only while Σβ = 0.
    is_one_class = problem.nu is not None and problem.box_qp.constraint_count == 1
    return gram.center_features() if problem.has_free_intercept and not is_one_class else gram


def compute_intercept_scores(problem: Problem, coefficients: np.ndarray) -> np.ndarray | float:
    """Return what the solver's K + 1 adds to the scores of one subproblem under a penalized intercept."""
    return coefficients.sum(axis=-1, keepdims=True) if problem.has_penalized_intercept else 0.0
