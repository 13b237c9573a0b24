"""Working sets that consist of all cached rows, so that SMO runs on the row cache itself.

Where most support vectors are free, copied working sets read the whole cache from memory in every few iterations. This
is the chunking method (Boser, Guyon and Vapnik 1992) instead, except that no row ever leaves the chunk.
"""

import numpy as np

from representer._gram.operator import FLOAT32, Gram
from representer._solvers.box_qp.kkt import KktStatistics
from representer._solvers.box_qp.parameters import DecompositionParameters
from representer._solvers.box_qp.smo import MAX_WORKING_SET_SIZE
from representer._solvers.box_qp.state import DualState
from representer._solvers.box_qp.working_set import WorkingSet


def has_resident_block(gram: Gram, diagonal: np.ndarray) -> bool:
    """Return whether the operator has a cached block that is the dual's. That block lacks a diagonal term."""
    return len(diagonal) == 0 and gram.load_resident_block(np.empty(0, np.int64)) is not None


class ResidentBlockSelector:
    """Chooses such working sets for one run of the decomposition method."""

    def __init__(self, state: DualState, parameters: DecompositionParameters) -> None:
        self.state = state
        self.parameters = parameters
        self._is_available = has_resident_block(state.gram, state.diagonal)

    def _load_block(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        resident = self.state.gram.load_resident_block(rows)
        self._is_available = resident is not None and len(resident[0]) <= MAX_WORKING_SET_SIZE
        return resident if self._is_available else None

    def find_resident_rows(self, kkt: KktStatistics) -> np.ndarray | None:
        """Return the cached rows, if their block is likely to be faster than copied working sets."""
        state, parameters = self.state, self.parameters
        is_usable = self._is_available and state.dtype == FLOAT32 and state.included_count == len(state.beta)
        min_free_count = max(parameters.min_resident_free_count, parameters.min_resident_density * len(state.beta))
        if not is_usable or kkt.free_count < min_free_count:
            return None
        support_count = int(np.count_nonzero(state.beta))
        resident = self._load_block(state.active[:0])
        if resident is None or kkt.free_count < parameters.min_resident_free_fraction * max(
            len(resident[0]), support_count
        ):
            return None
        resident = self._load_block(state.is_free.nonzero()[0])
        return resident and resident[0]

    def select_working_set(self, kkt: KktStatistics, resident_rows: np.ndarray) -> WorkingSet | None:
        """Return the block with the worst other violators added, or None if they do not fit. Nothing may be shrunk."""
        state, parameters = self.state, self.parameters
        is_outside = np.ones(len(state.beta), bool)
        is_outside[resident_rows] = False
        outside = is_outside.nonzero()[0]
        violations = state.compute_violations(outside, kkt.intercept)
        violator_count = int(np.count_nonzero(violations > 0))
        count = min(
            parameters.resident_violator_fraction * violator_count, parameters.max_resident_growth * len(resident_rows)
        )
        count = min(max(int(count), parameters.min_resident_step), violator_count)
        new_rows = outside[np.argpartition(-violations, count - 1)[:count]] if count else outside[:0]
        if (resident := self._load_block(new_rows)) is None:
            return None
        is_outside[new_rows] = False
        return WorkingSet(resident[0], is_outside.nonzero()[0], resident[1], count < violator_count)
