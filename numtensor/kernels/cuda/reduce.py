"""Plans for reductions. How one is cut depends on its layouts alone, so every run and every GPU gives the same bits.

A thread loads packs: a few elements along one dim. Lanes of threads share an output, and join in a tree.

| plan | the packs lie along | a block's threads |
| --- | --- | --- |
| all, inner | the innermost dim, which is reduced | neighbours are lanes of one row |
| outer | the innermost dim, which is kept | neighbours have neighbouring outputs; lanes are rows apart |
| short rows | a kept dim, a warp apart | each has a few whole rows |

Where that makes too few blocks, each takes a share of what is reduced, and a second launch joins the shares.
"""

from __future__ import annotations

import math

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.abi import THREADS, UNROLL, WARP, pack_length
from numtensor.kernels.cuda.runtime.program import bind, bits, divisor, nothing, stored_as, walk
from numtensor.kernels.formats import ELEMENTWISE, require_kernel

SHORT_ROW = 8  # elements
ENOUGH_BLOCKS = 4 * THREADS  # about two for each that an H100 runs at once. Half and twice as many are both slower.
SHARE = 4 * UNROLL  # the fewest packs for a thread that are worth a share


def _power_of_two(at_least: int, at_most: int) -> int:
    return min(1 << (max(at_least, 1) - 1).bit_length(), at_most)


def _plan(op: str, out: Layout, source: Layout, dims: Ints, count: int, joins_shares: bool = False) -> Run:
    """Each result is divided by `count`."""
    length = pack_length(require_kernel(source.dtype, ELEMENTWISE).itemsize)
    kept_dims = [dim for dim in range(source.ndim) if dim not in dims]
    packed = dict(zip(kept_dims, source.resized(source.shape[dim] for dim in kept_dims).strides))
    kept = collapse((source.shape[d], source.strides[d], packed[d]) for d in source.order if d in packed)
    reduced = collapse((source.shape[d], source.strides[d]) for d in source.order if d in dims) or [(1, 0)]

    along = not kept or (reduced[-1][0] >= SHORT_ROW and reduced[-1][1] <= kept[-1][1])
    size, step, out_step = (*reduced.pop(), 0) if along else kept.pop()
    spread = WARP if not along and step > 1 and size >= WARP * length else 1
    packs = ceil_div(size, length * spread) * spread
    items = math.prod(dim[0] for dim in kept) * (1 if along else packs)
    units = math.prod(dim[0] for dim in reduced) * (packs if along else 1)

    # So many units from the first are whole packs at one distance from each other.
    evenly_spaced, unit_step = (size // length if units else 0, length * step) if along else reduced[-1]
    evenly_spaced = min(evenly_spaced, units)

    # With outputs to spare, a thread takes more of each, as long as neighbours still load whole cache lines.
    lanes = _power_of_two(ceil_div(units, UNROLL), THREADS if along else THREADS // _power_of_two(items, WARP))
    fewest = max(WARP // 4 if along else 1, ceil_div(units, 8 * SHARE), ENOUGH_BLOCKS * THREADS // items)
    lanes = _power_of_two(fewest, lanes)
    slots = THREADS // lanes
    groups = ceil_div(items, slots)
    splits = 1 if joins_shares else max(1, min(ENOUGH_BLOCKS // groups, units // (lanes * SHARE)))
    share = ceil_div(units, splits * lanes * UNROLL) * lanes * UNROLL
    splits = ceil_div(units, share) if units else 1

    wide = source.dtype.compute if op in ("amax", "amin") else source.dtype.accumulator
    require_kernel(out.dtype.compute, (wide, dtypes.float32))  # the kernel narrows its totals to no other
    types = [source.dtype.name if source.dtype.is_half else stored_as(source.dtype)]
    types += [out.dtype.name] if out.dtype.is_half else []
    low, high = dtypes.limits(source.dtype)
    launch = bind(
        ("reduce.tree", op, *types), groups * splits, groups * splits,
        *divisor(groups), items, walk(kept, 2), *divisor(1 if along else packs),
        units, share, evenly_spaced, unit_step, walk(reduced, 1), *divisor(packs if along and packs else 1),
        along, size, step, out_step, spread.bit_length() - 1, out.numel,
        lanes, slots, 0 if along else slots.bit_length() - 1, lanes.bit_length() - 1 if along else 0,
        bits({"prod": 1, "amax": low, "amin": high}.get(op, 0), source.dtype),
        bits(1 if splits > 1 else count, dtypes.float64), splits == 1 and out.dtype is not wide,
        splits > 1, joins_shares,
    )  # fmt: skip
    if splits == 1:
        return launch
    shares = out.resized((splits, out.numel * (2 if op == "mean" else 1)), wide)
    join = _plan(op, out, shares, (0,), count, joins_shares=True)

    def run(target: int, values: int) -> None:
        scratch = memory.allocate(shares.nbytes)
        launch(scratch.address, values)
        join(target, scratch.address)

    return run


def reduce(op: str, out: Layout, source: Layout, dims: Ints) -> Run:
    """run(out, source) for sum, mean, prod, amax, amin and length, which is the 2-norm. `out` is contiguous."""
    if not out.numel:
        return nothing
    if op != "mean":
        return _plan(op, out, source, dims, 1)
    count = math.prod(source.shape[dim] for dim in dims)
    return _plan("sum" if source.dtype.has_wider_accumulator else "mean", out, source, dims, count)
