"""K ≈ Φ Φᵀ + diag(residual_diagonal): the Nyström approximation under which the kernel solver takes Newton steps."""

from math import sqrt

import numpy as np

from representer._gram.low_rank import LowRank
from representer._gram.nystrom import NystromBasis, NystromFeatures, count_storable_features
from representer._gram.operator import FLOAT32, FLOAT64, Gram
from representer._runtime.memory_budget import PRECONDITIONER_FACTORS_FRACTION, PRECONDITIONER_FEATURES_FRACTION
from representer._solvers.smooth.newton_system import NewtonSystem, make_newton_system
from representer.losses._summed import LossHessian

# More centers save passes over K, and cost rows·centers² to build.
MAX_CENTERS = 4096
BYTES_PER_SQUARED_CENTER = 150  # the whitening, the Hessian, its factor and their temporaries
CENTERS_PER_ROOT_ROW = 1.7  # one refinement adds this many times √rows
# The trace of W·(K - ΦΦᵀ) that a few passes absorb: at the start, and once the passes have proved slow.
MAX_RESIDUAL_TRACE = 90.0
MAX_FORCED_RESIDUAL_TRACE = 3.0
# Below this rank, products with K cancel heavily, and float64 features cost little.
MIN_FLOAT32_RANK = 32
MAX_FLOAT32_TRACE = 1e7  # of W·K, which bounds the condition number that float32 features must resolve
MAX_FLOAT32_AMPLIFICATION = 3e5
MAX_COPY_OVERLAP = 1.2  # old and new features exist together while the matrix grows
TRACE_SAMPLE_ROWS = 256
CG_TOLERANCES = {FLOAT32: 0.1, FLOAT64: 0.01}


