"""The linear system of a Newton step on features."""

import numpy as np
from scipy.linalg import blas, lapack

from representer._gram.low_rank import LowRank
from representer._gram.operator import UNIT_ROUNDOFF
from representer._runtime.progress import ProgressMonitor
from representer._runtime.thread_pool import parallel_map, raise_if_cancelled
from representer.losses._summed import LossHessian

# Row sampling for the preconditioner. More rows give fewer CG iterations and a more expensive factor.
SAMPLED_ROWS_PER_FEATURE = 6
MIN_SAMPLED_FLOPS = 2e8  # a smaller Hessian is computed from all rows
SAMPLE_PASS_COUNT = 4  # a sample may cost as much as this many products with the features
MIN_SAMPLING_GAIN = 1.5
LEVERAGE_PROBE_COUNT = 6
FLOPS_PER_PROBE = 6  # for each entry: a sum with a load, and not a multiply-add in registers
WEIGHT_MIXING_FRACTION = 0.3  # sampling by weight alone covers rows whose leverage the probes underestimate
RIDGE_GROWTH = 30.0
MAX_CG_ITERATIONS = 300
CG_ITERATION_OVERHEAD_FLOPS = 1e7
MAX_CG_FLOPS_PER_FACTOR_FLOP = 3  # within one solve, after which an approximate factor is computed again


