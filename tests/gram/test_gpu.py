"""Whole fits with device="cuda": on array-api-strict everywhere, and on a GPU where there is one."""

import sys
from math import prod
from types import SimpleNamespace

import array_api_strict
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import sparse
from support.kernel_formulas import EXAMPLE_KERNELS, compute_reference_kernel
from support.oracles import make_classification_data

import representer
from representer import KernelLogisticRegression, KernelSVC, certify, kernels
from representer._cli.main import command
from representer._gram.factory import Resources, make_training_gram
from representer._gram.gpu import device as devices
from representer._gram.operator import FLOAT32, FLOAT64
from representer._solvers.smooth.newton_system import NewtonSystem

ESTIMATOR_CLASSES = [KernelSVC, KernelLogisticRegression]


def assert_same_optimum(estimator_class, X, y, **parameters):
    model = estimator_class(device="cuda", **parameters).fit(X, y)
    cpu_model = estimator_class(**parameters).fit(X, y)
    assert model.certificate_.converged
    assert model.certificate_.primal == pytest.approx(cpu_model.certificate_.primal, rel=cpu_model.tol)
    scores = model.decision_function(X)
    model.set_params(device="cpu")
    np.testing.assert_allclose(scores, model.decision_function(X), atol=1e-8)
    assert certify(model, X, y, tol=cpu_model.tol).converged


def record_shapes(monkeypatch, device, method_name):
    """Return a list that receives the shape of each array that is passed to a transfer method."""
    shapes = []
    transfer = getattr(device, method_name)

    def record_transfer(array, *arguments):
        shapes.append(tuple(array.shape))
        return transfer(array, *arguments)

    monkeypatch.setattr(device, method_name, record_transfer)
    return shapes


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("name", [name for name in EXAMPLE_KERNELS if name != "length_scale"])
def test_every_kernel_reaches_the_cpu_optimum(device, estimator_class, name):
    X, y = make_classification_data(520)
    assert_same_optimum(estimator_class, np.abs(X + 1), y, kernel=EXAMPLE_KERNELS[name], C=3)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize(
    "parameters", [{}, {"n_centers": 40}, {"intercept": "penalized"}, {"intercept": "none", "tol": 1e-9}], ids=str
)
def test_multiclass_fits_reach_the_cpu_optimum(device, estimator_class, parameters):
    assert_same_optimum(estimator_class, *make_classification_data(600, classes=3), **parameters)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_unscaled_linear_fit_reaches_the_cpu_optimum(device, estimator_class):
    X, y = make_classification_data(1700)
    assert_same_optimum(estimator_class, X * [1, 30, 1e3] + 1e4, y, kernel="linear")


@pytest.mark.parametrize(
    "kernel", [kernels.RBF(0.02), kernels.Laplacian(0.02), kernels.Polynomial(0.02, 3, 1.0)], ids=repr
)
@pytest.mark.parametrize(("feature_count", "output_count"), [(3, 1), (62, 2), (150, 21)])
def test_products_over_several_tiles(device, monkeypatch, kernel, feature_count, output_count):
    monkeypatch.setattr(device, "get_free_bytes", lambda: 2e6)
    random = np.random.default_rng(0)
    X = random.normal(size=(500, feature_count))
    coefficients = random.normal(size=(output_count, 333))
    indices = np.arange(500)
    gram = make_training_gram(kernel, X, indices, Resources(device="cuda"))
    K = compute_reference_kernel(kernel, X, X[:333]).astype(float)
    for dtype, tolerance in (FLOAT32, 2e-5), (FLOAT64, 1e-14):
        errors = gram.matmat(indices, indices[:333], coefficients, dtype) - coefficients @ K.T
        assert (np.abs(errors) < tolerance * np.abs(coefficients) @ np.abs(K.T)).all()


