"""The size, the members and the kernel block of each working set."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from representer._solvers.box_qp.kkt import KktStatistics
from representer._solvers.box_qp.parameters import DecompositionParameters
from representer._solvers.box_qp.state import DualState
from representer._solvers.box_qp.violators import partition_by_violation

BYTES_PER_BLOCK_ENTRY = 18  # a float64 block and its Cholesky factor, with padding
MIN_MEMORY_LIMITED_SIZE = 64
CACHE_LINE_BYTES = 64


class WorkingSet(NamedTuple):
    """The variables of one subproblem, and their kernel block."""

    indices: np.ndarray
    other_indices: np.ndarray
    """The other active variables."""
    block: np.ndarray
    is_partial: bool
    """Whether other variables may have to move."""


class WorkingSetSelector:
    """Chooses working sets for one run of the decomposition method."""

    def __init__(self, state: DualState, memory: float, parameters: DecompositionParameters) -> None:
        self.state = state
        self.parameters = parameters
        is_accelerated = state.gram.latency > parameters.min_accelerator_latency
        max_size = (
            parameters.max_accelerator_working_set_size if is_accelerated else parameters.max_cpu_working_set_size
        )
        self.max_size = max(min(max_size, int(sqrt(memory / BYTES_PER_BLOCK_ENTRY))), MIN_MEMORY_LIMITED_SIZE)
        self.iterations_in_set = state.is_free.astype(np.int32)
        self.moved_count = int(self.iterations_in_set.sum())
        """The number of variables that the last iteration changed."""
        self.is_smo_dominant = False
        """Whether the last subproblem used over half of its SMO steps."""
        self._buffer = np.empty(0, np.uint8)

    def select_working_set(self, kkt: KktStatistics, dtype: np.dtype, use_all_rows: bool) -> WorkingSet:
        """Shrink the active set if that is due, and return the next working set with a copy of its block."""
        if len(self.state.active) > self.parameters.max_cpu_working_set_size:
            self.state.shrink_active_set(kkt, self.parameters.min_shrunk_fraction)
        indices, other_indices = self._select_indices(kkt, use_all_rows)
        return WorkingSet(indices, other_indices, self._compute_block(indices, dtype), len(other_indices) > 0)

    def _select_indices(self, kkt: KktStatistics, use_all_rows: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the next working set, and of the other active variables."""
        state, parameters = self.state, self.parameters
        active_count = len(state.active)
        size = max(
            parameters.min_working_set_size,
            2 * self.moved_count + parameters.spare_working_set_size,
            int(parameters.min_working_set_fraction * active_count),
            int(state.gram.latency / parameters.flops_per_latency_variable),
        )
        if self.is_smo_dominant:
            size = min(size, max(3 * kkt.free_count // 2, parameters.smo_bound_working_set_size))
        elif active_count**2 * state.gram.flops_per_entry < parameters.full_block_flops:
            use_all_rows = True
        if (use_all_rows or active_count < parameters.full_block_ratio * size) and active_count <= self.max_size:
            return state.active, state.active[:0]
        size = min(size, self.max_size)
        retained_fraction = parameters.retained_fraction
        similar, candidates = state.active[:0], state.active
        if kkt.free_count > self.max_size:
            if parameters.similar_fraction:
                similar, candidates = self._select_similar_rows(kkt.intercept, int(parameters.similar_fraction * size))
            size -= len(similar)
            retained_fraction = parameters.retained_fraction_with_similar
        groups = [candidates]
        if state.variables.constraint_count == 2:  # a step needs two variables of one sign, so each sign gets half
            is_positive = state.signs[candidates] > 0
            groups = [candidates[is_positive], candidates[~is_positive]]
        selected, others = zip(
            *(self._partition_candidates(group, kkt, size, retained_fraction, len(groups)) for group in groups),
            strict=True,
        )
        return np.concatenate([similar, *selected]), others[0] if len(groups) == 1 else np.sort(np.concatenate(others))

    def _partition_candidates(
        self, candidates: np.ndarray, kkt: KktStatistics, size: int, retained_fraction: float, group_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one group's share of a working set of `size` variables, and its other candidates."""
        has_many_violators = 2 * kkt.free_count < size < 2 * kkt.violator_count
        max_sampled = int(self.parameters.sampled_fraction * (size - kkt.free_count)) if has_many_violators else 0
        partition = np.empty(len(candidates), np.int64)
        selected_count = partition_by_violation(
            candidates,
            self.state.variables,
            kkt.intercept,
            self.iterations_in_set,
            size // group_count,
            int(retained_fraction * size) // group_count,
            max_sampled // group_count,
            kkt.violator_count // group_count,
            partition,
        )
        return partition[:selected_count], partition[selected_count:]

    def _select_similar_rows(self, intercept: float, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the violators with the highest kernel similarity to the worst one, and the other active variables.

        Where the free variables fill several working sets, similar rows undo each other's steps unless they share one.
        """
        state = self.state
        active = state.active
        violations = state.compute_violations(active, intercept)
        positions = (violations > 0).nonzero()[0]
        if len(positions) > count:
            violators = active[positions]
            entries = state.gram.compute_block(active[violations.argmax(), None], violators, state.dtype)[0]
            similarities = np.abs(entries) / np.sqrt(np.abs(state.gram.diagonal[violators]) + 1e-300)
            positions = positions[np.argpartition(-similarities, count)[:count]]
        is_similar = np.zeros(len(active), bool)
        is_similar[positions] = True
        return active[is_similar], active[~is_similar]

    def _compute_block(self, indices: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Return (K + diagonal)[indices, indices] in reused memory. Its rows are longer than the working set."""
        if not self.state.gram.is_local:  # its own transfer buffer needs no further copy
            return self._add_diagonal(self.state.gram.compute_block(indices, indices, dtype), indices)
        size = len(indices)
        stride = -(-size // 16) * 16
        if size % 256 == 0:  # rows a multiple of 1 KiB apart would share cache sets
            stride += 16
        byte_count = size * stride * dtype.itemsize
        if len(self._buffer) < byte_count + CACHE_LINE_BYTES:
            side = min(2 * size, self.max_size, len(self.state.beta)) + 32
            self._buffer = np.empty(side**2 * dtype.itemsize, np.uint8)
        aligned_buffer = self._buffer[-self._buffer.ctypes.data % CACHE_LINE_BYTES :]
        block = aligned_buffer[:byte_count].view(dtype).reshape(size, stride)
        return self._add_diagonal(self.state.gram.compute_block(indices, indices, dtype, block), indices)

    def _add_diagonal(self, block: np.ndarray, indices: np.ndarray) -> np.ndarray:
        if len(self.state.diagonal):
            block.ravel()[:: block.shape[1] + 1] += self.state.diagonal[indices]
        return block
