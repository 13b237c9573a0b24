"""One-vs-one fits on lazily computed kernel rows."""

import numpy as np
import pytest
from support.oracles import compute_hinge_gap, compute_reference_kernel

from representer import KernelClassifier, KernelSVC, certify
from representer._gram.cpu.dense_sparse import CpuGram
from representer._solvers.box_qp import lazy_pairs
from representer._solvers.box_qp.lazy_pairs import LazyPairSolver


def make_clusters(overlapping_count, class_count=6):
    """The first `overlapping_count` classes share one center, and the others lie apart."""
    random = np.random.default_rng(0)
    y = random.integers(0, class_count, 250 * class_count)
    centers = 5 * np.eye(class_count)
    centers[:overlapping_count] = centers[0]
    return centers[y] + random.normal(size=(len(y), class_count)), y


@pytest.fixture(autouse=True)
def allow_small_problems(monkeypatch):
    monkeypatch.setattr(lazy_pairs, "MIN_MATRIX_FLOPS", 0)


@pytest.fixture
def lazy_results(monkeypatch):
    results = []
    solve_lazily = LazyPairSolver._solve_lazily

    def record_result(*arguments):
        results.append(solve_lazily(*arguments))
        return results[-1]

    monkeypatch.setattr(LazyPairSolver, "_solve_lazily", record_result)
    return results


@pytest.mark.parametrize(("overlapping_count", "abandoned_pairs"), [(0, []), (2, [0]), (6, None)])
@pytest.mark.parametrize("working_memory", [8, 1024])
def test_gap_agrees_with_a_naive_one(lazy_results, overlapping_count, abandoned_pairs, working_memory):
    X, y = make_clusters(overlapping_count)
    model = KernelSVC(C=10, gamma=0.1, working_memory=working_memory).fit(X, y)
    (result,) = lazy_results
    assert (result and result[1].tolist()) == abandoned_pairs
    expected_gap = compute_hinge_gap(
        model, compute_reference_kernel(X, model.support_vectors_, "rbf", 0.1), y, np.full(len(y), 10.0)
    )
    assert model.certificate_.converged
    assert model.certificate_.relative_gap == pytest.approx(expected_gap, abs=1e-8)


@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
@pytest.mark.parametrize(
    ("loss", "kernel"), [("hinge", "linear"), ("squared_hinge", "rbf"), ("huberized_hinge", "poly")]
)
def test_certificate_is_reproduced_without_the_solver(lazy_results, loss, kernel, intercept):
    X, y = make_clusters(2)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    model = KernelClassifier(loss=loss, kernel=kernel, coef0=1, C=5, intercept=intercept).fit(X, y, weights)
    assert lazy_results[0] is not None
    certificate = certify(model, X, y, weights)
    assert certificate.converged
    assert certificate.primal == pytest.approx(model.certificate_.primal, rel=1e-9)


def test_separable_classes_need_a_fraction_of_the_entries(monkeypatch):
    X, y = make_clusters(0)
    entry_counts = []
    compute_block = CpuGram.compute_block

    def count_entries(gram, rows, columns, *arguments):
        entry_counts.append(len(rows) * len(columns))
        return compute_block(gram, rows, columns, *arguments)

    monkeypatch.setattr(CpuGram, "compute_block", count_entries)
    KernelSVC(C=10, gamma=0.05).fit(X, y)
    assert sum(entry_counts) < 0.25 * len(y) ** 2


@pytest.mark.parametrize(("C", "rows"), [(10, np.s_[:]), (10, np.s_[100:]), (0.3, np.s_[:1400]), (1000, np.s_[:1400])])
def test_warm_start_is_made_feasible(lazy_results, C, rows):
    X, y = make_clusters(0)
    model = KernelSVC(C=10, gamma=0.1, warm_start=True).fit(X[:1400], y[:1400])
    model.set_params(C=C).fit(X[rows], y[rows])
    assert lazy_results[1] is not None
    K = compute_reference_kernel(X[rows], model.support_vectors_, "rbf", 0.1)
    assert compute_hinge_gap(model, K, y[rows], np.full(len(K), float(C))) <= model.certificate_.relative_gap <= 1e-4


@pytest.mark.parametrize(("C", "tol"), [(1e5, 1e-4), (10, 1e-5), (10, 1e-9)])
def test_precision_that_float32_rows_lack_is_reached(C, tol):
    X, y = make_clusters(0)
    model = KernelSVC(C=C, gamma=0.01, tol=tol).fit(X, y)
    K = compute_reference_kernel(X, model.support_vectors_, "rbf", 0.01)
    assert compute_hinge_gap(model, K, y, np.full(len(y), float(C))) <= tol
    assert model.certificate_.converged
