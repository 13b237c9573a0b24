"""One-vs-one problems with few support vectors, on only the kernel rows that their working sets need.

All pairs iterate in compiled code until they need rows. One round then computes the requests of all pairs, with a
call for each class. A row against its own class serves every pair of that class. The stored rows also give the
certificate its first scores.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from representer._gram.operator import FLOAT32, FLOAT64, Gram
from representer._objective.problem import Problem
from representer._runtime.memory_budget import LAZY_ROWS_FRACTION
from representer._runtime.progress import ProgressMonitor
from representer._runtime.thread_pool import get_thread_count, parallel_map, raise_if_cancelled
from representer._solvers.base import (
    MAX_FULL_PRECISION_ROWS,
    SolverOptions,
    SolverResult,
    SolverStatus,
    SolverTolerance,
    WarmStart,
    make_solver_gram,
)
from representer._solvers.box_qp.lazy_rounds import (
    ABANDONED,
    COUNTER_COUNT,
    INTERRUPTED,
    MISSING,
    REQUESTED,
    RUNNING,
    STATE,
    STEP_COUNT,
    UNSTARTED,
    VECTOR_COUNT,
    LazyPairs,
    LazyProblem,
    RowStore,
    advance_pairs,
)
from representer._solvers.box_qp.solver import BoxQPSolver
from representer._solvers.one_vs_one import OneVsOneSolver

# A smaller pair uses most of its rows anyway. A larger one repays the Python calls of float32 working sets.
MIN_MEAN_PAIR_SIZE = 200
MAX_PAIR_SIZE = 6000
MIN_MATRIX_FLOPS = 3e8  # all of a cheaper K takes less time than the Python code of the rounds
# Beyond these, lazy rows cost more than a symmetric block or the decomposition method does.
MAX_ROW_FRACTION = 0.7
MIN_ROW_LIMIT, MAX_ROW_LIMIT = 128, 1024
MAX_BATCH_PAIRS = 256  # the rows of a larger batch would leave the cache between two rounds
MAX_ABANDONED_FRACTION = 0.5  # of the work so far; the problem then goes to the fallback as a whole
MIN_SAMPLED_PAIRS = 16  # one hard pair in a small first batch says little about the others
TASKS_PER_THREAD = 4
# After float32 rows, the certificate computes the scores near the margin again; beyond these limits, most scores.
MAX_FLOAT32_ENTRY_ERROR = 1e-3
MIN_FLOAT32_TOL = 1e-5


def _get_row_limits(pair_sizes: np.ndarray) -> np.ndarray:
    return np.minimum(np.clip(MAX_ROW_FRACTION * pair_sizes, MIN_ROW_LIMIT, MAX_ROW_LIMIT).astype(np.int64), pair_sizes)


def _count_pair_bytes(pair_sizes: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return pair_sizes * (dtype.itemsize * _get_row_limits(pair_sizes) + FLOAT64.itemsize * (VECTOR_COUNT + 1))


def can_solve_lazily(gram: Gram, problem: Problem, memory: float) -> bool:
    """Return whether the pairs are of a size at which lazy rows can be faster, and the largest fits in `memory`."""
    pair_sizes = problem.pairs.pair_sizes
    if not gram.is_local or problem.nu is not None or problem.row_count <= MAX_FULL_PRECISION_ROWS:
        return False
    if problem.row_count**2 * gram.flops_per_entry < MIN_MATRIX_FLOPS:
        return False
    fits = _count_pair_bytes(pair_sizes, FLOAT64).max() <= LAZY_ROWS_FRACTION * memory
    return bool(fits and pair_sizes.mean() >= MIN_MEAN_PAIR_SIZE and pair_sizes.max() <= MAX_PAIR_SIZE)


class LazyPairSolver(OneVsOneSolver):
    """First attempts run on lazy rows. A pair that needs too many is finished by `BoxQPSolver`."""

    def __init__(self, gram: Gram, problem: Problem, options: SolverOptions, fallback: OneVsOneSolver) -> None:
        """`fallback` solves the problems in which most pairs need too many rows."""
        super().__init__(gram, problem, options, BoxQPSolver)
        self.fallback = fallback
        self.max_bytes = LAZY_ROWS_FRACTION * options.memory
        self.solver_gram = make_solver_gram(gram, problem)
        self.gives_scores = self.solver_gram is gram
        is_accurate = options.tol >= MIN_FLOAT32_TOL and gram.bound_entry_error(FLOAT32) < MAX_FLOAT32_ENTRY_ERROR
        self.dtype = FLOAT32 if is_accurate and gram.has_block_products else FLOAT64

    def solve_problem(
        self,
        problem: Problem,
        tolerance: SolverTolerance,
        monitor: ProgressMonitor,
        warm_start: WarmStart | None = None,
    ) -> SolverResult:
        lazy_result = self._solve_lazily(problem, tolerance, monitor, warm_start)
        if lazy_result is None:
            return self.fallback.solve_problem(problem, tolerance, monitor, warm_start)
        result, abandoned = lazy_result
        if not len(abandoned):
            return result
        # A pair whose start has too many support vectors is abandoned before it has scores.
        start = WarmStart(result.coefficients, 1.0, result.kernel_scores if warm_start is None else None)
        finished = self.solve_pairs(problem, tolerance, monitor, start, abandoned, result)
        if (scores := result.kernel_scores) is not None:
            for pair_index in abandoned:
                indices, _ = problem.pairs.locate_pair(pair_index)
                rows, beta = indices[1], finished.coefficients[indices]
                scores[indices] = self.gram.matmat(rows, rows[beta != 0], beta[None, beta != 0], self.dtype)[0]
        return replace(
            result,
            coefficients=finished.coefficients,
            status=max(result.status, finished.status),
            iteration_counts=result.iteration_counts + finished.iteration_counts,
        )

    def _split_pairs(self, pair_sizes: np.ndarray) -> list[slice]:
        """Return batches of pairs that fit in the memory even if every pair reaches its limit of rows."""
        byte_counts = _count_pair_bytes(pair_sizes, self.dtype)
        starts = [0]
        while starts[-1] < len(pair_sizes):
            cumulative_counts = byte_counts[starts[-1] : starts[-1] + MAX_BATCH_PAIRS].cumsum()
            starts.append(starts[-1] + int(cumulative_counts.searchsorted(self.max_bytes, "right")))
        return [slice(start, stop) for start, stop in pairwise(starts)]

    def _make_lazy_problem(
        self, problem: Problem, tolerance: SolverTolerance, warm_start: WarmStart | None
    ) -> LazyProblem:
        box_qp = problem.box_qp
        coefficients = np.zeros(problem.coefficient_shape)
        if warm_start is not None:
            np.multiply(warm_start.coefficients, min(warm_start.cost_ratio, 1), out=coefficients)
        return LazyProblem(
            problem.pairs.sorted_rows,
            problem.pairs.class_starts,
            box_qp.linear,
            box_qp.upper_bounds,
            box_qp.diagonal,
            box_qp.constraint_count,
            float(tolerance.relative_gap),
            float(tolerance.margin_offset),
            problem.has_free_intercept and not self.gives_scores,
            coefficients,
            np.zeros(problem.coefficient_shape),
        )

    def _solve_lazily(
        self, problem: Problem, tolerance: SolverTolerance, monitor: ProgressMonitor, warm_start: WarmStart | None
    ) -> tuple[SolverResult, np.ndarray] | None:
        """Return the result with the indices of the abandoned pairs, or None if those are most of the work."""
        lazy_problem = self._make_lazy_problem(problem, tolerance, warm_start)
        pair_sizes = problem.pairs.pair_sizes
        row_limits = _get_row_limits(pair_sizes)
        work = pair_sizes**2.0
        batches = self._split_pairs(pair_sizes)
        entries = np.empty(max(row_limits[batch] @ pair_sizes[batch] for batch in batches), self.dtype)
        store = RowStore(entries, np.full((problem.n_classes, problem.row_count), MISSING))
        variable_count = max(pair_sizes[batch].sum() for batch in batches)
        workspace = np.empty(VECTOR_COUNT * variable_count), np.empty(variable_count, np.int64)
        counters = np.zeros((len(pair_sizes), COUNTER_COUNT), np.int64)
        status = SolverStatus.CONVERGED
        for batch in batches:
            pairs = LazyPairs(
                np.ascontiguousarray(problem.pairs.class_pairs.T[batch]),
                counters[batch],
                row_limits[batch],
                np.empty((batch.stop - batch.start, 2)),
                np.cumulative_sum(pair_sizes[batch], include_initial=True),
                *workspace,
            )
            sampled_work = work[: max(batch.stop, MIN_SAMPLED_PAIRS)].sum()
            for _ in self._iterate_rounds(lazy_problem, pairs, store, monitor):
                if work @ (counters[:, STATE] == ABANDONED) > MAX_ABANDONED_FRACTION * sampled_work:
                    return None
            if np.isin(pairs.counters[:, STATE], (UNSTARTED, RUNNING)).any():
                status = SolverStatus.TIMEOUT
                interrupted = np.flatnonzero(pairs.counters[:, STATE] == RUNNING)
                pairs.counters[interrupted, STATE] = INTERRUPTED
                advance_pairs(lazy_problem, pairs, store, interrupted)  # stores their iterates
                break
            monitor.update_progress(0.85 * batch.stop / len(pair_sizes))
        has_scores = status == SolverStatus.CONVERGED and self.gives_scores
        result = SolverResult(
            lazy_problem.coefficients,
            status,
            np.maximum(counters[:, STEP_COUNT], 1),
            lazy_problem.kernel_scores if has_scores else None,
            score_dtype=self.dtype if has_scores else None,
        )
        return result, np.flatnonzero(counters[:, STATE] == ABANDONED)

    def _iterate_rounds(
        self, problem: LazyProblem, pairs: LazyPairs, store: RowStore, monitor: ProgressMonitor
    ) -> Iterator[None]:
        """Advance a batch until no pair is running or the deadline passes, and yield after each round."""
        classes = np.unique(pairs.class_pairs)
        class_rows = np.split(problem.sorted_rows, problem.class_starts[1:-1])
        states = pairs.counters[:, STATE]
        used_entry_count = 0

        def compute_rows(request: tuple[int, np.ndarray, np.ndarray]) -> None:
            label, rows, block = request
            self.solver_gram.compute_block(problem.sorted_rows[rows], class_rows[label], self.dtype, block)

        while len(running := np.flatnonzero(states <= RUNNING)) and not monitor.is_timed_out():
            raise_if_cancelled()
            requests = []
            for label in classes:
                rows = (store.offsets[label] == REQUESTED).nonzero()[0]
                width = len(class_rows[label])
                if len(rows):
                    end = used_entry_count + len(rows) * width
                    store.offsets[label, rows] = np.arange(used_entry_count, end, width)
                    requests.append((label, rows, store.entries[used_entry_count:end].reshape(-1, width)))
                    used_entry_count = end
            parallel_map(compute_rows, requests)
            task_count = min(TASKS_PER_THREAD * get_thread_count(), len(running))
            tasks = [running[task::task_count].copy() for task in range(task_count)]
            parallel_map(lambda pair_indices: advance_pairs(problem, pairs, store, pair_indices), tasks)
            yield
        store.offsets[classes] = MISSING
