"""The contract of every Gram operator, for every kernel on every back end, against formulas in extended precision."""

import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from support.kernel_formulas import EXAMPLE_KERNELS, FEATURE_COUNT, REFERENCE_DTYPE, compute_reference_kernel

from representer._gram.factory import Resources, make_cross_gram_factory, make_training_gram
from representer._gram.operator import EXTENDED, FLOAT32, FLOAT64, Gram
from representer._runtime.simd import SUBVECTOR_BYTES, VECTOR_BYTES
from representer.kernels import CallableKernel, Precomputed

DATA_ROWS = 330
TRAINING_ROWS = 301
NEW_ROWS = 40
DEVICES = ("strict", "cuda")
BUILTIN_BACKENDS = [
    *((backend, layout) for backend in ("cpu", *DEVICES) for layout in ("dense", "binary", "far")),
    ("cpu", "sparse"),
    ("dask", "far"),
    ("dask", "sparse"),
    ("dask-shards", "dense"),
]
# These back ends see only a matrix, so a decaying, a growing and a singular one cover them.
EXTERNAL_BACKENDS = [("precomputed", "dense"), ("callable", "dense"), ("dask-callable", "dense")]
CASES = [(*backend, name) for backend in BUILTIN_BACKENDS for name in EXAMPLE_KERNELS]
# Triton's interpreter is slow, and the layout changes only the shift and the choice of a reduction's method.
CASES += [("interpreter", "dense", name) for name in EXAMPLE_KERNELS]
CASES += [("interpreter", "far", "rbf"), ("interpreter", "binary", "cosine")]
CASES += [(*backend, name) for backend in EXTERNAL_BACKENDS for name in ("rbf", "poly", "constant")]


@cache
def make_data_and_matrix(layout, name):
    kernel = EXAMPLE_KERNELS[name]
    random = np.random.default_rng(0)
    X = random.normal(size=(DATA_ROWS, FEATURE_COUNT)) / 2
    is_stored = random.random(X.shape) < 0.15  # some rows are all zero
    if kernel.requires_nonnegative_input:
        X = np.abs(X)
    if layout == "far":  # two distant clusters: no shift centers both, and expanded distances cancel
        X = X + 1e4 * (random.random((DATA_ROWS, 1)) < 0.5)
    X = {"binary": is_stored * 1.0, "sparse": sparse.csr_array(X * is_stored)}.get(layout, X)
    return X, compute_reference_kernel(kernel, X, X)


@dataclass
class Case:
    gram: Gram
    K: np.ndarray
    cross_gram: Gram
    cross_K: np.ndarray
    is_builtin: bool

    def compute_entry_bounds(self, dtype):
        norms = np.sqrt(np.diagonal(self.K))
        return (self.gram.bound_entry_error(dtype) + 1e-18) * np.outer(norms, norms)

    def list_precisions(self):
        return [dtype for dtype in (FLOAT32, FLOAT64) if self.gram.bound_entry_error(dtype) < 1e-2]


@pytest.fixture(params=CASES, ids="-".join)
def case(request):
    backend, layout, name = request.param
    resources = Resources(n_threads=2)
    if backend in (*DEVICES, "interpreter"):
        request.getfixturevalue(f"{backend}_device")
        resources = Resources(device="cuda")
    elif backend.startswith("dask"):
        resources = Resources(scheduler=request.getfixturevalue("cluster"))
    kernel = EXAMPLE_KERNELS[name]
    X, K = make_data_and_matrix(layout, name)
    indices = np.random.default_rng(1).permutation(DATA_ROWS)[:TRAINING_ROWS]
    if backend.endswith(("precomputed", "callable")):
        matrix = K.astype(np.float64)
        K = matrix.astype(REFERENCE_DTYPE)  # the given values define these kernels
        if backend == "precomputed":
            kernel = Precomputed()
            X = matrix
        else:
            kernel = CallableKernel(lambda A, B: matrix[np.ix_(A[:, 0], B[:, 0])])
            X = np.c_[:DATA_ROWS]
    with resources.acquire_resources() as resources:
        gram = make_training_gram(kernel, X, indices, resources, backend in ("cpu", "dask"))
        cross_gram = make_cross_gram_factory(kernel, X[indices], indices, resources)(X[:NEW_ROWS])
        yield Case(gram, K[np.ix_(indices, indices)], cross_gram, K[:NEW_ROWS, indices], kernel.is_builtin)


def iter_requests():
    """Yield (rows, columns, coefficients): tall, wide, symmetric, a single entry, and empty on either side."""
    random = np.random.default_rng(2)
    many = random.permutation(TRAINING_ROWS)[:280]
    few = random.permutation(TRAINING_ROWS)[:37]
    for rows, columns, output_count in [(many, few, 3), (few, many, 1), (many, many, 2), (few[:1], few[1:2], 1)]:
        yield (
            rows,
            columns,
            random.normal(size=(output_count, len(columns))) * 10 ** random.uniform(-3, 3, len(columns)),
        )
    yield few[:0], few, np.ones((1, 37))
    yield few, few[:0], np.ones((1, 0))


def assert_within_bound(values, errors, expected):
    assert values.shape == expected.shape
    assert values.dtype == np.float64
    assert (np.abs(values - expected) <= errors + 1.2e-16 * np.abs(expected)).all()


