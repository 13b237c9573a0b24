"""The decomposition method for the dual in `kkt.py` (Osuna, Freund and Girosi 1997).

Each iteration selects a working set, solves for it on its dense kernel block by SMO or the active-set method, and
updates the other gradients for the variables that moved.
"""

import sys
from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from representer._gram.operator import FLOAT32, FLOAT64
from representer._runtime.progress import ProgressMonitor, estimate_gap_progress
from representer._runtime.thread_pool import raise_if_cancelled
from representer._solvers.base import SolverStatus
from representer._solvers.box_qp.active_set import solve_active_set
from representer._solvers.box_qp.kkt import KktStatistics
from representer._solvers.box_qp.parameters import DEFAULT_PARAMETERS, DecompositionParameters
from representer._solvers.box_qp.resident_block import ResidentBlockSelector
from representer._solvers.box_qp.smo import solve_smo_subproblem
from representer._solvers.box_qp.state import DualState
from representer._solvers.box_qp.working_set import WorkingSet, WorkingSetSelector

# Violations at the rounding error of a float64 gradient of about 1.
NEGLIGIBLE_VIOLATION = 1e-14
FULL_PRECISION_KKT_TOLERANCE = 2e-15


@dataclass(frozen=True)
class IterationResult:
    """What one working set achieved."""

    dual_increase: float
    flop_count: float
    is_budget_exhausted: bool


class SubproblemSolverSelector:
    """Switches between SMO and the active-set method, each of which is far faster on some problems.

    The active-set method is tried once SMO has spent `switch_flops` on subproblems that it could not finish, and is
    kept while it closes more of the gap per flop. Each failed trial makes the next one four times as long a wait.
    """

    def __init__(self, parameters: DecompositionParameters) -> None:
        self.parameters = parameters
        self.use_active_set = False
        self.switch_flops = parameters.initial_switch_flops
        self._unconverged_smo_flops = 0.0
        self._smo_rate = 0.0

    @property
    def max_active_set_flops(self) -> float:
        """The budget of one subproblem, which makes a trial cost a third of the SMO work before it."""
        return min(self.switch_flops / self.parameters.active_set_flop_factor / 3, self.parameters.max_active_set_flops)

    def record_iteration(self, result: IterationResult, initial_gap: float) -> None:
        """Choose the method of the next iteration from the result of the last."""
        rate = result.dual_increase / (initial_gap * result.flop_count + 1e-300)
        if not self.use_active_set:
            self._smo_rate += (rate - self._smo_rate) / 3  # a moving average
            if result.is_budget_exhausted:
                self._unconverged_smo_flops += result.flop_count
            self.use_active_set = self._unconverged_smo_flops > self.switch_flops
        elif rate <= self._smo_rate:
            self.use_active_set = False
            self._unconverged_smo_flops = 0.0
            self.switch_flops *= 4
        elif result.is_budget_exhausted:
            self.switch_flops *= 2


def _estimate_progress(relative_gap: float, tolerance: float) -> float:
    """The gap stays near 1 for a third of the time, and then falls by decades. The certificate takes a tenth."""
    return 0.35 * sqrt(max(1 - relative_gap, 0)) + 0.55 * estimate_gap_progress(relative_gap, tolerance) ** 1.5


