"""The iterate of the decomposition method, with shrinking (Joachims 1999)."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from representer._gram.operator import FLOAT64, UNIT_ROUNDOFF, Gram
from representer._objective.problem import Problem
from representer._solvers.base import SolverTolerance
from representer._solvers.box_qp.kkt import DualVariables, KktStatistics, compute_kkt_statistics, estimate_margin_shift

DRIFT_STANDARD_DEVIATIONS = 4


@dataclass(frozen=True)
class _ShrunkGroup:
    """Variables whose gradients stopped being updated together, and what is needed to reconstruct them."""

    indices: np.ndarray
    remaining_indices: np.ndarray
    remaining_beta: np.ndarray
    included_count: int


class DualState:
    """A feasible β of a two-class problem, which is updated in place, and its gradient.

    Only the first `included_count` variables take part. Of those, only the `active` ones have a current gradient.
    """

    def __init__(
        self,
        gram: Gram,
        problem: Problem,
        tolerance: SolverTolerance,
        beta: np.ndarray,
        kernel_scores: np.ndarray | None,
    ) -> None:
        box_qp = problem.box_qp
        self.gram = gram
        self.signs = problem.signs
        self.dtype = tolerance.dtype
        self.beta = beta
        self.gradient = np.empty(len(beta))
        self.upper_bounds = np.maximum(self.signs * box_qp.upper_bounds, 0)
        self.lower_bounds = np.minimum(self.signs * box_qp.upper_bounds, 0)
        self.diagonal = box_qp.diagonal
        self.variables = DualVariables(
            self.gradient,
            beta,
            self.lower_bounds,
            self.upper_bounds,
            self.diagonal,
            box_qp.constraint_count,
            float(tolerance.margin_offset),
        )
        self._true_linear = self.signs * box_qp.linear
        self._linear = self._true_linear + tolerance.margin_offset * self.signs
        # The error of one float32 product is no larger than what the updates add.
        self.reset_gradient(self._compute_scores(self.dtype) if kernel_scores is None else kernel_scores)

    @property
    def is_free(self) -> np.ndarray:
        """Whether each variable is strictly within its bounds."""
        return (self.beta != self.lower_bounds) & (self.beta != self.upper_bounds)

    @property
    def has_shrunk_variables(self) -> bool:
        """Whether some included variables are not active."""
        return bool(self._shrunk_groups)

    @property
    def gradient_drift(self) -> float:
        """An estimate of the rounding error that the updates have left in a gradient, as a random walk."""
        return DRIFT_STANDARD_DEVIATIONS * UNIT_ROUNDOFF[self.dtype] * sqrt(self._squared_update_sum)

    def _compute_diagonal_scores(self) -> np.ndarray | float:
        return self.diagonal * self.beta if len(self.diagonal) else 0.0

    def _compute_scores(self, dtype: np.dtype) -> np.ndarray:
        support = self.beta.nonzero()[0]
        return self.gram.matmat(np.arange(len(self.beta)), support, self.beta[None, support], dtype)[0]

    def reset_gradient(self, kernel_scores: np.ndarray | None = None) -> None:
        """Make every variable active, with a gradient from these scores Kβ or from new float64 ones."""
        self.included_count = len(self.beta)
        self.active = np.arange(len(self.beta))
        if kernel_scores is None:
            kernel_scores = self._compute_scores(FLOAT64)
        scores = kernel_scores + self._compute_diagonal_scores()
        np.subtract(self._linear, scores, out=self.gradient)
        self.dual_value = float(self.beta @ (self._true_linear - scores / 2))
        self._shrunk_groups: list[_ShrunkGroup] = []
        self._squared_update_sum = 0.0

    def get_kernel_scores(self) -> np.ndarray | None:
        """Return Kβ as the updates have tracked it, or None if some gradients are out of date."""
        if len(self.active) < len(self.beta):
            return None
        return self._linear - self.gradient - self._compute_diagonal_scores()

    def compute_statistics(self) -> KktStatistics:
        """Return the KKT statistics of the active variables."""
        if self.variables.constraint_count == 2:
            shifts = estimate_margin_shift(self.active, self.variables) * self.signs
            self.gradient -= shifts
            self._linear -= shifts
        return compute_kkt_statistics(self.active, self.variables)

    def compute_violations(self, indices: np.ndarray, intercept: float) -> np.ndarray:
        """Return how far each gradient is from the intercept, in a direction in which its variable can move."""
        beta = self.beta[indices]
        excess = self.gradient[indices] - intercept
        return np.maximum(excess * (beta < self.upper_bounds[indices]), -excess * (beta > self.lower_bounds[indices]))

    def copy_variables(self, indices: np.ndarray) -> DualVariables:
        """Return a copy of the variables of a working set."""
        return DualVariables(
            self.gradient[indices],
            self.beta[indices],
            self.lower_bounds[indices],
            self.upper_bounds[indices],
            self.diagonal[indices] if len(self.diagonal) else self.diagonal,
            self.variables.constraint_count,
            self.variables.margin_offset,
        )

    def apply_update(
        self, indices: np.ndarray, solved: DualVariables, block_diagonal: np.ndarray, other_indices: np.ndarray
    ) -> int:
        """Store a solved working set, update the gradient at `other_indices`, and return how many variables moved."""
        changes = solved.beta - self.beta[indices]
        self.beta[indices] = solved.beta
        self.gradient[indices] = solved.gradient
        moved = changes.nonzero()[0]
        changes = changes[moved]
        if len(other_indices):
            self._subtract_scores(other_indices, indices[moved], changes)
        term_sizes = changes * block_diagonal[moved]
        self._squared_update_sum += term_sizes @ term_sizes
        return len(moved)

    def _subtract_scores(self, indices: np.ndarray, sources: np.ndarray, coefficients: np.ndarray) -> None:
        self.gradient[indices] -= self.gram.matmat(indices, sources, coefficients[None], self.dtype)[0]

    def restrict_to_first(self, count: int) -> None:
        """Leave out all but the first `count` variables. β must be zero."""
        self.included_count = count
        self.active = np.arange(count)

    def include_first(self, count: int) -> None:
        """Include and activate further variables, up to `count` in all."""
        new_indices = np.arange(self.included_count, count)
        support = self.beta.nonzero()[0]
        self._subtract_scores(new_indices, support, self.beta[support])
        self.included_count = count
        self.active = np.concatenate([self.active, new_indices])

    def shrink_active_set(self, kkt: KktStatistics, min_fraction: float) -> None:
        """Deactivate the bounded variables that are unlikely to move, if they are `min_fraction` of the active ones.

        The thresholds lie halfway between the intercept and LIBSVM's, so more variables are shrunk earlier.
        """
        active = self.active
        gradient = self.gradient[active]
        beta = self.beta[active]
        is_shrinkable = (beta == self.lower_bounds[active]) & (gradient < (kkt.intercept + kkt.min_gradient_low) / 2)
        is_shrinkable |= (beta == self.upper_bounds[active]) & (gradient > (kkt.intercept + kkt.max_gradient_up) / 2)
        if min_fraction * len(active) < np.count_nonzero(is_shrinkable) < len(active) - 2:
            self.active = active[~is_shrinkable]
            group = _ShrunkGroup(active[is_shrinkable], self.active, self.beta[self.active], self.included_count)
            self._shrunk_groups.append(group)

    def reconstruct_gradient(self) -> None:
        """Activate all shrunk variables. Each group needs only the changes of β since it was shrunk."""
        for group in self._shrunk_groups:
            sources = np.concatenate([group.remaining_indices, np.arange(group.included_count, self.included_count)])
            changes = self.beta[sources]
            changes[: len(group.remaining_beta)] -= group.remaining_beta
            moved = changes.nonzero()[0]
            self._subtract_scores(group.indices, sources[moved], changes[moved])
        self.active = np.arange(self.included_count)
        self._shrunk_groups = []
