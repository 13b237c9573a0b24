"""Refits of a box-constrained dual without one row, by warm-started SMO on the stored kernel matrix."""

from math import sqrt

import numpy as np

from representer._runtime.jit import compile_entry_point
from representer._runtime.thread_pool import parallel_map, raise_if_cancelled
from representer._search.leave_one_out.subproblem import SolvedSubproblem
from representer._solvers.box_qp.kkt import DualVariables, KktStatistics, compute_kkt_statistics
from representer._solvers.box_qp.smo import add_scaled_row, solve_smo_subproblem
from representer._solvers.box_qp.warm_start import BOUND_TOLERANCE

MAX_WORKING_SET_SIZE = 4096  # a larger refit goes to the decomposition method, which can be interrupted
BYTES_PER_ENTRY = 12  # the matrix in float64 and in float32
# The first working set has the free variables and this many more. A smaller one makes each SMO step faster, but more
# refits must then repeat with a larger one.
SPARE_VARIABLE_COUNT = 96
GAP_SAFETY_FACTOR = 0.5  # of the gap that would decide the current score, since the score still moves
MIN_GAP_RATIO = 1e-4  # of one round; float32 steps cannot get much further from a float64 gradient
MAX_GAP_RATIO = 0.25
MAX_RELATIVE_REMAINDER = 1e-12  # of a removed coefficient; less is the rounding error of Σβ
MAX_ROUNDS = 30
MAX_STEPS_PER_VARIABLE = 100


def can_refit_box_qp(solved: SolvedSubproblem) -> bool:
    """Whether the problem has a box-constrained dual, and its matrix fits in memory."""
    fits_in_memory = BYTES_PER_ENTRY * solved.problem.row_count**2 <= solved.options.memory
    return solved.problem.has_box_dual and fits_in_memory


def refit_box_qp(solved: SolvedSubproblem, rows: np.ndarray, needs_value: np.ndarray) -> np.ndarray:
    """Return each row's score, of shape (1, rows), under the solution without it; NaN where this method gave up.

    Where `needs_value` is False, a refit stops as soon as the sign is certain.
    """
    refitter = _Refitter(solved)
    indices = refitter.order.argsort()[rows]
    return np.array([parallel_map(lambda i: refitter.compute_score(indices[i], needs_value[i]), range(len(rows)))])


@compile_entry_point
def _update_gradient(K: np.ndarray, changes: np.ndarray, gradient: np.ndarray) -> None:
    for row in range(len(changes)):
        add_scaled_row(K, row, -changes[row], gradient)


