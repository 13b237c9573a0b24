"""Products of K with coefficients on the training rows, each with a bound on the rounding error of every row."""

from collections.abc import Sequence

import numpy as np

from representer._gram.operator import Blocks, Gram
from representer._objective.problem import Problem
from representer._runtime.thread_pool import parallel_map

type BoundedProduct = tuple[np.ndarray, np.ndarray]

CALL_OVERHEAD_FLOPS = 3e6  # the time of the Python code around one product


def multiply_coefficients(
    gram: Gram, problem: Problem, rows: np.ndarray, coefficients: np.ndarray, dtype: np.dtype
) -> BoundedProduct:
    """Return K·coefficients at `rows`, in the layout of the coefficients."""
    is_support = np.asarray(coefficients.any(axis=0))
    support = is_support.nonzero()[0]
    if not problem.is_one_vs_one:
        columns = rows if np.array_equal(rows, support) else support  # one array signals symmetry
        return gram.matmat_with_error_bound(rows, columns, coefficients[:, columns], dtype)
    if len(rows) * len(support) * len(coefficients) < CALL_OVERHEAD_FLOPS / 2:
        return _multiply_all_pairs(gram, problem, rows, support, coefficients, dtype)
    return _multiply_by_class(gram, problem, rows, is_support, coefficients, dtype)


def _multiply_all_pairs(
    gram: Gram, problem: Problem, rows: np.ndarray, support: np.ndarray, coefficients: np.ndarray, dtype: np.dtype
) -> BoundedProduct:
    """For small problems, where a call for each class costs more than an output for each pair."""
    pair_table = problem.pairs.pair_table
    pair_coefficients = np.zeros((len(problem.pairs), len(support)))
    pair_coefficients[pair_table[:, problem.labels[support]], np.arange(len(support))] = coefficients[:, support]
    scores, errors = gram.matmat_with_error_bound(rows, support, pair_coefficients, dtype)
    return scores[pair_table[:, problem.labels[rows]], np.arange(len(rows))], errors


def _multiply_by_class(
    gram: Gram, problem: Problem, rows: np.ndarray, is_support: np.ndarray, coefficients: np.ndarray, dtype: np.dtype
) -> BoundedProduct:
    """The support vectors of a class add to every score of that class's rows, and to one score of each other row."""
    n_classes = problem.n_classes
    labels = problem.labels[rows]
    class_positions = [(labels == label).nonzero()[0] for label in range(n_classes)]

    def multiply_class(source: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        columns = problem.pairs.get_class_rows(source)
        columns = columns[is_support[columns]]
        class_coefficients = coefficients[:, columns]
        if (
            len(rows) / n_classes * len(columns) * (gram.flops_per_entry + n_classes)
            < CALL_OVERHEAD_FLOPS + gram.latency
        ):
            scores, errors = gram.matmat_with_error_bound(rows, columns, class_coefficients, dtype)
            coefficient_rows = np.minimum(labels - (labels > source), n_classes - 2)
            return scores[:, class_positions[source]], scores[coefficient_rows, np.arange(len(rows))], errors
        other_scores = np.empty(len(rows))
        errors = np.empty(len(rows))
        for target, positions in enumerate(class_positions):
            if target == source:
                own_scores, errors[positions] = gram.matmat_with_error_bound(
                    rows[positions], columns, class_coefficients, dtype
                )
            else:
                pair_coefficients = class_coefficients[target - (target > source)]
                nonzero = pair_coefficients.nonzero()[0]
                other_scores[positions], errors[positions] = gram.matmat_with_error_bound(
                    rows[positions], columns[nonzero], pair_coefficients[None, nonzero], dtype
                )
        return own_scores, other_scores, errors

    scores = np.zeros((n_classes - 1, len(rows)))
    own_errors = np.zeros(len(rows))
    other_errors = np.zeros(len(rows))
    for source, (own_scores, other_scores, errors) in enumerate(parallel_map(multiply_class, range(n_classes))):
        own = class_positions[source]
        others = (labels != source).nonzero()[0]
        scores[:, own] += own_scores
        scores[source - (source > labels[others]), others] += other_scores[others]
        own_errors[own] = errors[own]
        other_errors[others] = np.maximum(other_errors[others], errors[others])
    return scores, own_errors + other_errors


def _group_by_pair(problem: Problem, is_selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices of the selected entries, sorted by pair, and their number in each pair."""
    pairs = problem.pairs
    entries = np.flatnonzero(is_selected)
    coefficient_rows, rows = np.divmod(entries, problem.row_count)
    pair_indices = pairs.pair_table.astype(np.min_scalar_type(len(pairs)))[coefficient_rows, problem.labels[rows]]
    return entries[pair_indices.argsort(kind="stable")], np.bincount(pair_indices, minlength=len(pairs))


def multiply_by_pair(
    gram: Gram, problem: Problem, is_selected: np.ndarray, coefficients: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, BoundedProduct]:
    """Return flat indices and K·coefficients there: the selected entries of the pairs that have a coefficient."""
    entries, entry_counts = _group_by_pair(problem, is_selected)
    support, support_counts = _group_by_pair(problem, coefficients != 0)
    is_used = (entry_counts > 0) & (support_counts > 0)
    entries = entries[is_used.repeat(entry_counts)]
    support = support[is_used.repeat(support_counts)]
    if not len(entries):
        return entries, (np.empty(0), np.empty(0))
    blocks = Blocks(
        entries % problem.row_count,
        np.cumulative_sum(entry_counts[is_used], include_initial=True),
        support % problem.row_count,
        np.cumulative_sum(support_counts[is_used], include_initial=True),
    )
    return entries, gram.multiply_blocks(blocks, coefficients.take(support), dtype)


def multiply_in_one_pass(
    gram: Gram, problem: Problem, rows: np.ndarray, coefficient_arrays: Sequence[np.ndarray], dtype: np.dtype
) -> list[BoundedProduct]:
    """Return `multiply_coefficients` of each array, from one pass over K. Several must not be one-vs-one.

    They share one error bound, so each is first scaled, exactly, to a largest coefficient near 1.
    """
    if len(coefficient_arrays) == 1:
        return [multiply_coefficients(gram, problem, rows, coefficient_arrays[0], dtype)]
    scales = [2.0 ** np.frexp(np.abs(coefficients).max())[1] for coefficients in coefficient_arrays]
    stack = np.concatenate([array / scale for array, scale in zip(coefficient_arrays, scales, strict=True)])
    scores, errors = multiply_coefficients(gram, problem, rows, stack, dtype)
    return [(part * scale, errors * scale) for part, scale in zip(np.split(scores, len(scales)), scales, strict=True)]
