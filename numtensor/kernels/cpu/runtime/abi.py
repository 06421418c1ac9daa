"""The memory layouts that Python and the native launcher agree on.

A program is int64 words: a header, then stages that run one after another. A stage is a header, then
the plan of its kernel. The launcher calls `kernel(plan, args, start, stop)` on ranges of blocks, where
`args` holds the operands' addresses followed by that of the scratch memory. A kernel returns 0, or a
status that ends the program.
"""

# Words of a program's header.
SCALARS, COMPLEX_SCALARS, SCRATCH, RELEASES_GIL, STAGES, POOL, PROGRAM_WORDS = range(7)
# Words of a stage's header. THREADED is the address of the function that spreads blocks over the pool, or 0.
LENGTH, KERNEL, BLOCKS, THREADED, STAGE_WORDS = range(5)
# SCALARS has two bits for each of the first operands: how to take it from Python. COMPLEX_SCALARS has one bit,
# which says that it is a pair of such floats.
ADDRESS, INTEGER, FLOAT32, FLOAT64 = range(4)
MAX_SCALARS = 31
NO_MEMORY = -1
# Bytes. More comes from the buffer pool, as a last argument, since malloc would map it anew.
LAUNCHERS_SCRATCH = 1 << 15

# Byte offsets in the thread pool, which `native.pool` explains. Words that different threads write have a cache line
# each.
BUSY = 0  # 1 while a caller uses the pool
THREADS = 8  # that may take part in a job, the caller included
JOB_NUMBER = 16  # of the last job
WORKSPACE_KEY = 24
OPEN_JOB = 64  # the number of the job that workers may join, or 0
JOB_STAGE = 72
JOB_ARGS = 80
JOB_THREADS = 88  # that have a share of this job
JOINED_WORKERS = 128  # that may still touch the job
STATUS = 136  # that a kernel of this job gave, or 0
THREAD_STATES = 192
# Byte offsets in the state of one thread. The caller is thread 0.
NEXT_BLOCK = 0  # the first block of its share that no thread has taken
SLEEPING = 64
WAKE_LOCK = 72
OWN_POOL = 80  # a worker is started with its state alone, and finds the pool here
THREAD_STATE_BYTES = 128
MAX_THREADS = 256
POOL_BYTES = THREAD_STATES + MAX_THREADS * THREAD_STATE_BYTES

# Words of the buffer pool.
STORAGE_TYPE, MOST_IDLE_BYTES, IDLE_BYTES, POOL_LOCK, FREE_LISTS = range(5)
FREE_LISTS_END = FREE_LISTS + 8 * 64
CHECKED_BYTES = 64 << 20  # from here on, asking whether a buffer fits costs under 1% of touching its pages

WORKSPACE_BYTES = 384 << 10  # of each thread; matmul's packed operands fill it
# The buffers of the pointwise driver and of reductions.
TILE_BYTES = 8192
STAGED_OPERANDS = 18  # a result, a gradient and the 16 arguments of an elementwise function
# How a reduction stores its totals: as they are, divided, or divided and with a status for those that are not finite.
STORE, DIVIDE, DIVIDE_AND_REPORT = range(3)
# The buffers of fused kernels, which take fewer operands than MAX_SCALARS.
FUSED_BUFFER_BYTES = 96 << 10
FUSED_OPERANDS = 30
