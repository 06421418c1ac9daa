"""What the planner of attention and its kernels agree on: the sizes of tiles, and the words that describe a job.

A *job* is the work of one block. It *owns* a tile of one head's queries or keys, and makes a *slab* of the columns of
their result or gradient. For that it sweeps over a *share* of the tiles on the other side. The block keeps the words
below in shared memory, where they cost no registers.
"""

from __future__ import annotations

from numtensor.kernels.cuda.runtime.abi import SIDE, pack_length
from numtensor.kernels.planning.attention import GRADIENT

# The first words are the primitive's operands, in their order. An address is that of the job's head, SCALE holds an
# element's bits, and DROPOUT the hash below which a weight is dropped. A launch gives those, and these:
GAIN = GRADIENT + 1  # the bits of what dropout multiplies the other weights by
FLAGS = GAIN + 1  # a byte for each tile of queries and then of keys, set if it has an infinity or a NaN
RECORDS = FLAGS + 1  # for the backward pass, a record for each query of each tile
OUT = RECORDS + 1
GIVEN = OUT + 1

# A job's number gives the offsets of those addresses, and these:
OWN, SHARE, SLAB, LOCATED = range(GIVEN, GIVEN + 4)

# The rest is the same for all jobs, and comes from a table.
QUERIES, KEYS, QUERY_TILES, IS_CAUSAL, MASK_KIND, SHARES = range(LOCATED, LOCATED + 6)
EXTRA = SHARES + 1  # forward: the columns of a row of OUT that follow the result
SHRINK = EXTRA + 1  # forward: the bits of a power of two that is at most 1 / KEYS
OWNS_KEYS = SHRINK + 1  # backward
FIRST_SLABS = OWNS_KEYS + 1  # backward: the slabs after these are those of the values' gradient
VALUES_AT = FIRST_SLABS + 1  # backward: the bytes from OUT to that gradient
MATRICES = VALUES_AT + 1  # then four words for each operand
ROWS, WIDTH, ROW_STEP, COLUMN_STEP, MATRIX_WORDS = range(5)  # steps count elements
WORDS = MATRICES + (GRADIENT + 1) * MATRIX_WORDS

PEAK, FACTOR, DOT, RECORD_LENGTH = range(4)  # DOT is that of a query's result and its gradient
# After a share's result come its PEAK, the TOTAL of its weights, and whether the query SEES any of its keys.
TOTAL, SEES, SHARE_STATISTICS = range(1, 4)


def tile_length(itemsize: int) -> int:
    """A block is SIDE by SIDE threads, and each has a pack by a pack of scores."""
    return SIDE * pack_length(itemsize)
