"""The cross-validated estimators: scores, grids and folds."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import f1_score, get_scorer, make_scorer
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit, StratifiedKFold
from support.oracles import compute_reference_kernel, make_classification_data

from representer import (
    KernelClassifier,
    KernelClassifierCV,
    KernelLogisticRegression,
    KernelLogisticRegressionCV,
    KernelSVC,
    KernelSVCCV,
    certify,
    kernels,
)
from representer._search import context
from representer._search.scoring import inspect_scorer
from representer.estimators import _cv
from representer.losses import Hinge, Logistic
from representer.losses._base import get_loss_names

BASE_CLASSES = {KernelSVCCV: KernelSVC, KernelLogisticRegressionCV: KernelLogisticRegression}


def get_fold_scores(search, name="score"):
    return np.array([search.cv_results_[f"split{fold}_test_{name}"] for fold in range(search.n_splits_)])


def assert_matches_grid_search(search_class, X, y, grid, params=None, cv=3, scoring=None, atol=1e-6, **fit_params):
    params = {"tol": 1e-10, "gamma": "spread", **(params or {})}
    base_class = BASE_CLASSES.get(search_class, KernelClassifier)
    default_scoring = "neg_log_loss" if search_class is KernelLogisticRegressionCV else "accuracy"
    actual = search_class(**{**params, **grid}, cv=cv, scoring=scoring).fit(X, y, **fit_params)
    expected = GridSearchCV(base_class(**params), grid, cv=cv, scoring=scoring or default_scoring)
    expected.fit(X, y, **fit_params)
    assert actual.cv_results_["params"] == expected.cv_results_["params"]
    assert actual.cv_results_.keys() >= expected.cv_results_.keys()
    assert actual.cv_results_["converged"].all()
    np.testing.assert_allclose(get_fold_scores(actual), get_fold_scores(expected), atol=atol)
    assert actual.best_score_ == pytest.approx(expected.best_score_, abs=atol)
    refit = base_class(**{**params, **actual.best_params_}).fit(X, y, fit_params.get("sample_weight"))
    np.testing.assert_allclose(actual.decision_function(X), refit.decision_function(X), atol=1e-9)
    np.testing.assert_array_equal(actual.best_estimator_.predict(X), refit.predict(X))
    assert actual.best_estimator_.get_params(deep=False) == refit.get_params(deep=False)


def score_primal(model, X, y):
    return model.certificate_.primal


@pytest.mark.parametrize("search_class", BASE_CLASSES)
@pytest.mark.parametrize(
    ("form", "row_count", "class_count"),
    [("C", 120, 3), ("lambda_avg", 120, 3), ("lambda_sum", 120, 3), ("C", 810, 2), ("lambda_avg", 810, 2)],
)
def test_fold_scores_match_grid_search(search_class, form, row_count, class_count):
    grid = {form: [0.01, 2, 0.2], "gamma": [1.0, "scale", 0.1]}
    assert_matches_grid_search(search_class, *make_classification_data(row_count, classes=class_count), grid)


@pytest.mark.parametrize("search_class", BASE_CLASSES)
@pytest.mark.parametrize(
    "options",
    [
        {"sample_weight": np.arange(120) % 4, "params": {"class_weight": "balanced"}},
        {"groups": np.arange(120) // 7, "cv": GroupKFold(3)},
        {"cv": ShuffleSplit(2, train_size=0.4, random_state=0), "params": {"intercept": "penalized"}},
        {"cv": [(np.r_[:60, :30], np.r_[60:120])], "params": {"kernel": "laplacian"}},
        {"scoring": "roc_auc"},
        {"scoring": "balanced_accuracy", "sample_weight": 1 + np.arange(120) % 4},
        {"scoring": make_scorer(f1_score, pos_label="no")},
        {"scoring": lambda model, X, y: model.certificate_.primal + model.n_features_in_},
        {"params": {"kernel": partial(compute_reference_kernel, kernel="rbf")}},
        {
            "params": {"kernel": partial(compute_reference_kernel, kernel="rbf")},
            "scoring": lambda model, X, y: X[:, 0].sum(),
        },
        {"params": {"n_centers": 9}},
    ],
)
def test_splitters_scorers_and_weights(search_class, options):
    X, y = make_classification_data(120)
    assert_matches_grid_search(search_class, X, np.array(["no", "yes"])[y], {"lambda_avg": [0.001, 0.02]}, **options)


@pytest.mark.parametrize("search_class", BASE_CLASSES)
@pytest.mark.parametrize("convert", [sparse.csc_array, lambda X: pd.DataFrame(X, columns=list("abc"))])
def test_sparse_and_data_frame_input(search_class, convert):
    X, y = make_classification_data(90, classes=3)
    assert_matches_grid_search(search_class, convert(X), y, {"C": [1, 10], "kernel": ["rbf", "poly", "linear"]})


def test_platt_probabilities_are_scored():
    assert_matches_grid_search(
        KernelSVCCV, *make_classification_data(90), {"C": [1, 10]}, {"probability": True}, scoring="neg_log_loss"
    )


@pytest.mark.parametrize("search_class", BASE_CLASSES)
def test_degree_coef0_and_class_weight_axes(search_class):
    grid = {"C": [1, 10], "class_weight": [None, "balanced", {0: 5, 1: 1}], "coef0": [0.0, 1.0], "degree": [3, 2]}
    assert_matches_grid_search(search_class, *make_classification_data(60), grid, {"kernel": "poly"}, cv=2)


@pytest.mark.parametrize("losses", [get_loss_names(), [Logistic(), Hinge()]])
def test_loss_axis(losses):
    assert_matches_grid_search(
        KernelClassifierCV, *make_classification_data(60, classes=3), {"C": [1, 10], "loss": losses}
    )


@pytest.mark.parametrize(
    ("params", "scoring", "has_probabilities"),
    [
        ({"loss": "logistic"}, "neg_log_loss", True),
        ({"loss": ["logistic", "hinge"]}, "accuracy", False),
        ({"loss": ["logistic", "hinge"], "probability": True}, "accuracy", True),
    ],
)
def test_losses_decide_default_score_and_probabilities(params, scoring, has_probabilities):
    search = KernelClassifierCV(C=1, gamma=1, cv=2, **params).fit(*make_classification_data(40))
    assert search.search_result_.scoring == scoring
    assert hasattr(search, "predict_proba") == has_probabilities


def test_kernel_objects_axis():
    grid = {"C": [1, 10], "kernel": [kernels.RBF(gamma=0.3), kernels.Polynomial(degree=2), "laplacian"]}
    assert_matches_grid_search(KernelSVCCV, *make_classification_data(60), grid, scoring=score_primal)


@pytest.mark.parametrize(
    ("kernel", "column_count"),
    [
        ("matern", 200),
        ("chi2", 200),
        (kernels.Matern(nu=0.5), 200),
        (kernels.RBF(length_scale=(1, 2, 3)) + kernels.Laplacian(), 3),
        (kernels.RBF() * kernels.Cosine() + 0.1 * kernels.Linear(), 3),
        (2 * kernels.Laplacian(), 200),
    ],
)
def test_gamma_axis_of_other_kernels(kernel, column_count):
    X, y = make_classification_data(60, column_count, classes=3)
    grid = {"C": [1, 10], "gamma": [0.01, "spread", 0.3]}
    scoring = make_scorer(lambda y, scores: scores[:, 0].sum(), response_method="decision_function")
    assert_matches_grid_search(KernelSVCCV, abs(X), y, grid, {"kernel": kernel, "tol": 1e-6}, cv=2, scoring=scoring)


@pytest.mark.parametrize("search_class", BASE_CLASSES)
def test_conditionally_positive_semidefinite_kernel(search_class):
    X, y = make_classification_data(60)
    params = {"kernel": additive_chi2_kernel}
    assert_matches_grid_search(search_class, abs(X), y, {"C": [1, 10]}, params)
    assert search_class(**params, cv=2).fit(abs(X), y).cv_results_["converged"].all()


def test_kernel_grid_matches_nested_parameters_of_grid_search():
    X, y = make_classification_data(60)
    kernel = kernels.Polynomial(coef0=1)
    actual = KernelSVCCV(kernel=kernel, kernel_grid={"degree": [1, 2]}, C=[1, 9], gamma=[0.2, 1], scoring=score_primal)
    grid = {"kernel__degree": [1, 2], "C": [1, 9], "gamma": [0.2, 1]}
    expected = GridSearchCV(KernelSVC(kernel=kernel), grid, scoring=score_primal).fit(X, y)
    assert actual.fit(X, y).cv_results_["params"] == expected.cv_results_["params"]
    np.testing.assert_allclose(get_fold_scores(actual), get_fold_scores(expected))
    np.testing.assert_allclose(actual.best_estimator_.fit(X, y).decision_function(X), expected.decision_function(X))
    assert kernel.degree == 3


def test_axis_applies_only_to_kernels_that_use_it():
    search = KernelSVCCV(C=1, kernel=["linear", "poly", "rbf"], degree=[2, 3], gamma=[0.5, 1], cv=2).fit(
        *make_classification_data(40)
    )
    searched = [
        (params["kernel"], params.get("degree"), params.get("gamma")) for params in search.cv_results_["params"]
    ]
    expected = {("linear", None, None), ("rbf", None, 0.5), ("rbf", None, 1)}
    expected |= {("poly", degree, gamma) for degree in (2, 3) for gamma in (0.5, 1)}
    assert len(searched) == len(expected)
    assert set(searched) == expected


@pytest.mark.parametrize("search_class", BASE_CLASSES)
@pytest.mark.parametrize("scoring", [["roc_auc", "accuracy", "f1"], {"primal": score_primal, "recall": "recall"}])
def test_several_scorers_match_grid_search(search_class, scoring):
    X, y = make_classification_data(90)
    first_name = next(iter(scoring))
    actual = search_class(C=[0.1, 100], gamma=0.5, scoring=scoring).fit(X, y)
    expected = GridSearchCV(BASE_CLASSES[search_class](gamma=0.5), {"C": [0.1, 100]}, scoring=scoring, refit=first_name)
    expected.fit(X, y)
    assert actual.cv_results_.keys() >= expected.cv_results_.keys()
    for name in scoring:
        np.testing.assert_allclose(get_fold_scores(actual, name), get_fold_scores(expected, name))
    np.testing.assert_array_equal(get_fold_scores(actual), get_fold_scores(actual, first_name))
    assert actual.best_params_ == expected.best_params_


@pytest.mark.parametrize(
    ("scorer", "expected"),
    [
        (get_scorer("f1"), (("predict",), True)),
        (get_scorer("roc_auc"), (("decision_function", "predict_proba"), True)),
        (get_scorer("neg_log_loss"), (("predict_proba",), True)),
        (make_scorer(lambda y_true, y_pred: 0), (("predict",), False)),
        (score_primal, (None, False)),
        (lambda model, X, y, sample_weight=None: 0, (None, True)),
    ],
)
def test_inspect_scorer(scorer, expected):
    assert inspect_scorer(scorer) == expected


@pytest.mark.parametrize("search_class", BASE_CLASSES)
@pytest.mark.parametrize(
    ("kernel", "row_count", "class_count"), [("rbf", 90, 3), ("laplacian", 90, 3), ("poly", 90, 3), ("rbf", 810, 2)]
)
def test_wide_data_with_shared_distances(search_class, kernel, row_count, class_count):
    X, y = make_classification_data(row_count, columns=200, classes=class_count)
    grid = {"C": [0.5, 5], "gamma": [0.002, "spread"]}
    params = {"kernel": kernel, "tol": 1e-6}
    assert_matches_grid_search(search_class, X + 2, y, grid, params, scoring=score_primal, atol=2e-6)


def test_small_working_memory_scores_in_batches():
    X, y = make_classification_data(450, classes=3)
    assert_matches_grid_search(KernelSVCCV, X, y, {"C": [0.1, 1, 10, 30]}, {"working_memory": 0.25}, cv=2)


@pytest.mark.parametrize("search_class", BASE_CLASSES)
@pytest.mark.parametrize(("column_count", "params"), [(3, {}), (200, {}), (3, {"n_centers": 9})])
def test_test_rows_do_not_affect_the_fold_model(search_class, column_count, params):
    X, y = make_classification_data(90, column_count)

    def collect_models(X, y):
        models = []

        def record_model(model, X, y):
            models.append([model.gamma_, model.objective_.C, model.certificate_.primal, *model.class_weight_])
            return 0.0

        options = {"cv": [(np.arange(60), np.arange(60, 90))], "class_weight": "balanced", "n_threads": 1}
        search_class(lambda_avg=[0.01, 0.1], scoring=record_model, **options, **params).fit(X, y)
        return models

    actual = collect_models(np.r_[X[:60], 50 * X[60:] + 9], np.r_[y[:60], 0 * y[60:]])
    np.testing.assert_allclose(actual, collect_models(X, y), rtol=1e-7)


@pytest.mark.parametrize("search_class", BASE_CLASSES)
@pytest.mark.parametrize(("kernel", "scale"), [("rbf", 1e-5), ("rbf", 1e5), ("laplacian", 1), ("poly", 1e3)])
def test_automatic_grid_adapts_to_the_scale_of_the_data(search_class, kernel, scale):
    X, y = make_circles(300, noise=0.05, factor=0.6, random_state=0)
    X *= scale
    search = search_class(kernel=kernel, degree=2, cv=3).fit(X[:150], y[:150])
    assert search.score(X[150:], y[150:]) > 0.97
    assert search.best_params_.keys() == {"C", "gamma"}
    assert search.gamma_ == search.best_params_["gamma"]
    assert certify(search, X[:150], y[:150]).converged


def test_automatic_grid_expands_toward_the_best_point():
    def score_distance_to_target(model, X, y):
        return -abs(np.log(model.objective_.C / 4**7)) - abs(np.log(model.gamma_ / 60))

    search = KernelSVCCV(scoring=score_distance_to_target, cv=2).fit(*make_classification_data(40))
    assert search.best_params_["C"] == 4**7 < search.cv_results_["param_C"].max()
    assert 30 < search.best_params_["gamma"] < 120 < search.cv_results_["param_gamma"].max()


@pytest.mark.parametrize(("slope", "is_expanded"), [(0.01, False), (1, True)])
def test_automatic_grid_expands_only_for_a_lead_above_the_noise(slope, is_expanded):
    def score_with_fold_noise(model, X, y):
        return slope * np.log(model.objective_.C) + len(y)  # the two folds differ by one row

    search = KernelSVCCV(scoring=score_with_fold_noise, gamma=1, cv=2).fit(*make_classification_data(41))
    assert (len(search.cv_results_["params"]) > 7) == is_expanded


def test_points_of_one_path_share_their_fit_time():
    search = KernelSVCCV(C=[0.1, 1, 10], gamma=1).fit(*make_classification_data(100))
    assert np.ptp(search.cv_results_["mean_fit_time"]) == 0 < search.cv_results_["mean_fit_time"][0]


@pytest.mark.parametrize(("form", "strongest"), [("C", 0.1), ("lambda_avg", 10), ("lambda_sum", 10)])
def test_ties_go_to_the_stronger_penalty(form, strongest):
    search = KernelSVCCV(gamma=[2, 1], scoring=lambda *_: 1.0, **{form: [1, 0.1, 10, 3]}).fit(
        *make_classification_data(40)
    )
    assert search.best_params_ == {form: strongest, "gamma": 1}


@pytest.mark.parametrize("search_size", [100, 0.25])
def test_search_size_subsamples_and_reports_the_held_coefficient(search_size):
    search = KernelSVCCV(lambda_avg=[0.001, 0.01], gamma=0.5, search_size=search_size).fit(
        *make_classification_data(400)
    )
    data = json.loads(json.dumps(search.report().to_dict()))["search"]
    assert [data[stage]["n"] for stage in ("folds", "subsample", "refit")] == [80, 100, 400]
    assert data["held"] == "lambda_avg"
    assert data["folds"]["C"] == pytest.approx(5 * search.objective_.C)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("cv", [5, StratifiedKFold(5)])
def test_subsample_folds_are_stratified(seed, cv):
    X = make_classification_data(1000)[0]
    y = np.arange(1000) % 10 == 0
    search = KernelSVCCV(C=1, gamma=1, cv=cv, scoring=lambda _, X, y: y.sum(), search_size=50, random_state=seed)
    assert get_fold_scores(search.fit(X, y)).ravel().tolist() == [1] * 5


def test_integer_cv_keeps_groups_together():
    X, y = make_classification_data(120)
    groups = np.arange(120) // 10

    def count_shared_groups(model, X_test, y):
        return np.isin(X_test[:, 0], model.support_vectors_[:, 0]).sum()

    search = KernelLogisticRegressionCV(C=1, gamma=1, scoring=count_shared_groups)
    assert not get_fold_scores(search.fit(np.c_[groups, X], y, groups=groups)).any()
    assert search.n_splits_ == 5


@pytest.mark.parametrize("search_class", BASE_CLASSES)
def test_timeout_marks_points_and_returns_a_model(search_class):
    X, y = make_classification_data(1500)
    with pytest.warns(ConvergenceWarning) as caught:
        search = search_class(C=[10, 100], max_time=0).fit(X, y)
    assert "grid points did not converge (max_time" in str(caught[0].message)
    assert not search.cv_results_["converged"].any()
    assert search.predict(X).shape == y.shape
    assert json.loads(json.dumps(search.report().to_dict()["search"], allow_nan=False))["selection_score"] is None
    assert "not converged" in str(search.report())


def test_max_time_covers_search_and_refit(monkeypatch):
    """On a simulated clock, each evaluation takes 300 of the 1000 seconds."""
    clock = [0.0]
    refit_times = []

    def advance_clock(model, X, y):
        clock[0] += 300
        return 0.0

    def record_refit(self, parameters, *arguments):
        refit_times.append(parameters["max_time"])
        run_refit(self, parameters, *arguments)

    run_refit = _cv.BaseKernelCV._refit
    monkeypatch.setattr(_cv.BaseKernelCV, "_refit", record_refit)
    for module in (_cv, context):
        monkeypatch.setattr(module, "time", lambda: clock[0])
    search = KernelSVCCV(C=1, gamma=[1, 2, 3, 4], cv=2, scoring=advance_clock, max_time=1000, n_threads=1)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        search.fit(*make_classification_data(40))
    assert clock == [900]
    assert refit_times == [100]


def test_unconverged_point_is_marked_and_not_selected():
    search = KernelSVCCV(kernel="linear", C=[1, 1e30], cv=2, scoring=lambda model, X, y: model.objective_.C)
    with pytest.warns(ConvergenceWarning, match="1 of 2 grid points"):
        search.fit(*make_classification_data(60))
    assert search.cv_results_["converged"].tolist() == [True, False]
    assert search.best_params_ == {"C": 1}
    assert search.cv_results_["rank_test_score"][search.best_index_] == 1


def test_verbose_shows_progress(capsys):
    KernelSVCCV(C=[1, 2], gamma=1, verbose=1).fit(*make_classification_data(40))
    assert "search 100%" in capsys.readouterr().err
