"""SMO on the row cache's own block."""

import numpy as np
import pytest
from support.oracles import compute_hinge_gap, compute_reference_kernel, make_classification_data

from representer import KernelSVC, certify
from representer._solvers.box_qp.resident_block import ResidentBlockSelector


@pytest.fixture
def working_sets(monkeypatch):
    """The size of each resident working set, or None where the cache was full."""
    sizes = []
    select_working_set = ResidentBlockSelector.select_working_set

    def record_size(*arguments):
        working_set = select_working_set(*arguments)
        sizes.append(working_set and len(working_set.indices))
        return working_set

    monkeypatch.setattr(ResidentBlockSelector, "select_working_set", record_size)
    return sizes


@pytest.mark.parametrize(
    ("shape", "working_memory", "is_cache_filled"),
    [((1500, 120), 1024, False), ((1500, 120), 12, True), ((3000, 40), 1024, False)],
    ids=["wide", "full cache", "inexpensive entries"],
)
def test_gap_agrees_with_a_naive_one(working_sets, shape, working_memory, is_cache_filled):
    X, y = make_classification_data(*shape)
    gamma = 1 / shape[1]
    model = KernelSVC(C=30, gamma=gamma, working_memory=working_memory).fit(X, y)
    assert working_sets[0] is not None
    assert (None in working_sets) == is_cache_filled
    K = compute_reference_kernel(X, model.support_vectors_, "rbf", gamma)
    expected_gap = compute_hinge_gap(model, K, y, np.full(len(y), 30.0))
    assert expected_gap <= model.certificate_.relative_gap <= min(expected_gap + 1e-8, 1e-4)


@pytest.mark.parametrize("parameters", [{"intercept": "none"}, {"nu": 0.3}, {"kernel": "poly", "coef0": 1}], ids=str)
def test_certificate_is_reproduced_without_the_solver(working_sets, parameters):
    X, y = make_classification_data(1500, 120)
    model = KernelSVC(**parameters).fit(X, y)
    assert any(working_sets)
    assert certify(model, X, y).converged