class Decomposition:
    """One run of the method, which improves `state` in place."""

    def __init__(
        self,
        state: DualState,
        memory: float,
        parameters: DecompositionParameters = DEFAULT_PARAMETERS,
        max_steps: int | None = None,
    ) -> None:
        self.state = state
        self.parameters = parameters
        self.working_sets = WorkingSetSelector(state, memory, parameters)
        self.resident_blocks = ResidentBlockSelector(state, parameters)
        self.subproblem_solvers = SubproblemSolverSelector(parameters)
        self.step_count = 0
        self.max_steps = sys.maxsize if max_steps is None else max_steps
        self.relative_gap = 1.0
        self._remaining_flops = inf
        self._max_kernel_entry = 0.0
        self._min_box_width = float((state.upper_bounds - state.lower_bounds).min())

    def solve_growing_subsets(self, monitor: ProgressMonitor) -> None:
        """From β = 0, solve roughly on leading subsets that double in size. The rows must be in random order."""
        state, parameters = self.state, self.parameters
        row_count = len(state.beta)
        state.restrict_to_first(parameters.initial_subset_size)
        while state.included_count < row_count:
            status = self.run_iterations(parameters.subset_gap_tolerance, monitor, is_final=False)
            if status == SolverStatus.TIMEOUT or state.included_count == row_count:
                return
            support_count = np.count_nonzero(state.beta)
            is_mostly_bounded = np.count_nonzero(state.is_free) < parameters.max_subset_free_fraction * support_count
            next_count = 2 * state.included_count
            is_nearly_all = parameters.full_block_ratio * next_count >= row_count
            state.include_first(next_count if is_mostly_bounded and not is_nearly_all else row_count)

    def run_iterations(
        self,
        gap_tolerance: float,
        monitor: ProgressMonitor,
        max_flops: float = inf,
        *,
        is_final: bool = True,
        is_warm: bool = False,
    ) -> SolverStatus:
        """Iterate until the relative gap is at most `gap_tolerance`; 0 means as far as float64 allows.

        Unless `is_final`, the gap is that of the active variables alone.
        """
        state, parameters = self.state, self.parameters
        self._remaining_flops = max_flops
        iteration = stall_count = 0
        last_reset_iteration = -inf
        interval_increase = 0.0
        has_unshrunk = is_warm or not is_final
        while self._remaining_flops > 0 and self.step_count < self.max_steps:
            raise_if_cancelled()
            if monitor.deadline < inf and monitor.is_timed_out(len(state.beta) * int(np.count_nonzero(state.beta))):
                return SolverStatus.TIMEOUT
            kkt = state.compute_statistics()
            violation = kkt.max_gradient_up - kkt.min_gradient_low
            objective_size = abs(state.dual_value)
            self.relative_gap = kkt.gap / (kkt.gap + objective_size + 1e-300)
            if not has_unshrunk and kkt.gap <= parameters.unshrink_gap * objective_size:
                has_unshrunk = True
                if state.has_shrunk_variables:
                    state.reconstruct_gradient()
                    continue

            is_converged = kkt.gap <= gap_tolerance * objective_size or violation <= NEGLIGIBLE_VIOLATION
            is_stalled = stall_count >= parameters.max_stall_count
            if is_converged or is_stalled:
                if is_final and state.has_shrunk_variables:
                    state.reconstruct_gradient()
                elif is_stalled and state.dtype == FLOAT32:
                    state.dtype = FLOAT64
                    state.reset_gradient()
                else:
                    return SolverStatus.CONVERGED if is_converged else self._diagnose_stall(iteration)
                stall_count = 0
                continue
            if self._is_gradient_inaccurate(violation):
                needs_higher_precision = iteration - last_reset_iteration < parameters.min_drift_interval
                if needs_higher_precision and state.dtype == FLOAT64:
                    return SolverStatus.PRECISION_LIMIT
                if needs_higher_precision or violation > parameters.max_float32_drift_violation:
                    state.dtype = FLOAT64
                last_reset_iteration = iteration
                state.reset_gradient()
                continue

            if stall_count > 0 and state.dtype == FLOAT64:
                self.subproblem_solvers.use_active_set = True
            use_active_set = gap_tolerance == 0 or self.subproblem_solvers.use_active_set
            resident_rows = None if use_active_set else self.resident_blocks.find_resident_rows(kkt)
            if resident_rows is not None and state.has_shrunk_variables:
                state.reconstruct_gradient()
                continue

            monitor.update_progress(_estimate_progress(self.relative_gap, gap_tolerance), self.relative_gap)
            iteration += 1
            working_set = None if resident_rows is None else self.resident_blocks.select_working_set(kkt, resident_rows)
            if working_set is None:
                dtype = FLOAT64 if use_active_set else state.dtype
                working_set = self.working_sets.select_working_set(kkt, dtype, use_all_rows=gap_tolerance == 0)
            result = self._run_iteration(kkt, working_set, gap_tolerance, use_active_set)
            state.dual_value += result.dual_increase
            if gap_tolerance == 0 and not result.is_budget_exhausted:
                return SolverStatus.CONVERGED
            self.subproblem_solvers.record_iteration(result, kkt.gap)
            self._remaining_flops -= result.flop_count
            stall_count = stall_count + 1 if self._has_stalled(result, violation) else 0
            interval_increase += result.dual_increase
            if iteration % parameters.stall_check_interval == 0:
                is_too_slow = interval_increase < parameters.min_interval_increase * kkt.gap * sqrt(self.relative_gap)
                stall_count = parameters.max_stall_count if is_too_slow else 0
                interval_increase = 0.0
        return SolverStatus.MAX_ITERATIONS

    def _diagnose_stall(self, iteration: int) -> SolverStatus:
        """Single iterations that gain nothing are a sign of rounding; a long, slow run is one of ill-conditioning."""
        is_at_interval = iteration > 0 and iteration % self.parameters.stall_check_interval == 0
        return SolverStatus.STALLED if is_at_interval else SolverStatus.PRECISION_LIMIT

    def _has_stalled(self, result: IterationResult, violation: float) -> bool:
        guaranteed_increase = violation * min(violation / (8 * self._max_kernel_entry + 1e-300), self._min_box_width)
        return result.dual_increase <= self.parameters.min_increase_ratio * guaranteed_increase

    def _is_gradient_inaccurate(self, violation: float) -> bool:
        drift = self.state.gradient_drift
        is_significant = self.state.dtype == FLOAT64 or drift > self.parameters.min_float32_drift
        return is_significant and drift > self.parameters.max_drift_ratio * violation

    def _run_iteration(
        self, kkt: KktStatistics, members: WorkingSet, gap_tolerance: float, use_active_set: bool
    ) -> IterationResult:
        state, parameters = self.state, self.parameters
        working_set, other_indices, K, is_partial = members
        size = len(working_set)
        variables = state.copy_variables(working_set)

        violation = kkt.max_gradient_up - kkt.min_gradient_low
        violation_ratio = parameters.full_problem_violation_ratio
        if len(other_indices):
            violation_ratio = parameters.smo_violation_ratio if is_partial else parameters.final_violation_ratio
        has_other_terms = len(other_indices) > 0 or state.has_shrunk_variables
        gap_fraction = parameters.partial_gap_fraction if has_other_terms else parameters.full_gap_fraction
        block_tolerance = gap_fraction * gap_tolerance * (size / len(state.active) if is_partial else 1) ** 2
        max_steps = parameters.smo_steps_per_variable * size
        if not is_partial and not use_active_set:
            max_steps *= parameters.full_problem_step_factor
        max_steps = min(max_steps, self.max_steps - self.step_count, int(parameters.max_smo_entries / size))
        dual_increase, step_count = solve_smo_subproblem(
            K,
            variables,
            violation_ratio * violation,
            block_tolerance * abs(state.dual_value),
            block_tolerance,
            max_steps,
        )
        self.step_count += step_count
        self.working_sets.is_smo_dominant = is_partial and 2 * step_count > max_steps
        flop_count = step_count * size * parameters.smo_flops_per_entry
        is_budget_exhausted = step_count == max_steps

        if use_active_set and self.step_count < self.max_steps:
            max_flops = (
                self.subproblem_solvers.max_active_set_flops if gap_tolerance else parameters.max_active_set_flops
            )
            kkt_tolerance = FULL_PRECISION_KKT_TOLERANCE
            if is_partial:
                kkt_tolerance = parameters.active_set_violation_ratio * violation
            further_increase, active_set_flops = solve_active_set(K, variables, kkt_tolerance, max_flops)
            dual_increase += further_increase
            flop_count += parameters.active_set_flop_factor * active_set_flops
            is_budget_exhausted = active_set_flops >= max_flops

        moved_count = state.apply_update(working_set, variables, K.diagonal(), other_indices)
        self.working_sets.moved_count = moved_count
        self._max_kernel_entry = float(K.diagonal().max())
        entry_count = size * size + len(other_indices) * moved_count
        flop_count += entry_count * state.gram.flops_per_entry + parameters.iteration_overhead_flops
        return IterationResult(dual_increase, flop_count, is_budget_exhausted or (gap_tolerance == 0 and is_partial))
