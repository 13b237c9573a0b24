"""The float32 error bounds on adversarial rows, and the separation of the three precisions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from support.kernel_formulas import EXAMPLE_KERNELS, compute_reference_kernel

from representer import KernelSVCCV, kernels
from representer._gram.cpu import dense_sparse
from representer._gram.cpu.dense_sparse import CpuGram
from representer._gram.cpu.precomputed import PairwiseValueCache
from representer._gram.cpu.row_cache import RowCache
from representer._gram.factory import Resources, make_training_gram
from representer._gram.operator import EXTENDED, FLOAT32, FLOAT64, UNIT_ROUNDOFF

U = UNIT_ROUNDOFF[FLOAT32]
WIDE_FEATURE_COUNT = 2100  # more than two cache blocks, and a partial band
LEAF_KERNELS = {
    name: kernel
    for name, kernel in EXAMPLE_KERNELS.items()
    if isinstance(kernel, kernels.PairwiseKernel) and kernel.length_scale is None and not kernel.is_constant
}


def make_adversarial_rows(pattern, power, feature_count=WIDE_FEATURE_COUNT):
    """Return nonnegative rows with Σxᵖ near 1, whose rounding errors all have one sign. Most rows are nearly zero."""
    random = np.random.default_rng(0)
    shape = 8, feature_count
    match pattern:
        case "absorbed":  # after the first term, each term is just below half an ulp of the sum
            terms = np.full(shape, 0.99 * U)
            terms[:, 0] = 1
        case "rounded_up":
            terms = np.full(shape, 1.01 * U)
            terms[:, 0] = 1
        case "absorbed_in_each_band":
            terms = np.full(shape, 0.99 * U / 16)
            terms[:, ::128] = 1 / 16
        case "constant":  # equal terms round in the same direction throughout a binade
            terms = np.ones(shape) * random.uniform(0.5, 2, (8, 1)) / feature_count
        case "midpoints":
            terms = random.random(shape) / feature_count
    X = terms ** (1 / power)
    if pattern == "midpoints":  # pairs of nearly equal rows, which float32 rounds in opposite directions
        rounded = X[::2].astype(np.float32)
        X = np.concatenate([rounded + step * np.spacing(rounded).astype(float) for step in (0.499, 0.501)])
    return np.concatenate([X, 1e-6 * random.random((9, feature_count))])  # keeps the medians near 0


def make_wide_gram(kernel, X):
    return CpuGram(kernel, X, np.arange(X.shape[0]), 1e8)


def pad_to_sparse(X):
    return sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), 2 * X.shape[1]))], format="csr")


@pytest.mark.parametrize("name", LEAF_KERNELS)
@pytest.mark.parametrize("convert", [np.asarray, pad_to_sparse])
@pytest.mark.parametrize("pattern", ["absorbed", "rounded_up", "absorbed_in_each_band", "constant", "midpoints"])
def test_float32_bounds_hold_on_adversarial_rows(name, convert, pattern):
    kernel = LEAF_KERNELS[name]
    X = make_adversarial_rows(pattern, kernel.reduction.norm_power)
    K = compute_reference_kernel(kernel, X, X)
    norms = np.sqrt(np.diagonal(K))
    gram = make_wide_gram(kernel, convert(X))
    indices = np.arange(len(X))
    assert gram.supports_float32()
    entry_errors = np.abs(gram.compute_block(indices, indices, FLOAT32) - K)
    assert (entry_errors <= gram.bound_entry_error(FLOAT32) * np.outer(norms, norms)).all()
    for operator in (gram, gram.make_cross_gram(convert(X))):
        values, errors = operator.matmat_with_error_bound(indices, indices[:8], np.ones((1, 8)), FLOAT32)
        assert (np.abs(values[0] - K[:, :8].sum(axis=1)) <= errors).all()


@pytest.mark.parametrize("gamma", [0.1, 3, 100])
@pytest.mark.parametrize("feature_count", [2, 9, 128])
@pytest.mark.parametrize("pattern", ["absorbed", "rounded_up", "constant", "midpoints"])
def test_float32_bounds_hold_for_sums_that_start_from_the_norms(gamma, feature_count, pattern):
    X = make_adversarial_rows(pattern, 2, feature_count)
    X = np.concatenate([X, -X, 0.3 * X])  # opposite rows have the largest partial sums
    gram = make_wide_gram(kernels.RBF(gamma), X)
    assert gram.error_model.starts_from_norms
    K = compute_reference_kernel(gram.kernel, X, X)
    indices = np.arange(len(X))
    for column in indices:
        values, errors = gram.matmat_with_error_bound(indices, indices[[column]], np.ones((1, 1)), FLOAT32)
        assert (np.abs(values[0] - K[column]) <= errors).all()


@pytest.mark.parametrize("convert", [np.asarray, pad_to_sparse])
def test_adversarial_rows_nearly_attain_the_banded_bound(convert):
    X = make_adversarial_rows("absorbed_in_each_band", 2)
    gram = make_wide_gram(kernels.Linear(), convert(X))
    row = np.array([0])
    relative_error = abs(gram.compute_block(row, row, FLOAT32)[0, 0] / (X[0] @ X[0]) - 1)
    assert 0.2 * gram.bound_entry_error(FLOAT32) < relative_error <= gram.bound_entry_error(FLOAT32)


def test_banded_bound_is_over_ten_times_tighter_than_for_any_order():
    X = np.random.default_rng(0).random((200, 784))
    gram = make_wide_gram(kernels.RBF(1 / 65), X)
    request = np.arange(200), np.arange(100), np.ones((1, 100)), FLOAT32
    errors = gram.matmat_with_error_bound(*request)[1]
    gram.error_model = replace(gram.error_model, band_terms=None)
    assert (15 * errors < gram.matmat_with_error_bound(*request)[1]).all()


@pytest.mark.parametrize("name", LEAF_KERNELS)
@pytest.mark.parametrize("scale", [1e-30, 1e-4, 30, 1e4, 1e30])
def test_cross_bound_holds_for_new_rows_of_any_magnitude(name, scale):
    kernel = LEAF_KERNELS[name]
    random = np.random.default_rng(0)
    Z = random.random((60, 21))
    X = scale * random.random((5, 21))
    coefficients = random.normal(size=(2, 60))
    expected = coefficients @ compute_reference_kernel(kernel, Z, X)
    cross_gram = make_wide_gram(kernel, Z).make_cross_gram(X)
    for dtype in (FLOAT32, FLOAT64) if cross_gram.supports_float32() else (FLOAT64,):
        values, errors = cross_gram.matmat_with_error_bound(np.arange(5), np.arange(60), coefficients, dtype)
        assert (np.abs(values - expected) <= errors + 1.2e-16 * np.abs(expected)).all()


def test_sparse_chi_square_switches_to_differences_for_large_counts():
    random = np.random.default_rng(0)
    X = sparse.csr_array((1e7 + random.integers(3000, size=(50, 20))) * (np.arange(20) < 3))
    kernel = kernels.ChiSquare(1.0)
    gram = make_wide_gram(kernel, X)
    errors = np.abs(gram.compute_block(np.arange(50), np.arange(50)) - compute_reference_kernel(kernel, X, X))
    assert errors.max() <= gram.bound_entry_error(FLOAT64) < 1e-14


@pytest.mark.parametrize("kernel", [kernels.RBF(0.005), kernels.RBF(0.005) * kernels.Cosine()], ids=["leaf", "product"])
def test_row_cache_satisfies_the_error_bound(kernel):
    X = np.random.default_rng(0).normal(size=(520, 100))
    indices = np.arange(520)
    gram = make_training_gram(kernel, X, indices, Resources()).with_row_cache(4 * 520 * 30)
    assert isinstance(gram, RowCache)
    coefficients = np.cos(indices[None, :45])
    values, errors = gram.matmat_with_error_bound(indices, indices[:45], coefficients, FLOAT32)
    assert gram.cached_count == 30
    assert (np.abs(values - coefficients @ compute_reference_kernel(kernel, X[:45], X)) <= errors).all()


def test_the_three_precisions_are_distinct():
    assert len(UNIT_ROUNDOFF) == len({FLOAT32, FLOAT64, EXTENDED}) == 3
    assert UNIT_ROUNDOFF[EXTENDED] == np.finfo(np.longdouble).eps / 2


def test_pairwise_value_cache_gives_the_kernel_entries():
    X = np.random.default_rng(0).normal(size=(150, 160))
    rows = np.arange(0, 150, 2)
    gram = PairwiseValueCache(make_wide_gram(kernels.RBF(1e-300), X)).make_gram(kernels.RBF(0.002), rows)
    expected = compute_reference_kernel(kernels.RBF(0.002), X[rows], X[rows])
    for dtype in (FLOAT32, FLOAT64, EXTENDED):
        errors = np.abs(gram.compute_block(np.arange(75), np.arange(75), dtype) - expected)
        assert errors.max() <= gram.bound_entry_error(dtype) + 1e-18


def test_search_on_wide_data_matches_scikit_learn_without_extended_precision(monkeypatch):
    monkeypatch.setattr(dense_sparse, "compute_reference_block", lambda *args: pytest.fail("used extended precision"))
    X, y = make_classification(900, 160, n_informative=20, random_state=0)
    grid = {"C": [1, 10], "gamma": [0.0005, 0.002]}
    splits = [(np.arange(600), np.arange(600, 900)), (np.arange(300, 900), np.arange(300))]
    results = KernelSVCCV(**grid, cv=splits, scoring="accuracy").fit(X, y).cv_results_
    expected = GridSearchCV(SVC(), grid, cv=splits).fit(X, y).cv_results_
    np.testing.assert_allclose(np.sort(results["mean_test_score"]), np.sort(expected["mean_test_score"]), atol=0.005)
