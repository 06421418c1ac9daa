"""Tensors from Python data, from NumPy, and from a shape."""

from __future__ import annotations

import math
import warnings
from collections import UserList, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.base.dtypes import Number, dtype
from numtensor.base.layout import MAX_RANK, Ints, Layout, Size, contiguous
from numtensor.core import devices
from numtensor.core.dispatch import apply1
from numtensor.core.frames import users_stacklevel
from numtensor.core.primitive import forget_plans
from numtensor.core.state import is_staging, state
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.history.leaves import requires_grad_
from numtensor.history.writes.in_memory import forget_updaters
from numtensor.interop.exchange import from_numpy, from_own_array, is_supported, shared_if_on_gpu
from numtensor.kernels.cpu.runtime import capacity
from numtensor.operations.arguments.dims import as_int, as_ints, varargs
from numtensor.operations.arguments.scalars import as_number, as_operand, as_scalar, is_constant
from numtensor.operations.arguments.tensors import converted
from numtensor.operations.conversion import is_differentiated
from numtensor.operations.declaring.declaration import op
from numtensor.operations.joining import stack
from numtensor.primitives import copies, views
from numtensor.primitives.copies import drops_imaginary_part
from numtensor.primitives.indexing import iota
from numtensor.primitives.linalg import diagonal_offsets
from numtensor.primitives.pointwise import where
from numtensor.primitives.transfer import to_device

SEQUENCES = (list, tuple, range, deque, UserList)


def get_default_dtype() -> dtype:
    """The dtype that Python floats and factories give."""
    return dtypes.default


def set_default_dtype(d: dtype, /) -> None:
    """Make a float dtype the default, for all threads."""
    if not dtypes.check("set_default_dtype", d).is_real_float:
        raise TypeError(f"set_default_dtype: the default must be a float dtype, not {d}")
    if is_staging():
        raise RuntimeError("set_default_dtype: a traced body might never run, so it cannot change the default")
    dtypes.default = dtypes.check("set_default_dtype", d)
    forget_plans()
    forget_updaters()


def new_layout(shape: Ints, dtype: Any, device: Any, default: dtype | None = None) -> Layout:
    chosen = default or dtypes.default if dtype is None else dtypes.check("dtype", dtype)
    return contiguous(shape, chosen, devices.resolve(device))


def layout_like(input: Tensor, dtype: Any, device: Any) -> Layout:
    like = input._layout
    if device is not None and devices.resolve(device) != like.device:
        return new_layout(like.shape, dtype, device, like.dtype)
    return like.dense(None if dtype is None else dtypes.check("dtype", dtype))


def as_leaf(result: Tensor, requires_grad: bool) -> Tensor:
    return requires_grad_(result) if requires_grad else result


def _survey(data: Any, found: set[Any], depth: int = 0) -> set[Any]:
    """The dtypes that nested data holds, with `Tensor` among them if there is one."""
    if depth > MAX_RANK:
        raise ValueError(f"the data nests more than {MAX_RANK} deep; does a list hold itself?")
    if type(data) in (bool, int, float, complex):
        found.add(dtypes.of_number(type(data)))
    elif isinstance(data, Tensor):
        found.update((Tensor, data._layout.dtype))
    elif isinstance(data, (np.ndarray, np.generic)):
        found.add(dtypes.from_numpy("tensor", data.dtype))
    elif isinstance(data, SEQUENCES):
        capacity.require(8 * len(data))  # a range takes no memory, and could take days to read
        kinds = set(map(type, data))
        if kinds <= {bool, int, float, complex}:
            found.update(map(dtypes.of_number, kinds))
        else:
            for item in data:
                _survey(item, found, depth + 1)
    elif hasattr(data, "__array__") or (hasattr(data, "__len__") and not isinstance(data, (str, bytes, dict, set))):
        _survey(np.asarray(data), found, depth + 1)
    else:
        found.add(dtypes.of_number(type(as_number("each element", data))))
    return found