def test_entries_are_within_the_error_bound(case):
    gram = case.gram
    assert gram.bound_entry_error(FLOAT64) < 2e-11
    np.testing.assert_allclose(gram.diagonal, np.diagonal(case.K).astype(float), rtol=1e-14)
    for dtype in [*case.list_precisions(), EXTENDED]:
        bounds = case.compute_entry_bounds(dtype)
        for rows, columns, _ in list(iter_requests())[:4]:
            if dtype == EXTENDED and rows is columns:
                continue
            block = gram.compute_block(rows, columns, dtype)
            assert block.dtype == dtype
            assert (np.abs(block - case.K[np.ix_(rows, columns)]) <= bounds[np.ix_(rows, columns)]).all()
    out = np.empty((5, 16))
    assert gram.compute_block(np.arange(5), np.arange(3), FLOAT64, out) is out
    np.testing.assert_allclose(out[:, :3], case.K[:5, :3].astype(float), rtol=1e-10, atol=1e-12)


def test_products_are_within_their_error_bound(case):
    norms = np.sqrt(np.diagonal(case.K))
    for dtype in [*case.list_precisions(), EXTENDED]:
        for rows, columns, coefficients in iter_requests():
            if dtype == EXTENDED and len(rows) > 50:
                continue
            values, errors = case.gram.matmat_with_error_bound(rows, columns, coefficients, dtype)
            assert_within_bound(values, errors, coefficients @ case.K[np.ix_(rows, columns)].T)
            max_magnitudes = np.abs(coefficients).max(axis=0, initial=0) @ norms[columns] * norms[rows]
            assert (errors <= (1e-2 if dtype == FLOAT32 else 1e-10) * max_magnitudes + 1e-200).all()


def test_products_and_weighted_gram(case):
    gram = case.gram
    K = case.K.astype(float)
    tolerances = {
        dtype: case.compute_entry_bounds(dtype).astype(float) + 1e4 * np.finfo(dtype).eps * np.abs(K)
        for dtype in case.list_precisions()
    }
    for rows, columns, coefficients in iter_requests():
        block = K[np.ix_(rows, columns)]
        for dtype, tolerance in tolerances.items():
            errors = np.abs(gram.matmat(rows, columns, coefficients, dtype) - coefficients @ block.T)
            assert (errors <= np.abs(coefficients) @ tolerance[np.ix_(columns, rows)]).all()
        if block.size:
            weights = np.linspace(0, 2, len(rows))
            expected = block.T * weights @ block
            weighted_gram = gram.compute_weighted_gram(rows, columns, weights)
            np.testing.assert_allclose(weighted_gram, expected, atol=1e-10 * expected.max())
            row_coefficients = np.tile(weights, (len(coefficients), 1))
            transposed_products = gram.matmat_and_transpose(rows, columns, coefficients, row_coefficients)[1]
            np.testing.assert_allclose(transposed_products, row_coefficients @ block, atol=1e-8 * np.abs(block).max())


def test_views_and_cross_operator(case):
    K = case.K.astype(float)
    tolerances = {"rtol": 1e-9, "atol": 1e-9 * K.max()}
    all_indices = np.arange(TRAINING_ROWS)
    zero_sum = np.cos(all_indices)[None] - np.cos(all_indices).mean()
    subset = all_indices[:0:-3]
    subset_indices = np.arange(len(subset))
    subset_products = case.gram.subset(subset).matmat(subset_indices, subset_indices, zero_sum[:, subset])
    np.testing.assert_allclose(subset_products, zero_sum[:, subset] @ K[np.ix_(subset, subset)], **tolerances)
    for rows in (np.arange(NEW_ROWS), np.array([0]), np.array([NEW_ROWS - 1])):  # a single row has its own path
        expected = case.cross_K[rows]
        np.testing.assert_allclose(
            case.cross_gram.compute_block(rows, all_indices), expected.astype(float), **tolerances
        )
        products = case.cross_gram.matmat(rows, all_indices, zero_sum)
        np.testing.assert_allclose(products, zero_sum @ expected.astype(float).T, **tolerances)
        for dtype in case.list_precisions() if case.is_builtin else []:
            values, errors = case.cross_gram.matmat_with_error_bound(rows, all_indices, zero_sum, dtype)
            assert_within_bound(values, errors, zero_sum @ expected.T)
            assert errors.max() <= (1e-2 if dtype == FLOAT32 else 1e-10) * TRAINING_ROWS * K.max()
    assert case.is_builtin or not case.cross_gram.supports_float32()
    centered_products = case.gram.center_features().matmat(all_indices, all_indices, zero_sum)
    assert np.ptp(centered_products - zero_sum @ K) <= tolerances["atol"]
    if (features := case.gram.get_features()) is not None:
        np.testing.assert_allclose(features.matvec(features.rmatvec(zero_sum)), zero_sum @ K, **tolerances)
        Phi = features.matvec(np.eye(features.rank)).T[subset]
        weighted_gram = features.compute_weighted_gram(subset, subset * 1.0)
        np.testing.assert_allclose(weighted_gram, Phi.T * subset @ Phi, **tolerances)


@pytest.mark.slow
def test_tiles_for_other_registers_satisfy_the_contract():
    """LLVM uses a feature's last mention, so any processor can run the loops that are laid out for AVX-512."""
    features = "" if SUBVECTOR_BYTES == VECTOR_BYTES else "+avx512f,-avx512f"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    cases = "cpu-dense-rbf", "cpu-dense-laplacian", "cpu-sparse-tanimoto"  # each loop, and both kinds of transform
    tests = [f"{__file__}::test_products_are_within_their_error_bound[{case}]" for case in cases]
    precision_tests = Path(__file__).with_name("test_precision.py")
    tests.append(f"{precision_tests}::test_adversarial_rows_nearly_attain_the_banded_bound")
    command = sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *tests
    child = subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=900)
    assert child.returncode == 0, child.stdout
