"""The compiled sums over the rows behind `box_qp.py`, for every pair of classes."""

from typing import NamedTuple

import numpy as np

from representer._certificate.intercepts import find_kink_intercept, find_smooth_intercept
from representer._numerics.compensated import add_with_error
from representer._runtime.jit import compile_entry_point, compile_helper

# The rows of the totals. ROUNDING is the part of GAP that comes from the error bounds of the scores.
LOSS, GAP, ROUNDING, INFEASIBILITY, DUAL_SUM = range(5)
TOTAL_COUNT = 5
MASK_VALUE = 1e300
TWO_ROUNDINGS = 2.3e-16


class PairProblems(NamedTuple):
    """A `BoxQP` whose rows are sorted by class, as are those of all arrays in this module."""

    class_starts: np.ndarray
    linear: np.ndarray
    upper_bounds: np.ndarray
    diagonal: np.ndarray
    constraint_count: int
    side_sums: np.ndarray
    """Σα of one sign, for each pair; empty if the constraint is Σβ = 0."""
    kernel_roots: np.ndarray
    """√K(x, x)."""


@compile_helper
def _get_side(problems: PairProblems, first: int, second: int, side: int) -> tuple[int, int, int]:
    """Return the range of rows and the coefficient row of a pair's positive (0) or negative (1) side."""
    is_first = (side == 0) != (len(problems.class_starts) == 3)  # with two classes the second is positive
    label = first if is_first else second
    return problems.class_starts[label], problems.class_starts[label + 1], second - 1 if is_first else first


@compile_entry_point
def optimize_pair_intercepts(
    problems: PairProblems, dual: np.ndarray, scores: np.ndarray, intercepts: np.ndarray
) -> None:
    """Write the free intercepts that minimize the loss into intercepts[pair, side]."""
    linear, upper_bounds, diagonal = problems.linear, problems.upper_bounds, problems.diagonal
    n_classes = len(problems.class_starts) - 1
    residuals, weights, curvatures = np.empty(len(linear)), np.empty(len(linear)), np.empty(len(linear))
    pair = 0
    for first in range(n_classes):
        for second in range(first + 1, n_classes):
            count = 0
            target_weight = 0.0
            max_gradient_up, min_gradient_low = -MASK_VALUE, MASK_VALUE
            for side in range(2):
                start, stop, coefficient_row = _get_side(problems, first, second, side)
                sign = 1.0 - 2 * side
                if len(problems.side_sums) and stop > start:
                    target_weight -= sign * problems.side_sums[pair]
                for i in range(np.uint64(start), np.uint64(stop)):
                    alpha = min(max(sign * dual[coefficient_row, i], 0.0), upper_bounds[i])
                    gradient = residuals[count] = sign * linear[i] - scores[coefficient_row, i]
                    weights[count] = upper_bounds[i]
                    if len(diagonal):
                        gradient -= sign * diagonal[i] * alpha
                        weights[count] *= sign
                        curvatures[count] = diagonal[i]
                    elif side == 0:
                        target_weight += upper_bounds[i]
                    count += 1
                    can_grow, can_shrink = alpha < upper_bounds[i], alpha > 0
                    in_up_set, in_low_set = (can_grow, can_shrink) if side == 0 else (can_shrink, can_grow)
                    max_gradient_up = max(max_gradient_up, gradient - MASK_VALUE * (not in_up_set))
                    min_gradient_low = min(min_gradient_low, gradient + MASK_VALUE * (not in_low_set))
                if side == 1 or problems.constraint_count == 2:
                    lower, upper = min(max_gradient_up, min_gradient_low), max(max_gradient_up, min_gradient_low)
                    if len(diagonal):
                        intercept = find_smooth_intercept(residuals, weights, curvatures, count, lower, upper)
                    else:
                        intercept = find_kink_intercept(residuals, weights, count, target_weight, lower, upper)
                    intercepts[pair, side] = intercept
                    if problems.constraint_count == 1:
                        intercepts[pair, 0] = intercept
                    count = 0
                    target_weight = 0.0
                    max_gradient_up, min_gradient_low = -MASK_VALUE, MASK_VALUE
            pair += 1


@compile_helper
def _compute_gap_term(violation: float, alpha: float, distance_to_upper: float, curvature: float) -> float:
    """Return the most that changing α alone could add to violation·α - ½ curvature·α²."""
    if curvature == 0:
        return max(violation * distance_to_upper, -violation * alpha)
    slope = violation - curvature * alpha
    step = min(max(slope / curvature, -alpha), distance_to_upper)
    return step * (slope - curvature * step / 2)


