"""The Nyström approximation (Williams and Seeger, 2001), with centers selected by pivoted Cholesky factorization."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from representer._data.chunks import make_batch_slices
from representer._gram.features import MatrixFeatures
from representer._gram.gpu.device import Device
from representer._gram.gpu.features import store_nystrom_features
from representer._gram.low_rank import LowRank, accumulate_weighted_gram
from representer._gram.operator import FLOAT32, FLOAT64, Gram
from representer._runtime.cost_model import CHUNK_ENTRIES
from representer._runtime.thread_pool import parallel_map

NEGLIGIBLE_WHITENING = 1e-20  # relative to the diagonal: far below rounding, and its products would be slow subnormals
MIN_CHUNK_ROWS = 256  # keeps BLAS efficient with many centers
# Triangular products run in bands of rows. Narrower bands skip more zeros, and wider ones use BLAS better.
FEATURE_BAND_ROWS = 192
GRAM_BAND_ROWS = 256


@dataclass(frozen=True)
class NystromBasis:
    """The centers `rows`, whose kernel functions span a subspace, and an orthonormal basis of it.

    Φ = K(·, rows) @ whitening.T, where `whitening` is the inverse of the Cholesky factor of K(rows, rows).
    """

    rows: np.ndarray
    whitening: np.ndarray

    @classmethod
    def select_centers(
        cls, gram: Gram, candidates: np.ndarray, tolerance: float, max_count: int | None = None
    ) -> NystromBasis:
        """Select candidates until each one's squared distance from their span is at most `tolerance` of K(x, x)."""
        return cls(candidates[:0], np.zeros((0, 0))).add_centers(gram, candidates, tolerance, max_count)

    def add_centers(
        self, gram: Gram, candidates: np.ndarray, tolerance: float, max_count: int | None = None
    ) -> NystromBasis:
        """Return these centers, followed by those that `among` selects in the orthogonal complement of their span."""
        residual = gram.compute_block(candidates, candidates)
        known_features = gram.compute_block(candidates, self.rows) @ self.whitening.T
        norms = np.sqrt(np.maximum(np.diagonal(residual), 1e-300))
        if len(self.rows):
            residual -= known_features @ known_features.T
        residual /= norms
        residual /= norms[:, None]
        if not len(self.rows):  # the diagonal is 1, and rounding, which differs by back end, would choose the pivot
            np.fill_diagonal(residual, np.diagonal(residual).round())
        if not np.diagonal(residual).max() > tolerance:
            return self if len(self.rows) else NystromBasis(candidates[:1], np.zeros((1, 1)))
        factor, pivots, rank, _ = lapack.dpstrf(residual.T, tol=tolerance, lower=False, overwrite_a=True)
        count = min(rank, max_count or rank)
        selected = pivots[:count] - 1
        inverse = lapack.dtrtri(np.triu(factor[:count, :count]), overwrite_c=True)[0].T / norms[selected]
        coupling = -inverse @ known_features[selected] @ self.whitening
        whitening = np.block([[self.whitening, np.zeros((len(self.rows), count))], [coupling, inverse]])
        whitening[np.abs(whitening) < NEGLIGIBLE_WHITENING * np.abs(np.diagonal(whitening))[:, None]] = 0
        return NystromBasis(np.concatenate([self.rows, candidates[selected]]), whitening)

    def estimate_error_amplification(self, gram: Gram) -> float:
        """Estimate the square of the factor by which whitening amplifies the kernel's rounding errors."""
        return float(np.max(self.whitening**2 @ gram.diagonal[self.rows]))

    @classmethod
    def from_indices(cls, gram: Gram, rows: np.ndarray) -> NystromBasis:
        """Return the basis with all these rows as centers, in this order. Its whitening is a permuted triangle."""
        pivoted = cls.select_centers(gram, rows, 1e-16)
        whitening = np.zeros((len(pivoted.rows), len(rows)))
        order = np.argsort(rows)
        whitening[:, order[np.searchsorted(rows, pivoted.rows, sorter=order)]] = pivoted.whitening
        return cls(rows, whitening)

    def compute_coefficients(self, weights: np.ndarray) -> np.ndarray:
        """Return the centers' coefficients of the function with these weights on Φ."""
        return weights @ self.whitening

    def compute_features(
        self,
        gram: Gram,
        rows: np.ndarray,
        dtype: np.dtype = FLOAT64,
        output_dtype: np.dtype = FLOAT64,
        known_features: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return Φ[rows], computed in `dtype`. `known_features` are its first columns, if those are available."""
        center_count = len(self.rows)
        out = np.empty((len(rows), center_count), output_dtype)
        known_count = 0 if known_features is None else known_features.shape[1]
        whitening = self.whitening.astype(dtype)
        bands = [
            slice(known_count + band.start, known_count + band.stop)
            for band in make_batch_slices(center_count - known_count, FEATURE_BAND_ROWS)
        ]

        def process_batch(batch: slice) -> None:
            block = gram.compute_block(rows[batch], self.rows, dtype)
            if known_features is not None:
                out[batch, :known_count] = known_features[batch]
            for band in bands:  # SciPy's triangular product would hold the GIL
                out[batch, band] = block[:, : band.stop] @ whitening[band, : band.stop].T

        parallel_map(process_batch, make_batch_slices(len(rows), CHUNK_ENTRIES // center_count + MIN_CHUNK_ROWS))
        return out

    def store_features(
        self, gram: Gram, entry_dtype: np.dtype, dtype: np.dtype, known_features: LowRank | None = None
    ) -> tuple[LowRank, np.ndarray]:
        """Return Φ as a `dtype` matrix in `gram.arrays`, and the diagonal of Φ Φᵀ.

        On the host, the first columns are copied from `known_features`, the result of an earlier call.
        """
        if isinstance(gram.arrays, Device):
            return store_nystrom_features(gram.arrays, gram, self.rows, self.whitening, entry_dtype, dtype)
        known_matrix = known_features.X if isinstance(known_features, MatrixFeatures) else None
        matrix = self.compute_features(gram, np.arange(gram.n_rows), entry_dtype, dtype, known_matrix)
        return MatrixFeatures(matrix), np.einsum("ij,ij->i", matrix, matrix)


def count_storable_features(gram: Gram, dtype: np.dtype, host_bytes: float) -> int:
    """Return the largest rank that `store_features` has memory for. A cluster's features stay implicit."""
    return int(gram.arrays.get_budget_bytes(host_bytes if gram.is_local else 0) / (gram.n_rows * dtype.itemsize))


class NystromFeatures(LowRank):
    """Φ[rows] of a basis, never stored: every product goes through the Gram operator, on its back end."""

    def __init__(self, gram: Gram, basis: NystromBasis, rows: np.ndarray, dtype: np.dtype = FLOAT64) -> None:
        self.gram = gram
        self.basis = basis
        self.rows = rows
        self.dtype = dtype
        self.n_rows = len(rows)
        self.rank = len(basis.rows)
        self.flops_per_entry = gram.flops_per_entry

    def matvec(self, weights: np.ndarray) -> np.ndarray:
        return self.gram.matmat(self.rows, self.basis.rows, self.basis.compute_coefficients(weights), self.dtype)

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        nonzero_rows = np.flatnonzero(values.any(axis=0))
        products = self.gram.matmat(self.basis.rows, self.rows[nonzero_rows], values[:, nonzero_rows], self.dtype)
        return products @ self.basis.whitening.T

    def compute_weighted_gram(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        gram_rows = self.rows[rows]
        if self.gram.is_local and self.dtype == FLOAT32:
            unwhitened = accumulate_weighted_gram(
                lambda batch: self.gram.compute_block(gram_rows[batch], self.basis.rows, FLOAT32), weights, self.rank
            )
        else:
            unwhitened = self.gram.compute_weighted_gram(gram_rows, self.basis.rows, weights)
        out = np.empty(unwhitened.shape)
        whitening = self.basis.whitening

        def process_band(band: slice) -> None:  # the whitening is triangular and the result symmetric
            end = band.stop
            out[band, :end] = whitening[band, :end] @ unwhitened[:end, :end] @ whitening[:end, :end].T
            out[:end, band] = out[band, :end].T

        parallel_map(process_band, make_batch_slices(self.rank, GRAM_BAND_ROWS)[::-1])
        return out

    def subset(self, rows: np.ndarray) -> LowRank:
        return NystromFeatures(self.gram, self.basis, self.rows[rows], self.dtype)

    def to_float64(self) -> LowRank:
        return NystromFeatures(self.gram, self.basis, self.rows)
