"""How `working_memory` is divided. Each fraction is of the amount named in the comment above its group."""

MIB = 2**20

# Of working_memory. The Gram operator's copies of the data get the other half.
SOLVER_FRACTION = 0.5
PREDICTION_CHUNK_FRACTION = 1 / 8
DASK_BATCH_FRACTION = 1 / 8

# Of the box-constrained solver's memory. The block of the working set and its factor get the rest.
ROW_CACHE_FRACTION = 0.85
ON_DEMAND_ROW_CACHE_FRACTION = 0.5  # for inexpensive entries, where most fits never use the cache
LAZY_ROWS_FRACTION = 0.5  # the pairs that it abandons need memory while it is held

# Of the smooth solver's memory.
TRIANGULAR_CACHE_FRACTION = 0.6

# Of what that cache leaves. These peak at different times, so they add up to more than 1.
PRECONDITIONER_FEATURES_FRACTION = 0.6
PRECONDITIONER_FACTORS_FRACTION = 0.25
SEARCH_DIRECTIONS_FRACTION = 0.25

# Of the Nyström solver's memory. Cholesky factors of the Newton system get the rest.
NYSTROM_FEATURES_FRACTION = 0.5

# Of working_memory: copies of the data, or the stored matrix of a callable kernel.
GRAM_FRACTION = 0.5

# Of a Gram operator's memory. These peak at different times, so they add up to more than 1.
OPERAND_COPY_FRACTION = 0.75
CROSS_OPERAND_FRACTION = 1 / 8
OPERAND_CHUNK_FRACTION = 1 / 32
LINEAR_FEATURES_FRACTION = 0.25
CENTERED_OPERATOR_FRACTION = 0.5

# Of working_memory in a search: kernel matrices that all folds share, the rows and partial sums of one batch of scores,
# and the models of a path that wait to be scored in one pass over the kernel.
SHARED_MATRICES_FRACTION = 0.5
SCORE_BATCH_FRACTION = 1 / 8
PENDING_MODELS_FRACTION = 1 / 8