class _Refitter:
    """The variables are sorted by their distance from becoming free, so that every working set is a prefix."""

    def __init__(self, solved: SolvedSubproblem) -> None:
        problem = solved.problem
        box_qp = problem.box_qp
        self.solved = solved
        beta = solved.beta[0]
        is_free = (beta != 0) & (np.abs(beta) < box_qp.upper_bounds)
        slacks = box_qp.linear - problem.signs * (solved.kernel_scores[0] + solved.intercepts[0])
        if len(box_qp.diagonal):
            slacks -= box_qp.diagonal * np.abs(beta)
        self.order = np.where(is_free, -1, np.abs(slacks)).argsort()
        self.initial_size = min(int(is_free.sum()) + SPARE_VARIABLE_COUNT, len(beta), MAX_WORKING_SET_SIZE)
        self.all_indices = np.arange(len(beta))
        self.K = solved.solver_gram.compute_block(self.order, self.order)
        diagonal = box_qp.diagonal[self.order] if len(box_qp.diagonal) else box_qp.diagonal
        if len(diagonal):
            self.K[self.all_indices, self.all_indices] += diagonal
        self.step_matrix = self.K[:MAX_WORKING_SET_SIZE]
        if solved.solver_gram.supports_float32():
            self.step_matrix = self.step_matrix.astype(np.float32)
        self.linear = (problem.signs * box_qp.linear)[self.order]
        signed_bounds = (problem.signs * box_qp.upper_bounds)[self.order]
        self.variables = DualVariables(
            gradient=self.linear - self.K @ beta[self.order],
            beta=beta[self.order],
            lower_bounds=np.minimum(signed_bounds, 0),
            upper_bounds=np.maximum(signed_bounds, 0),
            diagonal=diagonal,
            constraint_count=box_qp.constraint_count,
            margin_offset=0.0,
        )

    def compute_score(self, index: int, needs_value: bool) -> float:
        raise_if_cancelled()
        solved = self.solved
        variables = self._remove_variable(index)
        final_gap = solved.options.tol * solved.objective_value
        size = self.initial_size
        for round_index in range(MAX_ROUNDS):
            kkt = compute_kkt_statistics(self.all_indices, variables)
            kernel_score = self.linear[index] - variables.gradient[index]
            if kkt.gap <= final_gap:
                return float(kernel_score + self._compute_final_intercept(variables))
            # f is the dual point's own function, so the primal and the dual both curve away: ‖f - f*‖² ≤ gap.
            error = solved.decision_sensitivity * sqrt(kkt.gap)
            if variables.constraint_count:  # the best intercept for f lies between these two
                error += abs(kkt.max_gradient_up - kkt.min_gradient_low)
            score = float(kernel_score + kkt.intercept)
            if not needs_value and abs(score) > error:
                return score
            if round_index > 0:
                size = max(size, self._find_last_violator(variables, kkt) + 1)
            if size > MAX_WORKING_SET_SIZE or solved.monitor.is_timed_out():
                break
            target_gap = GAP_SAFETY_FACTOR * max(
                final_gap, 0 if needs_value else (score / solved.decision_sensitivity) ** 2
            )
            self._solve_prefix(variables, size, min(max(target_gap, MIN_GAP_RATIO * kkt.gap), MAX_GAP_RATIO * kkt.gap))
        return np.nan

    def _remove_variable(self, index: int) -> DualVariables:
        """Return a feasible point at which this variable's box is [0, 0]."""
        gradient, beta, lower_bounds, upper_bounds = (array.copy() for array in self.variables[:4])
        removed = beta[index]
        beta[index] = lower_bounds[index] = upper_bounds[index] = 0
        gradient += removed * self.K[index]
        sign = np.sign(removed)
        bounds = upper_bounds if sign > 0 else lower_bounds
        remainder = abs(removed) if self.variables.constraint_count else 0.0
        # Under a free intercept, the variables that raise the dual most take over the removed coefficient.
        while remainder > MAX_RELATIVE_REMAINDER * abs(removed):
            capacities = sign * (bounds - beta)
            candidates = capacities[: self.initial_size].nonzero()[0]
            if not len(candidates):
                candidates = capacities.nonzero()[0]
            gains = sign * gradient[candidates] - remainder / 2 * self.K.diagonal()[candidates]
            best = candidates[gains.argmax()]
            step = min(remainder, capacities[best])
            beta[best] = bounds[best] if step == capacities[best] else beta[best] + sign * step
            gradient -= sign * step * self.K[best]
            remainder -= step
        return DualVariables(gradient, beta, lower_bounds, upper_bounds, *self.variables[4:])

    def _solve_prefix(self, variables: DualVariables, size: int, target_gap: float) -> None:
        prefix = DualVariables(
            variables.gradient[:size].copy(),
            variables.beta[:size].copy(),
            variables.lower_bounds[:size],
            variables.upper_bounds[:size],
            variables.diagonal[:size],
            *variables[5:],
        )
        solve_smo_subproblem(self.step_matrix, prefix, 0.0, target_gap, 0.0, MAX_STEPS_PER_VARIABLE * size)
        _update_gradient(self.K, prefix.beta - variables.beta[:size], variables.gradient)
        variables.beta[:size] = prefix.beta

    @staticmethod
    def _find_last_violator(variables: DualVariables, kkt: KktStatistics) -> int:
        is_violator = np.where(
            variables.gradient > kkt.intercept,
            variables.beta < variables.upper_bounds,
            variables.beta > variables.lower_bounds,
        )
        return int(np.flatnonzero(is_violator).max(initial=0))

    def _compute_final_intercept(self, variables: DualVariables) -> float:
        """Without a free variable it is the midpoint of an interval, so rounding must not leave one barely free."""
        tolerance = BOUND_TOLERANCE * np.abs(variables.beta).max()
        for bounds in (variables.lower_bounds, variables.upper_bounds):
            np.copyto(variables.beta, bounds, where=np.abs(variables.beta - bounds) < tolerance)
        return compute_kkt_statistics(self.all_indices, variables).intercept
