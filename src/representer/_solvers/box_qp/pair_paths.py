"""The compiled loop of `batched.py`: pairs of classes, each along a path of C, on dense float64 blocks.

SMO runs on a float32 copy, in half the time. Its gradient is recomputed in float64 until it needs no further step,
which is iterative refinement. The active-set method finishes in float64 what SMO does not.
"""

from typing import NamedTuple

import numpy as np

from representer._numerics.compensated import remove_sum_residual
from representer._runtime.jit import compile_entry_point, compile_helper
from representer._solvers.box_qp.active_set import solve_active_set
from representer._solvers.box_qp.kkt import DualVariables
from representer._solvers.box_qp.smo import solve_smo_subproblem
from representer._solvers.box_qp.warm_start import rescale_warm_start

# A pair that needs more than this is left to the decomposition method, which can be interrupted.
MAX_SMO_STEPS_PER_ROW = 30
MAX_ACTIVE_SET_FLOPS = 1e8
SMO_KKT_TOLERANCE = 1e-7
SMO_KKT_TOLERANCE_BEFORE_ACTIVE_SET = 1e-3
MAX_REFINEMENTS = 4
FIRST_GAP_FRACTION = 0.8


class GroupBlocks(NamedTuple):
    """K within two groups of classes and between them. The groups begin at these rows, and may be the same."""

    within_first: np.ndarray
    between: np.ndarray
    transposed_between: np.ndarray
    within_second: np.ndarray
    first_start: int
    second_start: int


class _Pair(NamedTuple):
    """Where two classes begin in their groups, and the size of the first."""

    first: int
    second: int
    first_count: int


class PathProblems(NamedTuple):
    """Problems that differ only in C, with the rows sorted by class. The first axis of an array is the path."""

    class_starts: np.ndarray
    linear: np.ndarray
    upper_bounds: np.ndarray
    diagonal: np.ndarray
    """Of shape (problems, 0) if it is zero."""
    cost_ratios: np.ndarray
    """Each C over the one before."""
    constraint_count: int
    gap_tolerance: float
    margin_offset: float


@compile_helper
def _add_block_row(blocks: GroupBlocks, pair: _Pair, i: int, factor: float, sums: np.ndarray) -> None:
    """sums += factor · row i of the pair's K."""
    is_first = i < pair.first_count
    row = np.uint64(pair.first + i if is_first else pair.second + i - pair.first_count)
    left = blocks.within_first if is_first else blocks.transposed_between
    right = blocks.between if is_first else blocks.within_second
    for t in range(pair.first_count):
        sums[np.uint64(t)] += factor * left[row, np.uint64(pair.first + t)]
    for t in range(len(sums) - pair.first_count):
        sums[np.uint64(pair.first_count + t)] += factor * right[row, np.uint64(pair.second + t)]


@compile_helper
def _assemble_block(blocks: GroupBlocks, pair: _Pair, K: np.ndarray) -> None:
    for i in range(len(K)):
        for t in range(len(K)):
            K[i, t] = 0
        _add_block_row(blocks, pair, i, 1.0, K[i])


@compile_helper
def _compute_scores(blocks: GroupBlocks, pair: _Pair, beta: np.ndarray, scores: np.ndarray) -> None:
    for i in range(len(beta)):
        scores[i] = 0
    for i in range(len(beta)):
        if beta[i] != 0:
            _add_block_row(blocks, pair, i, beta[i], scores)


@compile_helper
def _set_gradient(variables: DualVariables, linear: np.ndarray, diagonal: np.ndarray, scores: np.ndarray) -> float:
    """Set the gradient from the scores, and return the dual's value."""
    dual_value = 0.0
    for i in range(len(scores)):
        variables.gradient[i] = linear[i] - scores[i] - diagonal[i] * variables.beta[i]
        dual_value += variables.beta[i] * (linear[i] + variables.gradient[i]) / 2
    return dual_value


