"""Views, copies and regions: the primitives that only say where elements are."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from numtensor.base.dtypes import Number, dtype
from numtensor.base.layout import MAX_RANK, Ints, Layout, contiguous, ordered, reshaped_strides
from numtensor.core.dispatch import apply, apply0, apply1, apply_view
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.primitive import LinearPrimitive, Plan, Primitive, Values, View
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run

MAX_CACHED_SLICES = 1 << 15
_IN_ORDER = [tuple(range(ndim)) for ndim in range(MAX_RANK + 1)]


def shifted(dims: Sequence[int]) -> Ints:
    """The same dims once a batch dim stands in front."""
    return tuple([dim + 1 for dim in dims])


def all_batched(args: Values, batched: Sequence[bool], size: int) -> list[Tensor]:
    return [arg if has else expand(arg, (size, *arg._layout.shape)) for arg, has in zip(args, batched)]


class Copy(LinearPrimitive):
    """params: the dtype, and the order of dims in memory or None to keep it."""

    dependence = DependenceKind.ELEMENTWISE
    layer_role = LayerRole.PART

    def layout(self, operands: Values, params: tuple[dtype, Ints | None]) -> Layout:
        (x,), (to, order) = operands, params
        return ordered(x.shape, x.order if order is None else order, to, x.device)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        if out.dtype is operands[0].dtype:
            return backend.copy.copy(out, operands[0])
        return backend.pointwise.pointwise("cast", out, operands)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (g,)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return tangents[0]

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply1(self, args[0], (plan.layout.dtype, (0, *shifted(plan.layout.order))))


class Full(Primitive):
    """Its operand is a number. params: the layout."""

    differentiable = False

    def layout(self, operands: Values, params: Layout) -> Layout:
        return params

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        return backend.copy.copy(out, None)


class Detach(View):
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
        return packed(x)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (apply_view(self, g, plan.operands[0].shape),)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply_view(self, args[0], (size, *plan.params))


@lru_cache(maxsize=1024)
def _inverse(dims: Ints) -> Ints:
    return tuple(map(dims.index, range(len(dims))))


class Permute(View):
    dependence = DependenceKind.REARRANGEMENT
    layer_role = LayerRole.PART
    passes_sparse_gradients = True

    def view(self, source: Layout, params: Ints) -> tuple[Layout, int]:
        return source.restrided([source.shape[dim] for dim in params], [source.strides[dim] for dim in params]), 0

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (apply_view(self, g, _inverse(plan.params)),)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return permute(args[0], (0, *shifted(plan.params)))


class Expand(View):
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
        return expand(aligned(args[0], len(plan.params)), (size, *plan.params))


class Region(NamedTuple):
    """A strided part of a tensor that is laid out as `frame`, which is dense."""

    frame: Layout
    layout: Layout
    offset: int

    def batched(self, size: int) -> Region:
        frame, layout = self.frame, self.layout
        return Region(
            frame.restrided((size, *frame.shape), (frame.numel, *frame.strides)),
            layout.restrided((size, *layout.shape), (frame.numel, *layout.strides)),
            self.offset,
        )

    def __repr__(self) -> str:
        return f"region(shape={self.layout.shape}, strides={self.layout.strides}, offset={self.offset})"


class Patch(NamedTuple):
    """A gradient that is zero outside one region. The engine gathers patches, so n of them cost O(n)."""

    region: Region
    value: Tensor


@lru_cache(maxsize=4096)
def _sliced(source: Layout, dims: tuple[Any, ...]) -> tuple[Layout, list[int]]:
    """A slice's layout, and in each dim of the source the bound on where it may start."""
    shape, strides, limits = [], [], list(source.shape)
    for size, *moves in dims:
        shape.append(size)
        strides.append(sum(source.strides[dim] * step for dim, step in moves) if moves else 1)
        for dim, step in moves:
            limits[dim] = limits[dim] - (size - 1) * step if (size - 1) * step >= 0 else 0
    return source.restrided(shape, strides), limits


class Slice(View):
    """Slices, selections, new dims, diagonals and sliding windows.

    params: the first index in each dim of the operand; and for each dim of the result its size, then the
    (dim, step) pairs by which one step along it moves through the operand.
    """

    dependence = DependenceKind.REARRANGEMENT
    layer_role = LayerRole.PART
    passes_sparse_gradients = True
    drops = True

    def view(self, source: Layout, params: tuple[Ints, tuple[Any, ...]]) -> tuple[Layout, int]:
        starts, offset = params[0], 0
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

    drops = True

    def view(self, source: Layout, params: Region) -> tuple[Layout, int] | None:
        _check_frame("window", source, params)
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


def _check_frame(op: str, source: Layout, region: Region) -> None:
    if (source.shape, source.dtype) != (region.frame.shape, region.frame.dtype):
        raise RuntimeError(f"{op}: expected a tensor like {region.frame}, got {source}")


def _check_value(op: str, value: Layout, region: Region) -> None:
    if (value.shape, value.dtype) != (region.layout.shape, region.layout.dtype):
        raise RuntimeError(f"{op}: expected a value like {region.layout}, got {value}")


