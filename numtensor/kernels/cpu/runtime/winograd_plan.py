"""The plans of the kernels of Winograd's method. Strides, offsets and sizes of memory are in bytes.

The driver's plan is `Strides`, `Moves`, the micro-kernels' addresses by width, and `Work`. Then each of c, a and b has
an `Operand`, a `Side`, and either `Tiles` or `Filters`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

WIDTHS = 4  # a micro-kernel is up to so many vectors wide


class Strides(NamedTuple):
    """As matmul's micro-kernels read them."""

    c_row: Any
    c_column: Any
    a_row: Any
    a_step: Any
    b_column: Any
    b_step: Any


class Moves(NamedTuple):
    """From one point's matrix to the next."""

    c: Any
    a: Any
    b: Any


class Work(NamedTuple):
    """Of one stage. `Blocks` says what its sizes mean."""

    rows: Any
    row_share: Any
    columns: Any
    column_share: Any
    depth: Any
    chunk: Any
    chunks_a_share: Any
    share_bytes: Any  # between the partial sums of the shares of the depth
    row_phases: Any
    column_phases: Any
    depth_phases: Any
    points: Any  # 0 in a stage that only fills shared buffers
    panel: Any  # the columns of the widest micro-kernel
    depth_is_tiles: Any
    rooms: Any
    room_bytes: Any
    scratch_place: Any
    locks: Any  # their offset in the scratch memory; the rooms follow them
    c_word: Any  # at which its `Operand` starts in the plan
    a_word: Any
    b_word: Any


class Operand(NamedTuple):
    """Where one of c, a and b lies, as a tensor and as a buffer of points."""

    function: Any  # that moves it between the two, or 0 if this stage does not
    place: Any
    group_bytes: Any
    bias_place: Any  # or 0
    bias_group_bytes: Any
    shared_bytes: Any  # of each buffer that all blocks share, or 0 if the buffer is in a room
    offset: Any  # in the scratch memory, or in the room
    shares: Any  # of its rows or columns
    chunks: Any


class Side(NamedTuple):
    """What each `Operand.function` needs."""

    mover: Any  # between the tensor and a strip
    transform: Any
    points: Any  # along one dim
    window: Any  # an item's pixels or taps along one dim, in one phase
    stride: Any  # of the convolution, if this tensor has phases
    point_bytes: Any
    item_bytes: Any
    channels: Any  # those in the lanes
    channel_stride: Any
    longest_run: Any  # of items in a strip


class Tiles(NamedTuple):
    """The items of an image or a response."""

    tile: Any  # pixels from one to the next
    across: Any
    down: Any
    sample_stride: Any
    height: Any
    y_stride: Any
    y_origin: Any  # of the first tile, maybe outside the tensor
    width: Any
    x_stride: Any
    x_origin: Any


class Filters(NamedTuple):
    """The items of a weight."""

    items: Any
    item_stride: Any
    tap_stride: Any
    is_mirrored: Any


class Checks(NamedTuple):
    """The plan of `unless_masked`, after which comes Winograd's program."""

    scratch_place: Any
    locks: Any
    rooms: Any
    weight_place: Any = 0
    taps: Any = 0  # of a filter, or 0 if the weight is the result
    tap_stride: Any = 0
    to_last_filter: Any = 0


MOVES_WORD = len(Strides._fields)
KERNELS_WORD = MOVES_WORD + len(Moves._fields)
WORK_WORD = KERNELS_WORD + WIDTHS
OPERANDS_WORD = WORK_WORD + len(Work._fields)
OPERAND_WORDS, SIDE_WORDS, CHECKS_WORDS = len(Operand._fields), len(Side._fields), len(Checks._fields)
