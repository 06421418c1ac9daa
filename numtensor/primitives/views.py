"""Views: primitives with no kernel, which only say where the elements of their result lie in the operand's memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from numtensor.base.dtypes import Number
from numtensor.base.layout import Ints, Layout, contiguous, reshaped_strides
from numtensor.core.dispatch import apply1, apply_view
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.primitive import Plan, Values, View
from numtensor.core.tensor import Tensor
from numtensor.primitives.copies import COPY, contiguous_copy, full

MAX_CACHED_SLICES = 1 << 15


def dims_in_batch(dims: Sequence[int]) -> Ints:
    """The same dims once a batch dim stands in front."""
    return tuple([dim + 1 for dim in dims])


class Detach(View):
    """The same elements with no history."""

    differentiable = False

    def view(self, source: Layout, params: None) -> tuple[Layout, int]:
        return source, 0

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return detach(args[0])


class Reshape(View):
    """params: the shape. It copies where no view has that shape."""

    dependence = DependenceKind.RESHAPE
    layer_role = LayerRole.PART
    passes_sparse_gradients = True

    def view(self, source: Layout, params: Ints) -> tuple[Layout, int] | None:
        if source.resized(params).numel != source.numel:
            raise RuntimeError(f"reshape: shape {list(params)} is invalid for a tensor of shape {list(source.shape)}")
        strides = reshaped_strides(source, params)
        return None if strides is None else (source.restrided(params, strides), 0)

    def reframed(self, x: Tensor, params: Any) -> Tensor:
        return contiguous_copy(x)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (apply_view(self, g, plan.operands[0].shape),)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply_view(self, args[0], (size, *plan.params))


@lru_cache(maxsize=1024)
def _inverse(dims: Ints) -> Ints:
    return tuple(map(dims.index, range(len(dims))))


class Permute(View):
    """params: for each dim of the result, the dim of the operand."""

    dependence = DependenceKind.REARRANGEMENT
    layer_role = LayerRole.PART
    passes_sparse_gradients = True

    def view(self, source: Layout, params: Ints) -> tuple[Layout, int]:
        return source.restrided([source.shape[dim] for dim in params], [source.strides[dim] for dim in params]), 0

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (apply_view(self, g, _inverse(plan.params)),)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return permute(args[0], (0, *dims_in_batch(plan.params)))


class Expand(View):
    """params: the shape. Its gradient is the sum that the engine takes to undo any broadcasting."""

    dependence = DependenceKind.ELEMENTWISE

    def view(self, source: Layout, params: Ints) -> tuple[Layout, int]:
        lead = len(params) - source.ndim
        if lead < 0 or any(old not in (1, new) for old, new in zip(source.shape, params[lead:])):
            raise RuntimeError(
                f"expand: a tensor of shape {list(source.shape)} cannot be broadcast to {list(params)}. "
                "Aligned from the right, its sizes must match or be 1."
            )
        return source.restrided(params, source.broadcast_strides(params)), 0

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (g,)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return expand(with_sample_rank(args[0], len(plan.params)), (size, *plan.params))


class Region(NamedTuple):
    """A strided part of a tensor that is laid out as `frame`, which is dense.

    `x[1, ::2]` of a contiguous 3 by 4 tensor has the shape (2,), the strides (2,) and the offset 4, all in elements.
    """

    frame: Layout
    layout: Layout
    offset: int

    def batched(self, size: int) -> Region:
        frame = self.frame
        layout = self.layout
        return Region(
            frame.restrided((size, *frame.shape), (frame.numel, *frame.strides)),
            layout.restrided((size, *layout.shape), (frame.numel, *layout.strides)),
            self.offset,
        )

    def check_frame(self, op: str, source: Layout) -> None:
        if (source.shape, source.dtype) != (self.frame.shape, self.frame.dtype):
            raise RuntimeError(f"{op}: expected a tensor like {self.frame}, got {source}")

    def __repr__(self) -> str:
        return f"region(shape={self.layout.shape}, strides={self.layout.strides}, offset={self.offset})"


class Patch(NamedTuple):
    """A gradient that is zero outside one region. The engine gathers patches, so n of them cost O(n)."""

    region: Region
    value: Tensor


@lru_cache(maxsize=4096)
def _sliced(source: Layout, dims: tuple[Any, ...]) -> tuple[Layout, list[int]]:
    """A slice's layout, and in each dim of the source the bound on where it may start."""
    shape = []
    strides = []
    limits = list(source.shape)
    for size, *moves in dims:
        shape.append(size)
        strides.append(sum(source.strides[dim] * step for dim, step in moves) if moves else 1)
        for dim, step in moves:
            limits[dim] = limits[dim] - (size - 1) * step if (size - 1) * step >= 0 else 0
    return source.restrided(shape, strides), limits


