"""The scores from which `box_qp.py` starts, by the least expensive of several rigorous ways."""

from collections.abc import Sequence

import numpy as np

from representer._certificate.functions import KernelExpansion, RkhsFunction
from representer._certificate.products import multiply_in_one_pass
from representer._certificate.result import BoundedScores
from representer._gram.operator import FLOAT32, FLOAT64, UNIT_ROUNDOFF, Gram

MIN_SCREENING_FLOPS = 2e7  # below it, one float64 product is faster than a float32 one and a second for a few rows
MAX_CHANGED_FRACTION = 0.8  # of the coefficients; scoring more changes saves too little for their added errors


def _can_screen(gram: Gram, support_size: int) -> bool:
    """Return whether scores without a coefficient are worth computing in float32 first."""
    is_large = gram.n_rows * support_size * gram.flops_per_entry > MIN_SCREENING_FLOPS + gram.latency
    return is_large and gram.supports_float32()


def _compute_in_two_precisions(function: RkhsFunction, is_float32: np.ndarray) -> BoundedScores:
    scores = BoundedScores.allocate(is_float32.shape)
    function.update_scores(scores, is_float32, FLOAT32)
    function.update_scores(scores, ~is_float32, FLOAT64)
    return scores


def compute_box_scores(function: RkhsFunction) -> BoundedScores:
    """Return the scores of one function."""
    assert function.dual is not None
    is_float32 = (function.dual == 0) & _can_screen(function.gram, function.support_size)
    if not function.scores_pairs_separately:
        is_float32[:] = is_float32.all(axis=0)
    return _compute_in_two_precisions(function, is_float32)


def share_box_scores(functions: Sequence[KernelExpansion]) -> list[BoundedScores]:
    """Return the scores of two-class functions on the same rows, from one pass over K."""
    gram, problem = functions[0].gram, functions[0].problem
    is_support = np.any([function.beta[0] != 0 for function in functions], axis=0)
    is_float32 = ~is_support & _can_screen(gram, int(is_support.sum()))
    all_scores = [BoundedScores.allocate(problem.coefficient_shape) for _ in functions]
    for rows, dtype in ((np.flatnonzero(~is_float32), FLOAT64), (np.flatnonzero(is_float32), FLOAT32)):
        if len(rows):
            products = multiply_in_one_pass(gram, problem, rows, [function.beta for function in functions], dtype)
            for scores, product in zip(all_scores, products, strict=True):
                scores.values[:, rows], scores.errors[:, rows] = product
                scores.is_float32[:, rows] = dtype == FLOAT32
    return all_scores


def bound_block_sums(function: KernelExpansion, sums: np.ndarray, dtype: np.dtype) -> BoundedScores:
    """Return scores that were summed once from the coefficients and `dtype` entries: by `matmat`, or in float64."""
    gram, problem = function.gram, function.problem
    roots = np.sqrt(np.abs(gram.diagonal))
    summation_error = UNIT_ROUNDOFF[FLOAT64] * gram.n_rows + gram.bound_summation_error(gram.n_rows, dtype)
    absolute_sums = problem.sum_by_subproblem(np.abs(function.beta) * roots)
    errors = problem.pairs.expand_pair_values((gram.bound_entry_error(dtype) + summation_error) * absolute_sums)
    return BoundedScores(sums.copy(), np.multiply(errors, roots, order="C"), np.full(sums.shape, dtype == FLOAT32))


def update_box_scores(
    function: KernelExpansion, previous_beta: np.ndarray, previous_scores: BoundedScores
) -> BoundedScores | None:
    """Return the scores as those of earlier coefficients plus those of the change, or None if most have changed."""
    gram, problem = function.gram, function.problem
    change = KernelExpansion(gram, problem, function.beta - previous_beta)
    if np.count_nonzero(change.beta) > MAX_CHANGED_FRACTION * np.count_nonzero(function.beta):
        return None
    scores = _compute_in_two_precisions(change, previous_scores.is_float32)
    roots = np.sqrt(np.abs(gram.diagonal))
    # The change and the sum are rounded, and so is the sum of a regression row's two coefficients.
    rounded_terms = (
        np.abs(change.beta) if problem.target_margins is None else np.abs(function.beta) + np.abs(previous_beta)
    )
    values = previous_scores.values + scores.values
    rounded_sizes = 2 * problem.sum_by_subproblem(rounded_terms * roots).max() * roots + np.abs(values)
    errors = previous_scores.errors + scores.errors + UNIT_ROUNDOFF[FLOAT64] * rounded_sizes
    return BoundedScores(values, errors, previous_scores.is_float32 | scores.is_float32)
