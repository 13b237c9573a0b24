"""Between a solution on the distinct rows, and a `FittedModel` on the caller's rows and classes."""

from dataclasses import replace

import numpy as np

from representer._certificate.result import DualityGapBound
from representer._data.deduplication import hash_rows
from representer._model.record import FittedModel
from representer._objective.forms import Objective
from representer._solvers.base import WarmStart
from representer._training.dataset import Dataset
from representer._training.output_mapping import OutputMapping
from representer._training.refinement import Solution
from representer.kernels import Kernel

BOUNDARY_OFFSET = 1e-10  # relative to the objective: far above the rounding of a score, and far below any useful tol


def _include_boundary_rows(gap_bound: DualityGapBound, dataset: Dataset, nu: float, tol: float) -> DualityGapBound:
    """Lower a one-class model's ρ slightly. Many rows have f = ρ, and rounding would decide if they are outliers."""
    margin = -gap_bound.intercepts[0]
    # The objective rises by at most νn·offset, which must leave the gap below tol.
    offset = max(min(BOUNDARY_OFFSET, (tol - gap_bound.relative_gaps[0]) / 4), 0) * abs(gap_bound.primal[0])
    offset /= nu * dataset.n
    loss_reduction = np.clip(margin - gap_bound.kernel_scores[0], 0, offset) @ dataset.weights
    increase = max(nu * dataset.n * offset - loss_reduction, 0)
    return replace(
        gap_bound,
        primal=gap_bound.primal + increase,
        gap=gap_bound.gap + increase,
        intercepts=gap_bound.intercepts + offset,
    )


def build_fitted_model(
    dataset: Dataset,
    kernel: Kernel,
    objective: Objective,
    solution: Solution,
    tol: float,
    platt: np.ndarray | None = None,
    degeneracy: str | None = None,
) -> FittedModel:
    """Return the record of a solution."""
    loss, result = objective.loss_function, solution.result
    mapping = OutputMapping(loss, dataset.is_trained_class)
    scale, offset = dataset.compute_score_transform(objective)
    gap_bound = solution.gap_bound.transform_scores(scale, offset)
    if objective.task == "novelty" and objective.nu is not None:
        gap_bound = _include_boundary_rows(gap_bound, dataset, objective.nu, tol)
    objective = objective.with_solution(gap_bound.margins, gap_bound.intercepts)
    dual = scale * dataset.merge_variables(result.coefficients)
    dual_rows = dual_point = None
    if result.nystrom is None:
        support, coefficients = dataset.distribute_to_duplicates(dual, objective)
        if objective.nu is not None:
            coefficients /= dataset.expand_score_divisors(objective, dataset.locate_samples(support))
        dual_coef = mapping.expand_coefficients(coefficients, dataset.codes[support])
    else:
        support = dataset.rows[result.nystrom.basis.rows // dataset.variables_per_row]
        order = np.lexsort((support, dataset.codes[support]))
        support = support[order]
        dual_coef = mapping.expand_outputs(np.ascontiguousarray(scale * result.nystrom.coefficients[:, order]))
        if loss.has_sparse_dual:  # a smooth loss's dual point follows from the scores
            dual_rows, dual_point = dataset.distribute_to_duplicates(dual, objective)
    vectors = np.empty((0, 0)) if kernel.is_precomputed else dataset.take_support_vectors(support)
    iteration_counts = result.iteration_counts
    if not loss.is_multinomial:
        iteration_counts = np.abs(mapping.expand_outputs(iteration_counts[:, None])[:, 0]).astype(np.int64)
    if platt is not None:  # negating a pair's score and its log-odds changes the sign of B alone
        platt = mapping.expand_outputs(platt.T * [mapping.sign, 1]).T
    return FittedModel(
        task=objective.task,
        loss=loss,
        kernel=kernel,
        classes=dataset.classes,
        is_trained_class=dataset.is_trained_class,
        support=support,
        support_vectors=vectors if vectors.dtype.kind in "fO" else vectors.astype(np.float64),
        n_support=np.bincount(dataset.codes[support], minlength=len(dataset.classes)).astype(np.int32),
        dual_coef=dual_coef,
        intercept=mapping.expand_intercepts(gap_bound.intercepts / objective.score_divisors),
        n_iter=iteration_counts,
        class_weight=dataset.class_weight,
        objective=objective,
        certificate=gap_bound.to_certificate(objective, tol, "restricted" if result.nystrom else "exact"),
        class_totals=dataset.class_totals,
        platt=platt,
        predicts_from_scores=platt is not None and bool(np.ptp(dataset.class_weight[dataset.is_trained_class])),
        dual_rows=dual_rows,
        dual_point=dual_point,
        fingerprint=dataset.fingerprint,
        degeneracy=degeneracy,
    )


def convert_to_solver_coefficients(coefficients: np.ndarray, dataset: Dataset, objective: Objective) -> np.ndarray:
    """Return the coefficients of the distinct rows in a model with this objective, as a solver holds them."""
    coefficients = coefficients * dataset.expand_score_divisors(objective, np.arange(len(dataset.rows)))
    return dataset.split_coefficients(coefficients, objective) / dataset.compute_score_transform(objective)[0]


def extract_solver_coefficients(model: FittedModel, dataset: Dataset, distinct_rows: np.ndarray) -> np.ndarray:
    """Return an exact model's coefficients as a solver holds them, given the distinct row of each support vector."""
    codes = np.repeat(np.arange(len(model.classes)), model.n_support)
    coefficients = OutputMapping(model.loss, model.is_trained_class).restrict_coefficients(model.dual_coef, codes)
    assert model.objective is not None
    coefficients = dataset.aggregate_duplicates(distinct_rows, coefficients)
    return convert_to_solver_coefficients(coefficients, dataset, model.objective)


def _find_support_vectors(model: FittedModel, dataset: Dataset) -> np.ndarray | None:
    """Return the distinct row that equals each support vector, or -1. A hash collision only makes the start worse."""
    if model.fingerprint == dataset.fingerprint and model.support.max(initial=0) < len(dataset.codes):
        return dataset.locate_samples(model.support)
    vectors = model.support_vectors
    if not model.kernel.can_reorder_rows or vectors.shape != (len(model.support), *dataset.X.shape[1:]):
        return None
    codes = np.repeat(np.arange(len(model.classes)), model.n_support)
    hashes = hash_rows(vectors, np.arange(len(codes)), codes)
    positions = np.minimum(dataset.hashes.searchsorted(hashes), len(dataset.hashes) - 1)
    return np.where(dataset.hashes[positions] == hashes, positions, -1)


def make_warm_start(model: FittedModel | None, dataset: Dataset, objective: Objective) -> WarmStart | None:
    """Return a start from the rows that an earlier exact model of the same loss and classes shares with the dataset."""
    if model is None or model.objective is None or model.certificate is None or model.certificate.scope != "exact":
        return None
    has_same_classes = np.array_equal(model.classes, dataset.classes) and np.array_equal(
        model.is_trained_class, dataset.is_trained_class
    )
    if not has_same_classes or type(model.loss) is not type(objective.loss_function):
        return None
    distinct_rows = _find_support_vectors(model, dataset)
    if distinct_rows is None or 2 * np.count_nonzero(distinct_rows >= 0) <= len(distinct_rows):
        return None
    # Where every row has a coefficient, removing some moves f further than the error of a cold start.
    if not model.loss.has_sparse_dual and distinct_rows.min() < 0:
        return None
    return WarmStart(extract_solver_coefficients(model, dataset, distinct_rows), objective.cost / model.objective.cost)