def test_a_product_kernel_downloads_only_its_result(device, monkeypatch):
    X = make_classification_data(600)[0]
    kernel = 2 * kernels.RBF(0.5, length_scale=[1, 2, 3]) * (kernels.Linear() * kernels.Matern(0.3) + 1)
    indices = np.arange(600)
    gram = make_training_gram(kernel, X, indices, Resources(device="cuda"))
    coefficients = np.cos(indices)[None]
    expected = coefficients @ compute_reference_kernel(kernel, X, X).astype(float)
    np.testing.assert_allclose(gram.matmat(indices, indices, coefficients), expected, atol=1e-10)
    shapes = record_shapes(monkeypatch, device, "download")
    gram.matmat(indices, indices, coefficients)
    assert [shape for shape in shapes if shape != (1,)] == [(1, 600)]


def test_search_gives_the_cpu_scores(device):
    X, y = make_classification_data(240)
    grid = {"C": [0.3, 3], "gamma": [0.1, 1], "cv": 3, "tol": 1e-9}
    actual, expected = (
        representer.KernelLogisticRegressionCV(device=name, **grid).fit(X, y).cv_results_["mean_test_score"]
        for name in ("cuda", "cpu")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_device_arrays_are_accepted(device):
    X, y = make_classification_data(200)
    weights = np.linspace(1, 2, 200)
    model = KernelSVC(device="cuda").fit(device.upload(X), device.upload(y), device.upload(weights))
    expected = KernelSVC().fit(X, y, weights).decision_function(X)
    np.testing.assert_allclose(model.decision_function(device.upload(X)), expected, atol=1e-7)


def test_rows_are_uploaded_once(device, monkeypatch):
    X, y = make_classification_data(2000, columns=7)
    shapes = record_shapes(monkeypatch, device, "upload")
    KernelSVC(device="cuda").fit(X, y)
    assert sum(shape[0] for shape in shapes if shape[1:] == (7,)) == 2000


def test_saved_model_predicts_without_a_gpu(device, monkeypatch, tmp_path):
    X, y = make_classification_data(200)
    model = KernelSVC(device="cuda").fit(X, y)
    labels = model.predict(X)
    model.save(tmp_path / "model")
    monkeypatch.setattr(devices, "find_gpu", lambda: pytest.fail("The loaded model asked for a GPU."))
    np.testing.assert_array_equal(representer.load(tmp_path / "model").predict(X), labels)


@pytest.mark.parametrize("is_probe_exact", [False, True], ids=["always", "undetected"])
def test_tf32_cannot_reach_the_certificate(strict_device, is_probe_exact):
    def round_to_tf32(matrix):
        return strict_device.upload((strict_device.download(matrix).view("u4") & 0xFFFFE000).view("f4"))

    def multiply_in_tf32(A, B):
        if A.dtype != array_api_strict.float32 or (is_probe_exact and B.shape == (devices.PROBE_SIZE,) * 2):
            return A @ B
        return round_to_tf32(A) @ round_to_tf32(B)

    strict_device.xp = SimpleNamespace(**{**vars(array_api_strict), "matmul": multiply_in_tf32})
    assert strict_device.has_ieee_float32_matmul() == is_probe_exact
    X, y = make_classification_data(1700)
    gram = make_training_gram(kernels.RBF(1.0), X, np.arange(1700), Resources(device="cuda"))
    rows = np.arange(50)
    values, errors = gram.matmat_with_error_bound(rows, rows, np.ones((1, 50)), FLOAT32)
    assert (np.abs(values[0] - np.exp(-((X[:50, None] - X[:50]) ** 2).sum(2)).sum(1)) <= errors + 1e-14).all()
    for estimator_class in ESTIMATOR_CLASSES:
        assert_same_optimum(estimator_class, X, y, C=10)


@pytest.mark.parametrize(
    ("parameters", "convert_input", "message"),
    [
        ({}, sparse.csr_array, "does not take sparse"),
        ({"kernel": "precomputed"}, lambda X: X @ X.T, "not a precomputed one"),
        ({"kernel": lambda A, B: A @ B.T}, np.asarray, "not a callable one"),
        ({"scheduler": "auto"}, np.asarray, "cannot be combined"),
    ],
)
def test_unsupported_inputs_raise(strict_device, parameters, convert_input, message):
    X, y = make_classification_data(50)
    with pytest.raises(ValueError, match=message):
        KernelSVC(device="cuda", **parameters).fit(convert_input(X), y)


def test_data_too_large_for_the_device_raises_with_its_size(strict_device):
    with pytest.raises(MemoryError, match=r"need 10 MiB on the GPU, and strict has 4 MiB"):
        KernelSVC(device="cuda").fit(*make_classification_data(2000, columns=500))


@pytest.mark.parametrize(
    ("missing_modules", "message"),
    [(["array_api_compat"], r"install.*\[cuda\]"), (["cupy", "torch"], "torch is not installed; cupy is not")],
)
def test_a_missing_library_is_named(monkeypatch, missing_modules, message):
    for name in missing_modules:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(devices, "find_gpu", devices.find_gpu.__wrapped__)
    with pytest.raises(RuntimeError, match=message):
        KernelSVC(device="cuda").fit(*make_classification_data(50))


def test_the_command_fits_on_the_device(device, monkeypatch, tmp_path):
    X, y = make_classification_data(120)
    np.savetxt(tmp_path / "rows.csv", np.c_[X, y], delimiter=",", header="a,b,c,label", comments="")
    shapes = record_shapes(monkeypatch, device, "download")
    arguments = ["fit", str(tmp_path / "rows.csv"), "--device", "cuda", "-o", str(tmp_path / "model")]
    assert CliRunner().invoke(command, arguments).exit_code == 0
    assert shapes
    assert representer.load(tmp_path / "model").certificate_.converged


@pytest.mark.parametrize("parameters", [{}, {"intercept": "penalized"}, {"n_centers": 60}], ids=str)
@pytest.mark.parametrize("class_count", [2, 3])
def test_the_smooth_solver_keeps_its_matrices_on_the_device(device, monkeypatch, parameters, class_count):
    def record_solve(system, hessian, right_side, *_):
        assert system.features.arrays is device
        start = len(shapes)
        result = solve_system(system, hessian, right_side, 1e-9)  # a tolerance that takes several iterations
        solve_shapes.append(shapes[start:])
        return result

    monkeypatch.setattr(device, "get_free_bytes", lambda: 1e9)
    shapes = record_shapes(monkeypatch, device, "download")
    solve_shapes = []
    solve_system = NewtonSystem.solve_system
    monkeypatch.setattr(NewtonSystem, "solve_system", record_solve)
    X, y = make_classification_data(3001, classes=class_count)
    assert KernelLogisticRegression(device="cuda", C=30, **parameters).fit(X, y).certificate_.converged
    assert max(map(prod, shapes)) < 3001 * 20  # the features have over 50 columns
    # However many iterations conjugate gradients take, only their final scores come back.
    output_count = 1 if class_count == 2 else class_count
    assert max(len(shapes) for shapes in solve_shapes) >= 5  # two for each iteration, and the scores
    assert {shapes.count((output_count, 3001)) for shapes in solve_shapes} == {1}


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("class_count", [2, 3])
def test_a_linear_model_predicts_its_certified_function_on_offset_columns(device, estimator_class, class_count):
    X, y = make_classification_data(700, classes=class_count)
    offsets = np.array([1.7e9, 0, -3e6])
    options = {"decision_function_shape": "ovo"} if estimator_class is KernelSVC else {}  # votes are discontinuous
    model = estimator_class(kernel="linear", tol=1e-5, device="cuda", **options).fit(X + offsets, y)
    centered_model = estimator_class(kernel="linear", tol=1e-8, **options).fit((X + offsets) - offsets, y)
    assert model.certificate_.converged
    assert model.certificate_.primal == pytest.approx(centered_model.certificate_.primal, rel=model.tol)
    np.testing.assert_allclose(
        model.decision_function(X + offsets), centered_model.decision_function(X), rtol=0.05, atol=0.05
    )
    scores = model.decision_function(X + offsets)
    np.testing.assert_allclose(scores, model.set_params(device="cpu").decision_function(X + offsets), atol=1e-5)
