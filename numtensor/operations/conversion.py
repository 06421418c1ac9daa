"""A tensor as another dtype, on another device, or as Python and NumPy values."""

from __future__ import annotations

import copy
import warnings
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.core import devices
from numtensor.core.conjugates import is_conjugate
from numtensor.core.dispatch import current
from numtensor.core.frames import users_frame, users_stacklevel
from numtensor.core.lending import lend
from numtensor.core.overriding.classes import bare, users_attributes
from numtensor.core.tensor import Tensor
from numtensor.errors import NotOneElementError
from numtensor.history.aliasing import has_derivatives, take_over
from numtensor.history.leaves import is_leaf, requires_grad, requires_grad_
from numtensor.history.subclasses import whole_view, with_class
from numtensor.interop.exchange import Array, from_numpy, from_own_array, read, require_numpy_dtype
from numtensor.kernels.cpu.runtime import capacity
from numtensor.operations.arguments.tensors import converted, in_format
from numtensor.operations.declaring.declaration import op
from numtensor.operations.shared_copies import Copies, Place, whereabouts
from numtensor.primitives import copies, views
from numtensor.primitives.transfer import to_device


@op("Tensor")
def to(
    self: Tensor, *args: Any, dtype: Any = None, device: Any = None, non_blocking: bool = False, copy: bool = False
) -> Tensor:
    """`to(dtype)`, `to(device)`, `to(device, dtype)` or `to(other)`. It is this tensor itself if nothing changes."""
    flags = [arg for arg in args if isinstance(arg, bool)]
    for arg in args[: len(args) - len(flags)]:
        if isinstance(arg, Tensor):
            dtype, device = arg._layout.dtype, arg._layout.device
        elif isinstance(arg, (str, int, devices.device)):
            device = arg
        elif arg is not None:
            dtype = arg
    result = to_device(converted(self, dtype), devices.resolve(device, self._layout.device))
    return copies.clone(self) if result is self and (copy or flags[1:] == [True]) else result


def _declare_converter(name: str, dtype: dtypes.dtype) -> None:
    def convert(self: Tensor) -> Tensor:
        return copies.cast_or_warn(self, dtype)

    convert.__doc__ = f"`to({dtype})`"
    op("Tensor", name=name)(convert)


_declare_converter("bool", dtypes.bool)
_declare_converter("byte", dtypes.uint8)
_declare_converter("char", dtypes.int8)
_declare_converter("short", dtypes.int16)
_declare_converter("int", dtypes.int32)
_declare_converter("long", dtypes.int64)
_declare_converter("float", dtypes.float32)
_declare_converter("double", dtypes.float64)
_declare_converter("half", dtypes.float16)
_declare_converter("bfloat16", dtypes.bfloat16)
_declare_converter("cfloat", dtypes.complex64)
_declare_converter("cdouble", dtypes.complex128)


@op("Tensor")
def cpu(self: Tensor) -> Tensor:
    """`to("cpu")`"""
    return to_device(self, "cpu")


@op("Tensor")
def cuda(self: Tensor, device: Any = None, non_blocking: bool = False) -> Tensor:
    """`to("cuda")`"""
    if devices.resolve("cuda" if device is None else device) != "cuda":
        raise RuntimeError(f"expected a CUDA device, got {device!r}; use to()")
    return to_device(self, "cuda")


@op("Tensor")
def type_as(self: Tensor, other: Tensor) -> Tensor:
    """This tensor with the dtype and device of `other`."""
    return to_device(copies.cast_or_warn(self, other._layout.dtype), other._layout.device)


@op("numtensor", "Tensor")
def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    """A copy in new memory, through which gradients flow."""
    return copies.clone(input) if memory_format is None else in_format(input, memory_format, copy=True)


@op("Tensor")
def contiguous(self: Tensor, memory_format: Any = None) -> Tensor:
    """This tensor if its elements lie in row-major order, and otherwise such a copy."""
    if memory_format is not None:
        return in_format(self, memory_format)
    return self if self._layout.is_contiguous else copies.contiguous_copy(self)


@op("numtensor", "Tensor")
def detach(input: Tensor) -> Tensor:
    """A tensor that shares this memory but is outside the autograd graph. No derivative flows through it."""
    return views.detach(input)


def one_value(x: Tensor, doing: str, remedy: str = "keep it a tensor, and return it from the mapped function") -> Any:
    if x._layout.numel != 1:
        raise NotOneElementError(
            f"{doing} needs a tensor with one element, not shape {list(x._layout.shape)}; "
            "reduce it first, as with any(), all() or sum()"
        )
    return read(x, doing, remedy).item()


@op("Tensor")
def item(self: Tensor) -> dtypes.Number:
    """The one element, as a Python number."""
    return one_value(self, "item()")


@op("Tensor")
def tolist(self: Tensor) -> Any:
    """The elements, as nested lists of Python numbers."""
    capacity.require(self._layout.numel * (8 if self._layout.dtype.is_exact else 32))  # as Python objects
    return read(self, "tolist()").tolist()


@op("Tensor", aliases=["to_numpy"])  # matplotlib knows an array that is not NumPy's by the second name
def numpy(self: Tensor, *, force: bool = False) -> Array:
    """An array that shares this tensor's memory. Inside a transform, and of a `conj`, it is read-only."""
    return lend(unwatched_array(self, force))


