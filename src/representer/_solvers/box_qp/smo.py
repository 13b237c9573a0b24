"""Sequential minimal optimization on a dense block of the dual in `kkt.py`.

Pairs are chosen by second-order information (Fan, Chen and Lin 2005). Unlike LIBSVM, the steps run in the block's own
precision, and the ranking of candidates is approximate so that it vectorizes.
"""

import numpy as np

from representer._runtime.jit import compile_allocating_helper, compile_entry_point, compile_helper
from representer._runtime.simd import get_float_bits, multiply_add
from representer._solvers.box_qp.kkt import MASK_VALUE, DualVariables, compute_kkt_statistics, estimate_margin_shift

MAX_WORKING_SET_SIZE = 16384  # an index must fit in the low bits of an argmax key
INDEX_MASK = MAX_WORKING_SET_SIZE - 1
MIN_KEY = -(2**31)
# The gap is computed again once the violation has fallen by the factor that the gap must fall, times
# GAP_FORECAST_FACTOR, and at the latest by MIN_VIOLATION_RATIO. Smaller values trade wasted steps for fewer scans.
GAP_FORECAST_FACTOR = 0.7
MIN_VIOLATION_RATIO = 0.1
# Steps per variable between two extrapolations, each of which costs about a tenth of a step for every free variable.
EXTRAPOLATION_INTERVAL = 1


@compile_helper
def _pack_argmax_key(value: float, index: int) -> np.int32:
    """Return an integer that orders like a nonnegative value and holds its index, so that argmax is a vector max."""
    return np.int32((get_float_bits(np.float32(value)) & ~INDEX_MASK) | index)


@compile_helper
def _move_variable(variables: DualVariables, masks: np.ndarray, side: int, i: int, step: float) -> None:
    """Add `step` to β[i], landing exactly on a bound that it reaches, and update its two masks."""
    beta, lower, upper = variables.beta[i], variables.lower_bounds[i], variables.upper_bounds[i]
    beta = upper if step == upper - beta else lower if step == lower - beta else beta + step
    variables.beta[i] = beta
    masks[2 * side, i] = MASK_VALUE * (beta >= upper)
    masks[2 * side + 1, i] = MASK_VALUE * (beta <= lower)


@compile_helper
def _run_pair_steps(
    K: np.ndarray,
    half_diagonal: np.ndarray,
    gradient: np.ndarray,
    masks: np.ndarray,
    variables: DualVariables,
    min_gradient_low: float,
    kkt_tolerance: float,
    remaining_steps: int,
) -> int:
    """Move pairs of variables until the violation is at most `kkt_tolerance`, and return the steps that remain.

    Rows 2·side and 2·side + 1 of `masks` exclude the variables outside I_up and I_low of one constraint. Two
    constraints take turns. Keys are relative to the lowest gradient in I_low, so that they are positive.
    """
    real = K.dtype.type
    size = len(gradient)
    i = j = np.uint64(0)
    step = real(0)
    baseline = other_baseline = real(min_gradient_low)
    tolerance_key = _pack_argmax_key(kkt_tolerance, INDEX_MASK)
    side = satisfied_count = 0
    while satisfied_count < variables.constraint_count and remaining_steps > 0:
        up_row, low_row = np.uint64(2 * side), np.uint64(2 * side + 1)
        best_key = np.int32(0)
        for t in range(size):
            gradient[t] = multiply_add(step, K[j, t] - K[i, t], gradient[t])
            best_key = max(best_key, _pack_argmax_key(gradient[t] - baseline - masks[up_row, t], t))
        i = np.uint64(best_key & INDEX_MASK)
        max_gradient = gradient[i] - masks[up_row, i]
        own_diagonal = half_diagonal[i]
        best_key = np.int32(MIN_KEY)
        violation_key = np.int32(0)
        for t in range(size):
            key = get_float_bits(np.float32(max_gradient - gradient[t] - masks[low_row, t]))
            half_curvature = np.float32(own_diagonal + half_diagonal[t] - K[i, t])
            violation_key = max(violation_key, key)
            # The bits of a float are nearly its logarithm, so this ranks violation² / curvature without dividing.
            rank = np.int32(key - (max(get_float_bits(half_curvature), np.int32(0)) >> 1))
            best_key = max(best_key, np.int32(rank & ~INDEX_MASK | t) if key > tolerance_key else np.int32(MIN_KEY))
        if violation_key <= tolerance_key:
            satisfied_count += 1
            step = real(0)
        else:
            j = np.uint64(best_key & INDEX_MASK)
            baseline = max_gradient - np.int32(violation_key).view(np.float32)
            pair_curvature = max(2 * (np.float64(own_diagonal) + half_diagonal[j] - K[i, j]), 1e-300)
            exact_step = min(
                (np.float64(gradient[i]) - gradient[j]) / pair_curvature,
                variables.upper_bounds[i] - variables.beta[i],
                variables.beta[j] - variables.lower_bounds[j],
            )
            _move_variable(variables, masks, side, j, -exact_step)
            _move_variable(variables, masks, side, i, exact_step)
            step = real(exact_step)
            satisfied_count = 0
            remaining_steps -= 1
        if variables.constraint_count == 2:
            side = 1 - side
            baseline, other_baseline = other_baseline, baseline
    for t in range(size):
        gradient[t] -= step * (K[i, t] - K[j, t])
    return remaining_steps