class NystromPreconditioner:
    """It grows by sampling centers in proportion to the loss's curvature times what it still lacks of K's diagonal."""

    system: NewtonSystem

    def __init__(self, gram: Gram, has_free_intercept: bool, memory: float, seed: int, allow_float32: bool) -> None:
        self.gram = gram
        self.has_free_intercept = has_free_intercept
        self.memory = memory
        self.allow_float32 = allow_float32 and gram.supports_float32()
        self.max_rank = int(min(gram.n_rows, MAX_CENTERS, sqrt(memory / BYTES_PER_SQUARED_CENTER)))
        self.basis = NystromBasis(np.zeros(0, np.int64), np.zeros((0, 0)))
        self.dtype: np.dtype = FLOAT32
        self.residual_diagonal = gram.diagonal
        self._stored_features: LowRank | None = None
        self._random = np.random.default_rng(seed)

    @property
    def rank(self) -> int:
        """The number of centers."""
        return len(self.basis.rows)

    def refine_basis(self, curvatures: np.ndarray, force: bool = False) -> bool:
        """Add centers if much curvature lies outside their span, and return whether it did."""
        max_trace = MAX_FORCED_RESIDUAL_TRACE if force else MAX_RESIDUAL_TRACE
        if self.rank and curvatures @ self.residual_diagonal < max_trace:
            return False
        count = int(CENTERS_PER_ROOT_ROW * sqrt(len(curvatures)))
        self.add_centers(curvatures, max(count, 2 * self.rank // 3) if force else count)
        return True

    def add_centers(self, curvatures: np.ndarray, count: int) -> None:
        """Add up to `count` centers. The existing features stay the first ones."""
        gram = self.gram
        row_count = gram.n_rows
        old_rank = self.rank
        trace = curvatures @ gram.diagonal
        dtype = FLOAT32 if self.allow_float32 and trace < MAX_FLOAT32_TRACE else FLOAT64
        max_stored_rank = self._count_storable_features(dtype)
        count = min(count, self.max_rank - old_rank)
        # Stored features give each row's residual diagonal, which is worth more than a somewhat higher rank.
        if max_stored_rank > max(2 * sqrt(row_count), old_rank - 1):
            count = min(count, max_stored_rank - old_rank)
        if count <= 0 and dtype == self.dtype and old_rank:
            return
        if count > 0:
            # Weighted sampling without replacement (Efraimidis and Spirakis 2006).
            keys = self._random.exponential(size=row_count) / (curvatures * self.residual_diagonal + 1e-200)
            keys[self.basis.rows] = np.inf
            # A direction along which the loss curves less than the penalty needs no center.
            rank_tolerance = float(np.clip(1 / (trace + 1e-200), 1e-12, 1e-3))
            self.basis = self.basis.add_centers(gram, np.argpartition(keys, count - 1)[:count], rank_tolerance)
        if self.rank < MIN_FLOAT32_RANK:
            dtype = FLOAT64
        if old_rank:
            del self.system  # it refers to the old features
        features, diagonal = self._make_features(old_rank, dtype)
        self.residual_diagonal = np.maximum(gram.diagonal - diagonal, 0)
        intercept = "free" if self.has_free_intercept else "none"
        self.system = make_newton_system(features, intercept, PRECONDITIONER_FACTORS_FRACTION * self.memory)

    def _count_storable_features(self, dtype: np.dtype) -> int:
        return count_storable_features(self.gram, dtype, PRECONDITIONER_FEATURES_FRACTION * self.memory)

    def _make_features(self, old_rank: int, dtype: np.dtype) -> tuple[LowRank, np.ndarray]:
        """Return Φ, as a matrix if there is memory for one, and the diagonal of Φ Φᵀ."""
        gram = self.gram
        with gram.arrays.acquire_device():  # no other thread may take the device's memory in between
            max_stored_rank = self._count_storable_features(dtype)
            can_copy = self.rank + old_rank <= MAX_COPY_OVERLAP * max_stored_rank and dtype == self.dtype
            if not can_copy or self.rank > max_stored_rank:
                self._stored_features = None
            self.dtype = dtype
            if self.rank <= max_stored_rank:
                entry_dtype = (
                    dtype if self.basis.estimate_error_amplification(gram) < MAX_FLOAT32_AMPLIFICATION else FLOAT64
                )
                features, diagonal = self.basis.store_features(gram, entry_dtype, dtype, self._stored_features)
                self._stored_features = features
                return features, diagonal
        return self._make_implicit_features()  # its helper threads acquire the device themselves

    def _make_implicit_features(self) -> tuple[LowRank, np.ndarray]:
        """Return Φ as an operator, and an estimate of the diagonal of Φ Φᵀ from a sample of rows."""
        gram = self.gram
        sample = self._random.choice(gram.n_rows, min(gram.n_rows, TRACE_SAMPLE_ROWS))
        fraction = (self.basis.compute_features(gram, sample) ** 2).sum() / max(gram.diagonal[sample].sum(), 1e-300)
        return NystromFeatures(gram, self.basis, np.arange(gram.n_rows)), fraction * gram.diagonal

    def expand_coefficients(self, weights: np.ndarray) -> np.ndarray:
        """Return the coefficients, over all rows, of the function with these weights on Φ."""
        beta = np.zeros((len(weights), self.gram.n_rows))
        beta[:, self.basis.rows] = self.basis.compute_coefficients(weights[:, : self.rank])
        return beta

    def compute_direction(self, hessian: LossHessian, residual: np.ndarray) -> np.ndarray:
        """Return (I + W K)⁻¹ residual under this approximation of K, by the Woodbury identity."""
        features = self.system.features
        hessian = hessian.apply_damping(self.residual_diagonal)
        damped_residual = residual - hessian.matvec(self.residual_diagonal * residual)
        right_side = features.rmatvec(damped_residual)
        if self.has_free_intercept:
            right_side[:, -1] -= residual.sum(axis=1)
        weights, score_change = self.system.solve_system(hessian, right_side, CG_TOLERANCES[self.dtype])
        direction = damped_residual - hessian.matvec(score_change)
        # K would magnify the error of the inexact solve within the span of the centers, so that part is set exactly.
        return direction + self.expand_coefficients(weights - features.rmatvec(direction))