def _stacked(items: Any, dtype: dtype, device: str, as_numbers: bool) -> Tensor:
    """A sequence that holds tensors, with their histories."""
    parts = [
        copies.cast(to_device(item, device), dtype)
        if isinstance(item, Tensor)
        else from_data(item, dtype, device, as_numbers)
        for item in items
    ]
    first_is_row = parts[0]._layout.ndim and not isinstance(items[0], Tensor)
    if as_numbers and not first_is_row:
        parts = [
            views.reshape(part, ()) if isinstance(item, Tensor) and part._layout.numel == 1 else part
            for item, part in zip(items, parts)
        ]
    if len({part._layout.shape for part in parts}) > 1:
        raise ValueError(f"the rows have different shapes: {[list(part._layout.shape) for part in parts]}")
    return stack(parts)


def _numpy_type(element: dtype) -> Any:
    """What NumPy converts data to. For a dtype that it lacks, a cast of ours does the one rounding."""
    return element.numpy if element.names.numpy else np.float64


def from_data(data: Any, dtype: dtype | None, device: str, as_numbers: bool = True) -> Tensor:
    """A copy. With `as_numbers`, a tensor of one element in a sequence counts as a number, whatever its shape."""
    if isinstance(data, np.ndarray) and dtype and data.dtype.kind in "uf" and not is_supported(data.dtype):
        data = data.astype(_numpy_type(dtype))  # the caller has named a dtype to convert to
    if isinstance(data, (Tensor, np.ndarray)):
        source = data if isinstance(data, Tensor) else from_own_array(data)
        if dtype and drops_imaginary_part(source._layout.dtype, dtype):
            source = copies.cast_or_warn(views.detach(source), dtype)
    else:
        found = _survey(data, set())
        if dtype is None:
            for each in found - {Tensor}:
                dtype = dtypes.promote_types(dtype or each, each)
        dtype = dtype or dtypes.default
        if Tensor in found:
            return _stacked(data, dtype, device, as_numbers)
        if any(drops_imaginary_part(each, dtype) for each in found):
            raise TypeError(f"complex numbers do not fit {dtype.name}; use a complex dtype")
        try:
            with np.errstate(all="ignore"):
                source = from_own_array(np.array(data, _numpy_type(dtype)))
        except OverflowError as error:
            raise RuntimeError(f"a value does not fit {dtype.name} ({error}); use a wider dtype") from None
        except ValueError as error:
            if "with a sequence" in str(error):
                raise ValueError("the rows have different lengths; pad them to one length") from None
            raise RuntimeError(f"a value does not fit {dtype.name} ({error}); use a float dtype") from None
    return to_device(apply1(copies.COPY, views.detach(source), (dtype or source._layout.dtype, None)), device)


