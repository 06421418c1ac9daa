"""What the primitives of attention tell their planners, and what the CPU's planner tells its kernels."""

from __future__ import annotations

from typing import Any, NamedTuple

# The operands, in order. All three primitives start with the first seven.
QUERY, KEY, VALUE, MASK, SEEDS, SCALE, DROPOUT, TRACE, GRADIENT = range(9)
STATISTICS = 2  # columns of a trace after the result: a row's peak, and the factor that makes its weights add up to 1
NO_MASK, BOOLS, BIASES = range(3)

# Of the hash by which both devices drop the same weights.
GOLDEN = 0x9E3779B9
MIXERS = 0x85EBCA6B, 0xC2B2AE35  # the multipliers of MurmurHash3's finaliser


class Wanted(NamedTuple):
    """Which gradients the backward kernel gives."""

    query: Any
    key: Any
    value: Any


class Sizes(NamedTuple):
    queries: Any
    keys: Any
    width: Any  # of a query and of a key
    value_width: Any
    panel: Any  # queries that a step takes, a whole number of vectors
    tile: Any  # keys that it takes
    shares: Any  # blocks for each head
    turn: Any  # of the backward pass: a share of the panels meets the share of the tiles that is this far after it


class Options(NamedTuple):
    is_causal: Any
    mask: Any
    has_dropout: Any
    leaves_statistics: Any
    wanted: Wanted


class Buffers(NamedTuple):
    """Offsets in a thread's memory. Rows are padded to whole vectors. A *turned* buffer has a column for each query."""

    keys: Any  # all those of the block
    values: Any
    query_rows: Any
    gradient_rows: Any
    rows: Any  # whatever is about to be turned, or has been turned back
    turned_queries: Any
    turned_gradients: Any
    turned_sums: Any  # the result, or the queries' gradients
    weights: Any  # turned, for one tile
    slopes: Any  # likewise: the biases, and then the gradients of the scores
    line: Any  # one row whose elements were not adjacent
    # These have an element for each query.
    peaks: Any
    totals: Any
    factors: Any  # 1 / total, or 0 if the query sees no key
    visible: Any  # 1 if the query may see any key
    dots: Any  # of the result and its gradient
    low_seeds: Any
    high_seeds: Any


class Product(NamedTuple):
    """Calls of matmul's micro-kernels, whose `strides` and `moves` start at `c_row` and `c_move`."""

    c_row: Any
    c_column: Any
    a_row: Any
    a_step: Any
    b_column: Any
    b_step: Any
    conjugates_a: Any
    conjugates_b: Any
    c_move: Any
    a_move: Any
    b_move: Any
    inner: Any  # takes `columns` at a time, `repeats` times
    columns: Any
    repeats: Any
    edge: Any  # takes the `rest`
    rest: Any


class Matrix(NamedTuple):
    """One head's part of an operand or of the result. Numbers of bytes."""

    place: Any  # among the addresses
    offset: Any
    row: Any
    column: Any


class Matrices(NamedTuple):
    query: Matrix
    key: Matrix
    value: Matrix
    mask: Matrix
    seeds: Matrix
    trace: Matrix  # the result of the forward kernel
    gradient: Matrix
    by_query: Matrix
    by_key: Matrix
    by_value: Matrix


class Words(NamedTuple):
    """A plan. Then come the leading dims, innermost first: each has its size, and a stride for each of `matrices`."""

    sizes: Sizes
    options: Options
    buffers: Buffers
    matrices: Matrices
    dims: Any