@compile_helper
def _run_coordinate_steps(
    K: np.ndarray,
    gradient: np.ndarray,
    masks: np.ndarray,
    variables: DualVariables,
    kkt_tolerance: float,
    remaining_steps: int,
) -> int:
    """Without an equality constraint: move the worst violator alone, and return the steps that remain."""
    i = np.uint64(0)
    step = K.dtype.type(0)
    tolerance_key = _pack_argmax_key(kkt_tolerance, INDEX_MASK)
    while True:
        best_key = np.int32(0)
        for t in range(len(gradient)):
            gradient[t] -= step * K[i, t]
            up_key = _pack_argmax_key(gradient[t] - masks[0, t], t)
            best_key = max(best_key, up_key, _pack_argmax_key(-gradient[t] - masks[1, t], t))
        if best_key <= tolerance_key or remaining_steps == 0:
            return remaining_steps
        i = np.uint64(best_key & INDEX_MASK)
        exact_step = max(gradient[i] / max(np.float64(K[i, i]), 1e-300), variables.lower_bounds[i] - variables.beta[i])
        exact_step = min(exact_step, variables.upper_bounds[i] - variables.beta[i])
        _move_variable(variables, masks, 0, i, exact_step)
        step = K.dtype.type(exact_step)
        remaining_steps -= 1


@compile_allocating_helper
def _extrapolate_free_variables(
    K: np.ndarray, variables: DualVariables, masks: np.ndarray, previous_beta: np.ndarray, buffer: np.ndarray
) -> None:
    """Continue the move from `previous_beta` to β for up to its own length, and store the old β in `previous_beta`.

    On an ill-conditioned block, SMO zigzags along a valley, and the sum of many steps points along it. An exact line
    search in that direction is the method of parallel tangents (Shah, Buehler and Kempthorne 1964).
    """
    gradient, beta, lower_bounds, upper_bounds, _, constraint_count, _ = variables
    size = len(beta)
    steps = np.empty(size)
    capacities = np.empty(size)
    for t in range(size):
        min_step = lower_bounds[t] - beta[t]
        max_step = upper_bounds[t] - beta[t]
        is_free = min_step < 0 < max_step
        steps[t] = min(max(beta[t] - previous_beta[t], min_step), max_step) if is_free else 0.0
        capacities[t] = min(steps[t] - min_step, max_step - steps[t])
        previous_beta[t] = beta[t]
        buffer[t] = 0
    # Clipping changes the constrained sums. The variables that stay free restore them.
    for side in range(constraint_count):
        excess = total_capacity = 0.0
        for t in range(size):
            if side == int(constraint_count == 2 and upper_bounds[t] == 0):
                excess += steps[t]
                total_capacity += capacities[t]
        if total_capacity <= abs(excess):
            return
        for t in range(size):
            if side == int(constraint_count == 2 and upper_bounds[t] == 0):
                steps[t] -= capacities[t] * (excess / total_capacity)
    for i in range(size):
        if steps[i] != 0:
            factor = K.dtype.type(steps[i])
            row = np.uint64(i)
            for t in range(size):
                buffer[t] += factor * K[row, t]
    slope = curvature = 0.0
    for t in range(size):
        slope += steps[t] * gradient[t]
        curvature += steps[t] * buffer[t]
    if slope <= 0:
        return
    step_size = 1.0 if curvature <= slope else slope / curvature
    for t in range(size):
        gradient[t] -= step_size * buffer[t]
        if steps[t] != 0:
            side = int(constraint_count == 2 and upper_bounds[t] == 0)
            _move_variable(variables, masks, side, np.uint64(t), step_size * steps[t])


