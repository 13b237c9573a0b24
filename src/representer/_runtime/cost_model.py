"""Hardware break-even thresholds, chosen on two AVX2 cores. A flop is one float32 multiply-add in the tiles.

They affect only speed. Each is flat near its optimum, so other processors need no values of their own.
"""

EXP_FLOPS = 12.0
"""The fused exponential of one kernel entry."""

INSTRUCTION_FLOPS = 5.0
"""One interpreted instruction of a kernel formula for one entry, averaged over additions and square roots."""

SPARSE_VALUE_FLOPS = 2.0
"""One stored value of a sparse row for one entry: an indexed load in addition to the multiply-add."""

DIVISION_FLOPS = 6.0
"""One term of a reduction that divides, such as chi-square."""

STORED_ENTRY_FLOPS = 40.0
"""Gathering one entry of a precomputed matrix from main memory."""

CALLBACK_ENTRY_FLOPS = 400.0
"""One entry from a Python function, assuming a few NumPy passes over the block."""

FEATURE_ENTRY_FLOPS = 10.0
"""One entry of a stored feature matrix in a matrix-vector product, which memory bandwidth limits."""

TRANSPOSED_OUTPUT_FLOPS = 1.2
"""Reusing one entry for the transposed product, for each output: a sum across the vector's lanes."""

MIN_SYMMETRIC_ROWS = 128
"""Below this many rows, the buffers of a transposed product cost more than the entries that it saves."""

MAX_CALL_FLOPS = 5e9
"""One compiled call on one core, about 0.1 s. It bounds the response time to Ctrl-C."""

MAX_BATCHED_BLOCK_FLOPS = 3e7
"""A larger block repays a call of its own, which can use symmetry."""

MIN_TASK_FLOPS = 1.5e6
"""The smallest task that is worth waking a thread for."""

TASKS_PER_THREAD = 16
"""More tasks balance the load better, and each costs two atomic operations."""

MIN_VALUES_PER_THREAD = 200_000
"""The smallest part of a linear pass over X that is worth a thread."""

MAX_SPARSE_DENSITY = 0.35
"""Rows are compressed below this density, since a stored value costs about three dense columns."""

MIN_CACHED_ENTRY_FLOPS = 90
"""Writing an entry to the row cache and reading it a few times costs about this much."""

MIN_RESIDENT_ENTRY_FLOPS = 40
"""The same where thousands of variables are free, so that each entry is read many times."""

MIN_PASS_CACHED_ENTRY_FLOPS = 150
"""`MIN_CACHED_ENTRY_FLOPS` for a cache of half of K, whose entries BLAS reads twice in each of about five passes."""

MIN_CACHED_LINEAR_ENTRY_FLOPS = 400
"""`MIN_CACHED_ENTRY_FLOPS` for the linear kernel, whose products do not read the cache."""

MIN_SINGLE_ROW_ENTRY_FLOPS = 40
"""For cheaper entries, a tile with idle lanes predicts one row faster than BLAS and NumPy's exponential."""

MIN_PRUNED_PRODUCT_FLOPS = 5e8
"""The smallest product for which one call for each leaf of the k-d tree is faster than one call in all."""

MAX_OPERAND_CHUNK_BYTES = 16 << 20
"""Source rows are read once for each panel, so a chunk of them should stay in the last-level cache."""

CHUNK_ENTRIES = 1 << 19
"""Entries of a temporary matrix for BLAS: enough to amortize the call, and few enough to stay in cache."""
