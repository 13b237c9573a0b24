"""A box-constrained dual on explicit features, by the proximal-point method (Rockafellar 1976).

Each proximal step on the dual is a smooth problem in the weights, whose Hessian involves only the rows near the
margin, and gives a dual point within the box. The smoothing decreases from step to step, and rows far from the margin
are screened out.
"""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from representer._gram.low_rank import LowRank
from representer._objective.problem import Problem
from representer._runtime.progress import ProgressMonitor, estimate_gap_progress
from representer._solvers.smooth.newton_cg import (
    SUBSAMPLE_COST_FACTOR,
    FeatureFit,
    NewtonTolerance,
    minimize_newton_cg,
    select_warm_start_rows,
)
from representer._solvers.smooth.newton_system import make_newton_system
from representer.losses._summed import LossHessian, SummedLoss

# The width of the quadratic zone, in units of margin. A faster decay takes fewer, but harder, Newton problems.
COLD_SMOOTHING = 2.0
WARM_SMOOTHING = 0.6
SMOOTHING_DECAY = 0.3
MIN_SMOOTHING = 1e-6
MIN_FLOAT32_SMOOTHING = 0.02  # a narrower zone magnifies the rounding of scores, and by then few rows are active
SUBSAMPLE_GAP_TOLERANCE = 0.1
INITIAL_RELATIVE_GAP = 0.2
# Only the last steps need a dual point that reproduces the weights; they begin at this gap, or at 10 times the target.
FINAL_STEP_GAP = 1e-3
ROUGH_TOLERANCE_RATIO = 1 / 300  # of the current gap, for the Newton problems before those
# Rows within this multiple of the last smoothing, plus the minimum, are active.
SCREENING_RADIUS_FACTOR = 0.7
MIN_SCREENING_RADIUS = 0.02
MIN_ACTIVE_ROWS_PER_FEATURE = 4
MAX_REACTIVATED_FRACTION = 0.02  # if more screened rows change their dual value, the step is discarded
MIN_GAP_REDUCTION = 0.8  # a step that reduces the gap by less has stalled


