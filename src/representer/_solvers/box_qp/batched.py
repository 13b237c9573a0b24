"""One-vs-one problems whose pairs are small enough to be solved on their whole kernel blocks.

A Python call for each pair and each C would cost more than solving it, and would serialize the threads. So
consecutive classes form groups, and one compiled call solves all pairs between two groups. Each entry is computed
once, in float64, and serves the solver and the certificate at every value of C.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, count, pairwise

import numpy as np

from representer._data.chunks import make_batch_slices
from representer._gram.error_bounds import is_in_float32_range
from representer._gram.operator import FLOAT64, Gram
from representer._objective.problem import Problem
from representer._runtime.progress import ProgressMonitor
from representer._runtime.thread_pool import get_thread_count, parallel_map, raise_if_cancelled
from representer._solvers.base import (
    SolverOptions,
    SolverResult,
    SolverStatus,
    SolverTolerance,
    WarmStart,
    make_solver_gram,
)
from representer._solvers.box_qp.pair_paths import GroupBlocks, PathProblems, solve_pair_paths
from representer._solvers.box_qp.solver import BoxQPSolver
from representer._solvers.one_vs_one import OneVsOneSolver

GROUP_ROW_COUNT = 256  # enough work for one call, in blocks that stay in the L2 cache
# Above this size, working sets repay their Python calls. It grows with the root of the work that a block saves:
# the number of values of C, or the cost of an entry relative to TYPICAL_ENTRY_FLOPS.
MAX_PAIR_SIZE = 1500
TYPICAL_ENTRY_FLOPS = 45
MAX_SIZE_FACTOR = 2
MAX_BATCH_LENGTH = 30  # values of C in one call, which bounds the wait for Ctrl-C
BYTES_PER_COEFFICIENT = 200  # the arrays that one value of C holds until it is certified


def can_batch_pairs(gram: Gram, problem: Problem, path_length: int, memory: float) -> bool:
    """Return whether whole blocks, each used for `path_length` values of C, fit and cost less than working sets."""
    if not gram.is_local or problem.nu is not None or not is_in_float32_range(np.abs(gram.diagonal).max()):
        return False
    class_sizes = np.sort(np.diff(problem.pairs.class_starts))
    pair_size = class_sizes[-2:].sum()
    group_size = max(class_sizes[-1], min(GROUP_ROW_COUNT, gram.n_rows))
    required_bytes = 8 * (gram.n_rows * group_size + get_thread_count() * (2 * group_size**2 + 2.5 * pair_size**2))
    max_pair_size = MAX_PAIR_SIZE * min(
        max(path_length, gram.flops_per_entry / TYPICAL_ENTRY_FLOPS, 1) ** 0.5, MAX_SIZE_FACTOR
    )
    return bool(pair_size <= max_pair_size and required_bytes <= memory)


def _group_classes(class_starts: np.ndarray) -> list[range]:
    boundaries = [0]
    for label in range(1, len(class_starts) - 1):
        if class_starts[label + 1] - class_starts[boundaries[-1]] > GROUP_ROW_COUNT:
            boundaries.append(label)
    return [range(start, stop) for start, stop in pairwise([*boundaries, len(class_starts) - 1])]


class BatchedPairSolver(OneVsOneSolver):
    """First attempts run on whole blocks. A pair that the certificate rejects is refined by `BoxQPSolver`."""

    def __init__(self, gram: Gram, problem: Problem, options: SolverOptions) -> None:
        super().__init__(gram, problem, options, BoxQPSolver)
        self.memory = options.memory
        self.solver_gram = make_solver_gram(gram, problem)

    def solve_problem(
        self,
        problem: Problem,
        tolerance: SolverTolerance,
        monitor: ProgressMonitor,
        warm_start: WarmStart | None = None,
    ) -> SolverResult:
        if warm_start is not None and warm_start.kernel_scores is None:  # it may be infeasible
            return super().solve_problem(problem, tolerance, monitor, warm_start)
        return self._solve_batch([problem], tolerance, monitor, warm_start)[0]

    def solve_path(
        self, problems: Sequence[Problem], monitor: ProgressMonitor, warm_start: WarmStart | None = None
    ) -> Iterator[SolverResult]:
        tolerance = self.make_tolerance_schedule(problems[0])[0]
        if len(problems) == 1:
            yield self.solve_problem(problems[0], tolerance, monitor, warm_start)
            return
        warm_start = None  # a cold start from the strongest penalty is cheaper than making each pair feasible
        coefficient_count = np.prod(problems[0].coefficient_shape)
        batch_length = min(MAX_BATCH_LENGTH, self.memory / (BYTES_PER_COEFFICIENT * coefficient_count))
        for batch in make_batch_slices(len(problems), batch_length):
            results = self._solve_batch(problems[batch], tolerance, monitor, warm_start)
            yield from results
            if batch.stop < len(problems):
                cost_ratio = problems[batch.stop].sample_costs[0] / problems[batch.stop - 1].sample_costs[0]
                warm_start = WarmStart(results[-1].coefficients, cost_ratio)

    def _solve_batch(
        self,
        problems: Sequence[Problem],
        tolerance: SolverTolerance,
        monitor: ProgressMonitor,
        warm_start: WarmStart | None,
    ) -> list[SolverResult]:
        pairs = problems[0].pairs
        order = pairs.sorted_rows
        coefficients, kernel_scores = np.zeros((2, len(problems), *problems[0].coefficient_shape))
        cost_ratios = [1.0, *(new.sample_costs[0] / old.sample_costs[0] for old, new in pairwise(problems))]
        if warm_start is not None:  # scaled down at once, so that it is feasible even if the deadline passes
            coefficients[0] = warm_start.coefficients[:, order] * min(warm_start.cost_ratio, 1)
            cost_ratios[0] = max(warm_start.cost_ratio, 1.0)
        box_qps = [problem.box_qp for problem in problems]
        path_problems = PathProblems(
            pairs.class_starts,
            box_qps[0].linear[order],
            np.array([box_qp.upper_bounds[order] for box_qp in box_qps]),
            np.array([box_qp.diagonal[order] if len(box_qp.diagonal) else box_qp.diagonal for box_qp in box_qps]),
            np.array(cost_ratios),
            box_qps[0].constraint_count,
            float(tolerance.relative_gap),
            float(tolerance.margin_offset),
        )
        step_counts = np.zeros((len(pairs), len(problems)), np.int64)
        groups = _group_classes(pairs.class_starts)
        group_starts = [int(pairs.class_starts[group.start]) for group in groups]
        group_rows = np.split(order, group_starts[1:])
        within_blocks = parallel_map(lambda rows: self.solver_gram.compute_block(rows, rows), group_rows)
        tasks = list(combinations_with_replacement(range(len(groups)), 2))
        completed_counts = count(1)

        def solve_group_pair(task: tuple[int, int]) -> None:
            first, second = task
            class_pairs = np.array([(a, b) for a in groups[first] for b in groups[second] if a < b])
            if len(class_pairs) and not monitor.is_timed_out():
                raise_if_cancelled()
                between = transposed = within_blocks[first]
                if first != second:
                    between = self.solver_gram.compute_block(group_rows[first], group_rows[second])
                    transposed = np.ascontiguousarray(between.T)
                blocks = GroupBlocks(
                    within_blocks[first],
                    between,
                    transposed,
                    within_blocks[second],
                    group_starts[first],
                    group_starts[second],
                )
                own_step_counts = np.empty((len(class_pairs), len(problems)), np.int64)
                solve_pair_paths(blocks, class_pairs, path_problems, coefficients, kernel_scores, own_step_counts)
                step_counts[pairs.pair_table[class_pairs[:, 1] - 1, class_pairs[:, 0]]] = own_step_counts
            monitor.update_progress(0.85 * next(completed_counts) / len(tasks))

        parallel_map(solve_group_pair, tasks)
        inverse_order = order.argsort()
        results = []
        for point, point_step_counts in enumerate(step_counts.T):
            # Not MAX_ITERATIONS, which would keep the decomposition method from finishing those pairs.
            status = SolverStatus.STALLED if point_step_counts.min() < 0 else SolverStatus.CONVERGED
            is_complete = bool(point_step_counts.all())
            has_scores = is_complete and self.solver_gram is self.gram
            results.append(
                SolverResult(
                    coefficients[point].take(inverse_order, axis=1),
                    status if is_complete else SolverStatus.TIMEOUT,
                    np.abs(point_step_counts),
                    kernel_scores[point].take(inverse_order, axis=1) if has_scores else None,
                    score_dtype=FLOAT64 if has_scores else None,
                )
            )
        return results