@compile_entry_point
def accumulate_gap_terms(
    problems: PairProblems,
    dual: np.ndarray,
    scores: np.ndarray,
    errors: np.ndarray,
    intercepts: np.ndarray,
    totals: np.ndarray,
    depends_on_error: np.ndarray,
    feasible_dual: np.ndarray,
) -> None:
    """Fill `totals` for each pair, and mark the scores on whose errors the terms depend.

    The dual point is clipped to its box, and each side is scaled toward a bound until the constraints hold. That change
    is kept apart as INFEASIBILITY, a bound on its RKHS norm, since it is usually far below a rounding error of α. The
    result is written to `feasible_dual` unless that is empty.
    """
    linear, upper_bounds, diagonal = problems.linear, problems.upper_bounds, problems.diagonal
    n_classes = len(problems.class_starts) - 1
    alpha_sums, alpha_errors, capacities = np.empty(2), np.empty(2), np.empty(2)
    pair = 0
    for first in range(n_classes):
        for second in range(first + 1, n_classes):
            for side in range(2):
                start, stop, coefficient_row = _get_side(problems, first, second, side)
                alpha_sum = alpha_error = capacity = 0.0
                for i in range(np.uint64(start), np.uint64(stop)):
                    alpha = min(max((1.0 - 2 * side) * dual[coefficient_row, i], 0.0), upper_bounds[i])
                    alpha_sum, error = add_with_error(alpha_sum, alpha)
                    alpha_error += error
                    capacity += upper_bounds[i] - alpha
                alpha_sums[side], alpha_errors[side], capacities[side] = alpha_sum, alpha_error, capacity
            dual_sum = (alpha_sums[0] - alpha_sums[1]) + (alpha_errors[0] - alpha_errors[1])

            loss = gap = exact_gap = infeasibility = 0.0
            for side in range(2):
                start, stop, coefficient_row = _get_side(problems, first, second, side)
                sign = 1.0 - 2 * side
                intercept = intercepts[pair, side]
                excess = max(sign * dual_sum, 0.0) if problems.constraint_count else 0.0
                if len(problems.side_sums) and stop > start:
                    excess = (alpha_sums[side] - problems.side_sums[pair]) + alpha_errors[side]
                    loss += sign * intercept * problems.side_sums[pair]
                shrink_fraction = excess / alpha_sums[side] if excess > 0 else 0.0
                growth_fraction = min(-excess / capacities[side], 1.0) if excess < 0 else 0.0
                for i in range(np.uint64(start), np.uint64(stop)):
                    curvature = diagonal[i] if len(diagonal) else 0.0
                    clipped_alpha = min(max(sign * dual[coefficient_row, i], 0.0), upper_bounds[i])
                    change = -clipped_alpha * shrink_fraction
                    if growth_fraction > 0:
                        change = (upper_bounds[i] - clipped_alpha) * growth_fraction
                    alpha = clipped_alpha + change
                    distance_to_upper = upper_bounds[i] - clipped_alpha - change
                    score = scores[coefficient_row, i]
                    violation = linear[i] - sign * (score + intercept)
                    error = errors[coefficient_row, i] + TWO_ROUNDINGS * (abs(linear[i]) + abs(score) + abs(violation))
                    if len(feasible_dual):
                        feasible_dual[coefficient_row, i] = sign * alpha
                    depends_on_error[coefficient_row, i] = False
                    if violation < -error and dual[coefficient_row, i] == 0 == alpha:  # every term is zero
                        continue
                    loss += _compute_gap_term(violation, 0.0, upper_bounds[i], curvature)
                    exact_gap += _compute_gap_term(violation, alpha, distance_to_upper, curvature)
                    # The term is convex in the score, so it is largest at an end of the error interval.
                    gap += max(
                        _compute_gap_term(violation + error, alpha, distance_to_upper, curvature),
                        _compute_gap_term(violation - error, alpha, distance_to_upper, curvature),
                    )
                    clipped_distance = abs(sign * dual[coefficient_row, i] - clipped_alpha)
                    infeasibility += (clipped_distance + abs(change)) * problems.kernel_roots[i]
                    may_grow = (not violation < -error) & (clipped_alpha < upper_bounds[i])
                    may_shrink = (not violation > error) & (clipped_alpha > 0)
                    depends_on_error[coefficient_row, i] = may_grow | may_shrink
            totals[LOSS, pair] = loss
            totals[GAP, pair] = gap
            totals[ROUNDING, pair] = gap - exact_gap
            totals[INFEASIBILITY, pair] = infeasibility
            totals[DUAL_SUM, pair] = dual_sum
            pair += 1