@dataclass(frozen=True)
class ProximalLoss(SummedLoss):
    """The loss whose minimization is one proximal step from `center`:

    Σ max over lower ≤ β ≤ upper of (linear - score)·β - ½ diagonal·β² - ½ (β - center)² / step_size.
    """

    linear: np.ndarray
    lower_bounds: np.ndarray
    upper_bounds: np.ndarray
    diagonal: np.ndarray
    center: np.ndarray
    step_sizes: np.ndarray

    def select_rows(self, rows: np.ndarray) -> ProximalLoss:
        """Return the loss of a subset of the rows."""
        return ProximalLoss(
            self.linear[rows],
            self.lower_bounds[rows],
            self.upper_bounds[rows],
            self.diagonal[rows] if len(self.diagonal) else self.diagonal,
            self.center[rows],
            self.step_sizes[rows],
        )

    def _apply_diagonal(self, values: np.ndarray) -> np.ndarray:
        return values / (1 + self.step_sizes * self.diagonal) if len(self.diagonal) else values

    def compute_dual_terms(self, scores: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """Return (linear - score)·β - ½ diagonal·β² for each row."""
        terms = (self.linear - scores) * beta
        return terms - self.diagonal * beta**2 / 2 if len(self.diagonal) else terms

    def compute_unsmoothed_values(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's loss without the proximal term."""
        residuals = self.linear - scores
        if not len(self.diagonal):
            return np.maximum(residuals * self.upper_bounds, residuals * self.lower_bounds)
        return self.compute_dual_terms(scores, np.clip(residuals / self.diagonal, self.lower_bounds, self.upper_bounds))

    def compute_value(self, scores: np.ndarray) -> float:
        beta = self.compute_negative_gradient(scores)
        return float((self.compute_dual_terms(scores, beta) - (beta - self.center) ** 2 / (2 * self.step_sizes)).sum())

    def compute_negative_gradient(self, scores: np.ndarray) -> np.ndarray:
        beta = self._apply_diagonal(self.center + self.step_sizes * (self.linear - scores))
        return np.minimum(np.maximum(beta, self.lower_bounds), self.upper_bounds)

    def compute_hessian(self, scores: np.ndarray) -> LossHessian:
        beta = self.compute_negative_gradient(scores)
        is_free = (beta > self.lower_bounds) & (beta < self.upper_bounds)
        return LossHessian(self._apply_diagonal(self.step_sizes) * is_free)


def solve_proximal_point(
    features: LowRank, problem: Problem, intercept: str, gap_tolerance: float, monitor: ProgressMonitor, memory: float
) -> tuple[FeatureFit, np.ndarray]:
    """Return the weights of a two-class problem, with the intercept last if there is one, and the dual point."""
    system = make_newton_system(features, intercept, memory)
    box_qp, signs, costs = problem.box_qp, problem.signs, problem.sample_costs
    fit = FeatureFit.from_zero_weights(1, system.features)
    beta = np.zeros(len(signs))
    smoothing = COLD_SMOOTHING
    if (rows := select_warm_start_rows(features, problem.labels)) is not None:
        subsample = problem.select_rows(rows, SUBSAMPLE_COST_FACTOR)
        fit, _ = solve_proximal_point(
            features.subset(rows), subsample, intercept, SUBSAMPLE_GAP_TOLERANCE, monitor.make_silent_child(), memory
        )
        fit.scores = system.features.matvec(fit.weights)
        beta = signs * np.minimum(costs, box_qp.upper_bounds) / 2
        smoothing = WARM_SMOOTHING
    bounds = signs * box_qp.upper_bounds
    loss = ProximalLoss(
        signs * box_qp.linear, np.minimum(bounds, 0), np.maximum(bounds, 0), box_qp.diagonal, beta, costs
    )
    primal = None
    relative_gap = INITIAL_RELATIVE_GAP
    best_gap = screening_radius = inf
    stall_count = 0
    while not monitor.is_timed_out():
        loss = replace(loss, center=beta, step_sizes=costs / smoothing)
        is_final = relative_gap < max(10 * gap_tolerance, FINAL_STEP_GAP)
        if is_final and gap_tolerance < SUBSAMPLE_GAP_TOLERANCE / 10:
            tolerance = NewtonTolerance(max(gap_tolerance, relative_gap / 10) / 4, True, primal)
        else:
            tolerance = NewtonTolerance(ROUGH_TOLERANCE_RATIO * relative_gap, False, primal)
        step = _ProximalStep(features, intercept, loss, tolerance, monitor.make_silent_child(), memory)
        step.minimize_loss(fit, screening_radius, needs_float64=smoothing <= MIN_FLOAT32_SMOOTHING)

        beta = loss.compute_negative_gradient(fit.scores)[0]
        row_losses = loss.compute_unsmoothed_values(fit.scores[0])
        primal = row_losses.sum() + system.compute_penalty(fit.weights)
        gap = (row_losses - loss.compute_dual_terms(fit.scores[0], beta)).sum()
        if tolerance.stop_on_gap:
            residual = system.features.rmatvec(beta[None]) - system.penalty * fit.weights
            gap += np.vdot(residual, residual) / 2 + (abs(residual[0, -1]) if intercept == "free" else 0)
        relative_gap = gap / (primal + 1e-300)
        monitor.update_progress(estimate_gap_progress(relative_gap, gap_tolerance), min(relative_gap, 1))
        stall_count = stall_count + 1 if relative_gap > MIN_GAP_REDUCTION * best_gap else 0
        best_gap = min(best_gap, relative_gap)
        # While the smoothing is wide, the gap can rise for several steps.
        if (is_final and relative_gap <= gap_tolerance) or stall_count >= (3 if smoothing < 1e-3 else 10):
            break
        screening_radius = SCREENING_RADIUS_FACTOR * smoothing + MIN_SCREENING_RADIUS
        smoothing = max(SMOOTHING_DECAY * smoothing, MIN_SMOOTHING)
    return fit, beta


@dataclass(frozen=True)
class _ProximalStep:
    features: LowRank
    intercept: str
    loss: ProximalLoss
    tolerance: NewtonTolerance
    monitor: ProgressMonitor
    memory: float

    def minimize_loss(self, fit: FeatureFit, screening_radius: float, needs_float64: bool) -> None:
        """Minimize over the rows near the margin, and again with any other row whose dual value then changes."""
        loss = self.loss
        full_system = make_newton_system(self.features, self.intercept, self.memory)
        beta = loss.compute_negative_gradient(fit.scores)
        distances = np.abs(loss.linear - fit.scores[0])
        is_active = (distances <= screening_radius) | ((beta[0] > loss.lower_bounds) & (beta[0] < loss.upper_bounds))
        while MIN_ACTIVE_ROWS_PER_FEATURE * self.features.rank < np.count_nonzero(is_active) < len(is_active) / 2:
            if self.monitor.is_timed_out():
                return
            rows = np.flatnonzero(is_active)
            fixed_beta = beta * ~is_active
            # The active rows must be able to balance the others with some slack, or a free intercept diverges.
            can_balance = loss.lower_bounds[rows].sum() < -fixed_beta.sum() / 0.9 < loss.upper_bounds[rows].sum()
            if self.intercept == "free" and not can_balance:
                screening_radius *= 2
                is_active |= distances <= screening_radius
                continue
            active_features = self.features.subset(rows)
            system = make_newton_system(
                active_features.to_float64() if needs_float64 else active_features, self.intercept, self.memory
            )
            active_fit = FeatureFit(fit.weights, system.features.matvec(fit.weights))
            linear_term = full_system.features.rmatvec(fixed_beta)
            minimize_newton_cg(system, loss.select_rows(rows), active_fit, self.tolerance, self.monitor, linear_term)
            scores = full_system.features.matvec(active_fit.weights)
            scores[:, rows] = active_fit.scores
            is_reactivated = (loss.compute_negative_gradient(scores) != beta)[0] & ~is_active
            fit.step_count += active_fit.step_count
            if np.count_nonzero(is_reactivated) < MAX_REACTIVATED_FRACTION * len(rows):
                fit.weights = active_fit.weights
                fit.scores = scores
                if not is_reactivated.any():
                    return
            else:
                screening_radius *= 2
            is_active |= is_reactivated | (distances <= screening_radius)
        minimize_newton_cg(full_system, loss, fit, self.tolerance, self.monitor)
