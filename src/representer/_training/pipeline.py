"""The one fit pipeline: dataset, kernel, Gram operator, certified solution, calibration, model."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from representer._certificate.functions import FunctionSpace
from representer._gram.conditional import ConditionalGram
from representer._gram.diagnostics import detect_degeneracy, make_indefinite_error
from representer._gram.factory import make_training_gram
from representer._gram.operator import Gram
from representer._model.record import FittedModel
from representer._objective.forms import Objective
from representer._objective.problem import Problem
from representer._runtime.memory_budget import MIB
from representer._runtime.progress import ProgressMonitor
from representer._solvers.base import SolverStatus, WarmStart
from representer._training.calibration import calibrate_scores
from representer._training.config import FitConfig
from representer._training.dataset import Dataset, TrainingData
from representer._training.deadline import solve_before_deadline
from representer._training.model_builder import build_fitted_model, make_warm_start
from representer._training.refinement import Solution, solve_certified_path
from representer.kernels import Kernel

# Measured peaks, in float64 values; docs/scale.md states them.
VALUES_PER_ROW = 20
VALUES_PER_BOX_COEFFICIENT = 8
VALUES_PER_SMOOTH_COEFFICIENT = 24
VALUES_PER_SQUARED_CENTER = 10
MAIN_FIT_TIME_FRACTION = 0.6  # of max_time, if Platt scaling follows: rough folds harm less than a rough model
MAX_NEGATIVE_NORM_FRACTION = 1e-4  # of the loss; a more negative βᵀKβ is not a rounding error

ZERO_OPTIMUM_MESSAGES = {
    "classification": "nu={nu:g} is too small for these rows: the classes overlap so much that f and the margin ρ are "
    "0 within rounding, so predictions would be arbitrary. Raise nu, or use a more flexible kernel.",
    "novelty": "At nu={nu:g}, f and ρ are 0 within rounding, so the predictions are arbitrary: the rows surround the "
    "origin of the kernel's feature space. Use kernel='rbf', or do not center the columns.",
}
UNCONVERGED_CAUSES = {
    SolverStatus.TIMEOUT: "max_time ran out. Raise it, or fit again with warm_start=True to continue",
    SolverStatus.MAX_ITERATIONS: "the solver reached its iteration limit. Scale the columns, lower C, or raise tol",
    SolverStatus.STALLED: "the solver stalled on an ill-conditioned problem. Scale the columns, lower C, or raise tol",
    SolverStatus.PRECISION_LIMIT: (
        "float64 cannot show a smaller one on this problem. Center and scale the columns, lower C, or raise tol"
    ),
}


@dataclass(frozen=True)
class PreparedFit:
    """What fits that differ only in their coefficient share."""

    config: FitConfig
    dataset: Dataset
    kernel: Kernel
    gram: Gram

    @property
    def space(self) -> FunctionSpace:
        """The space of the functions that are fitted."""
        return self.dataset.make_space(self.gram)


@dataclass(frozen=True)
class FitResult:
    """A model, and the solution on the distinct rows that it was built from."""

    model: FittedModel
    solution: Solution
    is_calibration_timed_out: bool = False


def check_memory(problem: Problem, n_centers: int | None, working_memory: float) -> None:
    """Raise `MemoryError` at once for a fit that exceeds `working_memory`, or the machine's memory."""
    required_bytes = 8 * VALUES_PER_SQUARED_CENTER * min(n_centers or 0, problem.row_count) ** 2
    if required_bytes > working_memory:
        raise MemoryError(
            f"n_centers={n_centers} needs working_memory={-(-required_bytes // MIB)} (MiB) for its matrices, and it is "
            f"{working_memory / MIB:g}. Raise working_memory or lower n_centers."
        )
    coefficient_values = VALUES_PER_BOX_COEFFICIENT if problem.has_box_dual else VALUES_PER_SMOOTH_COEFFICIENT
    required_bytes += 8 * problem.row_count * (VALUES_PER_ROW + coefficient_values * problem.coefficient_shape[0])
    if hasattr(os, "sysconf"):
        machine_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if required_bytes > machine_bytes:
            raise MemoryError(
                f"{problem.row_count:,} rows of {problem.n_classes} classes need about {required_bytes / 2**30:.1f} "
                f"GiB, and this machine has {machine_bytes / 2**30:.1f} GiB. Use fewer rows or classes."
            )


def prepare_fit(
    config: FitConfig, data: TrainingData | Dataset, *, kernel: Kernel | None = None, gram: Gram | None = None
) -> PreparedFit:
    """Make the dataset, the kernel and the Gram operator, unless they are given. The resources must be acquired."""
    dataset = data if isinstance(data, Dataset) else config.make_dataset(data)
    check_memory(dataset.make_problem(config.make_objective(dataset)), config.n_centers, config.resources.memory)
    if kernel is None:
        kernel = config.resolve_kernel(dataset)
    if gram is None:
        is_exact = config.n_centers is None
        allow_conditional = config.allows_conditional_kernel
        gram = make_training_gram(
            kernel, dataset.X, dataset.rows, config.resources, is_exact, allow_conditional=allow_conditional
        )
    return PreparedFit(config, dataset, kernel, gram)


