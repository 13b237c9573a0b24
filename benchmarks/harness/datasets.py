"""The data sets, with their preprocessing and hyperparameters.

A data directory holds dense/NAME.npz and regression/NAME.npz (X, y, and optionally X_test, y_test),
libsvm/NAME[.t][.xz] and tables/NAME.csv.
"""

import lzma
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from benchmarks.harness.generators import (
    generate_clusters,
    generate_curved_classes,
    generate_overlapping_classes,
)

SCORED_ROW_COUNT = 2000  # On more test rows, SVC would take longer to score than to fit.
MIN_TEST_ROW_COUNT = 10_000  # the batch of the predict suite, where the set has that many spare rows
MAX_CURVED_CLASS_COUNT = 20  # Among more, some classes would be too small for a peer's five folds.
WARM_UP_ROW_COUNT = 600  # above the size at which small problems take another solver
WARM_UP_ROWS_PER_CLASS = 6  # enough for a peer's five folds

type Origin = Literal["original", "additional", "generated", "held-out"]


@dataclass(frozen=True)
class Dataset:
    """Shuffled rows, and the hyperparameters that every implementation fits them with."""

    name: str
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    parameters: dict[str, Any]
    origin: Origin = "generated"
    is_held_out: bool = True
    is_sample: bool = False
    """Whether these are the first rows of a set, for a warm-up or for screening the peers."""

    def __len__(self) -> int:
        return len(self.y)

    def take_sample(self, row_count: int) -> Dataset:
        return replace(self, X=self.X[:row_count], y=self.y[:row_count], is_sample=True)

    def take_warm_up_sample(self) -> Dataset:
        class_count = len(np.unique(self.y)) if self.y.dtype.kind == "i" else 0
        return self.take_sample(max(WARM_UP_ROW_COUNT, WARM_UP_ROWS_PER_CLASS * class_count))

    def compute_gamma(self) -> float:
        """Return gamma as a number, for implementations that do not accept "scale"."""
        if self.parameters["gamma"] != "scale":
            return self.parameters["gamma"]
        X = self.X
        variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
        return 1 / (X.shape[1] * variance)

    @property
    def scored_rows(self) -> tuple[Any, np.ndarray]:
        return self.X_test[:SCORED_ROW_COUNT], self.y_test[:SCORED_ROW_COUNT]

    def describe(self) -> dict[str, Any]:
        """Return the cells that identify this set in a table."""
        return {
            "case": self.name,
            "shape": f"{len(self):,} × {self.X.shape[1]:,}",
            "origin": self.origin,
            "scored_on": "test" if self.is_held_out else "training",
        }


@dataclass(frozen=True)
class Recipe:
    source: str | Callable[[], tuple[Any, np.ndarray]]
    """A path in the data directory, or a function that returns X and y."""
    scaling: Literal["standard", "unit", "symmetric", "pixels", "none"] = "standard"
    row_count: int | None = None
    C: float = 10
    gamma: float | str = "scale"
    label_key: str = "y"
    transform_labels: Callable[[np.ndarray], np.ndarray] = np.asarray
    is_sparse: bool = False
    is_regression: bool = False
    origin: Origin = "original"

    @property
    def needs_directory(self) -> bool:
        return isinstance(self.source, str)


_make_additional = partial(Recipe, origin="additional")
_make_generated = partial(Recipe, scaling="none", origin="generated")
_make_held_out = partial(Recipe, C=1, origin="held-out")
_generate_hypercube = partial(datasets.make_classification, n_redundant=0, random_state=7)
_load_breast_cancer = partial(datasets.load_breast_cancer, return_X_y=True)
_load_digits = partial(datasets.load_digits, return_X_y=True)

