"""A warm start on data that has gained, lost or reordered rows."""

import numpy as np
import pytest
from scipy import sparse
from support.oracles import make_classification_data

from representer import KernelLogisticRegression, KernelSVC, certify


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("rows", [np.s_[:], np.s_[20:1980], np.s_[1979::-1]], ids=["appended", "removed", "reversed"])
@pytest.mark.parametrize("class_count", [2, 3])
def test_recognized_rows_save_iterations(class_count, rows, convert):
    X, y = make_classification_data(2000, 3, class_count)
    warm = KernelSVC(C=10, gamma=0.5, warm_start=True).fit(convert(X[:1980]), y[:1980])
    X, y = convert(X[rows]), y[rows]
    cold = KernelSVC(C=10, gamma=0.5).fit(X, y)
    assert certify(warm.fit(X, y), X, y).converged
    assert warm.certificate_.primal == pytest.approx(cold.certificate_.primal, rel=1e-4)
    assert warm.n_iter_.sum() < 0.8 * cold.n_iter_.sum()


@pytest.mark.parametrize(
    ("rows", "is_warm"),
    [(np.s_[989::-1], True), (np.s_[:], True), (np.s_[5:], False)],
    ids=["reversed", "appended", "removed"],
)
def test_smooth_loss_starts_warm_unless_rows_were_removed(rows, is_warm):
    X, y = make_classification_data(1000)
    warm = KernelLogisticRegression(C=100, gamma=2, warm_start=True).fit(X[:990], y[:990]).fit(X[rows], y[rows])
    cold = KernelLogisticRegression(C=100, gamma=2).fit(X[rows], y[rows])
    assert warm.n_iter_[0] < cold.n_iter_[0] if is_warm else warm.n_iter_[0] == cold.n_iter_[0]
