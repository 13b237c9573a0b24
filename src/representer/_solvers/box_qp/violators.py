"""Selection of the largest KKT violations in linear time, by a histogram of their floating-point exponents."""

import numpy as np

from representer._runtime.jit import compile_entry_point, compile_helper
from representer._runtime.simd import get_float_bits
from representer._solvers.box_qp.kkt import DualVariables

# There are three ranges of bins: variables that would decrease, those that would increase, and those taken first.
BIN_COUNT = 2048
BIN_GROUP_SIZE = 32  # most bins are empty, and one vector operation skips a group
DECREASING_BINS, INCREASING_BINS, PRIORITY_BINS = 0, BIN_COUNT, 2 * BIN_COUNT
# A bin is the float32 exponent with four bits of the mantissa, counted from 2⁻⁴⁸.
DROPPED_MANTISSA_BITS = 19
SMALLEST_BIN_BITS = (127 - 48) * 16


@compile_helper
def _truncate_bins(counts: np.ndarray, first_bin: int, capacity: int) -> int:
    """Reduce a range of bins to its first `capacity` variables, and return how many that is."""
    total = 0
    for group in range(first_bin, first_bin + BIN_COUNT, BIN_GROUP_SIZE):
        is_used = np.int32(0)
        for offset in range(BIN_GROUP_SIZE):
            is_used |= counts[np.uint64(group + offset)]
        for bin_index in range(group, group + BIN_GROUP_SIZE if is_used else group):
            counts[bin_index] = min(counts[bin_index], capacity - total)
            total += counts[bin_index]
    return total


@compile_entry_point
def partition_by_violation(
    candidates: np.ndarray,
    variables: DualVariables,
    intercept: float,
    iterations_in_set: np.ndarray,
    size: int,
    max_retained: int,
    max_sampled: int,
    violator_count: int,
    partition: np.ndarray,
) -> int:
    """Write a working set and then the other candidates into `partition`, and return the size of the working set.

    It holds up to `max_retained` free variables of the last one, the most recent first; up to `max_sampled` evenly
    spaced violators; and then the worst violators on each side of the intercept. If there are too few, the variables
    that are nearest to violating follow.
    """
    gradient, beta, lower_bounds, upper_bounds = variables[:4]
    counts = np.zeros(3 * BIN_COUNT, np.int32)
    bin_indices = np.empty(len(candidates), np.int32)
    sample_stride = violator_count // max_sampled + 1 if max_sampled else -1
    violators_since_sample = 0
    for position in range(len(candidates)):
        i = np.uint64(candidates[position])
        in_up_set = beta[i] < upper_bounds[i]
        in_low_set = beta[i] > lower_bounds[i]
        excess = gradient[i] - intercept
        would_increase = in_up_set & ((not in_low_set) | (excess > 0))
        violation = np.float32(excess if would_increase else -excess)
        magnitude = (get_float_bits(abs(violation)) >> DROPPED_MANTISSA_BITS) - SMALLEST_BIN_BITS
        magnitude = min(max(magnitude, 0), BIN_COUNT // 2 - 1)
        # Bins run from the worst violation down to zero, and on into the satisfied variables.
        bin_index = BIN_COUNT // 2 - 1 - magnitude if violation > 0 else BIN_COUNT // 2 + magnitude
        bin_index += INCREASING_BINS * would_increase
        violators_since_sample += int(violation > 0)
        if violators_since_sample == sample_stride and counts[PRIORITY_BINS] < max_sampled:
            violators_since_sample = 0
            bin_index = PRIORITY_BINS
        if in_up_set & in_low_set & (iterations_in_set[i] > 0):
            bin_index = PRIORITY_BINS + min(iterations_in_set[i], BIN_COUNT - 1)
        bin_indices[position] = bin_index
        counts[np.uint64(bin_index)] += 1
    selected_count = _truncate_bins(counts, PRIORITY_BINS, min(max_retained + counts[PRIORITY_BINS], size))
    decreasing_count = 0
    for bin_index in range(BIN_COUNT):
        decreasing_count += counts[DECREASING_BINS + bin_index]
    capacity = size - selected_count
    selected_count += _truncate_bins(counts, INCREASING_BINS, max(capacity // 2, capacity - decreasing_count))
    selected_count += _truncate_bins(counts, DECREASING_BINS, size - selected_count)
    next_selected = 0
    next_other = selected_count
    for position in range(len(candidates)):
        i = candidates[position]
        own_bin = np.uint64(bin_indices[position])
        if counts[own_bin] > 0:
            counts[own_bin] -= 1
            partition[next_selected] = i
            iterations_in_set[i] += 1
            next_selected += 1
        else:
            partition[next_other] = i
            iterations_in_set[i] = 0
            next_other += 1
    return selected_count