RECIPES = {
    # The solvers' constants were chosen on the original sets.
    "magic": Recipe("dense/magic.npz", gamma=0.1),
    "magic-C1000": Recipe("dense/magic.npz", C=1000, gamma=0.1),
    "ijcnn1": Recipe("dense/ijcnn1.npz", "none", C=32, gamma=2),
    "cod_rna": Recipe("dense/cod_rna.npz", row_count=50_000, gamma=1 / 8),
    "a9a": Recipe("dense/a9a.npz", "none", C=1, gamma=0.05),
    "w8a": Recipe("dense/w8a.npz", "none", C=8, gamma=0.05),
    "mnist-parity": Recipe("dense/mnist.npz", "pixels", 20_000, transform_labels=lambda y: y % 2),
    "covtype": Recipe("dense/covtype.npz", "unit", 100_000, C=32, gamma=32),
    "covtype-150k": Recipe("dense/covtype.npz", "unit", 150_000, gamma=8),
    "covtype-80": Recipe("dense/covtype.npz", "unit", 464_809, C=32, gamma=32),
    "covtype-7": Recipe("dense/covtype.npz", row_count=50_000, label_key="y7"),
    "pendigits": Recipe("dense/pendigits.npz"),
    "usps": Recipe("dense/usps.npz", "none"),
    "mnist": Recipe("dense/mnist.npz", "pixels"),
    "a9a-sparse": Recipe("dense/a9a.npz", "none", C=1, gamma=0.05, is_sparse=True),
    "w8a-sparse": Recipe("dense/w8a.npz", "none", C=8, gamma=0.05, is_sparse=True),
    "reuters": Recipe("libsvm/reuters.xz", "none", gamma=1, is_sparse=True),
    "sector": Recipe("libsvm/sector.xz", "none", gamma=1, is_sparse=True),
    "magic-raw": Recipe("dense/magic.npz", "none"),
    "covtype-raw": Recipe("dense/covtype.npz", "none", 20_000),
    "svmguide1": Recipe("libsvm/svmguide1", "symmetric", C=2, gamma=2),
    "svmguide1-tuned": Recipe("libsvm/svmguide1"),
    "twonorm": _make_additional("dense/twonorm.npz"),
    "phoneme": _make_additional("dense/phoneme.npz"),
    "sylva": _make_additional("dense/sylva.npz"),
    "texture": _make_additional("dense/texture.npz"),
    "krk": _make_additional("dense/krk.npz"),
    "electricity": _make_additional("dense/electricity.npz", row_count=10_000),
    "mnist-8": _make_additional("dense/mnist.npz", "pixels", 12_000, gamma=0.01, transform_labels=lambda y: y == 8),
    "compactiv": _make_additional("regression/compactiv.npz", is_regression=True),
    "casp": _make_additional("regression/casp.npz", row_count=20_000, is_regression=True),
    "wide-overlap": _make_generated(partial(generate_overlapping_classes, 14_000, 784), row_count=12_000),
    "large-C": _make_generated(partial(generate_curved_classes, 10_000, 10), row_count=8000, C=1000),
    "separable-40": _make_generated(partial(generate_clusters, 12_000, 40, 40, separation=2), row_count=10_000),
    # No constant may be tuned on the held-out sets. They have SVC's default parameters.
    "svmguide1-default": _make_held_out("libsvm/svmguide1"),
    "compactiv-high": _make_held_out("regression/compactiv.npz", transform_labels=lambda y: y > 88),
    "casp-low": _make_held_out("regression/casp.npz", row_count=15_000, transform_labels=lambda y: y < 5),
    "krk-parity": _make_held_out("dense/krk.npz", row_count=6000, transform_labels=lambda y: y % 2),
    "usps-parity": _make_held_out("dense/usps.npz", row_count=4000, transform_labels=lambda y: y % 2),
    "usps-3": _make_held_out("dense/usps.npz", transform_labels=lambda y: y % 3),
    "hypercube-80": _make_held_out(partial(_generate_hypercube, 6000, 80, n_informative=20), row_count=4000),
    "hypercube-300": _make_held_out(partial(_generate_hypercube, 8000, 300, n_informative=40), row_count=6000),
    "hypercube-35": _make_held_out(partial(_generate_hypercube, 17_000, 35, n_informative=15), row_count=15_000),
    "hypercube-6-classes": _make_held_out(
        partial(_generate_hypercube, 8000, 60, n_informative=25, n_classes=6), row_count=6000
    ),
    "hastie": _make_generated(partial(datasets.make_hastie_10_2, 25_000, random_state=0), row_count=20_000),
    "friedman": _make_generated(
        partial(datasets.make_friedman1, 7000, noise=1, random_state=0), row_count=5000, is_regression=True
    ),
    "iris": Recipe(partial(datasets.load_iris, return_X_y=True)),
    "breast_cancer": Recipe(_load_breast_cancer, row_count=450),
    "breast_cancer-raw": Recipe(_load_breast_cancer, "none", 450),
    "digits": Recipe(_load_digits, "unit", 1400),
    "digits-sparse": Recipe(_load_digits, "unit", 1400, is_sparse=True),
}
SCALERS = {"standard": StandardScaler, "unit": MinMaxScaler, "symmetric": partial(MinMaxScaler, (-1, 1))}


