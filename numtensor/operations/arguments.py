"""What all public functions share: checks of dims, sizes and operands, `out=`, and errors that name the op."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Never

import numpy as np

from numtensor.base import dtypes, memory_formats
from numtensor.base.dtypes import Number
from numtensor.base.layout import Ints, ordered
from numtensor.core.dispatch import apply1, current
from numtensor.core.observers import F
from numtensor.core.tensor import Operand, Tensor
from numtensor.errors import op_wrappers
from numtensor.history.aliasing import has_derivatives
from numtensor.history.mutation import write
from numtensor.history.repointing import set_data
from numtensor.history.writes.checks import check_castable
from numtensor.interop.exchange import from_own_array, read
from numtensor.operations.signatures import Op, P, R
from numtensor.primitives import views
from numtensor.primitives.indexing import REQUIRE
from numtensor.primitives.transfer import moved

Dims = int | Sequence[int] | None
PLAIN_OPERANDS = frozenset((Tensor, float, int, bool))
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
_ABOUT_MEMORY = frozenset(("layout", "memory_format", "pin_memory"))
_SHARED_KEYWORDS = _ABOUT_MEMORY | {"out", *_NUMPY_NAMES}


def _public(function: Any, takes_out: bool) -> Any:
    name = function.__name__
    is_factory = "device" in (function.__kwdefaults__ or ())

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if not kwargs or _SHARED_KEYWORDS.isdisjoint(kwargs):
                return function(*args, **kwargs)
            for theirs, ours in _NUMPY_NAMES.items():
                if theirs in kwargs and ours not in kwargs:
                    kwargs[ours] = kwargs.pop(theirs)
            out = kwargs.pop("out", None) if takes_out else None
            if is_factory and isinstance(out, Tensor):
                kwargs = {"dtype": out._layout.dtype, "device": out._layout.device, **kwargs}
            if is_factory and not _ABOUT_MEMORY.isdisjoint(kwargs):
                result = _placed(function, args, **kwargs)
            else:
                result = function(*args, **kwargs)
            return result if out is None else store(name, out, result)
        except AttributeError as error:
            if hasattr(Tensor, error.name or "") and not isinstance(error.obj, Tensor):
                raise not_a_tensor(name, error.obj) from None
            raise
        except (RuntimeError, IndexError, TypeError, ValueError, OverflowError) as error:
            is_named = str(error).startswith((f"{name}:", f"{name}(")) or hasattr(error, "is_from_earlier_op")
            if len(error.args) == 1 and not is_named:
                error.args = (f"{name}: {error}",)
            raise

    op_wrappers.add(id(call.__code__))  # type: ignore[attr-defined]
    return call


def _placed(
    factory: Any, args: Any, layout: Any = None, memory_format: Any = None, pin_memory: bool = False, **kwargs: Any
) -> Tensor:
    """A factory's result under PyTorch's arguments about memory, which change no value."""
    if layout not in (None, memory_formats.strided):
        raise TypeError(f"layout must be numtensor.strided, not {layout!r}; there are no sparse tensors")
    wants_grad = kwargs.pop("requires_grad", False)
    result = in_format(factory(*args, **kwargs), memory_format)
    return result.requires_grad_() if wants_grad else result


def has_format(x: Tensor, memory_format: Any) -> bool:
    own = x._layout
    order = memory_formats.order_of(memory_format, own.ndim)
    return order is None or own.has_strides(ordered(own.shape, order, own.dtype, own.device).strides)


def in_format(x: Tensor, memory_format: Any, copy: bool = False) -> Tensor:
    if not copy and has_format(x, memory_format):
        return x
    return views.COPY(x, params=(x._layout.dtype, memory_formats.order_of(memory_format, x._layout.ndim)))


def op(function: Callable[P, R]) -> Op[P, R, Never]:
    """Marks a public function. Its errors get its name, and it takes NumPy's `axis` and `keepdims`."""
    return _public(function, takes_out=False)


def op_with_out(function: Callable[P, R]) -> Op[P, R, Tensor | Sequence[Tensor] | None]:
    """An `op` that also takes `out=`."""
    return _public(function, takes_out=True)


def makes_functions_like(example: F) -> Callable[[Callable[P, Any]], Callable[P, F]]:
    """Tells type checkers the signature of what a factory returns. Unlike a Protocol, it also binds as a method."""
    return lambda factory: factory


