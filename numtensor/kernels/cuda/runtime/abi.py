"""What the planners and the kernels agree on.

A kernel takes int64 words and nothing else: sizes, addresses and the bits of numbers. What has no fixed
length, such as the dims of an operand, is in a table of words in device memory.
"""

import os

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM", "").strip() not in ("", "0")

# Each simulated thread is a thread of the operating system, so there blocks and grids are tiny.
THREADS = 4 if SIMULATED else 256  # in a block; a power of four
WARP = 2 if SIMULATED else 32
MAX_BLOCKS = 2 if SIMULATED else 1 << 20  # kernels loop over the tiles that are left

MAX_WORDS = 64  # that a kernel takes
UNROLL = 4  # loads that a thread has in flight
TILE = THREADS * UNROLL
LARGE = 4 * THREADS * THREADS  # elements from which a pointwise op is worth compiling a kernel for its layouts
WIDE = 16  # bytes in the widest load or store
BUNDLE = 8  # images that a thread of a pooling kernel takes at once
INLINE_OPERANDS = 8  # of `copy_pieces`; the addresses of any more are in a table

# A matmul block is SIDE by SIDE threads, each with PATCH by PATCH results.
SIDE = 2 if SIMULATED else 16
PATCH = 4

# Words of a copy's piece. Offsets count the units that the kernel moves; WALK counts words from the table's start.
FIRST_TILE, OPERAND, COUNT, TARGET, SOURCE, WALK, PIECE_WORDS = range(7)
COMBINERS = ("set", "sum", "prod", "amax", "amin")


def pack_length(itemsize: int) -> int:
    """How many elements a thread of a reduction or of unpad takes at once."""
    return min(WIDE // itemsize, 4)


def fused_unroll(operands: int, length: int) -> int:
    """How many packs of `length` elements a thread of a fused kernel takes. Each needs registers for every operand."""
    if length > 1:
        return 2 if operands <= 4 else 1
    if operands <= 4:
        return UNROLL
    return 2 if operands <= 8 else 1


def packs_in_flight(length: int) -> int:
    """How many packs of `length` elements a thread of a softmax or of a norm loads at once from each operand."""
    return UNROLL if length > 1 else 2 * UNROLL
