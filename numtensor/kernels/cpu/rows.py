"""Plans for kernels that work row by row."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence

from numtensor.kernels.cpu import cache
from numtensor.kernels.cpu.copy import mosaic, whole
from numtensor.kernels.cpu.program import Run, Stage, ceil_div, flat, program
from numtensor.layout import Ints, Layout, collapse

BLOCK = 4096  # elements
Complain = Callable[[int], Exception]


def _rows(
    body: int, operands: Sequence[Layout], dim: int | None, *extras: int, args: Ints = (), group: int = 1, cost: int = 8
) -> list[Stage]:
    """Call `body` on each row along `dim`, or along the innermost dim. The operands have one shape.

    One thread does each `group` of elements, in order. `cost` is the work for an element.
    """
    shape = operands[0].shape
    if 0 in shape:
        return []
    dims = [(size, *(each.strides[d] * each.dtype.itemsize for each in operands)) for d, size in enumerate(shape)]
    if dim is None:
        *outer, row = collapse(dims) or [(1,) + (0,) * len(operands)]
    else:
        row = dims.pop(dim)
        outer = collapse(dims)
    rows = math.prod(each[0] for each in outer)
    together = ceil_div(group, row[0])
    per_block = together * ceil_div(8 * BLOCK, cost * together * row[0])
    plan = [body, len(operands), len(outer), rows, per_block, *(args or range(len(operands))), *flat(outer), *row]
    return [Stage(cache.address("rows.driver"), plan + list(extras), ceil_div(rows, per_block), cost * rows * row[0])]


def _pinned(layout: Layout, shape: Ints, dim: int) -> Layout:
    """`layout` seen under `shape`, standing still along `dim`."""
    return layout.restrided(shape, (0 if d == dim else stride for d, stride in enumerate(layout.strides)))


def _checked(run: Run, complain: Complain) -> Run:
    def run_or_raise(*addresses: int) -> None:
        if culprit := run(*addresses):
            raise complain(ctypes.c_int64.from_address(culprit).value)

    vars(run_or_raise)["native"] = run
    return run_or_raise


def _abreast(out: Layout, source: Layout, dim: int) -> tuple[int, list[Layout]] | None:
    """If many rows along `dim` start at adjacent elements: how many, and the operands with only the first of them."""
    inner = collapse(list(zip(source.shape, source.strides, out.strides))[dim + 1 :])
    if source.numel < BLOCK or len(inner) != 1 or inner[0][1:] != (1, 1) or inner[0][0] < 16:
        return None
    return inner[0][0], [each.restrided(source.shape[: dim + 1], each.strides[: dim + 1]) for each in (out, source)]


def gather(out: Layout, source: Layout, index: Layout, dim: int, complain: Complain) -> Run:
    """run(out, source, index). `index` has the shape of `out`, and so has `source` apart from `dim`."""
    size = out.dtype.itemsize
    operands = (out, _pinned(source, out.shape, dim), index)
    stages = _rows(cache.address("rows.gather", size), operands, None, source.shape[dim], source.strides[dim] * size)
    return _checked(program(stages), complain)


def scatter(
    op: str, out: Layout, base: Layout | None, index: Layout, source: Layout, dim: int, complain: Complain
) -> Run:
    """run(out, base, index, source), in the order of the indices. With no `base`, `out` keeps its other values."""
    body, operands = cache.address("rows.scatter", op, out.dtype.name), (_pinned(out, index.shape, dim), index, source)
    stride = out.strides[dim] * out.dtype.itemsize
    group = index.numel if out.repeats_elements() else math.prod(index.shape[dim:])  # those that may meet in `out`
    stages = mosaic([whole(1, out, base)], out.dtype) if base else []
    stages += _rows(body, operands, None, out.shape[dim], stride, args=(0, 2, 3), group=group)
    return _checked(program(stages), complain)


def check_range(out: Layout, source: Layout, low: int, high: int, complain: Complain) -> Run:
    """run(out, source) for int64s that must lie in [low, high). Negative ones come out with `high` added."""
    return _checked(program(_rows(cache.address("rows.check_range"), (out, source), None, low, high)), complain)


def arg_extreme(op: str, out: Layout, source: Layout, dim: int) -> Run:
    """run(out, source), where `out` has size 1 along `dim`."""
    name, out = source.dtype.name, _pinned(out, source.shape, dim)
    if found := _abreast(out, source, dim):
        width, operands = found
        return program(_rows(cache.address("rows.arg_extreme_abreast", op, name), operands, dim, width, cost=8 * width))
    dense = source.dtype.is_floating_point and source.strides[dim] == 1 and source.numel >= BLOCK
    body = cache.address("rows.arg_extreme_of_floats" if dense else "rows.arg_extreme", op, name)
    return program(_rows(body, (out, source), dim))


def scan(op: str, out: Layout, source: Layout, dim: int) -> Run:
    if found := _abreast(out, source, dim):
        width, operands = found
        body = cache.address("rows.scan_abreast", op, out.dtype.name)
        return program(_rows(body, operands, dim, width, cost=8 * width))
    return program(_rows(cache.address("rows.scan", op, out.dtype.name), (out, source), dim))


def recurrence(out: Layout, factors: Layout, terms: Layout, dim: int) -> Run:
    """run(out, factors, terms): out[i] = factors[i] * out[i - 1] + terms[i]."""
    return program(_rows(cache.address("rows.recurrence", out.dtype.name), (out, factors, terms), dim))


def argsort(out: Layout, source: Layout, dim: int, descending: bool) -> Run:
    by_radix = source.shape[dim] >= 16 * source.dtype.itemsize and source.numel >= BLOCK
    body = cache.address("rows.radix_argsort" if by_radix else "rows.argsort", source.dtype.name)
    return program(_rows(body, (out, source, out), dim, descending, cost=64), scratch=out.nbytes)