def not_a_tensor(name: str, value: Any) -> TypeError:
    return TypeError(f"{name}: expected a tensor, got {type(value).__name__}; convert it with numtensor.tensor")


def store(name: str, out: Any, result: Any) -> Any:
    """Write results into `out`, once all of them are known to fit. An empty target takes any shape."""
    several = isinstance(result, tuple)
    results, targets = (result, out) if several else ((result,), (out,))
    if not isinstance(targets, (tuple, list)) or [isinstance(each, Tensor) for each in targets] != [True] * len(
        results
    ):
        raise TypeError(f"{name}: out must be {f'a tuple of {len(results)} tensors' if several else 'a tensor'}")
    for value, target in zip(results, targets):
        check_castable(name, value, target)
        if target._layout.numel and target._layout.shape != value._layout.shape:
            raise RuntimeError(
                f"{name}: the result has shape {list(value._layout.shape)} and out has "
                f"{list(target._layout.shape)}; pass a tensor of the right shape, or an empty one"
            )
    for value, target in zip(results, targets):
        if target._layout.shape != value._layout.shape:
            set_data(target, views.full(target._layout.resized(value._layout.shape), 0))
        write(name, target, value)
    return type(result)(*out) if several else out


def as_int(what: str, value: Any) -> int:
    if type(value) is int:
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an int, not {type(value).__name__}") from None


def as_flag(what: str, value: Any) -> bool:
    """Only a bool will do, or `x.sum(0, 1)` would quietly take its second dim for `keepdim`."""
    if value is True or value is False:
        return value
    if not isinstance(value, np.bool_):
        raise TypeError(f"{what} must be a bool, not {type(value).__name__}; give several dims as a tuple")
    return bool(value)


def _are_ints(values: tuple[Any, ...]) -> bool:
    for each in values:  # noqa: SIM110 (a generator would take three times as long)
        if type(each) is not int:
            return False
    return True


def as_ints(what: str, values: Any) -> Ints:
    """From an int or a sequence of them, which may stand alone in a tuple of `*args`."""
    if type(values) is tuple:
        if len(values) == 1:
            values = values[0]
        if type(values) is tuple and _are_ints(values):
            return values
    if not isinstance(values, (tuple, list)) and not (isinstance(values, Iterable) and getattr(values, "ndim", 1) > 0):
        return (as_int(what, values),)
    return tuple([each if type(each) is int else as_int(what, each) for each in values])


def varargs(what: str, args: tuple[Any, ...], by_name: Any) -> Ints:
    """Ints given one by one, as a sequence, or by keyword."""
    if (by_name is None) == (not args):
        raise TypeError(f"give {what} once, as ints or as a sequence of them")
    return as_ints(what, args or by_name)


def wrap_dim(dim: Any, ndim: int) -> int:
    """A dim counted from the front. A 0-d tensor takes 0 and -1."""
    bound = ndim or 1
    if type(dim) is not int:
        dim = as_int("dim", dim)
    if not -bound <= dim < bound:
        raise IndexError(f"dim {dim} is out of range; it must lie in [{-bound}, {bound - 1}]")
    return dim % bound


def wrap_dims(dims: Any, ndim: int) -> Ints:
    given = as_ints("dim", dims)
    wrapped = tuple([wrap_dim(dim, ndim) for dim in given])
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"dims {list(given)} name one dim twice")
    return wrapped if ndim else ()


def reduced_dims(dims: Dims, ndim: int) -> Ints:
    """Sorted dims, where None and () mean all."""
    is_plain = dims is None or type(dims) is int or (type(dims) is tuple and _are_ints(dims))
    return _sorted_dims(dims if is_plain else as_ints("dim", dims), ndim)


@functools.lru_cache(maxsize=1024)
def _sorted_dims(dims: Ints | int | None, ndim: int) -> Ints:
    return tuple(range(ndim) if dims is None else sorted(wrap_dims(dims, ndim)) or range(ndim))


def try_operand(value: Any) -> Operand | None:
    if type(value) in PLAIN_OPERANDS or isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray):
        return from_own_array(value.copy())  # so that the array may change before backward
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, numbers.Complex):
        raise dtypes.refusal("operand", "complex128")
    return None


def as_operand(value: Any) -> Operand:
    found = try_operand(value)
    if found is None:
        raise TypeError(f"expected a tensor or a number, got {type(value).__name__}; convert it with numtensor.tensor")
    return found


