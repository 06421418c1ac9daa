"""What the planner of convolutions and its kernels agree on."""

from typing import Any, NamedTuple

from numtensor.kernels.cpu.runtime.abi import WORKSPACE_BYTES

# Places among the addresses that the steps of a slice get. A copy writes to TARGET. The slice's parts of the image, the
# weight and the response start at TENSORS, in that order. CONTINUES is no address: it is 0 in a block's first slice.
# ARGUMENTS points to the program's own addresses.
TARGET, TENSORS = 0, 1
BIAS, COPIES, ZERO, TABLES, CONTINUES, ARGUMENTS, PLACES = range(4, 11)
MOVING = 4  # the places from TENSORS on that differ between slices
RUNNER_WORDS = 6 + 2 * MOVING  # in the plan of the slices, before the axes
ALWAYS, IF_FIRST, IF_LAST = range(3)  # the slices of a block in which a step runs

# A table is the address of its walk, its first index, a counter for each loop, and its entries. These are in bytes.
COUNTERS, ENTRIES, ENTRY_BYTES = 16, 128, 24
LONGEST_TABLE = 512
TABLE_BYTES = ENTRIES + LONGEST_TABLE * ENTRY_BYTES
COPIES_BYTES = WORKSPACE_BYTES - 3 * TABLE_BYTES  # larger copies need memory of their own

# Stencils.
BAND = 8  # rows that are worked on together
MOST_TAPS = 11  # along either dim
LONGEST_REACH = 64  # columns from the first tap to the last


class Geometry(NamedTuple):
    """Where the windows of a stencil lie. Steps are in bytes. A planner holds ints here, and a kernel LLVM's values."""

    rows: Any  # of windows
    columns: Any
    dense_row: Any  # the step between such rows
    height: Any  # of the source
    width: Any
    source_row: Any
    top: Any  # the first tap of the first window
    left: Any
    taps: Any  # in a row
    gap: Any  # the columns from one of those to the next
    channels: Any = 1  # that are added up
    source_channel: Any = 0
    weight_channel: Any = 0
    weight_row: Any = 0
    weight_column: Any = 0