@op("numtensor")
def tensor(data: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A new leaf with a copy of `data`: a number, an array, a tensor, or nested sequences of those.

    In a sequence, a tensor of one element counts as a number. To let gradients flow, use `stack` or `as_tensor`.

    >>> import numtensor as torch
    >>> torch.tensor([[1, 2], [3, 4.5]])
    tensor([[1.0000, 2.0000],
            [3.0000, 4.5000]])
    """
    data = shared_if_on_gpu(data)
    place = devices.resolve(device, data._layout.device if isinstance(data, Tensor) else None)
    result = from_data(data, None if dtype is None else dtypes.check("tensor", dtype), place)
    if not has_derivatives(data if isinstance(data, Tensor) else result):
        return as_leaf(result, requires_grad)
    if not requires_grad:
        cause = "the result is a new leaf, without the history of the tensors that it is made from"
        remedy = "Use stack(), clone() or as_tensor() to keep it, or detach() them to drop it."
        # Outside transforms, scripts collect losses and targets in this way and rely on the cut.
        if not isinstance(data, Tensor) and is_differentiated(result):
            raise RuntimeError(f"{cause}. {remedy}")
        warnings.warn(f"tensor: {cause}. {remedy}", stacklevel=users_stacklevel())
    return as_leaf(views.detach(result), requires_grad)


@op("numtensor")
def as_tensor(data: Any, dtype: dtype | None = None, device: Any = None) -> Tensor:
    """Like `tensor`, but where possible it shares an array's memory and keeps a tensor in the autograd graph."""
    if isinstance(data, np.ndarray) and is_supported(data.dtype):
        data = from_numpy(data)
        device = state.default_device if device is None and state.default_device != "cpu" else device
    if isinstance(data := shared_if_on_gpu(data), Tensor):
        return to_device(converted(data, dtype), devices.resolve(device, data._layout.device))
    return from_data(data, None if dtype is None else dtypes.check("tensor", dtype), devices.resolve(device))


def _filled(layout: Layout, value: Any, requires_grad: bool) -> Tensor:
    value = as_operand(value)
    if not isinstance(value, Tensor):
        return as_leaf(copies.full(layout, dtypes.convert("fill_value", value, layout.dtype)), requires_grad)
    if value._layout.numel != 1:
        raise TypeError(f"fill_value must be one number, not a tensor of shape {list(value._layout.shape)}")
    spread = views.expand(views.reshape(to_device(value, layout.device), ()), layout.shape)
    return as_leaf(apply1(copies.COPY, spread, (layout.dtype, layout.order)), requires_grad)


@op("numtensor", out=True)
def full(
    size: Any, fill_value: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """A tensor with one value everywhere. The value's type sets the default dtype."""
    value = as_operand(fill_value)
    default = value._layout.dtype if isinstance(value, Tensor) else dtypes.of_number(type(value))
    return _filled(new_layout(as_ints("size", size), dtype, device, default), value, requires_grad)


@op("numtensor")
def full_like(
    input: Tensor, fill_value: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """`full` with the shape, dtype, device and memory order of `input`."""
    return _filled(layout_like(input, dtype, device), fill_value, requires_grad)


@op("Tensor")
def new_full(
    self: Tensor, size: Any, fill_value: Any, *, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`full` with this tensor's dtype and device."""
    layout = new_layout(as_ints("size", size), dtype, device or self._layout.device, self._layout.dtype)
    return _filled(layout, fill_value, requires_grad)


@op("Tensor")
def new_tensor(
    self: Tensor, data: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """`tensor` with this tensor's dtype and device."""
    like = self._layout
    return tensor(data, dtype=dtype or like.dtype, device=device or like.device, requires_grad=requires_grad)


def _constant_factories(name: str, value: int, holds: str) -> tuple[Callable[..., Tensor], ...]:
    def shaped(
        *sizes: Any, size: Any = None, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False
    ) -> Tensor:
        return _filled(new_layout(varargs("size", sizes, size), dtype, device), value, requires_grad)

    def like(input: Tensor, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False) -> Tensor:
        return _filled(layout_like(input, dtype, device), value, requires_grad)

    def new(
        self: Tensor, *sizes: Any, size: Any = None, dtype: dtype | None = None, device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:  # fmt: skip
        return new_full(
            self, varargs("size", sizes, size), value, dtype=dtype, device=device, requires_grad=requires_grad
        )

    shaped.__doc__ = f"A tensor of {holds}."
    like.__doc__ = f"A tensor of {holds}, with the shape, dtype, device and memory order of `input`."
    new.__doc__ = f"A tensor of {holds}, with this tensor's dtype and device."
    return (
        op("numtensor", name=name, out=True)(shaped),
        op("numtensor", name=f"{name}_like")(like),
        op("Tensor", name=f"new_{name}")(new),
    )


zeros, zeros_like, new_zeros = _constant_factories("zeros", 0, "zeros")
ones, ones_like, new_ones = _constant_factories("ones", 1, "ones")
empty, empty_like, new_empty = _constant_factories("empty", 0, "unspecified values")


@op("numtensor", out=True)
def arange(
    start: Number | Tensor = 0, end: Number | Tensor | None = None, step: Number | Tensor = 1, *,
    dtype: dtype | None = None, device: Any = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """The numbers from `start` up to but not including `end`, `step` apart. A single argument is `end`.

    Derivatives flow to `start` and `step`. `end` only determines how many numbers there are.

    >>> import numtensor as torch
    >>> torch.arange(1, 7, 2)
    tensor([1, 3, 5])
    """
    bounds = (0, start, step) if end is None else (start, end, step)
    first, stop, by = (
        as_number(name, views.detach(value) if isinstance(value, Tensor) else value)
        for name, value in zip(("start", "end", "step"), bounds)
    )
    if not by or not all(map(math.isfinite, (first, stop, by))) or (stop - first) * by < 0:
        raise RuntimeError(f"cannot step from {first} to {stop} by {by}; the step must lead from start to a finite end")
    whole = not any(isinstance(each, float) for each in (first, stop, by))
    if not whole and math.isinf((stop - first) / by):
        raise RuntimeError(f"the number of steps from {first} to {stop} by {by} overflows; take a larger step")
    count = int(-((first - stop) // by)) if whole else math.ceil((stop - first) / by)
    layout = new_layout((count,), dtype, device, dtypes.int64 if whole else None)
    values = copies.cast(iota(count, layout.device), dtypes.int64 if whole else dtypes.float64)
    offset, stride = as_scalar("start", bounds[0], values), as_scalar("step", step, values)
    values = values if is_constant(stride, 1) else values * stride
    values = values if is_constant(offset, 0) else values + offset
    return as_leaf(copies.cast(values, layout.dtype), requires_grad)


def _dtype_between(start: Any, end: Any, dtype: Any) -> dtype:
    """The dtype of numbers between two ends: the one that is asked for, or the default one of their kind."""
    ends = as_operand(start), as_operand(end)
    is_complex = any(each.is_complex() if isinstance(each, Tensor) else type(each) is complex for each in ends)
    chosen = dtypes.of_number(complex if is_complex else float) if dtype is None else dtypes.check("dtype", dtype)
    if is_complex and not chosen.is_complex:
        raise RuntimeError(f"the ends are complex, and do not fit {chosen.name}; use a complex dtype")
    return chosen


@op("numtensor", out=True)
def linspace(
    start: Number | Tensor, end: Number | Tensor, steps: int, *, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`steps` evenly spaced numbers, of which the first is exactly `start` and the last exactly `end`."""
    steps = as_int("steps", steps)
    layout = new_layout((steps,), _dtype_between(start, end, dtype), device)
    wide = dtypes.promote_types(layout.dtype, dtypes.float64)
    exact = dtypes.int64 if layout.dtype.is_exact else wide  # PyTorch truncates the ends first
    first, last = (
        copies.cast(views.reshape(as_tensor(as_operand(each), exact, layout.device), ()), wide) for each in (start, end)
    )
    places, gap = copies.cast(iota(steps, layout.device), dtypes.float64), (last - first) / max(steps - 1, 1)
    values = where(places < max(steps // 2, 1), first + places * gap, last - (steps - 1 - places) * gap)
    return as_leaf(copies.cast(values, layout.dtype), requires_grad)


@op("numtensor", out=True)
def logspace(
    start: Number | Tensor, end: Number | Tensor, steps: int, base: Number | Tensor = 10.0, *,
    dtype: dtype | None = None, device: Any = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`base` to the powers of `linspace(start, end, steps)`."""
    dtype = _dtype_between(start, end, dtype)
    values = base ** linspace(start, end, steps, dtype=dtypes.promote_types(dtype, dtypes.float64), device=device)
    return as_leaf(converted(values, dtype), requires_grad)


@op("numtensor", out=True)
def eye(
    n: int, m: int | None = None, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """A matrix of `n` rows and `m` columns with ones on its diagonal."""
    layout = new_layout(as_ints("n and m", (n, n if m is None else m)), dtype, device)
    return as_leaf(copies.cast(diagonal_offsets(layout) == 0, layout.dtype), requires_grad)


def from_sizes_or_data(args: tuple[Any, ...], dtype: dtype, device: Any) -> Tensor:
    """What the constructors of tensor types make of their arguments."""
    if len(args) == 1 and not isinstance(args[0], (int, np.integer, Size)):
        return (tensor if isinstance(args[0], SEQUENCES) else as_tensor)(args[0], dtype=dtype, device=device)
    return empty(*args or (0,), dtype=dtype, device=device)