class Put(LinearPrimitive):
    """(base, value): `base` with `value` in the Region that params gives. It is what a write does, out of place."""

    drops = has_constant_parts = True

    def layout(self, operands: Values, params: Region) -> Layout:
        _check_frame("put", operands[0], params)
        _check_value("put", operands[1], params)
        return params.frame

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Region) -> Run:
        return backend.copy.put(out, operands[0], operands[1], params.layout, params.offset)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        region = plan.params
        return wanted[0] and put(g, zeros(region.layout), region), wanted[1] and window(g, region)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return apply(self, *or_zeros(tangents, args), params=plan.params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply(self, *all_batched(args, batched, size), params=plan.params.batched(size))


class Assemble(LinearPrimitive):
    """(0, *values): zeros, with each value added to its Region in params. The transpose of any number of views."""

    has_constant_parts = True

    def fills(self, params: Any) -> bool:
        return True

    def layout(self, operands: Values, params: tuple[Region, ...]) -> Layout:
        for value, region in zip(operands[1:], params):
            _check_value("assemble", value, region)
        return params[0].frame

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[Region, ...]) -> Run:
        return backend.copy.assemble(out, operands[1:], [region[1:] for region in params])

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        if not g._layout.has_strides(plan.layout.strides):
            g = WINDOW.reframed(g, plan.params[0])  # once, not for each window
        return [None] + [want and window(g, region) for want, region in zip(wanted[1:], plan.params)]

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return assemble([Patch(region, t) for region, t in zip(plan.params, tangents[1:]) if t is not None])

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        values = all_batched(args[1:], batched[1:], size)
        return assemble([Patch(region.batched(size), value) for region, value in zip(plan.params, values)])


class Overwrite(LinearPrimitive):
    """(old, new): the values of `new` with the history of `old`, which is what an unrecorded write leaves.

    params: whether the tangent is that of `new`.
    """

    def layout(self, operands: Values, params: bool) -> Layout:
        old, new = operands
        _check_value("overwrite", new, Region(old, old, 0))
        return old.dense()

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        run = backend.copy.copy(out, operands[1])
        return lambda target, old, new: run(target, new)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return g, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        return apply(self, *or_zeros(tangents, args), params=True) if plan.params else tangents[0]

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply(self, *all_batched(args, batched, size), params=plan.params)


COPY, FULL, DETACH = Copy("copy"), Full("full"), Detach("detach")
RESHAPE, PERMUTE, EXPAND, SLICE = Reshape("reshape"), Permute("permute"), Expand("expand"), Slice("slice")
WINDOW, PUT, ASSEMBLE, OVERWRITE = Window("window"), Put("put"), Assemble("assemble"), Overwrite("overwrite")
ALIAS = Alias("alias")


def clone(x: Tensor) -> Tensor:
    return apply1(COPY, x, (x._layout.dtype, None))


def packed(x: Tensor) -> Tensor:
    """A contiguous copy."""
    return apply1(COPY, x, (x._layout.dtype, _IN_ORDER[x._layout.ndim]))


def cast(x: Tensor, to: dtype) -> Tensor:
    return x if x._layout.dtype is to else apply1(COPY, x, (to, None))


def full(layout: Layout, value: Number) -> Tensor:
    return apply0(FULL, value, layout)


def constant(value: Number, like: Layout) -> Tensor:
    """One number, shown in the shape and dtype of `like` without taking that much memory."""
    return expand(full(contiguous((), like.dtype, like.device), value), like.shape)


def zeros(like: Layout) -> Tensor:
    return constant(0, like)


def or_zeros(tangents: Values, args: Values) -> list[Tensor]:
    return [zeros(arg._layout) if tangent is None else tangent for tangent, arg in zip(tangents, args)]


def detach(x: Tensor) -> Tensor:
    return apply_view(DETACH, x, None)


def reshape(x: Tensor, shape: Ints) -> Tensor:
    return x if x._layout.shape == shape else apply_view(RESHAPE, x, shape)


def permute(x: Tensor, dims: Ints) -> Tensor:
    return apply_view(PERMUTE, x, dims)


def swap(x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    return apply_view(PERMUTE, x, _swapped(x._layout.ndim, first, second))


@cache
def _swapped(ndim: int, first: int, second: int) -> Ints:
    dims = list(range(ndim))
    dims[first], dims[second] = dims[second], dims[first]
    return tuple(dims)


def move(x: Tensor, source: int, destination: int) -> Tensor:
    if source == destination:
        return x
    dims = list(range(x._layout.ndim))
    dims.insert(destination, dims.pop(source))
    return apply_view(PERMUTE, x, tuple(dims))


def expand(x: Tensor, shape: Ints) -> Tensor:
    return x if x._layout.shape == shape else apply_view(EXPAND, x, shape)


def aligned(x: Tensor, ndim: int) -> Tensor:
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


def put(base: Tensor, value: Tensor, region: Region) -> Tensor:
    return apply(PUT, base, value, params=region)


def assemble(patches: Sequence[Patch]) -> Tensor:
    regions, values = zip(*patches)
    return apply(ASSEMBLE, 0, *values, params=regions)
