"""Minimizes  loss(Kβ + b) + ½ βᵀKβ  in a few passes over K, by sequential subspace optimization.

A search direction is the Newton step under a Nyström approximation of K. One pass gives K times that direction, and K
times the residual r = β + ∇loss, for which ½ rᵀKr is the duality gap. The objective is then minimized over the span
of the recent directions (Narkiss and Zibulevsky 2005), which needs no kernel entries.
"""

from collections import deque
from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from representer._gram.arrays import DeviceArray
from representer._gram.operator import UNIT_ROUNDOFF, Gram
from representer._numerics.line_search import find_step_size, optimize_intercepts, solve_psd_system
from representer._runtime.memory_budget import SEARCH_DIRECTIONS_FRACTION
from representer._runtime.progress import ProgressMonitor, estimate_gap_progress
from representer._solvers.base import SolverOptions, SolverStatus, SolverTolerance
from representer._solvers.smooth.newton_cg import FeatureFit, NewtonTolerance, minimize_newton_cg
from representer._solvers.smooth.preconditioner import NystromPreconditioner
from representer.losses._summed import CertifiableLoss

# A larger subspace saves passes, and costs rows·directions² for each Newton step within it.
MIN_DIRECTIONS, MAX_DIRECTIONS = 4, 20
MAX_DIRECTIONS_ON_PATH = 6
BYTES_PER_DIRECTION_ENTRY = 56  # a direction, its product with K, and their temporaries
MAX_STORED_SOLUTIONS = 5
MIN_SOLUTION_DISTANCE = 1e-2  # relative; the step to a nearer solution has only rounding errors for its product
MAX_PASSES = 300
# The preconditioner grows once rows·rank² is below this fraction of the flops of the passes since it last grew, so
# that neither takes most of the time.
REFINEMENT_FLOP_RATIO = 0.5
MAX_STALL_COUNT = 4
MIN_GAP_REDUCTION = 0.8
MIN_FLOAT32_TOL = 1e-6
INITIAL_TOLERANCE = NewtonTolerance(1e-2, stop_on_gap=False)
MIN_INITIAL_CENTERS = 32
UNCONFIRMED_CONTRACTION_FACTOR = 1.7  # a forecast that no pass has confirmed is trusted less each time
# Newton steps within the subspace end when they add this little to the gain so far, or to the objective.
MAX_SUBSPACE_STEPS = 8
MIN_GAIN_FRACTION = 1e-3
MIN_VALUE_FRACTION = 1e-7
MIN_SEARCHED_DECREMENT = 1e-12


@dataclass
class SmoothState:
    """Coefficients of shape (outputs, rows), their products with K, and intercepts of shape (outputs, 1)."""

    beta: np.ndarray
    kernel_scores: np.ndarray
    intercepts: np.ndarray
    iteration_count: int = 0

    @property
    def scores(self) -> np.ndarray:
        """Kβ + b."""
        return self.kernel_scores + self.intercepts

    def compute_objective(self, loss: CertifiableLoss) -> float:
        """Return the objective at this state."""
        return loss.compute_value(self.scores) + float(np.vdot(self.beta, self.kernel_scores)) / 2


def _is_converging_slowly(gaps: list[float], gap_tolerance: float) -> bool:
    """Whether the gap stays far above the objective or, at every third pass, needs over three more passes."""
    if len(gaps) > 1 and gaps[-1] > max(30, gaps[-2] / 3):
        return True
    if not gaps or len(gaps) % 3:
        return False
    contraction = gaps[-1] / gaps[-3]
    return contraction > 1 / 20 and gaps[-1] * contraction > 10 * gap_tolerance


