"""The compiled part of `lazy_pairs.py`: decomposition iterations of many pairs, on the kernel rows computed so far."""

from typing import NamedTuple

import numpy as np

from representer._numerics.compensated import remove_sum_residual
from representer._runtime.jit import compile_allocating_helper, compile_entry_point, compile_helper
from representer._solvers.box_qp.kkt import DualVariables, compute_kkt_statistics
from representer._solvers.box_qp.smo import solve_smo_subproblem
from representer._solvers.box_qp.violators import partition_by_violation

UNSTARTED, RUNNING, CONVERGED, ABANDONED, INTERRUPTED = range(5)
# The columns of `LazyPairs.counters`.
STATE, ITERATION_COUNT, STEP_COUNT, WORKING_SET_SIZE, ROW_COUNT = range(5)
COUNTER_COUNT = 5

# A working set holds the free variables and this many violators, or half as many as are free. Fewer waste less on
# rows that do not become support vectors, and take more rounds.
MIN_NEW_VARIABLES = 16
SAMPLED_DIVISOR = (
    4  # a part of them is a sample: the worst violators are similar, but most sampled ones are wasted rows
)
SMO_STEPS_PER_VARIABLE = 30
SMO_VIOLATION_RATIO = 0.05
FINAL_SMO_VIOLATION_RATIO = 0.005  # once a working set holds every violator, more steps save an iteration
BLOCK_GAP_FRACTION = 0.5
MAX_ITERATIONS = 60
# From this iteration on, a pair is expected to need this many rows for each row that it misclassifies.
MIN_FORECAST_ITERATION = 4
ROWS_PER_ERROR = 2.0
UNROLLED_ROWS = 4  # rows added in each pass over the sums
# The rows of `LazyPairs.vectors`. The first five are those of `DualVariables`.
GRADIENT, BETA, LOWER_BOUNDS, UPPER_BOUNDS, DIAGONAL, LINEAR, SCORES = range(7)
VECTOR_COUNT = 7


class LazyProblem(NamedTuple):
    """A one-vs-one `BoxQP`, and the arrays in the coefficient layout that hold its start and then its solution."""

    sorted_rows: np.ndarray
    class_starts: np.ndarray
    linear: np.ndarray
    upper_bounds: np.ndarray
    diagonal: np.ndarray
    constraint_count: int
    gap_tolerance: float
    margin_offset: float
    is_centered: bool
    """Whether Σβ must be exactly 0. Removing its residual leaves `kernel_scores` inexact."""
    coefficients: np.ndarray
    kernel_scores: np.ndarray


class LazyPairs(NamedTuple):
    """The state of a batch of pairs. The variables of each are those of its first class, then of its second."""

    class_pairs: np.ndarray
    counters: np.ndarray
    max_row_counts: np.ndarray
    """How many kernel rows each pair may request."""
    tolerances: np.ndarray
    """Those of the violation and of the gap, for each pair's next working set."""
    variable_starts: np.ndarray
    """Where each pair begins in `working_sets`, and, times VECTOR_COUNT, in `vectors`."""
    vectors: np.ndarray
    working_sets: np.ndarray


class RowStore(NamedTuple):
    """K[sorted row, rows of one class] begins at entries[offsets[class, sorted row]], unless MISSING or REQUESTED."""

    entries: np.ndarray
    offsets: np.ndarray


MISSING, REQUESTED = -1, -2


class _Pair(NamedTuple):
    """Which classes a pair has, and where they begin in the sorted rows."""

    first_class: int
    second_class: int
    first_start: int
    second_start: int
    first_count: int


@compile_helper
def _get_sorted_row(pair: _Pair, i: int) -> int:
    return pair.first_start + i if i < pair.first_count else pair.second_start + i - pair.first_count


