"""Each solver's first attempt, with no certificate or refinement behind it, and the statuses that it returns."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from support.oracles import compute_reference_kernel, make_classification_data, solve_with_cvxpy

from representer._certificate.box_qp import bound_box_gap
from representer._certificate.functions import FunctionSpace
from representer._gram.factory import Resources, make_training_gram
from representer._gram.operator import FLOAT64
from representer._objective.problem import Problem
from representer._runtime.progress import ProgressMonitor
from representer._solvers.base import SolverOptions, SolverStatus, SolverTolerance
from representer._solvers.box_qp.batched import BatchedPairSolver
from representer._solvers.box_qp.decomposition import Decomposition
from representer._solvers.box_qp.lazy_pairs import LazyPairSolver
from representer._solvers.box_qp.parameters import DecompositionParameters
from representer._solvers.box_qp.solver import BoxQPSolver
from representer._solvers.box_qp.state import DualState
from representer._solvers.nystrom import NystromSolver
from representer._solvers.one_vs_one import OneVsOneSolver
from representer._solvers.selection import select_solver
from representer._solvers.smooth import newton_cg, subspace_newton
from representer._solvers.smooth.solver import SmoothSolver
from representer._training.refinement import certify_result
from representer.kernels import RBF, Linear
from representer.losses._base import make_loss

GAMMA = 0.7
OPTIONS = SolverOptions(tol=1e-4, memory=2**28)
# Working sets much smaller than the test problems, so that selection, shrinking and subsets all run.
SMALL_WORKING_SETS = DecompositionParameters(
    min_working_set_size=24,
    max_cpu_working_set_size=32,
    spare_working_set_size=4,
    full_block_flops=0,
    initial_subset_size=20,
)


def make_problem(row_count, loss="hinge", class_count=2, intercept="free", kernel=None, C=2.0):
    X, y = make_classification_data(row_count, 3, class_count)
    gram = make_training_gram(kernel or RBF(gamma=GAMMA), X, np.arange(row_count), Resources())
    return X, gram, Problem(make_loss(loss), y, class_count, np.full(row_count, C), intercept)


def solve_once(solver, problem, monitor=None, tolerance=None):
    tolerance = tolerance or solver.make_tolerance_schedule(problem)[0]
    return solver.solve_problem(problem, tolerance, monitor or ProgressMonitor())


@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
@pytest.mark.parametrize(
    ("loss", "make_solver"),
    [
        ("hinge", BoxQPSolver),
        ("hinge", lambda *arguments: BoxQPSolver(*arguments, SMALL_WORKING_SETS)),
        ("squared_hinge", lambda *arguments: BoxQPSolver(*arguments, SMALL_WORKING_SETS)),
        ("logistic", SmoothSolver),
        ("dwd", SmoothSolver),
        (
            "huberized_hinge",
            lambda gram, problem, options: NystromSolver(gram, problem, replace(options, n_centers=90)),
        ),
        ("exponential", lambda gram, problem, options: NystromSolver(gram, problem, replace(options, n_centers=90))),
    ],
)
def test_first_attempt_reaches_the_optimum(loss, make_solver, intercept):
    X, gram, problem = make_problem(90, loss, intercept=intercept)
    result = solve_once(make_solver(gram, problem, OPTIONS), problem, tolerance=SolverTolerance(1e-8, FLOAT64))
    expected_value, _ = solve_with_cvxpy(
        compute_reference_kernel(X, X, "rbf", GAMMA), problem.labels, loss, 2.0, intercept
    )
    assert result.status == SolverStatus.CONVERGED
    gap_bound = certify_result(FunctionSpace(gram), problem, result, 1e-6)
    assert gap_bound.primal[0] / problem.sample_costs.sum() == pytest.approx(expected_value, rel=1e-6)
    assert gap_bound.relative_gaps[0] < 1e-6


SOLVER_CASES = [
    (BoxQPSolver, {"row_count": 2000}, None),
    (BoxQPSolver, {"row_count": 2000, "kernel": Linear()}, None),
    (BoxQPSolver, {"row_count": 2000, "kernel": Linear(), "loss": "squared_hinge"}, None),
    (SmoothSolver, {"row_count": 1500, "loss": "logistic"}, None),
    (SmoothSolver, {"row_count": 900, "loss": "logistic", "class_count": 3, "kernel": Linear()}, None),
    (BatchedPairSolver, {"row_count": 600, "class_count": 8}, None),
    (BatchedPairSolver, {"row_count": 600, "class_count": 8, "loss": "squared_hinge"}, None),
    (LazyPairSolver, {"row_count": 4800, "class_count": 4}, None),
    (OneVsOneSolver, {"row_count": 900, "class_count": 3, "loss": "squared_error"}, None),
    (NystromSolver, {"row_count": 900, "class_count": 3}, 30),
    (NystromSolver, {"row_count": 900, "class_count": 3, "loss": "logistic"}, 30),
]


@pytest.mark.parametrize(("solver_class", "arguments", "n_centers"), SOLVER_CASES)
def test_status_is_converged_or_timeout(solver_class, arguments, n_centers):
    _, gram, problem = make_problem(**arguments)
    solvers = [select_solver(gram, problem, replace(OPTIONS, n_centers=n_centers)) for _ in range(2)]
    assert isinstance(solvers[0], solver_class)
    assert solve_once(solvers[0], problem, ProgressMonitor(max_time=0)).status == SolverStatus.TIMEOUT
    result = solve_once(solvers[1], problem)
    assert result.status == SolverStatus.CONVERGED
    assert certify_result(FunctionSpace(gram), problem, result, OPTIONS.tol).relative_gaps.max() < 2 * OPTIONS.tol


def run_decomposition(gram, problem, parameters, max_flops=np.inf):
    state = DualState(gram, problem, SolverTolerance(1e-9, FLOAT64), np.zeros(problem.row_count), None)
    return Decomposition(state, OPTIONS.memory, parameters).run_iterations(1e-9, ProgressMonitor(), max_flops)


def test_decomposition_reports_its_work_limit_and_a_stall():
    _, gram, problem = make_problem(300)
    assert run_decomposition(gram, problem, SMALL_WORKING_SETS, max_flops=1) == SolverStatus.MAX_ITERATIONS
    strict_parameters = replace(SMALL_WORKING_SETS, stall_check_interval=1, min_interval_increase=np.inf)
    assert run_decomposition(gram, problem, strict_parameters) == SolverStatus.STALLED


def test_decomposition_reports_the_precision_limit():
    X, y = make_classification_data(200)
    gram = make_training_gram(Linear(), X + 1e9, np.arange(200), Resources())
    problem = Problem(make_loss("hinge"), y, 2, np.full(200, 1e6), "none")
    assert run_decomposition(gram, problem, SMALL_WORKING_SETS) == SolverStatus.PRECISION_LIMIT


@pytest.mark.parametrize(
    ("module", "limit", "kernel"), [(subspace_newton, "MAX_PASSES", None), (newton_cg, "MAX_NEWTON_STEPS", Linear())]
)
def test_smooth_solver_reports_its_iteration_limit(module, limit, kernel, monkeypatch):
    monkeypatch.setattr(module, limit, 1)
    _, gram, problem = make_problem(1500, "logistic", kernel=kernel, C=100.0)
    assert solve_once(SmoothSolver(gram, problem, OPTIONS), problem).status == SolverStatus.MAX_ITERATIONS


def solve_general_dual(K, problem):
    """Return the optimum of a `BoxQP`, by a conic solver."""
    alpha = cp.Variable(problem.row_count)
    eigenvalues, eigenvectors = np.linalg.eigh(K)
    root = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    constraints = [alpha >= 0, alpha <= problem.sample_costs, problem.signs @ alpha == 0]
    if problem.nu is not None:
        constraints = constraints[: 1 + len(set(problem.labels))]
        constraints.append(cp.sum(alpha) == problem.nu * problem.sample_costs.sum())
    value = problem.target_margins @ alpha - cp.sum_squares(root.T @ cp.multiply(problem.signs, alpha)) / 2
    return cp.Problem(cp.Maximize(value), constraints).solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10)


@pytest.mark.parametrize("gap_tolerance", [0.0, 1e-8], ids=["active_set", "working_sets"])
@pytest.mark.parametrize("name", ["regression", "nu_regression", "nu_classification", "one_class"])
def test_general_box_constrained_duals(name, gap_tolerance):
    X, gram, problem = make_problem(60)
    rows = np.arange(60)
    if name.endswith("regression"):
        rows = np.tile(rows, 2)
        signs = np.repeat([1, -1], 60)
        margins = signs * np.sin(2 * X[rows, 0]) - (0.1 if name == "regression" else 0)
        nu = None if name == "regression" else 0.2
        problem = Problem(problem.loss, (signs > 0).astype(np.int64), 2, np.full(120, 2.0), "free", margins, nu)
    else:
        labels = problem.labels if name == "nu_classification" else np.ones(60, np.int64)
        problem = replace(problem, labels=labels, target_margins=np.zeros(60), nu=0.6)
    gram = gram.subset(rows)
    solver = BoxQPSolver(gram, problem, OPTIONS, SMALL_WORKING_SETS if gap_tolerance else DecompositionParameters())
    result = solve_once(solver, problem, tolerance=SolverTolerance(gap_tolerance, FLOAT64))
    optimum = solve_general_dual(compute_reference_kernel(X[rows], X[rows], "rbf", GAMMA), problem)
    space = FunctionSpace(gram)
    gap_bound = bound_box_gap(space.make_expansion(problem, result.coefficients), 1e-6)
    assert gap_bound.primal[0] == pytest.approx(optimum, rel=1e-6)
    assert gap_bound.relative_gaps[0] < 1e-6
    for factor in (0.7, 1.4):  # infeasible for the bounds or the sums
        wrong_bound = bound_box_gap(space.make_expansion(problem, factor * result.coefficients), 1e-6)
        assert wrong_bound.primal[0] - wrong_bound.gap[0] <= optimum + 1e-7 < wrong_bound.primal[0]
