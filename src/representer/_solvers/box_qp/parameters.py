"""The tuned parameters of the decomposition method. The benchmark's two-class and multiclass suites chose them."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class DecompositionParameters:
    """Work is counted in flops: the time of one multiply-add of a kernel tile."""

    # Working sets. A larger one takes fewer iterations, but its block costs its size squared and leaves the cache.
    min_working_set_size: int = 320
    max_cpu_working_set_size: int = 1536
    max_regression_working_set_size: int = 2304
    """In place of that: regression has more free variables, and converges slowly once they exceed a working set."""
    max_accelerator_working_set_size: int = 4096
    spare_working_set_size: int = 128
    """Added to twice the number of variables that moved last time."""
    min_working_set_fraction: float = 1 / 8
    """Of the active variables: their gradient update would dwarf a smaller block."""
    smo_bound_working_set_size: int = 512
    """The limit while SMO steps dominate, unless the free variables need more: its block stays in the L2 cache."""
    full_block_ratio: float = 1.3
    """Up to this many times the working set, all active variables are taken at once."""
    full_block_flops: float = 2e7
    """A block of all active variables that costs less than this is faster than several iterations."""
    flops_per_latency_variable: float = 1e5
    """A back end's call latency over this is its smallest useful working set."""
    min_accelerator_latency: float = 1e8
    """Above this latency, iterations cost more than SMO steps, and the largest working set is used."""
    retained_fraction: float = 0.7
    """At most this much of a working set is free variables of the last one, which prevents zigzagging."""
    sampled_fraction: float = 0.9
    """Of the other slots, those for a sample of the violators: the worst ones are similar, so few of them move."""
    similar_fraction: float = 0.6
    """Where the free variables exceed a working set, the part for those most similar to the worst violator."""
    retained_fraction_with_similar: float = 0.5

    # The row cache's own block as the working set. It needs no copy and fewer steps, but each step reads longer rows.
    min_resident_free_count: int = 1400
    min_resident_free_fraction: float = 0.7
    """Of the cached rows, and of the support. With fewer free variables, a copied working set is much smaller."""
    min_resident_density: float = 0.25
    """Free variables over all. Below it, whole rows cost more than computing the active entries again."""
    resident_violator_fraction: float = 0.7
    """Of the violators outside the block, which join it in one iteration. More save iterations, and waste rows."""
    min_resident_step: int = 128
    """Rows; fewer do not repay packing the columns for them."""
    max_resident_growth: float = 0.2
    """Of the block in one iteration, since early violators seldom become support vectors."""

    # Subproblems. Solving one further than the other gradients are known is wasted.
    smo_steps_per_variable: int = 24
    full_problem_step_factor: int = 2
    smo_violation_ratio: float = 0.1
    final_violation_ratio: float = 0.01
    """Once a working set holds every violator."""
    active_set_violation_ratio: float = 0.01
    full_problem_violation_ratio: float = 1e-4
    partial_gap_fraction: float = 0.5
    full_gap_fraction: float = 0.95
    smo_flops_per_entry: float = 12
    """The cost of an SMO step, for each variable of the working set."""
    active_set_flop_factor: float = 8
    """The cost of a multiply-add of the active-set method, which is not blocked."""
    iteration_overhead_flops: float = 5e6
    max_smo_entries: float = 3e8
    """Steps times variables in one call: about a quarter of a second, which bounds the wait for Ctrl-C."""
    max_active_set_flops: float = 1e9
    """About a third of a second, which bounds the wait for Ctrl-C."""
    initial_switch_flops: float = 3e8
    """SMO work in unconverged subproblems after which the active-set method is tried."""

    # Growing subsets. They save updates of coefficients that would otherwise move twice.
    initial_subset_size: int = 2000
    min_subset_count: int = 4
    subset_gap_tolerance: float = 0.3
    max_subset_free_fraction: float = 1 / 3
    """Of the support vectors. Free ones all move again with more rows, so the remaining rows then come at once."""

    # Shrinking.
    min_shrunk_fraction: float = 0.1
    """Fewer variables do not repay the copy that their gradient reconstruction needs."""
    unshrink_gap: float = 0.01
    """Variables that were shrunk early return once at this gap, before precise work is spent without them."""

    # Termination.
    max_stall_count: int = 3
    min_increase_ratio: float = 1e-3
    """An iteration has stalled if the dual rose by less than this times what one exact step guarantees."""
    stall_check_interval: int = 400
    min_interval_increase: float = 1e-4
    """Times gap^1.5 / √primal: a smaller increase over `stall_check_interval` iterations would never converge."""
    max_drift_ratio: float = 0.3
    """The gradient is recomputed when its estimated rounding error exceeds this fraction of the violation."""
    min_float32_drift: float = 3e-3
    """A smaller float32 error is left for the certificate to find, whose scores then replace the gradient."""
    min_drift_interval: int = 8
    """Drift that returns within this many iterations calls for a higher precision."""
    max_float32_drift_violation: float = 0.1
    """So does drift while the violation is still above this."""


DEFAULT_PARAMETERS = DecompositionParameters()


def adapt_to_row_cache(parameters: DecompositionParameters) -> DecompositionParameters:
    """Return the parameters for wide rows, whose kernel rows are cached and can serve as the working set.

    Each variable that moves costs a whole row, so early working sets are small. Each iteration reads its rows from main
    memory, so late ones are large. In many dimensions no rows are much more similar than others, so the worst violators
    are the best.
    """
    return replace(
        parameters,
        min_working_set_fraction=1 / 32,
        max_cpu_working_set_size=2304,
        similar_fraction=0,
        sampled_fraction=0,
        min_resident_free_count=50,
        min_resident_free_fraction=0.3,
        min_resident_density=0,
    )
