"""A shape and its reduced dims for each plan of a reduction on the GPU."""

from numtensor.kernels.cuda.reduce import SHARE
from numtensor.kernels.cuda.runtime.abi import THREADS, UNROLL, WARP

SPLIT = 3 * 4 * THREADS * SHARE  # elements of a row that several blocks share
PLANS = {
    "all": ((SPLIT + 5,), 0),
    "all, one block": ((4 * THREADS * UNROLL + 3,), 0),
    "inner": ((THREADS + 1, 4 * WARP + 9), 1),
    "inner, shared": ((2, SPLIT + 1), 1),
    "outer": ((11, 4 * WARP + 3), 0),
    "outer, shared": ((SPLIT // 4 + 1, 5), 0),
    "short rows": ((9 * WARP + 1, 3), 1),
    "middle": ((3, 9, 10), 1),
    "both ends": ((5, 3, 13), (0, 2)),
    "none": ((4, 1, 5), 1),
}
