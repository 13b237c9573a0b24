"""Feature matrices that are stored on a GPU: the rows of a linear kernel, and Nyström features."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from representer._data.chunks import make_batch_slices
from representer._gram.arrays import DeviceArray
from representer._gram.gpu.device import Device
from representer._gram.low_rank import LowRank
from representer._gram.operator import FLOAT32, FLOAT64, Gram
from representer._runtime.thread_pool import raise_if_cancelled

CHUNK_COPIES = 12  # arrays of a chunk's size that `compensated_rmatvec` holds at once
MAX_CHUNK_ENTRIES = 1 << 26  # large enough to hide the launches, and small enough for a prompt Ctrl-C
VELTKAMP_FACTOR = 2.0**27 + 1


def _split_veltkamp(values: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    """Return two parts of 26 bits each, whose products with other such parts are exact (Dekker 1971)."""
    scaled = VELTKAMP_FACTOR * values
    high = scaled - (scaled - values)
    return high, values - high


def _split_rows(row_count: int, rank: int, available_bytes: float) -> list[slice]:
    max_entries = min(available_bytes / CHUNK_COPIES / FLOAT64.itemsize, MAX_CHUNK_ENTRIES)
    return make_batch_slices(row_count, max_entries / rank)


class GpuFeatures(LowRank):
    """Φ = values[rows] - shift, for `values` and `shift` on the device. Without `rows`, `values` is read in place.

    Chunks take at most `available_bytes` of device memory.
    """

    def __init__(
        self,
        device: Device,
        values: DeviceArray,
        available_bytes: float,
        rows: np.ndarray | None = None,
        shift: DeviceArray | None = None,
    ) -> None:
        self.arrays = self.device = device
        self.values = values
        self.available_bytes = available_bytes
        self.rows = rows
        self.shift = shift
        self.n_rows = values.shape[0] if rows is None else len(rows)
        self.rank = values.shape[1]
        self.dtype = FLOAT32 if values.dtype == device.xp.float32 else FLOAT64

    @cached_property
    def _device_rows(self) -> DeviceArray:
        assert self.rows is not None
        return self.device.upload(self.rows, np.int64)

    def _iter_chunks(self) -> Iterator[tuple[slice, DeviceArray]]:
        for batch in _split_rows(self.n_rows, self.rank, self.available_bytes):
            raise_if_cancelled()
            if self.rows is None:
                chunk = self.values[batch, :]
            else:
                chunk = self.device.xp.take(self.values, self._device_rows[batch], axis=0)
            yield batch, chunk if self.shift is None else chunk - self.shift

    def compute_device_scores(self, weights: np.ndarray, use_absolute_values: bool = False) -> DeviceArray:
        xp = self.device.xp
        scores = self.device.make_zeros((len(weights), self.n_rows))
        device_weights = self.device.upload(weights, self.dtype)
        for batch, chunk in self._iter_chunks():
            products = xp.matmul(device_weights, (xp.abs(chunk) if use_absolute_values else chunk).T)
            scores[:, batch] = self.device.cast(products, FLOAT64)
        return scores

    def project_device_values(self, values: DeviceArray, use_absolute_values: bool = False) -> np.ndarray:
        xp = self.device.xp
        sums = self.device.make_zeros((values.shape[0], self.rank))
        values = self.device.cast(values, self.dtype)
        for batch, chunk in self._iter_chunks():
            products = xp.matmul(values[:, batch], xp.abs(chunk) if use_absolute_values else chunk)
            sums += self.device.cast(products, FLOAT64)
        return self.device.download(sums)

    def matvec(self, weights: np.ndarray, use_absolute_values: bool = False) -> np.ndarray:
        """Return weights @ Φᵀ, or weights @ |Φ|ᵀ."""
        with self.device.acquire_device():
            return self.device.download(self.compute_device_scores(weights, use_absolute_values))

    def rmatvec(self, values: np.ndarray, use_absolute_values: bool = False) -> np.ndarray:
        """Return values @ Φ, or values @ |Φ|."""
        with self.device.acquire_device():
            return self.project_device_values(self.device.upload(values, FLOAT64), use_absolute_values)

    def compensated_rmatvec(self, values: np.ndarray) -> np.ndarray:
        """Return values @ Φ with one rounding, plus at most 9·(n·u)² times the sum of the terms' magnitudes.

        Adding and subtracting a large power of two extracts the leading part of each term, and those parts add up
        exactly in any order (Rump, Ogita and Oishi 2008). The remainders and the products' errors are summed apart.
        """
        device = self.device
        absolute_sums = self.rmatvec(np.abs(values), use_absolute_values=True)
        with device.acquire_device() as xp:
            extractors = device.upload(np.ldexp(4.0, np.frexp(absolute_sums)[1]))
            device_values = device.upload(values.T, FLOAT64)
            high = device.make_zeros(absolute_sums.shape)
            low = device.make_zeros(absolute_sums.shape)
            for batch, chunk in self._iter_chunks():
                chunk_high, chunk_low = _split_veltkamp(chunk)
                for output in range(len(values)):
                    factors = device_values[batch, output : output + 1]
                    factor_high, factor_low = _split_veltkamp(factors)
                    terms = factors * chunk
                    product_errors = (factor_high * chunk_high - terms) + factor_high * chunk_low
                    product_errors = (product_errors + factor_low * chunk_high) + factor_low * chunk_low
                    leading_parts = (terms + extractors[output, :]) - extractors[output, :]
                    high[output, :] += xp.sum(leading_parts, axis=0)
                    low[output, :] += xp.sum((terms - leading_parts) + product_errors, axis=0)
            return device.download(high + low)

    def compute_weighted_gram(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        with self.device.acquire_device() as xp:
            total = self.device.make_zeros((self.rank, self.rank))
            roots = self.device.upload(np.sqrt(weights)[:, None], self.dtype)
            for batch, chunk in self.subset(rows)._iter_chunks():
                scaled = chunk * roots[batch, :]
                total += self.device.cast(xp.matmul(scaled.T, scaled), FLOAT64)
            return self.device.download(total)

    def subset(self, rows: np.ndarray) -> GpuFeatures:
        value_rows = rows if self.rows is None else self.rows[rows]
        return GpuFeatures(self.device, self.values, self.available_bytes, value_rows, self.shift)


def store_nystrom_features(
    device: Device, gram: Gram, centers: np.ndarray, whitening: np.ndarray, entry_dtype: np.dtype, dtype: np.dtype
) -> tuple[GpuFeatures, np.ndarray]:
    """Return Φ = K(·, centers) @ whiteningᵀ as a `dtype` matrix on the device, and the diagonal of Φ Φᵀ."""
    with device.acquire_device() as xp:
        if not device.has_ieee_float32_matmul():  # the whitening would amplify TF32's rounding
            entry_dtype = FLOAT64
        matrix = device.make_zeros((gram.n_rows, len(centers)), dtype)
        diagonal = device.make_zeros((gram.n_rows,), dtype)
        device_whitening = device.upload(whitening.T, entry_dtype)
        available_bytes = device.get_budget_bytes(0)
        for batch in _split_rows(gram.n_rows, len(centers), available_bytes):
            block = gram.compute_device_block(np.arange(batch.start, batch.stop), centers, entry_dtype)
            chunk = device.cast(xp.matmul(block, device_whitening), dtype)
            matrix[batch, :] = chunk
            diagonal[batch] = xp.sum(chunk * chunk, axis=1)
        return GpuFeatures(device, matrix, available_bytes), device.download(diagonal)
