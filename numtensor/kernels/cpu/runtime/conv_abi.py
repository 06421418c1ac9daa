"""What the planner of convolutions and its kernels agree on."""

from numtensor.kernels.cpu.runtime.abi import WORKSPACE_BYTES

# Places among the addresses that the steps of a slice get. A copy writes to TARGET. The slice's parts of the image, the
# weight and the response start at TENSORS, in that order. CONTINUES is no address: it is 0 in a block's first slice.
TARGET, TENSORS, BIAS, COPIES, ZERO, TABLES, CONTINUES, PLACES = 0, 1, 4, 5, 6, 7, 8, 9
MOVING = 4  # the places from TENSORS on that differ between slices
ALWAYS, IF_FIRST, IF_LAST = range(3)  # the slices of a block in which a step runs

# A table is the address of its walk, its first index, a counter for each loop, and its entries. These are in bytes.
COUNTERS, ENTRIES, ENTRY_BYTES = 16, 128, 24
LONGEST_TABLE = 512
TABLE_BYTES = ENTRIES + LONGEST_TABLE * ENTRY_BYTES
COPIES_BYTES = WORKSPACE_BYTES - 3 * TABLE_BYTES  # larger copies need memory of their own