@compile_helper
def _load_variables(problem: LazyProblem, pair: _Pair, vectors: np.ndarray) -> None:
    """Clip the start to its box, and shrink the heavier class until the sum is zero."""
    positive_sum = negative_sum = 0.0
    for i in range(vectors.shape[1]):
        is_first = i < pair.first_count
        row = np.uint64(problem.sorted_rows[_get_sorted_row(pair, i)])
        lower = vectors[LOWER_BOUNDS, i] = 0.0 if is_first else -problem.upper_bounds[row]
        upper = vectors[UPPER_BOUNDS, i] = problem.upper_bounds[row] if is_first else 0.0
        beta = problem.coefficients[pair.second_class - 1 if is_first else pair.first_class, row]
        beta = vectors[BETA, i] = min(max(beta, lower), upper)
        vectors[LINEAR, i] = (problem.linear[row] + problem.margin_offset) * (1 if is_first else -1)
        vectors[DIAGONAL, i] = problem.diagonal[row] if len(problem.diagonal) else 0.0
        positive_sum += max(beta, 0.0)
        negative_sum -= min(beta, 0.0)
    if problem.constraint_count and abs(positive_sum - negative_sum) > 1e-12 * positive_sum:
        for i in range(vectors.shape[1]):
            if vectors[BETA, i] != 0:
                vectors[BETA, i] *= min(positive_sum, negative_sum) / (
                    positive_sum if i < pair.first_count else negative_sum
                )


@compile_helper
def _store_solution(problem: LazyProblem, pair: _Pair, vectors: np.ndarray) -> None:
    if problem.is_centered:
        for i in range(vectors.shape[1]):
            vectors[UPPER_BOUNDS, i] -= vectors[LOWER_BOUNDS, i]
        remove_sum_residual(vectors[BETA], vectors[UPPER_BOUNDS])
    for i in range(vectors.shape[1]):
        row = np.uint64(problem.sorted_rows[_get_sorted_row(pair, i)])
        coefficient_row = np.uint64(pair.second_class - 1 if i < pair.first_count else pair.first_class)
        problem.coefficients[coefficient_row, row] = vectors[BETA, i]
        problem.kernel_scores[coefficient_row, row] = vectors[SCORES, i]


@compile_helper
def _list_support(beta: np.ndarray, support: np.ndarray) -> int:
    count = 0
    for i in range(len(beta)):
        support[np.uint64(count)] = i
        count += beta[i] != 0
    return count


@compile_helper
def _count_missing_rows(store: RowStore, pair: _Pair, indices: np.ndarray) -> int:
    """A row against the other class serves only this pair, so it tells whether the row is new here."""
    count = 0
    for i in indices:
        other_class = pair.second_class if i < pair.first_count else pair.first_class
        count += store.offsets[other_class, _get_sorted_row(pair, i)] == MISSING
    return count


@compile_helper
def _request_rows(store: RowStore, pair: _Pair, indices: np.ndarray) -> None:
    for i in indices:
        for label in (pair.first_class, pair.second_class):
            if store.offsets[label, _get_sorted_row(pair, i)] == MISSING:
                store.offsets[label, _get_sorted_row(pair, i)] = REQUESTED


@compile_helper
def _sum_stored_rows(
    store: RowStore, pair: _Pair, label: int, support: np.ndarray, beta: np.ndarray, scores: np.ndarray
) -> None:
    """Set the scores of one class to Σ β·K over the support, in float64."""
    for t in range(len(scores)):
        scores[t] = 0
    last = len(support) - 1
    for j in range(0, len(support), UNROLLED_ROWS):
        i0, i1, i2, i3 = support[j], support[min(j + 1, last)], support[min(j + 2, last)], support[min(j + 3, last)]
        w0, w1, w2, w3 = beta[i0], beta[i1] * (j + 1 <= last), beta[i2] * (j + 2 <= last), beta[i3] * (j + 3 <= last)
        r0 = store.entries[store.offsets[label, _get_sorted_row(pair, i0)] :]
        r1 = store.entries[store.offsets[label, _get_sorted_row(pair, i1)] :]
        r2 = store.entries[store.offsets[label, _get_sorted_row(pair, i2)] :]
        r3 = store.entries[store.offsets[label, _get_sorted_row(pair, i3)] :]
        for t in range(len(scores)):
            scores[t] += (w0 * r0[t] + w1 * r1[t]) + (w2 * r2[t] + w3 * r3[t])


