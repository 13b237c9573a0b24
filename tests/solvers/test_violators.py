"""The partition of candidates into a working set and the rest."""

import numpy as np
import pytest

from representer._solvers.box_qp.kkt import DualVariables
from representer._solvers.box_qp.violators import partition_by_violation


@pytest.mark.parametrize("seed", range(20))
def test_partition_is_a_permutation_whatever_the_quotas(seed):
    random = np.random.default_rng(seed)
    count = 300
    upper_bounds = random.integers(2, size=count).astype(float)
    beta = (2 * upper_bounds - 1) * random.choice([0, 0.5, 1], count)
    variables = DualVariables(random.normal(size=count), beta, upper_bounds - 1, upper_bounds, np.empty(0), 1, 0.0)
    size = int(random.integers(2, 120))
    max_retained, max_sampled = random.integers(size, size=2).tolist()  # together they may exceed the size
    iterations_in_set = random.integers(3, size=count, dtype=np.int32)
    partition = np.full(count, -1)
    selected_count = partition_by_violation(
        np.arange(count), variables, 0.0, iterations_in_set, size, max_retained, max_sampled, 150, partition
    )
    assert selected_count == size
    assert sorted(partition) == list(range(count))
    assert sorted(partition[:size]) == np.flatnonzero(iterations_in_set).tolist()