def finish_fit(
    prepared: PreparedFit, objective: Objective, solution: Solution, monitor: ProgressMonitor, diagnose: bool = False
) -> FitResult:
    """Calibrate a solution if that is configured, and build its model. `diagnose` looks for a degenerate kernel."""
    config, dataset, kernel = prepared.config, prepared.dataset, prepared.kernel
    norms = solution.gap_bound.norm_squared
    losses = np.abs(solution.gap_bound.primal - norms / 2)
    if not kernel.is_builtin and (norms < -MAX_NEGATIVE_NORM_FRACTION * losses).any():
        raise make_indefinite_error(f"the fit found coefficients with βᵀKβ = {norms.min():.3g}")
    if objective.task == "classification" and solution.has_zero_optimum(objective) and not config.allows_zero_margin:
        raise ValueError(ZERO_OPTIMUM_MESSAGES[objective.task].format(nu=objective.nu))
    calibration = None
    if config.probability and np.count_nonzero(dataset.is_trained_class) > 1:
        problem = dataset.make_problem(objective)
        holds_average = objective.form == "lambda_avg"
        calibration = calibrate_scores(
            prepared.space, problem, dataset, solution, config.solver_options, monitor, holds_average
        )
    degeneracy = detect_degeneracy(prepared.gram) if diagnose and not kernel.is_constant else None
    platt = None if calibration is None else calibration.parameters
    model = build_fitted_model(dataset, kernel, objective, solution, config.tol, platt, degeneracy)
    if isinstance(prepared.gram, ConditionalGram):
        model = replace(model, has_conditional_kernel=True)
    return FitResult(model, solution, calibration is not None and calibration.is_timed_out)


def fit_path(
    prepared: PreparedFit,
    objectives: Sequence[Objective],
    monitor: ProgressMonitor,
    warm_start: WarmStart | None = None,
    diagnose: bool = False,
) -> Iterator[FitResult]:
    """Yield a certified model for each objective, each started from the one before."""
    problems = [prepared.dataset.make_problem(objective) for objective in objectives]
    options = prepared.config.solver_options
    if len(problems) == 1:
        main_monitor = monitor.make_child(0.3, MAIN_FIT_TIME_FRACTION) if prepared.config.probability else monitor
        solutions = iter([solve_before_deadline(prepared.space, problems[0], options, main_monitor, warm_start)])
    else:
        solutions = solve_certified_path(prepared.space, problems, options, monitor, warm_start)
    for objective, solution in zip(objectives, solutions, strict=True):
        yield finish_fit(prepared, objective, solution, monitor, diagnose)


def fit_model(config: FitConfig, data: TrainingData, previous_model: FittedModel | None = None) -> FitResult:
    """Fit one model, starting from `previous_model` if it shares rows with the data."""
    with config.resources.acquire_resources() as resources, ProgressMonitor(config.max_time, config.verbose) as monitor:
        prepared = prepare_fit(replace(config, resources=resources), data)
        objective = config.make_objective(prepared.dataset)
        warm_start = make_warm_start(previous_model, prepared.dataset, objective)
        (result,) = fit_path(prepared, [objective], monitor, warm_start, diagnose=True)
        assert result.model.certificate is not None
        monitor.update_progress(1, result.model.certificate.relative_gap)
    return result


def _warn_of_convergence(message: str) -> None:
    from sklearn import exceptions  # the svm-* programs use this module without scikit-learn

    package_directories = str(Path(__file__).parents[1]), str(Path(exceptions.__file__).parent)
    warnings.warn(message, exceptions.ConvergenceWarning, skip_file_prefixes=package_directories)


def warn_unconverged(solution: Solution, tol: float) -> None:
    """If a solution is above its tolerance, say why and what to do."""
    if solution.status != SolverStatus.CONVERGED:
        cause = UNCONVERGED_CAUSES[solution.status]
        _warn_of_convergence(
            f"The relative duality gap is {solution.max_relative_gap:.2e}, above tol={tol:g}: {cause}."
        )


def warn_about_fit(result: FitResult, config: FitConfig) -> None:
    """`warn_unconverged`, with the causes that only a single fit has."""
    solution, objective = result.solution, result.model.objective
    if objective is not None and solution.has_zero_optimum(objective):
        _warn_of_convergence(ZERO_OPTIMUM_MESSAGES[objective.task].format(nu=objective.nu))
    elif solution.status == SolverStatus.MAX_ITERATIONS and config.max_steps is not None:
        _warn_of_convergence(
            f"Solver terminated early (max_iter={config.max_steps}), at a relative duality gap of "
            f"{solution.max_relative_gap:.2e}. Raise max_iter, or scale the columns."
        )
    elif solution.status == SolverStatus.CONVERGED and result.is_calibration_timed_out:
        _warn_of_convergence(
            "The model converged, but max_time ran out in the folds that calibrate its probabilities. Raise it."
        )
    else:
        warn_unconverged(solution, config.tol)
