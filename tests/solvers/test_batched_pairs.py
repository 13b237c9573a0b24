"""One-vs-one fits on whole blocks."""

import numpy as np
import pytest
from support.oracles import compute_hinge_gap, compute_reference_kernel, make_classification_data

from representer import KernelSVC


@pytest.mark.parametrize("tol", [1e-4, 1e-9])
@pytest.mark.parametrize("C", [0.01, 30])
def test_float32_blocks_reach_the_tolerance(C, tol):
    X, y = make_classification_data(900, 4, 4)
    model = KernelSVC(C=C, gamma=0.3, tol=tol).fit(X, y)
    K = compute_reference_kernel(X, model.support_vectors_, "rbf", 0.3)
    assert compute_hinge_gap(model, K, y, np.full(len(y), float(C))) - 1e-12 <= model.certificate_.relative_gap <= tol


def test_pair_that_exhausts_its_budget_is_finished_by_the_decomposition_method():
    X, y = make_classification_data(1350, 6, 3)
    model = KernelSVC(C=1e5, gamma=0.05).fit(X, y)
    K = compute_reference_kernel(X, model.support_vectors_, "rbf", 0.05)
    assert model.certificate_.converged
    assert compute_hinge_gap(model, K, y, np.full(len(y), 1e5)) <= 1e-4


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_entries_outside_the_range_of_float32(scale):
    X, y = make_classification_data(600, 3, 3)
    expected = KernelSVC(kernel="linear", tol=1e-8).fit(X, y).decision_function(X)
    model = KernelSVC(kernel="linear", C=scale**-2, tol=1e-8).fit(scale * X, y)
    np.testing.assert_allclose(model.decision_function(scale * X), expected, atol=1e-2)