@compile_allocating_helper
def _solve_working_set(
    store: RowStore,
    pair: _Pair,
    variables: DualVariables,
    working_set: np.ndarray,
    kkt_tolerance: float,
    gap_tolerance: float,
) -> int:
    """Run SMO on a working set whose rows are stored, update β but not the gradient, and return the steps taken."""
    size = len(working_set)
    K = np.empty((size, size), store.entries.dtype)
    vectors = np.empty((5, size))
    has_diagonal = len(variables.diagonal) > 0
    for position in range(size):
        i = working_set[position]
        first_offset = store.offsets[pair.first_class, _get_sorted_row(pair, i)]
        second_offset = store.offsets[pair.second_class, _get_sorted_row(pair, i)] - pair.first_count
        for t in range(size):
            j = working_set[t]
            K[position, t] = store.entries[np.uint64((first_offset if j < pair.first_count else second_offset) + j)]
        vectors[GRADIENT, position] = variables.gradient[i]
        vectors[BETA, position] = variables.beta[i]
        vectors[LOWER_BOUNDS, position] = variables.lower_bounds[i]
        vectors[UPPER_BOUNDS, position] = variables.upper_bounds[i]
        if has_diagonal:
            vectors[DIAGONAL, position] = variables.diagonal[i]
            K[position, position] += variables.diagonal[i]
    block = DualVariables(
        vectors[GRADIENT],
        vectors[BETA],
        vectors[LOWER_BOUNDS],
        vectors[UPPER_BOUNDS],
        vectors[DIAGONAL][: size if has_diagonal else 0],
        variables.constraint_count,
        variables.margin_offset,
    )
    _, step_count = solve_smo_subproblem(K, block, kkt_tolerance, gap_tolerance, 0.0, SMO_STEPS_PER_VARIABLE * size)
    for position in range(size):
        variables.beta[working_set[position]] = block.beta[position]
    return step_count


@compile_helper
def _list_candidates(vectors: np.ndarray, support: np.ndarray, has_intercept: bool, candidates: np.ndarray) -> int:
    """Write the support and the violators to `candidates`, and return their number. No others affect the gap."""
    free_sum = 0.0
    free_count = 0
    for i in support:
        if vectors[LOWER_BOUNDS, i] < vectors[BETA, i] < vectors[UPPER_BOUNDS, i]:
            free_sum += vectors[GRADIENT, i]
            free_count += 1
    intercept = free_sum / free_count if has_intercept and free_count else 0.0
    needs_all = has_intercept and free_count == 0  # the intercept then depends on every variable
    count = 0
    for i in range(vectors.shape[1]):
        candidates[np.uint64(count)] = i
        is_violator = (vectors[GRADIENT, i] - intercept) * (vectors[UPPER_BOUNDS, i] + vectors[LOWER_BOUNDS, i]) > 0
        count += needs_all | is_violator | (vectors[BETA, i] != 0)
    return count