@compile_entry_point
def solve_smo_subproblem(
    K: np.ndarray,
    variables: DualVariables,
    kkt_tolerance: float,
    absolute_gap_tolerance: float,
    relative_gap_tolerance: float,
    max_steps: int,
) -> tuple[float, int]:
    """Improve β and its gradient in place, and return the increase of the dual and the number of steps taken.

    K includes the diagonal term. It stops when the violation is at most `kkt_tolerance`, or the gap is at most
    `absolute_gap_tolerance` + `relative_gap_tolerance` · increase.
    """
    gradient, beta, lower_bounds, upper_bounds, _, constraint_count, _ = variables
    size = len(beta)
    indices = np.empty(size, np.int64)
    initial_beta = np.empty(size)
    previous_beta = np.empty(size)
    initial_gradient = np.empty(size)
    half_diagonal = np.empty(size, K.dtype)
    centered_gradient = np.empty(size, K.dtype)
    masks = np.empty((4, size), K.dtype)
    for t in range(size):
        indices[t] = t
        initial_beta[t] = previous_beta[t] = beta[t]
        initial_gradient[t] = gradient[t]
        half_diagonal[t] = K[t, t] / 2
        side = int(constraint_count == 2 and upper_bounds[t] == 0)
        masks[2 - 2 * side, t] = masks[3 - 2 * side, t] = MASK_VALUE
        masks[2 * side, t] = MASK_VALUE * (beta[t] >= upper_bounds[t])
        masks[2 * side + 1, t] = MASK_VALUE * (beta[t] <= lower_bounds[t])
    dual_increase = 0.0
    step_count = 0
    next_extrapolation = EXTRAPOLATION_INTERVAL * size
    while step_count < max_steps:
        if constraint_count == 2:
            shift = estimate_margin_shift(indices, variables)
            for t in range(size):
                gradient[t] -= shift if upper_bounds[t] > 0 else -shift
        kkt = compute_kkt_statistics(indices, variables)
        violation = kkt.max_gradient_up - kkt.min_gradient_low
        gap_tolerance = absolute_gap_tolerance + relative_gap_tolerance * dual_increase
        if violation <= kkt_tolerance or kkt.gap <= gap_tolerance:
            break
        for t in range(size):
            centered_gradient[t] = gradient[t] - kkt.intercept
        violation_ratio = max(MIN_VIOLATION_RATIO, GAP_FORECAST_FACTOR * gap_tolerance / kkt.gap)
        target = max(kkt_tolerance, violation * violation_ratio)
        allowed_steps = min(next_extrapolation, max_steps) - step_count
        if constraint_count:  # the violation spans both signs, so each of two constraints may have only half of it
            baseline = kkt.min_gradient_low - kkt.intercept
            target /= constraint_count
            remaining_steps = _run_pair_steps(
                K, half_diagonal, centered_gradient, masks, variables, baseline, target, allowed_steps
            )
        else:  # the violation is that of the worst variable on each side of 0
            remaining_steps = _run_coordinate_steps(K, centered_gradient, masks, variables, target / 2, allowed_steps)
        step_count += allowed_steps - remaining_steps
        for t in range(size):
            gradient[t] = centered_gradient[t] + kkt.intercept
        if step_count == next_extrapolation < max_steps:
            _extrapolate_free_variables(K, variables, masks, previous_beta, centered_gradient)
            next_extrapolation += EXTRAPOLATION_INTERVAL * size
        dual_increase = 0.0
        for t in range(size):
            dual_increase += (beta[t] - initial_beta[t]) * (initial_gradient[t] + gradient[t]) / 2
        if remaining_steps == allowed_steps:
            break
    # One float64 update from the total change leaves out the rounding errors of the single steps.
    for t in range(size):
        gradient[t] = initial_gradient[t]
    for i in range(size):
        add_scaled_row(K, i, initial_beta[i] - beta[i], gradient)
    return dual_increase, step_count


@compile_helper
def add_scaled_row(K: np.ndarray, row: int, factor: float, sums: np.ndarray) -> None:
    """sums += factor · K[row], in float64. The row is not read if the factor is zero."""
    if factor != 0:
        for t in range(len(sums)):
            sums[t] += factor * K[row, t]
