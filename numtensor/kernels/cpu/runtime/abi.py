"""The memory layouts that Python and the native launcher agree on.

A program is int64 words: a header, then stages that run one after another. A stage is a header, then
the plan of its kernel. The launcher calls `kernel(plan, args, start, stop)` on ranges of blocks, where
`args` holds the operands' addresses followed by that of the scratch memory. A kernel returns 0, or a
status that ends the program.
"""

# Words of a program's header.
SCALARS, SCRATCH, RELEASES_GIL, STAGES, POOL, PROGRAM_WORDS = range(6)
# Words of a stage's header. THREADED is the address of the function that spreads blocks over the pool, or 0.
LENGTH, KERNEL, BLOCKS, THREADED, STAGE_WORDS = range(5)
# SCALARS has two bits for each of the first operands: how to take it from Python.
ADDRESS, INTEGER, FLOAT32, FLOAT64 = range(4)
MAX_SCALARS = 31
NO_MEMORY = -1
LAUNCHERS_SCRATCH = (
    1 << 15
)  # bytes. More comes from the buffer pool, as a last argument, since malloc would map it anew.

# Byte offsets in the pool. Words that different threads write have a cache line each.
BUSY, THREADS, GENERATION, WORKSPACE_KEY = 0, 8, 16, 24
OPEN_JOB, JOB_STAGE, JOB_ARGS, JOB_THREADS = 64, 72, 80, 88
INSIDE, STATUS = 128, 136
SEATS = 192
# Byte offsets in the seat of one thread. The caller sits in seat 0.
CURSOR, SLEEPING, WAKE_LOCK, SEAT_POOL, SEAT_BYTES = 0, 64, 72, 80, 128
MAX_THREADS = 256
POOL_BYTES = SEATS + MAX_THREADS * SEAT_BYTES

# Words of the buffer pool.
STORAGE_TYPE, MOST_IDLE_BYTES, IDLE_BYTES, SHELVES_LOCK, SHELVES = range(5)
SHELVES_END = SHELVES + 8 * 64
CHECKED_BYTES = 64 << 20  # from here on, asking whether a buffer fits costs under 1% of touching its pages

WORKSPACE_BYTES = 384 << 10  # of each thread; matmul's packed operands fill it
# The buffers of the pointwise driver and of reductions.
TILE_BYTES = 8192
STAGED_OPERANDS = 18  # a result, a gradient and the 16 arguments of an elementwise function
ABREAST = 128  # columns that a block standardises
# Those of fused kernels, which take fewer operands than MAX_SCALARS.
FUSED_BUFFER_BYTES = 96 << 10
FUSED_OPERANDS = 30
