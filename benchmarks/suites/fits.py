"""Single fits with the hinge and logistic losses."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import log_loss

from benchmarks.harness.config import BenchmarkConfig
from benchmarks.harness.datasets import RECIPES, Dataset, generate_dataset
from benchmarks.harness.implementations import (
    ESTIMATOR_CLASSES,
    make_calibrated_fits,
    make_fit,
    make_peer_fits,
    measure_quality,
)
from benchmarks.harness.report import (
    CERTIFIED,
    FIT_COLUMNS,
    TIME_COLUMNS,
    Row,
    Suite,
    Target,
    make_headline_targets,
    make_speedup_target,
)
from benchmarks.harness.timing import Implementation, time_against_peers, time_implementation
from representer import KernelSVCCV

# Each list is in order of the peers' time, so that an interrupted run has the most rows.
SMALL_BINARY_SETS = ("twonorm", "phoneme", "electricity", "sylva", "mnist-8", "magic")
BINARY_SETS = (*SMALL_BINARY_SETS, "mnist-parity", "ijcnn1", "a9a", "cod_rna", "w8a", "magic-C1000")
HARD_BINARY_SETS = ("large-C", "wide-overlap")
MULTICLASS_SETS = ("texture", "pendigits", "separable-40", "usps", "krk", "covtype-7", "mnist")
SPARSE_SETS = ("reuters", "w8a-sparse", "a9a-sparse", "sector")
HELD_OUT_SETS = tuple(name for name, recipe in RECIPES.items() if recipe.origin == "held-out")
BUNDLED_BINARY_SETS = ("breast_cancer", "hastie")


def compare_fit(
    config: BenchmarkConfig, dataset: Dataset, fit: Implementation, peers: dict[str, Implementation]
) -> Row:
    comparison = time_against_peers(config, fit, peers, dataset)
    return dataset.describe() | comparison.cells | measure_quality(dataset, comparison.result, comparison.peer_result)


def measure_hinge(names: Sequence[str], bundled_names: Sequence[str], config: BenchmarkConfig) -> Iterator[Row]:
    for dataset in config.iter_datasets(names, bundled_names):
        yield compare_fit(config, dataset, make_fit("hinge"), make_peer_fits(config))


def measure_logistic(config: BenchmarkConfig) -> Iterator[Row]:
    for dataset in config.iter_datasets(BINARY_SETS, BUNDLED_BINARY_SETS):
        yield compare_fit(config, dataset, make_fit("logistic"), make_calibrated_fits(config))


def fit_gaussian_process(dataset: Dataset) -> Any:
    """Its posterior mode under the kernel C·K is our logistic fit without an intercept."""
    kernel = dataset.parameters["C"] * RBF((2 * dataset.compute_gamma()) ** -0.5)
    return GaussianProcessClassifier(kernel, optimizer=None).fit(dataset.X, dataset.y)


def measure_gaussian_process(config: BenchmarkConfig) -> Iterator[Row]:
    if config.is_selected("generated"):
        dataset = generate_dataset(config.limit_rows(8000), 16)
        fit = make_fit("logistic", intercept="none")
        yield compare_fit(config, dataset, fit, {"Gaussian process": fit_gaussian_process})


def compute_float32_product(dataset: Dataset) -> None:
    X = dataset.X.astype(np.float32)
    _ = X @ X.T


def measure_wide_logistic(config: BenchmarkConfig) -> Iterator[Row]:
    for dataset in config.iter_datasets(("mnist-8", "wide-overlap")):
        row = compare_fit(config, dataset, make_fit("logistic"), {"X·Xᵀ": compute_float32_product})
        yield row | ({"product_count": 1 / row["ratio"]} if "ratio" in row else {})


def measure_softmax(config: BenchmarkConfig) -> Iterator[Row]:
    for dataset in config.iter_datasets(("texture", "pendigits", "usps", "krk", "mnist"), ("digits",), 20_000):
        comparison = time_against_peers(config, make_fit("logistic"), make_calibrated_fits(config), dataset)
        row = (
            dataset.describe() | comparison.cells | measure_quality(dataset, comparison.result, comparison.peer_result)
        )
        X, y = dataset.scored_rows
        for key, model in (("log_loss", comparison.result), ("peer_log_loss", comparison.peer_result)):
            if model is not None:
                row[key] = log_loss(y, model.predict_proba(X), labels=model.classes_)
        yield row


def measure_conditioning(config: BenchmarkConfig) -> Iterator[Row]:
    for dataset in config.iter_datasets(("magic-raw", "covtype-raw"), ("breast_cancer-raw",)):
        for loss, kernel, C in product(ESTIMATOR_CLASSES, ("linear", "poly"), (1, 1000)):
            row = compare_fit(config, dataset, make_fit(loss, kernel=kernel, C=C, coef0=1), {})
            yield row | {"case": f"{dataset.name}, {loss}, {kernel}, C = {C}"}


def measure_svmguide1(config: BenchmarkConfig) -> Iterator[Row]:
    fits = {"svmguide1": make_fit("hinge"), "svmguide1-tuned": lambda dataset: KernelSVCCV().fit(dataset.X, dataset.y)}
    for dataset in config.iter_datasets(list(fits)):
        timing = time_implementation(config, fits[dataset.name], dataset)
        is_correct = timing.result.predict(dataset.X_test) == dataset.y_test
        yield dataset.describe() | {
            "seconds": timing.seconds,
            "gap": timing.result.certificate_.relative_gap,
            "correct_count": is_correct.sum(),
            "accuracy": 100 * is_correct.mean(),
        }


SUITES = {
    "hinge": Suite(
        "Two classes, hinge loss",
        partial(measure_hinge, (*SMALL_BINARY_SETS, *HARD_BINARY_SETS, *BINARY_SETS, "covtype"), BUNDLED_BINARY_SETS),
        FIT_COLUMNS,
        [*make_headline_targets(10, 3), CERTIFIED],
        is_charted=True,
    ),
    "multiclass": Suite(
        "Multiclass, hinge loss",
        partial(measure_hinge, MULTICLASS_SETS, ("digits",)),
        FIT_COLUMNS,
        [*make_headline_targets(8, 3), CERTIFIED],
        is_charted=True,
    ),
    "held-out": Suite(
        "Held-out sets, hinge loss",
        partial(measure_hinge, HELD_OUT_SETS, ()),
        FIT_COLUMNS,
        [make_speedup_target(10, is_mean=True), make_speedup_target(3), CERTIFIED],
        method='Problems of two to six classes on which no constant was tuned, at C = 1 and `gamma="scale"`.',
        is_charted=True,
    ),
    "sparse": Suite(
        "Sparse rows, hinge loss",
        partial(measure_hinge, SPARSE_SETS, ("digits-sparse",)),
        FIT_COLUMNS,
        [make_speedup_target(3, is_mean=True), make_speedup_target(1), CERTIFIED],
        is_charted=True,
    ),
    "logistic": Suite(
        "Two classes, logistic loss",
        measure_logistic,
        FIT_COLUMNS,
        [make_speedup_target(5, is_mean=True), CERTIFIED],
        method="The peer is `CalibratedClassifierCV(ensemble=False)` around an SVM, and its gap is that SVM's.",
        is_charted=True,
    ),
    "softmax": Suite(
        "Multiclass, logistic loss",
        measure_softmax,
        f"{FIT_COLUMNS} log_loss peer_log_loss",
        [make_speedup_target(1), CERTIFIED],
        method="The peer is `CalibratedClassifierCV(ensemble=False)` around an SVM with the same C.",
        is_charted=True,
    ),
    "gaussian-process": Suite(
        "Logistic loss against a Gaussian process",
        measure_gaussian_process,
        FIT_COLUMNS,
        [make_speedup_target(40), CERTIFIED],
        method="The posterior mode of `GaussianProcessClassifier(optimizer=None)` is the same function.",
    ),
    "wide-logistic": Suite(
        "Exact logistic fits on wide rows",
        measure_wide_logistic,
        f"{TIME_COLUMNS} gap accuracy",
        [Target("Our time, in float32 products X·Xᵀ", "product_count", "≤", 3), CERTIFIED],
        method="The reference is one float32 `X @ X.T` in NumPy, which computes one triangle and copies it.",
    ),
    "conditioning": Suite(
        "Unscaled columns",
        measure_conditioning,
        "case shape seconds gap accuracy scored_on",
        [CERTIFIED],
        method='The polynomial kernel has degree 3, `gamma="scale"` and `coef0=1`.',
    ),
    "svmguide1": Suite(
        "The results of the LIBSVM guide",
        measure_svmguide1,
        "case shape seconds gap correct_count accuracy",
        [
            Target("Correct rows at C = 2, γ = 2", "correct_count", "≥", 3875, group="svmguide1"),
            Target("Accuracy of the default search", "accuracy", "≥", 96.5, group="svmguide1-tuned"),
        ],
    ),
}