class Slice(View):
    """Slices, selections, new dims, diagonals and sliding windows.

    params: the first index in each dim of the operand; and for each dim of the result its size, then the
    (dim, step) pairs by which one step along it moves through the operand. For a 3 by 8 tensor:

        x[1, 2::2]       ((1, 2), ((3, (1, 2)),))
        x.diagonal()     ((0, 0), ((3, (0, 1), (1, 1)),))

    They are plain tuples, since indexing makes and hashes them on every call.
    """

    dependence = DependenceKind.REARRANGEMENT
    layer_role = LayerRole.PART
    passes_sparse_gradients = True
    drops = True

    def view(self, source: Layout, params: tuple[Ints, tuple[Any, ...]]) -> tuple[Layout, int]:
        starts = params[0]
        offset = 0
        layout, limits = _sliced(source, params[1])
        for start, limit, stride in zip(starts, limits, source.strides):
            if not 0 <= start < limit and layout.numel:
                raise IndexError(f"slice: {layout} from indices {list(starts)} lies outside shape {list(source.shape)}")
            offset += start * stride
        return layout, offset

    def plan(self, key: tuple[Any, ...]) -> Plan:
        """A loop over rows has a plan for each. They are quick to make, so they must not evict those that are not."""
        plan = self.plans.get(key)
        if plan is None:
            if len(self.plans) >= MAX_CACHED_SLICES:
                self.plans.clear()
            plan = self.plans[key] = self._make_plan(key[0], key[1:])
        return plan

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        frame = plan.operands[0].dense()
        if frame is not plan.operands[0]:
            plan = self.plan((plan.params, frame))
        return (Patch(Region(frame, plan.layout, plan.offset // frame.dtype.itemsize), g),)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        starts, dims = plan.params
        moved = [(length, *[(dim + 1, step) for dim, step in moves]) for length, *moves in dims]
        return apply_view(self, args[0], ((0, *starts), ((size, (0, 1)), *moved)))


class Window(View):
    """params: a Region. Any chain of views of a base is one window of it."""

    passes_sparse_gradients = True
    drops = True

    def view(self, source: Layout, params: Region) -> tuple[Layout, int] | None:
        params.check_frame("window", source)
        return (params.layout, params.offset) if source.has_strides(params.frame.strides) else None

    def reframed(self, x: Tensor, params: Region) -> Tensor:
        return apply1(COPY, x, (x._layout.dtype, params.frame.order))

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (Patch(plan.params, g),)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return window(args[0], plan.params.batched(size))


class StridedRegion(NamedTuple):
    """A region, and the layout and the offset that it has in a source with these strides."""

    region: Region
    strides: Ints
    layout: Layout
    offset: int

    def __repr__(self) -> str:
        return repr(self.region)


class Alias(View):
    """params: a StridedRegion. It is a window that needs no copy of a source with gaps."""

    drops = True

    def view(self, source: Layout, params: StridedRegion) -> tuple[Layout, int] | None:
        as_window = WINDOW.view(source, params.region)
        return (params.layout, params.offset) if source.has_strides(params.strides) else as_window

    def reframed(self, x: Tensor, params: StridedRegion) -> Tensor:
        return WINDOW.reframed(x, params.region)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (Patch(plan.params.region, g),)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return window(args[0], plan.params.region.batched(size))


DETACH = Detach("detach")
RESHAPE = Reshape("reshape")
PERMUTE = Permute("permute")
EXPAND = Expand("expand")
SLICE = Slice("slice")
WINDOW = Window("window")
ALIAS = Alias("alias")


def constant(value: Number, like: Layout) -> Tensor:
    """One number, shown in the shape and dtype of `like` without taking that much memory."""
    return expand(full(contiguous((), like.dtype, like.device), value), like.shape)


def zeros(like: Layout) -> Tensor:
    """A `constant`, so it must not be written to."""
    return constant(0, like)


def detach(x: Tensor) -> Tensor:
    return apply_view(DETACH, x, None)


def reshape(x: Tensor, shape: Ints) -> Tensor:
    return x if x._layout.shape == shape else apply_view(RESHAPE, x, shape)


def permute(x: Tensor, dims: Ints) -> Tensor:
    return apply_view(PERMUTE, x, dims)


def swap(x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    """Exchanges two dims, by default those of a matrix."""
    return apply_view(PERMUTE, x, _swapped(x._layout.ndim, first, second))


@cache
def _swapped(ndim: int, first: int, second: int) -> Ints:
    dims = list(range(ndim))
    dims[first], dims[second] = dims[second], dims[first]
    return tuple(dims)


def move(x: Tensor, source: int, destination: int) -> Tensor:
    """Moves one dim, and keeps the order of the others."""
    if source == destination:
        return x
    dims = list(range(x._layout.ndim))
    dims.insert(destination, dims.pop(source))
    return apply_view(PERMUTE, x, tuple(dims))


def expand(x: Tensor, shape: Ints) -> Tensor:
    return x if x._layout.shape == shape else apply_view(EXPAND, x, shape)


def with_sample_rank(x: Tensor, ndim: int) -> Tensor:
    """A batched tensor with 1s after its batch dim, so that each sample has `ndim` dims."""
    shape = x._layout.shape
    return x if len(shape) > ndim else reshape(x, (shape[0], *(1,) * (ndim + 1 - len(shape)), *shape[1:]))


def narrow(x: Tensor, dim: int, start: int, length: int | None, step: int = 1) -> Tensor:
    """`length` indices along `dim`; with None, the one at `start`, and the dim is dropped."""
    before, after, dims = _narrowed(x._layout.shape, dim, length, step)
    return apply_view(SLICE, x, (before + (start,) + after, dims))


@lru_cache(maxsize=4096)
def _narrowed(shape: Ints, dim: int, length: int | None, step: int) -> tuple[Ints, Ints, tuple[Any, ...]]:
    dims = [(size, (each, 1)) for each, size in enumerate(shape)]
    dims[dim : dim + 1] = [] if length is None else [(length, (dim, step))]
    return (0,) * dim, (0,) * (len(shape) - dim - 1), tuple(dims)


def window(x: Tensor, region: Region) -> Tensor:
    return apply_view(WINDOW, x, region)