def unwatched_array(self: Tensor, force: bool = False) -> Array:
    """`numpy()` for code that only reads the array, and lets go of it."""
    if force:
        self = cpu(views.detach(self))
    if self._layout.device == "cuda":
        raise TypeError("numpy(): NumPy cannot read a tensor on the GPU; copy it to the host with tensor.cpu().numpy()")
    require_numpy_dtype("numpy()", self)
    array = read(self, "numpy()", "use tensor ops, or put the NumPy code in an autograd.Function")
    if has_derivatives(self):
        raise RuntimeError("numpy(): no derivative can flow through NumPy; use tensor.detach().numpy()")
    if is_conjugate(self):
        array.flags.writeable = False
    return array


def as_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    array = unwatched_array(self)
    result = np.array(array, dtype, copy=copy)
    if result is array or result.base is not None:
        lend(array)
    return result


def become(tensor: Tensor, value: Tensor) -> None:
    """Fill a bare handle, of Tensor or a subclass, so that it shares `value` and has no history."""
    take_over(tensor, views.detach(value))
    tensor._node = None


def _was_computed(x: Tensor) -> bool:
    """Whether a new leaf in its place would cut a derivative off: it is no leaf, or a transform differentiates it."""
    return not is_leaf(x) or is_differentiated(x)


def is_differentiated(tensor: Tensor) -> bool:
    """Whether a running `grad`, `jvp` or the like follows this tensor."""
    x = current(tensor)
    while x._level is not None:
        if x._level.binds(x) and not x._level.is_batched(x):
            return True
        x = x._inner
    return False


def real_value(x: Tensor, doing: str) -> Any:
    value = one_value(x, doing)
    if value.imag:
        raise RuntimeError(f"{doing} would lose the imaginary part of {value}; use complex(), .real or .abs()")
    return value.real


def _check_lost_derivative(x: Tensor, kind: str) -> None:
    cause = f"a tensor that needs a derivative is turned into a Python {kind}, which has none"
    remedy = "Use tensor ops, such as x.exp() for math.exp(x), or x.item() if only the value is wanted."
    if is_differentiated(x):
        raise RuntimeError(f"{kind}(): {cause}. {remedy}")
    # Outside transforms scripts log their losses this way. Code that names `float` has asked for the bare value.
    if kind not in users_frame().f_code.co_names:
        warnings.warn(f"{cause}. {remedy}", stacklevel=users_stacklevel())


def as_float(self: Tensor) -> float:
    """`float(self)`. Python also calls it unasked, for `math.exp(x)` or `array[0] = x`, and no derivative survives."""
    value = float(real_value(self, "float()"))
    if has_derivatives(self):
        _check_lost_derivative(self, "float")
    return value


def as_complex(self: Tensor) -> complex:
    """`complex(self)`, which the functions of `cmath` also call."""
    value = complex(one_value(self, "complex()"))
    if has_derivatives(self):
        _check_lost_derivative(self, "complex")
    return value


def _rebuilt(
    cls: type[Tensor], value: Tensor, wants_grad: bool, shared: Copies | None = None, place: Any = ()
) -> Tensor:
    tensor = bare(cls)
    become(tensor, value)
    requires_grad_(tensor, wants_grad)
    if shared is not None and tensor._layout.numel:
        shared.add(tensor, Place(*place))
    return tensor


def unpickle(cls: type[Tensor], array: Array, device: str, wants_grad: bool, *aliases: Any) -> Tensor:
    """Pickles refer to this function by its module and name, so neither may change."""
    memory: Any = array
    while isinstance(memory, (np.ndarray, memoryview)):
        memory = memory.obj if isinstance(memory, memoryview) else memory.base
    is_in_the_pickle = memory is None or isinstance(memory, (bytes, bytearray))  # a buffer may also come beside it
    value = from_own_array(array) if is_in_the_pickle else from_numpy(array)
    return _rebuilt(cls, to_device(value, devices.resolve(device)), wants_grad, *aliases)


def pickled(self: Tensor) -> tuple[Any, ...]:
    values = read(cpu(views.detach(self)), "pickling", as_stored=True)
    arguments = type(self), values, self._layout.device, requires_grad(self), *whereabouts(self)
    return unpickle, arguments, users_attributes(self)


def shallow_copy(self: Tensor) -> Tensor:
    """It shares the memory. The copy of a leaf is a new leaf, and any other keeps the history."""
    if not _was_computed(self):
        result = _rebuilt(type(self), self, requires_grad(self))
    else:
        result = with_class(whole_view(self), type(self))
    vars(result).update(users_attributes(self))
    return result


def deep_copy_without_grad(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if _was_computed(self):
        raise RuntimeError("deepcopy: this tensor has a history, which cannot be copied; use detach() or clone()")
    originals, place = whereabouts(self)
    shared: Any = copy.deepcopy(originals, memo)
    result = memo[id(self)] = _rebuilt(type(self), copies.clone(views.detach(self)), requires_grad(self), shared, place)
    vars(result).update(copy.deepcopy(users_attributes(self), memo))
    return result


def deep_copy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    result, grad = deep_copy_without_grad(self, memo), self._grad
    if grad is not None:
        result._grad = copy.deepcopy(views.detach(grad) if _was_computed(grad) else grad, memo)
    return result