@compile_entry_point
def solve_pair_paths(
    blocks: GroupBlocks,
    class_pairs: np.ndarray,
    problems: PathProblems,
    coefficients: np.ndarray,
    kernel_scores: np.ndarray,
    step_counts: np.ndarray,
) -> None:
    """Solve each (first class, second class) in `class_pairs` for each problem in turn.

    coefficients[0] is the start, which must be feasible before its rescaling. `kernel_scores` are summed anew from
    the final coefficients. A step count is negated if the pair exhausted its budget.
    """
    path_length = len(coefficients)
    has_diagonal = problems.diagonal.shape[1] > 0
    gap_tolerance = problems.gap_tolerance
    kkt_tolerance = SMO_KKT_TOLERANCE if gap_tolerance else SMO_KKT_TOLERANCE_BEFORE_ACTIVE_SET
    for index in range(len(class_pairs)):
        first_class, second_class = class_pairs[index, 0], class_pairs[index, 1]
        first_start, second_start = problems.class_starts[first_class], problems.class_starts[second_class]
        first_count = problems.class_starts[first_class + 1] - first_start
        size = first_count + problems.class_starts[second_class + 1] - second_start
        pair = _Pair(first_start - blocks.first_start, second_start - blocks.second_start, first_count)
        K = np.empty((size, size), np.float32)
        _assemble_block(blocks, pair, K)
        rows = np.empty(size, np.int64)
        vectors = np.empty((9, size))
        gradient, beta, lower_bounds, upper_bounds, linear = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
        diagonal, max_magnitudes, kernel_diagonal, scores = vectors[5], vectors[6], vectors[7], vectors[8]
        variables = DualVariables(
            gradient,
            beta,
            lower_bounds,
            upper_bounds,
            diagonal[: size if has_diagonal else 0],
            problems.constraint_count,
            problems.margin_offset,
        )
        for i in range(size):
            rows[i] = first_start + i if i < first_count else second_start + i - first_count
            beta[i] = coefficients[0, second_class - 1 if i < first_count else first_class, rows[i]]
            linear[i] = (problems.linear[rows[i]] + problems.margin_offset) * (1 if i < first_count else -1)
            kernel_diagonal[i] = K[i, i]
        _compute_scores(blocks, pair, beta, scores)
        for point in range(path_length):
            for i in range(size):
                max_magnitudes[i] = problems.upper_bounds[point, rows[i]]
                lower_bounds[i] = 0.0 if i < first_count else -max_magnitudes[i]
                upper_bounds[i] = max_magnitudes[i] if i < first_count else 0.0
                diagonal[i] = problems.diagonal[point, rows[i]] if has_diagonal else 0.0
                K[i, i] = kernel_diagonal[i] + diagonal[i]
            factor = rescale_warm_start(beta, max_magnitudes, problems.cost_ratios[point])
            for i in range(size):
                scores[i] *= factor

            step_count = 0
            is_converged = False
            for attempt in range(MAX_REFINEMENTS):
                gap_limit = gap_tolerance * _set_gradient(variables, linear, diagonal, scores)
                max_steps = MAX_SMO_STEPS_PER_ROW * size - step_count
                if max_steps == 0 or (attempt and gap_tolerance == 0):
                    break
                # The first attempt leaves room for its rounding errors, which saves most second ones.
                fraction = 1.0 if attempt else FIRST_GAP_FRACTION
                _, new_step_count = solve_smo_subproblem(
                    K, variables, kkt_tolerance, fraction * gap_limit, fraction * gap_tolerance, max_steps
                )
                step_count += new_step_count
                is_converged = new_step_count == 0 and gap_tolerance > 0
                if new_step_count or not attempt:  # scaled scores are not a single sum
                    if problems.constraint_count:
                        remove_sum_residual(beta, max_magnitudes)
                    _compute_scores(blocks, pair, beta, scores)
                if is_converged:
                    break
            step_counts[index, point] = max(step_count, 1)
            if not is_converged:
                float64_K = np.empty((size, size))
                _assemble_block(blocks, pair, float64_K)
                for i in range(size):
                    float64_K[i, i] += diagonal[i]
                _set_gradient(variables, linear, diagonal, scores)
                _, flop_count = solve_active_set(
                    float64_K, variables, gap_tolerance / 100 + 2e-15, MAX_ACTIVE_SET_FLOPS
                )
                if flop_count >= MAX_ACTIVE_SET_FLOPS:
                    step_counts[index, point] *= -1
                if problems.constraint_count:
                    remove_sum_residual(beta, max_magnitudes)
                _compute_scores(blocks, pair, beta, scores)
            for i in range(size):
                coefficient_row = second_class - 1 if i < first_count else first_class
                coefficients[point, coefficient_row, rows[i]] = beta[i]
                kernel_scores[point, coefficient_row, rows[i]] = scores[i]