def varies(x: Tensor) -> bool:
    """Whether a Python number in its place would lose something: a derivative, or the samples of a vmap."""
    if has_derivatives(x):
        return True
    x = current(x)
    while x._level is not None:
        if x._level.is_batched(x):
            return True
        x = x._inner
    return False


def _one_number(what: str, value: Any) -> Operand:
    found = try_operand(value)
    if found is None:
        raise TypeError(f"{what} must be a number, not {type(value).__name__}")
    if isinstance(found, Tensor) and found._layout.numel != 1:
        raise TypeError(f"{what} must be one number, not {type(value).__name__} of shape {list(found._layout.shape)}")
    return found


def refuse_derivatives(what: str, value: Any) -> None:
    """For an argument whose derivative would be lost. It reads no value, so it does not wait for the GPU."""
    if isinstance(value, Tensor) and has_derivatives(value):
        raise RuntimeError(
            f"{what} is a tensor that needs a derivative, and none can flow through this argument; "
            "pass a Python number, or the tensor's detach()"
        )


def as_number(what: str, value: Any) -> Number:
    """For an argument that no derivative can flow through. A tensor of one element will do, unless it `varies`."""
    if type(value) is float or type(value) is int:
        return value
    found = _one_number(what, value)
    if not isinstance(found, Tensor):
        return found
    refuse_derivatives(what, found)
    return read(found, what, "pass a Python number").item()


def as_scalar(what: str, value: Any, like: Tensor) -> Operand:
    """For an argument that may be learnt: a number, or a 0-d tensor that keeps its history and is never read.

    Like a number, the tensor has no say in the result's shape, device or float dtype, which are those of `like`.
    """
    if type(value) is float or type(value) is int:
        return value
    found = _one_number(what, value)
    if not isinstance(found, Tensor):
        return found
    if not isinstance(value, Tensor):
        return read(found, what).item()
    scalar = views.reshape(found, ())
    if like._layout.is_on_cpu:  # the other way, pointwise ops move it themselves, and a check need not wait for the GPU
        scalar = moved(scalar, "cpu")
    return views.cast(scalar, like._layout.dtype) if like._layout.dtype.is_floating_point else scalar


def require_that(holds: Tensor | bool, what: str, value: Operand, rule: str, error: type[Exception]) -> None:
    """Check what `as_scalar` gave, as in `require_that(p >= 0, "p", p, "cannot be negative", ValueError)`."""
    if isinstance(holds, Tensor):
        apply1(REQUIRE, views.cast(holds, dtypes.int64), (1, 2, error, f"{what} {rule}"))
    elif not holds:
        raise error(f"{what} {rule}, but is {value}")


def is_constant(value: Any, number: Number) -> bool:
    """Whether a short cut for `number` may be taken. For a tensor none may, or its derivative there would be lost."""
    return not isinstance(value, Tensor) and value == number


def as_tensors(values: Any) -> Sequence[Tensor]:
    if not isinstance(values, (tuple, list)):
        raise TypeError(f"expected a list or tuple of tensors, got {type(values).__name__}")
    for value in values:
        if not isinstance(value, Tensor):
            index = [each is value for each in values].index(True)
            raise TypeError(f"expected tensors, but element {index} is a {type(value).__name__}")
    return values


def converted(x: Tensor, dtype: Any) -> Tensor:
    """`x` under an optional `dtype=` argument."""
    return x if dtype is None else views.cast(x, dtypes.check("dtype", dtype))


def as_floats(x: Tensor) -> Tensor:
    return views.cast(x, dtypes.floating(x._layout.dtype))


def require_floats(x: Tensor) -> Tensor:
    if not x._layout.dtype.is_floating_point:
        raise RuntimeError(f"takes float tensors, not {x._layout.dtype.name}; convert with .float()")
    return x


def require_rank(what: str, x: Tensor, lowest: int, highest: int | None = None) -> Tensor:
    if not lowest <= x._layout.ndim <= (x._layout.ndim if highest is None else highest):
        wanted = f"at least {lowest}" if highest is None else lowest if lowest == highest else f"{lowest} to {highest}"
        raise RuntimeError(f"{what} must have {wanted} dims, but has shape {list(x._layout.shape)}")
    return x


def at_least_1d(x: Tensor) -> Tensor:
    return x if x._layout.ndim else views.reshape(x, (1,))