def _read_arrays(directory: Path | None, recipe: Recipe) -> list[Any]:
    """Return X and y, followed by those of the test split if there is one."""
    if not recipe.needs_directory:
        return list(recipe.source())
    path = directory / recipe.source
    if path.suffix == ".npz":
        with np.load(path) as file:
            return [file[key] for key in ("X", recipe.label_key, "X_test", "y_test") if key in file]
    open_file = lzma.open if path.suffix == ".xz" else open
    with open_file(path, "rb") as train, open_file(path.with_name(f"{path.stem}.t{path.suffix}"), "rb") as test:
        return datasets.load_svmlight_files([train, test], zero_based=False)


def _convert_storage(X: Any, is_sparse: bool) -> Any:
    if not is_sparse:
        return np.ascontiguousarray(X.toarray() if sparse.issparse(X) else X, np.float64)
    X = sparse.csr_matrix(X, dtype=np.float64)
    # SVC accepts only 32-bit indices.
    X.indices = X.indices.astype(np.int32)
    X.indptr = X.indptr.astype(np.int32)
    return X


def _scale_columns(X: Any, X_test: Any, recipe: Recipe) -> tuple[Any, Any]:
    X = _convert_storage(X, recipe.is_sparse)
    X_test = _convert_storage(X_test, recipe.is_sparse)
    if recipe.scaling == "none":
        return X, X_test
    if recipe.scaling == "pixels":
        return X / 255, X_test / 255
    scaler = SCALERS[recipe.scaling]().fit(X)
    return scaler.transform(X), scaler.transform(X_test)


def _prepare_targets(y: np.ndarray, y_test: np.ndarray, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    if recipe.is_regression:
        return (y - y.mean()) / y.std(), (y_test - y.mean()) / y.std()
    return recipe.transform_labels(y).astype(int), recipe.transform_labels(y_test).astype(int)


def load_dataset(directory: Path | None, name: str, max_rows: int | None = None) -> Dataset:
    """Return a set. Without a test split, its test rows are the unused rows, or else the training rows."""
    recipe = RECIPES[name]
    random = np.random.default_rng(0)
    X, y, *test_split = _read_arrays(directory, recipe)
    row_count = min(limit for limit in (len(y), recipe.row_count, max_rows) if limit)
    train_indices, unused_indices = np.split(random.permutation(len(y)), [row_count])
    if test_split:
        test_indices = random.permutation(len(test_split[1]))
    elif len(unused_indices):
        test_indices = unused_indices[: max(row_count, MIN_TEST_ROW_COUNT)]
    else:
        test_indices = train_indices
    X_test, y_test = (array[test_indices] for array in test_split or (X, y))
    X, X_test = _scale_columns(X[train_indices], X_test, recipe)
    y, y_test = _prepare_targets(y[train_indices], y_test, recipe)
    parameters = {"C": recipe.C, "gamma": recipe.gamma}
    return Dataset(name, X, y, X_test, y_test, parameters, recipe.origin, test_indices is not train_indices)


def generate_dataset(row_count: int, column_count: int = 20, class_count: int = 2, **options: str) -> Dataset:
    """Return a generated set with test rows. `options` are those of `generate_curved_classes`."""
    if class_count > MAX_CURVED_CLASS_COUNT:
        X, y = generate_clusters(row_count + SCORED_ROW_COUNT, column_count, class_count, separation=1)
    else:
        X, y = generate_curved_classes(row_count + SCORED_ROW_COUNT, column_count, class_count, **options)
    parameters = {"C": 10, "gamma": "scale"}
    return Dataset("generated", X[:row_count], y[:row_count], X[row_count:], y[row_count:], parameters)
