"""Certificates that start from known scores, against a naive kernel."""

import numpy as np
import pytest
from support.oracles import compute_reference_kernel, make_classification_data

from representer._certificate.box_scores import bound_block_sums, compute_box_scores, update_box_scores
from representer._certificate.functions import FunctionSpace, KernelExpansion
from representer._certificate.smooth import bound_smooth_gap_in_one_pass
from representer._gram.factory import Resources, make_training_gram
from representer._gram.operator import FLOAT32
from representer._objective.problem import Problem
from representer._runtime.progress import ProgressMonitor
from representer._solvers.base import SolverOptions
from representer._training.refinement import solve_certified_path
from representer.kernels import RBF
from representer.losses._base import make_loss

ROW_COUNT = 2000


@pytest.fixture(scope="module")
def operators():
    X, _ = make_classification_data(ROW_COUNT)
    gram = make_training_gram(RBF(0.5), X, np.arange(ROW_COUNT), Resources())
    return gram, compute_reference_kernel(X, X, "rbf", 0.5).astype(np.longdouble)


def make_problem(loss, class_count, intercept="free"):
    _, y = make_classification_data(ROW_COUNT, classes=class_count)
    return Problem(make_loss(loss), y, class_count, np.full(ROW_COUNT, 3.0), intercept)


def compute_pair_scores(K, problem, beta):
    scores = np.empty(beta.shape, K.dtype)
    for pair_index in range(len(problem.pairs)):
        indices, _ = problem.pairs.locate_pair(pair_index)
        scores[indices] = K[np.ix_(indices[1], indices[1])] @ beta[indices]
    return scores


def make_coefficients(problem, random, density):
    return random.normal(size=problem.coefficient_shape) * (random.random(problem.coefficient_shape) < density)


@pytest.mark.parametrize("class_count", [2, 4])
def test_updated_scores_are_within_their_error_bounds(operators, class_count):
    gram, K = operators
    problem = make_problem("hinge", class_count)
    random = np.random.default_rng(0)
    beta = make_coefficients(problem, random, 0.5)
    scores = compute_box_scores(KernelExpansion(gram, problem, beta))
    assert np.array_equal(scores.is_float32, beta == 0)
    for density in (0.1, 0.001, 0):
        previous_beta, beta = beta, beta + 100 * make_coefficients(problem, random, density)
        scores = update_box_scores(KernelExpansion(gram, problem, beta), previous_beta, scores)
        assert (np.abs(scores.values - compute_pair_scores(K, problem, beta)) <= scores.errors).all()
    assert scores.errors[~scores.is_float32].max() < 1e-9
    assert update_box_scores(KernelExpansion(gram, problem, 2 * beta), beta, scores) is None


def test_sums_of_float32_entries_are_within_their_error_bounds(operators):
    gram, K = operators
    problem = make_problem("hinge", 4)
    beta = np.abs(make_coefficients(problem, np.random.default_rng(0), 0.1)) * [[1], [1e3], [1e-3]]
    rows = np.arange(ROW_COUNT)
    sums = compute_pair_scores(gram.compute_block(rows, rows, FLOAT32).astype(np.float64), problem, beta)
    scores = bound_block_sums(KernelExpansion(gram, problem, beta), sums, FLOAT32)
    assert scores.is_float32.all()
    assert (np.abs(scores.values - compute_pair_scores(K, problem, beta)) <= scores.errors).all()


@pytest.mark.parametrize(("class_count", "intercept"), [(2, "free"), (2, "penalized"), (3, "free")])
def test_one_pass_bound_holds_for_any_approximate_scores(operators, class_count, intercept):
    gram, K = operators
    problem = make_problem("logistic", class_count, intercept)
    (optimum,) = solve_certified_path(FunctionSpace(gram), [problem], SolverOptions(1e-9, 2**28), ProgressMonitor())
    beta = 1.01 * optimum.result.coefficients
    exact_scores = beta @ K.astype(np.float64)
    # A tolerance of 1 accepts the first bound. The optimum's scores would show no gap if they were trusted.
    for approximate_scores in (exact_scores, optimum.gap_bound.kernel_scores, exact_scores + 0.01 * np.sin(beta)):
        function = KernelExpansion(gram, problem, beta)
        bound = bound_smooth_gap_in_one_pass(function, 1.0, optimum.gap_bound.intercepts, approximate_scores)
        assert 0 < bound.primal[0] - optimum.gap_bound.primal[0] <= bound.gap[0] < bound.primal[0]
        np.testing.assert_allclose(bound.kernel_scores, exact_scores, atol=1e-10)