class SubspaceNewton:
    """It keeps its preconditioner and its subspace from one value of C to the next."""

    def __init__(self, gram: Gram, has_free_intercept: bool, options: SolverOptions) -> None:
        self.gram = gram
        self.has_free_intercept = has_free_intercept
        self.memory = options.memory
        self.all_rows = np.arange(gram.n_rows)
        self.preconditioner = NystromPreconditioner(
            gram, has_free_intercept, options.memory, options.seed, allow_float32=options.tol >= MIN_FLOAT32_TOL
        )
        self._directions: deque[DeviceArray] = deque()
        """Search directions, each stacked on its product with K, in `gram.arrays`."""
        self._solutions: deque[DeviceArray] = deque(maxlen=MAX_STORED_SOLUTIONS)
        """The same for earlier solutions, whose span holds the solution at a nearby C almost exactly."""
        self._contractions: deque[float] = deque(maxlen=2)
        """The factors by which the last passes reduced the gap."""
        self._was_extrapolation_slow = False
        self._pass_flops = 0.0

    def clear_history(self) -> None:
        """Drop the products of earlier runs, whose rounding errors a more precise run must not inherit."""
        self._directions.clear()
        self._solutions.clear()
        self._contractions.clear()

    def make_initial_state(self, loss: CertifiableLoss, monitor: ProgressMonitor) -> SmoothState:
        """Return a rough optimum over the span of a few centers."""
        preconditioner = self.preconditioner
        monitor = monitor.make_silent_child()
        center_count = int(sqrt(self.gram.n_rows)) + MIN_INITIAL_CENTERS
        preconditioner.add_centers(loss.typical_curvature * loss.sample_costs, center_count)
        fit = FeatureFit.from_zero_weights(loss.output_count, preconditioner.system.features)
        status = minimize_newton_cg(preconditioner.system, loss, fit, INITIAL_TOLERANCE, monitor)
        rank = preconditioner.rank
        curvatures = loss.compute_hessian(fit.scores).diagonal.max(axis=0)
        if status != SolverStatus.TIMEOUT and preconditioner.refine_basis(curvatures):
            fit.weights = np.insert(fit.weights, [rank] * (preconditioner.rank - rank), 0, axis=1)
            minimize_newton_cg(preconditioner.system, loss, fit, INITIAL_TOLERANCE, monitor)
        beta = preconditioner.expand_coefficients(fit.weights)
        centers = preconditioner.basis.rows
        intercepts = fit.weights[:, -1:] if self.has_free_intercept else np.zeros((loss.output_count, 1))
        return SmoothState(beta, self.gram.matmat(self.all_rows, centers, beta[:, centers]), intercepts)

    def run_passes(
        self, loss: CertifiableLoss, state: SmoothState, tolerance: SolverTolerance, monitor: ProgressMonitor
    ) -> SolverStatus:
        """Improve `state` in place, and return why it stopped."""
        direction_bytes = BYTES_PER_DIRECTION_ENTRY * state.beta.size
        available_bytes = self.gram.arrays.get_budget_bytes(SEARCH_DIRECTIONS_FRACTION * self.memory)
        capacity = int(np.clip(available_bytes / direction_bytes, MIN_DIRECTIONS, MAX_DIRECTIONS))
        is_on_path = bool(self._solutions)
        self._directions = deque(self._directions, min(capacity, MAX_DIRECTIONS_ON_PATH) if is_on_path else capacity)
        if is_on_path:
            self._minimize_in_subspace(loss, state, tolerance.dtype)
        initial_count = state.iteration_count
        status = self._iterate_passes(loss, state, tolerance, monitor)
        self._was_extrapolation_slow = is_on_path and state.iteration_count - initial_count > 2
        if capacity == MAX_DIRECTIONS:
            self._store_vectors(self._solutions, state.beta, state.kernel_scores)
        return status

    def _iterate_passes(
        self, loss: CertifiableLoss, state: SmoothState, tolerance: SolverTolerance, monitor: ProgressMonitor
    ) -> SolverStatus:
        gap_tolerance = tolerance.relative_gap
        gaps: list[float] = []
        stall_count = 0
        while len(gaps) < MAX_PASSES:
            # This pass and the certificate's scores each compute half of K.
            if monitor.is_timed_out(self.gram.n_rows**2):
                return SolverStatus.TIMEOUT
            is_extrapolated = bool(self._solutions) and not gaps
            refine_basis = _is_converging_slowly(gaps, gap_tolerance) or (
                is_extrapolated and self._was_extrapolation_slow
            )
            # After an extrapolation Kβ is recomputed, or its rounding errors would grow along the path.
            gap = self._expand_subspace(loss, state, tolerance.dtype, refine_basis, recompute_scores=is_extrapolated)
            previous_best_gap = min(gaps, default=inf)
            if gaps:
                self._contractions.append(gap / gaps[-1])
            gaps.append(gap)
            progress = estimate_gap_progress(gap / gaps[0], gap_tolerance / gaps[0])
            monitor.update_progress(0.2 + 0.55 * progress, min(gap, 1))
            if gap <= gap_tolerance:
                return SolverStatus.CONVERGED
            relative_gain = self._minimize_in_subspace(loss, state, tolerance.dtype)
            # Once the gap falls steadily, a pass that would only confirm convergence is left to the certificate.
            if len(self._contractions) == 2 and gap * max(self._contractions) < gap_tolerance / 2:
                self._contractions.append(UNCONFIRMED_CONTRACTION_FACTOR * max(self._contractions))
                return SolverStatus.CONVERGED
            is_at_rounding_level = relative_gain < 100 * UNIT_ROUNDOFF[tolerance.dtype]
            stall_count = stall_count + 1 if is_at_rounding_level and gap > MIN_GAP_REDUCTION * previous_best_gap else 0
            if stall_count == MAX_STALL_COUNT:
                return SolverStatus.PRECISION_LIMIT
        return SolverStatus.MAX_ITERATIONS

    def _expand_subspace(
        self, loss: CertifiableLoss, state: SmoothState, dtype: np.dtype, refine_basis: bool, recompute_scores: bool
    ) -> float:
        """Add the Newton direction and the residual in one pass over K, and return the relative gap."""
        if self.has_free_intercept:
            state.intercepts = optimize_intercepts(loss, state.kernel_scores, state.intercepts)
        scores = state.scores
        hessian = loss.compute_hessian(scores)
        residual = state.beta - loss.compute_negative_gradient(scores)
        self._pass_flops += self.gram.n_rows**2 / 2 * (self.gram.flops_per_entry + 2 * len(residual))
        is_affordable = self.gram.n_rows * self.preconditioner.rank**2 < REFINEMENT_FLOP_RATIO * self._pass_flops
        if (refine_basis and is_affordable) or not self.preconditioner.rank:
            self._pass_flops = 0.0
            self.preconditioner.refine_basis(hessian.diagonal.max(axis=0), force=True)
        direction = self.preconditioner.compute_direction(hessian, residual)
        vectors = np.stack([direction, residual, state.beta] if recompute_scores else [direction, residual])
        products = self.gram.matmat(self.all_rows, self.all_rows, vectors.reshape(-1, self.gram.n_rows), dtype)
        products = products.reshape(vectors.shape)
        self._store_vectors(self._directions, direction, products[0])
        self._store_vectors(self._directions, residual, products[1])
        if recompute_scores:
            state.kernel_scores = products[2]
        state.iteration_count += 1
        return max(float(np.vdot(residual, products[1])) / 2 / state.compute_objective(loss), 1e-300)

    def _store_vectors(self, history: deque[DeviceArray], vector: np.ndarray, product: np.ndarray) -> None:
        with self.gram.arrays.acquire_device():
            history.append(self.gram.arrays.upload(np.stack([vector, product])))

    def _stack_directions(self, state: SmoothState) -> tuple[DeviceArray, DeviceArray]:
        """Return the directions that span the subspace, and their products with K."""
        xp = self.gram.arrays.xp
        current = self.gram.arrays.upload(np.stack([state.beta, state.kernel_scores]))
        min_distance = MIN_SOLUTION_DISTANCE * np.abs(state.beta).max()
        steps = (solution - current for solution in self._solutions)
        distant_steps = [step for step in steps if float(xp.max(xp.abs(step[0, ...]))) > min_distance]
        stack = xp.stack([current, *distant_steps, *self._directions], axis=1)
        return stack[0, ...], stack[1, ...]

    def _compute_inner_products(self, directions: DeviceArray, products: DeviceArray, dtype: np.dtype) -> np.ndarray:
        """Return the matrix of dᵢᵀK dⱼ, with a ridge that outweighs any indefiniteness from rounding errors."""
        arrays = self.gram.arrays
        flat_shape = directions.shape[0], -1
        matrix = arrays.download(arrays.xp.reshape(directions, flat_shape) @ arrays.xp.reshape(products, flat_shape).T)
        matrix = (matrix + matrix.T) / 2
        squared_scales = arrays.dot_columns(directions, directions) @ arrays.upload(np.abs(self.gram.diagonal))
        scales = np.sqrt(arrays.download(squared_scales)) + 1e-150
        eigenvalues, eigenvectors = np.linalg.eigh(matrix / scales / scales[:, None])
        eigenvectors *= scales[:, None]
        ridges = 4 * (UNIT_ROUNDOFF[dtype] - np.minimum(eigenvalues, 0))
        return matrix + (eigenvectors * ridges) @ eigenvectors.T

    def _project_loss(
        self, loss: CertifiableLoss, scores: np.ndarray, products: DeviceArray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the loss's negative gradient and Hessian in the subspace, and each direction's intercept changes."""
        arrays = self.gram.arrays
        xp = arrays.xp
        flat_shape = products.shape[0], -1
        hessian = loss.compute_hessian(scores)
        hessian_products = hessian.map_arrays(arrays.upload).matvec(products, arrays.dot_columns)
        intercept_changes = np.zeros((products.shape[0], loss.output_count, 1))
        if self.has_free_intercept:  # each direction moves the intercepts so as to keep them optimal
            row_sums = arrays.download(xp.sum(hessian_products, axis=2))
            intercept_changes[..., 0] = -solve_psd_system(hessian.sum_over_rows(), row_sums)
        score_changes = xp.reshape(products + arrays.upload(intercept_changes), flat_shape)
        negative_gradient = score_changes @ arrays.upload(loss.compute_negative_gradient(scores).ravel())
        subspace_hessian = score_changes @ xp.reshape(hessian_products, flat_shape).T
        return arrays.download(negative_gradient), arrays.download(subspace_hessian), intercept_changes

    def _minimize_in_subspace(self, loss: CertifiableLoss, state: SmoothState, dtype: np.dtype) -> float:
        """Take Newton steps within the span of the stored directions, and return the relative gain in the objective."""
        if self.has_free_intercept and not state.iteration_count:
            state.intercepts = optimize_intercepts(loss, state.kernel_scores, state.intercepts)
        value = state.compute_objective(loss)
        gain = 0.0
        arrays = self.gram.arrays
        with arrays.acquire_device() as xp:
            directions, products = self._stack_directions(state)
            inner_products = self._compute_inner_products(directions, products, dtype)
            flat_directions, flat_products = (
                xp.reshape(stack, (-1, state.beta.size)) for stack in (directions, products)
            )
            for _ in range(MAX_SUBSPACE_STEPS):
                scores = state.scores
                negative_loss_gradient, loss_hessian, intercept_changes = self._project_loss(loss, scores, products)
                penalty_gradient = arrays.download(flat_products @ arrays.upload(state.beta.ravel()))
                negative_gradient = negative_loss_gradient - penalty_gradient
                step = solve_psd_system(inner_products + loss_hessian, negative_gradient)
                decrement = negative_gradient @ step
                if not decrement > 0:
                    break
                beta_change, kernel_score_change = (
                    arrays.download(arrays.upload(step) @ stack).reshape(state.beta.shape)
                    for stack in (flat_directions, flat_products)
                )
                intercept_change = np.tensordot(step, intercept_changes, 1)
                step_size = 1.0
                if decrement > MIN_SEARCHED_DECREMENT * value:
                    score_change = kernel_score_change + intercept_change
                    curvature = step @ inner_products @ step
                    step_size = find_step_size(
                        loss, scores, score_change, penalty_gradient @ step, curvature, decrement
                    )
                state.beta = state.beta + step_size * beta_change
                state.kernel_scores = state.kernel_scores + step_size * kernel_score_change
                state.intercepts = state.intercepts + step_size * intercept_change
                gain += decrement / 2
                if decrement < max(MIN_GAIN_FRACTION * gain, MIN_VALUE_FRACTION * value):
                    break
        return gain / value
