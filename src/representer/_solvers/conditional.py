"""Smooth losses with a kernel that is only conditionally positive semidefinite."""

from dataclasses import replace

import numpy as np

from representer._gram.conditional import ConditionalGram
from representer._gram.operator import Gram
from representer._objective.problem import Problem
from representer._runtime.progress import ProgressMonitor
from representer._solvers.base import Solver, SolverOptions, SolverResult, SolverTolerance, WarmStart
from representer._solvers.smooth.solver import SmoothSolver


class ConditionalSolver(Solver):
    """Solves on `gram.center_features()`, which is semidefinite for any β, and restates the function with Σβ = 0.

    A smooth solver's iterates do not sum to 0, and only coefficients that do are valid for the kernel itself.
    """

    gram: ConditionalGram

    def __init__(self, gram: Gram, problem: Problem, options: SolverOptions) -> None:
        assert isinstance(gram, ConditionalGram)
        self.gram = gram
        self.centered_solver = SmoothSolver(gram.center_features(), problem, options)

    def make_tolerance_schedule(self, problem: Problem) -> list[SolverTolerance]:
        return self.centered_solver.make_tolerance_schedule(problem)

    def solve_problem(
        self,
        problem: Problem,
        tolerance: SolverTolerance,
        monitor: ProgressMonitor,
        warm_start: WarmStart | None = None,
    ) -> SolverResult:
        warm_start = warm_start and replace(warm_start, kernel_scores=None)  # they are not the centered operator's
        return self._project_result(self.centered_solver.solve_problem(problem, tolerance, monitor, warm_start))

    def refine_result(
        self,
        problem: Problem,
        tolerance: SolverTolerance,
        monitor: ProgressMonitor,
        result: SolverResult,
        pending: np.ndarray,
    ) -> SolverResult:
        start = replace(result, kernel_scores=None)
        return self._project_result(self.centered_solver.refine_result(problem, tolerance, monitor, start, pending))

    def _project_result(self, result: SolverResult) -> SolverResult:
        """The projection moves each output's scores by a constant, which the first row shows."""
        assert result.kernel_scores is not None
        assert result.intercepts is not None
        coefficients = self.gram.project_coefficients(result.coefficients)
        offsets = (
            self.gram.matmat(np.arange(1), np.arange(self.gram.n_rows), coefficients) - result.kernel_scores[:, :1]
        )
        return replace(
            result,
            coefficients=coefficients,
            kernel_scores=result.kernel_scores + offsets,
            intercepts=result.intercepts - offsets[:, 0],
            score_dtype=None,
        )
