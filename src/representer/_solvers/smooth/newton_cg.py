"""Inexact Newton's method on features:  minimize  loss(w Φᵀ) + ½ Σ penalty·w² - linear_term·w.

It serves the linear kernel, small problems, Nyström fits, and the start of the kernel solver. A free intercept is a
last feature of ones with penalty 0.
"""

from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from representer._gram.low_rank import LowRank
from representer._numerics.line_search import find_step_size
from representer._runtime.progress import ProgressMonitor, estimate_gap_progress
from representer._solvers.base import SolverStatus
from representer._solvers.smooth.newton_system import NewtonSystem
from representer.losses._summed import SummedLoss

MAX_NEWTON_STEPS = 500
TYPICAL_NEWTON_STEPS = 8  # for the progress bar: the gap is far above the objective until the last few steps
# CG tolerances: loose while the decrement is above LOCAL_DECREMENT of the objective, tight only at full precision.
LOCAL_DECREMENT = 1e-3
GLOBAL_CG_TOLERANCE = 0.3
LOCAL_CG_TOLERANCE = 0.1
FULL_PRECISION_CG_TOLERANCE = 1e-3
FINAL_STEP_GAP_FRACTION = 0.3  # of the tolerance; the rest is for the error of the quadratic model
MAX_FULL_PRECISION_GAP = 1e-9
INTERCEPT_GRADIENT_FACTOR = 1e-2  # times √tolerance: a free intercept's gradient is an infeasibility, not in the gap
# Relative decrements at which a line search, and then any step, would see only rounding errors.
MIN_SEARCHED_DECREMENT = 1e-13
MIN_DECREMENT = 1e-22

# A large problem starts from the solution of every eighth row.
SUBSAMPLE_STRIDE = 8
SUBSAMPLE_COST_FACTOR = 2  # below the stride: Newton recovers sooner from too smooth a start than an overfitted one
MIN_SUBSAMPLE_ROWS = 5000
MIN_SUBSAMPLE_ROWS_PER_FEATURE = 10


@dataclass
class FeatureFit:
    """Weights on the features, and the scores that they give."""

    weights: np.ndarray
    scores: np.ndarray
    step_count: int = 0

    @classmethod
    def from_zero_weights(cls, output_count: int, features: LowRank) -> FeatureFit:
        """Return the zero function."""
        return cls(np.zeros((output_count, features.rank)), np.zeros((output_count, features.n_rows)))


@dataclass(frozen=True)
class NewtonTolerance:
    """When Newton's method stops."""

    relative_gap: float
    stop_on_gap: bool
    """Whether only the duality gap, ½‖gradient‖², counts. Otherwise Newton's estimate of the excess may stand in."""
    objective_value: float | None = None
    """What the gap is relative to, if not the objective being minimized."""


def minimize_newton_cg(
    system: NewtonSystem,
    loss: SummedLoss,
    fit: FeatureFit,
    tolerance: NewtonTolerance,
    monitor: ProgressMonitor,
    linear_term: np.ndarray | float = 0.0,
) -> SolverStatus:
    """Improve `fit` in place, and return why it stopped."""
    features, penalty = system.features, system.penalty
    gap_tolerance = tolerance.relative_gap
    min_decrement = inf
    stall_count = 0
    for _ in range(MAX_NEWTON_STEPS):
        dual = loss.compute_negative_gradient(fit.scores)
        negative_gradient = features.rmatvec(dual) + linear_term - penalty * fit.weights
        value = tolerance.objective_value or loss.compute_value(fit.scores) + system.compute_penalty(fit.weights)
        gap = np.vdot(negative_gradient, negative_gradient) / 2
        infeasibility = np.abs(negative_gradient[:, -1]).max() if penalty[-1] == 0 else 0.0
        if gap <= gap_tolerance * value and infeasibility <= INTERCEPT_GRADIENT_FACTOR * sqrt(gap_tolerance) * value:
            return SolverStatus.CONVERGED
        if monitor.is_timed_out():
            return SolverStatus.TIMEOUT
        step_progress = (fit.step_count + 1) / (fit.step_count + TYPICAL_NEWTON_STEPS)
        gap_progress = 0.9 * estimate_gap_progress(gap / value, gap_tolerance)
        monitor.update_progress(max(step_progress, gap_progress), min(gap / value, 1))

        cg_tolerance = LOCAL_CG_TOLERANCE if gap_tolerance > MAX_FULL_PRECISION_GAP else FULL_PRECISION_CG_TOLERANCE
        if min_decrement > LOCAL_DECREMENT * value:
            cg_tolerance = GLOBAL_CG_TOLERANCE
        hessian = loss.compute_hessian(fit.scores)
        negligible_gap = FINAL_STEP_GAP_FRACTION * gap_tolerance * value
        direction, score_change = system.solve_system(hessian, negative_gradient, cg_tolerance, monitor, negligible_gap)
        decrement = np.vdot(negative_gradient, direction)
        if not decrement > 0:
            return SolverStatus.PRECISION_LIMIT
        is_at_rounding_level = decrement <= MIN_SEARCHED_DECREMENT * value
        step = 1.0
        if not is_at_rounding_level:
            slope = np.vdot(penalty * fit.weights - linear_term, direction)
            step = find_step_size(
                loss, fit.scores, score_change, slope, 2 * system.compute_penalty(direction), decrement
            )
        fit.weights = fit.weights + step * direction
        fit.scores = fit.scores + step * score_change
        fit.step_count += 1
        stall_count = stall_count + 1 if is_at_rounding_level and decrement > min_decrement / 4 else 0
        min_decrement = min(min_decrement, decrement)
        if not tolerance.stop_on_gap and decrement <= 2 * gap_tolerance * value:
            return SolverStatus.CONVERGED
        if step == 0 or stall_count >= 2 or decrement <= MIN_DECREMENT * value:
            return SolverStatus.PRECISION_LIMIT
    return SolverStatus.MAX_ITERATIONS


def select_warm_start_rows(features: LowRank, labels: np.ndarray) -> np.ndarray | None:
    """Return the rows of a smaller problem whose solution is a good start, or None if there are too few."""
    rows = np.arange(0, features.n_rows, SUBSAMPLE_STRIDE)
    if len(rows) <= max(MIN_SUBSAMPLE_ROWS_PER_FEATURE * features.rank, MIN_SUBSAMPLE_ROWS):
        return None
    return rows if len(np.unique(labels[rows])) == len(np.unique(labels)) else None