class NewtonSystem:
    """Solves (diag(penalty) + Φᵀ W Φ) x = right_side by preconditioned conjugate gradients.

    The preconditioner is a Cholesky factor of each output's own Hessian. It comes from a sample of the rows where all
    would cost too much, and is kept until the iterations with it have cost more than a new one would.
    """

    def __init__(self, features: LowRank, penalty: np.ndarray, memory: float) -> None:
        self.features = features
        self.penalty = penalty
        self.memory = memory
        self._hessian_features = features
        self._factors: list[np.ndarray] = []
        self._factor_flops = 0.0
        self._cg_flops_since_factorization = 0.0
        self._factorization_count = 0
        self._rows_per_feature = SAMPLED_ROWS_PER_FEATURE
        self._is_sampled = False

    def compute_penalty(self, weights: np.ndarray) -> float:
        """Return ½ Σ penalty·weights²."""
        return float(np.vdot(weights, self.penalty * weights)) / 2

    def _sample_rows(self, weights: np.ndarray, previous_factor: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return rows and weights whose Hessian is close to that of all rows, by leverage-score sampling.

        Leverages are estimated under the previous factor with random probes (Cohen et al. 2015), so a direction that
        the previous sample missed draws its rows into this one.
        """
        features = self.features
        rank = features.rank
        rows = weights.nonzero()[0]
        sample_size = max(
            self._rows_per_feature * rank,
            MIN_SAMPLED_FLOPS / rank**2,
            SAMPLE_PASS_COUNT * features.n_rows * features.flops_per_entry / rank,
        )
        if len(rows) <= MIN_SAMPLING_GAIN * sample_size:
            return rows, weights[rows]
        probes = np.random.default_rng(self._factorization_count).standard_normal((rank, LEVERAGE_PROBE_COUNT))
        if previous_factor is not None:
            probes = lapack.dtrtrs(previous_factor, probes, lower=True, trans=True)[0]
        if 2 * len(rows) < len(weights):
            leverages = (features.subset(rows).matvec(probes.T) ** 2).sum(axis=0)
        else:
            leverages = (features.matvec(probes.T) ** 2).sum(axis=0)[rows]
        leverages *= weights[rows]
        probabilities = leverages / (leverages.sum() + 1e-300) + WEIGHT_MIXING_FRACTION * weights[rows] / weights.sum()
        for _ in range(3):  # clipping at 1 lowers the sum again
            probabilities = np.minimum(probabilities * (sample_size / probabilities.sum()), 1)
        # Systematic sampling has a low variance, and always takes a row of probability 1.
        is_sampled = np.diff(np.floor(np.cumsum(probabilities) + 0.5), prepend=0) > 0
        self._is_sampled = True
        self._factor_flops += len(rows) * rank * (features.flops_per_entry + FLOPS_PER_PROBE * LEVERAGE_PROBE_COUNT)
        return rows[is_sampled], weights[rows[is_sampled]] / probabilities[is_sampled]

    def _factorize_hessian(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A ridge that covers float32's rounding would hide the flat directions, so float64 is tried before one."""
        features = self._hessian_features
        hessian = features.compute_weighted_gram(rows, weights)
        diagonal = np.diagonal(hessian) + self.penalty
        diagonal[diagonal == 0] = 1
        for ridge in UNIT_ROUNDOFF[features.dtype] * RIDGE_GROWTH ** np.arange(1, 12):
            np.fill_diagonal(hessian, np.abs(diagonal) * (1 + ridge))
            factor, error_code = lapack.dpotrf(hessian.T, lower=True, clean=False)
            if not error_code:
                break
            if features.to_float64().dtype != features.dtype:
                self._hessian_features = features.to_float64()
                return self._factorize_hessian(rows, weights)
        return factor

    def _update_preconditioner(self, hessian: LossHessian) -> None:
        weights = hessian.diagonal
        rank = self.features.rank
        if 8 * (len(weights) + 8) * rank**2 > self.memory:  # the factors, and eight temporary matrices
            weights = weights.mean(axis=0, keepdims=True)
        self._cg_flops_since_factorization = self._factor_flops = 0.0
        self._is_sampled = False
        self._factorization_count += 1

        def factorize_output(output: int) -> np.ndarray:
            rows, row_weights = self._sample_rows(weights[output], self._factors[output] if self._factors else None)
            self._factor_flops += (len(rows) / 2 + 2 * rank) * rank**2
            factor = self._factorize_hessian(rows, row_weights)
            if self._factors:  # frees the previous one at once
                self._factors[output] = factor
            return factor

        self._factors = parallel_map(factorize_output, range(len(weights)))

    def _apply_preconditioner(self, residual: np.ndarray) -> np.ndarray:
        if len(self._factors) < len(residual):
            return lapack.dpotrs(self._factors[0], residual.T, lower=True)[0].T
        # For one vector, dpotrs would spend most of its time repacking the factor.
        solution = np.array(
            [
                blas.dtrsv(factor, blas.dtrsv(factor, vector, lower=True), lower=True, trans=1)
                for factor, vector in zip(self._factors, residual, strict=True)
            ]
        )
        # Softmax ignores what all outputs have in common, so the optimum has no such part.
        return solution - solution.mean(axis=0) if len(solution) > 1 else solution

    def solve_system(
        self,
        hessian: LossHessian,
        right_side: np.ndarray,
        cg_tolerance: float,
        monitor: ProgressMonitor | None = None,
        negligible_gap: float = 0.0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return x and x Φᵀ, with the preconditioned residual reduced by the factor `cg_tolerance`.

        It also stops once ½‖residual‖², the duality gap that the step is predicted to leave, is `negligible_gap`.
        """
        if not hessian.weights.sum() > 1e-100:  # the loss is linear here, and a free intercept gets a unit step
            solution = np.where(self.penalty > 0, right_side, np.sign(right_side))
            return solution, self.features.matvec(solution)
        is_factor_current = self._cg_flops_since_factorization >= self._factor_flops
        if is_factor_current:
            self._update_preconditioner(hessian)
        features, row_hessian = self.features, hessian
        nonzero_rows = np.flatnonzero(hessian.weights.any(axis=0))
        if 2 * len(nonzero_rows) < features.n_rows:
            features, row_hessian = features.subset(nonzero_rows), hessian.select_rows(nonzero_rows)
        iteration_flops = 2 * features.n_rows * features.rank * (features.flops_per_entry + len(right_side))

        # Vectors over the rows stay where the features are, and only vectors over the features are transferred.
        arrays = features.arrays
        with arrays.acquire_device():
            row_hessian = row_hessian.map_arrays(arrays.upload)
            scores = arrays.upload(np.zeros((len(right_side), features.n_rows)))
        solution = np.zeros_like(right_side)
        residual = right_side - right_side.mean(axis=0) if len(right_side) > 1 else right_side.copy()
        direction = self._apply_preconditioner(residual)
        squared_residual = np.vdot(residual, direction)
        squared_tolerance = cg_tolerance**2 * squared_residual
        for _ in range(MAX_CG_ITERATIONS):
            raise_if_cancelled()
            with arrays.acquire_device():
                direction_scores = features.compute_device_scores(direction)
                loss_product = features.project_device_values(row_hessian.matvec(direction_scores, arrays.dot_columns))
                hessian_product = loss_product + self.penalty * direction
                curvature = np.vdot(direction, hessian_product)
                if not (curvature > 0 and squared_residual > 0):
                    break
                step = float(squared_residual / curvature)
                scores += step * direction_scores
            solution += step * direction
            residual -= step * hessian_product
            preconditioned_residual = self._apply_preconditioner(residual)
            previous_squared_residual = squared_residual
            squared_residual = np.vdot(residual, preconditioned_residual)
            self._cg_flops_since_factorization += iteration_flops + CG_ITERATION_OVERHEAD_FLOPS
            is_converged = squared_residual <= squared_tolerance or np.vdot(residual, residual) / 2 <= negligible_gap
            if is_converged or (monitor and monitor.is_timed_out()):
                break
            direction = preconditioned_residual + squared_residual / previous_squared_residual * direction
            is_slow = self._cg_flops_since_factorization > MAX_CG_FLOPS_PER_FACTOR_FLOP * self._factor_flops
            if is_slow and (self._is_sampled or not is_factor_current):
                if is_factor_current:
                    self._rows_per_feature *= 2
                self._update_preconditioner(hessian)
                is_factor_current = True
                direction = self._apply_preconditioner(residual)
                squared_residual = np.vdot(residual, direction)
        return solution, arrays.download(scores) if features is self.features else self.features.matvec(solution)


def make_newton_system(features: LowRank, intercept: str, memory: float) -> NewtonSystem:
    """Return the system of these features, with a last feature for the intercept if there is one."""
    if intercept != "none":
        features = features.with_intercept_column()
    penalty = np.ones(features.rank)
    if intercept == "free":
        penalty[-1] = 0
    return NewtonSystem(features, penalty, memory)