@compile_entry_point
def advance_pairs(problem: LazyProblem, pairs: LazyPairs, store: RowStore, pair_indices: np.ndarray) -> None:
    """Iterate on each of these pairs until it converges, is abandoned, or has requested rows that are missing."""
    class_starts = problem.class_starts
    for index in pair_indices:
        counters = pairs.counters[index]
        first_class, second_class = pairs.class_pairs[index, 0], pairs.class_pairs[index, 1]
        first_count = class_starts[first_class + 1] - class_starts[first_class]
        pair = _Pair(first_class, second_class, class_starts[first_class], class_starts[second_class], first_count)
        start, stop = pairs.variable_starts[index], pairs.variable_starts[index + 1]
        size = stop - start
        vectors = pairs.vectors[VECTOR_COUNT * start : VECTOR_COUNT * stop].reshape(VECTOR_COUNT, size)
        gradient, beta, linear, scores = vectors[GRADIENT], vectors[BETA], vectors[LINEAR], vectors[SCORES]
        variables = DualVariables(
            gradient,
            beta,
            vectors[LOWER_BOUNDS],
            vectors[UPPER_BOUNDS],
            vectors[DIAGONAL][: size if len(problem.diagonal) else 0],
            problem.constraint_count,
            problem.margin_offset,
        )
        working_set = pairs.working_sets[start:stop]
        buffers = np.empty((2, size + 1), np.int64)
        iterations_in_set = np.empty(size, np.int32)
        if counters[STATE] == UNSTARTED:
            _load_variables(problem, pair, vectors)
            counters[STATE] = RUNNING
            counters[ROW_COUNT] = _list_support(beta, buffers[0])
            if counters[ROW_COUNT] > pairs.max_row_counts[index]:
                counters[STATE] = ABANDONED
            elif counters[ROW_COUNT]:
                _request_rows(store, pair, buffers[0][: counters[ROW_COUNT]])
                continue

        while counters[STATE] == RUNNING:
            if counters[WORKING_SET_SIZE]:
                kkt_tolerance, gap_tolerance = pairs.tolerances[index, 0], pairs.tolerances[index, 1]
                indices = working_set[: counters[WORKING_SET_SIZE]]
                counters[STEP_COUNT] += _solve_working_set(
                    store, pair, variables, indices, kkt_tolerance, gap_tolerance
                )
            support = buffers[0][: _list_support(beta, buffers[0])]
            _sum_stored_rows(store, pair, first_class, support, beta, scores[:first_count])
            _sum_stored_rows(store, pair, second_class, support, beta, scores[first_count:])
            for i in range(size):
                gradient[i] = linear[i] - scores[i] - vectors[DIAGONAL, i] * beta[i]
            candidates = buffers[1][: _list_candidates(vectors, support, problem.constraint_count > 0, buffers[1])]
            kkt = compute_kkt_statistics(candidates, variables)
            dual_value = 0.0
            for i in support:
                dual_value += beta[i] * (linear[i] + gradient[i]) / 2
                iterations_in_set[i] = 1  # every free variable stays in the working set
            gap_tolerance = problem.gap_tolerance * abs(dual_value)
            if kkt.gap <= gap_tolerance:
                counters[STATE] = CONVERGED
                break

            new_count = max(MIN_NEW_VARIABLES, kkt.free_count // 2)
            set_size = kkt.free_count + new_count
            max_sampled = new_count // SAMPLED_DIVISOR if kkt.violator_count > SAMPLED_DIVISOR * new_count else 0
            violation_ratio = SMO_VIOLATION_RATIO
            if len(candidates) <= len(support) + new_count:
                violation_ratio = FINAL_SMO_VIOLATION_RATIO
                set_size = len(candidates)
            set_size = counters[WORKING_SET_SIZE] = partition_by_violation(
                candidates,
                variables,
                kkt.intercept,
                iterations_in_set,
                set_size,
                kkt.free_count,
                max_sampled,
                kkt.violator_count,
                working_set,
            )
            pairs.tolerances[index, 0] = violation_ratio * (kkt.max_gradient_up - kkt.min_gradient_low)
            pairs.tolerances[index, 1] = BLOCK_GAP_FRACTION * gap_tolerance
            counters[ITERATION_COUNT] += 1
            missing_count = _count_missing_rows(store, pair, working_set[:set_size])
            counters[ROW_COUNT] += missing_count
            error_count = 0
            if counters[ITERATION_COUNT] >= MIN_FORECAST_ITERATION:
                for i in candidates:
                    error_count += (gradient[i] - kkt.intercept - linear[i]) * linear[i] > 0
            expected_row_count = max(counters[ROW_COUNT], ROWS_PER_ERROR * error_count)
            if expected_row_count > pairs.max_row_counts[index] or counters[ITERATION_COUNT] > MAX_ITERATIONS:
                counters[STATE] = ABANDONED
            elif missing_count:
                _request_rows(store, pair, working_set[:set_size])
                break
        if counters[STATE] != RUNNING:
            _store_solution(problem, pair, vectors)
